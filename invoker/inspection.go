package invoker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/internal/wire/parcel"
	"github.com/soukhq/souk/invoker/internal/streams"
	"github.com/soukhq/souk/manifests"
)

const (
	// abandonedAfter ends an inspection whose output nobody asks for.
	abandonedAfter = 2 * time.Minute
	// inputWait is how long a piece of input waits for the command to read the last.
	inputWait = 2 * time.Second
	// inspectors share the host as one tenant, under a name that no account can have.
	inspectors = "(inspections)"
)

var unknownInspection = wire.InspectionReply{Refusal: "the inspection is over: it was closed or abandoned, or its host has restarted"}

// An inspection is a command in a kept machine, or a replay. Its run is no run of
// the host's: it has no journal and no token, and no revocation stops it.
type inspection struct {
	*attempt
	request   wire.Inspection
	streams   *streams.Streams
	abandoned *time.Timer
	// outcome is set before streams is closed.
	outcome wire.InspectionReply
}

func (s *Server) onInspect(_ context.Context, _ string, request wire.Inspection) (wire.InspectionReply, error) {
	if request.Offer.Manifest == nil || request.Kind == wire.InspectExec && len(request.Command) == 0 {
		return wire.InspectionReply{}, errors.New("the inspection lacks a manifest or a command")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.inspections[request.ID] != nil:
		return wire.InspectionReply{}, nil
	case s.draining:
		return wire.InspectionReply{Refusal: "the host is shutting down"}, nil
	}
	ticket, refusal := s.admission.enter(inspectors, int(request.Offer.Manifest.Limits.Memory/manifests.MiB), false)
	if refusal != "" {
		return wire.InspectionReply{Refusal: "the host has no room"}, nil
	}
	i := &inspection{attempt: s.newAttempt(s.life, request.Offer), request: request, streams: streams.New()}
	i.abandoned = time.AfterFunc(abandonedAfter, i.close)
	s.inspections[request.ID] = i
	s.executing.Go(func() {
		defer s.release(ticket)
		i.serve(ticket)
	})
	return wire.InspectionReply{}, nil
}

func (i *inspection) serve(ticket *ticket) {
	defer i.tearDown()
	defer i.stop(nil)
	defer i.streams.Close()
	defer context.AfterFunc(i.ctx, i.streams.Discard)()
	var err error
	switch {
	case !i.awaitTurn(ticket):
	case i.request.Kind == wire.InspectReplay:
		err = i.replay()
	default:
		err = i.exec()
	}
	if cause := context.Cause(i.ctx); cause != nil {
		err = cause
	}
	if err != nil {
		i.outcome = wire.InspectionReply{Output: wire.InspectionOutput{Error: err.Error()}}
	}
}

// exec never serves the machine's network, which therefore refuses everything.
func (i *inspection) exec() error {
	ctx, cancel := context.WithTimeoutCause(i.ctx, wire.MaxInspection, fmt.Errorf("a kept machine stays open for at most %s", wire.MaxInspection))
	defer cancel()
	s := i.server
	machine := &parcel.Reader{Key: i.request.Key, Size: i.request.MachineBytes, Fetch: func(n int64) (wire.Sealed, error) {
		return fetch(ctx, s, wire.MachineDownloads, i.part(n))
	}}
	key := i.request.MachineKey
	if key == nil {
		key = i.request.Key
	}
	err := i.restore(ctx, func(ctx context.Context, image sandbox.Image, options sandbox.Options) (*sandbox.Sandbox, error) {
		options.TTL = wire.MaxInspection + reaperMargin
		return s.cfg.Sandboxes.Reopen(ctx, image, machine, key, options)
	})
	if err != nil {
		return fmt.Errorf("restore the kept machine: %w", err)
	}

	command := proto.Command{Args: i.request.Command, Dir: "/", Env: []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LANG=C.UTF-8", "TERM=dumb",
	}}
	if !strings.Contains(command.Args[0], "/") {
		command.Args = append([]string{"/bin/sh", "-c", `exec "$@"`, "sh"}, command.Args...) // Init searches no PATH.
	}
	var stdin io.Reader
	if i.request.Stdin {
		stdin = i.streams
	}
	ending, err := i.fork.Attach(ctx, command, stdin, guestlink.Output{Stdout: i.streams.Writer(run.Stdout), Stderr: i.streams.Writer(run.Stderr)})
	i.outcome.Output.ExitCode = new(int(ending.Code))
	return err
}

func (i *inspection) part(n int64) wire.PartRequest {
	return wire.PartRequest{Run: i.offer.ID, Inspection: i.request.ID, N: n}
}

// close ends the inspection and forgets it.
func (i *inspection) close() {
	i.stop(errors.New("the inspection was closed"))
	i.server.mu.Lock()
	defer i.server.mu.Unlock()
	i.abandoned.Stop()
	delete(i.server.inspections, i.request.ID)
}

func (s *Server) inspection(id string) *inspection {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.inspections[id]
	if i != nil {
		i.abandoned.Reset(abandonedAfter)
	}
	return i
}

func (s *Server) onInspectionInput(ctx context.Context, _ string, input wire.InspectionInput) (wire.InspectionReply, error) {
	i := s.inspection(input.ID)
	if i == nil {
		return unknownInspection, nil
	}
	ctx, cancel := context.WithTimeout(ctx, inputWait)
	defer cancel()
	taken, err := i.streams.Feed(ctx, input)
	return wire.InspectionReply{Busy: !taken}, err
}

func (s *Server) onInspectionOutput(ctx context.Context, _ string, poll wire.InspectionPoll) (wire.InspectionReply, error) {
	i := s.inspection(poll.ID)
	if i == nil {
		return unknownInspection, nil
	}
	ctx, cancel := context.WithTimeout(ctx, poll.Wait)
	defer cancel()
	var reply wire.InspectionReply
	items, done := i.streams.Next(ctx, poll.After)
	if done {
		reply = i.outcome
	}
	reply.Output.Items, reply.Output.Done = items, done
	return reply, nil
}

func (s *Server) onInspectionEnd(_ context.Context, _ string, poll wire.InspectionPoll) (wire.InspectionReply, error) {
	if i := s.inspection(poll.ID); i != nil {
		i.close()
	}
	return wire.InspectionReply{}, nil
}
