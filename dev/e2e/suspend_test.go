package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

func startWith(t *testing.T, s *harness.Souk, listing string, input any, timeout time.Duration) string {
	t.Helper()
	run, err := s.Client.Start(harness.Context(t), listing, input, &souk.InvokeOptions{Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	return run.ID
}

// awaitWaits returns a run's waits once it has so many, and is suspended if it should be.
func awaitWaits(t *testing.T, s *harness.Souk, id string, count int, suspended bool) (waits []souk.Waiting) {
	t.Helper()
	harness.Eventually(t, testenv.Patience(5*time.Minute), func() (err error) {
		if run, _ := s.Run(t.Context(), id); run != nil && run.Status.Done() {
			t.Fatalf("the run has ended: %+v", run)
		}
		if waits, err = s.Waits(t.Context(), id); err == nil && (len(waits) != count || suspended && !waits[0].Suspended) {
			err = fmt.Errorf("the run waits for %+v", waits)
		}
		return err
	})
	return waits
}

// echoAnswer answers a question with itself.
func echoAnswer(t *testing.T, s *harness.Souk, id string, question souk.Waiting) {
	t.Helper()
	if _, err := s.Answer(t.Context(), id, question.ID, question.Question); err != nil {
		t.Fatal(err)
	}
}

// restartElsewhere drains the server, and starts it as a host of another name.
func restartElsewhere(t *testing.T, s *harness.Souk) {
	t.Helper()
	s.Stop(t)
	file := filepath.Join(filepath.Dir(s.Data), "config.yaml")
	config, err := os.ReadFile(file)
	if err == nil {
		err = os.WriteFile(file, bytes.Replace(config, []byte("invoker: {"), []byte("invoker: {host: elsewhere, "), 1), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	s.Start(t)
	if err := os.WriteFile(file, config, 0o600); err != nil {
		t.Fatal(err)
	}
}

const asksAround = `
import socket
from concurrent.futures import ThreadPoolExecutor
def call():
    try:
        return ctx.call_tool("notes.echo", {}) and "ok"
    except ctx.ToolError as error:
        return error.reason
def stray():
    try:
        socket.gethostbyname("stray.example.test")
    except OSError:
        pass
print("before", flush=True)
stray()
calls = [call() for _ in range(3)]
wall, monotonic = time.time(), time.monotonic()
answers = list(ThreadPoolExecutor().map(ctx.ask, ["a", "b"]))
unseen = (time.time() - wall) - (time.monotonic() - monotonic)
answers.append(ctx.ask("c"))
stray()
calls += [call() for _ in range(3)]
print("after", flush=True)
result = {"said": " ".join(answers + calls), "unseen": unseen}
`

func TestAWaitingRunIsSuspendedAndGoesOnElsewhere(t *testing.T) {
	s := withProbe(t)
	defer s.Stop(t) // The next test gets a host of the usual name.
	const timeout, tokenSlack = 8 * time.Second, 5 * time.Second
	harness.Invoke(t, s.Client, "probe", python("")) // The next has little time, and must not spend it on a cold image.
	patient := startWith(t, s, "probe", python(`result = [ctx.ask(1), ctx.call_tool("notes.echo", {}) and "called"]`), timeout)
	awaitWaits(t, s, patient, 1, false)
	tokenExpired := time.After(timeout + tokenSlack)

	id := startWith(t, s, "probe", python(asksAround), 0)
	awaitWaits(t, s, id, 2, true)
	awaitIdle(t, s)
	suspended := time.Now()
	echoAnswer(t, s, id, awaitWaits(t, s, id, 2, true)[0])
	harness.Eventually(t, time.Minute, func() error {
		if len(audit(t, s, id).Attempts) < 2 {
			return errors.New("the run was not resumed")
		}
		return nil
	})
	away := time.Since(suspended)

	restartElsewhere(t, s) // The drain suspends it again.
	echoAnswer(t, s, id, awaitWaits(t, s, id, 1, true)[0])
	harness.Eventually(t, time.Minute, func() error {
		if last := awaitWaits(t, s, id, 1, false)[0]; string(last.Question) != `"c"` {
			return fmt.Errorf("it asks %s", last.Question)
		}
		return nil
	})
	echoAnswer(t, s, id, awaitWaits(t, s, id, 1, false)[0])

	ended := wait(t, s, id)
	got := harness.Result[struct {
		Said   string
		Unseen float64
	}](t, ended)
	if got.Said != "a b c ok ok ok ok ok budget_exhausted" || ended.Stdout != "before\nafter\n" {
		t.Errorf("got %+v, and the output %q", got, ended.Stdout)
	}
	if got.Unseen < 0.1 {
		t.Errorf("the guest's wall clock ran %f s ahead of its monotonic one, though it was away for over %s", got.Unseen, away)
	}
	record := audit(t, s, id)
	if n := len(record.Attempts); n < 3 || record.Attempts[0].Host == "elsewhere" || record.Attempts[n-1].Host != "elsewhere" {
		t.Errorf("the attempts are %+v", record.Attempts)
	}
	if denials := record.EgressDenials; record.Verdict != souk.VerdictSuspicious || len(denials) != 1 || denials[0].Count != 2 || record.Usage.ToolCalls != 5 {
		t.Errorf("the record is %+v", record)
	}
	if logs := s.CLI(t, "logs", id).Stdout; logs != "before\nafter\n" {
		t.Errorf("the log is %q", logs)
	}

	replay, err := s.Replay(harness.Context(t), id)
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(replay.Result), got.Said) {
		t.Errorf("the replay gave %+v", replay)
	}

	<-tokenExpired
	echoAnswer(t, s, patient, awaitWaits(t, s, patient, 1, true)[0])
	said := fmt.Sprint(harness.Result[[]any](t, wait(t, s, patient)))
	record = audit(t, s, patient)
	free := -time.Duration(record.Usage.DurationMS) * time.Millisecond
	for _, attempt := range record.Attempts {
		free += attempt.EndedAt.Sub(attempt.StartedAt)
	}
	// A slow host can make it use 5 s, but not without adding as much to its attempts.
	if used := record.Usage; said != "[1 called]" || used.DurationMS >= 5000 && free < 3*time.Second {
		t.Errorf("a run that waited for 5 s on its host, and for longer than its timeout, gave %s and used %+v", said, used)
	}
}

// asksAndSpins needs no thread, which would take most of a second to ask beside a busy one.
const asksAndSpins = `
import socket
host, port = os.environ["SOUK_BROKER_URL"].removeprefix("http://").split(":")
broker = socket.socket()
broker.connect((host.encode(), int(port)))
broker.sendall(b'POST /ask HTTP/1.0\r\nAuthorization: Bearer %b\r\nContent-Length: 14\r\n\r\n{"question":1}' % os.environb[b"SOUK_RUN_TOKEN"])
while True: pass`

func TestComputingBesideAWaitIsNotFree(t *testing.T) {
	s := withProbe(t)
	probe[any](t, s, "pass") // The next must not spend its second on a cold image.
	// Were it free, it would compute for five seconds and be suspended. On a busy host, it may be suspended within its one.
	id := startWith(t, s, "probe", python(asksAndSpins), time.Second)
	harness.Eventually(t, 2*time.Minute, func() error {
		run, err := s.Run(t.Context(), id)
		if err != nil || run.Status != souk.StatusTimedOut && (run.Waiting == nil || !run.Waiting.Suspended) {
			return fmt.Errorf("got %+v, %w", run, err)
		}
		return nil
	})
	s.CLI(t, "cancel", id)
	wait(t, s, id)
	if used := audit(t, s, id).Usage; used.CPUMS > testenv.Patience(2500*time.Millisecond).Milliseconds() {
		t.Errorf("with a timeout of a second, it used %+v", used)
	}
}
