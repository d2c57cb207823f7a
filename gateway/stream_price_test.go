package gateway_test

import (
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestACallerThatCutsAStreamShortPaysItsPrice(t *testing.T) {
	m, host := newWorld(t).lyingDown("price: 1")
	cancelBy := func(n *node) func(*stint) {
		return func(s *stint) {
			go func() { _, _ = n.Cancel(t.Context(), s.ID) }() // It waits for the end.
			s.finish(s.stopOf().Status)
		}
	}
	as := func(status run.Status) func(*stint) { return func(s *stint) { s.finish(status) } }
	whileSuspended := func(s *stint) {
		s.ask("q", "More?")
		s.suspend("q")
		must(m.tenant.Cancel(t.Context(), s.ID))
	}
	var total souk.Micros
	for name, c := range map[string]struct {
		options *souk.InvokeOptions
		emits   []string
		end     func(*stint)
		want    souk.Micros
	}{
		"cancelled":                 {nil, []string{"1"}, cancelBy(m.tenant), 1_000_000},
		"cancelled where it lies":   {nil, []string{"1"}, whileSuspended, 1_000_000},
		"the caller's timeout":      {&souk.InvokeOptions{Timeout: 5 * time.Second}, []string{"1"}, as(run.TimedOut), 1_000_000},
		"cancelled before it emits": {nil, nil, cancelBy(m.tenant), 0},
		"cancelled by the operator": {nil, []string{"1"}, cancelBy(m.operator), 0},
		"the listing's timeout":     {nil, []string{"1"}, as(run.TimedOut), 0},
		"failed":                    {nil, []string{"1"}, as(run.Failed), 0},
	} {
		s := host.start(m.tenant, "acme/agent", c.options)
		for _, event := range emitted(c.emits...) {
			s.send(event)
		}
		c.end(s)
		equal(t, name, m.tenant.wait(s.ID).Charge.Amount, c.want)
		total += c.want
	}
	equal(t, "the publisher's payout", must(m.publisher.Statement(t.Context(), nil)).Total.Payout, total)
}

func TestAChildThatIsCutShortCostsNothingUnlessItsTenantsRunEndedIt(t *testing.T) {
	m, host := newWorld(t).grove("spend: 5", "price: 1")
	cancelBy := func(n *node) func(*stint) {
		return func(root *stint) {
			root.suspend("1")
			go func() { _, _ = n.Cancel(t.Context(), root.ID) }()
		}
	}
	for _, c := range []struct {
		name string
		end  func(*stint)
		want souk.Micros
	}{
		{"cancelled", cancelBy(m.tenant), 1_000_000},
		{"failed", func(root *stint) { root.finish(run.Failed) }, 1_000_000},
		{"cancelled by the operator", cancelBy(m.operator), 0},
		{"lost", func(root *stint) { root.finish(run.Lost) }, 0},
		{"revoked", func(root *stint) {
			root.suspend("1")
			go func() { _, _ = m.operator.Revoke(t.Context(), souk.RevokeRequest{Listing: "acme/agent"}) }()
		}, 0},
	} {
		root := host.start(m.tenant, "acme/agent", nil)
		child := root.child("1")
		child.send(emitted("1")[0])
		c.end(root)
		child.finish(child.stopOf().Status)
		equal(t, "the charge when its parent is "+c.name, m.tenant.wait(child.ID).Charge.Amount, c.want)
	}
}
