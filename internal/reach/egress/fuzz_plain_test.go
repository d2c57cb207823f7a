package egress

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/soukhq/souk/internal/reach/hostname"
)

// A server must find one request in what the relay sends, for the host that was checked.
func FuzzRelayedRequest(f *testing.F) {
	f.Add([]byte("POST /a?b HTTP/1.1\r\nHost: api.example.com\r\nContent-Length: 27\r\n\r\nGET / HTTP/1.1\r\nHost: b\r\n\r\n"))
	f.Add([]byte("POST http://a.example/x HTTP/1.1\r\nHost: b.example\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n2\r\nhi\r\n0\r\nHost: c\r\n\r\n"))
	f.Add([]byte("OPTIONS * HTTP/1.0\r\nHost: a\r\nX: folded\r\n line\r\nTransfer-Encoding: chunked\r\n\r\n"))
	f.Fuzz(func(t *testing.T, said []byte) {
		request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(said)))
		if err != nil || request.ProtoMajor != 1 || request.Method == http.MethodConnect {
			return
		}
		var body, sent bytes.Buffer
		request.Body = io.NopCloser(io.TeeReader(request.Body, &body))
		if writeRequest(&sent, request) != nil {
			return
		}
		text, wire := sent.String(), bufio.NewReader(&sent)
		seen, err := http.ReadRequest(wire)
		if err != nil {
			return // The server refuses it.
		}
		got, err := io.ReadAll(seen.Body)
		if rest, _ := io.ReadAll(wire); err != nil || len(rest) > 0 || seen.Host != request.Host || !bytes.Equal(got, body.Bytes()) {
			t.Errorf("%q is read as for %q, with the body %q and then %q: %v", text, seen.Host, got, rest, err)
		}
	})
}

func fuzzedSession(t *testing.T) *Session {
	allow, err := hostname.ParseRules([]string{"api.example.com"})
	if err != nil {
		t.Fatal(err)
	}
	s := &Session{policy: Policy{Allow: allow}}
	s.record = newRecord(&s.policy)
	return s
}

func checkDenialsAreText(t *testing.T, s *Session) {
	for _, denial := range s.record.denials {
		if strings.ContainsFunc(denial.Host, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("the record has the host %q", denial.Host)
		}
	}
}

// Only the declared host gets an address.
func FuzzQuery(f *testing.F) {
	for _, name := range []string{"API.example.com.", "other.example.com.", "1.0.200.10.in-addr.arpa.", "::1.in-addr.arpa.", `api\.example.com.`, `\010\255.`} {
		query, err := new(dns.Msg).SetQuestion(name, dns.TypeA).Pack()
		if err != nil {
			f.Fatal(err)
		}
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		s := fuzzedSession(t)
		packed, err := answer(s, query)
		var reply dns.Msg
		if err == nil && reply.Unpack(packed) == nil && len(reply.Answer) > 0 && !strings.EqualFold(reply.Question[0].Name, "api.example.com.") {
			t.Errorf("answered %v", &reply)
		}
		checkDenialsAreText(t, s)
	})
}

// Every packet that the ruleset refuses is counted, whatever its headers claim.
func FuzzRefusedPacket(f *testing.F) {
	f.Add(append([]byte{0x4f, 0, 0, 24, 0, 0, 0, 0, 64, 17, 0, 0, 10, 200, 0, 2, 192, 0, 2, 1}, 0, 1, 0, 53))
	f.Add(append(append([]byte{0x60, 0, 0, 0, 0, 4, 6, 64}, bytes.Repeat(netip.IPv6Loopback().AsSlice(), 2)...), 0, 1, 1, 187))
	f.Fuzz(func(t *testing.T, packet []byte) {
		s := fuzzedSession(t)
		if s.recordPacket(parsePacket(packet)); s.record.denied != 1 {
			t.Errorf("it counts as %d", s.record.denied)
		}
		checkDenialsAreText(t, s)
	})
}
