package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/machine/userns"
	"github.com/soukhq/souk/internal/machine/vm"
)

// A migration would carry all of a fork's memory. The command that was made for Xen writes the
// devices alone, under any accelerator, and lacks only the section that names the machine.
const (
	streamHeader  = "QEVM\x00\x00\x00\x03"
	configuration = "\x07\x00\x00\x00\x07microvm"
)

func (m *machine) Pause(ctx context.Context) (devices []byte, err error) {
	defer m.explain("pause", &err)
	file, err := fileInMemory(nil)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// QEMU picks a descriptor from a set by its exact access mode.
	out, err := os.OpenFile(inherited(int(file.Fd())), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	m.pauses++
	set := stateSet + m.pauses
	if err := m.monitor.runWithFile(ctx, out, command{"add-fd", object{"fdset-id": set}}, command{Execute: "stop"},
		command{"xen-save-devices-state", object{"filename": fmt.Sprintf("/dev/fdset/%d", set), "live": false}},
		command{"remove-fd", object{"fdset-id": set}}); err != nil {
		return nil, err
	}
	if devices, err = vm.ReadDevices(file); err != nil {
		return nil, err
	}
	if len(devices) <= len(streamHeader) {
		return nil, errors.New("its state is cut short")
	}
	if devices[len(streamHeader)] != configuration[0] {
		devices = slices.Insert(devices, len(streamHeader), []byte(configuration)...)
	}
	return devices, nil
}

func (m *machine) Unpause(ctx context.Context) (err error) {
	defer m.explain("unpause", &err)
	return m.monitor.run(ctx, command{Execute: "cont"})
}

func (m *machine) Resume(ctx context.Context, spec vm.Spec, image vm.Snapshot, devices []byte, fill func(*vm.Memory) error) (err error) {
	state, err := fileInMemory(devices)
	if err != nil {
		return err
	}
	defer state.Close()
	// Said before the state comes, stop keeps the guest from starting by itself.
	if err := m.prepare(ctx, spec, image, command{Execute: "stop"}); err != nil {
		m.explain("resume", &err)
		return err
	}
	// The devices check their queues in memory as they load.
	memory, err := m.Memory()
	if err != nil {
		return err
	}
	defer memory.Close()
	if err := fill(memory); err != nil {
		return err
	}
	defer m.explain("resume", &err)
	return m.migrate(ctx, "migrate-incoming", state)
}

func (m *machine) Memory() (*vm.Memory, error) {
	name := "/memory"
	if m.cell.Rootless {
		name = "/memfd:" + userns.SealedName
	}
	return m.Process().OpenMemory(name, m.memoryBytes)
}

// fileInMemory keeps a guest's state off the host's disk. It is open for reading.
func fileInMemory(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("souk-devices", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "devices")
	defer file.Close()
	if _, err := file.Write(content); err != nil {
		return nil, err
	}
	return os.Open(inherited(fd))
}
