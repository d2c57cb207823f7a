package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	souk "github.com/soukhq/souk/sdk/go"
)

// tiny checks that suites work on real VMs. It can judge no speed.
func tiny(t *testing.T, suites ...string) Options {
	testbase.Get(t)
	return Options{Suites: suites, Samples: 1, SlowSamples: 1, Forks: 2, Turns: 3, Idle: 1, Records: 1000, Duration: time.Millisecond, Dir: t.TempDir(), Out: t.TempDir()}
}

func measured(t *testing.T, options Options) *Report {
	t.Helper()
	r, err := Run(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// wantMeasures checks that each named figure is above zero, and that each named timing has samples and no failure.
func wantMeasures(t *testing.T, r *Report, listing string, want map[string]string) {
	t.Helper()
	for name, measures := range want {
		suite := r.report.Suite(name, listing)
		for measure := range strings.FieldsSeq(measures) {
			if timing := suite.Timing(measure); suite.Value(measure) <= 0 && (timing == nil || timing.Samples == 0 || timing.Failed() > 0) {
				t.Errorf("%s lacks %s", name, measure)
			}
		}
	}
	if t.Failed() {
		t.Logf("%s", must(r.Render("table")))
	}
}

func TestTheSuitesRun(t *testing.T) {
	want := map[string]string{
		report.Publish:    "publish",
		report.HotFork:    "hot_invoke ready_invoke floor ready_over_floor hot_over_floor hot_over_floor_p99 image_size",
		report.ColdBoot:   "cold_boot cold_boot_over_hot",
		report.ColdHost:   "cold_host cold_host_over_hot fetched_before_answer",
		report.Containers: "runc runc_over_hot runc_over_ready",
		report.Burst:      "burst",
		report.Sustained:  "sustained_over_floor cpu_per_run at_1_per_second",
		report.Trace:      "trace",
		report.Density:    "private_memory_per_fork",
		report.Shared:     "run_with_no_vm gateway_cpu_per_run database_time_per_run log_time_per_run messages_per_run cpu_per_message",
		report.Stream:     "event_delay event_delay_p50",
		report.Scale:      "invoke_at_ten_times list_at_ten_times",
	}
	testenv.Program(t, "runc")
	options := tiny(t, slices.Collect(maps.Keys(want))...)
	options.Rates, options.Trace.File = []float64{1}, filepath.Join(t.TempDir(), "trace.csv")
	must(0, os.WriteFile(options.Trace.File, []byte("app,func,end_timestamp,duration\na,f,5.2,0.1\n"), 0o600))
	first := measured(t, options)
	wantMeasures(t, first, smallListing, want)

	t.Run("a resumed run repeats nothing", func(t *testing.T) {
		options.Resume = true
		if again := measured(t, options); string(must(again.Render("json"))) != string(must(first.Render("json"))) {
			t.Errorf("got %s", must(again.Render("table")))
		}
	})

	t.Run("a plan is checked against a real run", func(t *testing.T) {
		plan := must(must(ReadReport(options.Out)).Plan(Goal{Rate: 100, Latency: time.Hour}, Trace{}))
		must(0, plan.Check(t.Context(), Options{Dir: options.Dir, Duration: time.Millisecond}))
		if check := plan.plan.Check; check.Runs != 1 || check.Errors[0].MeasuredMS <= 0 || len(plan.plan.Shared) != 7 {
			t.Errorf("got %s", plan)
		}
	})

	t.Run("a gateway's listing must give the expected result", func(t *testing.T) {
		host := must(openRig(t.Context(), Options{Dir: options.Dir, Progress: t.Output()}))
		defer func() { must(0, host.close()) }()
		// The benchmark publishes pre-releases, which run only by name.
		var listing string
		for version, err := range host.client.Versions(t.Context(), "bench-small") {
			listing = "bench-small@" + must(version, err).Version
		}
		remote := Options{
			Gateway: &souk.Config{URL: host.private.URL, Token: host.private.Token},
			Suites:  []string{report.HotFork}, Samples: 1, SlowSamples: 1,
			Listings: []string{listing}, Input: json.RawMessage(`{"nonce": "abc"}`), Expect: json.RawMessage(`{"proof": "cba"}`),
		}
		r := measured(t, remote)
		wantMeasures(t, r, listing, map[string]string{report.HotFork: "hot_invoke hypervisor_cpu_per_run"})
		if got := r.report.Host; got.Gateway == "" || got.Hypervisor != first.report.Host.Hypervisor {
			t.Errorf("got %+v", got)
		}
		remote.Expect = json.RawMessage(`{"proof": "abc"}`)
		if _, err := Run(t.Context(), remote); !strings.Contains(fmt.Sprint(err), "wrong_result") {
			t.Errorf("got %v", err)
		}
	})
}
