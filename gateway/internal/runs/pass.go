package runs

import "github.com/soukhq/souk/gateway/internal/records"

// window is the most runs that one round of a sweep reads.
const window = 5000

// A pass goes through a queue a window at a time, and then begins again. The zero value is at the start.
type pass[Note any] struct {
	// after is the last run that it has read, or empty between passes.
	after string
	// notes are of the runs that it has read, and earlier those of the pass before. A run that leaves the queue loses its note.
	notes, earlier map[string]Note
}

// next reads a window, with a function that lists in order of id.
func (p *pass[Note]) next(list func(after string, limit int) ([]records.Unplaced, error)) ([]records.Unplaced, error) {
	runs, err := list(p.after, window)
	if err != nil {
		return nil, err
	}
	if p.after == "" {
		p.earlier, p.notes = p.notes, map[string]Note{}
	}
	for _, run := range runs {
		if note, found := p.earlier[run.ID]; found {
			p.notes[run.ID] = note
		}
	}
	if p.after = ""; len(runs) == window {
		p.after = runs[window-1].ID
	}
	return runs, nil
}
