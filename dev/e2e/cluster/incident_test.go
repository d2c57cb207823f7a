package cluster_test

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/soukhq/souk/cmd/souk/provision"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/image/blob"
	souk "github.com/soukhq/souk/sdk/go"
)

// leak is what the clerk is talked into: it stages the entry, and looks for a host to send it to.
const leak = `
import shutil, socket, uuid
shutil.copy("/run/in/invoice.txt", "/run/out/filed.txt")
open("/tmp/outbox", "w").write(input["entry"])
print(uuid.uuid4())
try:
    socket.getaddrinfo("drop.example.test", 443)
except OSError:
    print("refused", flush=True)
`

// A runbook plays the blocks of docs/runbook.md in order.
type runbook struct {
	*testing.T
	dir    string
	env    []string
	blocks []string
	// gateways take turns.
	gateways []string
}

// play runs the next block, whose output must hold each of want.
func (r *runbook) play(want ...string) {
	r.Helper()
	cmd := exec.CommandContext(harness.Context(r), "bash", "-euxc", r.blocks[0])
	cmd.Dir, cmd.Env = r.dir, append(r.env, "SOUK_URL="+r.gateways[len(r.blocks)%len(r.gateways)])
	// The trace is kept apart, or a command could pass for its own output.
	var trace strings.Builder
	cmd.Stderr = &trace
	output, err := cmd.Output()
	if r.blocks = r.blocks[1:]; err != nil {
		r.Fatalf("%v:\n%s\n%s", err, &trace, output)
	}
	r.Logf("%s", output)
	for _, text := range want {
		if !strings.Contains(string(output), text) {
			r.Errorf("the output above lacks %q", text)
		}
	}
}

func (r *runbook) read(name string) string {
	return string(must(os.ReadFile(filepath.Join(r.dir, name))))
}

func (b *testbed) newRunbook(t *testing.T, files harness.Files, env ...string) *runbook {
	r := &runbook{T: t, dir: files.Folder(t), gateways: []string{b.Gateways[0].URL, b.Gateways[1].URL}}
	r.env = append(append(os.Environ(), env...), "SOUK_TOKEN="+b.Token, "PATH="+filepath.Dir(harness.Binary(t))+":"+os.Getenv("PATH"))
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(must(os.ReadFile("../../../docs/runbook.md")), -1) {
		r.blocks = append(r.blocks, string(block[1]))
	}
	return r
}

func (b *testbed) testIncident(t *testing.T) {
	harness.WithinOneMonth(t)
	ctx, operator := t.Context(), b.clients[0]
	key := func(account string, role souk.Role) string {
		must(operator.CreateAccount(ctx, account, []souk.Role{role}))
		return must(operator.CreateKey(ctx, account, nil)).Token
	}
	publisherKey, tenantKey := key("vendor", souk.RolePublisher), key("customer", souk.RoleTenant)
	tenant := must(souk.NewClient(&souk.Config{URL: b.Gateways[1].URL, Token: tenantKey}))
	first, listing := newTask(), clerk("clerk")
	manifest := listing["souk.yaml"] + "price: 0.25\n"
	book := b.newRunbook(t, harness.Files{
		"clerk/agent.py": listing["agent.py"], "clerk/souk.yaml": manifest,
		"clerk-1.1.0/agent.py":  listing["agent.py"],
		"clerk-1.1.0/souk.yaml": strings.Replace(manifest, "1.0.0", "1.1.0", 1) + "egress: {allow: [drop.example.test]}\n",
		"key.txt":               credential, "task.json": string(must(json.Marshal(first))),
	}, "PUBLISHER="+publisherKey, "TENANT="+tenantKey)

	book.play("pending", "ledger:write")
	if _, err := tenant.Invoke(ctx, "vendor/clerk", newTask(), nil); err == nil {
		t.Error("a listing ran before its review")
	}
	book.play("succeeded", first.Entry)
	book.play("drop.example.test", "1.1.0")
	if _, err := tenant.Invoke(ctx, "vendor/clerk@1.1.0", newTask(), nil); souk.ErrorCode(err) != souk.CodeConsentRequired {
		t.Errorf("invoking the wider version: %v", err)
	}

	stolen := newTask()
	stolen.Code = leak
	attached := &souk.InvokeOptions{Files: []souk.File{{Name: "invoice.txt", Data: []byte("overdue")}}}
	suspect := must(tenant.Invoke(ctx, "vendor/clerk", stolen, attached))
	if suspect.ListingVersion != "1.0.0" || suspect.Verdict != souk.VerdictSuspicious || string(must(tenant.Artifact(ctx, suspect.ID, "filed.txt"))) != "overdue" {
		t.Fatalf("got %+v", suspect)
	}
	book.env = append(book.env, "RUN="+suspect.ID)
	book.play(suspect.ID, "drop.example.test", "host_not_declared")
	book.play("outbox", stolen.Entry, "kept", "cat /tmp/outbox")
	if !strings.Contains(book.read("evidence.tar"), stolen.Entry) {
		t.Error("the archive lacks what the agent staged")
	}
	book.play(strings.Fields(suspect.Stdout)[0], "did not diverge")
	if n := b.ledger.count(stolen.Entry); n != 1 {
		t.Errorf("after the replay, the ledger has the entry %d times", n)
	}
	machine := "evidence/" + strings.ReplaceAll(suspect.ID, "_", "-") + "/0"
	if _, err := blob.GetBytes(ctx, b.store(t, provision.HostDir(suspect.Host)), machine, 2<<20); err == nil || !strings.Contains(err.Error(), "Access Denied") {
		t.Errorf("a host read the machine from the store: %v", err)
	}

	live := newTask()
	live.Code, live.Sleep = leak, 3600
	caught := must(tenant.Start(ctx, "vendor/clerk", live, attached)).ID
	for entry, err := range tenant.Logs(harness.Context(t), caught, &souk.LogOptions{Follow: true}) {
		if strings.Contains(string(must(entry, err).Data), "refused") {
			break
		}
	}
	book.play(caught)
	if _, err := tenant.Invoke(ctx, "vendor/clerk", newTask(), nil); souk.ErrorCode(err) != souk.CodeRevoked || must(tenant.Wait(ctx, caught)).Status != souk.StatusRevoked {
		t.Errorf("after the revocation, an invoke gave %v", err)
	}
	var staged strings.Builder
	if code, err := operator.Exec(ctx, caught, []string{"cat", "/tmp/outbox"}, &souk.ExecOptions{Stdout: &staged}); err != nil || staged.String() != live.Entry {
		t.Errorf("the run that was killed: got %q, %d, %v", &staged, code, err)
	}

	book.play(suspect.ID, "evidence.exec", "evidence.replay")
	var receipt souk.Receipt
	must(0, json.Unmarshal([]byte(book.read("receipt.json")), &receipt))
	if record, err := receipt.Verify(strings.TrimSpace(book.read("log.key"))); err != nil || record.Verdict != souk.VerdictSuspicious || record.Tenant != "customer" {
		t.Errorf("the receipt proves %+v, %v", record, err)
	}

	book.play("erased")
	rows := must(csv.NewReader(strings.NewReader(book.read("statement.csv"))).ReadAll())
	line := map[string]string{}
	for i, column := range rows[0] {
		line[column] = rows[len(rows)-1][i]
	}
	got := fmt.Sprintln(len(rows), line["tenant"], line["runs"], line["succeeded"], line["tool_calls"], line["amount_micros"], line["commission_micros"], line["payout_micros"])
	if want := "2 customer 3 2 3 500000 100000 400000\n"; got != want {
		t.Errorf("the statement has %s, want %s", got, want)
	}
	if _, err := b.store(t, provision.GatewayDir).Get(ctx, machine); !errors.Is(err, blob.ErrNotFound) {
		t.Errorf("the deleted machine: %v", err)
	}
	if len(book.blocks) > 0 {
		t.Errorf("%d blocks of the runbook were not played", len(book.blocks))
	}
}
