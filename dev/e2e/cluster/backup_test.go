package cluster_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// testBackup plays the commands of docs/fleet.md. Each copy holds a run that was queued, and has run since.
func (b *testbed) testBackup(t *testing.T) {
	testenv.Program(t, "pg_dump")
	ctx, client, away := t.Context(), b.clients[0], t.TempDir()
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../../docs/fleet.md"))), "\n## Backup and restore\n")
	section, _, _ = strings.Cut(strings.NewReplacer("/backups/", away+"/", "/safe/", away+"/safe/").Replace(section), "\n## ")
	gatewayConfig := filepath.Join(b.FleetDir, provision.GatewayDir, provision.ConfigFile)
	book := &runbook{T: t, dir: b.dir, gateways: []string{""}, env: append(os.Environ(),
		"PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"), "DATABASE_URL="+must(config.Load(gatewayConfig)).Gateway.Database,
	)}
	for _, block := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```$").FindAllStringSubmatch(section, -1) {
		book.blocks = append(book.blocks, block[1])
	}
	roles := slices.Concat(b.Invokers, []*cluster.Role{b.Builder}, b.Gateways)
	startAll := func(roles []*cluster.Role) {
		for _, role := range slices.Backward(roles) {
			restart(t, role.Process)
		}
	}
	killAll := func(roles []*cluster.Role) {
		for _, role := range roles {
			role.Kill()
		}
	}
	// around takes a copy while a run waits for its host, lets it run, and stops the fleet.
	around := func(takeCopy func()) (run string, input task) {
		var busy []string
		for range 2 * slots { // They sleep, since a large backup would outlast a tool call.
			sleeper := task{Entry: newTask().Entry, Sleep: time.Hour.Seconds()}
			busy = append(busy, must(client.Start(ctx, "veteran", sleeper, nil)).ID)
		}
		input = newTask()
		run = must(client.Start(ctx, "veteran", input, nil)).ID
		takeCopy()
		for _, id := range busy {
			must(client.Cancel(harness.Context(t), id))
		}
		must(client.Wait(harness.Context(t), run))
		killAll(roles)
		return run, input
	}
	wantNoRepeat := func(run string, input task) {
		startAll(roles)
		b.invoke(t, client, "veteran", newTask())
		if status, entries := must(client.Run(ctx, run)).Status, b.ledger.count(input.Entry); status != souk.StatusLost || entries != 1 {
			t.Errorf("the run is %s and made %d entries, want lost and 1", status, entries)
		}
		if findings := must(client.VerifyLog(ctx)).Findings; len(findings) > 0 {
			t.Errorf("the audit log has findings: %v", findings)
		}
	}

	run, input := around(func() { book.play("Backed up the records") })
	book.play("Restored the backup of", run)
	wantNoRepeat(run, input)

	run, input = around(func() { book.play() })
	load, ready, _ := strings.Cut(book.blocks[0], "\n")
	book.blocks = append([]string{load, ready}, book.blocks[1:]...)
	book.play()
	if out := harness.Command(t, nil, "", "gateway", "--config", gatewayConfig, "--data", t.TempDir(), "--listen", "127.0.0.1:0"); out.Code == 0 ||
		!strings.Contains(out.Stderr, "souk admin restore --in-place") {
		t.Errorf("a gateway on what pg_restore left: %+v", out)
	}
	book.play("readied it to start", run)
	wantNoRepeat(run, input)
	if len(book.blocks) > 0 {
		t.Errorf("nothing tests %q", book.blocks)
	}
}
