package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/machine/vm"
)

// kernelArgs make a reboot or a panic end the process, which Firecracker does
// when the guest resets its keyboard controller, and skip probing the rest of
// that controller and a bounce buffer that no device needs.
const kernelArgs = "console=ttyS0 reboot=k panic=-1 i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"

// guestCID can be the same everywhere: the socket's path tells guests apart.
const guestCID = 3

type machine struct {
	jail    *jail
	process *vm.Process
	api     *api
	rates   rates

	memoryBytes int64
	pauses      int
}

// connect waits for the jailer to become Firecracker, and leaves a connection
// to its API open.
func (m *machine) connect(ctx context.Context) error {
	m.api = newAPI(func(ctx context.Context) (net.Conn, error) { return m.jail.dial(ctx, apiSocket) })
	err := m.retry(ctx, func() (bool, error) {
		err := m.api.limitSerial(ctx, perSecond(serialBytesPerSecond))
		return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ECONNREFUSED), err
	})
	if err != nil {
		return err
	}
	if err := checkSeccomp(m.process.PID()); err != nil {
		return err
	}
	return m.jail.adopt(m.process.PID())
}

// retry repeats attempt for as long as it asks to, and the process lives.
func (m *machine) retry(ctx context.Context, attempt func() (again bool, err error)) error {
	for started := time.Now(); ; {
		again, err := attempt()
		if !again {
			return err
		}
		// Pausing in proportion keeps short waits sharp and long ones cheap.
		pause := min(max(time.Since(started)/16, 500*time.Microsecond), 100*time.Millisecond)
		select {
		case <-time.After(pause):
		case <-m.process.Exited():
			return err
		case <-ctx.Done():
			return fmt.Errorf("%w; the last attempt said: %w", context.Cause(ctx), err)
		}
	}
}

func (m *machine) Boot(ctx context.Context, spec vm.Spec, kernel vm.Kernel) error {
	files := append(diskEntries(spec), entry{name: kernelFile, source: kernel.Image}, entry{name: initrdFile, source: kernel.Initrd})
	if err := m.jail.add(files...); err != nil {
		return m.explain("boot", err)
	}
	return m.explain("boot", m.boot(ctx, spec, kernel.Args))
}

func (m *machine) boot(ctx context.Context, spec vm.Spec, args string) error {
	if _, err := m.api.PutMachineConfiguration(&operations.PutMachineConfigurationParams{Context: ctx, Body: &models.MachineConfiguration{
		MemSizeMib: new(int64(spec.MemoryMiB)),
		VcpuCount:  new(int64(spec.CPUs)),
	}}); err != nil {
		return err
	}
	if _, err := m.api.PutGuestBootSource(&operations.PutGuestBootSourceParams{Context: ctx, Body: &models.BootSource{
		KernelImagePath: new("/" + kernelFile),
		InitrdPath:      "/" + initrdFile,
		BootArgs:        kernelArgs + " " + args,
	}}); err != nil {
		return err
	}
	for i, disk := range spec.Disks {
		if _, err := m.api.PutGuestDriveByID(&operations.PutGuestDriveByIDParams{Context: ctx, DriveID: diskFile(i), Body: &models.Drive{
			DriveID:      new(diskFile(i)),
			PathOnHost:   new("/" + diskFile(i)),
			IsReadOnly:   new(!disk.Writable),
			IsRootDevice: new(false), // The initramfs mounts the root.
			RateLimiter:  m.rates.disk.limiter(),
		}}); err != nil {
			return err
		}
	}
	const nic = "eth0"
	if _, err := m.api.PutGuestNetworkInterfaceByID(&operations.PutGuestNetworkInterfaceByIDParams{Context: ctx, IfaceID: nic, Body: &models.NetworkInterface{
		IfaceID:       new(nic),
		HostDevName:   new(vm.TapName),
		GuestMac:      vm.GuestMAC,
		RxRateLimiter: m.rates.network.limiter(),
		TxRateLimiter: m.rates.network.limiter(),
	}}); err != nil {
		return err
	}
	if _, err := m.api.PutGuestVsock(&operations.PutGuestVsockParams{Context: ctx, Body: &models.Vsock{
		GuestCid: new(int64(guestCID)),
		UdsPath:  new("/" + vsockSocket),
	}}); err != nil {
		return err
	}
	_, err := m.api.CreateSyncAction(&operations.CreateSyncActionParams{Context: ctx, Info: &models.InstanceActionInfo{
		ActionType: new(models.InstanceActionInfoActionTypeInstanceStart),
	}})
	return err
}

func (m *machine) Restore(ctx context.Context, spec vm.Spec, from vm.Snapshot) error {
	return m.explain("restore", m.load(ctx, spec, from.Memory, true, entry{name: stateFile, source: from.State}))
}

// load configures nothing: the devices come from the snapshot, and
// Firecracker refuses to load one after any device has been set.
func (m *machine) load(ctx context.Context, spec vm.Spec, memory string, start bool, files ...entry) error {
	m.memoryBytes = int64(spec.MemoryMiB) << 20
	if err := m.jail.add(slices.Concat(diskEntries(spec), []entry{{name: memoryFile, source: memory}}, files)...); err != nil {
		return err
	}
	return m.api.loadSnapshot(ctx, "/"+stateFile, "/"+memoryFile, start)
}

func diskEntries(spec vm.Spec) []entry {
	entries := make([]entry, len(spec.Disks))
	for i, disk := range spec.Disks {
		entries[i] = entry{name: diskFile(i), source: disk.Path, writable: disk.Writable}
	}
	return entries
}

func (m *machine) Process() *vm.Process { return m.process }

func (m *machine) Close() error {
	m.process.Kill()
	m.api.close()
	m.jail.close()
	return nil
}

func (m *machine) explain(step string, err error) error {
	if err == nil {
		return nil
	}
	return m.process.Explain(fmt.Errorf("%s the guest: %w", step, err))
}
