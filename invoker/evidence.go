package invoker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/internal/wire/parcel"
)

const (
	// captureAllowance is how long a frozen VM may wait for its snapshot, and take over it.
	captureAllowance = 5 * time.Minute
	// maxCaptures keeps a burst of suspicious runs from crowding out the others.
	maxCaptures = 2
	// A sealed machine lies in the spool until a gateway has it, under the second name once it is whole.
	capturingSuffix, machineSuffix = ".capturing", ".machine"
)

// suspect is a run that has ended, and whose VM is evidence.
type suspect struct {
	key wire.RecordingKey
	// unfrozen is why the VM could not be held.
	unfrozen error
}

// freeze holds the VM as it is. It takes two system calls, so the caller does not wait for it.
func (a *attempt) freeze(key wire.RecordingKey) *suspect {
	held := &suspect{key: key, unfrozen: a.fork.Freeze(time.Now().Add(captureAllowance))}
	if held.unfrozen == nil {
		a.halt()
	}
	return held
}

// keep snapshots a frozen VM once its caller has been answered, and files it in the background.
func (a *attempt) keep(held *suspect) {
	s := a.server
	ctx, cancel := context.WithTimeout(s.life, captureAllowance)
	defer cancel()
	room := a.askForRoom(ctx)
	if room == 0 {
		return
	}
	err := held.unfrozen
	if err == nil {
		err = a.capture(ctx, held.key, room)
	}
	s.reporting.Go(func() {
		if err == nil {
			s.fileMachine(journalName(a.offer))
			return
		}
		a.log.Warn("cannot keep a suspicious run's machine", "error", err)
		// Tenants read the cause, and a hypervisor's errors name this host's files.
		cause := "the snapshot failed; the host's log says why"
		for _, known := range []error{parcel.ErrTooLarge, sandbox.ErrGone} {
			if errors.Is(err, known) {
				cause = known.Error()
			}
		}
		_, _ = ask(s.life, s, wire.MachineUploads, wire.MachinePart{Run: a.offer.ID, Epoch: a.offer.Epoch, Failure: cause}, never) // The gateways also give up by themselves.
	})
}

func never(error) bool { return false }

// askForRoom spares the host the snapshots of a listing that is over its quota.
// If no gateway can say, the machine is kept, to be judged when one can.
func (a *attempt) askForRoom(ctx context.Context) int64 {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	select {
	case <-a.reported:
	case <-ctx.Done():
	}
	room, err := ask(ctx, a.server, wire.EvidenceRooms, wire.RoomRequest{Run: a.offer.ID, Epoch: a.offer.Epoch}, never)
	if err != nil {
		return roomUnasked
	}
	return room.Bytes
}

// roomUnasked bounds what one run can put in the spool while the gateways are away.
const roomUnasked = 64 << 20

func (a *attempt) capture(ctx context.Context, key wire.RecordingKey, room int64) error {
	s := a.server
	select {
	case s.captures <- struct{}{}:
		defer func() { <-s.captures }()
	case <-ctx.Done():
		return fmt.Errorf("wait for other snapshots: %w", ctx.Err())
	}
	defer a.phases.begin(a.ctx, "capture")()
	path := filepath.Join(s.cfg.SpoolDir, journalName(a.offer))
	file, err := os.OpenFile(path+capturingSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	sealed := parcel.NewWriter(file, key, room)
	if err = a.fork.Capture(ctx, sealed, key); err == nil {
		err = errors.Join(sealed.Close(), file.Sync())
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path+machineSuffix)
}

// fileMachine hands a spooled machine to the gateways. If the host stops first, its next start does.
func (s *Server) fileMachine(run string) {
	path := filepath.Join(s.cfg.SpoolDir, run+machineSuffix)
	err := s.uploadMachine(run, path)
	if err == nil {
		err = os.Remove(path)
	}
	if err != nil && s.life.Err() == nil {
		s.log.Error("cannot file a suspicious run's machine", "run", run, "error", err)
	}
}

func (s *Server) uploadMachine(run, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	buffer := make([]byte, wire.MachinePartBytes)
	offer := offerOf(run)
	for part := (wire.MachinePart{Run: offer.ID, Epoch: offer.Epoch, Size: info.Size()}); part.N*wire.MachinePartBytes < part.Size; part.N++ {
		part.Data = buffer[:min(wire.MachinePartBytes, part.Size-part.N*wire.MachinePartBytes)]
		if _, err := io.ReadFull(file, part.Data); err != nil {
			return err
		}
		if ack, err := ask(s.life, s, wire.MachineUploads, part, never); err != nil || ack.Refused {
			return err
		}
	}
	return nil
}

// resumeMachines files the machines that an earlier process left, and drops those that it had not finished.
func (s *Server) resumeMachines() error {
	entries, err := os.ReadDir(s.cfg.SpoolDir)
	for _, entry := range entries {
		if run, whole := strings.CutSuffix(entry.Name(), machineSuffix); whole {
			s.reporting.Go(func() { s.fileMachine(run) })
		} else if strings.HasSuffix(entry.Name(), capturingSuffix) {
			err = errors.Join(err, os.Remove(filepath.Join(s.cfg.SpoolDir, entry.Name())))
		}
	}
	return err
}

// fetch asks the gateways for a part of something. It rides out the loss of one, and takes a refusal as final.
func fetch[Part any](ctx context.Context, s *Server, call wire.Call[wire.PartRequest, Part], request wire.PartRequest) (Part, error) {
	ctx, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	return repeat(ctx, refused, func() (Part, error) {
		return bus.Download(ctx, callTimeout, s.cfg.Bus, call, s.cfg.Host, request)
	})
}
