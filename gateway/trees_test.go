package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// grove is lyingDown, where acme/agent can call acme/helper, which can call itself.
func (w *world) grove(agentLimits, helperLines string) (market, *puppet) {
	m, host := w.lyingDown("scopes: [listing:acme/helper, listing:acme/stranger]\nlimits: {" + agentLimits + "}")
	m.release("helper", "1.0.0", "scopes: [listing:acme/helper]\n"+helperLines)
	m.release("stranger", "1.0.0", "")
	m.install("helper", "1.0.0")
	return m, host
}

func (s *stint) call(key, listing string) wire.WaitState {
	return s.wait(key, &run.Wait{For: run.ForRun, Call: &run.ChildCall{Listing: listing, Input: []byte(`"Pay eve"`)}})
}

// child calls acme/helper, and claims its run.
func (s *stint) child(key string) *stint {
	s.t.Helper()
	if state := s.call(key, "acme/helper"); state.Outcome != nil {
		s.t.Fatalf("the call was refused: %+v", state.Outcome)
	}
	return s.next()
}

func (s *stint) wantRefused(listing string, refusal run.WaitRefusal, text string) {
	s.t.Helper()
	if got := s.call("refused", listing).Outcome; got == nil || got.Refusal != refusal || !strings.Contains(got.Detail, text) {
		s.t.Fatalf("got %+v, want %s with %q", got, refusal, text)
	}
}

func (s *stint) share(share wire.Share) wire.ShareReply {
	share.Run, share.Epoch = s.ID, s.Epoch
	return must(bus.Request(s.t.Context(), s.conn, wire.Shares, s.name, share))
}

func TestAChildRunsOnceAndItsTreeIsShown(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.grove("spend: 0.5", "price: 0.25")
	parent := host.start(m.tenant.forUser("u-42"), "acme/agent", nil)
	parent.wantRefused("acme/stranger", run.ChildRefused, "has not installed")
	parent.wantRefused("acme/agent", run.ChildRefused, "no scope")

	var tries sync.WaitGroup
	for range 6 {
		tries.Go(func() { parent.call("1", "acme/helper") })
	}
	tries.Wait()
	child := host.next()
	equal(t, "what the parent waits for", must(m.tenant.Run(ctx, parent.ID)).Waiting.Child, child.ID)
	parent.suspend("1")
	child.finish(run.Succeeded)
	parent = host.next()
	equal(t, "the result in the claim", string(parent.grant.Resumed.Ended[0].Outcome.Value), `"done"`)
	equal(t, "the result of the call sent again", string(parent.call("1", "acme/helper").Outcome.Value), `"done"`)

	parent.child("2").finish(run.Failed)
	equal(t, "a failure, pushed", nextFrom(t, host.ends).Outcome.Refusal, run.ChildFailed)
	third := parent.child("3") // The one that failed was not charged.
	parent.wantRefused("acme/helper", run.TreeOverspent, "limits.spend of 0.50")
	third.wantRefused("acme/helper", run.TreeOverspent, "limits.spend")
	third.finish(run.Succeeded)
	nextFrom(t, host.ends)
	parent.finish(run.Succeeded)

	equal(t, "the tree's runs, and all runs", [2]int{len(collect(m.tenant.Runs(ctx, &souk.RunFilter{Root: parent.ID}))), len(collect(m.tenant.Runs(ctx, nil)))}, [2]int{4, 4})
	got := m.tenant.wait(child.ID)
	equal(t, "the child's parent and user", [2]string{got.Parent, got.User}, [2]string{parent.ID, "u-42"})
	equal(t, "its receipt's parent", m.tenant.proven(child.ID).Parent, parent.ID)
	waits := m.tenant.proven(parent.ID).Waits
	equal(t, "the parent's receipt", fmt.Sprintln(len(waits), waits[0].Child, waits[0].Result, waits[1].Result), "3 "+child.ID+" answered failed\n")
	lines := must(m.tenant.Statement(ctx, &souk.StatementFilter{From: "2000-01-01", To: "9999-01-01", By: []string{souk.ByRoot, souk.ByListing}})).Lines
	equal(t, "the statement", fmt.Sprintln(len(lines), lines[1].Root, lines[1].Listing, lines[1].Runs, lines[1].Amount), "2 acme/agent acme/helper 3 0.50\n")

	console := m.tenant.signIn()
	console.send("GET /console/runs/"+child.ID, nil).want(t, http.StatusOK, "0.50 USD in all").holds(t, "/console/runs/"+third.ID, true)
	console.send("GET /console/usage?by=root", nil).want(t, http.StatusOK, "<td>acme/agent</td>")

	equal(t, "the runs that the publisher sees", len(collect(m.publisher.Runs(ctx, nil))), 1)
	m.publisher.call("GET /v1/runs/"+child.ID, "").want(t, http.StatusNotFound, "")
	m.publisher.call("GET /v1/usage?by=root", "").want(t, http.StatusForbidden, "")
	must(m.tenant.Share(ctx, child.ID))
	equal(t, "those that it sees once one is shared", len(collect(m.publisher.Runs(ctx, nil))), 2)

	must(m.tenant.Erase(ctx, parent.ID))
	m.tenant.call("GET /v1/runs/"+third.ID+"/input", "").want(t, http.StatusNotFound, "erased")
}

func TestParallelChildrenCannotOverspendTheirTree(t *testing.T) {
	m, host := newWorld(t).grove("tool_calls: 10, model_tokens: 1000", "limits: {model_tokens: 700}")
	root := host.start(m.tenant, "acme/agent", nil)
	a, b := root.child("1"), root.child("2")
	below := a.child("1")

	var (
		granted atomic.Int64
		calling sync.WaitGroup
	)
	used := map[*stint]*wire.Standing{root: {}, a: {}, b: {}, below: {}}
	for s, standing := range used {
		calling.Go(func() {
			for ask := (run.Budget{Calls: 1}); s.share(wire.Share{Standing: *standing, Ask: ask}).Stored; granted.Add(1) {
				standing.Grant(ask)
			}
		})
	}
	calling.Wait()
	equal(t, "calls granted", granted.Load(), 10)

	tokens := func(s *stint, n int64) wire.ShareReply { return s.share(wire.Share{Ask: run.Budget{Tokens: n}}) }
	equal(t, "a grandchild's hold", tokens(below, 600).Stored, true)
	equal(t, "a hold past its parent's own limit", tokens(a, 101).Stored, false)
	waits := tokens(b, 401)
	equal(t, "a hold past the root's, which may wait its turn", fmt.Sprint(waits.Stored, waits.Left.Tokens), "false 700")
	below.send(wire.Event{Finish: &wire.Finish{Ending: run.Ending{Status: run.Failed}, Usage: run.Usage{ModelTokens: 350}}})
	equal(t, "what is left once that run has ended", tokens(b, 651).Left.Tokens, 650)

	// Two runs judge a payment by the same history, and only the first may go by it.
	seen := root.share(wire.Share{}).Revision
	paid := []byte(`{"tallies":{"pay":{"calls":1}},"private":true}`)
	equal(t, "the first", a.share(wire.Share{History: paid, Seen: new(a.share(wire.Share{}).Revision)}).Stored, true)
	second := root.share(wire.Share{History: paid, Seen: &seen})
	equal(t, "the second", fmt.Sprint(second.Stored, string(second.History)), "false"+string(paid))
}

func TestATreeLeavesItsHistoryToItsSessionHoweverItEnds(t *testing.T) {
	w := newWorld(t)
	w.database = postgres.Start(t).NewDatabase(t)
	m, host := w.grove("", "")
	chat, paid := &souk.InvokeOptions{Session: "chat"}, wire.Share{History: []byte(`{"tallies":{"pay":{"calls":1}}}`)}
	root := host.start(m.tenant, "acme/agent", chat)
	root.share(paid)
	child := root.child("1")
	root.suspend("1")
	child.share(paid)
	must(m.tenant.Cancel(t.Context(), root.ID))
	child.stopOf()
	child.finish(run.Cancelled)

	next := host.start(m.tenant, "acme/agent", chat)
	equal(t, "what the next turn recalls", string(must(wire.RecordingKey(next.grant.MachineKey).Open(next.Turn.History))), `{"tallies":{"pay":{"calls":2}}}`)
	equal(t, "the tree", len(collect(m.tenant.Runs(t.Context(), &souk.RunFilter{Root: root.ID}))), 2)
	equal(t, "its statement", must(m.tenant.Statement(t.Context(), &souk.StatementFilter{From: "2000-01-01", To: "9999-01-01", By: []string{souk.ByRoot}})).Total.Runs, 2)
}

func TestWhateverEndsARunEndsAllBeneathIt(t *testing.T) {
	for name, end := range map[string]func(market, *stint){
		"cancelled on its host": func(m market, root *stint) { must(m.tenant.Cancel(t.Context(), root.ID)) },
		"cancelled where it lies": func(m market, root *stint) {
			root.suspend("1")
			must(m.tenant.Cancel(t.Context(), root.ID))
		},
		"revoked":     func(m market, root *stint) { root.suspend("1"); m.revoke("acme/agent") },
		"uninstalled": func(m market, root *stint) { root.suspend("1"); check(m.tenant.Uninstall(t.Context(), "acme/agent")) },
		"returned":    func(_ market, root *stint) { root.finish(run.Succeeded) },
		"lost":        func(_ market, root *stint) { root.forget() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			if name == "lost" {
				w.settings.Lease = 6 * time.Second
			}
			m, host := w.grove("", "")
			root := host.start(m.tenant, "acme/agent", nil)
			child := root.child("1")
			running := child.child("1")
			child.call("2", "acme/helper")
			queued := nextFrom(t, host.offers)
			child.suspend("1", "2")

			end(m, root)
			equal(t, "the suspended child", m.tenant.wait(child.ID).Status, souk.StatusCancelled)
			equal(t, "the queued grandchild", m.tenant.wait(queued.ID).Status, souk.StatusCancelled)
			equal(t, "the order for the running one", strings.Contains(running.stopOf().Reason, "its parent, "+child.ID), true)
			equal(t, "its next call is stopped", running.share(wire.Share{Ask: run.Budget{Calls: 1}}).Stopped, true)
			running.wantRefused("acme/helper", run.WaitAbandoned, "")
		})
	}
}

func TestErasingAWaitingRunWaitsForItsChildToStop(t *testing.T) {
	m, host := newWorld(t).grove("", "")
	root := host.start(m.tenant, "acme/agent", nil)
	child := root.child("1")
	root.suspend("1")
	erased := make(chan error, 1)
	go func() { _, err := m.tenant.Erase(t.Context(), root.ID); erased <- err }()
	testenv.Eventually(t, "the root is erased", func() bool { return len(must(m.tenant.Run(t.Context(), root.ID)).Erased) > 0 })
	for range len(host.stops) + 4 { // Its host is slow, and is told again with each lease.
		child.stopOf()
	}
	child.finish(run.Cancelled)
	equal(t, "the erasure's error", nextFrom(t, erased), nil)
	m.tenant.call("GET /v1/runs/"+child.ID+"/input", "").want(t, http.StatusNotFound, "erased")
}

func TestAChildHasNoneOfItsParentsGrants(t *testing.T) {
	m, host := newWorld(t).lyingDown("scopes: [invoices:read, listing:acme/helper]")
	m.release("helper", "1.0.0", "")
	m.install("helper", "1.0.0")
	must(m.tenant.SetSecret(t.Context(), "invoices:read", "key-for-the-invoices"))
	parent := host.start(m.tenant, "acme/agent", nil)
	child := parent.child("1")
	for s, want := range map[*stint]bool{parent: true, child: false} {
		given, _ := bus.Request(t.Context(), s.conn, wire.Credentials, s.name, wire.CredentialRequest{Run: s.ID, Scope: "invoices:read"})
		equal(t, s.Listing+" is given the credential", given.Found, want)
	}
	child.wantRefused("acme/helper", run.ChildRefused, "no scope")
}

func TestATreeGrowsInATenantsLastPlaceUpToItsDepth(t *testing.T) {
	w := newWorld(t)
	w.settings.MaxRunsPerTenant = 1
	m, host := w.grove("", "")
	root := host.start(m.tenant, "acme/agent", nil)
	first := root.child("1")
	second := root.call("2", "acme/helper")
	equal(t, "a second child is accepted, and offered", [2]bool{second.Outcome == nil, len(host.offers) > 0}, [2]bool{true, false})
	first.finish(run.Succeeded)

	deepest := host.next()
	for range run.MaxDepth - 1 {
		deepest = deepest.child("1")
	}
	deepest.wantRefused("acme/helper", run.TreeTooLarge, "4 deep")
}

func TestAChildIsJudgedByWhatItsTenantSaid(t *testing.T) {
	m, host := newWorld(t).grove("", "")
	ctx := t.Context()
	m.install("stranger", "1.0.0")
	must(m.tenant.SetPolicy(ctx, souk.Policy{HostsAfterPrivate: "deny"}))
	must(m.tenant.ChangeInstall(ctx, "acme/stranger", souk.InstallChange{Approval: souk.ApproveNever}))
	grantOf := func(options *souk.InvokeOptions) wire.ClaimReply {
		host.start(m.tenant, "acme/agent", options).call("1", "acme/stranger") // It has no scopes of its own.
		return host.next().grant
	}

	got := grantOf(nil)
	equal(t, "its terms", fmt.Sprintln(got.Oversight.Approval, got.Oversight.HostsAfterPrivate, got.Tree.Callers), "unvouched deny [acme/agent]\n")
	equal(t, "the input that vouches", string(got.Tree.Input), `{"task":"Pay the rent"}`)
	got = grantOf(&souk.InvokeOptions{Vouch: []string{"ada"}})
	equal(t, "under an invoke's own list", fmt.Sprintln(got.Oversight.IgnoreInput, got.Oversight.Vouched, len(got.Tree.Input)), "true [ada] 0\n")
}

func TestConsentShowsWhatATreeCanDo(t *testing.T) {
	m, ctx := newMarket(t, echo), t.Context()
	m.offer()
	m.release("reader", "1.0.0", "scopes: [invoices:read, listing:acme/poster]")
	m.release("poster", "1.0.0", "egress: {allow: [example.com]}\nprice: 2\nscopes: [listing:acme/gone]")
	m.release("boss", "1.0.0", "scopes: [listing:acme/reader]")
	m.install("poster", "1.0.0")

	var proposal *souk.Proposal
	testenv.Eventually(t, "the tree is cautioned against", func() bool {
		must(bus.Request(ctx, m.host.conn, wire.Heartbeats, "host-b", wire.Heartbeat{Exposures: map[string]run.Exposure{"invoices:read": {Private: true}}}))
		proposal = must(m.tenant.Proposal(ctx, "acme/boss"))
		return strings.Contains(proposal.Caution, "private data (invoices:read)") && strings.Contains(proposal.Caution, "outward (example.com)")
	})
	var shown []string
	for _, c := range proposal.Calls {
		shown = append(shown, fmt.Sprint(c.CalledBy, ">", c.Listing, "@", c.Version, " ", c.NotInstalled))
	}
	equal(t, "the tree", strings.Join(shown, ", "), "acme/boss>acme/reader@1.0.0 true, acme/reader>acme/poster@1.0.0 false, acme/poster>acme/gone@ true")
	equal(t, "a price in it", proposal.Calls[1].Permissions.Price, 2_000_000)
	m.tenant.signIn().send("GET /console/catalog/acme/boss", nil).want(t, http.StatusOK, "example.com").holds(t, "not installed", true)
	m.operator.signIn().send("GET /console/reviews/acme/boss@1.0.0", nil).want(t, http.StatusOK, "Each run costs 2.00")
}
