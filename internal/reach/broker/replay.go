package broker

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/run"
)

// maxDivergences bounds a report. The first ones explain the rest.
const maxDivergences = 100

// Recorded is a call that a run sent, and what came of it. With no Status, the outcome is unknown.
type Recorded struct {
	Call    Call
	Outcome Outcome
}

func (r Recorded) sent(call run.Call) bool { return alike(r.Call.Call, call) }

func alike(a, b run.Call) bool {
	return a.Kind == b.Kind && a.Tool == b.Tool && a.Method == b.Method && a.Path == b.Path
}

// Playback stands where the network would, and answers from a recording.
type Playback struct {
	mu     sync.Mutex
	unused []Recorded
	// refused are the calls that waited, and were not sent.
	refused     []run.Call
	divergences []run.Divergence
}

// Replay serves a run again. It checks calls as a run's session does, and has no way to reach an upstream.
func (b *Broker) Replay(r Run, recording []Recorded) (*Session, *Playback) {
	playback := &Playback{}
	for _, r := range recording {
		if EndedWait(r.Call.Call) {
			playback.refused = append(playback.refused, r.Call.Call)
		} else {
			playback.unused = append(playback.unused, r)
		}
	}
	offline := *b
	offline.client = newClient(playback)
	session := offline.Session(r)
	session.playback = playback
	return session, playback
}

// RoundTrip implements http.RoundTripper.
func (p *Playback) RoundTrip(req *http.Request) (*http.Response, error) {
	x, _ := req.Context().Value(exchangeKey{}).(*exchange)
	p.mu.Lock()
	defer p.mu.Unlock()
	recorded, found := p.take(x.call, x.request)
	switch outcome := recorded.Outcome; {
	case !found:
		return nil, refuse(ReasonNotRecorded, "This is a replay, and the run did not make this call.")
	case reasonStatus[outcome.Reason] != 0:
		return nil, refuse(outcome.Reason, "This is a replay, and the call failed this way in the run.")
	case outcome.Status == 0, outcome.Truncated:
		p.note(run.DivergedRecording, "The recording lacks the whole reply to the %s, so the replay refused it.", recorded.Call.Call, nil, nil)
		return nil, refuse(ReasonNotRecorded, "This is a replay, and the recording lacks this call's reply.")
	default:
		x.recordedTokens = outcome.Tokens
		header := http.Header{}
		if outcome.Header != nil {
			header = outcome.Header
		}
		return &http.Response{StatusCode: outcome.Status, Header: header, Body: io.NopCloser(bytes.NewReader(outcome.Response))}, nil
	}
}

// take prefers a recorded call with the same request, since concurrent calls come in any order.
func (p *Playback) take(call run.Call, request []byte) (Recorded, bool) {
	alike := func(r Recorded) bool { return r.sent(call) }
	i := slices.IndexFunc(p.unused, func(r Recorded) bool {
		return alike(r) && (bytes.Equal(request, r.Call.Request) || r.Call.Truncated && bytes.HasPrefix(request, r.Call.Request))
	})
	if i < 0 {
		if i = slices.IndexFunc(p.unused, alike); i < 0 {
			p.note(run.DivergedCall, "The replay called the %s, and the run made no such call. It was refused.", call, nil, request)
			return Recorded{}, false
		}
		p.note(run.DivergedCall, "The replay sent another request to the %s. It was given the recorded reply.", call, p.unused[i].Call.Request, request)
	}
	recorded := p.unused[i]
	p.unused = slices.Delete(p.unused, i, i+1)
	return recorded, true
}

func (p *Playback) note(kind, format string, call run.Call, original, replayed []byte) {
	if len(p.divergences) < maxDivergences {
		name := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", call.Kind, call.Tool, call.Method, call.Path))
		divergence := run.Divergence{Kind: kind, Detail: fmt.Sprintf(format, name)}
		divergence.Original, divergence.Replayed = text.Differ(string(original), string(replayed))
		p.divergences = append(p.divergences, divergence)
	}
}

// Close returns how the calls differed from the recording. Close the session first.
func (p *Playback) Close() []run.Divergence {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.unused {
		p.note(run.DivergedCall, "The run called the %s, and the replay did not.", r.Call.Call, r.Call.Request, nil)
	}
	p.unused = nil
	return p.divergences
}
