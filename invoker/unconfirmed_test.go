package invoker

import (
	"testing"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// The gateway may have stored the claim. If its host then said nothing, the run would be given up for lost.
func TestAResumeWhoseClaimGoesUnansweredIsReported(t *testing.T) {
	f, _ := setUp(t)
	f.start()
	machine := run.Machine{Digest: "stored"}
	for i, status := range []run.Status{run.Cancelled, run.Lost} {
		f.change(func() { f.silent = true })
		f.offer("a", func(o *wire.Offer) { o.Epoch, o.Resumes, o.Machine = 1, true, &machine })
		f.await("it has left the queue", func() bool {
			f.server.mu.Lock()
			defer f.server.mu.Unlock()
			return f.server.runs["a"].dequeued.Load()
		})
		must(bus.Request(t.Context(), f.gateway, wire.Cancels, host, wire.Cancel{Run: "a", Epoch: 1, Status: status}))
		f.change(func() { f.silent = false })
		f.awaitEmpty()

		events := f.received()
		if len(events) != i+1 || events[i].Seq != wire.RecoverySeq {
			t.Fatalf("stopped as %s, it sent %+v", status, events)
		}
		if e := events[i]; status == run.Cancelled && (e.Finish == nil || e.Finish.Status != status) || status == run.Lost && (e.Suspend == nil || e.Suspend.Machine.Machine != machine || e.Suspend.HandsBack == "") {
			t.Errorf("stopped as %s, it sent %+v", status, e)
		} else if e.Finish != nil && len(e.Finish.Phases) > 0 || e.Suspend != nil && len(e.Suspend.SoFar.Phases) > 0 {
			t.Errorf("stopped as %s, it would replace the record's phases", status)
		}
	}
}

// With the gateways away, a run is paused before any of them knows of its wait.
func TestATokenOutlastsAWaitThatNoGatewayHadOpened(t *testing.T) {
	a := &attempt{server: &Server{}, waits: newWaits(), token: "long expired"}
	before := a.verify(a.token)
	a.waits.resume(nil, nil)
	if err := a.verify(a.token); before == nil || err != nil || a.verify("another") == nil {
		t.Errorf("its token gave %v, and after a resume %v", before, err)
	}
}
