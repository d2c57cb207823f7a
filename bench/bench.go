// Package bench measures how fast runs start and how many fit on a host, and
// sizes a fleet from that. Each suite measures its baselines by turns with Souk,
// so that its ratios hold where its times do not. docs/performance.md has the method.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/misuse"
)

// A suite takes one group of measures of one listing, and adds them to its results.
type suite struct {
	name    string
	measure func(*trial, context.Context) error
	// once runs it on the small listing alone, since no listing changes what it measures.
	once bool
	// private means that it needs a Souk of its own, and cannot be sent to a gateway.
	private bool
	// slow leaves it out unless it is named, or the run is full.
	slow bool
}

var suites = []suite{
	{name: report.Publish, measure: (*trial).publishing},
	{name: report.HotFork, measure: (*trial).hotFork},
	{name: report.ColdBoot, measure: (*trial).coldBoot, private: true},
	{name: report.ColdHost, measure: (*trial).coldHost},
	{name: report.Containers, measure: (*trial).containers, private: true},
	{name: report.Burst, measure: (*trial).burst},
	{name: report.Sustained, measure: (*trial).sustained},
	{name: report.Trace, measure: (*trial).replay},
	{name: report.Density, measure: (*trial).density},
	{name: report.Shared, measure: (*trial).sharedParts, once: true, private: true},
	{name: report.Fleet, measure: (*trial).fleet, once: true, private: true, slow: true},
	{name: report.Stream, measure: (*trial).streaming, once: true, private: true},
	{name: report.Sessions, measure: (*trial).sessions, once: true, slow: true},
	{name: report.Waiting, measure: (*trial).waiting, once: true, slow: true},
	{name: report.Egress, measure: (*trial).egress, once: true, slow: true},
	{name: report.Scale, measure: (*trial).scale, once: true, private: true, slow: true},
}

// Run measures. Without a gateway, it starts a private Souk and needs root.
//
// A missed target is no error, nor is a run that fails, which is counted. A wrong
// result is, and so is a suite that cannot finish: the report of the others is then returned too.
func Run(ctx context.Context, options Options) (_ *Report, err error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	trials, err := options.trials()
	if err != nil {
		return nil, err
	}
	stopProfile, err := startProfile(options.Profile)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stopProfile()) }()
	r, err := openRig(ctx, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.recall(); err != nil {
		return nil, err
	}

	var failed []string
	for _, t := range trials {
		if kept := r.report.Suite(t.suite.name, t.listing.label); options.Resume && kept != nil && kept.Error == "" {
			r.progressf("%s: kept from %s, at commit %s", kept.Title(), kept.StartedAt.Format(time.DateOnly), kept.Commit)
			continue
		}
		results := t.run(ctx, r)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if r.otherHost != nil {
			return nil, r.otherHost
		}
		if results.Error != "" {
			failed = append(failed, results.Title()+": "+results.Error)
		}
		r.report.Put(results)
		if options.Out != "" {
			if err := r.report.Save(options.Out); err != nil {
				return &Report{r.report}, err
			}
		}
	}
	if failed != nil {
		err = errors.New(strings.Join(failed, "\n"))
	}
	return &Report{r.report}, err
}

// startProfile records where this process spends its CPU, unless no file is named.
func startProfile(path string) (stop func() error, err error) {
	if path == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, fmt.Errorf("--cpu-profile: %w", err)
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error { pprof.StopCPUProfile(); return file.Close() }, nil
}

// A trial is one suite on one listing.
type trial struct {
	*rig
	suite   suite
	listing *listing
	results report.Suite
}

// trials lists what the options ask for. It reads every input, so that a bad one fails before anything starts.
func (o *Options) trials() (trials []*trial, err error) {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	for _, name := range o.Suites {
		if !slices.Contains(names, name) {
			return nil, misuse.Errorf("there is no suite %q: the suites are %s", name, strings.Join(names, ", "))
		}
	}
	listings, err := o.openListings()
	if err != nil {
		return nil, err
	}
	small, err := openBundled(smallListing)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(listings, func(l *listing) bool { return l.is(smallListing) }); i >= 0 {
		small = listings[i]
	}
	for _, s := range suites {
		named := slices.Contains(o.Suites, s.name)
		switch {
		case named && s.private && o.Gateway != nil:
			return nil, misuse.Errorf("the %s suite needs the host itself: run it there, without --gateway", s.name)
		case named && s.name == report.Trace && o.Trace.File == "":
			return nil, misuse.Errorf("the trace suite needs a file: give --trace")
		case !named && !o.implies(s):
		case s.once:
			trials = append(trials, &trial{suite: s, listing: small})
		default:
			for _, l := range listings {
				trials = append(trials, &trial{suite: s, listing: l})
			}
		}
	}
	return trials, nil
}

// implies says whether a suite that was not named is run. A trace replaces the usual ones.
func (o *Options) implies(s suite) bool {
	switch {
	case s.name == report.Trace:
		return o.Trace.File != ""
	case len(o.Suites) > 0, s.private && o.Gateway != nil:
		return false
	}
	return o.Full || !s.slow && o.Trace.File == ""
}

func (t *trial) run(ctx context.Context, r *rig) report.Suite {
	t.rig = r
	t.results = report.Suite{Name: t.suite.name, Listing: t.listing.label, StartedAt: time.Now().UTC(), Commit: commit(), Load: r.load}
	r.progressf("%s", t.results.Title())
	var err error
	if t.suite.name != report.Publish {
		err = r.ensurePublished(ctx, t.listing)
	}
	if err == nil {
		pprof.Do(ctx, pprof.Labels("suite", t.suite.name), func(ctx context.Context) { err = t.suite.measure(t, ctx) })
		r.dropReadyForks()
	}
	if err == nil && r.private == nil && !r.learned {
		err = r.learnHypervisor(ctx, t.listing)
	}
	for _, timing := range t.results.Timings {
		if wrong := timing.Failures[report.ErrWrongResult.Error()]; wrong > 0 {
			err = cmp.Or(err, fmt.Errorf("%d of the results of %s were wrong", wrong, timing.Name))
		}
	}
	if err != nil {
		t.results.Error = err.Error()
	}
	t.results.Seconds = time.Since(t.results.StartedAt).Round(time.Millisecond).Seconds()
	return t.results
}

func (t *trial) figure(f report.Figure) { t.results.Figures = append(t.results.Figures, f) }

func (t *trial) notef(format string, args ...any) {
	t.results.Notes = append(t.results.Notes, fmt.Sprintf(format, args...))
}

// ratio adds a figure that divides one timing's percentile by another's.
func (t *trial) ratio(f report.Figure, percentile float64, over, under report.Timing) {
	a, b := over.Histogram.MS(percentile), under.Histogram.MS(percentile)
	f.Value, f.Unit = a/max(b, 0.001), "x"
	f.Basis = fmt.Sprintf("%s over %s, p%g of %d and %d", report.Time(a), report.Time(b), percentile, over.Samples, under.Samples)
	t.figure(f)
}
