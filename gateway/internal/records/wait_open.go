package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// RefusedWaitError is the outcome of a wait that was never opened.
type RefusedWaitError struct{ run.WaitOutcome }

func (e *RefusedWaitError) Error() string { return e.Detail }

func refuseWait(refusal run.WaitRefusal, format string, args ...any) error {
	return &RefusedWaitError{run.WaitOutcome{Refusal: refusal, Detail: fmt.Sprintf(format, args...)}}
}

// Find returns the wait that a run's live attempt asks about, or ErrNotFound.
func (s Waits) Find(ctx context.Context, host string, request wire.WaitRequest) (*Wait, error) {
	if _, err := liveRun(findRun(ctx, s.reader, request.Run))(host, request.Epoch); err != nil {
		return nil, err
	}
	return one(ctx, s.reader, waitFields, `SELECT `+waitColumns+` FROM waits WHERE run = $1 AND host_key = $2`, request.Run, []byte(request.Key))
}

// Add opens a wait of a run's live attempt, with its webhook, unless the run has one of that key: it then returns that.
// A run that has lost its tenant's consent is marked to be stopped.
func (s Waits) Add(ctx context.Context, host string, request wire.WaitRequest) (r *Run, w *Wait, err error) {
	asked := draft{Contents: s.Content}
	defer func() { s.Content.Release(ctx, asked.objects, err) }()
	if asked.addJSON(ctx, piece{kind: kindWait}, request.Wait); asked.err != nil {
		return nil, nil, asked.err
	}
	err = s.write(ctx, func(tx transaction) error {
		// The tenant's lock comes before any run's, and makes this take turns with a change of consent.
		if r, err = findRun(ctx, tx, request.Run); err == nil {
			err = tx.lock(ctx, "tenant "+r.Tenant)
		}
		var above []Run
		if err == nil {
			above, err = lockAbove(ctx, tx, r)
		}
		if err == nil {
			r, err = lockRun(ctx, tx, request.Run)
		}
		if r, err = liveRun(r, err)(host, request.Epoch); err != nil {
			return err
		}
		waits, err := waitsOf(ctx, tx, r)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(waits, func(w Wait) bool { return w.Key == request.Key }); i >= 0 {
			w = &waits[i]
			return nil
		}
		w = newWait(r, waits, request)
		if err := checkFlood(ctx, tx, w, waits); err != nil {
			return err
		}
		asked.pieces[0].seq = w.n
		if err := s.insert(ctx, tx, r, w, asked.pieces); err != nil {
			return err
		}
		for _, told := range append(above, *r) {
			if err := queuePushes(ctx, tx, &told, w.ID, 1); err != nil {
				return err
			}
		}
		return stopWithoutConsent(ctx, tx, r)
	})
	return r, w, err
}

func newWait(r *Run, earlier []Wait, request wire.WaitRequest) *Wait {
	w := &Wait{Run: r.ID, Tenant: r.Tenant, n: r.Outcome.Waits + 1, For: request.Wait.For, Key: request.Key, OpenedAt: now()}
	w.ID = idAt("wait", w.OpenedAt)
	w.ExpiresAt = w.OpenedAt.Add(r.Terms.Wait - waited(earlier, w.OpenedAt))
	if open := stillOpen(earlier); len(open) > 0 {
		w.ExpiresAt = open[0].ExpiresAt
	}
	if approval := request.Wait.Approval; approval != nil {
		w.Tool, w.Digest = approval.Tool, approval.Request.Digest()
	}
	return w
}

// waited is how long a run has had any of some waits open, which are in order.
func waited(waits []Wait, now time.Time) (total time.Duration) {
	var counted time.Time
	for _, w := range waits {
		from, to := w.OpenedAt, w.EndedAt
		if from.Before(counted) {
			from = counted
		}
		if w.Open() {
			to = now
		}
		if to.After(from) {
			total, counted = total+to.Sub(from), to
		}
	}
	return total
}

// checkFlood refuses a wait that its tenant is not to be troubled with.
func checkFlood(ctx context.Context, tx transaction, w *Wait, earlier []Wait) error {
	open := len(stillOpen(earlier))
	denied := len(slices.DeleteFunc(slices.Clone(earlier), func(w Wait) bool { return w.Result != Denied }))
	switch limit := tx.holdings.WaitingRuns; {
	case open >= run.MaxOpenWaits:
		return refuseWait(run.TooManyWaits, "a run may wait for %d things at once", run.MaxOpenWaits)
	case len(earlier) >= run.MaxWaits:
		return refuseWait(run.TooManyWaits, "a run may wait %d times", run.MaxWaits)
	case w.For == run.ForApproval && denied >= run.MaxDenials:
		return refuseWait(run.TooManyWaits, "%d of this run's calls were denied, so it may ask for no more approvals", denied)
	case w.For == run.ForApproval && !w.ExpiresAt.After(w.OpenedAt):
		return refuseWait(run.ApprovalExpired, "the run has used up the listing's limits.wait")
	case open == 0 && limit > 0:
		waiting, err := oneValue[int64](ctx, tx, `SELECT COUNT(DISTINCT run) FROM waits WHERE tenant = $1 AND ended_at = 0`, w.Tenant)
		if err != nil || waiting < limit {
			return err
		}
		return refuseWait(run.TooManyWaits, "the tenant is at its limit of %d waiting runs (gateway.limits.waiting_runs)", limit)
	}
	return nil
}

func (s Waits) insert(ctx context.Context, tx transaction, r *Run, w *Wait, pieces []piece) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO waits (`+waitColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, $9)`,
		w.ID, w.Run, w.n, w.Tenant, string(w.For), []byte(w.Key), at(w.OpenedAt), at(w.ExpiresAt), document{w.WaitFacts})
	if err == nil {
		err = s.Content.keepOutput(ctx, tx, r, pieces)
	}
	if err == nil && r.Terms.WaitingWebhook && w.For != run.ForRun {
		_, err = tx.ExecContext(ctx, `INSERT INTO webhooks (run, wait, due_at) VALUES ($1, $2, $3)`, r.ID, w.ID, at(w.OpenedAt))
	}
	if err != nil {
		return err
	}
	if r.Outcome.Waits = w.n; r.Outcome.Waiting == nil {
		r.Outcome.Waiting = &Waiting{w.ID, w.For, w.ExpiresAt}
	}
	return saveRun(ctx, tx, r)
}

// Waits reports whether a run waits, or has yet to go on after it did.
func (r *Run) Waits() bool { return r.Outcome.Waiting != nil || r.Status.Stored() }

// stopWaitingWithoutConsent follows a change to an install. A run that is at work goes on, since it ends within
// its timeout. One that waits could act on the tenant's accounts days after they withdrew their consent.
func stopWaitingWithoutConsent(ctx context.Context, tx transaction, tenant, listing string) error {
	if err := tx.lock(ctx, "tenant "+tenant); err != nil {
		return err
	}
	runs, err := all(ctx, tx, runFields,
		`SELECT `+runColumns+` FROM runs WHERE tenant = $1 AND `+isUnderWay+` AND listing || '' = $2 ORDER BY id`+tx.forUpdate(), tenant, listing)
	for i := 0; i < len(runs) && err == nil; i++ {
		if runs[i].Waits() {
			err = stopWithoutConsent(ctx, tx, &runs[i])
		}
	}
	return err
}

// stopWithoutConsent stops a locked run if its tenant has uninstalled its listing, or no longer agrees to a scope or a host of its version.
func stopWithoutConsent(ctx context.Context, tx transaction, r *Run) error {
	if r.Tenant == r.Publisher {
		return nil
	}
	type consent struct{ agreed, running *manifests.Manifest }
	c, err := one(ctx, tx, func(c *consent) []any { return []any{document{&c.agreed}, document{&c.running}} },
		`SELECT agreed.manifest, running.manifest FROM installs i
		JOIN versions agreed ON agreed.listing = i.listing AND agreed.version = i.agreed
		JOIN versions running ON running.listing = i.listing AND running.version = $3 WHERE i.tenant = $1 AND i.listing = $2`, r.Tenant, r.Listing, r.Version)
	reaches := func(c souk.Change) bool { return c.Widens && c.Kind != souk.ChangeLimit && c.Kind != souk.ChangePrice }
	switch {
	case errors.Is(err, ErrNotFound):
		return stopRun(ctx, tx, r, run.Cancel, Stop{Status: run.Cancelled, Reason: "cancelled because the run waits, and its listing was uninstalled"})
	case err == nil && slices.ContainsFunc(manifests.Diff(c.agreed, c.running).Changes, reaches):
		return stopRun(ctx, tx, r, run.Cancel, Stop{Status: run.Cancelled, Reason: "cancelled because the run waits, and its tenant no longer agrees to all that its version may reach"})
	}
	return err
}
