package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/run/fair"
	souk "github.com/soukhq/souk/sdk/go"
)

// Each invoker is small, so that tests can fill it.
// slots and queue are what one tenant gets of a host.
const slots, queue, blankSlots = 4, 4, 2

// TestCluster begins as an operator would: on one machine, whose data then
// moves into the fleet that all its parts share.
func TestCluster(t *testing.T) {
	l := newLedger(t)
	l.takesPayments = true
	up := harness.Up(t, l.config())
	veteran := harness.Deploy(t, up.Client, clerk("veteran"))
	must(up.SetSecret(t.Context(), "ledger:write", credential))
	early := harness.Invoke(t, up.Client, "veteran", newTask())

	importData := func(c *cluster.Cluster) harness.Output {
		return harness.Command(t, nil, "", "fleet", "import", c.FleetDir, "--data", up.Data)
	}
	var cables map[string]*cable
	// Only the soak has ready forks, since each check that nothing is left must wait a minute for them to go.
	small := fmt.Sprintf("invoker: {slots: %d, queue: %d, blank_slots: %d, ready_forks: %d, suspend_after: %s}\n",
		fair.Room(slots), fair.Room(queue), blankSlots, min(*soakRuns, slots), suspendAfter)
	b := startCluster(t, l, small+"gateway: {billing: {commission: 20%}}\n", func(c *cluster.Cluster) error {
		if out := importData(c); out.Code == 0 || !strings.Contains(out.Stderr, "in use") {
			return fmt.Errorf("importing from a running server: %+v", out)
		}
		up.Stop(t)
		if out := importData(c); out.Code != 0 {
			return fmt.Errorf("souk fleet import: %+v", out)
		}
		cables = rack(t, c, filepath.Dir(c.FleetDir)) // The import writes the hosts' files afresh.
		return nil
	})

	b.cables = cables
	b.watchDatabase(t)

	t.Run("an imported folder keeps its keys, runs, images and secrets", func(t *testing.T) {
		client := must(souk.NewClient(&souk.Config{URL: b.Gateways[1].URL, Token: up.Token}))
		if record := must(client.Audit(t.Context(), early.ID)); record.Status != souk.StatusSucceeded || len(record.ToolCalls) != 1 {
			t.Errorf("the earlier run's record is %+v", record)
		}
		run := b.invoke(t, client, "veteran", newTask())
		if ran := must(client.Audit(t.Context(), run.ID)).SnapshotDigest; ran != veteran.SnapshotDigest {
			t.Errorf("the fleet ran %s; want %s", ran, veteran.SnapshotDigest)
		}
		if string(must(os.ReadFile(filepath.Join(b.FleetDir, "builder", "guest-ca.pem")))) != string(must(os.ReadFile(filepath.Join(up.Data, "guest-ca.pem")))) {
			t.Error("the fleet does not use the CA that the imported images trust")
		}
		if out := importData(b.Cluster); out.Code == 0 || !strings.Contains(out.Stderr, "not empty") {
			t.Errorf("importing into a fleet in use: %+v", out)
		}
	})

	t.Run("the env file and bootstrap give working keys", func(t *testing.T) {
		env := strings.Fields(string(must(os.ReadFile(filepath.Join(b.dir, "env")))))
		if out := harness.Command(t, env, "", "listings"); !strings.Contains(out.Stdout, "dev/veteran") {
			t.Errorf("souk listings: %+v", out)
		}
		token := strings.TrimSpace(harness.Command(t, nil, "", "fleet", "bootstrap", b.FleetDir, "ops").Stdout)
		operator := must(souk.NewClient(&souk.Config{URL: b.Gateways[0].URL, Token: token}))
		must(operator.CreateAccount(t.Context(), "acme", []souk.Role{souk.RoleTenant}))
	})

	t.Run("placement", b.testPlacement)
	t.Run("trust", b.testTrust)
	t.Run("incident", b.testIncident)
	t.Run("overload", b.testOverload)
	t.Run("drills", b.testDrills)
	if *soakRuns > 0 && t.Run("soak", b.testSoak) {
		t.Run("hogs", b.testHogs)
	}
	t.Run("backup", b.testBackup)
}

func (b *testbed) testPlacement(t *testing.T) {
	build := harness.Deploy(t, b.clients[0], clerk("recruit"))
	hot, cold := b.invokers(b.invoke(t, b.clients[1], "recruit", newTask()).Host)

	for i := range 8 {
		if run := b.invoke(t, b.clients[i%2], "recruit", newTask()); run.Host != hot.Name {
			t.Errorf("run %d went to %s, though %s holds the image", i, run.Host, hot.Name)
		}
	}

	defer restart(t, hot.Process)
	total := b.imageBytes(t, build.SnapshotDigest)
	// The rest is fetched after a few seconds, and may overtake a guest that stalls.
	for tries := 1; ; tries++ {
		// With its cache gone, the other host lacks even the base that all images share.
		must(0, cold.Stop())
		must(0, os.RemoveAll(filepath.Join(cold.Data, "cache")))
		restart(t, cold.Process)
		must(0, hot.Stop())

		var fetchedWhenRunning atomic.Int64
		input := newTask()
		b.ledger.on(input.Entry, func() { fetchedWhenRunning.Store(fetchedBytes(cold)) })
		run := b.invoke(t, b.clients[0], "recruit", input)
		fetched := fetchedWhenRunning.Load()
		if fetched >= total && tries < 3 {
			continue
		}
		if run.Host != cold.Name || fetched == 0 || fetched >= total {
			t.Errorf("the agent ran on %s with %d of the image's %d bytes fetched; want a part, on %s", run.Host, fetched, total, cold.Name)
		}
		return
	}
}
