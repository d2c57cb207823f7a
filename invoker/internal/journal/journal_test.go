package journal

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

func create(t *testing.T, dir string) *Journal {
	t.Helper()
	j, err := Create(dir, "run1")
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func delivered(t *testing.T, j *Journal) (events []wire.Event) {
	t.Helper()
	err := j.Deliver(t.Context(), func(_ context.Context, batch wire.EventBatch) (wire.EventsAck, error) {
		events = append(events, batch.Events...)
		return wire.EventsAck{}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return events
}

func output(events []wire.Event) (all []byte) {
	for _, event := range events {
		if event.Log != nil {
			all = append(all, event.Log.Data...)
		}
	}
	return all
}

func allowed() wire.Event {
	return wire.Event{Call: &wire.ToolCall{Call: run.Call{Kind: run.ToolCall, Decision: run.Allow}}}
}

func TestLostAcknowledgementsLoseAndRenumberNothing(t *testing.T) {
	j := create(t, t.TempDir())
	want := bytes.Repeat([]byte("0123456\xff"), 400<<10)
	go func() {
		_, _ = j.Log(run.Stdout).Write(want)
		j.Add(allowed())
		j.Finish(wire.Finish{Ending: run.Ending{Status: run.Succeeded}})
	}()
	var stored []wire.Event
	sends := 0
	err := j.Deliver(t.Context(), func(_ context.Context, batch wire.EventBatch) (wire.EventsAck, error) {
		for _, event := range batch.Events {
			if event.Seq == int64(len(stored))+1 {
				stored = append(stored, event)
			}
		}
		if sends++; sends%2 == 1 {
			return wire.EventsAck{}, errors.New("the reply was lost")
		}
		return wire.EventsAck{}, nil
	})
	if err != nil || !bytes.Equal(output(stored), want) {
		t.Fatalf("got %d bytes and %v, want %d", len(output(stored)), err, len(want))
	}
	if end := stored[len(stored)-2:]; end[0].Call == nil || end[1].Finish == nil {
		t.Errorf("the record ends with %+v, want the call and the finish", end)
	}
}

func TestOutputArrivesWhileTheRunLives(t *testing.T) {
	j := create(t, t.TempDir())
	_, _ = io.WriteString(j.Log(run.Stdout), "no newline")
	var first string
	err := j.Deliver(t.Context(), func(_ context.Context, batch wire.EventBatch) (wire.EventsAck, error) {
		first = string(output(batch.Events))
		return wire.EventsAck{Rejected: "enough"}, nil
	})
	if first != "no newline" || !errors.Is(err, ErrRejected) {
		t.Errorf("got %q, %v", first, err)
	}
}

func TestTheLogIsCapped(t *testing.T) {
	j := create(t, t.TempDir())
	_, _ = j.Log(run.Stdout).Write(make([]byte, wire.MaxLogBytes+123))
	j.Finish(wire.Finish{})
	events := delivered(t, j)
	notes := events[len(events)-1].Finish.Notes
	if len(output(events)) != wire.MaxLogBytes || len(notes) != 1 || !strings.Contains(notes[0], " 123 more") {
		t.Errorf("kept %d bytes, with the notes %q", len(output(events)), notes)
	}
}

func TestAlternatingStreamsMakeABoundedRecord(t *testing.T) {
	j := create(t, t.TempDir())
	for range maxLogEvents/2 + 5 {
		_, _ = io.WriteString(j.Log(run.Stdout), "o")
		_, _ = io.WriteString(j.Log(run.Stderr), "e")
	}
	j.Finish(wire.Finish{})
	if events := delivered(t, j); len(events) != maxLogEvents+1 || len(events[maxLogEvents].Finish.Notes) != 1 {
		t.Errorf("got %d events, want %d and a note", len(events), maxLogEvents+1)
	}
}

func TestRecover(t *testing.T) {
	for name, c := range map[string]struct {
		crash      func(*Journal) error
		status     run.Status
		incomplete bool
	}{
		"killed": {func(*Journal) error { return nil }, run.Lost, false},
		"torn": {func(j *Journal) error {
			j.Add(allowed())
			info, err := os.Stat(j.path)
			if err != nil {
				return err
			}
			return os.Truncate(j.path, info.Size()-1)
		}, run.Lost, true},
		"ended but undelivered": {func(j *Journal) error {
			j.Finish(wire.Finish{Ending: run.Ending{Status: run.Succeeded}, Usage: run.Usage{ToolCalls: 1}})
			return nil
		}, run.Succeeded, false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			j := create(t, dir)
			_, err := j.Commit(allowed())
			if err := errors.Join(err, c.crash(j)); err != nil {
				t.Fatal(err)
			}
			recovered, err := Recover(dir)
			if err != nil || len(recovered) != 1 || recovered[0].Run() != "run1" {
				t.Fatalf("got %v, %v", recovered, err)
			}
			events := delivered(t, recovered[0])
			if len(events) != 2 || events[0].Call == nil {
				t.Fatalf("got %+v, want the call and a finish", events)
			}
			usage := run.Usage{ToolCalls: 1}
			if c.status == run.Lost {
				usage = run.Usage{} // The gateway counts it.
			}
			if f := events[1].Finish; f.Status != c.status || f.Incomplete != c.incomplete || f.Usage != usage {
				t.Errorf("got %+v", f)
			}
		})
	}
}
