package records

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Trees is the runs that other runs have called, and what they share.
type Trees struct{ *database }

// Ancestor is a run above another.
type Ancestor struct {
	Run     string `json:"run"`
	Listing string `json:"listing"`
}

// TreeLimits are for a run together with all beneath it. Spend is for the prices of those beneath.
type TreeLimits struct {
	run.Budget
	Spend souk.Micros `json:"spend_micros,omitempty"`
}

// Parent is the id of the run that called this one, if any did.
func (r *Run) Parent() string {
	if n := len(r.Terms.Above); n > 0 {
		return r.Terms.Above[n-1].Run
	}
	return ""
}

// Root is the run that its tenant invoked. It is zero unless this one has a parent.
func (r *Run) Root() Ancestor {
	if len(r.Terms.Above) == 0 {
		return Ancestor{}
	}
	return r.Terms.Above[0]
}

// InTree reports whether the run has a parent, or may have children.
func (r *Run) InTree() bool { return r.Terms.Tree != nil }

// TreeID is the id of the root of the run's tree, which may be its own.
func (r *Run) TreeID() string {
	if len(r.Terms.Above) == 0 {
		return r.ID
	}
	return r.Terms.Above[0].Run
}

// under reports whether the run is this one, or beneath it.
func (r *Run) under(id string) bool {
	return r.ID == id || slices.ContainsFunc(r.Terms.Above, func(a Ancestor) bool { return a.Run == id })
}

func (r *Run) stopping() bool { return r.Cancelling || r.Status.Done() }

// Caller is the attempt that asks for a child, and its wait.
type Caller struct {
	Host string
	wire.WaitRequest
}

// ErrCalled means that the wait has its child already.
var ErrCalled = errors.New("the call has a run")

// treeRuns lists a tree's runs, with its root.
func treeRuns(ctx context.Context, q querier, root string) ([]Run, error) {
	return all(ctx, q, runFields, `SELECT `+runColumns+` FROM runs WHERE `+isInTree("$1"), root)
}

func isInTree(root string) string {
	return `id IN (SELECT run FROM tree_runs WHERE root = ` + root + ` UNION SELECT ` + root + `)`
}

// Beneath lists the runs that follow from a run's calls.
func (s Trees) Beneath(ctx context.Context, r *Run) ([]Run, error) {
	if !r.InTree() {
		return nil, nil
	}
	tree, err := treeRuns(ctx, s.reader, r.TreeID())
	return slices.DeleteFunc(tree, func(other Run) bool { return other.ID == r.ID || !other.under(r.ID) }), err
}

// adopt opens the parent's wait in the transaction that adds its child, so a call has one run however often it is sent. The tenant is locked.
func (s Trees) adopt(ctx context.Context, tx transaction, child *Run) error {
	caller := child.Given.Caller
	if caller == nil {
		return nil
	}
	parent, waits, err := lockWaits(ctx, tx, caller.Run)
	if parent, err = liveRun(parent, err)(caller.Host, caller.Epoch); err != nil {
		return err
	}
	if slices.ContainsFunc(waits, func(w Wait) bool { return w.Key == caller.Key }) {
		return ErrCalled
	}
	w := newWait(parent, waits, caller.WaitRequest)
	if err := checkFlood(ctx, tx, w, waits); err != nil {
		return err
	}
	// A child is never withdrawn, since its parent waits for it.
	if _, err := tx.ExecContext(ctx, `UPDATE runs SET promised = 1 WHERE id = $1`, child.ID); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `INSERT INTO tree_runs (run, root, parent, awaited) VALUES ($1, $2, $3, 1)`, child.ID, child.TreeID(), parent.ID); err != nil {
		return err
	}
	if err := checkTree(ctx, tx, child); err != nil {
		return err
	}
	w.Child = child.ID
	if err := Waits(s).insert(ctx, tx, parent, w, nil); err != nil {
		return err
	}
	if err := stopWithoutConsent(ctx, tx, parent); err != nil || !parent.Cancelling {
		return err
	}
	return stopOrphan(ctx, tx, child)
}

// checkTree refuses a child that was just inserted, if its tree has no room for it.
func checkTree(ctx context.Context, tx transaction, child *Run) error {
	if len(child.Terms.Above) > run.MaxDepth {
		return refuseWait(run.TreeTooLarge, "Listings can call listings %d deep.", run.MaxDepth)
	}
	tree, err := treeRuns(ctx, tx, child.TreeID())
	if err != nil {
		return err
	} else if len(tree)-1 > run.MaxTreeRuns {
		return refuseWait(run.TreeTooLarge, "One invoke can lead to %d other runs.", run.MaxTreeRuns)
	}
	for _, above := range tree {
		if above.ID == child.ID || !child.under(above.ID) {
			continue
		} else if above.stopping() {
			return ErrNotYours
		}
		var prices souk.Micros
		for _, r := range tree {
			if r.ID != above.ID && r.under(above.ID) && (!r.Status.Done() || r.Charge().Amount > r.Charge().Models) {
				prices += r.Price
			}
		}
		if limit := above.Terms.Tree.Spend; prices > limit {
			return refuseWait(run.TreeOverspent, "%s costs %s, which would take the runs beneath %s past its limits.spend of %s.", child.Listing, child.Price, above.Listing, limit)
		}
	}
	return nil
}

// HasRoom reports whether a queued child may start, within the limits on runs at once. A run that waits for a child does not
// count, nor one that is behind this one or behind another turn. So the oldest child waits only for runs that are at work.
func (s Trees) HasRoom(ctx context.Context, child *Run, limits Concurrency) (bool, error) {
	ahead := func(of string) string {
		return `(SELECT COUNT(*) FROM runs WHERE ` + of + ` AND ` + isActive + ` AND (` + isQueued + ` AND id < $3 AND ` + isNextTurn + ` OR ` + isRunning +
			` AND NOT EXISTS (SELECT 1 FROM waits w WHERE w.run = runs.id AND w.kind = '` + string(run.ForRun) + `' AND w.ended_at = 0)))`
	}
	return oneValue[bool](ctx, s.reader, `SELECT `+ahead("tenant = $1")+` < $4 AND `+ahead("listing = $2")+` < $5`,
		child.Tenant, child.Listing, child.ID, limits.PerTenant, limits.PerListing)
}

func stopOrphan(ctx context.Context, tx transaction, child *Run) error {
	stop := Stop{Status: run.Cancelled, Reason: fmt.Sprintf("cancelled because its parent, %s, has ended or was stopped", child.Parent())}
	switch parent, err := findRun(ctx, tx, child.Parent()); {
	case errors.Is(err, ErrNotFound):
	case err != nil:
		return err
	case parent.Outcome.Stop != nil:
		stop.Waived = parent.Outcome.Stop.costsNothing()
	default: // Cancelling is then for a revocation or a disabled account.
		stop.Waived = parent.Status == run.Lost || parent.Cancelling
	}
	return stopRun(ctx, tx, child, run.Cancel, stop)
}

// Mended is what one round of Mend did.
type Mended struct {
	// Stopped are children that have ended where they lay, or are for their hosts to stop.
	Stopped []*Run
	// Told are the parents whose waits have ended.
	Told []Settled
}

// Mend stops all that is beneath a run which has ended or is being stopped, and ends the wait for each child that has ended.
// It does so in one tree, or in all if root is empty. A run's own end changes no other run, so that it locks no other.
func (s Trees) Mend(ctx context.Context, root string) (m Mended, err error) {
	c := conditions{terms: []string{`awaited = 1 AND EXISTS (SELECT 1 FROM runs c WHERE c.id = tree_runs.run AND (c.ended_at > 0 OR c.cancelling = 0
		AND NOT EXISTS (SELECT 1 FROM runs p WHERE p.id = tree_runs.parent AND p.ended_at = 0 AND p.cancelling = 0)))`}}
	c.add("root =", root)
	for {
		due, err := all(ctx, s.reader, scalar[string], `SELECT run FROM tree_runs`+c.where()+` LIMIT 500`, c.args...)
		if err != nil || len(due) == 0 {
			return m, err
		}
		for _, id := range due {
			var step Mended
			if err := s.write(ctx, func(tx transaction) (err error) { step, err = mend(ctx, tx, id); return err }); err != nil {
				return m, err
			}
			m.Stopped, m.Told = append(m.Stopped, step.Stopped...), append(m.Told, step.Told...)
		}
	}
}

func mend(ctx context.Context, tx transaction, id string) (Mended, error) {
	child, err := findRun(ctx, tx, id)
	if err != nil {
		return Mended{}, err
	} else if child.Status.Done() {
		return tellParent(ctx, tx, child)
	}
	if child, err = lockRun(ctx, tx, id); err != nil || child.stopping() {
		return Mended{}, err
	}
	return Mended{Stopped: []*Run{child}}, stopOrphan(ctx, tx, child)
}

func tellParent(ctx context.Context, tx transaction, child *Run) (Mended, error) {
	parent, waits, err := lockWaits(ctx, tx, child.Parent())
	if err == nil || errors.Is(err, ErrNotFound) {
		_, err = tx.ExecContext(ctx, `UPDATE tree_runs SET awaited = 0 WHERE run = $1`, child.ID)
	}
	i := slices.IndexFunc(waits, func(w Wait) bool { return w.Child == child.ID && w.Open() })
	if err != nil || i < 0 || parent.Cancelling {
		return Mended{}, err
	}
	result := Failed
	if child.Status == run.Succeeded {
		result = Answered
	}
	if err := endWait(ctx, tx, &waits[i], result); err != nil {
		return Mended{}, err
	}
	return Mended{Told: []Settled{{parent, []Wait{waits[i]}}}}, wake(ctx, tx, parent, waits)
}

// outcomeOf is what a parent is given of a child that has ended. Its error stays with the tenant, since a traceback can quote anything.
func (s Trees) outcomeOf(ctx context.Context, id string) (*run.WaitOutcome, error) {
	child, err := findRun(ctx, s.reader, id)
	if errors.Is(err, ErrNotFound) || err == nil && slices.Contains(child.Outcome.Erased, run.PartResult) {
		return &run.WaitOutcome{Refusal: run.ChildFailed, Detail: "The result of " + id + " has been erased."}, nil
	} else if err != nil {
		return nil, err
	}
	switch {
	case child.Status != run.Succeeded:
		return &run.WaitOutcome{Refusal: run.ChildFailed, Detail: fmt.Sprintf("The run %s of %s ended as %s.", id, child.Listing, child.Status)}, nil
	case child.Outcome.ResultBytes == 0:
		return &run.WaitOutcome{Value: []byte("null")}, nil
	}
	_, result, err := s.Content.value(ctx, s.reader, id, kindResult, 0)
	return &run.WaitOutcome{Value: result}, err
}

// Place returns where a run stands in its tree, and how its calls are to be judged: by what its tenant vouched for in
// invoking the root, and in the strictest mode of any listing from there down.
func (s Trees) Place(ctx context.Context, r *Run) (*wire.Tree, run.Oversight, error) {
	root, err := findRun(ctx, s.reader, r.TreeID())
	if err != nil {
		return nil, run.Oversight{}, err
	}
	o, err := Policies(s).ForRun(ctx, root)
	if r.Parent() == "" {
		return &wire.Tree{}, o, err
	} else if errors.Is(err, ErrNotFound) { // The root has ended, and was erased.
		o.IgnoreInput = true
	} else if err != nil {
		return nil, o, err
	}
	tree := &wire.Tree{Callers: Each(r.Terms.Above, func(a Ancestor) string { return a.Listing })}
	strictness := []run.ApprovalMode{run.ApproveNever, run.ApproveUnvouched, run.ApproveAlways}
	for _, listing := range slices.Concat(tree.Callers[1:], []string{r.Listing}) {
		mode, err := Policies(s).Mode(ctx, r.Tenant, listing)
		if err != nil {
			return nil, o, err
		} else if slices.Index(strictness, mode) > slices.Index(strictness, o.Approval) {
			o.Approval = mode
		}
	}
	if !o.IgnoreInput && o.Approval == run.ApproveUnvouched && r.Outcome.Suspension == nil && !root.Status.Done() {
		if tree.Input, err = Transcripts(s).Input(ctx, root.ID); err != nil {
			return nil, o, err
		}
	}
	return tree, o, nil
}
