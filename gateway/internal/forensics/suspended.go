package forensics

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/internal/wire/parcel"
	souk "github.com/soukhq/souk/sdk/go"
)

var errUnwanted = errors.New("the evidence has no place for the machine")

// fileSuspended keeps the machine of a run that ended while it was suspended, in the form that its host would have sent.
func (s *Service) fileSuspended(ctx context.Context, r *records.Run) error {
	defer s.Hub.Announce(ctx, r.ID, false)
	sizes, err := s.Store.Machines.Left(ctx, r)
	if err != nil {
		return err
	}
	key, err := s.recordingKey(ctx, r)
	if err != nil {
		return err
	}
	size := parcel.Size(suspended.StreamSize(slices.Collect(maps.Values(sizes))))
	sealed := parcel.NewWriter(&partWriter{size: size, file: func(part wire.MachinePart) (wire.MachineAck, error) {
		part.Run = r.ID
		return s.filePart(ctx, part)
	}}, key, size)
	err = suspended.WriteStream(ctx, sealed, r.Outcome.Suspension.Machine, slices.Collect(maps.Keys(sizes)), func(name string) ([]byte, error) {
		return s.Store.Machines.Read(ctx, r, name)
	})
	if err == nil {
		err = sealed.Close()
	}
	switch {
	case errors.Is(err, errUnwanted):
		return nil
	case errors.Is(err, records.ErrMachineMissing), errors.Is(err, parcel.ErrTooLarge):
		_, err = s.Store.Forensics.GiveUpMachine(ctx, r.ID, "its suspended machine was damaged", s.Quota)
	}
	return err
}

// partWriter takes each write for the next part of a machine.
type partWriter struct {
	size, next int64
	file       func(wire.MachinePart) (wire.MachineAck, error)
}

func (w *partWriter) Write(p []byte) (int, error) {
	ack, err := w.file(wire.MachinePart{Size: w.size, N: w.next, Data: p})
	if w.next++; err == nil && ack.Refused {
		err = errUnwanted
	}
	return len(p), err
}

// suspensionKey returns what a machine that fileSuspended kept is sealed under.
func (s *Service) suspensionKey(ctx context.Context, r *records.Run, recording wire.RecordingKey) ([]byte, error) {
	if r.Terms.Turn == nil {
		return recording.MachineKey()
	}
	key, err := s.Store.Sessions.Key(ctx, r)
	if errors.Is(err, records.ErrNotFound) {
		err = problem.New(souk.CodeWrongState, "the machine of %s is sealed under the key of its session, which was deleted", r.ID)
	}
	return key, err
}
