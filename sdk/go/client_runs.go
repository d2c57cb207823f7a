package souk

import (
	"context"
	"iter"
	"time"
)

// RunFilter selects runs. An empty field matches all.
type RunFilter struct {
	Listing   string
	Version   string
	Publisher string
	Tenant    string
	Status    Status
	Trust     string
	Verdict   Verdict
	Host      string
	// Session keeps the turns of the caller's own sessions of that name.
	Session string
	// Root keeps that run, and all that follow from its calls to other listings.
	Root string
	// Metadata keeps the caller's own runs that have all of it.
	Metadata map[string]string
	// Shared keeps the runs that their tenants have shared.
	Shared bool
	// Since and Until bound when a run was accepted. Until is excluded.
	Since, Until time.Time
	// Before is the id of a run. Client.Runs leaves out that run and every newer one.
	Before string
}

func (f RunFilter) narrow(r request) request {
	if f.Shared {
		r = r.with("shared", "true")
	}
	for key, value := range f.Metadata {
		earlier := r.query["metadata"]
		r = r.with("metadata", key+"="+value)
		r.query["metadata"] = append(r.query["metadata"], earlier...)
	}
	return r.with("listing", f.Listing).with("version", f.Version).with("publisher", f.Publisher).with("tenant", f.Tenant).
		with("status", string(f.Status)).with("trust", f.Trust).with("verdict", string(f.Verdict)).with("host", f.Host).
		with("session", f.Session).with("root", f.Root).withTime("since", f.Since).withTime("until", f.Until)
}

// LogOptions adjust the reading of a run's output.
type LogOptions struct {
	// Follow waits for more output until the run ends.
	Follow bool
}

// Run returns a run as it stands.
func (c *Client) Run(ctx context.Context, id string) (*Run, error) {
	return fetch[Run](ctx, c, get("runs", id))
}

// Wait returns a run once it has ended. If ctx ends first, the run goes on.
func (c *Client) Wait(ctx context.Context, id string) (*Run, error) {
	for r := get("runs", id).waiting(); ; r.underWay = true {
		run, err := fetch[Run](ctx, c, r)
		if err != nil || run.Status.Done() {
			return run, err
		}
	}
}

// Cancel asks for a run to be stopped, and returns it as it stands; Wait gives
// its end. A run that has already ended is left as it is.
func (c *Client) Cancel(ctx context.Context, id string) (*Run, error) {
	return fetch[Run](ctx, c, post("runs", id, "cancel"))
}

// Runs yields the runs that the caller may see, newest first.
func (c *Client) Runs(ctx context.Context, filter *RunFilter) iter.Seq2[Run, error] {
	f := orZero(filter)
	return pages[Run](ctx, c, f.narrow(get("runs")).with("cursor", f.Before))
}

// Logs yields a run's output in order, byte for byte.
func (c *Client) Logs(ctx context.Context, id string, options *LogOptions) iter.Seq2[LogEntry, error] {
	return feed(ctx, c, get("runs", id, "logs"), orZero(options).Follow, func(e LogEntry) int64 { return e.Seq })
}

// Audit returns the host's record of a run.
func (c *Client) Audit(ctx context.Context, id string) (*Audit, error) {
	return fetch[Audit](ctx, c, get("runs", id, "audit"))
}
