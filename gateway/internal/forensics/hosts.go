package forensics

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// The calls in this file come from invokers. The bus vouches for each one's host name.

// hosted reports whether a host has evidence to give of a run. It fails while the run's end has yet to be stored.
func (s *Service) hosted(ctx context.Context, attempt run.Attempt, id string) (bool, error) {
	r, err := s.Store.Runs.Get(ctx, id)
	switch {
	case errors.Is(err, records.ErrNotFound), err == nil && r.Attempt != attempt:
		return false, nil
	case err != nil:
		return false, err
	case !r.Status.Done():
		return false, errors.New("the run's end is not stored yet")
	}
	if _, err = s.Store.Forensics.Evidence(ctx, id); errors.Is(err, records.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Room says how large the machine of a host's run may be.
func (s *Service) Room(ctx context.Context, host string, request wire.RoomRequest) (wire.Room, error) {
	if wanted, err := s.hosted(ctx, run.Attempt{Host: host, Epoch: request.Epoch}, request.Run); !wanted {
		return wire.Room{}, err
	}
	room, err := s.Store.Forensics.EvidenceRoom(ctx, request.Run, s.Quota)
	if err == nil && room == 0 {
		_, err = s.Store.Forensics.GiveUpMachine(ctx, request.Run, "it is larger than the room left in the quota", s.Quota)
		s.Log.Warn("a suspicious run is not kept: a quota of evidence is full", "run", request.Run)
	}
	return wire.Room{Bytes: room}, err
}

// Upload stores a part of a run's machine, within the size that the first part reserved.
func (s *Service) Upload(ctx context.Context, host string, part wire.MachinePart) (wire.MachineAck, error) {
	refused := wire.MachineAck{Refused: true}
	if wanted, err := s.hosted(ctx, run.Attempt{Host: host, Epoch: part.Epoch}, part.Run); !wanted {
		return refused, err
	}
	defer s.Hub.Announce(ctx, part.Run, false)
	if part.Failure != "" {
		_, err := s.Store.Forensics.GiveUpMachine(ctx, part.Run, fmt.Sprintf("%.500s", part.Failure), s.Quota)
		return wire.MachineAck{}, err
	}
	last := (part.Size - 1) / wire.MachinePartBytes
	if part.Size <= 0 || part.N < 0 || part.N > last || int64(len(part.Data)) != min(wire.MachinePartBytes, part.Size-part.N*wire.MachinePartBytes) {
		return refused, nil
	}
	return s.filePart(ctx, part)
}

func (s *Service) filePart(ctx context.Context, part wire.MachinePart) (wire.MachineAck, error) {
	refused := wire.MachineAck{Refused: true}
	evidence, err := s.Store.Forensics.ReserveMachine(ctx, part.Run, part.Size, s.Quota)
	if err != nil || evidence.MachineBytes != part.Size {
		return refused, err
	}
	if err := blob.PutBytes(ctx, s.Blobs, partKey(part.Run, part.N), part.Data); err != nil {
		return wire.MachineAck{}, err
	}
	if (part.N+1)*wire.MachinePartBytes >= part.Size {
		evidence, err = s.Store.Forensics.KeepMachine(ctx, part.Run)
	} else {
		evidence, err = s.Store.Forensics.Evidence(ctx, part.Run)
	}
	if errors.Is(err, records.ErrNotFound) || err == nil && !evidence.Held() { // It or its run was erased while this part was being written.
		return refused, s.deleteMachine(ctx, part.Run)
	}
	return wire.MachineAck{}, err
}

// inspecting fails unless a host was lately asked to inspect a run.
func (s *Service) inspecting(ctx context.Context, host string, request wire.PartRequest) error {
	inspection, err := s.Store.Inspections.Get(ctx, request.Run, request.Inspection)
	if errors.Is(err, records.ErrNotFound) || err == nil && (inspection.Host != host || time.Since(inspection.CreatedAt) > wire.MaxInspection) {
		s.Log.Warn("refused a host a run's data", "host", host, "run", request.Run)
		return fmt.Errorf("%s has no inspection of %q", host, request.Run)
	}
	return err
}

// Download hands a part of a machine to the host that is to open it.
func (s *Service) Download(ctx context.Context, host string, request wire.PartRequest) (wire.Sealed, error) {
	if err := s.inspecting(ctx, host, request); err != nil {
		return nil, err
	}
	return blob.GetBytes(ctx, s.Blobs, partKey(request.Run, request.N), wire.MachinePartBytes)
}

// Recording hands a run's events to the host that is to replay it.
func (s *Service) Recording(ctx context.Context, host string, request wire.PartRequest) ([]wire.Event, error) {
	if err := s.inspecting(ctx, host, request); err != nil {
		return nil, err
	}
	return s.Store.Forensics.Recording(ctx, request.Run, request.N)
}

// InputFile hands a part of a run's input files to the host that runs it, or replays it.
func (s *Service) InputFile(ctx context.Context, host string, request wire.PartRequest) (run.File, error) {
	r, err := s.Store.Runs.Get(ctx, request.Run)
	if err == nil && !r.Live(host, request.Epoch) {
		err = s.inspecting(ctx, host, request)
	}
	if err != nil {
		return run.File{}, err
	}
	return s.Store.Content.InputPart(ctx, r, request.N)
}
