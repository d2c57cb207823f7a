package runs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// Trees starts the runs that other runs call, keeps what they share, and passes each run's end up and down its tree.
type Trees struct {
	Records   records.Trees
	Admission *Admission
	Waiter    *Waiter
}

// NewTrees also has the waiter's Stopper and News tell it of runs' ends.
func NewTrees(store records.Trees, admission *Admission, waiter *Waiter) *Trees {
	t := &Trees{store, admission, waiter}
	waiter.Stopper.trees, waiter.News.trees = t, t
	return t
}

// call starts a child for a host's wait, and returns that wait.
func (t *Trees) call(ctx context.Context, host string, request wire.WaitRequest) (*records.Wait, error) {
	waits, call := t.Waiter.Waits, request.Wait.Call
	parent, err := t.Admission.Runs.Get(ctx, request.Run)
	if err != nil {
		return nil, err
	} else if !parent.InTree() || !slices.Contains(parent.Terms.Scopes, manifests.ListingScope+call.Listing) {
		return nil, refusedWait(run.ChildRefused, "The run has no scope to call that listing.")
	}
	child := Request{
		Tenant: parent.Tenant, UserID: parent.UserID, Listing: call.Listing, Input: call.Input, Async: true,
		parent: parent, caller: &records.Caller{Host: host, WaitRequest: request},
	}
	if parent.Terms.WaitingWebhook { // Whoever answers for the root answers for the tree.
		if child.WaitingWebhookURL, err = waits.WebhookURL(ctx, parent.ID); err != nil {
			return nil, err
		}
	}
	_, refusal := t.Admission.Submit(ctx, child)
	// Another try of the same call may have got in first, and be the reason why this one was refused.
	wait, err := waits.Find(ctx, host, request)
	if errors.Is(err, records.ErrNotFound) && refusal != nil {
		return nil, forAgent(call.Listing, refusal)
	}
	t.Waiter.News.Hub.Announce(ctx, parent.ID, false)
	return wait, err
}

func refusedWait(refusal run.WaitRefusal, format string, args ...any) error {
	return &records.RefusedWaitError{WaitOutcome: run.WaitOutcome{Refusal: refusal, Detail: fmt.Sprintf(format, args...)}}
}

// forAgent words a refusal for a stranger to the tenant's accounts: with no amount, setting or link. Any other error has the host ask again.
func forAgent(listing string, err error) error {
	code := souk.ErrorCode(err)
	switch {
	case errors.As(err, new(*records.CapError)):
		code = souk.CodeSpendingCapReached
	case errors.As(err, new(*records.RevokedError)):
		code = souk.CodeRevoked
	case errors.As(err, new(*records.FullError)):
		code = souk.CodeLimitReached
	case errors.Is(err, records.ErrKeyEnded), errors.Is(err, records.ErrUserDeleted): // The parent is being stopped.
		return records.ErrNotYours
	}
	switch code {
	case "":
		return err
	case souk.CodeInvalidInput:
		return refusedWait(run.ChildRefused, "%v", err)
	case souk.CodeNotFound, souk.CodeConsentRequired:
		return refusedWait(run.ChildRefused, "The tenant has not installed %s.", listing)
	}
	return refusedWait(run.ChildRefused, "%s cannot run: %s. The tenant is told more by invoking it.", listing, code)
}

// placeInTree gives a new run its place in a tree, if it has one.
func placeInTree(r *records.Run, request Request, manifest *manifests.Manifest) {
	parent := request.parent
	if parent != nil || len(manifests.CalledListings(manifest.Scopes)) > 0 {
		l := manifest.Limits
		r.Terms.Tree = &records.TreeLimits{Budget: run.Budget{Calls: int64(l.ToolCalls), Tokens: l.ModelTokens}, Spend: l.Spend}
	}
	if parent != nil {
		r.Terms.Above, r.Given.Caller = append(slices.Clip(parent.Terms.Above), records.Ancestor{Run: parent.ID, Listing: parent.Listing}), request.caller
	}
}

// Share answers a host that is about to make a call for a run in a tree.
func (t *Trees) Share(ctx context.Context, host string, share wire.Share) (wire.ShareReply, error) {
	ctx, span := startCall(ctx, "share", host, share.Run)
	defer span.End()
	reply, err := t.Records.Share(ctx, host, share)
	if errors.Is(err, records.ErrNotYours) || errors.Is(err, records.ErrNotFound) {
		return wire.ShareReply{Stopped: true}, nil
	} else if err != nil {
		t.Waiter.Log.Warn("cannot check a tree's budget", "run", share.Run, "error", err)
		return wire.ShareReply{Retry: true}, nil
	}
	return reply, nil
}

// follow comes after a run has ended, or was marked to be stopped.
func (t *Trees) follow(ctx context.Context, r *records.Run) {
	if r.InTree() {
		t.mendNow(ctx, r.TreeID())
	}
}

func (t *Trees) mendNow(ctx context.Context, root string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), submitTimeout)
	defer cancel()
	if err := t.mend(ctx, root); err != nil {
		t.Waiter.Log.Warn("a tree is left for the sweeper to mend", "run", root, "error", err)
	}
}

// Sweep does, for every tree, what is left if the gateway that ended one of its runs died first.
func (t *Trees) Sweep(ctx context.Context) error { return t.mend(ctx, "") }

func (t *Trees) mend(ctx context.Context, root string) error {
	w := t.Waiter
	mended, err := t.Records.Mend(ctx, root)
	var telling sync.WaitGroup
	for _, r := range mended.Stopped {
		telling.Go(func() {
			hosts, order := []string{r.Host}, wire.Cancel{Run: r.ID, Epoch: r.Epoch, Status: run.Cancelled}
			if r.Status.Done() {
				hosts = w.Stopper.Fleet.Holders(r.ID)
				w.News.ended(ctx, r)
			} else {
				order.Reason = r.Outcome.Stop.Reason
			}
			w.Stopper.tellHosts(ctx, hosts, order)
		})
	}
	for _, settled := range mended.Told {
		telling.Go(func() { w.goOn(ctx, settled) })
	}
	telling.Wait()
	return err
}
