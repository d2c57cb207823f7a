package agent

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestAskingStopsTheRunsClock(t *testing.T) {
	const timeout = time.Second
	broker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked, _ := io.ReadAll(r.Body)
		time.Sleep(timeout + timeout/10) // the person's time
		_, _ = w.Write([]byte(`{"answer": {"Asked": ` + string(asked) + `}}`))
	}))
	defer broker.Close()
	t.Setenv("SOUK_BROKER_URL", broker.URL)

	clock, stop := startClock(time.Now().Add(timeout))
	defer stop()
	ctx, cancel := context.WithCancel(clock)
	defer cancel()
	var answer struct{ Asked struct{ Question string } }
	if err := new(Run).Ask(ctx, "Which?", &answer); err != nil || answer.Asked.Question != "Which?" {
		t.Fatalf("got %+v, %v", answer, err)
	}
	if <-ctx.Done(); !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		t.Errorf("the run's time ended with %v", ctx.Err())
	}
}
