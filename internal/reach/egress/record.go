package egress

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/run"
)

// The reasons of denials, as they appear in audit records.
const (
	ReasonHost            = "host_not_declared"
	ReasonPort            = "port_not_declared"
	ReasonAddress         = "address_not_allowed"
	ReasonInternalAddress = "internal_address"
	ReasonWrongName       = "name_mismatch"
	ReasonNoName          = "name_missing"
	ReasonProtocol        = "protocol_not_allowed"
	ReasonIPv6            = "ipv6_not_allowed"
	ReasonForgedSource    = "forged_source"
	ReasonRate            = "rate_limit"
	ReasonNames           = "name_limit"
	ReasonOpenConnections = "open_connection_limit"
	ReasonConnections     = "connection_limit"
	ReasonBytes           = "byte_limit"
	ReasonPolicy          = "policy_denied"
	// ReasonOffline appears only in a replay.
	ReasonOffline = "not_recorded"
)

// maxListedDenials bounds the list for each reason, and apart from that for harmless
// denials, so that a flood of one kind hides no other.
const maxListedDenials = 32

// maxListedPorts bounds the destinations that are listed with their port. With more, a
// run's last event could outgrow the largest message, and the run would never end.
const maxListedPorts = 2048

// Totals is a session's account. It is stored, as JSON, while its run is suspended.
type Totals struct {
	// Denials are in order of first attempt, and their number is bounded.
	Denials []run.Denial `json:"denials,omitempty"`
	// Denied counts every refused attempt, listed or not.
	Denied int64 `json:"denied,omitempty"`
	// Unseen counts those among them that came too fast for their destination to be known.
	Unseen int64 `json:"unseen,omitempty"`
	// Hosts are those that were reached, sorted. Port 0 sums a host's ports past maxListedPorts.
	Hosts []run.Traffic `json:"hosts,omitempty"`
	// Bytes is the sum over Hosts, in both directions.
	Bytes int64 `json:"bytes,omitempty"`
	// Attempted is what was spent of MaxConnections.
	Attempted int64 `json:"attempted,omitempty"`
}

type destination struct {
	host string
	port uint16
}

func (d destination) String() string { return net.JoinHostPort(d.host, strconv.Itoa(int(d.port))) }

type attempt struct {
	destination
	protocol, reason string
}

type denialKind struct {
	reason   string
	harmless bool
}

type traffic struct {
	connections, sent, received atomic.Int64
}

// record gathers a session's Totals.
type record struct {
	policy *Policy

	mu       sync.Mutex
	sealed   bool
	denied   int64
	unseen   int64
	denials  []run.Denial
	listedAt map[attempt]int
	byKind   map[denialKind]int
	hosts    map[destination]*traffic
}

func newRecord(policy *Policy) *record {
	return &record{policy: policy, listedAt: map[attempt]int{}, byKind: map[denialKind]int{}, hosts: map[destination]*traffic{}}
}

func (r *record) deny(a attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sealed {
		return
	}
	r.denied++
	if i, ok := r.listedAt[a]; ok {
		r.denials[i].Count++
		return
	}
	// An honest agent may not know of its tenant's policy.
	harmless := a.reason == ReasonPolicy || r.policy.Harmless != nil && r.policy.Harmless(a.host)
	kind := denialKind{a.reason, harmless}
	if r.byKind[kind] == maxListedDenials {
		return
	}
	denial := run.Denial{Host: a.host, Port: int(a.port), Count: 1, Protocol: a.protocol, Reason: a.reason, Harmless: harmless}
	if !r.policy.build {
		denial.Fix = fix(a)
	}
	r.byKind[kind]++
	r.listedAt[a] = len(r.denials)
	r.denials = append(r.denials, denial)
	if r.policy.OnDenial != nil {
		r.policy.OnDenial(denial) // under the lock, so that none follows seal
	}
}

// fix returns the line of souk.yaml that would allow the attempt, if any would.
func fix(a attempt) string {
	if a.reason != ReasonHost && a.reason != ReasonPort {
		return ""
	}
	host, err := hostname.Canonical(a.host)
	if err != nil {
		return ""
	}
	rule := hostname.Rule{Host: host, Port: cmp.Or(a.port, hostname.DefaultPort)}
	return "egress: {allow: [" + rule.String() + "]}"
}

// connected counts a connection, and returns the counters of its destination.
func (r *record) connected(dest destination) *traffic {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hosts[dest] == nil && len(r.hosts) >= maxListedPorts {
		dest.port = 0
	}
	if r.hosts[dest] == nil {
		r.hosts[dest] = &traffic{}
	}
	r.hosts[dest].connections.Add(1)
	return r.hosts[dest]
}

// reconnected is connected for a link that may have been counted by an earlier attempt.
func (r *record) reconnected(dest destination) *traffic {
	r.mu.Lock()
	counted := r.hosts[dest]
	r.mu.Unlock()
	if counted == nil {
		return r.connected(dest)
	}
	return counted
}

// resume goes on from an earlier attempt's account.
func (r *record) resume(from Totals) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.denied, r.unseen, r.denials = from.Denied, from.Unseen, slices.Clone(from.Denials)
	for i, d := range r.denials {
		r.listedAt[attempt{destination{d.Host, uint16(d.Port)}, d.Protocol, d.Reason}] = i
		r.byKind[denialKind{d.Reason, d.Harmless}]++
	}
	for _, host := range from.Hosts {
		t := &traffic{}
		t.connections.Store(host.Connections)
		t.sent.Store(host.BytesSent)
		t.received.Store(host.BytesReceived)
		r.hosts[destination{host.Host, uint16(host.Port)}] = t
	}
}

func (r *record) seal(unlisted int64) Totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sealed = true
	totals := Totals{Denials: r.denials, Denied: r.denied + unlisted, Unseen: r.unseen + unlisted}
	for dest, t := range r.hosts {
		host := run.Traffic{
			Host: dest.host, Port: int(dest.port),
			Connections: t.connections.Load(), BytesSent: t.sent.Load(), BytesReceived: t.received.Load(),
		}
		totals.Hosts = append(totals.Hosts, host)
		totals.Bytes += host.BytesSent + host.BytesReceived
	}
	slices.SortFunc(totals.Hosts, func(a, b run.Traffic) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	})
	return totals
}
