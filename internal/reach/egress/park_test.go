package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/broker/ca"
	"github.com/soukhq/souk/internal/reach/egress/addr"
	"github.com/soukhq/souk/internal/run"
)

const waitingBroker = `
tools:
  pay: {scope: all, url: "https://saas.test/pay", effect: write, rules: [{when: "true", then: ask}]}
  slow: {scope: all, url: "https://saas.test/slow"}
  echo: {scope: all, url: "https://saas.test/echo"}
connections:
  saas: {hosts: [saas.test], scopes: {all: ["POST /**", {route: "POST /pay", effect: write, rules: [{when: "true", then: ask}]}]}}
`

var download = []byte(strings.Repeat(rand.Text(), 300_000))

// A traveller is a guest, with a real broker, that is moved from host to host.
type traveller struct {
	*guest
	broker  *broker.Broker
	policy  Policy
	tls     *tls.Config
	calls   *broker.Session
	session *Session
	// saas is looked up once: a move can lose a query, and this guest has no resolver to ask again.
	saas string
	// slow lets the upstream's slow replies end.
	slow func()

	mu       sync.Mutex
	waits    map[string]run.Wait
	granted  map[string]bool
	sent     map[string]int
	recorded []string
}

func newTraveller(t *testing.T, hosts map[string]string) *traveller {
	v := &traveller{guest: newGuest(t), policy: policy(hosts), waits: map[string]run.Wait{}, granted: map[string]bool{}, sent: map[string]int{}}
	authority, roots, proceed := must(ca.Generate()), x509.NewCertPool(), make(chan struct{})
	roots.AppendCertsFromPEM(authority.CertificatePEM())
	v.tls, v.slow = &tls.Config{RootCAs: roots, ServerName: "saas.test"}, sync.OnceFunc(func() { close(proceed) })
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		v.locked(func() { v.sent[r.URL.Path]++ })
		switch r.URL.Path {
		case "/download":
			must(w.Write(download[:len(download)/2]))
			<-proceed
			body = download[len(download)/2:]
		case "/slow":
			<-proceed
		case "/leak":
			body = []byte("key-of-attempt-1")
		}
		_, _ = w.Write(body)
	}))
	upstream.TLS = &tls.Config{Certificates: []tls.Certificate{*must(authority.Leaf("saas.test"))}}
	upstream.StartTLS()
	var config broker.Config
	must(0, yaml.Unmarshal([]byte(waitingBroker), &config))
	v.broker = must(broker.New(config, broker.Options{CA: authority, RootCAs: roots, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, upstream.Listener.Addr().String())
	}}))
	v.arrive(luggage{})
	v.saas = v.query("udp", "saas.test", dns.TypeA).Answer[0].(*dns.A).A.String() + ":443"
	t.Cleanup(func() {
		v.slow()
		v.session.Close()
		v.calls.Close()
		v.broker.Close()
		upstream.Close()
	})
	return v
}

func (v *traveller) locked(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f()
}

func (v *traveller) Before(c broker.Call) error {
	v.locked(func() { v.recorded = append(v.recorded, c.Tool) })
	return nil
}
func (v *traveller) After(broker.Outcome) {}
func (v *traveller) Denied(d broker.Denial) {
	v.locked(func() { v.recorded = append(v.recorded, d.Reason) })
}

func (v *traveller) wait(ctx context.Context, key string, wait run.Wait) (outcome run.WaitOutcome, _ error) {
	for granted := false; !granted; v.locked(func() { v.waits[key], granted = wait, v.granted[key] }) {
		select {
		case <-ctx.Done():
			return outcome, ctx.Err()
		case <-time.After(time.Millisecond):
		}
	}
	if outcome.Value = wait.Question; wait.Approval != nil {
		outcome.Digest = wait.Approval.Request.Digest()
	}
	return outcome, nil
}

func (v *traveller) await(what string, holds func() bool) {
	v.Helper()
	testenv.Eventually(v, what, func() (ok bool) {
		v.locked(func() { ok = holds() })
		return ok
	})
}

func (v *traveller) awaitWaits(n int) {
	v.Helper()
	v.await(fmt.Sprint(n, " waits have been opened"), func() bool { return len(v.waits) == n })
}

func (v *traveller) grantAll() {
	v.locked(func() {
		for key := range v.waits {
			v.granted[key] = true
		}
	})
}

type luggage struct {
	Attempt int
	Open    Open
	Totals  Totals
	Broker  broker.State
}

func (v *traveller) arrive(with luggage) {
	v.calls = v.broker.Resume(broker.Run{
		Scopes: []string{"all"}, ToolCalls: 1000, Recorder: v, Wait: v.wait,
		Credential: func(context.Context, string) (string, error) {
			return fmt.Sprint("key-of-attempt-", with.Attempt+1), nil
		},
	}, with.Broker)
	v.policy.Broker, v.policy.Intercept = v.calls, v.calls
	session, err := v.ns.Resume(v.policy, with.Open, with.Totals)
	if err != nil {
		v.Fatal(err)
	}
	v.session = session
}

// move does what the invoker does, and calls paused once the guest is. Nothing of the old host is left.
func (v *traveller) move(paused func()) luggage {
	v.Helper()
	v.session.Hold(v.Context())
	v.unplug()
	paused()
	must(0, v.session.Settle(v.Context(), func() time.Duration { return 0 }, v.calls.Settle))
	packed := luggage{Attempt: 1, Open: v.session.Park(func() { v.calls.Close() })}
	packed.Totals, packed.Broker = v.session.Close(), v.calls.State()
	must(0, errors.Join(v.ns.Close(), v.wire.Close()))

	var unpacked luggage
	must(0, json.Unmarshal(must(json.Marshal(packed)), &unpacked))
	v.ns = must(NewNamespace(0))
	must(0, inside(v.ns.Fd(), func() error { v.wire = attach(); return nil }))
	v.arrive(unpacked)
	v.plug()
	v.session.Release()
	return packed
}

// A line is one connection of a client's, which never retries.
type line struct {
	net.Conn
	replies *bufio.Reader
}

func (v *traveller) plain() *line {
	conn := v.dial(strings.TrimPrefix(addr.BrokerURL, "http://"))
	return &line{conn, bufio.NewReader(conn)}
}

func (v *traveller) secure() *line {
	conn := tls.Client(v.dial(v.saas), v.tls)
	must(0, conn.Handshake())
	return &line{conn, bufio.NewReader(conn)}
}

func post(path, body string, headers ...string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: saas.test\r\nContent-Type: application/json\r\n%sContent-Length: %d\r\n\r\n%s",
		path, strings.Join(append(headers, ""), "\r\n"), len(body), body)
}

func (l *line) send(request string) *line {
	must(io.WriteString(l, request))
	return l
}

func (l *line) reply() (string, error) {
	response, err := http.ReadResponse(l.replies, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (l *line) want(t *testing.T, part string) {
	t.Helper()
	if got, err := l.reply(); err != nil || !strings.Contains(got, part) {
		t.Errorf("got %.200q (%d bytes), %v; want %.200q", got, len(got), err, part)
	}
}

func (v *traveller) wantSent(want string) {
	v.Helper()
	v.locked(func() {
		if got := fmt.Sprint(v.sent); got != want {
			v.Errorf("the upstream got %s, want %s", got, want)
		}
	})
}

func TestEveryCallInFlightIsAnsweredOnceOnAnotherHost(t *testing.T) {
	v := newTraveller(t, nil)
	idle := v.secure().send(post("/echo", `"first"`))
	idle.want(t, "first")
	var (
		question = v.plain().send(post("/ask", `{"question": "well?"}`) + post("/tool/echo", `{"next": "pipelined"}`))
		payment  = v.secure().send(post("/pay", `{"to": "ada"}`))
		overMCP  = v.plain().send(post("/mcp", `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay", "arguments": {"to": "bob"}}}`,
			"Accept: application/json, text/event-stream"))
		slowTool = v.plain().send(post("/tool/slow", `{"speed": "slow"}`, "Connection: close"))
		stream   = v.secure().send(post("/download", `{}`))

		request  = post("/echo", `{"written": "in halves"}`)
		halfHead = v.secure().send(request[:20])
		halfBody = v.secure().send(request[:len(request)-9])
		unused   = v.dial(v.saas)
	)
	v.awaitWaits(3)
	v.await("the slow calls are under way", func() bool { return v.sent["/slow"]+v.sent["/download"] == 2 })

	v.move(v.slow)
	if awaited := v.move(func() {}).Broker.Awaited(); len(awaited) != 3 {
		t.Errorf("the run is held for %q", awaited)
	}
	v.wantSent("map[/download:1 /echo:1 /slow:1]")
	v.move(v.grantAll) // Outcomes may race with a suspension.

	question.want(t, `{"answer":"well?"}`)
	question.want(t, "pipelined")
	payment.want(t, "ada")
	overMCP.want(t, "bob")
	slowTool.want(t, "slow")
	if _, err := slowTool.replies.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("after Connection: close, got %v", err)
	}
	stream.want(t, string(download))
	halfHead.send(request[20:]).want(t, "in halves")
	halfBody.send(request[len(request)-9:]).want(t, "in halves")
	idle.send(post("/leak", `{}`)).want(t, "REDACTED")
	late := tls.Client(unused, v.tls)
	(&line{late, bufio.NewReader(late)}).send(request).want(t, "in halves")

	v.wantSent("map[/download:1 /echo:5 /leak:1 /pay:2 /slow:1]")
	totals := v.session.Close()
	wantDenials(t, totals)
	if usage := v.calls.Close(); usage != (broker.Usage{ToolCalls: 10}) || len(v.recorded) != 11 || len(v.waits) != 3 {
		t.Errorf("used %+v, recorded %q, with %d waits", usage, v.recorded, len(v.waits))
	}
	if over := totals.Bytes - int64(len(download)); over < 0 || over > 200_000 || totals.Hosts[0].Connections != 6 {
		t.Errorf("the totals are %+v", totals)
	}
}

func TestAClientThatRetriesGetsOneWaitAndOneEffect(t *testing.T) {
	v := newTraveller(t, nil)
	pay := post("/pay", `{"to": "ada"}`)
	hangUp := func(l *line, how string) {
		conn := l.Conn.(*tls.Conn).NetConn().(*net.TCPConn)
		if how == "reset" {
			must(0, conn.SetLinger(0))
		}
		must(0, conn.Close())
	}
	for n, how := range []string{"close", "reset"} {
		first := v.secure().send(pay)
		v.awaitWaits(2*n + 1)
		hangUp(first, how)
		second := v.secure().send(post("/pay", `{"to": "ada"}`, "X-Retry: 1"))
		v.move(func() {})
		v.grantAll()
		second.want(t, "ada")
		v.wantSent(fmt.Sprintf("map[/pay:%d]", 2*n+1))

		// Once it has its reply, the same request is a new call. This one is approved while its client is away.
		second.send(pay)
		v.awaitWaits(2*n + 2)
		hangUp(second, how)
		v.move(func() {})
		v.grantAll()
		v.await("it is sent from the host's own copy", func() bool { return v.sent["/pay"] == 2*n+2 })
		v.move(func() {})
		v.secure().send(pay).want(t, "ada")
		v.wantSent(fmt.Sprintf("map[/pay:%d]", 2*n+2))
	}

	// A connection of TLS 1.2 cannot be carried. It must not hang.
	v.tls.MaxVersion = tls.VersionTLS12
	old := v.secure().send(pay)
	v.awaitWaits(5)
	v.move(func() {})
	v.grantAll()
	if got, err := old.reply(); !isReset(err) {
		t.Errorf("got %q, %v; want a reset", got, err)
	}
	v.secure().send(pay).want(t, "ada")
	v.wantSent("map[/pay:5]")
	if len(v.waits) != 5 || len(v.recorded) != 5 {
		t.Errorf("%d waits, and on record %q", len(v.waits), v.recorded)
	}
}

func TestADeclaredHostIsHeardOutAndThenItsConnectionIsReset(t *testing.T) {
	speak := make(chan struct{})
	v := newTraveller(t, map[string]string{"db.test:5432": serve(t, func(conn *net.TCPConn) {
		<-speak
		echo(conn)
	})})
	v.policy.MaxConnections = 2
	conn, got := v.dial("db.test:5432"), make([]byte, 5)
	v.wantRefused("db.test:22", nil)
	must(io.WriteString(conn, "query"))
	testenv.Eventually(t, "the query is relayed", func() bool { return v.session.Relaying(time.Minute) })

	v.session.Hold(t.Context())
	v.unplug()
	close(speak)
	if err := v.session.Settle(t.Context(), func() time.Duration { return patience }, v.calls.Settle); !errors.Is(err, ErrBusy) {
		t.Fatalf("with a reply for the guest, got %v", err)
	}
	v.plug()
	v.session.Release()
	if must(io.ReadFull(conn, got)); !bytes.Equal(got, []byte("query")) {
		t.Errorf("got %q", got)
	}

	v.move(func() {})
	if _, err := conn.Read(got); !isReset(err) {
		t.Errorf("got %v, want a reset", err)
	}
	roundTrip(t, v.dial(conn.RemoteAddr().String())) // By the address that it was given on the first host.
	v.wantRefused("db.test:22", nil)
	v.wantRefused("db.test:5432", nil)
	wantDenials(t, v.session.Close(), "tcp db.test:22 port_not_declared x2", "tcp db.test:5432 connection_limit x1")
}
