package cell

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/machine/sandbox/cgroup"
	"github.com/soukhq/souk/internal/machine/sandbox/reaper"
	"github.com/soukhq/souk/internal/machine/userns"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/undo"
	"github.com/soukhq/souk/internal/reach/egress"
)

// Cell confines one hypervisor, and serves one guest.
type Cell struct {
	vm.Cell
	// Network refuses everything until it is given a policy.
	Network *egress.Namespace

	group    cgroup.Group // nil in a bare cell
	reaper   *reaper.Reaper
	process  *os.Process
	deadline time.Time
	yielding bool
	undo     undo.Stack
}

// New makes an empty cell.
func (y *Yard) New() (*Cell, error) {
	if userns.Inside() {
		return y.build(equipRootless)
	}
	return y.build(func(c *Cell) error {
		uid, reservation, err := reserveUID()
		if err != nil {
			return err
		}
		c.UID = uid
		c.undo.Push(reservation.Close)

		if c.Network, err = egress.NewNamespace(uid); err != nil {
			return err
		}
		c.undo.Push(c.Network.Close)

		if c.group, err = cgroup.New(y.cgroup, c.ID); err != nil {
			return err
		}
		c.undo.Push(c.group.Remove)
		return nil
	})
}

// NewBare makes a cell that costs next to nothing, for measuring the hypervisor
// alone. It has no cgroup, and borrows the user and tap that a restore needs.
func (y *Yard) NewBare(lender *Cell) (*Cell, error) {
	return y.build(func(c *Cell) error {
		c.UID, c.Rootless, c.Network = lender.UID, lender.Rootless, lender.Network
		return nil
	})
}

func (y *Yard) build(equip func(*Cell) error) (*Cell, error) {
	live, err := y.liveReaper()
	if err != nil {
		return nil, err
	}
	id := strings.ToLower(rand.Text()[:12])
	c := &Cell{reaper: live}
	c.Cell = vm.Cell{ID: id, Dir: filepath.Join(y.dir, id), Launch: c.launch, OpenTap: c.openTap}
	// The hypervisor may open what it is told of, and neither list nor create.
	if err := os.Mkdir(c.Dir, 0o700); err != nil {
		return nil, err
	}
	c.undo.Push(func() error { return os.RemoveAll(c.Dir) })
	if err := errors.Join(os.Chmod(c.Dir, 0o711), equip(c)); err != nil {
		return nil, errors.Join(fmt.Errorf("make a cell: %w", err), c.Close())
	}
	return c, nil
}

// Limit caps the cell's hypervisor, and has it killed at deadline.
func (c *Cell) Limit(limits cgroup.Limits, deadline time.Time) error {
	if c.group != nil {
		if err := c.group.Limit(limits); err != nil {
			return fmt.Errorf("limit the cgroup: %w", err)
		}
	}
	return c.KillBy(deadline)
}

// Yield leaves the cell's hypervisor only the CPU time that no other cell wants, or ends that.
func (c *Cell) Yield(on bool) error {
	if c.group == nil || c.yielding == on {
		return nil
	}
	c.yielding = on
	return c.group.Yield(on)
}

// KillBy adds a deadline for the cell's hypervisor. The earliest counts.
func (c *Cell) KillBy(deadline time.Time) error {
	c.deadline = deadline
	return c.sentence()
}

// Reprieve sets one deadline in place of all the others.
func (c *Cell) Reprieve(deadline time.Time) error {
	c.deadline = deadline
	return c.reaper.Reprieve(c.process, deadline)
}

// Signal sends a signal to the cell's hypervisor, or returns os.ErrProcessDone.
func (c *Cell) Signal(signal os.Signal) error { return c.process.Signal(signal) }

func (c *Cell) sentence() error {
	if c.process == nil || c.deadline.IsZero() {
		return nil
	}
	return c.reaper.KillAt(c.process, c.deadline)
}

// Usage is what the cell's hypervisor has consumed.
func (c *Cell) Usage() (cgroup.Usage, error) {
	if c.group == nil {
		return cgroup.Usage{}, nil
	}
	return c.group.Usage()
}

// Close removes the cell. Its hypervisor must have exited.
func (c *Cell) Close() error { return c.undo.Unwind() }
