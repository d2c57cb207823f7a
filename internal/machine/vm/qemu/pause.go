package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	if m.devices == nil {
		if err := m.lendDevices(ctx); err != nil {
			return nil, err
		}
	}
	// QEMU's descriptor shares this one's offset.
	if _, err := m.devices.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	save := command{"xen-save-devices-state", object{"filename": fmt.Sprint("/dev/fdset/", devicesSet), "live": false}}
	if err := m.monitor.run(ctx, command{Execute: "stop"}, save); err != nil {
		return nil, err
	}
	written, err := os.Open(inherited(int(m.devices.Fd())))
	if err != nil {
		return nil, err
	}
	defer written.Close()
	if devices, err = vm.ReadDevices(written); err != nil {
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

// lendDevices gives QEMU one file for all its pauses, since it closes none while its guest is stopped. It empties the file as it opens it.
func (m *machine) lendDevices(ctx context.Context) error {
	file, err := fileInMemory(nil, os.O_WRONLY)
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.devices = file
	m.undo.PushFunc(func() { _ = file.Close() })
	if m.closed {
		m.stop()
	}
	m.mu.Unlock()
	return m.monitor.runWithFile(ctx, file, command{"add-fd", object{"fdset-id": devicesSet}})
}

func (m *machine) Unpause(ctx context.Context) (err error) {
	defer m.explain("unpause", &err)
	return m.monitor.run(ctx, command{Execute: "cont"})
}

func (m *machine) Resume(ctx context.Context, spec vm.Spec, image vm.Snapshot, devices []byte, fill func(*vm.Memory) error) (err error) {
	state, err := fileInMemory(devices, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer state.Close()
	build, err := m.prepare(ctx, spec, image)
	if err == nil {
		// Said before the state comes, stop keeps the guest from starting by itself.
		err = m.monitor.run(ctx, append(build, command{Execute: "stop"})...)
	}
	if err != nil {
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

// fileInMemory keeps a guest's state off the host's disk. QEMU picks a descriptor from a set by its exact mode.
func fileInMemory(content []byte, mode int) (*os.File, error) {
	fd, err := unix.MemfdCreate("souk-devices", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "devices")
	defer file.Close()
	if _, err := file.Write(content); err != nil {
		return nil, err
	}
	return os.OpenFile(inherited(fd), mode, 0)
}
