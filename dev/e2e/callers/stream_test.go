package callers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

type input = map[string]any

func TestAStreamGoesOnAcrossBrokenConnectionsAndASuspension(t *testing.T) {
	s, ctx := withActor(t), harness.Context(t)
	client, err := souk.NewClient(&souk.Config{URL: flaky(t, s.URL), Token: s.Token})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	last := int64(0)
	for event, err := range client.Stream(ctx, "actor", input{"emit": []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, "pause": 0.05, "ask": "Go on?"}, nil) {
		if err != nil || event.ID <= last {
			t.Fatalf("after %d came %+v, %v", last, event, err)
		}
		switch last = event.ID; event.Type {
		case souk.EventOutput:
			got = append(got, string(event.Data))
		case souk.EventWaiting:
			var waiting souk.Waiting
			err = json.Unmarshal(event.Data, &waiting)
			got = append(got, string(waiting.Question))
			testenv.Eventually(t, "it is suspended", func() bool {
				run, _ := s.Run(ctx, event.RunID)
				return run != nil && run.Waiting != nil && run.Waiting.Suspended
			})
			if _, answerErr := s.Answer(ctx, event.RunID, waiting.ID, "yes"); errors.Join(err, answerErr) != nil {
				t.Fatal(err, answerErr)
			}
		case souk.EventEnd:
			got = append(got, harness.Result[struct{ Answer string }](t, event.Run).Answer)
		}
	}
	if want := `0 1 2 3 4 5 6 7 8 9 "Go on?" "answered" yes`; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestGivingUpOnAStreamCancelsItsRun(t *testing.T) {
	s := withActor(t)
	ctx, cancel := context.WithCancel(harness.Context(t))
	defer cancel()
	for event, err := range s.Stream(ctx, "actor", input{"emit": []int{1}, "sleep": 600}, nil) {
		if cancel(); err == nil {
			continue
		}
		if run, waitErr := s.Wait(harness.Context(t), event.RunID); !errors.Is(err, context.Canceled) || waitErr != nil || run.Status != souk.StatusCancelled {
			t.Errorf("got %v, then %+v, %v", err, run, waitErr)
		}
		return
	}
	t.Error("the stream ended with no error")
}

func TestTheCommandLineStreams(t *testing.T) {
	s := withActor(t)
	const given = `{"emit": ["Hel", "lo", {"step": 1}, "bye"], "result": null}`
	text := s.CLI(t, "invoke", "actor", "--stream", "--input", given, "--metadata", "order=a,b=c")
	if !strings.HasPrefix(text.Stdout, "Hello\n{\"step\":1}\nbye\nRun run_") || !strings.HasSuffix(text.Stdout, "metadata: order=a,b=c\n") || text.Code != 0 {
		t.Fatalf("got %+v", text)
	}
	var found []souk.Run
	if err := json.Unmarshal([]byte(s.CLI(t, "runs", "--metadata", "order=a,b=c", "--json").Stdout), &found); err != nil || len(found) != 1 {
		t.Fatal(found, err)
	}
	var got []string
	for line := range strings.Lines(s.CLI(t, "wait", found[0].ID, "--stream", "--json").Stdout) {
		var event souk.Event
		var ended souk.Run
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatal(line, err)
		}
		if event.Type == souk.EventEnd && json.Unmarshal(event.Data, &ended) == nil {
			event.Data = ended.Result
		}
		got = append(got, fmt.Sprintf("%s %s", event.Type, event.Data))
	}
	if want := `output "Hel", output "lo", output {"step":1}, output "bye", end "bye"`; strings.Join(got, ", ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARunIsHeldToItsCallersTimeoutAndItsSchema(t *testing.T) {
	s := withActor(t)
	run, err := s.Invoke(harness.Context(t), "actor", input{"sleep": 600}, &souk.InvokeOptions{Timeout: 300 * time.Millisecond})
	if err != nil || run.Status != souk.StatusTimedOut || run.Verdict != souk.VerdictClean || !strings.Contains(run.Error, "timeout of 300ms that it was invoked with") {
		t.Errorf("got %+v, %v", run, err)
	}
	run = harness.Invoke(t, s.Client, "actor", input{"result": 7})
	if run.Status != souk.StatusFailed || run.Verdict != souk.VerdictClean || string(run.Result) != "null" || !strings.Contains(run.Error, "output_schema: at '': got number") {
		t.Errorf("got %+v", run)
	}
}
