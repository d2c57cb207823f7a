package wire

import "github.com/soukhq/souk/internal/run"

// Limits on what a run emits. The rest is cut.
const (
	MaxEmittedBytes  = 8 << 20
	MaxEmittedEvents = 100_000
)

// LiveWindow is the weight of events that a host may publish ahead of their being stored. Nothing else slows a publisher.
const LiveWindow = 256 << 10

// LiveEvents carry one run's stream, or Any's, from its host to the gateways where someone follows it. The key is the host's name.
// They are only a short cut: each also comes in an EventBatch.
func LiveEvents(runID string) Topic[LiveEvent] {
	return Topic[LiveEvent]{Route{"live", "from.", ".live." + runID}}
}

// LiveEvent is an event that may not be stored yet.
type LiveEvent struct {
	run.StreamEvent
	Epoch int64 `json:"epoch,omitempty"`
	// Follows is the Seq of the attempt's event before it, or 0, and so shows whether one was missed.
	Follows int64 `json:"follows,omitempty"`
}
