package invoker

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// replay runs the agent again on a fork of its image, with the recording in place of every upstream.
func (i *inspection) replay() error {
	ctx, cancel := context.WithTimeout(i.ctx, startTimeout)
	defer cancel()
	recorded, err := i.fetchRecording(ctx)
	if err != nil {
		return fmt.Errorf("read the recording: %w", err)
	}
	if err := i.restore(ctx, i.server.cfg.Sandboxes.Fork); err != nil {
		return fmt.Errorf("restore the run's image: %w", err)
	}
	if err := i.deliverFiles(i.request.ID); err != nil {
		return err
	}

	token, seen := rand.Text(), &witness{}
	terms := i.terms(seen)
	terms.Credential = recorded.credential
	if terms.Verify != nil {
		terms.Verify = func(given string) error {
			if given != token {
				return errors.New("not this replay's token")
			}
			return nil
		}
	}
	session, playback := i.server.cfg.Broker.Replay(terms, recorded.calls)
	policy, err := i.egressPolicy(session)
	if err != nil {
		return err
	}
	policy.Offline = true
	network := i.fork.Network().Serve(policy)

	stdout, stderr := tail.New(tailBytes), tail.New(tailBytes)
	task := i.task(token, guestlink.Output{Stdout: stdout, Stderr: stderr})
	task.Seed, task.Deadline = recorded.seed, time.Now().Add(time.Duration(i.offer.Manifest.Limits.Timeout))
	running, stop := i.ctx, i.request.Stop
	if stop != nil {
		running, cancel = context.WithTimeoutCause(i.ctx, stop.After, errors.New("the run was stopped from outside, and so was its replay"))
		defer cancel()
	}
	outcome := i.holdToTerms(i.fork.Run(running, task))
	if stop != nil && outcome.Status == run.Cancelled {
		outcome.Status = stop.Status
	}
	network.Flush(running)
	traffic := network.Close()
	session.Close()

	i.outcome.Artifacts = runfile.List(outcome.Artifacts.Files)
	i.outcome.Output.Replay = &run.Replay{
		Ending: outcome.Ending, Divergences: playback.Close(),
		Stdout: stdout.Text(), Stderr: stderr.Text(), Calls: seen.calls, Denials: traffic.Denials,
	}
	fitReplay(i.outcome.Output.Replay)
	return i.fork.imageErr()
}

// fitReplay cuts the lists whose length the agent decides, so that they fit in one message beside the largest result.
func fitReplay(r *run.Replay) {
	const room = wire.MaxMessageBytes - wire.MaxResultBytes
	r.Calls = keepFirst(r, "tool calls", r.Calls, room/4)
	r.Denials = keepFirst(r, "egress denials", r.Denials, room/8)
	r.Divergences = keepFirst(r, "divergences of calls", r.Divergences, room/8)
}

func keepFirst[T any](r *run.Replay, what string, items []T, room int) []T {
	for n, item := range items {
		encoded, _ := json.Marshal(item) // It holds only text, numbers and times.
		if room -= len(encoded) + len(","); room < 0 {
			r.Cut = append(r.Cut, fmt.Sprintf("The report was too large, and leaves out the last %d of %d %s.", len(items)-n, len(items), what))
			return items[:n]
		}
	}
	return items
}

// witness is a replay's broker.Recorder, which only remembers.
type witness struct {
	mu    sync.Mutex
	calls []run.Call
	// index finds a call in calls by the broker's number.
	index map[int]int
}

func (w *witness) Before(c broker.Call) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.index == nil {
		w.index = map[int]int{}
	}
	w.index[c.ID], w.calls = len(w.calls), append(w.calls, c.Call)
	return nil
}

func (w *witness) After(o broker.Outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls[w.index[o.ID]] = answeredCall(w.calls[w.index[o.ID]], o)
}

func (w *witness) Denied(d broker.Denial) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = append(w.calls, d.Call)
}

func (i *inspection) fetchRecording(ctx context.Context) (*recording, error) {
	recorded, err := openRecording(i.request.Key, i.request.Seed)
	for after := int64(0); err == nil; {
		var events []wire.Event
		if events, err = fetch(ctx, i.server, wire.Recordings, i.part(after)); len(events) == 0 {
			break
		}
		for _, event := range events {
			err, after = errors.Join(err, recorded.add(event)), event.Seq
		}
	}
	return recorded, err
}
