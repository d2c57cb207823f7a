package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/bench/internal/plan"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/misuse"
)

// Report is what was measured. Its JSON is its interface.
type Report struct{ report *report.Report }

// Formats lists the names that Render takes.
func Formats() []string { return report.Formats() }

// ReadReport merges reports of one host. A later one's suite replaces an earlier one's.
func ReadReport(first string, more ...string) (*Report, error) {
	merged, err := report.Read(first)
	if err != nil {
		return nil, err
	}
	for _, path := range more {
		next, err := report.Read(path)
		if err != nil {
			return nil, err
		}
		if err := merged.Merge(next); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return &Report{merged}, nil
}

// Render returns the report in one of the Formats.
func (r *Report) Render(format string) ([]byte, error) { return r.report.Render(format) }

// Save writes the report to a folder, in every format.
func (r *Report) Save(dir string) error { return r.report.Save(dir) }

// MarshalJSON is the form that ReadReport takes.
func (r *Report) MarshalJSON() ([]byte, error) { return json.Marshal(r.report) }

// Goal is a load, and the latency to carry it at.
type Goal = plan.Goal

// Plan is the smallest fleet that meets a goal. Its JSON is its interface.
type Plan struct {
	plan     *plan.Plan
	measured report.Host
}

// Plan sizes a fleet. A trace that names a file is read into the goal.
func (r *Report) Plan(goal Goal, trace Trace) (_ *Plan, err error) {
	if trace.File != "" {
		if goal.Trace, err = trace.Read(); err != nil {
			return nil, err
		}
	}
	made, err := plan.Make(r.report, goal)
	if err != nil {
		return nil, err
	}
	return &Plan{made, r.report.Host}, nil
}

// Check sends one host's share of the load to a private Souk, for options.Duration,
// and adds to the plan how far its model was from what happened.
func (p *Plan) Check(ctx context.Context, options Options) (err error) {
	if options.Listings == nil {
		options.Listings = []string{p.plan.Listing}
	}
	options.Duration = cmp.Or(options.Duration, time.Minute)
	if err := options.complete(); err != nil {
		return err
	}
	load := p.plan.HostLoad(options.Duration)
	options.Forks = min(len(load), maxInFlight) // The model has no queue.
	here, err := describeHost()
	if err != nil {
		return err
	}
	if p.measured.Gateway != "" || here.CPU != p.measured.CPU || here.Cores != p.measured.Cores || here.Cores != p.plan.Each.Cores {
		return errors.New("a check needs the kind of host that the report was measured on, and a plan for hosts with its cores")
	}
	listings, err := options.openListings()
	if err != nil || listings[0].label != p.plan.Listing {
		return errors.Join(misuse.Errorf("the plan is for %s: give that listing's files with --bundle", p.plan.Listing), err)
	}
	r, err := openRig(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	if used := r.report.Host.Hypervisor; used != p.measured.Hypervisor {
		return fmt.Errorf("the report was measured on %s, and this host uses %s", p.measured.Hypervisor, used)
	}
	if err := r.ensurePublished(ctx, listings[0]); err != nil {
		return err
	}
	trial, err := (&trial{rig: r, listing: listings[0]}).tryByTurns(ctx, load)
	if err != nil {
		return err
	}
	return p.plan.Compare(trial)
}

// String is the plan for people.
func (p *Plan) String() string { return p.plan.String() }

// MarshalJSON is the plan for programs.
func (p *Plan) MarshalJSON() ([]byte, error) { return json.Marshal(p.plan) }
