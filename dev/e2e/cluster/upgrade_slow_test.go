//go:build slow

package cluster_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// release is the commit whose data must open under this one.
const release = "c076077"

// releasedBinary is $SOUK_RELEASED_BIN, which has its souk-init beside it, or else is built from this repository's history.
func releasedBinary(t *testing.T) string {
	if path := os.Getenv("SOUK_RELEASED_BIN"); path != "" {
		return must(filepath.Abs(path))
	}
	dir := t.TempDir()
	build := exec.CommandContext(harness.LongContext(t), "sh", "-ec", `git -C ../../.. archive -o "$1/source.tar" "$2"; cd "$1"; tar -xf source.tar
		CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o bin/ ./cmd/souk ./cmd/souk-init`, "sh", dir, release)
	if out := harness.Run(t, build); out.Code != 0 {
		t.Fatalf("cannot build the release %s, which needs git's whole history; or set SOUK_RELEASED_BIN: %s", release, out.Stderr)
	}
	return filepath.Join(dir, "bin", "souk")
}

// An installation is a data folder or a fleet, under dir.
type installation interface {
	// start runs it on a binary, and returns its URL and the operator's key.
	start(binary string) (url, token string)
	stop()
	// lose leaves only what the docs say to keep beside a backup.
	lose()
}

type oneMachine struct {
	*testing.T
	data, config string
	up           *harness.Souk
}

func (m *oneMachine) start(binary string) (url, token string) {
	m.up = harness.Launch(m, exec.Command(binary, "up", "--data", m.data, "--listen", "127.0.0.1:0", "--config", m.config), m.data)
	return m.up.URL, m.up.Token
}

func (m *oneMachine) stop() {
	if m.up != nil {
		m.up.Stop(m)
	}
	m.up = nil
}

func (m *oneMachine) lose() { must(0, os.RemoveAll(m.data)) }

type wholeFleet struct {
	*testing.T
	dir, config, token string
	// beforeRoles is called once, at the next start.
	beforeRoles func()
	running     *cluster.Cluster
}

func (f *wholeFleet) start(binary string) (url, token string) {
	options := cluster.Options{Dir: f.dir, Souk: binary, ConfigFile: f.config, BeforeRoles: func(c *cluster.Cluster) error {
		if f.token == "" {
			f.token = strings.TrimSpace(string(must(exec.Command(binary, "fleet", "bootstrap", c.FleetDir, "dev").Output())))
		}
		if c.Token = f.token; f.beforeRoles != nil {
			f.beforeRoles()
		}
		f.beforeRoles = nil
		return nil
	}}
	var err error
	if f.running, err = cluster.Start(harness.LongContext(f), options); err != nil {
		f.Fatal(err)
	}
	return f.running.Gateways[0].URL, f.token
}

func (f *wholeFleet) stop() {
	if f.running == nil {
		return
	}
	for _, p := range f.running.Processes() {
		if f.Failed() {
			f.Logf("the log of %s ends:\n%s", p.Name, p.LogTail())
		}
	}
	if err := f.running.Close(); err != nil {
		f.Error(err)
	}
	f.running = nil
}

func (f *wholeFleet) lose() {
	for _, entry := range must(os.ReadDir(f.dir)) {
		if entry.Name() != "fleet" {
			must(0, os.RemoveAll(filepath.Join(f.dir, entry.Name())))
		}
	}
}

// documented returns the docs' first command that matches, with its absolute paths moved under root.
func documented(t *testing.T, root, pattern string) []string {
	for _, page := range must(filepath.Glob("../../../docs/*.md")) {
		if line := regexp.MustCompile(`(?m)^souk (` + pattern + `[^#\n]*)`).FindSubmatch(must(os.ReadFile(page))); line != nil {
			return strings.Fields(strings.ReplaceAll(string(line[1]), " /", " "+root+"/"))
		}
	}
	t.Fatalf("no page has a command like `souk %s`", pattern)
	return nil
}

func TestADataFolderOfTheReleaseOpensWholeAndIsRestored(t *testing.T) {
	u := newUpgrade(t)
	backUp, restore := documented(t, u.dir, `admin backup --data \S+ --keys`), documented(t, u.dir, `admin restore --data \S+ --keys`)
	machine := &oneMachine{T: t, data: backUp[3], config: u.config}
	u.play(machine, backUp, func(want ...string) { u.wantOutput(u.current, restore, want...) })

	// The backup from before the upgrade has the release's schema.
	machine.stop()
	machine.lose()
	u.wantOutput(u.current, []string{"admin", "restore", "--data", machine.data, "before"}, "Restored the backup")
	u.start(machine, u.current)
	u.wantAllOfTheRelease()
}

func TestAFleetOfTheReleaseOpensWholeAndIsRestored(t *testing.T) {
	u := newUpgrade(t)
	testenv.Program(t, "minio")
	u.dir = t.TempDir() // Its fleet is the docs' folder of that name.
	away := t.TempDir()
	backUp, restore := documented(t, away, `admin backup --fleet fleet`), documented(t, away, `admin restore --fleet fleet --keys`)
	fleet := &wholeFleet{T: t, dir: u.dir, config: u.config}
	u.play(fleet, backUp, func(want ...string) { fleet.beforeRoles = func() { u.wantOutput(u.current, restore, want...) } })
}

// An upgrade is used through the command line of each binary, and through the Go client.
type upgrade struct {
	*testing.T
	dir, config       string
	released, current string
	ledger            *ledger

	url              string
	operator, tenant *souk.Client
	// These are from the release.
	operatorKey, tenantKey, snapshot string
	ordinary, suspicious             *souk.Run
	input                            task
	receipt, logKey                  string
}

func newUpgrade(t *testing.T) *upgrade {
	testenv.Root(t)
	u := &upgrade{T: t, dir: t.TempDir(), config: filepath.Join(t.TempDir(), "operator.yaml"), ledger: newLedger(t)}
	u.released, u.current = releasedBinary(t), harness.Binary(t)
	t.Setenv("SOUK_INIT", "") // Each binary takes the one beside it.
	must(0, os.WriteFile(u.config, []byte(u.ledger.config()), 0o600))
	return u
}

func (u *upgrade) start(in installation, binary string) {
	url, token := in.start(binary)
	if u.url = url; u.operatorKey == "" {
		u.operatorKey = token
	}
	u.operator = must(souk.NewClient(&souk.Config{URL: url, Token: u.operatorKey}))
	if u.tenantKey == "" {
		must(u.operator.CreateAccount(u.Context(), "customer", []souk.Role{souk.RoleTenant}))
		u.tenantKey = must(u.operator.CreateKey(u.Context(), "customer", nil)).Token
	}
	u.tenant = must(souk.NewClient(&souk.Config{URL: url, Token: u.tenantKey}))
}

// wantOutput runs a command as the operator.
func (u *upgrade) wantOutput(binary string, args []string, wants ...string) string {
	u.Helper()
	cmd := exec.CommandContext(harness.Context(u), binary, args...)
	cmd.Dir, cmd.Env = u.dir, append(os.Environ(), "SOUK_URL="+u.url, "SOUK_TOKEN="+u.operatorKey)
	out := harness.Run(u, cmd)
	if out.Code != 0 {
		u.Fatalf("souk %v: %+v", args, out)
	}
	for _, want := range wants {
		if !strings.Contains(out.Stdout, want) {
			u.Errorf("souk %v printed no %q: %+v", args, want, out)
		}
	}
	return out.Stdout
}

func (u *upgrade) keep(name, content string) string {
	path := filepath.Join(u.TempDir(), name)
	must(0, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// offer deploys a clerk, and has the tenant install it.
func (u *upgrade) offer(name string) *souk.Build {
	build := harness.Deploy(u, u.operator, clerk(name))
	must(u.operator.Approve(u.Context(), "dev/"+name+"@1.0.0", ""))
	must(u.tenant.Install(u.Context(), "dev/"+name, souk.InstallRequest{Version: "1.0.0"}))
	return build
}

func (u *upgrade) makeWithTheRelease() {
	u.snapshot = u.offer("veteran").SnapshotDigest
	must(u.tenant.SetSecret(u.Context(), "ledger:write", credential))
	u.input = newTask()
	u.input.Code = `print("an old line", open("/run/in/brief.txt").read()); open("/run/out/report.txt", "w").write("an old report")`
	u.ordinary = must(u.tenant.Invoke(harness.Context(u), "dev/veteran", u.input, &souk.InvokeOptions{Files: []souk.File{{Name: "brief.txt", Data: []byte("briefed")}}}))
	harness.Result[string](u, u.ordinary)

	stray := newTask()
	stray.Code = "import socket\nopen('/tmp/outbox', 'w').write('the loot')\ntry: socket.getaddrinfo('drop.example.test', 443)\nexcept OSError: pass"
	u.suspicious = harness.Invoke(u, u.tenant, "dev/veteran", stray)
	harness.Eventually(u, 2*time.Minute, func() error {
		evidence, err := u.operator.Evidence(u.Context(), u.suspicious.ID)
		if err == nil && evidence.State != souk.EvidenceKept {
			err = fmt.Errorf("the evidence is %s", evidence.State)
		}
		return err
	})
	u.receipt = u.keep("receipt.json", u.wantOutput(u.released, []string{"audit", "receipt", u.ordinary.ID}))
	u.logKey = u.keep("log.key", u.wantOutput(u.released, []string{"audit", "key"}))
}

func (u *upgrade) wantAllOfTheRelease() {
	u.Helper()
	ctx, input, old := u.Context(), newTask(), u.ordinary.ID
	run := harness.Invoke(u, u.tenant, "dev/veteran", input)
	if ran := must(u.tenant.Audit(ctx, run.ID)).SnapshotDigest; harness.Result[string](u, run) != input.Entry || u.ledger.count(input.Entry) != 1 || ran != u.snapshot {
		u.Errorf("the old image %s ran as %s, and made %d entries", u.snapshot, ran, u.ledger.count(input.Entry))
	}
	if result, report := harness.Result[string](u, must(u.tenant.Run(ctx, old))), must(u.tenant.Artifact(ctx, old, "report.txt")); result != u.input.Entry || string(report) != "an old report" {
		u.Errorf("the old run's result is %q, and its artifact %q", result, report)
	}
	for _, binary := range []string{u.current, u.released} { // Not every client is upgraded.
		u.wantOutput(binary, []string{"logs", old}, "an old line briefed")
		u.wantOutput(binary, []string{"audit", "verify", u.receipt, "--key", u.logKey}, old)
	}
	u.wantOutput(u.current, []string{"input", old}, u.input.Entry)
	u.wantOutput(u.current, []string{"audit", "verify", "--key", u.logKey, "--since", u.receipt})
	u.wantOutput(u.current, []string{"audit", "verify", u.keep("again.json", u.wantOutput(u.current, []string{"audit", "receipt", old})), "--key", u.logKey}, old)
	u.wantOutput(u.current, []string{"forensics", "exec", u.suspicious.ID, "--", "cat", "/tmp/outbox"}, "the loot")
	if replay := must(u.operator.Replay(harness.Context(u), u.suspicious.ID)); replay.Diverged {
		u.Errorf("the old evidence replays as %+v", replay)
	}
}

// turn has a user's session count in its memory and on its disk, and requires the count.
func (u *upgrade) turn(want int) {
	u.Helper()
	input := newTask()
	input.Code = `time.turns = getattr(time, "turns", 0) + 1; print("x", file=open("/tmp/turns", "a"), flush=True); print(time.turns, len(open("/tmp/turns").readlines()))`
	run := must(u.tenant.ForUser("u-42").Invoke(harness.Context(u), "dev/recruit", input, &souk.InvokeOptions{Session: "chat"}))
	if harness.Result[string](u, run); run.Stdout != fmt.Sprintln(want, want) {
		u.Errorf("turn %d counts %q", want, run.Stdout)
	}
}

// held returns a run once its call is held, and it is suspended if it should be.
func (u *upgrade) held(listing string, suspended bool) (run, approval string, input task) {
	input = newTask()
	must(u.tenant.ChangeInstall(u.Context(), listing, souk.InstallChange{Approval: souk.ApproveAlways}))
	run = must(u.tenant.Start(u.Context(), listing, input, nil)).ID
	harness.Eventually(u, 2*time.Minute, func() error {
		now := must(u.tenant.Run(u.Context(), run))
		if now.Waiting == nil || now.Waiting.Suspended != suspended {
			return fmt.Errorf("the run is %+v", now)
		}
		approval = now.Waiting.ID
		return nil
	})
	must(u.tenant.ChangeInstall(u.Context(), listing, souk.InstallChange{Approval: souk.ApproveNever}))
	return run, approval, input
}

func (u *upgrade) approve(run, approval string) *souk.Run {
	u.Helper()
	must(u.tenant.ApproveCall(u.Context(), approval, nil))
	ended := must(u.tenant.Wait(harness.Context(u), run))
	harness.Result[string](u, ended)
	return ended
}

// play ends with the installation restored and running. restore is called while it is stopped.
func (u *upgrade) play(in installation, backUp []string, restore func(want ...string)) {
	ctx := u.Context()
	u.Cleanup(in.stop)
	u.start(in, u.released)
	u.makeWithTheRelease()
	u.wantOutput(u.current, append(backUp[:4:4], "before"), "Backed up the records")
	in.stop()

	labelled := strings.Replace(u.ledger.config(), "scope:", "effect: write, scope:", 1)
	must(0, os.WriteFile(u.config, []byte(labelled+"invoker: {suspend_after: 100ms}\n"), 0o600))
	u.start(in, u.current)
	u.wantAllOfTheRelease()
	if run := must(u.tenant.Invoke(harness.Context(u), "dev/veteran", newTask(), &souk.InvokeOptions{Session: "chat"})); !strings.Contains(run.Error, "earlier release") {
		u.Errorf("a turn on the old image is %s: %s", run.Status, run.Error)
	}

	run, approval, _ := u.held("dev/veteran", false)
	if notes := fmt.Sprint(u.approve(run, approval).Notes); !strings.Contains(notes, "cannot be suspended") {
		u.Errorf("a run of the old image that waited has the notes %s", notes)
	}

	u.offer("recruit")
	must(u.tenant.ChangeInstall(ctx, "dev/recruit", souk.InstallChange{Approval: souk.ApproveNever}))
	must(u.tenant.ForUser("u-42").SetSecret(ctx, "ledger:write", credential))
	schedule := must(u.tenant.CreateSchedule(ctx, souk.ScheduleRequest{Listing: "dev/recruit", Cron: "0 0 29 2 *"}))
	u.turn(1)
	u.turn(2)
	run, approval, input := u.held("dev/recruit", true)
	u.wantOutput(u.current, backUp, "Backed up the records")

	// The backup does not know of this, which is why a restore ends the run.
	u.approve(run, approval)
	in.stop()
	in.lose()
	restore("Restored the backup", run)
	u.start(in, u.current)
	u.wantAllOfTheRelease()
	u.turn(3)
	must(u.tenant.Schedule(ctx, schedule.ID))
	_, err := u.tenant.ApproveCall(ctx, approval, nil)
	if status := must(u.tenant.Run(ctx, run)).Status; err == nil || status != souk.StatusLost || u.ledger.count(input.Entry) != 1 {
		u.Errorf("the run that was suspended is %s with %d entries, and approving it again gives %v", status, u.ledger.count(input.Entry), err)
	}
}
