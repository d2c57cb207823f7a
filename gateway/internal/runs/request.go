package runs

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Request is one invocation.
type Request struct {
	Tenant string
	// User names the tenant's end user that the run is for, if any. A run that follows from an earlier
	// record gives that one's UserID instead, and is then refused if the user has been deleted.
	User, UserID string
	// Listing is "publisher/name". An empty Version is the newest.
	Listing, Version  string
	Input             json.RawMessage
	Files             []content.File
	WebhookURL        string
	WaitingWebhookURL string
	// Vouch, unless it is nil, vouches in the input's place.
	Vouch          []string
	IdempotencyKey string
	// Async lets the run wait its turn when the hosts' queues have no place for it.
	Async bool
	// Session names the one that the run is a turn of, if any.
	Session  string
	Metadata map[string]string
	// Timeout, if set, counts where it is shorter than the listing's.
	Timeout time.Duration

	// Tick is set by a schedule. Submit then returns records.ErrChanged unless that firing is still due.
	Tick *records.Tick

	// stored, if set, is told the id of a new run before any host is.
	stored func(id string)
	// parent and caller are set for a child.
	parent *records.Run
	caller *records.Caller
	// leavesVersion is the session's version, once that is found to be gone.
	leavesVersion string
}

// normalize gives equal inputs equal bytes, as far as white space goes, and applies the limits.
func (r *Request) normalize() error {
	if len(r.Input) == 0 {
		r.Input = json.RawMessage(`{}`)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, r.Input); err != nil {
		return problem.New(souk.CodeInvalidRequest, "the input is not JSON: %v", err)
	}
	if compact.Len() > wire.MaxInputBytes {
		return problem.New(souk.CodeTooLarge, "the input is %d bytes, and the limit is %d MiB", compact.Len(), wire.MaxInputBytes>>20)
	}
	r.Input = compact.Bytes()
	var named []run.File
	for _, file := range r.Files {
		if err := runfile.CheckNext(named, file.Name); errors.Is(err, runfile.ErrTooLarge) {
			return problem.New(souk.CodeTooLarge, "the file %.300q is refused: %v", file.Name, err)
		} else if err != nil {
			return problem.New(souk.CodeInvalidRequest, "the file %.300q is refused: %v", file.Name, err)
		}
		named = append(named, run.File{Name: file.Name})
	}
	return CheckMetadata(r.Metadata)
}

// hash covers the version as it was asked for, so a retry still matches after a new one is published.
func (r *Request) hash() []byte {
	if r.IdempotencyKey == "" {
		return nil
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q ", r.Listing, r.Version, r.WebhookURL)
	if r.Vouch != nil {
		fmt.Fprintf(hash, "vouch %q ", r.Vouch)
	}
	if r.WaitingWebhookURL != "" {
		fmt.Fprintf(hash, "waiting %q ", r.WaitingWebhookURL)
	}
	if r.UserID != "" {
		fmt.Fprintf(hash, "user %q ", r.UserID)
	}
	if r.Session != "" {
		fmt.Fprintf(hash, "session %q ", r.Session)
	}
	if len(r.Metadata) > 0 || r.Timeout != 0 {
		fmt.Fprintf(hash, "metadata %q timeout %d ", r.Metadata, r.Timeout) // A map is printed in order.
	}
	for _, file := range r.Files {
		fmt.Fprintf(hash, "file %q %x ", file.Name, file.Hash)
	}
	hash.Write(r.Input)
	return hash.Sum(nil)
}
