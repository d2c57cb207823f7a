package souktest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	souk "github.com/soukhq/souk/sdk/go"
	"github.com/soukhq/souk/sdk/go/souktest"
)

func TestAFunctionsEventsAreStreamed(t *testing.T) {
	gateway, read := souktest.NewGateway(), make(chan struct{}, 3)
	defer gateway.Close()
	souktest.Handle(gateway, "chat", func(ctx context.Context, _ any) (string, error) {
		err := souktest.Emit(ctx, "a")
		<-read
		return "done", errors.Join(err, souktest.Emit(ctx, "b"))
	})
	got, labels := "", map[string]string{"order": "7"}
	for event, err := range gateway.Client().Stream(t.Context(), "chat", nil, &souk.InvokeOptions{Metadata: labels}) {
		if read <- struct{}{}; event.Run != nil {
			event.Data = event.Run.Result
		}
		got += fmt.Sprintln(event.RunID, event.ID, event.Type, string(event.Data), err)
	}
	for _, order := range []string{"7", "8"} {
		for run := range gateway.Client().Runs(t.Context(), &souk.RunFilter{Metadata: map[string]string{"order": order}}) {
			got += run.ID
		}
	}
	if want := "run_1 1 output \"a\" <nil>\nrun_1 2 output \"b\" <nil>\nrun_1 3 end \"done\" <nil>\nrun_1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
