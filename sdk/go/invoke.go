package souk

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// abandonTimeout bounds the cancelling of a run whose caller has given up.
	abandonTimeout = 5 * time.Second
	// An invoke that was cut off may still be on its way into the records.
	abandonLookups = 3
	abandonPause   = 150 * time.Millisecond
)

// InvokeOptions adjust one invocation.
type InvokeOptions struct {
	// IdempotencyKey makes every invoke with this key return the same run, from
	// any process. It defaults to a random key, which covers the client's own retries.
	IdempotencyKey string
	// WebhookURL is sent a signed event when the run ends. See VerifyWebhook.
	WebhookURL string
	// WaitingWebhookURL is sent one for each question and each held call. It may be the same.
	WaitingWebhookURL string
	// OnWaiting attends the run, in Invoke and Stream. If it fails, the run is cancelled.
	OnWaiting Attendant
	// Vouch, unless it is nil, takes the input's place as what the tenant vouches for.
	Vouch []string
	// Session makes the run a turn of the session of that name, which begins with its first.
	// The agent finds its memory, processes and disk as the last turn that succeeded left them.
	Session string
	// Metadata is your own labels, to find the run by with RunFilter.Metadata. The agent does not see them.
	Metadata map[string]string
	// Timeout, if set, counts where it is shorter than the listing's. The run then ends as timed out.
	Timeout time.Duration
	// Files are put in the guest's /run/in: at most 100, with 32 MiB together.
	Files []File
}

// RunError is a run that ended without succeeding.
type RunError struct {
	Run *Run
}

// Error names the run, its status and the cause.
func (e *RunError) Error() string {
	message := fmt.Sprintf("run %s ended as %s", e.Run.ID, e.Run.Status)
	if e.Run.Error != "" {
		message += ": " + e.Run.Error
	}
	return message
}

// Call runs a listing and returns its result as an Out. A run that does not
// succeed is a *RunError. If ctx ends first, the run is cancelled.
func Call[Out, In any](ctx context.Context, c *Client, listing string, input In) (Out, error) {
	run, err := c.Invoke(ctx, listing, input, nil)
	if err != nil {
		return *new(Out), err
	}
	return Result[Out](run)
}

// Func binds a listing to a Go function, which is Call with its types fixed.
func Func[In, Out any](c *Client, listing string) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, input In) (Out, error) { return Call[Out](ctx, c, listing, input) }
}

// Result decodes the result of a run that succeeded. Any other finished run is a *RunError.
func Result[Out any](run *Run) (Out, error) {
	var out Out
	switch {
	case !run.Status.Done():
		return out, fmt.Errorf("run %s is still %s", run.ID, run.Status)
	case run.Status != StatusSucceeded:
		return out, &RunError{run}
	case slices.Contains(run.Erased, PartResult):
		return out, fmt.Errorf("the result of run %s: %w", run.ID, ErrErased)
	}
	if err := json.Unmarshal(run.Result, &out); err != nil {
		return out, fmt.Errorf("decode the result of run %s: %w", run.ID, err)
	}
	return out, nil
}

// Invoke runs a listing and returns the finished run, whatever its status. The
// input is sent as JSON; nil is {}. If ctx ends first, the run is cancelled. To
// leave it going, use Start and Wait.
//
// If the wait fails once the run is known, the run as last seen comes with the
// error: Wait for it, since invoking again would run the agent twice.
func (c *Client) Invoke(ctx context.Context, listing string, input any, options *InvokeOptions) (*Run, error) {
	r, err := invokeRequest(ctx, listing, input, orZero(options), false)
	if err != nil {
		return nil, err
	}
	id, attend, gaveUp := "", orZero(options).OnWaiting, false
	if given := attend; given != nil {
		attend = func(ctx context.Context, run string, waiting Waiting) error {
			err := given(ctx, run, waiting)
			gaveUp = err != nil
			return err
		}
	}
	run, err := fetch[Run](ctx, c, r.waiting().attended(attend))
	if err == nil && !run.Status.Done() {
		id = run.ID
		var ended *Run
		if ended, err = c.attend(ctx, run, attend); err == nil {
			return ended, nil
		}
		err = fmt.Errorf("wait for run %s: %w", id, err)
	}
	if err != nil && (gaveUp || ctx.Err() != nil) {
		return run, errors.Join(err, c.abandon(ctx, id, r.idempotencyKey))
	}
	return run, err
}

// Start queues a run and returns at once. The run outlives ctx.
func (c *Client) Start(ctx context.Context, listing string, input any, options *InvokeOptions) (*Run, error) {
	r, err := invokeRequest(ctx, listing, input, orZero(options), true)
	if err != nil {
		return nil, err
	}
	return fetch[Run](ctx, c, r)
}

func invokeRequest(ctx context.Context, listing string, input any, options InvokeOptions, async bool) (request, error) {
	if err := ctx.Err(); err != nil {
		return request{}, err
	}
	body := InvokeRequest{Async: async, Session: options.Session, Vouch: options.Vouch, WebhookURL: options.WebhookURL, WaitingWebhookURL: options.WaitingWebhookURL, Files: options.Files}
	body.Metadata, body.Timeout = options.Metadata, options.Timeout.Seconds()
	if input != nil {
		var err error
		if body.Input, err = encodeJSON(input); err != nil {
			return request{}, fmt.Errorf("encode the input: %w", err)
		}
	}
	r := post("listings").about(listing, "invoke").sending(body)
	if r.idempotencyKey = options.IdempotencyKey; r.idempotencyKey == "" {
		r.idempotencyKey = rand.Text()
	}
	if !isHeaderSafe(r.idempotencyKey) {
		return request{}, errors.New("an idempotency key must be printable ASCII")
	}
	return r, r.mistake
}

// abandon cancels a run after ctx has ended. Without an id, the key finds it.
func (c *Client) abandon(ctx context.Context, id, idempotencyKey string) error {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer stop()
	var err error
	if id == "" {
		id, err = c.findRun(ctx, idempotencyKey)
	}
	if id != "" {
		_, err = c.Cancel(ctx, id)
	}
	if err != nil {
		return fmt.Errorf("the run may still be going, since cancelling it failed: %w", err)
	}
	return nil
}

// findRun returns the id of the caller's run with this key, or "" if none was started.
func (c *Client) findRun(ctx context.Context, idempotencyKey string) (string, error) {
	for lookup := range abandonLookups {
		time.Sleep(time.Duration(lookup) * abandonPause)
		page, err := fetch[Page[Run]](ctx, c, get("runs").with("idempotency_key", idempotencyKey))
		if err != nil {
			return "", err
		}
		if len(page.Items) > 0 {
			return page.Items[0].ID, nil
		}
	}
	return "", nil
}
