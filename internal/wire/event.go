package wire

import (
	"time"

	"github.com/soukhq/souk/internal/run"
)

// EventBatch carries consecutive events of one run. It may repeat events that
// were delivered before; the gateway stores each (run, seq) once.
type EventBatch struct {
	Run    string  `json:"run"`
	Epoch  int64   `json:"epoch,omitempty"`
	Events []Event `json:"events"`
}

// EventsAck says that the whole batch is stored durably, unless it is Rejected.
// A handler's error makes the invoker send the batch again.
type EventsAck struct {
	// Rejected is why the gateway will never take this run's events from this
	// host: it is unknown, or the attempt is not the run's. The invoker drops the run.
	Rejected string `json:"rejected,omitempty"`
}

// Event is one entry in a run's record. Exactly one of its pointers is set.
type Event struct {
	// Seq counts from 1 without gaps, except that an attempt's last event may have the number RecoverySeq.
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`

	Start   *Start       `json:"start,omitempty"`
	Log     *Log         `json:"log,omitempty"`
	Call    *ToolCall    `json:"call,omitempty"`
	Outcome *CallOutcome `json:"outcome,omitempty"`
	// Denial's count adds to that of earlier denials of the same destination.
	Denial *run.Denial `json:"denial,omitempty"`
	// Stream is for those who follow the run. Its own Seq is left out.
	Stream *run.StreamEvent `json:"stream,omitempty"`
	// Artifact is the next part of a file that the run left.
	Artifact *run.File `json:"artifact,omitempty"`
	Finish   *Finish   `json:"finish,omitempty"`
	// Suspend ends an attempt in place of a Finish.
	Suspend *Suspension `json:"suspend,omitempty"`
}

// RecoverySeq numbers the Finish that a restarted invoker writes for a run it
// lost. After a power cut the gateway may hold events that the spool does not,
// so the next free number is unknown. So it is to a host that was to resume a run, and got no answer to its claim.
const RecoverySeq = 1<<31 - 1

// Start precedes the agent's first instruction.
type Start struct {
	// Seed is the entropy that made the fork unique.
	Seed Sealed `json:"seed"`
}

// Log is a piece of output: exact bytes, which need not end at a line or a character.
type Log struct {
	// Stream is run.Stdout or run.Stderr.
	Stream string `json:"stream"`
	Data   []byte `json:"data"`
}

// ToolCall is the broker's decision on a call, recorded before anything is sent.
type ToolCall struct {
	run.Call
	Request Sealed `json:"sealed_request,omitempty"`
	// Deed is a run.Deed, for a call that has an effect.
	Deed Sealed `json:"sealed_deed,omitempty"`
}

// CallOutcome completes an allowed ToolCall.
type CallOutcome struct {
	// Call is the Seq of the ToolCall's event.
	Call int64 `json:"call"`
	// Result replaces what that event recorded.
	Result   run.Call `json:"result"`
	Response Sealed   `json:"sealed_response,omitempty"`
}

// Finish is a run's last event.
type Finish struct {
	run.Ending
	// Stdout and Stderr are the ends of the streams.
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	// Artifacts counts the files whose parts came before.
	Artifacts int `json:"artifacts,omitempty"`
	// Suspicious is the host's verdict: something was denied, or the agent
	// ended otherwise than by returning or reporting an error.
	Suspicious bool `json:"suspicious,omitempty"`
	// Usage also has the run's duration.
	Usage   run.Usage     `json:"usage"`
	Traffic []run.Traffic `json:"traffic,omitempty"`
	Phases  []run.Phase   `json:"phases,omitempty"`
	// Paid is what the run's calls cost under the operator's model keys. If it is nil, the last Funding stands.
	Paid *Cost `json:"paid,omitempty"`
	// Notes say what was cut or refused.
	Notes []string `json:"notes,omitempty"`
	// Turn is the session as the run has left it.
	Turn *TurnEnd `json:"turn,omitempty"`
	// Incomplete means that events may be missing from the record.
	Incomplete bool `json:"incomplete,omitempty"`
}
