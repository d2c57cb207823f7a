package invoker

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/journal"
)

// maxRecordingBytes bounds the call bodies kept for the replay of one run.
const maxRecordingBytes = 16 << 20

// recorder writes what the broker and the network saw into a run's journal.
// Bodies are sealed first, so that the spool never holds them in the clear.
type recorder struct {
	journal *journal.Journal
	key     wire.RecordingKey
	metrics *metrics
	policy  verdict.Policy
	stop    func(error)

	mu sync.Mutex
	// open holds the calls that have no outcome yet, by the broker's number.
	open map[int]openCall
	// denied counts what the journal has of each egress denial, keyed by it without its count.
	denied map[run.Denial]int64
	recordingCounts
}

// recordingCounts are stored, as JSON, from one attempt to the next.
type recordingCounts struct {
	Recorded int `json:"recorded,omitempty"`
	// What the record leaves out.
	BodiesCut        int `json:"bodies_cut,omitempty"`
	RefusalsUnlisted int `json:"refusals_unlisted,omitempty"`
}

// resume goes on from an earlier attempt, which recorded these denials in full.
func (r *recorder) resume(counts recordingCounts, denials []run.Denial) {
	r.recordingCounts = counts
	for _, denial := range denials {
		key := denial
		key.Count = 0
		r.denied[key] = denial.Count
	}
}

type openCall struct {
	seq  int64
	call run.Call
}

func newRecorder(j *journal.Journal, key wire.RecordingKey, m *metrics) *recorder {
	return &recorder{journal: j, key: key, metrics: m, open: map[int]openCall{}, denied: map[run.Denial]int64{}}
}

// Before implements broker.Recorder.
func (r *recorder) Before(c broker.Call) error {
	call := c.Call
	seq, err := r.journal.Commit(wire.Event{Call: &wire.ToolCall{Call: call, Request: r.seal(body{nil, c.Truncated, c.Request}), Deed: r.sealDeed(c.Deed)}})
	if err != nil {
		// The event still goes out from memory, and must not pass for a call that was sent.
		call.Decision, call.Reason = run.Deny, broker.ReasonUnavailable
		r.journal.Add(wire.Event{Outcome: &wire.CallOutcome{Call: seq, Result: call}})
		return err
	}
	r.metrics.calls.WithLabelValues(call.Kind, string(call.Decision)).Inc()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[c.ID] = openCall{seq, call}
	return nil
}

// After implements broker.Recorder.
func (r *recorder) After(o broker.Outcome) {
	r.mu.Lock()
	opened := r.open[o.ID]
	delete(r.open, o.ID)
	r.mu.Unlock()

	call := answeredCall(opened.call, o)
	r.journal.Add(wire.Event{Outcome: &wire.CallOutcome{Call: opened.seq, Result: call, Response: r.seal(body{o.Header, o.Truncated, o.Response})}})
	if o.InternalHost != "" { // It counts as it would for a declared host.
		r.egressDenied(run.Denial{Host: o.InternalHost, Port: 443, Reason: egress.ReasonInternalAddress, Count: 1, Harmless: r.policy.HarmlessHost(o.InternalHost)})
	}
}

// Denied implements broker.Recorder.
func (r *recorder) Denied(d broker.Denial) {
	r.metrics.calls.WithLabelValues(d.Kind, string(run.Deny)).Add(float64(d.Count))
	call := r.policy.Mark(d.Call)
	r.journal.Add(wire.Event{Call: &wire.ToolCall{Call: call}})
	if verdict.Suspicious(call) {
		r.alarm(fmt.Sprintf("the %s %q", call.Kind, call.Tool))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.RefusalsUnlisted += d.Count - 1
}

// egressDenied brings the journal up to a denial's count so far.
func (r *recorder) egressDenied(denial run.Denial) {
	key := denial
	key.Count = 0
	r.mu.Lock()
	defer r.mu.Unlock()
	if denial.Count -= r.denied[key]; denial.Count > 0 {
		r.denied[key] += denial.Count
		r.journal.Add(wire.Event{Denial: &denial})
		if !denial.Harmless {
			r.alarm(fmt.Sprintf("the host %q", denial.Host))
		}
	}
}

// seal returns nil for a body that is not kept.
func (r *recorder) seal(b body) wire.Sealed {
	sealed, err := b.seal(r.key)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || r.Recorded+len(sealed) > maxRecordingBytes {
		sealed = nil
	}
	if sealed == nil || b.Truncated {
		r.BodiesCut++
	}
	r.Recorded += len(sealed)
	return sealed
}

// sealDeed returns nil for a deed of which the call's record tells all.
func (r *recorder) sealDeed(deed *run.Deed) wire.Sealed {
	if deed == nil || deed.Effect == "" {
		return nil
	}
	plain, _ := json.Marshal(deed) // Its arguments came from JSON.
	sealed, _ := r.key.Seal(plain) // Without it, the call can only not be tried again.
	return sealed
}

func (r *recorder) notes() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var notes []string
	if r.RefusalsUnlisted > 0 {
		notes = append(notes, fmt.Sprintf("The broker refused %d more calls than the audit record lists.", r.RefusalsUnlisted))
	}
	if r.BodiesCut > 0 {
		notes = append(notes, fmt.Sprintf("The recording of this run does not hold %d call bodies in full.", r.BodiesCut))
	}
	return notes
}

// alarm applies the operator's policy to a denial that makes the run suspicious.
func (r *recorder) alarm(denied string) {
	if r.policy.StopAtFirstDenial {
		r.stop(&stopped{run.Ending{Status: run.Failed, Error: "the operator's policy stopped the run at its first denial, of " + denied}})
	}
}

func answeredCall(call run.Call, o broker.Outcome) run.Call {
	call.Status, call.Reason, call.DurationMS, call.ModelTokens = o.Status, o.Reason, milliseconds(o.Duration), o.Tokens
	call.Searches = o.Searches
	return call
}
