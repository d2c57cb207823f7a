package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/bundle"
	souk "github.com/soukhq/souk/sdk/go"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyTheRightResultCounts(t *testing.T) {
	bundled, own := question{proof: "cba"}, question{expect: json.RawMessage(`{"a": {"b": [1]}, "c": null}`)}
	for _, test := range []struct {
		question
		result string
		right  bool
	}{
		{bundled, `{"proof":"cba","run":"r1"}`, true},
		{bundled, `{"proof":"abc","run":"r1"}`, false},
		{bundled, `{"proof":"cba","run":"r0"}`, false},
		{bundled, `null`, false},
		{own, `{"a":{"b":[1.0],"more":2},"c":null,"time":3}`, true},
		{own, `{"a":{"b":[1,2]},"c":null}`, false},
		{own, `{"a":{"b":[1]}}`, false},
		{question{}, `7`, true},
		{question{}, ``, false},
	} {
		if err := test.verify("r1", []byte(test.result)); errors.Is(err, report.ErrWrongResult) == test.right {
			t.Errorf("%s: got %v", test.result, err)
		}
	}
}

func TestOptionsChooseTrials(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace.csv")
	must(0, os.WriteFile(trace, []byte("app,func,end_timestamp,duration\na,f,1,0\n"), 0o600))
	gateway := new(souk.Config)
	for _, test := range []struct {
		Options
		want string
	}{
		{Options{Suites: []string{"egress", "burst"}, Listings: []string{"pandas", "openai"}}, "burst/pandas burst/openai egress/small"},
		{Options{Suites: []string{"burst"}, Full: true}, "burst/small burst/agent burst/openai burst/pandas"},
		{Options{Suites: []string{"burst"}, Full: true, Gateway: gateway}, "burst/small burst/openai burst/pandas"},
		{Options{Listings: []string{"agent"}, Gateway: gateway}, "own model and tool"},
		{Options{Trace: Trace{File: trace}}, "trace/small"},
		{Options{Gateway: gateway, Listings: []string{"a/b"}}, "publish/a/b hot-fork/a/b cold-host/a/b burst/a/b sustained/a/b density/a/b"},
		{Options{Suites: []string{"burst"}, Listings: []string{"../manifests/examples/hello"}}, "burst/hello"},
		{Options{Suites: []string{"begin"}}, "the suites are publish, hot-fork"},
		{Options{Suites: []string{"trace"}}, "give --trace"},
		{Options{Suites: []string{"cold-boot"}, Gateway: gateway}, "without --gateway"},
		{Options{Listings: []string{"numpy"}}, "not one of small, agent, openai, pandas, nor a bundle"},
		{Options{Listings: []string{"./missing"}, Gateway: gateway}, "nor a bundle"},
		{Options{Listings: []string{"small", "small"}}, "two of the listings"},
		{Options{Expect: []byte("1")}, "a listing of your own"},
		{Options{Samples: -1}, "must be positive"},
		{Options{Rates: []float64{0}}, "must be positive"},
		{Options{Resume: true}, "needs --out"},
	} {
		var (
			got    []string
			trials []*trial
		)
		err := test.complete()
		if err == nil {
			trials, err = test.trials()
		}
		for _, trial := range trials {
			got = append(got, trial.suite.name+"/"+trial.listing.label)
		}
		if strings.Join(got, " ") != test.want && !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, %v; want %s", got, err, test.want)
		}
	}
}

func TestAListingIsPublishedUnderAnotherName(t *testing.T) {
	l := must(openBundled(openaiListing))
	renamed := must(withManifestKeys(l.source, map[string]any{"name": "bench-x", "version": "0.0.0-b1"}))
	info := must(bundle.Inspect(bytes.NewReader(renamed)))
	if m := info.Manifest; m.Name != "bench-x" || m.Version != "0.0.0-b1" || m.Limits != l.manifest.Limits || info.Files != 3 {
		t.Errorf("got %d files and %+v", info.Files, m)
	}
}

// No run answers until all have started, so a loop that waited for answers would hang.
func TestAnOpenLoopWaitsForNoAnswerAndCountsFailures(t *testing.T) {
	load := []arrivals.Arrival{{At: 0}, {At: time.Millisecond, Wait: 1}, {At: 2 * time.Millisecond}, {At: 3 * time.Millisecond, Wait: 2}}
	var started sync.WaitGroup
	started.Add(len(load))
	timing := must(openLoop(t.Context(), "load", load, func(wait time.Duration) (sample, error) {
		started.Done()
		started.Wait()
		return sample{took: time.Second}, []error{nil, &souk.Problem{Code: souk.CodeAtCapacity}, &souk.RunError{Run: &souk.Run{Status: souk.StatusLost}}}[wait]
	}))
	if timing.Samples != 2 || fmt.Sprint(timing.Failures) != "map[at_capacity:1 lost:1]" || len(timing.Timeline) != 2 {
		t.Errorf("got %+v", timing)
	}
}

func TestALateStartCountsAgainstTheRun(t *testing.T) {
	overdue := []arrivals.Arrival{{At: -time.Minute}}
	timing := must(openLoop(t.Context(), "load", overdue, func(time.Duration) (sample, error) { return sample{took: time.Second}, nil }))
	if timing.P50MS < 61_000 {
		t.Errorf("a run that was a minute late and took a second counts as %g ms", timing.P50MS)
	}
}

func TestAWrongResultInAWarmUpIsNotDropped(t *testing.T) {
	results := []error{report.ErrWrongResult, nil}
	_, err := (&trial{rig: &rig{}}).byTurns(t.Context(), 1, subject{name: "a", light: true, take: func(context.Context) (_ sample, err error) {
		err, results = results[0], results[1:]
		return sample{}, err
	}})
	if !errors.Is(err, report.ErrWrongResult) {
		t.Errorf("got %v", err)
	}
}

func TestACheckRefusesWhatItCannotJudge(t *testing.T) {
	hot := report.NewRecorder(report.Hot)
	hot.Add(time.Millisecond, nil)
	r := &Report{&report.Report{Host: must(describeHost()), Suites: []report.Suite{
		{Name: report.HotFork, Listing: "mine", Timings: []report.Timing{hot.Timing()}, Figures: []report.Figure{{Name: report.HypervisorCPUPerRun, Value: 1}}},
		{Name: report.Density, Listing: "mine", Figures: []report.Figure{{Name: report.PeakMemory, Value: 1}}},
	}}}
	plan := must(r.Plan(Goal{Rate: 10, Latency: time.Second}, Trace{}))
	for _, test := range []struct {
		Options
		want string
	}{
		{Options{Duration: -time.Minute}, "must be positive"},
		{Options{}, "--bundle"},
		{Options{Listings: []string{"../manifests/examples/hello"}}, "the plan is for mine"},
	} {
		test.Config = filepath.Join(t.TempDir(), "missing.yaml") // so that no Souk can start
		if err := plan.Check(t.Context(), test.Options); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestSubjectsTakeTurns(t *testing.T) {
	var order []string
	fake := func(name string, failAt ...int) subject {
		return subject{name: name, light: true, take: func(context.Context) (sample, error) {
			if order = append(order, name); slices.Contains(failAt, len(order)) {
				return sample{}, errors.New("no")
			}
			return sample{took: time.Millisecond}, nil
		}}
	}
	a, b := fake("a", 3), fake("b")
	a.repeat, b.cold = 2, true
	timings := must((&trial{rig: &rig{}}).byTurns(t.Context(), 2, a, b))
	if got := strings.Join(order, ""); got != "aaabbaa" || timings[0].Samples != 3 || timings[0].Failed() != 1 || timings[1].Samples != 2 {
		t.Errorf("took %s, and got %+v", got, timings)
	}

	order = nil
	if _, err := (&trial{rig: &rig{}}).byTurns(t.Context(), 500, fake("c", 1, 2, 3, 4)); err == nil || len(order) != 1+hopeless {
		t.Errorf("a subject that only fails was tried %d times, with %v", len(order), err)
	}
}
