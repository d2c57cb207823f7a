package gateway_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

func (s *stint) handBack() {
	s.send(wire.Event{Suspend: &wire.Suspension{Machine: wire.StoredMachine{Machine: *s.Machine}, HandsBack: s.name}})
	s.forget()
}

func TestARunThatIsHandedBackGoesToAnotherHost(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, a := w.lyingDown("")
	s := a.start(m.tenant, "acme/agent", nil)
	s.ask("1", "Well?")
	s.suspend("1")
	b := w.puppet("host-b", qemu)
	must(m.tenant.Answer(ctx, s.ID, "", 1))
	next := func() (s *stint) {
		for {
			select {
			case offer := <-a.offers:
				s = a.claim(offer)
			case offer := <-b.offers:
				s = b.claim(offer)
			case <-time.After(patience):
				t.Fatal("the run was not offered")
			}
			if s.grant.Granted {
				return s
			}
			s.forget() // Both were offered it.
		}
	}

	first := next()
	first.handBack()
	second := next()
	equal(t, "the same host has it again", second.name == first.name, false)

	// This one never heard the answer to its claim.
	second.seq = wire.RecoverySeq - 1
	second.handBack()
	third := next()
	equal(t, "where its events go on", third.seq, first.seq)

	// Its host made an earlier claim, in vain, and the hand-back for that comes late.
	late := *third
	late.seq = wire.RecoverySeq - 1
	stale := wire.Suspension{Machine: wire.StoredMachine{Machine: *late.Machine}, HandsBack: "earlier"}
	equal(t, "the late hand-back is rejected", late.send(wire.Event{Suspend: &stale}).Rejected != "", true)
	third.finish(run.Succeeded)

	record := m.tenant.proven(m.tenant.wait(s.ID).ID)
	equal(t, "its end", fmt.Sprint(record.Status, " ", record.Incomplete), "succeeded false")
	// Without a rest, an outage of minutes would use up its attempts.
	equal(t, "it rested once both had failed", record.Attempts[3].StartedAt.Sub(record.Attempts[2].EndedAt) >= time.Second, true)
}
