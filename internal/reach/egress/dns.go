package egress

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/internal/reach/hostname"
)

const (
	// maxNames bounds the names that a wildcard, or a build, can bring in.
	maxNames      = 1024
	maxQueryBytes = 1232
	answerTTL     = 60
)

// names gives each name that a guest may reach a stand-in address of its own,
// so that the address a connection dials tells the relay its host.
type names struct {
	mu     sync.Mutex
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
	// lastRefused tells the second half of an A and AAAA pair from a new lookup.
	lastRefused dns.Question
}

func (n *names) addressOf(host string) (netip.Addr, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if address, ok := n.byName[host]; ok || len(n.byName) == maxNames {
		return address, ok
	}
	if n.byName == nil {
		n.byName, n.byAddr = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	octets := standIns.Addr().As4()
	binary.BigEndian.PutUint16(octets[2:], uint16(len(n.byName)+1))
	address := netip.AddrFrom4(octets)
	n.byName[host], n.byAddr[address] = address, host
	return address, true
}

// list returns the names in the order in which they were given addresses.
func (n *names) list() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Keys(n.byName), func(a, b string) int { return n.byName[a].Compare(n.byName[b]) })
}

func (n *names) nameOf(address netip.Addr) (string, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	host, ok := n.byAddr[address]
	return host, ok
}

// completesPair reports whether q asks for the other address family of the
// query refused just before it. One getaddrinfo is then one denial.
func (n *names) completesPair(q dns.Question) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	last := n.lastRefused
	if last.Name == q.Name && min(last.Qtype, q.Qtype) == dns.TypeA && max(last.Qtype, q.Qtype) == dns.TypeAAAA {
		n.lastRefused = dns.Question{}
		return true
	}
	n.lastRefused = q
	return false
}

func bindDNS(fd int) error {
	return unix.Bind(fd, &unix.SockaddrInet4{Addr: gatewayAddr.As4(), Port: dnsPort})
}

func (ns *Namespace) takeQuery(fd int) error {
	buf := make([]byte, maxQueryBytes)
	n, from, err := unix.Recvfrom(fd, buf, 0)
	if err != nil {
		return err
	}
	if reply, err := answer(ns.session.Load(), buf[:n]); err == nil {
		_ = unix.Sendto(fd, reply, 0, from) // a resolver asks again
	}
	return nil
}

// serveDNS answers queries that come over TCP. The ruleset cannot count those,
// so a connection gets only a few.
func (l *link) serveDNS() error {
	conn := &dns.Conn{Conn: l.guest}
	buf := make([]byte, maxQueryBytes)
	for range 4 {
		n, err := conn.Read(buf)
		if err != nil {
			return err
		}
		reply, err := answer(l.session, buf[:n])
		if err != nil {
			return err
		}
		if _, err := conn.Write(reply); err != nil {
			return err
		}
	}
	return nil
}

// answer replies to a query from what the session, which may be nil, allows.
// No query is ever passed on, so none can carry data out.
func answer(s *Session, packed []byte) ([]byte, error) {
	var query, reply dns.Msg
	if err := query.Unpack(packed); err != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		if s != nil {
			s.record.deny(attempt{destination{gatewayAddr.String(), dnsPort}, "dns", ReasonProtocol})
		}
		return nil, errors.New("not a DNS query")
	}
	reply.SetReply(&query)
	reply.Authoritative, reply.RecursionAvailable, reply.Compress = true, true, true

	q := query.Question[0]
	address, ok := netip.Addr{}, false
	if s != nil {
		address, ok = s.lookUp(q)
	}
	switch {
	case !ok:
		// REFUSED would make resolvers try again, and report a passing failure.
		reply.Rcode = dns.RcodeNameError
	case q.Qtype == dns.TypeA && q.Qclass == dns.ClassINET:
		reply.Answer = []dns.RR{&dns.A{
			Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL},
			A:   address.AsSlice(),
		}}
	}
	return reply.Pack()
}

// lookUp returns the stand-in for a name, or records why there is none.
func (s *Session) lookUp(q dns.Question) (netip.Addr, bool) {
	reason := ReasonHost
	host, err := hostname.Canonical(q.Name)
	switch {
	case err != nil:
		// Package dns has escaped every byte that is not printable ASCII.
		host = strings.ToLower(strings.TrimSuffix(q.Name, "."))
	case isOwnReverseName(host):
		return netip.Addr{}, false // libraries ask these unbidden
	case s.policy.resolves(host):
		if address, ok := s.names.addressOf(host); ok {
			return address, true
		}
		reason = ReasonNames
	}
	if !s.names.completesPair(q) {
		s.record.deny(attempt{destination{host: host}, "dns", reason})
	}
	return netip.Addr{}, false
}

// isOwnReverseName reports whether host is the PTR name of an address in the namespace.
func isOwnReverseName(host string) bool {
	digits, isReverse := strings.CutSuffix(host, ".in-addr.arpa")
	reversed, err := netip.ParseAddr(digits)
	if !isReverse || err != nil {
		return false
	}
	o := reversed.As4()
	address := netip.AddrFrom4([4]byte{o[3], o[2], o[1], o[0]})
	return address == gatewayAddr || address == guestAddr || standIns.Contains(address)
}
