package carry

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The queues that TCP_REPAIR_QUEUE chooses between, and the bits of tcp_info's options.
const (
	receiveQueue, sendQueue = 1, 2

	hasTimestamps, hasSACK, hasWindowScale = 1, 2, 4
)

// Socket is the kernel's state of a TCP connection, as TCP_REPAIR gives and takes it. It is stored, as JSON.
type Socket struct {
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`
	// Received numbers the next byte from the guest, and Acknowledged the first that the guest may lack.
	Received     uint32 `json:"received"`
	Acknowledged uint32 `json:"acknowledged"`
	// InFlight are the bytes from there on that were sent.
	InFlight    []byte    `json:"in_flight,omitempty"`
	MSS         uint32    `json:"mss"`
	Options     uint8     `json:"options"`
	WindowScale uint8     `json:"window_scale"`
	Timestamp   uint32    `json:"timestamp"`
	Window      [5]uint32 `json:"window"`
}

// Detached is a second descriptor of a socket, which keeps it open and silent when the first is closed.
type Detached struct {
	fd            int
	local, remote netip.AddrPort
}

// Detach duplicates a connection's descriptor.
func Detach(conn *net.TCPConn) (*Detached, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	d := &Detached{}
	if local, ok := conn.LocalAddr().(*net.TCPAddr); ok {
		d.local = local.AddrPort()
	}
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		d.remote = remote.AddrPort()
	}
	var dupErr error
	if err := raw.Control(func(fd uintptr) { d.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return nil, err
	}
	return d, dupErr
}

// Save closes the socket without a word to its peer, which must be paused, and moves what its queues hold to state.
// It returns nil if the peer has nothing more to learn from it.
func (d *Detached) Save(state *State) (*Socket, error) {
	defer func() { _ = unix.Close(d.fd) }()
	r := repair{fd: d.fd}
	var info struct{ state, _, _, _, _, options, windowScale, _ uint8 }
	r.set(unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
	r.raw(unix.SYS_GETSOCKOPT, unix.TCP_INFO, unsafe.Pointer(&info), unsafe.Sizeof(info))
	fin := 0
	switch info.state {
	case unix.BPF_TCP_ESTABLISHED:
	case unix.BPF_TCP_CLOSE_WAIT:
		state.HungUp = true
	case unix.BPF_TCP_FIN_WAIT1, unix.BPF_TCP_LAST_ACK, unix.BPF_TCP_CLOSING:
		state.Done, fin = true, 1 // It is sent again, with the same number.
	default:
		state.HungUp, state.Unsent = true, nil
		return nil, r.err
	}

	s := &Socket{Local: d.local, Remote: d.remote, Options: info.options, WindowScale: info.windowScale}
	s.MSS, s.Timestamp = r.get(unix.TCP_MAXSEG), r.get(unix.TCP_TIMESTAMP)
	r.raw(unix.SYS_GETSOCKOPT, unix.TCP_REPAIR_WINDOW, unsafe.Pointer(&s.Window), unsafe.Sizeof(s.Window))
	r.set(unix.TCP_REPAIR_QUEUE, receiveQueue)
	s.Received = r.get(unix.TCP_QUEUE_SEQ)
	state.Unread = append(state.Unread, r.peek(r.length(unix.SIOCINQ))...)

	r.set(unix.TCP_REPAIR_QUEUE, sendQueue)
	queued := r.length(unix.SIOCOUTQ)
	s.Acknowledged = r.get(unix.TCP_QUEUE_SEQ) - uint32(queued)
	sent, data := queued-r.length(unix.SIOCOUTQNSD), r.peek(queued-fin)
	sent = min(sent, len(data))
	s.InFlight, state.Unsent = data[:sent:sent], append(data[sent:], state.Unsent...)
	if r.err != nil {
		return nil, fmt.Errorf("save a connection (the kernel needs TCP_REPAIR): %w", r.err)
	}
	return s, nil
}

// Restore makes the connection again, in the calling thread's network namespace. A nil Socket gives one that has no peer.
func (s *Socket) Restore() (*net.TCPConn, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "guest connection")
	defer file.Close()
	if s != nil {
		if err := s.repair(fd); err != nil {
			return nil, fmt.Errorf("restore a connection: %w", err)
		}
	}
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

func (s *Socket) repair(fd int) error {
	r := repair{fd: fd}
	r.set(unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
	r.set(unix.TCP_REPAIR_QUEUE, receiveQueue)
	r.set(unix.TCP_QUEUE_SEQ, s.Received)
	r.set(unix.TCP_REPAIR_QUEUE, sendQueue)
	r.set(unix.TCP_QUEUE_SEQ, s.Acknowledged)
	r.note(unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1))
	r.note(unix.Bind(fd, sockaddr(s.Local)))
	if r.err != nil {
		return r.err // Out of repair mode, it would really connect.
	}
	r.note(unix.Connect(fd, sockaddr(s.Remote)))

	options := []unix.TCPRepairOpt{{Code: unix.TCPOPT_MAXSEG, Val: s.MSS}}
	if s.Options&hasSACK != 0 {
		options = append(options, unix.TCPRepairOpt{Code: unix.TCPOPT_SACK_PERMITTED})
	}
	if s.Options&hasWindowScale != 0 {
		options = append(options, unix.TCPRepairOpt{Code: unix.TCPOPT_WINDOW, Val: uint32(s.WindowScale&0xf) | uint32(s.WindowScale>>4)<<16})
	}
	if s.Options&hasTimestamps != 0 {
		options = append(options, unix.TCPRepairOpt{Code: unix.TCPOPT_TIMESTAMP})
		r.set(unix.TCP_TIMESTAMP, s.Timestamp) // The guest would drop segments that seem older than those it has seen.
	}
	r.note(unix.SetsockoptTCPRepairOpt(fd, unix.SOL_TCP, unix.TCP_REPAIR_OPTIONS, options))
	// These count as sent. The guest may have them, and its acknowledgement would otherwise be of bytes to come.
	if len(s.InFlight) > 0 && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 2*len(s.InFlight)+64<<10) != nil {
		r.note(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 2*len(s.InFlight)+64<<10)) // Without root.
	}
	for rest := s.InFlight; len(rest) > 0 && r.err == nil; {
		n, err := unix.Write(fd, rest)
		r.note(err)
		rest = rest[max(n, 0):]
	}
	// The first field numbers the segment that last changed the window. The kernel refuses one beyond what it has kept.
	window := s.Window
	window[0] = s.Received - 1
	r.raw(unix.SYS_SETSOCKOPT, unix.TCP_REPAIR_WINDOW, unsafe.Pointer(&window), unsafe.Sizeof(window))
	r.set(unix.TCP_REPAIR, unix.TCP_REPAIR_OFF)
	return r.err
}

func sockaddr(a netip.AddrPort) unix.Sockaddr {
	return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
}

// repair makes calls on a socket, and gathers their errors.
type repair struct {
	fd  int
	err error
}

func (r *repair) note(err error) { r.err = errors.Join(r.err, err) }

func (r *repair) set(option int, value uint32) {
	if err := unix.SetsockoptInt(r.fd, unix.SOL_TCP, option, int(value)); err != nil {
		r.note(fmt.Errorf("TCP option %d: %w", option, err))
	}
}

func (r *repair) get(option int) uint32 {
	value, err := unix.GetsockoptInt(r.fd, unix.SOL_TCP, option)
	r.note(err)
	return uint32(value)
}

// raw gets or sets an option for which package unix has no type.
func (r *repair) raw(call uintptr, option int, value unsafe.Pointer, size uintptr) {
	var errno unix.Errno
	if call == unix.SYS_GETSOCKOPT {
		length := uint32(size)
		_, _, errno = unix.Syscall6(call, uintptr(r.fd), unix.SOL_TCP, uintptr(option), uintptr(value), uintptr(unsafe.Pointer(&length)), 0)
	} else {
		_, _, errno = unix.Syscall6(call, uintptr(r.fd), unix.SOL_TCP, uintptr(option), uintptr(value), size, 0)
	}
	if errno != 0 {
		r.note(fmt.Errorf("TCP option %d: %w", option, errno))
	}
}

func (r *repair) length(queue uint) int {
	n, err := unix.IoctlGetUint32(r.fd, queue)
	r.note(err)
	return int(n)
}

// peek returns the last n bytes of the chosen queue, whose first segment may begin with some that were acknowledged.
func (r *repair) peek(n int) []byte {
	if n <= 0 || r.err != nil {
		return nil
	}
	data := make([]byte, n+64<<10)
	got, _, err := unix.Recvfrom(r.fd, data, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	if r.note(err); got < n {
		r.note(fmt.Errorf("a queue of %d bytes gave %d", n, got))
		return nil
	}
	return data[got-n : got]
}

// Undelivered returns how many bytes of a connection's its peer has yet to acknowledge.
func Undelivered(conn *net.TCPConn) int {
	unacknowledged, state := Queued(conn, unix.SIOCOUTQ)
	if state != unix.BPF_TCP_ESTABLISHED && state != unix.BPF_TCP_CLOSE_WAIT {
		unacknowledged-- // our FIN, which is not worth a round trip
	}
	return max(unacknowledged, 0)
}

// InFlight reports whether any of those have been sent.
func InFlight(conn *net.TCPConn) bool {
	unsent, _ := Queued(conn, unix.SIOCOUTQNSD)
	return Undelivered(conn) > unsent
}

// Queued returns the length of one of a connection's queues, and its TCP state.
// A connection that is over has nothing queued.
func Queued(conn *net.TCPConn, queue uint) (length int, state uint8) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, 0
	}
	_ = raw.Control(func(fd uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State != unix.BPF_TCP_CLOSE {
			n, _ := unix.IoctlGetUint32(int(fd), queue)
			length, state = int(n), info.State
		}
	})
	return length, state
}
