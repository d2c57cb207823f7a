package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/soukhq/souk/internal/machine/vm"
)

// Firecracker has no request for the state alone. It writes the state and then the memory,
// so it is given a folder for the memory, and that failure is the sign of success.
const (
	noMemoryFile  = "/"
	memoryRefused = "open on the memory backing file"
)

// Pause always takes the state: without that, 1.16.1's vsock hangs once the guest goes on.
func (m *machine) Pause(ctx context.Context) ([]byte, error) {
	devices, err := m.pause(ctx)
	return devices, m.explain("pause", err)
}

func (m *machine) pause(ctx context.Context) ([]byte, error) {
	if err := m.setState(ctx, models.VMStatePaused); err != nil {
		return nil, err
	}
	m.pauses++
	name := fmt.Sprintf("%s.%d", stateFile, m.pauses)
	state, err := m.jail.lend(name)
	if err != nil {
		return nil, err
	}
	defer m.jail.takeBack(state)
	_, err = m.api.CreateSnapshot(&operations.CreateSnapshotParams{Context: ctx, Body: &models.SnapshotCreateParams{
		SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull, MemFilePath: new(noMemoryFile), SnapshotPath: new("/" + name),
	}})
	if err != nil && !strings.Contains(err.Error(), memoryRefused) {
		return nil, err
	}
	return vm.ReadDevices(state)
}

// CountsPauses marks a vm.PauseCounter: Firecracker sets KVM's clock only as it loads a snapshot.
func (m *machine) CountsPauses() {}

func (m *machine) Unpause(ctx context.Context) error {
	return m.explain("unpause", m.setState(ctx, models.VMStateResumed))
}

func (m *machine) setState(ctx context.Context, state string) error {
	_, err := m.api.PatchVM(&operations.PatchVMParams{Context: ctx, Body: &models.VM{State: &state}})
	return err
}

// Resume fills the memory after the load, which only notes where the devices' queues lie.
// They are first read when the guest goes on.
func (m *machine) Resume(ctx context.Context, spec vm.Spec, image vm.Snapshot, devices []byte, fill func(*vm.Memory) error) error {
	state, err := m.jail.lend(stateFile)
	if err != nil {
		return err
	}
	defer m.jail.takeBack(state)
	if _, err := state.Write(devices); err != nil {
		return err
	}
	if err := m.load(ctx, spec, image.Memory, false); err != nil {
		return m.explain("resume", err)
	}
	memory, err := m.Memory()
	if err != nil {
		return err
	}
	defer memory.Close()
	return fill(memory)
}

func (m *machine) Memory() (*vm.Memory, error) {
	return m.process.OpenMemory("/"+memoryFile, m.memoryBytes)
}

// lend makes an empty file in the jail, for the hypervisor to read or write.
func (j *jail) lend(name string) (*os.File, error) {
	// O_EXCL follows no link.
	file, err := os.OpenFile(filepath.Join(j.root, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chown(j.uid, j.uid); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (j *jail) takeBack(file *os.File) {
	_, _ = os.Remove(file.Name()), file.Close() // At worst it goes with the cell.
}
