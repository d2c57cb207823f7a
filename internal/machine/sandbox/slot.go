package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/internal/machine/sandbox/cell"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sleep"
)

// refillDelay outlasts most starts, even emulated ones.
const refillDelay = 400 * time.Millisecond

// A slot is a cell and a hypervisor that has no guest yet. It serves one guest.
type slot struct {
	cell    *cell.Cell
	machine vm.Machine
}

func (h *Host) stock(ctx context.Context) {
	for ctx.Err() == nil {
		blank, err := h.newSlot(ctx, false)
		if err != nil {
			if ctx.Err() == nil {
				h.log.Error("cannot prepare a slot", "error", err)
			}
			_ = sleep.For(ctx, 5*time.Second)
			continue
		}
		if machine, ok := blank.machine.(vm.Prefaulter); ok {
			if err := machine.Prefault(ctx); err != nil {
				h.log.Debug("cannot prefault a slot", "error", err)
			}
		}
		select {
		case h.blanks <- blank:
			h.yieldToStart(ctx)
		case <-ctx.Done():
			h.discard(blank)
		}
	}
}

// yieldToStart leaves the cores to the guest that has just taken a blank, so long
// as the next run would still find one.
func (h *Host) yieldToStart(ctx context.Context) {
	if len(h.blanks) == 0 || h.runningLow() {
		return
	}
	select {
	case <-h.refill:
	case <-time.After(refillDelay):
	case <-ctx.Done():
	}
}

func (h *Host) runningLow() bool { return len(h.blanks) < cap(h.blanks) }

func (h *Host) refillNow() {
	select {
	case h.refill <- struct{}{}:
	default:
	}
}

// take returns a blank slot, making one if none is ready.
func (h *Host) take(ctx context.Context) (*slot, error) {
	for {
		select {
		case blank := <-h.blanks:
			if h.runningLow() {
				h.refillNow()
			}
			if blank.alive() {
				return blank, nil
			}
			h.discard(blank)
		default:
			return h.newSlot(ctx, false)
		}
	}
}

func (h *Host) newSlot(ctx context.Context, yielding bool) (*slot, error) {
	c, err := h.newCell()
	if err != nil {
		return nil, err
	}
	if err := c.Yield(yielding); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	machine, err := h.driver.Start(ctx, c.Cell)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &slot{cell: c, machine: machine}, nil
}

func (h *Host) discard(s *slot) {
	if err := s.close(); err != nil {
		h.log.Error("cannot remove a slot", "cell", s.cell.ID, "error", err)
	}
}

func (s *slot) alive() bool {
	select {
	case <-s.machine.Process().Exited():
		return false
	default:
		return true
	}
}

// close ends any yielding first, since a process needs CPU time even to die.
func (s *slot) close() error {
	return errors.Join(s.cell.Yield(false), s.machine.Close(), s.cell.Close())
}
