//go:build slow

package cluster_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv/podman"
)

// startServices returns a fleet whose own roles have stopped, for others to take their place under emulation.
func startServices(t *testing.T) *testbed {
	b := startCluster(t, newLedger(t), "hypervisor: {name: qemu-tcg, allow_emulation: true}\ninvoker: {blank_slots: 1}\n", nil)
	for _, role := range slices.Concat(b.Invokers, []*cluster.Role{b.Builder}, b.Gateways) {
		must(0, role.Stop())
	}
	return b
}

func buildContainerfile(t *testing.T, store *podman.Store) {
	context := t.TempDir()
	for _, name := range []string{"souk", "souk-init"} {
		must(0, os.WriteFile(filepath.Join(context, name), must(os.ReadFile(filepath.Join(filepath.Dir(harness.Binary(t)), name))), 0o755))
	}
	// With no KVM, the image's Firecracker is of no use, and QEMU is added.
	for _, name := range []string{"firecracker", "jailer", "licenses"} {
		must(0, os.WriteFile(filepath.Join(context, name), nil, 0o644))
	}
	store.Build("souk", string(must(os.ReadFile("../../../deploy/Containerfile"))), context)
	store.Build("souk-qemu", "FROM souk\nRUN apt-get update && apt-get install -y --no-install-recommends qemu-system-x86\n", context)
}

func TestTheContainerImageRunsEveryRole(t *testing.T) {
	store := podman.New(t)
	buildContainerfile(t, store)
	b := startServices(t)

	var containers []string
	start := func(role *cluster.Role, command, member string, run []string, flags ...string) {
		config := "/etc/souk/" + command
		name := store.Start(slices.Concat([]string{"--network=host", "--volume", filepath.Join(b.FleetDir, member) + ":" + config + ":ro"}, run,
			[]string{command, "--config", config + "/config.yaml", "--status-listen", strings.TrimPrefix(role.StatusURL, "http://")}, flags)...)
		containers = append(containers, name)
		t.Cleanup(func() {
			if t.Failed() {
				log, _ := store.Command("logs", "--tail=20", name).CombinedOutput()
				t.Logf("the log of the %s ends:\n%s", command, log)
			}
		})
		for ctx := harness.LongContext(t); role.Ready(ctx) != nil; must(0, ctx.Err()) {
			store.Do("exec", name, "sleep", "3") // This fails once the role has ended.
		}
	}

	// The gateway has the image as it ships, and the confinement of its manifest.
	const nobody = 65532
	for _, path := range append(must(filepath.Glob(b.FleetDir+"/gateway/*")), b.FleetDir+"/gateway") {
		must(0, os.Chown(path, nobody, nobody))
	}
	start(b.Gateways[0], "gateway", provision.GatewayDir, []string{
		"--user=65532:65532", "--read-only", "--read-only-tmpfs=false", "--cap-drop=all", "--security-opt=no-new-privileges",
		"--tmpfs=/var/lib/souk-gateway:mode=1777", "souk",
	}, "--listen", strings.TrimPrefix(b.Gateways[0].URL, "http://"))

	entrypoint := strings.Fields(store.Do("image", "inspect", `--format={{join .Config.Entrypoint " "}}`, "souk"))
	forGuests := podman.ForGuests("souk-qemu", entrypoint...)
	// The builder makes the base image with the image's own programs, from this host's mirrors.
	base := filepath.Join(store.Dir, "base")
	must(0, os.MkdirAll(base, 0o700))
	start(b.Builder, "builder", provision.BuilderDir, append([]string{
		"--volume", base + ":/var/cache/souk", "--env=SOUK_CACHE=/var/cache/souk", "--env=SOUK_DEBIAN_*", "--env=PIP_INDEX_URL",
		"--volume=/etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro",
	}, forGuests...))
	start(b.Invokers[0], "invoker", provision.HostDir(b.Invokers[0].Name), forGuests)

	client := b.clients[0]
	harness.Deploy(t, client, clerk("contained"))
	must(client.SetSecret(t.Context(), "ledger:write", credential))
	b.invoke(t, client, "contained", newTask())

	for _, name := range slices.Backward(containers) {
		// The programs that a builder runs leave orphans, as this script does.
		const zombies = `{ grep -ls ^State:.Z /proc/[0-9]*/status || true; } | grep .`
		if left := store.Shell(name, `: $(sleep 0.1 &); for _ in {1..30}; do `+zombies+` >/dev/null || exit 0; sleep 1; done; cat $(`+zombies+`) | grep ^Name`); left != "" {
			t.Errorf("the container has zombies:\n%s", left)
		}
		store.Do("stop", "--time=120", name)
		if code := store.Do("inspect", "--format={{.State.ExitCode}}", name); code != "0" {
			t.Errorf("a role that was stopped ended with %s", code)
		}
	}
}
