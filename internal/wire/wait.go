package wire

import (
	"time"

	"github.com/soukhq/souk/internal/run"
)

var (
	// Waits go from an invoker to the gateways, to open a wait or to ask how it stands.
	Waits = Call[WaitRequest, WaitState]{Route: fromHost("wait")}
	// WaitEnds go from a gateway to the host of a running run, as soon as a wait has its outcome.
	// One may be lost, so the host also asks every WaitPollInterval.
	WaitEnds = Call[WaitEnd, struct{}]{Route: toHost("wait-end")}
)

// WaitPollInterval is how often a host asks about each open wait.
const WaitPollInterval = HeartbeatInterval

// WaitRequest opens the run's wait of this Key, unless it has one, in any attempt. An error means "ask again".
type WaitRequest struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	// Key is the host's name for the wait: up to 128 bytes, stored in the clear. One outcome is one
	// effect, so a request that comes again after it was served needs a new key.
	Key string `json:"key"`
	// Wait may be left out once the wait is known to be open.
	Wait *run.Wait `json:"wait,omitempty"`
}

// WaitState is how a wait stands. A host whose attempt is not the run's is told run.WaitAbandoned.
type WaitState struct {
	// ID is empty for a wait that was refused at once.
	ID  string `json:"id,omitempty"`
	Key string `json:"key"`
	// Outcome is nil while it is open. The gateways keep its time: the host needs no timer.
	Outcome *run.WaitOutcome `json:"outcome,omitempty"`
}

// WaitEnd tells an attempt of an outcome. It may come twice, or before the reply that opened the wait.
type WaitEnd struct {
	Run   string `json:"run"`
	Epoch int64  `json:"epoch,omitempty"`
	WaitState
}

// Suspension is the last event of an attempt that leaves its run unfinished. The host sends it once the machine's
// objects are stored and it will never wake that VM again. Storing it raises the run's epoch.
type Suspension struct {
	Machine StoredMachine `json:"machine"`
	// HandsBack is the Incarnation of a claim whose machine was never woken. That claim may not have been granted, and
	// the same host may since have made another for the same epoch, which this event must not end.
	HandsBack string `json:"hands_back,omitempty"`
	// Waits are the keys of those whose outcome the machine has yet to be given. The run is offered again once any
	// has one, even if it already does; and at once if there are none, or if one was never opened.
	Waits []string `json:"waits,omitempty"`
	// SoFar is the Finish that stands if the run ends where it lies, but for its Ending. Like a Finish, it
	// counts all of the run's attempts, and no time spent waiting.
	SoFar Finish `json:"so_far"`
}

// Resumption is what the claim of a later attempt adds to a ClaimReply.
type Resumption struct {
	// LastSeq numbers the Suspension. The attempt's events go on from there, and have no Start.
	LastSeq int64 `json:"last_seq"`
	// Ended are those of the Suspension's waits that have an outcome, as far as they fit.
	Ended []WaitState `json:"ended,omitempty"`
	// Usage and Phases are the Suspension's.
	Usage  run.Usage   `json:"usage,omitzero"`
	Phases []run.Phase `json:"phases,omitempty"`
}

// ResumePatience is how long a run whose wait is over may find no host of its kind before it fails.
const ResumePatience = 24 * time.Hour
