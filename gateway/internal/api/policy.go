package api

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// policyRoutes take a tenant's rules, and what it vouches for.
type policyRoutes struct {
	runFinder
	policies records.Policies
	catalog  *catalog.Catalog
}

func (h policyRoutes) routes() []route {
	return []route{
		{"GET /v1/policy", tenant, gives(h.getPolicy), "getPolicy", "Read your rules"},
		{"PUT /v1/policy", tenant, takes(h.setPolicy), "setPolicy", "Replace your rules"},
		{"POST /v1/policy/test", tenantOrHigher, takes(h.testPolicy), "testPolicy", "Try rules on recorded runs"},
		{"GET /v1/vouched", tenant, gives(h.getVouched).only(forUser), "getVouched", "Read what you vouch for"},
		{"PATCH /v1/vouched", tenant, takes(h.changeVouched).only(forUser), "changeVouched", "Vouch for values, or stop"},
	}
}

func publicPolicy(p run.Policy) souk.Policy {
	return souk.Policy{
		Rules:             records.Each(p.Rules, func(r run.Rule) souk.Rule { return souk.Rule{When: r.When, Then: souk.Ruling(r.Then)} }),
		HostsAfterPrivate: souk.Ruling(cmp.Or(p.HostsAfterPrivate, run.Pass)),
	}
}

func checkPolicy(given souk.Policy) (run.Policy, error) {
	p := run.Policy{
		Rules:             records.Each(given.Rules, func(r souk.Rule) run.Rule { return run.Rule{When: r.When, Then: run.Ruling(r.Then)} }),
		HostsAfterPrivate: run.Ruling(given.HostsAfterPrivate),
	}
	if !slices.Contains([]run.Ruling{"", run.Pass, run.Hold, run.Forbid}, p.HostsAfterPrivate) {
		return p, invalid("hosts_after_private: must be allow, ask or deny")
	}
	if _, err := policy.Compile("tenant", p.Rules); err != nil {
		return p, invalid("%.500v", err)
	}
	return p, nil
}

func (h policyRoutes) getPolicy(c *call) (souk.Policy, error) {
	o, err := h.policies.Oversight(c.ctx, c.who.Account, "")
	return publicPolicy(o.Policy), err
}

func (h policyRoutes) setPolicy(c *call, given souk.Policy) (souk.Policy, error) {
	p, err := checkPolicy(given)
	if err == nil {
		err = h.policies.Set(c.ctx, c.who.actor(), p)
	}
	return publicPolicy(p), err
}

const (
	maxTriedRuns  = 100
	maxTriedCalls = 20_000
	maxCatches    = 200
)

func (h policyRoutes) testPolicy(c *call, test souk.PolicyTest) (trial souk.PolicyTrial, err error) {
	terms, err := h.policies.Oversight(c.ctx, c.who.Account, "")
	if err == nil && test.Policy != nil {
		terms.Policy, err = checkPolicy(*test.Policy)
	}
	if err != nil {
		return trial, err
	}
	tried, err := h.runsToTry(c, test)
	trial.Catches = []souk.Catch{}
	for i := 0; i < len(tried) && err == nil && trial.Calls < maxTriedCalls; i++ {
		var deeds []run.Deed
		deeds, err = h.policies.Deeds(c.ctx, tried[i].ID)
		trial.Runs, trial.Calls = trial.Runs+1, trial.Calls+len(deeds)
		judge := policy.NewJudge(policy.Terms{Oversight: terms, Listing: tried[i].Listing})
		for _, deed := range deeds {
			verdict := judge.Try(deed, h.catalog.Brokers.IsPrivate)
			if err = cmp.Or(err, c.ctx.Err()); err != nil {
				break
			} else if verdict.Ruling == run.Pass {
				continue
			}
			if trial.Caught++; trial.Caught <= maxCatches {
				trial.Catches = append(trial.Catches, souk.Catch{Run: tried[i].ID, Tool: deed.Tool, Args: deed.Args, Ruling: souk.Ruling(verdict.Ruling), Reason: verdict.Reason})
			}
		}
	}
	return trial, err
}

func (h policyRoutes) runsToTry(c *call, test souk.PolicyTest) (found []records.Run, err error) {
	if len(test.Runs) > maxTriedRuns || len(test.Runs) > 0 && test.Listing != "" || !printable(test.Listing+strings.Join(test.Runs, "")) {
		return nil, invalid("name up to %d runs, or else a listing", maxTriedRuns)
	}
	for _, id := range test.Runs {
		r, err := h.runs.Get(c.ctx, id)
		if errors.Is(err, records.ErrNotFound) || err == nil && c.who.sight(r) != control {
			return nil, problem.New(souk.CodeNotFound, "there is no run %.80s", id)
		} else if err != nil {
			return nil, err
		}
		found = append(found, *r)
	}
	if found != nil {
		return found, nil
	}
	filter := records.RunFilter{Listing: test.Listing}
	if filter.Listing != "" && !strings.Contains(filter.Listing, "/") {
		filter.Listing = c.who.Account + "/" + filter.Listing
	}
	if !c.who.has(souk.RoleOperator) {
		filter.Tenant = c.who.Account
	}
	newest, err := h.runs.List(c.ctx, filter, records.Paging{Limit: maxTriedRuns})
	return newest.Items, err
}

func (h policyRoutes) getVouched(c *call) (souk.Vouched, error) {
	owner, err := c.knownOwner()
	if err != nil {
		return souk.Vouched{}, err
	}
	list, err := h.policies.Vouched(c.ctx, owner.ID())
	return souk.Vouched{Values: append([]string{}, list...)}, err
}

func (h policyRoutes) changeVouched(c *call, change souk.VouchChange) (souk.Vouched, error) {
	if err := checkVouched("add", change.Add); err != nil {
		return souk.Vouched{}, err
	}
	owner, err := c.owner()
	if err != nil {
		return souk.Vouched{}, err
	}
	list, err := h.policies.Vouch(c.ctx, c.who.actor(), owner.User, change.Add, change.Remove)
	if errors.Is(err, records.ErrVouchedFull) {
		err = problem.New(souk.CodeTooLarge, "%v", err)
	}
	return souk.Vouched{Values: append([]string{}, list...)}, err
}

func checkVouched(field string, values []string) error {
	size := 0
	for _, value := range values {
		if size += len(value); value == "" || value != strings.TrimSpace(value) {
			return invalid("%s: %.80q is empty, or begins or ends with a space, and so would vouch for nothing", field, value)
		}
	}
	if len(values) > records.MaxVouched || size > records.MaxVouchedBytes {
		return problem.New(souk.CodeTooLarge, "%s: %v", field, records.ErrVouchedFull)
	}
	return nil
}
