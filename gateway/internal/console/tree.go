package console

import (
	"cmp"
	"slices"

	souk "github.com/soukhq/souk/sdk/go"
)

// runTree is the runs of one tree, each beneath its parent, and what they have cost together.
type runTree struct {
	Rows    []treeRow
	Charged souk.Micros
}

type treeRow struct {
	souk.Run
	// Depth counts the runs above it.
	Depth int
}

// tree returns nil for a run that has neither parent nor child.
func (v *visit) tree(run *souk.Run, audit *souk.Audit) (*runTree, error) {
	if run.Parent == "" && !slices.ContainsFunc(audit.Waits, func(w souk.WaitRecord) bool { return w.Child != "" }) {
		return nil, nil
	}
	children := map[string][]souk.Run{}
	for r, err := range v.api.Runs(v.ctx, &souk.RunFilter{Tenant: run.Tenant, Root: cmp.Or(run.Root, run.ID)}) {
		if err != nil {
			return nil, err
		}
		children[r.Parent] = append(children[r.Parent], r)
	}
	var (
		tree runTree
		add  func(parent string, depth int)
	)
	add = func(parent string, depth int) {
		for _, r := range slices.Backward(children[parent]) {
			tree.Rows, tree.Charged = append(tree.Rows, treeRow{r, depth}), tree.Charged+r.Charge.Amount
			add(r.ID, depth+1)
		}
	}
	add("", 0)
	return &tree, nil
}
