// Package agent is the helper for Souk agents written in Go.
//
//	func main() {
//		agent.Serve(func(ctx context.Context, run *agent.Run, in Input) (Output, error) {
//			...
//		})
//	}
//
// What a program does before Serve is done once, at build time, and every run
// starts with it done, unless that reads the clock, randomness or a setting:
// then the program starts anew in each run. Outside Souk, Serve reads the input from standard input
// and prints the result.
package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"time"
)

const resultFile = "/run/out/result.json"

// Run says whose run this is. Its fields are empty outside Souk.
type Run struct {
	ID        string
	Listing   string
	Version   string
	Publisher string
	Tenant    string
	// Session names the session that the run is a turn of, if any.
	Session string
}

// task is one run, however it reached this process.
type task struct {
	Run
	deadline time.Time
	input    []byte
	// dry means that the build only checks that a fork resumes.
	dry bool
}

// Serve calls handler with the run's input, and makes what it returns the run's
// result. An error fails the run. ctx ends at the run's deadline. Serve does not return,
// but its caller's deferred calls run before the program ends. In a session it calls handler for each turn.
//
// Each run has its own values from crypto/rand and from the top-level functions
// of math/rand and math/rand/v2.
func Serve[In, Out any](handler func(ctx context.Context, run *Run, input In) (Out, error)) {
	receive := readTask
	if parks {
		// What the first use of these types builds is then in the snapshot.
		_ = json.Unmarshal([]byte("{}"), new(In))
		runtime.GC()
		receive = awaitTask
	}
	t, err := receive()
	for err == nil && !t.dry {
		if err = handle(t, handler); err != nil || t.Session == "" || !linked {
			break
		}
		t, err = awaitTask()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	if t.Session != "" && linked {
		report(err) // The session goes on from before this turn, with all that the deferred calls would close.
	}
	unwind(func() { report(err) })
}

func handle[In, Out any](t task, handler func(context.Context, *Run, In) (Out, error)) error {
	var input In
	if err := json.Unmarshal(t.input, &input); err != nil {
		return fmt.Errorf("the input does not fit the handler: %w", err)
	}
	ctx := context.Background()
	if !t.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = startClock(t.deadline)
		defer cancel()
	}
	output, err := handler(ctx, &t.Run, input)
	if err != nil {
		return err
	}
	result, err := encode(output, "result")
	if err != nil {
		return fmt.Errorf("the handler's result is not JSON: %w", err)
	}
	if t.ID == "" && !parks {
		_, err := fmt.Printf("%s\n", result)
		return err
	}
	return os.WriteFile(resultFile, result, 0o644)
}

// readTask serves a program that is started anew for its run.
func readTask() (t task, err error) {
	t.Run = Run{
		ID: os.Getenv("SOUK_RUN_ID"), Listing: os.Getenv("SOUK_LISTING"), Version: os.Getenv("SOUK_LISTING_VERSION"),
		Publisher: os.Getenv("SOUK_PUBLISHER"), Tenant: os.Getenv("SOUK_TENANT"), Session: os.Getenv("SOUK_SESSION"),
	}
	if ms, err := strconv.ParseInt(os.Getenv("SOUK_DEADLINE_MS"), 10, 64); err == nil {
		t.deadline = time.UnixMilli(ms)
	}
	if t.input, err = io.ReadAll(os.Stdin); len(t.input) == 0 {
		t.input = []byte("{}")
	}
	return t, err
}

func exit(err error) {
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}
