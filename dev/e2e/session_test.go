package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

func takeTurn(t *testing.T, s *harness.Souk, listing, session string, input any, files ...souk.File) *souk.Run {
	t.Helper()
	run, err := s.Invoke(harness.Context(t), listing, input, &souk.InvokeOptions{Session: session, Files: files})
	if err != nil {
		t.Fatal(err)
	}
	return run
}

// expectForksDiffer takes the same turn on a session and on two copies of it. The result has a value from each generator.
func expectForksDiffer(t *testing.T, s *harness.Souk, listing, session string, input any) {
	t.Helper()
	names := []string{session + "-a", session + "-b", session}
	for _, name := range names[:2] {
		if out := s.CLI(t, "session", "fork", listing, session, name); out.Code != 0 {
			t.Fatalf("%+v", out)
		}
	}
	seen := map[string]bool{}
	for _, name := range names {
		drawn := harness.Result[map[string]any](t, takeTurn(t, s, listing, name, input))
		if len(drawn) == 0 {
			t.Error("nothing was drawn")
		}
		for generator, value := range drawn {
			key := fmt.Sprint(generator, " gave ", value)
			if seen[key] {
				t.Errorf("%s in two forks", key)
			}
			seen[key] = true
		}
	}
}

const (
	// firstTurn leaves a child, a thread, an open file, generators and connections, and uses up the run's calls.
	firstTurn = `
import http.client, threading, types
leave_traces()
kept = types.SimpleNamespace(token=os.environ["SOUK_RUN_TOKEN"], own=random.Random(), seeded=random.Random(7), log=open("/state/log", "a", buffering=1))
remembered.append(kept)
kept.seeded.random(), kept.log.write("one\n")
kept.child = subprocess.Popen(["sh", "-c", "while read line; do echo heard $line; echo; done"], stdin=subprocess.PIPE, bufsize=0)
threading.Thread(target=threading.Event().wait).start()
kept.broker = http.client.HTTPConnection(os.environ["SOUK_BROKER_URL"].removeprefix("http://"))
def call(token):
    kept.broker.request("POST", "/tool/notes.echo", "{}", {"Authorization": "Bearer " + token})
    reply = kept.broker.getresponse()
    reply.read()
    return reply.status
kept.call = call
Path("/run/out/first.txt").write_text("an artifact")
result = [call(kept.token) for _ in range(5)] + [ctx.session, os.listdir("/run/in")]`

	secondTurn = `
kept, reference = remembered[1], random.Random(7)
kept.child.stdin.write(b"you\n"), kept.log.write("two\n"), reference.random()
answer = ctx.ask("go on?")
result = [
    len(find_traces()), kept.call(os.environ["SOUK_RUN_TOKEN"]), kept.call(kept.token), os.listdir("/run/in"), answer,
    kept.seeded.random() == reference.random(), abs(time.time() - ctx.deadline + ctx.remaining()) < 5,
]`

	drawing = `result = {
    "kernel": open("/dev/urandom", "rb", 0).read(8).hex(), "urandom": os.urandom(8).hex(), "uuid": str(uuid.uuid4()),
    "random": random.random(), "own": remembered[1].own.random(), "tls": ssl.RAND_bytes(8).hex(),
}`
)

func TestASessionGoesOnWhereItsLastTurnEnded(t *testing.T) {
	s := withProbe(t)
	expect := func(run *souk.Run, want string) {
		t.Helper()
		if got := string(harness.Result[json.RawMessage](t, run)); got != want {
			t.Fatalf("got %s, want %s\n%s", got, want, run.Stderr)
		}
	}
	turn := func(code string, files ...souk.File) *souk.Run {
		return takeTurn(t, s, "probe", "chat", python(code), files...)
	}

	first := turn(firstTurn, souk.File{Name: "given.txt"})
	expect(first, `[200,200,200,200,200,"chat",["given.txt"]]`)

	// The second waits until it is suspended. It then has a budget and a token of its own, on the first's connection.
	second, err := s.Client.Start(t.Context(), "probe", python(secondTurn), &souk.InvokeOptions{Session: "chat"})
	if err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the turn is suspended", func() bool {
		run, err := s.Run(t.Context(), second.ID)
		return err == nil && (run.Status.Done() || run.Waiting != nil && run.Waiting.Suspended)
	})
	s.CLI(t, "answer", second.ID, "--input", `"yes"`)
	second = wait(t, s, second.ID)
	expect(second, `[7,200,401,[],"yes",true,true]`)
	if len(first.Artifacts) != 1 || len(second.Artifacts) != 0 || !strings.Contains(second.Stdout, "heard you") || second.Session != "chat" {
		t.Errorf("the turns were %+v and %+v", first, second)
	}

	const look = `result = [len(remembered), open("/state/log").read()]`
	if failed := turn(`remembered.append(1); remembered[1].log.write("lost\n"); raise ValueError`); failed.Status != souk.StatusFailed {
		t.Errorf("got %+v", failed)
	}
	expect(turn(look), `[2,"one\ntwo\n"]`)
	expectForksDiffer(t, s, "probe", "chat", python(drawing))

	// A handler that ends its process keeps the disk.
	if run := turn(`os._exit(0)`); run.Status != souk.StatusSucceeded || !strings.Contains(fmt.Sprint(run.Notes), "process ended") {
		t.Errorf("got %+v", run)
	}
	expect(turn(look), `[0,"one\ntwo\n"]`)

	// Every object of the last turn's is damaged.
	pattern := filepath.Join(s.Data, "store", "content", "*", "*")
	before, _ := filepath.Glob(pattern)
	turn(look)
	objects, _ := filepath.Glob(pattern)
	objects = slices.DeleteFunc(objects, func(object string) bool { return slices.Contains(before, object) })
	for _, object := range objects {
		if err := os.Truncate(object, 100); err != nil {
			t.Fatal(err)
		}
	}
	if run := turn(look); run.Status != souk.StatusFailed || !strings.Contains(run.Error, "session chat") || !strings.Contains(run.Error, "is damaged") {
		t.Errorf("with %d objects damaged, got %+v", len(objects), run)
	}
	if out := s.CLI(t, "sessions", "probe"); !strings.Contains(out.Stdout, "chat-b") {
		t.Errorf("%+v", out)
	}
	for _, name := range []string{"chat", "chat-a", "chat-b"} {
		if out := s.CLI(t, "session", "delete", "probe", name); out.Code != 0 {
			t.Errorf("%+v", out)
		}
	}
}
