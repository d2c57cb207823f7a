package bus_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/wire"
)

func TestAHostKeepsToOneGatewayUntilThatFailsIt(t *testing.T) {
	connect := bustest.Start(t)
	var (
		// serving gives leases. The other gateway answers only if it is named, with failure.
		serving atomic.Value
		failure atomic.Pointer[error]
		named   atomic.Value
	)
	for _, name := range []string{"a", "b"} {
		sub, err := bus.Handle(connect(wire.GatewayInbox), wire.Heartbeats, wire.Any, func(_ context.Context, _ string, beat wire.Heartbeat) (wire.Lease, error) {
			if name == serving.Load() && (beat.Gateway == "" || beat.Gateway == name) {
				named.Store(beat.Gateway)
				return wire.Lease{Gateway: name}, nil
			} else if beat.Gateway == name {
				return wire.Lease{}, *failure.Load()
			}
			return wire.Lease{}, bus.ErrNotAsked
		})
		if err != nil {
			t.Fatal(err)
		}
		defer sub.Close()
	}
	var heart bus.Heart
	conn := connect(wire.HostInbox("host"))
	for _, step := range []struct {
		serving string
		failure error
	}{{"a", nil}, {"b", errors.New("the database is away")}, {"a", bus.ErrNotAsked}} {
		serving.Store(step.serving)
		failure.Store(&step.failure)
		testenv.Eventually(t, "the host asks only "+step.serving, func() bool {
			if lease, err := heart.Beat(t.Context(), conn, "host", func() wire.Heartbeat { return wire.Heartbeat{} }); err != nil || lease.Gateway != step.serving {
				t.Fatalf("a heartbeat got a lease from %q, with the error %v", lease.Gateway, err)
			}
			return named.Load() == step.serving
		})
	}
}
