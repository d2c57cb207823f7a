package journal

import "github.com/soukhq/souk/internal/wire"

// Counts is how far a run has come against its record's limits. It is stored, as JSON, from one attempt to the next.
type Counts struct {
	LogEvents int   `json:"log_events,omitempty"`
	LogKept   int   `json:"log_kept,omitempty"`
	LogCut    int64 `json:"log_cut,omitempty"`

	Emitted      int `json:"emitted,omitempty"`
	EmittedBytes int `json:"emitted_bytes,omitempty"`
	EmittedCut   int `json:"emitted_cut,omitempty"`

	Suspect bool `json:"suspect,omitempty"`
}

// Counts returns them as they stand.
func (j *Journal) Counts() Counts {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Counts{j.logs.events, j.logs.kept, j.logs.cut, j.stream.events, j.stream.bytes, j.stream.cut, j.suspect}
}

// Resume makes a new journal go on from an earlier attempt's, whose last event was numbered seq.
func (j *Journal) Resume(seq int64, c Counts) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seq, j.suspect = seq, c.Suspect
	j.logs = logs{events: c.LogEvents, kept: c.LogKept, cut: c.LogCut}
	j.stream = stream{events: c.Emitted, bytes: c.EmittedBytes, cut: c.EmittedCut}
}

// Suspend is Finish for an attempt that leaves its run unfinished.
func (j *Journal) Suspend(suspension wire.Suspension) {
	j.end(wire.Event{Suspend: &suspension}, &suspension.SoFar)
}

func isLast(event wire.Event) bool { return event.Finish != nil || event.Suspend != nil }
