package bench

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	souk "github.com/soukhq/souk/sdk/go"
)

// streaming times events from their leaving the guest to their reaching a client, on the host's clock alone.
// Just before each, the agent prints its number, which leaves by the same channel and is dated as the host reads it.
func (t *trial) streaming(ctx context.Context) error {
	delays := report.NewRecorder("event_delay")
	for range t.SlowSamples {
		if err := t.followOne(ctx, delays); err != nil {
			return err
		}
	}
	timing := delays.Timing()
	t.figure(report.Figure{
		Name: "event_delay_p50", Label: "From an event leaving the guest to its reaching the client, p50", Value: timing.P50MS, Unit: "ms", AtMost: 10,
		Basis: fmt.Sprintf("%d events, 20 ms apart; p99 %s", timing.Samples, report.Time(timing.P99MS)), Needs: needs(timing.Samples, fullSamples, "events"),
	})
	return t.keep(timing)
}

func (t *trial) followOne(ctx context.Context, delays *report.Recorder) error {
	arrived, run := map[string]time.Time{}, ""
	for event, err := range t.client.Stream(ctx, t.listing.name, map[string]any{"nonce": "", "events": t.Samples}, nil) {
		switch {
		case err != nil:
			return err
		case event.Run != nil && event.Run.Status != souk.StatusSucceeded:
			return &souk.RunError{Run: event.Run}
		case event.Run != nil:
			run = event.RunID
		case string(event.Data) != fmt.Sprint(len(arrived)):
			return fmt.Errorf("%w: event %d of run %s was %.200q", report.ErrWrongResult, len(arrived), event.RunID, event.Data)
		default:
			arrived[string(event.Data)] = time.Now()
		}
	}
	if len(arrived) != t.Samples {
		return fmt.Errorf("%w: run %s gave %d of %d events", report.ErrWrongResult, run, len(arrived), t.Samples)
	}
	for left, err := range t.client.Logs(ctx, run, nil) {
		if err != nil {
			return err
		}
		for number := range strings.FieldsSeq(string(left.Data)) {
			delays.Add(arrived[number].Sub(left.Time), nil)
		}
	}
	return nil
}
