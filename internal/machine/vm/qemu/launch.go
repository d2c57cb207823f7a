package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/vm"
)

// diskSlots is fixed because the devices are named before the guest is known.
// With the console and the network, they fill the machine's eight transports.
const diskSlots = 6

// usualDisks is as many as most guests have. The other slots start out empty, because
// the monitor reads a byte at a time and a command costs a restore a millisecond.
const usualDisks = 4

// The descriptors that QEMU inherits, in the order that launch passes them.
const (
	monitorFD = 3 + iota
	controlFD
	tapFD
	nodesFD
	kernelFD
	initrdFD
)

// launch starts QEMU, stopped just before it builds the machine. With a kernel
// it will boot; without one it will wait for a snapshot. A blank has no files.
func (m *machine) launch(ctx context.Context, cpus int, kernel *vm.Kernel, files *guestFiles) error {
	monitor, err := m.spawn(cpus, kernel, files)
	if err != nil {
		return err
	}
	return monitor.greet(ctx)
}

func (m *machine) spawn(cpus int, kernel *vm.Kernel, files *guestFiles) (*monitor, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, net.ErrClosed
	}
	m.stop()

	cmd := exec.Command(m.driver.binary, m.driver.arguments(cpus, kernel)...)
	cmd.Env = mallocSettings
	uid := uint32(m.cell.UID)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: m.driver.groups}}

	var failures []error
	inherit := func(file *os.File, err error) (fd int) {
		cmd.ExtraFiles, failures = append(cmd.ExtraFiles, file), append(failures, err)
		return monitorFD + len(cmd.ExtraFiles) - 1
	}
	connect := func() *net.UnixConn {
		ours, theirs, err := socketPair()
		inherit(theirs, err)
		m.undo.PushFunc(func() { _ = ours.Close() })
		return ours
	}
	defer func() {
		for _, file := range cmd.ExtraFiles {
			_ = file.Close() // The child has its own copies.
		}
	}()
	m.monitor = newMonitor(connect())
	m.control = connect()
	inherit(m.cell.OpenTap())
	inherit(m.openNodes())
	if kernel != nil {
		inherit(m.openShared(kernel.Image))
		inherit(m.openShared(kernel.Initrd))
	}
	if m.cell.Rootless && files != nil {
		m.handOver(*files, inherit)
	}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	process, err := m.cell.Spawn(cmd)
	if err != nil {
		return nil, err
	}
	m.process = process
	return m.monitor, nil
}

func (d *Driver) arguments(cpus int, kernel *vm.Kernel) []string {
	// Westmere is the least that current wheels need, and has no AVX, which
	// emulates slowly. One thread, because with several a CPU can go on running
	// code that another has patched, and the guest's kernel then crashes.
	accel, cpu := "tcg,thread=single,tb-size=64", "Westmere"
	if d.kvm {
		accel, cpu = "kvm", "host"
	}
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-preconfig",
		"-machine", "microvm,rtc=on,ioapic2=off,pit=off,pic=off,suppress-vmdesc=on,mem-merge=off,dump-guest-core=off",
		"-accel", accel, "-cpu", cpu, "-smp", strconv.Itoa(cpus),
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-global", "virtio-mmio.force-legacy=false", "-global", "migration.x-events=on",
		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", monitorFD), "-mon", "monitor,mode=control",
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", fmt.Sprintf("socket,id=control,fd=%d", controlFD),
		"-device", "virtio-serial-device,max_ports=2",
		"-device", "virtserialport,chardev=control,name=" + proto.PortName,
		"-netdev", fmt.Sprintf("tap,id=net,fd=%d", tapFD),
		"-device", "virtio-net-device,netdev=net,guest_announce=off,mac=" + vm.GuestMAC,
	}
	for i := range diskSlots {
		if i >= usualDisks {
			args = append(args, "-blockdev", "null-co,size=0,read-only=on,node-name="+diskNode(i))
		}
		args = append(args, "-device", "virtio-blk-device,num-queues=1,werror=report,drive="+diskNode(i))
	}
	if kernel == nil {
		// The announcement after a migration would be logged as denied traffic.
		return append(args, "-incoming", "defer", "-global", "migration.announce-rounds=0")
	}
	line := []string{kernel.Args, "console=ttyS0 reboot=t panic=-1 pci=off"}
	if !d.kvm {
		line = append(line, fmt.Sprintf("tsc_early_khz=%d tsc=reliable no_timer_check", d.tscKHz()))
		// QEMU 7.2's CMPXCHG16B can leave garbage in the flags, and the kernel's allocator runs it all the time.
		// Programs still see it in CPUID, which wheels check.
		line = append(line, "clearcpuid=cx16")
	}
	return append(args, "-kernel", inherited(kernelFD), "-initrd", inherited(initrdFD), "-append", strings.Join(line, " "))
}

func inherited(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

func diskNode(slot int) string { return fmt.Sprintf("disk%d", slot) }

func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return &net.UnixConn{}, nil, fmt.Errorf("socketpair: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "host"), os.NewFile(uintptr(fds[1]), "qemu")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return &net.UnixConn{}, theirs, err
	}
	return conn.(*net.UnixConn), theirs, nil
}
