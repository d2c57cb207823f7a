package forensics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// captureWait lets an operator open a run the moment that it has ended.
	captureWait = 25 * time.Second
	// pollWait is how long a host holds a request for output, and hostTimeout how long it has beyond that.
	pollWait, hostTimeout = 10 * time.Second, 10 * time.Second
	// maxCommandBytes leaves room in the one frame that carries a command to a guest.
	maxCommandBytes = 8 << 10
)

// Inspect logs a use of a run's evidence, and then has a host begin it.
func (s *Service) Inspect(ctx context.Context, by records.Actor, r *records.Run, request souk.InspectRequest) (*souk.Inspection, error) {
	if err := checkRequest(request); err != nil {
		return nil, err
	}
	order, err := s.prepare(ctx, r, request)
	if err != nil {
		return nil, err
	}
	hosts := s.hostsFor(order.Offer)
	if len(hosts) == 0 {
		return nil, problem.New(souk.CodeUnavailable, "no live host can restore the machine of %s, which needs %s", r.ID, order.Offer.Needs)
	}
	inspection := &souk.Inspection{Run: r.ID, Kind: request.Kind, Command: request.Command, Account: by.Account, Key: by.Key, Host: hosts[0]}
	if err := s.Store.Inspections.Add(ctx, inspection); err != nil {
		return nil, err
	}
	order.ID = inspection.ID
	for _, host := range hosts {
		if host != inspection.Host {
			if err := s.Store.Inspections.Move(ctx, inspection.ID, host); err != nil {
				return nil, err
			}
			inspection.Host = host
		}
		if _, err = tell(ctx, s, wire.InspectionStarts, host, order); err == nil {
			return inspection, nil
		}
	}
	return nil, problem.New(souk.CodeUnavailable, "no host took the inspection: %v", err)
}

func checkRequest(r souk.InspectRequest) error {
	command := strings.Join(r.Command, " ")
	switch {
	case r.Kind != souk.InspectExec && r.Kind != souk.InspectReplay:
		return problem.New(souk.CodeInvalidRequest, "kind must be %q or %q", souk.InspectExec, souk.InspectReplay)
	case r.Kind == souk.InspectReplay && (len(r.Command) > 0 || r.Stdin):
		return problem.New(souk.CodeInvalidRequest, "a replay takes no command and no standard input")
	case r.Kind == souk.InspectExec && (len(r.Command) == 0 || r.Command[0] == "" || strings.Contains(command, "\x00")):
		return problem.New(souk.CodeInvalidRequest, "command must name a program, and hold no NUL")
	case len(command) > maxCommandBytes:
		return problem.New(souk.CodeTooLarge, "a command may have %d bytes: send a longer script on standard input", maxCommandBytes)
	}
	return nil
}

// prepare gathers all that the host needs but the parts that it fetches.
func (s *Service) prepare(ctx context.Context, r *records.Run, request souk.InspectRequest) (order wire.Inspection, err error) {
	evidence, err := s.await(ctx, r, request.Kind == souk.InspectExec)
	if err != nil {
		return order, err
	}
	order = wire.Inspection{Kind: request.Kind, Command: request.Command, Stdin: request.Stdin, MachineBytes: evidence.MachineBytes}
	if order.Offer, err = s.offerOf(ctx, r); err != nil {
		return order, err
	}
	if order.Key, err = s.recordingKey(ctx, r); err != nil {
		return order, err
	}
	if request.Kind == souk.InspectExec {
		if order.Offer.Input = nil; r.LeftMachine() {
			order.MachineKey, err = s.suspensionKey(ctx, r, order.Key)
		}
		return order, err
	}
	if r.Terms.Turn != nil {
		return order, problem.New(souk.CodeWrongState, "%s is a turn of a session, and cannot be replayed: the machine that it began with is not kept", r.ID)
	}
	if stoppedFromOutside(r.Status) {
		ran := r.EndedAt.Sub(r.StartedAt)
		if r.Outcome.Waits > 0 && r.Outcome.Usage.DurationMS > 0 { // A replay does not wait.
			ran = time.Duration(r.Outcome.Usage.DurationMS) * time.Millisecond
		}
		order.Stop = &wire.ReplayStop{After: 2*ran + 5*time.Second, Status: r.Status}
	}
	order.Seed, err = s.Store.Forensics.RecordedSeed(ctx, r.ID)
	return order, err
}

func (s *Service) recordingKey(ctx context.Context, r *records.Run) (wire.RecordingKey, error) {
	key, err := s.Store.Secrets.Get(ctx, records.RecordingKeyName(r.ID))
	if err != nil {
		return nil, err
	}
	return s.Vault.Open(key)
}

// offerOf rebuilds the offer that a run's host took.
func (s *Service) offerOf(ctx context.Context, r *records.Run) (wire.Offer, error) {
	version, err := s.Store.Versions.Get(ctx, r.Listing, r.Version)
	if err != nil {
		return wire.Offer{}, err
	}
	snapshots, err := s.Store.Versions.Snapshots(ctx, version)
	if err != nil {
		return wire.Offer{}, err
	}
	restored := slices.IndexFunc(snapshots, func(s records.Snapshot) bool { return s.Digest == r.Snapshot })
	if restored < 0 {
		return wire.Offer{}, problem.New(souk.CodeWrongState, "the host of %s named a snapshot that is not its version's", r.ID)
	}
	offer, err := s.Store.Content.Offer(ctx, r, version)
	offer.SnapshotDigest, offer.Needs = r.Snapshot, snapshots[restored].Needs
	return offer, err
}

func stoppedFromOutside(status run.Status) bool {
	return status == run.Cancelled || status == run.Revoked || status == run.Lost
}

// await returns evidence that can be used, or a problem that says why it cannot.
func (s *Service) await(ctx context.Context, r *records.Run, needsMachine bool) (evidence *records.Evidence, err error) {
	patience, cancel := context.WithTimeout(ctx, captureWait)
	defer cancel()
	err = s.Hub.Until(patience, r.ID, watch.AnyProgress, func() (bool, error) {
		evidence, err = s.Find(ctx, r)
		return err == nil && (!needsMachine || evidence.State != souk.EvidenceCapturing), err
	})
	switch {
	case err != nil:
		return nil, err
	case !evidence.Held():
		return nil, problem.New(souk.CodeWrongState, "the evidence of %s was %s: %s", r.ID, evidence.State, evidence.Reason)
	case needsMachine && evidence.State == souk.EvidenceCapturing:
		return nil, problem.New(souk.CodeUnavailable, "%s has yet to deliver the machine of %s", cmp.Or(r.Host, "a gateway"), r.ID)
	case needsMachine && evidence.State == souk.EvidencePartial:
		return nil, problem.New(souk.CodeWrongState, "the machine of %s was not kept: %s. The run can still be replayed", r.ID, evidence.Reason)
	}
	return evidence, nil
}

// hostsFor lists the hosts that can restore a snapshot: first those with room, and among them those that hold it.
func (s *Service) hostsFor(offer wire.Offer) []string {
	hosts := slices.DeleteFunc(s.Fleet.Hosts(), func(h placement.Host) bool {
		return h.Draining || h.Identity.CanRestore(offer.Needs) != nil
	})
	cost := func(h placement.Host) (cost int) {
		if !h.Capacity.Fits(int(offer.Manifest.Limits.Memory >> 20)) {
			cost += 2
		}
		if !slices.Contains(h.Images, offer.SnapshotDigest) {
			cost++
		}
		return cost
	}
	slices.SortStableFunc(hosts, func(a, b placement.Host) int { return cmp.Compare(cost(a), cost(b)) })
	return records.Each(hosts, func(h placement.Host) string { return h.Name })
}

// tell makes a call about an inspection, and gives every failure as a problem.
func tell[Request any](ctx context.Context, s *Service, call wire.Call[Request, wire.InspectionReply], host string, request Request) (wire.InspectionReply, error) {
	ctx, cancel := context.WithTimeout(ctx, pollWait+hostTimeout)
	defer cancel()
	reply, err := bus.Request(ctx, s.Bus, call, host, request)
	remote, answered := errors.AsType[*bus.RemoteError](err)
	switch {
	case answered:
		err = problem.New(souk.CodeInvalidRequest, "%v", remote)
	case err != nil:
		err = problem.New(souk.CodeUnavailable, "the host %s does not answer", host)
	case reply.Refusal != "":
		err = problem.New(souk.CodeWrongState, "on %s, %s", host, reply.Refusal)
	case reply.Busy:
		err = problem.New(souk.CodeAtCapacity, "the command has yet to read its earlier input")
	}
	return reply, err
}

// Input passes on a piece of a command's standard input.
func (s *Service) Input(ctx context.Context, to *souk.Inspection, input souk.InspectionInput) error {
	_, err := tell(ctx, s, wire.InspectionInputs, to.Host, wire.InspectionInput{ID: to.ID, Offset: input.Offset, Data: input.Data, End: input.End})
	return err
}

// Output waits, while patience lasts, for more of an inspection's output or for its end.
func (s *Service) Output(ctx, patience context.Context, from *souk.Inspection, after int64) (wire.InspectionOutput, error) {
	for {
		wait := pollWait
		if deadline, ok := patience.Deadline(); ok {
			wait = min(wait, time.Until(deadline))
		}
		reply, err := tell(ctx, s, wire.InspectionOutputs, from.Host, wire.InspectionPoll{ID: from.ID, After: after, Wait: wait})
		output := reply.Output
		if err == nil && output.Replay != nil {
			if err = s.compare(ctx, from.Run, output.Replay, reply.Artifacts); err != nil {
				err = fmt.Errorf("compare a replay with its run: %w", err)
			}
		}
		if err != nil || output.Done || len(output.Items) > 0 || patience.Err() != nil {
			return output, err
		}
	}
}

// End destroys an inspection's VM.
func (s *Service) End(ctx context.Context, inspection *souk.Inspection) error {
	_, err := tell(ctx, s, wire.InspectionEnds, inspection.Host, wire.InspectionPoll{ID: inspection.ID})
	return err
}
