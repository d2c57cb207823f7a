// Package journal numbers a run's events, spools them, and delivers them to the
// gateways at least once. The gateways store each number once.
package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/spool"
)

const suffix = ".spool"

var errFinished = errors.New("the run has ended")

// Journal is the record of one run. It is safe for concurrent use.
type Journal struct {
	run  string
	path string
	// file is nil in a recovered journal, which takes no more events.
	file *spool.File
	// added, urgent and finished wake Deliver.
	added    chan struct{}
	urgent   chan struct{}
	finished chan struct{}

	mu      sync.Mutex
	seq     int64
	pending []entry
	logs    logs
	stream  stream
	suspect bool
	ended   bool
}

// entry is an event that no gateway has acknowledged yet.
type entry struct {
	event wire.Event
	bytes int
}

// Create starts the journal of a run in dir.
func Create(dir, run string) (*Journal, error) {
	j := newJournal(dir, run)
	var err error
	if j.file, err = spool.Create(j.path); err != nil {
		return nil, fmt.Errorf("start the run's record: %w", err)
	}
	return j, nil
}

func newJournal(dir, run string) *Journal {
	return &Journal{
		run:      run,
		path:     filepath.Join(dir, run+suffix),
		added:    make(chan struct{}, 1),
		urgent:   make(chan struct{}, 1),
		finished: make(chan struct{}),
	}
}

// Run is the run's id.
func (j *Journal) Run() string { return j.run }

// Add records an event and returns its number. If the disk fails, the event is
// still delivered from memory.
func (j *Journal) Add(event wire.Event) int64 {
	seq, _ := j.add(event)
	return seq
}

// Commit is like Add, but succeeds only once the event would survive a power cut.
func (j *Journal) Commit(event wire.Event) (int64, error) {
	seq, err := j.add(event)
	if err == nil {
		err = j.file.Sync()
	}
	return seq, err
}

// Finish records the last event, with a note of any output that was cut. The
// run is suspicious if any earlier event was.
func (j *Journal) Finish(finish wire.Finish) { j.end(wire.Event{Finish: &finish}, &finish) }

func (j *Journal) end(last wire.Event, finish *wire.Finish) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushLog()
	for _, note := range []string{j.logs.note(), j.stream.note()} {
		if note != "" {
			finish.Notes = append(finish.Notes, note)
		}
	}
	finish.Suspicious = finish.Suspicious || j.suspect
	_, _ = j.append(last) // As in Add.
	j.ended = true
	close(j.finished)
}

func (j *Journal) add(event wire.Event) (int64, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ended {
		return 0, errFinished
	}
	j.flushLog()
	return j.append(event)
}

// append needs j.mu.
func (j *Journal) append(event wire.Event) (int64, error) {
	event.Seq = j.seq + 1
	if event.Time.IsZero() {
		event.Time = time.Now().UTC()
	}
	record, err := text.JSONLine(event) // As on the bus, so that a result keeps its size.
	if err != nil {
		return 0, err
	}
	j.seq++
	j.suspect = j.suspect || suspicious(event)
	j.pending = append(j.pending, entry{event, len(record)})
	j.wake()
	return event.Seq, j.file.Append(record)
}

func (j *Journal) wake() {
	select {
	case j.added <- struct{}{}:
	default:
	}
}

// Close leaves the journal on disk, for the next start to deliver.
func (j *Journal) Close() error {
	if j.file == nil {
		return nil
	}
	return errors.Join(j.file.Sync(), j.file.Close())
}

// Remove destroys the journal.
func (j *Journal) Remove() error {
	if j.file != nil {
		_ = j.file.Close() // What it holds no longer matters.
	}
	return os.Remove(j.path)
}
