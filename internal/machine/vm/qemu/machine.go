package qemu

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/plumbing/sparse"
	"github.com/soukhq/souk/internal/plumbing/undo"
)

// bootMemory is the file in the cell that a booted guest's memory lives in.
const bootMemory = "memory"

// The sets of descriptors that a migration and a pause use.
const stateSet, devicesSet = 1, 2

type machine struct {
	driver *Driver
	cell   vm.Cell

	memoryBytes int64
	booted      bool
	// devices is where QEMU writes their state, once it has been paused.
	devices *os.File
	monitor *monitor
	control *net.UnixConn
	// handed maps the files that a rootless QEMU has inherited to its paths for them.
	handed map[string]string

	mu      sync.Mutex // guards what follows against Close
	closed  bool
	process *vm.Process
	nodes   *os.File
	undo    undo.Stack
}

func (m *machine) Boot(ctx context.Context, spec vm.Spec, kernel vm.Kernel) (err error) {
	defer m.explain("boot", &err)
	m.booted = true
	memory := filepath.Join(m.cell.Dir, bootMemory)
	if err := sparse.Create(memory, int64(spec.MemoryMiB)<<20); err != nil {
		return err
	}
	if err := m.launch(ctx, spec.CPUs, &kernel, &guestFiles{memory, spec.Disks}); err != nil {
		return err
	}
	path, err := m.givePrivate(memory)
	if err != nil {
		return err
	}
	commands, err := m.assemble(spec, path)
	if err != nil {
		return err
	}
	return m.monitor.run(ctx, commands...)
}

func (m *machine) Restore(ctx context.Context, spec vm.Spec, from vm.Snapshot) (err error) {
	defer m.explain("restore", &err)
	state, err := m.openShared(from.State)
	if err != nil {
		return err
	}
	defer state.Close()
	build, err := m.prepare(ctx, spec, from)
	if err != nil {
		return err
	}
	if err := m.migrate(ctx, "migrate-incoming", state, append(build, ignoreShared)...); err != nil {
		return err
	}
	return m.monitor.run(ctx, command{Execute: "cont"})
}

// prepare returns the commands that build the machine on an image's memory, ready for its state.
func (m *machine) prepare(ctx context.Context, spec vm.Spec, from vm.Snapshot) ([]command, error) {
	if spec.CPUs != 1 || m.cell.Rootless {
		if err := m.launch(ctx, spec.CPUs, nil, &guestFiles{from.Memory, spec.Disks}); err != nil {
			return nil, err
		}
	}
	// QEMU opens even a private mapping's file for writing, so a link will not do.
	memory, err := m.giveThroughLoop(from.Memory, "memory")
	if err != nil {
		return nil, err
	}
	if from.Arrivals != nil && !m.cell.Rootless {
		m.driver.loops.readAhead(from.Memory, from.Arrivals)
	}
	return m.assemble(spec, memory)
}

// assemble returns the commands that turn a blank process into spec's machine.
func (m *machine) assemble(spec vm.Spec, memory string) ([]command, error) {
	if len(spec.Disks) > diskSlots {
		return nil, fmt.Errorf("a guest may have %d disks, not %d", diskSlots, len(spec.Disks))
	}
	m.memoryBytes = int64(spec.MemoryMiB) << 20
	commands := []command{
		{"object-add", object{"qom-type": "memory-backend-file", "id": "ram", "size": m.memoryBytes, "mem-path": memory, "share": m.booted}},
		{"qom-set", object{"path": "/machine", "property": "memory", "value": object{"size": m.memoryBytes}}},
		{"qom-set", object{"path": "/machine", "property": "memory-backend", "value": "/objects/ram"}},
	}
	for slot := range max(usualDisks, len(spec.Disks)) {
		if slot >= usualDisks {
			commands = append(commands, command{"blockdev-del", object{"node-name": diskNode(slot)}})
		}
		node := object{"node-name": diskNode(slot), "driver": "null-co", "size": 0, "read-only": true}
		if slot < len(spec.Disks) {
			disk := spec.Disks[slot]
			driver, path, err := m.giveDisk(disk, diskNode(slot))
			if err != nil {
				return nil, err
			}
			node = object{"node-name": diskNode(slot), "driver": driver, "filename": path, "locking": "off"}
			if disk.Writable {
				node["cache"] = object{"no-flush": true} // A guest's disk does not outlive its host.
			} else {
				node["read-only"] = true
			}
		}
		commands = append(commands, command{"blockdev-add", node})
	}
	return append(commands, command{Execute: "x-exit-preconfig"}), nil
}

// ignoreShared leaves out of a migration the memory that is mapped shared, since its own file already holds it.
var ignoreShared = command{"migrate-set-capabilities", object{"capabilities": []object{{"capability": "x-ignore-shared", "state": true}}}}

// migrate runs some commands and then, in the same batch, moves the machine's state to or from file.
func (m *machine) migrate(ctx context.Context, direction string, file *os.File, first ...command) error {
	// The scheme fd: takes no regular file from QEMU 11 on, and file: no descriptor before 9.1.
	receive, uri := command{"getfd", object{"fdname": "state"}}, "fd:state"
	if m.driver.major >= 10 {
		receive, uri = command{"add-fd", object{"fdset-id": stateSet}}, fmt.Sprint("file:/dev/fdset/", stateSet)
	}
	commands := append(first, receive, command{direction, object{"uri": uri}})
	if err := m.monitor.runWithFile(ctx, file, commands...); err != nil {
		return err
	}
	return m.monitor.awaitMigration(ctx)
}

// Snapshot of a booted guest is its memory file and a small state. A fork's
// memory is private to QEMU, so its state carries every page, over a blank file.
func (m *machine) Snapshot(ctx context.Context, to vm.Snapshot) (err error) {
	defer m.explain("snapshot", &err)
	// QEMU picks a descriptor from a set by its exact access mode.
	state, err := os.OpenFile(to.State, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	defer state.Close()
	unthrottle := command{"migrate-set-parameters", object{"max-bandwidth": 1 << 40}}
	if err := m.monitor.run(ctx, command{Execute: "stop"}, unthrottle); err != nil {
		return err
	}
	if err := m.migrate(ctx, "migrate", state, ignoreShared); err != nil {
		return err
	}
	if m.booted {
		// A copy, so that this process has no way to write to it later.
		return sparse.Copy(to.Memory, filepath.Join(m.cell.Dir, bootMemory))
	}
	return sparse.Create(to.Memory, m.memoryBytes)
}

func (m *machine) Dial(context.Context) (net.Conn, error) {
	if err := m.control.SetDeadline(time.Time{}); err != nil {
		return nil, err
	}
	return port{m.control}, nil
}

// port is a use of the serial port, which outlasts it.
type port struct{ net.Conn }

func (p port) Close() error { return p.SetDeadline(time.Unix(1, 0)) }

func (m *machine) Process() *vm.Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.process
}

func (m *machine) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.stop()
	return nil
}

// stop needs mu.
func (m *machine) stop() {
	if m.process != nil {
		m.process.Kill()
	}
	_ = m.undo.Unwind() // None of its steps can fail.
}

func (m *machine) explain(step string, err *error) {
	if *err == nil {
		return
	}
	if process := m.Process(); process != nil {
		*err = process.Explain(*err)
	}
	*err = fmt.Errorf("QEMU %s: %w", step, *err)
}
