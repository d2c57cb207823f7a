package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/internal/reach/egress/addr"
	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/reach/netguard"
)

// patience bounds every wait, so that a hang fails its test.
const patience = 2 * time.Minute

// A guest stands in for a VM: a second namespace with a tap of its own, whose
// frames are copied to and from the Namespace's tap, as a hypervisor would.
type guest struct {
	testing.TB
	ns   *Namespace
	home *os.File
	// wire is the hypervisor's end of the Namespace's tap, and nic its end of the guest's.
	wire, nic *os.File
	copying   sync.WaitGroup
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func inside(fd int, f func() error) error {
	return awayFromHome(func() error {
		if err := unix.Setns(fd, unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

func attach() *os.File {
	fd := must(OpenTap())
	must(0, unix.SetNonblock(fd, true))
	must(0, unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4))
	return os.NewFile(uintptr(fd), "tap")
}

func newGuest(t testing.TB) *guest {
	t.Helper()
	testenv.Root(t)
	g := &guest{TB: t, ns: must(NewNamespace(0))}
	must(0, inside(g.ns.Fd(), func() error { g.wire = attach(); return nil }))
	g.home = must(inNewNamespace(func() error {
		g.nic = attach()
		link := must(netlink.LinkByName(vm.TapName))
		return errors.Join(
			netlink.LinkSetHardwareAddr(link, mac(vm.GuestMAC)),
			netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(guestAddr.AsSlice(), addr.PrefixLen)}),
			netlink.LinkSetUp(link),
			netlink.RouteAdd(&netlink.Route{Gw: gatewayAddr.AsSlice()}),
		)
	}))
	g.plug()
	t.Cleanup(func() {
		g.unplug()
		if err := errors.Join(g.ns.Close(), g.nic.Close(), g.wire.Close(), g.home.Close()); err != nil {
			t.Error(err)
		}
	})
	return g
}

// plug passes frames until unplug, after which the guest seems paused.
func (g *guest) plug() {
	for _, ends := range [][2]*os.File{{g.nic, g.wire}, {g.wire, g.nic}} {
		must(0, ends[0].SetReadDeadline(time.Time{}))
		g.copying.Go(func() {
			frame := make([]byte, 128<<10)
			for {
				n, err := ends[0].Read(frame)
				if err != nil {
					return
				}
				_, _ = ends[1].Write(frame[:n])
			}
		})
	}
}

func (g *guest) unplug() {
	_, _ = g.nic.SetReadDeadline(time.Now()), g.wire.SetReadDeadline(time.Now())
	g.copying.Wait()
}

// policy allows the given rules, each of which leads to a local server.
func policy(upstreams map[string]string) Policy {
	p := Policy{Guard: must(netguard.New(upstreams)), MaxConnections: 1000, MaxBytes: 1 << 40}
	for rule := range upstreams {
		p.Allow = append(p.Allow, must(hostname.ParseRule(rule)))
	}
	return p
}

// dialAddress takes only an IP address, so nothing is resolved outside the guest.
func (g *guest) dialAddress(network, address string) (conn net.Conn, err error) {
	target := netip.MustParseAddrPort(address)
	err = inside(int(g.home.Fd()), func() (err error) {
		conn, err = net.DialTimeout(network+"4", target.String(), patience)
		return err
	})
	if err != nil {
		return nil, err
	}
	g.Cleanup(func() { conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(patience))
}

func (g *guest) query(network, name string, kind uint16) *dns.Msg {
	conn := &dns.Conn{Conn: must(g.dialAddress(network, addr.Gateway+":53"))}
	defer conn.Close()
	must(0, conn.WriteMsg(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)))
	return must(conn.ReadMsg())
}

func (g *guest) DialContext(_ context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	if net.ParseIP(host) == nil {
		reply := g.query("udp", host, dns.TypeA)
		if len(reply.Answer) == 0 {
			return nil, fmt.Errorf("%s: %s", host, dns.RcodeToString[reply.Rcode])
		}
		host = reply.Answer[0].(*dns.A).A.String()
	}
	return g.dialAddress(network, net.JoinHostPort(host, port))
}

func (g *guest) dial(address string) net.Conn {
	g.Helper()
	conn, err := g.DialContext(g.Context(), "tcp", address)
	if err != nil {
		g.Fatal(err)
	}
	return conn
}

// wantRefused expects a connection to fail, with nothing received, once it has sent request.
func (g *guest) wantRefused(address string, request []byte) {
	g.Helper()
	conn, err := g.DialContext(g.Context(), "tcp", address)
	var got []byte
	if err == nil {
		if _, err = conn.Write(request); err == nil {
			got, err = io.ReadAll(conn)
		}
	}
	if len(got) > 0 || !isReset(err) {
		g.Errorf("%s: got %q, %v; want a reset", address, got, err)
	}
}

func isReset(err error) bool {
	return errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPIPE)
}

func wantDenials(t testing.TB, totals Totals, want ...string) {
	t.Helper()
	var got []string
	for _, d := range totals.Denials {
		got = append(got, fmt.Sprintf("%s %s:%d %s x%d", d.Protocol, d.Host, d.Port, d.Reason, d.Count))
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Errorf("denials:\n got %q\nwant %q", got, want)
	}
}

// serve starts a TCP server on loopback, and returns its address.
func serve(t testing.TB, handle func(*net.TCPConn)) string {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr().String()
}

func greet(conn *net.TCPConn) { _, _ = io.WriteString(conn, "hello") }
func echo(conn *net.TCPConn)  { _, _ = io.Copy(conn, conn) }
