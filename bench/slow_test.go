//go:build slow

package bench

import (
	"encoding/json"
	"testing"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
)

func TestTheSuitesThatBuildMore(t *testing.T) {
	options := tiny(t, report.Shared, report.Fleet, report.Egress)
	options.Database, options.Hosts = postgres.Start(t).NewDatabase(t), 20
	wantMeasures(t, measured(t, options), smallListing, map[string]string{
		report.Shared: "log_time_per_run database_cpu_per_run", report.Egress: "ten_hosts_over_none",
		report.Fleet: "one_tenant_saturated many_tenants_saturated one_tenant_over_many run_with_many_hosts many_hosts_over_few database_cpu_per_heartbeat",
	})
}

func TestTheSuitesOfStoredMachines(t *testing.T) {
	r := measured(t, tiny(t, report.Sessions, report.Waiting))
	wantMeasures(t, r, smallListing, map[string]string{
		report.Sessions: "second_turn late_turn turn_over_hot late_turn_over_second stored_per_turn", report.Waiting: "answer answer_over_hot",
	})
	for _, suite := range []string{report.Sessions, report.Waiting} {
		if held := r.report.Suite(suite, smallListing).Value("held_at_rest"); held != 0 {
			t.Errorf("%s left %g processes and slots", suite, held)
		}
	}
}

func TestAListingOfOnesOwn(t *testing.T) {
	testenv.Program(t, "runsc")
	options := tiny(t, report.HotFork, report.Containers, report.Density)
	options.Listings = []string{"../manifests/examples/hello"}
	options.Input, options.Expect = json.RawMessage(`{"name": "bench"}`), json.RawMessage(`{"greeting": "Hello, bench!"}`)
	wantMeasures(t, measured(t, options), "hello", map[string]string{
		report.HotFork: "hot_over_floor", report.Containers: "runc_over_hot runsc_over_hot", report.Density: "peak_memory_per_fork",
	})
}
