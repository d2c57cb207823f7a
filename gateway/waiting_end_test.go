package gateway_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/internal/wire/parcel"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// suspendAs stores a machine of these objects, named as a host names them. The first is its head.
func (s *stint) suspendAs(soFar wire.Finish, objects ...string) {
	machine := wire.StoredMachine{Machine: run.Machine{Digest: digestOf(objects[0])}}
	for _, data := range objects {
		name := strings.TrimPrefix(digestOf(data), "sha256:")
		machine.Objects = append(machine.Objects, name)
		equal(s.t, "the refusal of an object", s.object(wire.MachinePuts, name, data).Refusal, "")
	}
	s.ask("1", "Well?")
	equal(s.t, "the rejection of a suspension", s.send(wire.Event{Suspend: &wire.Suspension{Machine: machine, Waits: []string{"1"}, SoFar: soFar}}).Rejected, "")
	s.forget()
}

func TestASuspiciousRunThatEndsSuspendedLeavesItsMachine(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Lease, w.settings.Forensics.MaxSizePerListing = 3*time.Second, 3*manifests.MiB
	m, host := w.lyingDown("")
	orders := make(chan wire.Inspection, 4)
	t.Cleanup(must(bus.Handle(host.conn, wire.InspectionStarts, host.name, func(_ context.Context, _ string, order wire.Inspection) (wire.InspectionReply, error) {
		orders <- order
		return wire.InspectionReply{}, nil
	})).Close)
	large := strings.Repeat("m", wire.MachinePartBytes)
	abandon := func(options *souk.InvokeOptions, objects ...string) (*stint, souk.EvidenceState) {
		s := host.start(m.tenant, "acme/agent", options)
		s.send(wire.Event{Start: &wire.Start{Seed: wire.Sealed("seed")}})
		s.send(wire.Event{Denial: &run.Denial{Host: "drop.test", Count: 1}})
		s.suspendAs(wire.Finish{}, objects...)
		must(m.tenant.Cancel(ctx, s.ID))
		testenv.Eventually(t, "it is filed", func() bool { return must(m.operator.Evidence(ctx, s.ID)).State != souk.EvidenceCapturing })
		return s, must(m.operator.Evidence(ctx, s.ID)).State
	}

	for _, options := range []*souk.InvokeOptions{{Session: "chat"}, nil} {
		s, state := abandon(options, "head", large, "pack")
		equal(t, "its state", state, souk.EvidenceKept)
		m.operator.call("POST /v1/runs/"+s.ID+"/inspections", `{"kind": "exec", "command": ["ls"]}`).want(t, 201, "")
		order := nextFrom(t, orders)
		equal(t, "its key", string(order.MachineKey), string(s.grant.MachineKey))
		kept := &parcel.Reader{Key: order.Key, Size: order.MachineBytes, Fetch: func(n int64) (wire.Sealed, error) {
			return bus.Download(ctx, patience, host.conn, wire.MachineDownloads, host.name, wire.PartRequest{Run: s.ID, Inspection: order.ID, N: n})
		}}
		must(io.CopyN(io.Discard, kept, int64(len(suspended.StreamFormat))))
		file := must(os.Create(filepath.Join(t.TempDir(), "stream")))
		t.Cleanup(func() { check(file.Close()) })
		equal(t, "the machine", must(suspended.ReadStream(kept, file)).Machine, run.Machine{Digest: digestOf("head"), Bytes: int64(len(large) + 8)})
		if options == nil {
			m.operator.call("POST /v1/runs/"+s.ID+"/inspections", `{"kind": "replay"}`).want(t, 201, "")
			equal(t, "a replay starts from the input", strings.Contains(string(nextFrom(t, orders).Offer.Input), "rent"), true)
		}
	}
	_, state := abandon(nil, "head", large)
	equal(t, "past the quota", state, souk.EvidencePartial)
	w.awaitNoObjects()
}

func TestATurnThatEndsSuspendedCountsInItsSessionsHistory(t *testing.T) {
	m, host := newWorld(t).lyingDown("")
	chat := &souk.InvokeOptions{Session: "chat"}
	s := host.start(m.tenant, "acme/agent", chat)
	s.suspendAs(wire.Finish{Turn: &wire.TurnEnd{Kept: wire.Kept{History: wire.Sealed("refunded 500")}}}, "head")
	must(m.tenant.Cancel(t.Context(), s.ID))
	m.tenant.call("PUT /v1/policy", `{"hosts_after_private": "deny"}`).want(t, 200, "")
	next := host.start(m.tenant, "acme/agent", chat)
	equal(t, "the next turn's history", string(next.Turn.History), "refunded 500")
	equal(t, "its policy, though its version has no scope", next.grant.Oversight.HostsAfterPrivate, run.Forbid)
}

func TestAHostThatComesBackCannotActOnAnApproval(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.Lease = 3 * time.Second
	m, host := w.lyingDown("scopes: [invoices:read]")
	must(m.tenant.SetSecret(ctx, "invoices:read", "the-tenants-key"))
	s := host.start(m.tenant, "acme/agent", nil)
	credential := func() bool {
		reply, _ := bus.Request(ctx, host.conn, wire.Credentials, host.name, wire.CredentialRequest{Run: s.ID, Epoch: s.Epoch, Scope: "invoices:read"})
		return reply.Found
	}
	equal(t, "a credential, while it is live", credential(), true)
	must(m.tenant.ApproveCall(ctx, s.wait("1", payment("eve")).ID, nil))
	equal(t, "the approval is in hand", nextFrom(t, host.ends).Outcome.Refusal, "")
	host.kill()
	equal(t, "the run", m.tenant.wait(s.ID).Status, souk.StatusLost)

	// A host applies a lease's orders before the lease itself.
	lease := must(bus.Request(ctx, host.conn, wire.Heartbeats, host.name, wire.Heartbeat{Identity: qemu, Runs: []string{s.ID}, Epochs: map[string]int64{s.ID: s.Epoch}}))
	equal(t, "its new lease", fmt.Sprint(len(lease.Stop), lease.Stop[0].Run, lease.Stop[0].Status), fmt.Sprint(1, s.ID, run.Lost))
	equal(t, "the wait, asked after", s.wait("1", nil).Outcome.Refusal, run.WaitAbandoned)
	equal(t, "a credential", credential(), false)
	s.send(wire.Event{Suspend: &wire.Suspension{Machine: wire.StoredMachine{Machine: run.Machine{Digest: digestOf("late")}}}})
	equal(t, "the run, after a late suspension", must(m.tenant.Run(ctx, s.ID)).Status, souk.StatusLost)
}
