package run

// StreamKind says what an event of a run's stream holds.
type StreamKind string

// The kinds of a StreamEvent.
const (
	// Output is a value that the agent emitted, as one line of JSON.
	Output StreamKind = "output"
	// Waiting is the id of a wait that has begun.
	Waiting StreamKind = "waiting"
)

// StreamEvent is what those who follow a run are told as it happens.
type StreamEvent struct {
	// Seq is its number in the run's record, so it rises with gaps, through all attempts.
	Seq  int64      `json:"seq,omitempty"`
	Kind StreamKind `json:"kind"`
	Data []byte     `json:"data"`
}

// Weight is roughly the memory that it takes.
func (e StreamEvent) Weight() int { return len(e.Data) + 64 }
