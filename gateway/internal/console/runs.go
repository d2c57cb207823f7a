package console

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

const runsPerPage = 50

type runsPage struct {
	Runs []souk.Run
	// Older is the address of the next page, if there is one.
	Older    string
	Filtered bool
}

func (v *visit) runs() error {
	given := func(name string) string { return strings.TrimSpace(v.query(name)) }
	filter := souk.RunFilter{
		Listing: given("listing"), Publisher: given("publisher"), Tenant: given("tenant"), Host: given("host"),
		Status: souk.Status(given("status")), Verdict: souk.Verdict(given("verdict")), Before: given("before"), Shared: given("shared") != "",
	}
	if key, value, _ := strings.Cut(given("metadata"), "="); key != "" {
		filter.Metadata = map[string]string{key: value}
	}
	runs, more, err := v.newestRuns(filter)
	p := runsPage{Runs: runs, Filtered: !reflect.ValueOf(filter).IsZero()}
	show := func() error { return v.render("runs", "Runs", p) }
	if err != nil {
		return v.again(err, show)
	}
	if more {
		query := v.request.URL.Query()
		query.Set("before", runs[len(runs)-1].ID)
		p.Older = root + "runs?" + query.Encode()
	}
	return show()
}

// newestRuns gives a publisher who is also a tenant both its own runs and its customers', which the API lists apart.
func (v *visit) newestRuns(filter souk.RunFilter) (runs []souk.Run, more bool, err error) {
	var sides []souk.RunFilter
	if own := []string{"", "-", v.key.Account}; v.can(souk.RolePublisher) && v.invokes() && !v.can(souk.RoleOperator) {
		asTenant, asPublisher := filter, filter
		if asTenant.Tenant = "-"; slices.Contains(own, filter.Tenant) {
			sides = append(sides, asTenant)
		}
		if asPublisher.Publisher = "-"; slices.Contains(own, filter.Publisher) {
			sides = append(sides, asPublisher)
		}
	}
	if sides == nil {
		sides = append(sides, filter)
	}
	for _, side := range sides {
		found, _, err := first(v.api.Runs(v.ctx, &side), runsPerPage+1)
		if err != nil {
			return nil, false, err
		}
		runs = append(runs, found...)
	}
	slices.SortFunc(runs, func(a, b souk.Run) int { return strings.Compare(b.ID, a.ID) })
	runs = slices.CompactFunc(runs, func(a, b souk.Run) bool { return a.ID == b.ID })
	return runs[:min(len(runs), runsPerPage)], len(runs) > runsPerPage, nil
}

type runPage struct {
	*souk.Run
	Audit    *souk.Audit
	Timeline timeline
	Input    json.RawMessage
	Evidence *souk.Evidence
	Tree     *runTree
	// Owned means that the visitor is the run's tenant, and Overseen that they are that or an operator.
	Owned, Overseen bool
}

func (v *visit) run() (err error) {
	var p runPage
	if p.Run, err = v.api.Run(v.ctx, v.request.PathValue("id")); err != nil {
		return err
	}
	if p.Audit, err = v.api.Audit(v.ctx, p.ID); err != nil {
		return err
	}
	p.Owned = p.Tenant == v.key.Account && v.can(souk.RoleTenant)
	p.Overseen = p.Tenant == v.key.Account && v.invokes() || v.can(souk.RoleOperator)
	if p.Timeline, err = v.timeline(p.Run); err != nil {
		return err
	}
	if p.Overseen {
		if p.Tree, err = v.tree(p.Run, p.Audit); err != nil {
			return err
		}
	}
	if !p.Redacted {
		// Retention may have erased it.
		if p.Input, err = v.api.Input(v.ctx, p.ID); err != nil && souk.ErrorCode(err) != souk.CodeNotFound {
			return err
		}
	}
	if p.Verdict == souk.VerdictSuspicious && (p.Owned || v.can(souk.RoleOperator)) {
		if p.Evidence, err = unlessMissing(v.api.Evidence(v.ctx, p.ID)); err != nil {
			return err
		}
	}
	return v.render("run", "Run of "+p.Listing, p)
}

// runNews is what timeline.js asks for: the run's status, and its rows after a position.
func (v *visit) runNews() (err error) {
	var p runPage
	if p.Run, err = v.api.Run(v.ctx, v.request.PathValue("id")); err != nil {
		return err
	}
	if p.Timeline, err = v.timeline(p.Run); err != nil {
		return err
	}
	return v.renderPart("run", "news", "", p)
}

func (v *visit) cancel() error {
	before, err := v.api.Run(v.ctx, v.request.PathValue("id"))
	if err != nil {
		return err
	}
	run, err := v.api.Cancel(v.ctx, before.ID)
	if err != nil {
		return v.again(err, v.run)
	}
	if before.Status.Done() || run.Status.Done() && run.Status != souk.StatusCancelled {
		return v.done(root+"runs/"+run.ID, "had-ended")
	}
	return v.done(root+"runs/"+run.ID, "cancelled")
}

func (v *visit) share() error {
	change := v.api.Unshare
	if v.field("shared") == "true" {
		change = v.api.Share
	}
	run, err := change(v.ctx, v.request.PathValue("id"))
	if err != nil {
		return v.again(err, v.run)
	}
	return v.done(root+"runs/"+run.ID, "saved")
}

func (v *visit) downloadResult() error {
	run, err := v.api.Run(v.ctx, v.request.PathValue("id"))
	if err != nil {
		return err
	}
	if run.Status != souk.StatusSucceeded || run.Redacted || slices.Contains(run.Erased, souk.PartResult) {
		return errNoPage
	}
	return v.download(run.ID+".result.json", run.Result)
}

func (v *visit) downloadInput() error {
	id := v.request.PathValue("id")
	input, err := v.api.Input(v.ctx, id)
	if err != nil {
		return err
	}
	return v.download(id+".input.json", input)
}

func (v *visit) downloadOutput() error {
	id := v.request.PathValue("id")
	var output bytes.Buffer
	for entry, err := range v.api.Logs(v.ctx, id, nil) {
		if err != nil {
			return err
		}
		output.Write(entry.Data)
	}
	return v.download(id+".log", output.Bytes())
}

func (v *visit) downloadArtifact() error {
	name := v.request.PathValue("file")
	if !fs.ValidPath(name) || name == "." {
		return errNoPage
	}
	return v.passOn("/v1/runs/" + v.request.PathValue("id") + "/artifacts/" + name)
}

func (v *visit) downloadReceipt() error {
	id := v.request.PathValue("id")
	receipt, err := v.api.Receipt(v.ctx, id)
	if err != nil {
		return err
	}
	// Escaping would change the record's bytes, which are what was hashed.
	data, err := plainJSON(receipt)
	if err != nil {
		return err
	}
	return v.download(id+".receipt.json", data)
}
