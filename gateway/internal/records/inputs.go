package records

import (
	"context"
	"crypto/hmac"
	"encoding/json"
	"errors"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// ErrErased means that the content of a run is gone.
var ErrErased = errors.New("its content has been erased")

// Given is what a tenant gives a run beside its input. Runs.Add seals it, and no query for a run reads it back.
type Given struct {
	Files                         []content.File
	Settings                      map[string]string
	WebhookURL, WaitingWebhookURL string
	// Vouch, unless it is nil, vouches in the input's place.
	Vouch []string
	// RequestHash tells a retry from another request with the same idempotency key.
	RequestHash []byte
	// Caller is set for a child.
	Caller *Caller
	// LeavesVersion is the version that a turn's session can no longer keep to.
	LeavesVersion string
}

// NewUpload begins to take in a run's files. Release its objects once the run is stored or refused.
func (c Contents) NewUpload() *content.Upload { return &content.Upload{Store: c.blobs} }

// addGiven drafts all that a run begins with, and notes in its terms what there is.
func (d *draft) addGiven(ctx context.Context, terms *Terms, given Given, input []byte) {
	if terms.InputBytes = int64(len(input)); input != nil {
		d.add(ctx, piece{kind: kindInput}, "", input)
	}
	if terms.Vouches = given.Vouch != nil; terms.Vouches {
		d.addJSON(ctx, piece{kind: kindVouch}, given.Vouch)
	}
	if len(given.Settings) > 0 {
		d.addJSON(ctx, piece{kind: kindSettings}, given.Settings)
	}
	if terms.Webhook = given.WebhookURL != ""; terms.Webhook {
		d.add(ctx, piece{kind: kindWebhook}, "", []byte(given.WebhookURL))
	}
	if terms.WaitingWebhook = given.WaitingWebhookURL != ""; terms.WaitingWebhook {
		d.add(ctx, piece{kind: kindWaitingWebhook}, "", []byte(given.WaitingWebhookURL))
	}
	var n int64
	for _, file := range given.Files {
		for _, part := range file.Parts {
			part.Name = file.Name
			d.pieces = append(d.pieces, piece{Piece: part, kind: kindInputFile, seq: n})
			n++
			terms.FileParts = n
		}
	}
}

// SameRequest reports whether a run came of the request with this hash, or returns ErrErased.
func (c Contents) SameRequest(ctx context.Context, r *Run, hash []byte) (bool, error) {
	key, err := c.key(ctx, c.reader, r.ID)
	if errors.Is(err, ErrNotFound) && r.Status.Done() {
		return false, ErrErased
	} else if err != nil {
		return false, err
	}
	fingerprint, err := key.Fingerprint(hash)
	return hmac.Equal(fingerprint, r.fingerprint), err
}

// Input returns what a run was invoked with.
func (s Transcripts) Input(ctx context.Context, id string) (json.RawMessage, error) {
	_, input, err := s.Content.value(ctx, s.reader, id, kindInput, 0)
	return input, err
}

// InputPart returns the Nth part of a run's input files. After the last comes the input itself.
func (c Contents) InputPart(ctx context.Context, r *Run, n int64) (part run.File, err error) {
	if n == r.Terms.FileParts {
		input, err := Transcripts(c).Input(ctx, r.ID)
		return run.File{Name: wire.InputPart, Data: input}, err
	}
	part.Name, part.Data, err = c.value(ctx, c.reader, r.ID, kindInputFile, n)
	return part, err
}

// WebhookURL returns where the notice of a run's end goes.
func (c Contents) WebhookURL(ctx context.Context, id string) (string, error) {
	_, url, err := c.value(ctx, c.reader, id, kindWebhook, 0)
	return string(url), err
}
