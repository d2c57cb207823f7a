package invoker

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// A body is a recorded request or reply. It is sealed as one line of JSON, and then its bytes.
type body struct {
	Header    http.Header `json:"header,omitempty"`
	Truncated bool        `json:"truncated,omitempty"`
	data      []byte
}

func (b body) seal(key wire.RecordingKey) (wire.Sealed, error) {
	head, err := json.Marshal(b)
	if err != nil {
		return nil, err
	}
	return key.Seal(append(append(head, '\n'), b.data...))
}

// openBody gives a body that was not kept as one that is cut to nothing.
func openBody(key wire.RecordingKey, sealed wire.Sealed) (b body, err error) {
	if len(sealed) == 0 {
		return body{Truncated: true}, nil
	}
	plain, err := key.Open(sealed)
	if err != nil {
		return b, err
	}
	var head []byte
	head, b.data, _ = bytes.Cut(plain, []byte("\n"))
	err = json.Unmarshal(head, &b)
	return b, err
}

// A recording is what a replay knows of its run.
type recording struct {
	key   wire.RecordingKey
	seed  [proto.SeedSize]byte
	calls []broker.Recorded
	// index finds a call in calls by its event's number.
	index map[int64]int
	// uncredentialed holds the scopes for which the tenant had stored nothing.
	uncredentialed map[string]bool
}

func openRecording(key wire.RecordingKey, sealedSeed wire.Sealed) (*recording, error) {
	seed, err := key.Open(sealedSeed)
	if err != nil {
		return nil, err
	}
	if len(seed) != proto.SeedSize {
		return nil, errors.New("its seed is malformed")
	}
	return &recording{key: key, seed: [proto.SeedSize]byte(seed), index: map[int64]int{}, uncredentialed: map[string]bool{}}, nil
}

func (r *recording) add(event wire.Event) error {
	switch call, outcome := event.Call, event.Outcome; {
	case call != nil && (call.Decision == run.Allow || broker.EndedWait(call.Call)):
		request, err := openBody(r.key, call.Request)
		r.index[event.Seq] = len(r.calls)
		r.calls = append(r.calls, broker.Recorded{Call: broker.Call{Call: call.Call, Request: request.data, Truncated: request.Truncated}})
		return err
	case call != nil && call.Reason == broker.ReasonCredentialMissing:
		r.uncredentialed[call.Scope] = true
	case outcome != nil:
		response, err := openBody(r.key, outcome.Response)
		if i, found := r.index[outcome.Call]; found {
			r.calls[i].Outcome = broker.Outcome{
				Status: outcome.Result.Status, Reason: outcome.Result.Reason, Tokens: outcome.Result.ModelTokens,
				Header: response.Header, Response: response.data, Truncated: response.Truncated,
			}
		}
		return err
	}
	return nil
}

// credential stands in for the vault, which a replay never asks.
func (r *recording) credential(_ context.Context, scope string) (string, error) {
	if r.uncredentialed[scope] {
		return "", broker.ErrNoCredential
	}
	return rand.Text(), nil
}
