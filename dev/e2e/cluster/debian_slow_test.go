//go:build slow

package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/podman"
	"github.com/soukhq/souk/internal/image/baseimage"
	souk "github.com/soukhq/souk/sdk/go"
)

// soukUnits is in the manual's order for stopping them.
const soukUnits = "souk-invoker souk-builder souk-gateway"

// debianHost is a fresh Debian, booted with systemd. Its network has only the fleet's services, on its loopback.
type debianHost struct {
	t               *testing.T
	store           *podman.Store
	name, namespace string
}

// sh runs a script there as root. It may call `ready`, which waits for the three servers.
func (h *debianHost) sh(script string) string {
	h.t.Helper()
	return h.store.Shell(h.name, `ready() { for port in 7686 7687 7688; do
		curl -fsS --retry 120 --retry-delay 1 --retry-all-errors 127.0.0.1:$port/readyz; done >/dev/null; }
	`+script)
}

// inNetwork makes a socket there. Its thread ends with the goroutine.
func inNetwork[T any](h *debianHost, open func() (T, error)) (socket T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var namespace *os.File
		if namespace, err = os.Open(h.namespace); err != nil {
			return
		}
		if err = errors.Join(unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET), namespace.Close()); err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}

// bootDebian has the package in /dist, the fleet's folder in /fleet, and an agent in /agent.
func bootDebian(t *testing.T, store *podman.Store, b *testbed) *debianHost {
	dist := t.TempDir()
	if got := harness.Run(t, exec.Command("../../../scripts/dist", filepath.Dir(harness.Binary(t)), dist)); got.Code != 0 {
		t.Fatal(got.Stderr)
	}
	depends := harness.Run(t, exec.Command("dpkg-deb", "--field", must(filepath.Glob(dist + "/*.deb"))[0], "Depends")).Stdout
	store.Build("booted", fmt.Sprintf(`FROM %s
RUN apt-get update && apt-get install -y --no-install-recommends systemd curl && apt-get satisfy -y --no-install-recommends --download-only %q
`, podman.Debian, strings.TrimSpace(depends)), t.TempDir())

	h := &debianHost{t: t, store: store}
	h.name = store.Start(append([]string{
		"--network=none", "--systemd=false", "--tmpfs=/run", "--env=container=podman",
		"--volume", dist + ":/dist:ro", "--volume", b.FleetDir + ":/fleet:ro", "--volume", clerk("veteran").Folder(t) + ":/agent:ro",
		"--volume", must(baseimage.DefaultCacheDir()) + "/base:/base:ro",
	}, podman.ForGuests("booted", "/lib/systemd/systemd")...)...)
	h.namespace = "/proc/" + store.Do("inspect", "--format={{.State.Pid}}", h.name) + "/ns/net"
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.sh(`journalctl --no-pager -n 60`))
		}
	})
	testenv.Eventually(t, "systemd has booted", func() bool {
		return store.Command("exec", h.name, "systemctl", "is-active", "multi-user.target").Run() == nil
	})

	config := must(b.Config(provision.GatewayDir))
	for _, service := range []string{config.NATS.URLs[0], config.Store.Endpoint, config.Gateway.Database, b.ledger.URL} {
		address := must(url.Parse(service)).Host
		listener := must(inNetwork(h, func() (net.Listener, error) { return net.Listen("tcp", address) }))
		t.Cleanup(func() { _ = listener.Close() })
		go new(cable).serve(listener, address)
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
		return inNetwork(h, func() (net.Conn, error) { return net.Dial(network, address) })
	}}
	client := must(souk.NewClient(&souk.Config{URL: "http://127.0.0.1:7685", Token: b.Token, HTTPClient: &http.Client{Transport: transport}}))
	b.clients = []*souk.Client{client, client}
	return h
}

// drains runs a command that stops the invoker while a run is in a tool call, which ends only once the drain has begun.
func (h *debianHost) drains(b *testbed, command string) *souk.Run {
	run, release := b.hold(h.t, newTask())
	stop := h.store.Command("exec", h.name, "sh", "-ec", command)
	must(0, stop.Start())
	h.sh(`while curl -fs 127.0.0.1:7688/readyz; do sleep 0.2; done; systemctl is-active souk-gateway`)
	release()
	must(0, stop.Wait())
	return run
}

// nothingLeft is a script that checks for the servers' mounts, processes, cgroups and sandboxes.
const nothingLeft = `
	test -z "$(findmnt -t fuse.souk)"
	test -z "$(grep -lsE '^(souk|qemu)' /proc/[0-9]*/comm; find /sys/fs/cgroup -maxdepth 2 -name 'souk-*'; find /var/lib/souk-*/sandboxes -mindepth 1)"
	test -z "$(systemctl list-units --failed --no-legend 'souk-*')"`

func TestTheDebianPackageFromInstallToPurge(t *testing.T) {
	store := podman.New(t)
	b := startServices(t)
	h := bootDebian(t, store, b)
	client := b.clients[0]

	t.Log("Install it, and start it as the manual says")
	h.sh(`apt-get install -y --no-install-recommends /dist/souk_*.deb >/log || { cat /log; false; }
		test ! -e /dev/kvm
		souk doctor
		test "$(systemctl is-enabled ` + soukUnits + ` | sort -u)" = disabled
		mkdir -p /var/cache/souk/base; ln -s /base/{kernel,root}-* /var/cache/souk/base
		cp -rT /fleet/gateway /etc/souk/gateway; chown -R souk: /etc/souk/gateway
		cp -rT /fleet/builder /etc/souk/builder
		cp -rT /fleet/hosts/invoker-1 /etc/souk/invoker
		systemctl enable --now ` + soukUnits + `; ready`)
	// In a container, systemd passes over the options that it cannot apply.
	h.sh(`cd /proc/$(systemctl show -P MainPID souk-gateway)
		test "$(stat -c %U:%a /var/lib/souk-gateway)" = souk:700
		test "$(grep -cP "^(Uid:\t$(id -u souk)\t.*|Seccomp:\t2|NoNewPrivs:\t1|CapBnd:\t0+)$" status)" = 4
		findmnt -N ${PWD##*/} -no OPTIONS / | grep ^ro,
		test ! -e root/dev/net/tun`)
	h.sh(`SOUK_URL=http://127.0.0.1:7685 SOUK_TOKEN=` + b.Token + ` souk deploy /agent`)
	must(client.SetSecret(t.Context(), "ledger:write", credential))
	b.invoke(t, client, "veteran", newTask())

	t.Log("A restart and a stop drain, and leave nothing")
	restarted := h.drains(b, "systemctl restart souk-invoker")
	h.sh(`ready`)
	stopped := h.drains(b, "systemctl stop "+soukUnits)
	h.sh(nothingLeft + `; systemctl start ` + soukUnits + `; ready`)

	t.Log("A killed invoker takes its VMs with it, and comes back")
	killed, release := b.hold(t, newTask())
	h.sh(`vm=$(grep -ls ^qemu /proc/[0-9]*/comm | head -1); systemctl kill --kill-whom=main -s KILL souk-invoker
		timeout 60 sh -c "while test -e $vm; do sleep 0.2; done"; ready`)
	release()

	t.Log("An upgrade restarts nothing, and the old servers go on working")
	h.sh(`dpkg-deb -R /dist/souk_*.deb /next; sed -i 's/^Version: /&1:/' /next/DEBIAN/control; dpkg-deb -Znone -b /next /next.deb
		before=$(systemctl show -P MainPID ` + soukUnits + `)
		apt-get install -y /next.deb >/log; grep 'were not restarted' /log
		test "$(systemctl show -P MainPID ` + soukUnits + `)" = "$before"`)
	b.invoke(t, client, "veteran", newTask())

	t.Log("Removing it drains, and installing it again finds everything")
	removed := h.drains(b, "apt-get remove -y souk")
	h.sh(nothingLeft + `; test ! -e /usr/bin/souk
		apt-get install -y /next.deb; systemctl is-enabled souk-invoker; systemctl start ` + soukUnits + `; ready`)
	b.invoke(t, client, "veteran", newTask())
	for run, want := range map[*souk.Run]souk.Status{
		restarted: souk.StatusSucceeded, stopped: souk.StatusSucceeded, killed: souk.StatusLost, removed: souk.StatusSucceeded,
	} {
		if got := b.wait(t, run.ID); got.Status != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}

	t.Log("A purge keeps the keys and the data")
	h.sh(`apt-get purge -y souk >/log; grep 'Kept /etc/souk' /log` + nothingLeft + `
		test -z "$(find /etc/systemd /usr -name 'souk*')"; test ! -e /var/cache/souk
		diff -r /fleet/gateway /etc/souk/gateway; test -d /var/lib/souk-invoker/spool; id souk`)
}
