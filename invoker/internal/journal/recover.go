package journal

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/spool"
)

// Recover returns the journals that an earlier process left in dir, ready to be
// delivered. A run that had not ended ends as lost.
func Recover(dir string) ([]*Journal, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var journals []*Journal
	for _, file := range files {
		id, isSpool := strings.CutSuffix(file.Name(), suffix)
		if !isSpool {
			continue
		}
		j := newJournal(dir, id)
		if err := j.load(); err != nil {
			return nil, fmt.Errorf("recover the record of run %s: %w", id, err)
		}
		journals = append(journals, j)
	}
	return journals, nil
}

func (j *Journal) load() error {
	records, whole, err := spool.Read(j.path)
	if err != nil {
		return err
	}
	for _, record := range records {
		var event wire.Event
		if err := json.Unmarshal(record, &event); err != nil {
			return err
		}
		j.pending = append(j.pending, entry{event, len(record)})
		j.ended = isLast(event)
	}
	if !j.ended {
		j.pending = append(j.pending, entry{event: lost(j.pending, whole)})
		j.ended = true
	}
	close(j.finished)
	return nil
}

// lost gives no usage, which the gateway counts from the run's events.
func lost(entries []entry, whole bool) wire.Event {
	finish := &wire.Finish{
		Ending:     run.Ending{Status: run.Lost, Error: "the run's host stopped while it was running; it is not started again, because it may have had effects"},
		Incomplete: !whole,
	}
	for _, e := range entries {
		finish.Suspicious = finish.Suspicious || suspicious(e.event)
	}
	return wire.Event{Seq: wire.RecoverySeq, Time: time.Now().UTC(), Finish: finish}
}
