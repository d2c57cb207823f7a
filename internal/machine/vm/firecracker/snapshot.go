package firecracker

import (
	"context"
	"os"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/soukhq/souk/internal/machine/vm"
)

// Snapshot also ends the process. The files are about to be shared, and nothing
// else takes a descriptor away from a hypervisor that has run a stranger's code.
func (m *machine) Snapshot(ctx context.Context, to vm.Snapshot) error {
	return m.explain("snapshot", m.snapshot(ctx, to))
}

func (m *machine) snapshot(ctx context.Context, to vm.Snapshot) (err error) {
	// The host makes the files, so the hypervisor chooses only their contents.
	files := []entry{
		{name: newMemoryFile, source: to.Memory, writable: true},
		{name: newStateFile, source: to.State, writable: true},
	}
	var created []string
	defer func() {
		if err != nil {
			for _, path := range created {
				_ = os.Remove(path)
			}
		}
	}()
	for _, file := range files {
		if err := createEmpty(file.source); err != nil {
			return err
		}
		created = append(created, file.source)
	}

	if err := m.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	if err := m.jail.add(files...); err != nil {
		return err
	}
	if _, err := m.api.CreateSnapshot(&operations.CreateSnapshotParams{Context: ctx, Body: &models.SnapshotCreateParams{
		SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull,
		MemFilePath:  new("/" + newMemoryFile),
		SnapshotPath: new("/" + newStateFile),
	}}); err != nil {
		return err
	}

	m.process.Kill()
	for _, path := range created {
		if err := os.Chown(path, os.Getuid(), os.Getgid()); err != nil {
			return err
		}
		if err := os.Chmod(path, 0o444); err != nil {
			return err
		}
	}
	return nil
}

// createEmpty refuses a file that exists: other guests may be mapping it.
func createEmpty(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}
