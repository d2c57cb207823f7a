package serving

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/soukhq/souk/guest/proto"
)

// headers say whose run a request is, by the variables that tell a script the same.
var headers = [][2]string{
	{"Souk-Run-Id", "SOUK_RUN_ID"}, {"Souk-Session", "SOUK_SESSION"}, {"Souk-Tenant", "SOUK_TENANT"}, {"Souk-Run-Token", "SOUK_RUN_TOKEN"},
	{"X-Amzn-Bedrock-AgentCore-Runtime-Request-Id", "SOUK_RUN_ID"},
}

// call posts the task's input, and sends init the events and the result.
func (s *server) call(task Task, link io.Writer) error {
	head := "Content-Type: application/json\r\n"
	add := func(name, value string) {
		if value != "" && !strings.ContainsAny(value, "\r\n") {
			head += name + ": " + value + "\r\n"
		}
	}
	for _, header := range headers {
		add(header[0], task.Env[header[1]])
	}
	// On AgentCore every request has a session.
	add("X-Amzn-Bedrock-AgentCore-Runtime-Session-Id", cmp.Or(task.Session, task.Run))

	exchange := s.postInput
	if s.spec.Protocol == ProtocolA2A {
		exchange = s.converse
	}
	result, err := exchange(task, head, link)
	if err == nil {
		_, err = link.Write(proto.AppendSplit(nil, proto.Result, result))
	}
	return err
}

func (s *server) postInput(task Task, head string, link io.Writer) ([]byte, error) {
	connection, reply, err := s.post(head, task.Input)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	result, err := read(reply, task.ResultLimit, link)
	if err != nil {
		return nil, fmt.Errorf("POST %s: %w", s.spec.Path, err)
	}
	return result, nil
}

func (s *server) post(head string, body []byte) (io.Closer, response, error) {
	connection, err := dial(s.address, 0)
	if err != nil {
		return nil, response{}, fmt.Errorf("the server no longer listens on port %d: %w", s.spec.Port, err)
	}
	reply, err := request(connection, s.host(), "POST "+s.spec.Path, head, body)
	if err != nil {
		_ = connection.Close() // It has failed already.
		return nil, response{}, fmt.Errorf("the server gave no reply: %w", err)
	}
	return connection, reply, nil
}

func (s *server) host() string { return fmt.Sprint("localhost:", s.spec.Port) }

// probe asks the ready path. A server that has no such path will not gain one.
func (s *server) probe(address netip.AddrPort) (waitingFor string, stuck bool) {
	connection, err := dial(address, 6*patience)
	if err != nil {
		return fmt.Sprintf("GET %s: %v", s.spec.Ready, err), false
	}
	defer connection.Close()
	reply, err := request(connection, s.host(), "GET "+s.spec.Ready, "", nil)
	if err != nil {
		return fmt.Sprintf("GET %s: %v", s.spec.Ready, err), false
	}
	if reply.code < 400 {
		return "", false
	}
	stuck = reply.code < 425 || reply.code == 501
	return fmt.Sprintf("the server answers GET %s with %s: check serve.ready in souk.yaml", s.spec.Ready, reply.status), stuck
}

// dial gives a socket that blocks: Go's poller would cost a run several switches between threads.
func dial(address netip.AddrPort, timeout time.Duration) (*os.File, error) {
	family, to := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())})
	if address.Addr().Is4() {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	connection := os.NewFile(uintptr(fd), address.String())
	if err = unix.Connect(fd, to); err == nil && timeout > 0 {
		err = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(timeout.Nanoseconds())))
	}
	if err != nil {
		_ = connection.Close() // Nothing was sent.
		return nil, err
	}
	return connection, nil
}

func request(connection io.ReadWriter, host, target, head string, body []byte) (response, error) {
	const fitsTheSocket = 16 << 10
	message := fmt.Appendf(nil, "%s HTTP/1.1\r\nHost: %s\r\nAccept: */*\r\nConnection: close\r\nContent-Length: %d\r\n%s\r\n%s",
		target, host, len(body), head, body)
	// A server may answer before it has read it all, and its reply then says more than the failure to write.
	send := func() { _, _ = connection.Write(message) }
	if len(message) <= fitsTheSocket {
		send()
	} else {
		go send()
	}
	return readResponse(connection)
}

func refusalOf(reply response) error {
	if reply.code < 300 {
		return nil
	}
	body, _ := io.ReadAll(io.LimitReader(reply.body, maxMessage)) // The status says enough.
	cause := strings.TrimSpace(string(body))
	if to := reply.header.Get("Location"); to != "" && reply.code < 400 {
		cause = "write the path of " + to + " as serve.path in souk.yaml"
	}
	return fmt.Errorf("the server answered %s", strings.TrimSuffix(reply.status+": "+cause, ": "))
}

// read returns the result as JSON, or nothing if the reply is empty.
func read(reply response, limit int64, events io.Writer) ([]byte, error) {
	if err := refusalOf(reply); err != nil {
		return nil, err
	}
	kind, _, _ := strings.Cut(strings.ToLower(reply.header.Get("Content-Type")), ";")
	switch kind = strings.TrimSpace(kind); kind {
	case "text/event-stream":
		return relay(serverSentEvents(reply.body, proto.MaxEvent), events)
	case "application/x-ndjson", "application/jsonl":
		return relay(jsonLines(reply.body), events)
	}
	body, err := io.ReadAll(io.LimitReader(reply.body, limit+1))
	isJSON := kind == "application/json" || strings.HasSuffix(kind, "+json")
	switch {
	case err != nil:
		return nil, fmt.Errorf("the reply broke off: %w", err)
	case int64(len(body)) > limit:
		return nil, fmt.Errorf("the result was refused: it has more than %d bytes", limit)
	case isJSON, len(body) == 0 && kind == "":
		return body, nil
	case !utf8.Valid(body):
		return nil, fmt.Errorf("the reply, of type %q, is neither JSON nor UTF-8 text: write a file to %s instead", kind, proto.ArtifactDir)
	case bytes.IndexAny(body, "{[") == 0 && json.Valid(body):
		return body, nil // Go's and Node's own servers do not name JSON unless they are told to.
	}
	return quote(string(body)), nil
}

// rehearse takes the first-use costs of a call before the snapshot.
func rehearse() {
	const canned = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
	_ = renewals(Task{Env: map[string]string{"": ""}})()
	_ = json.Unmarshal([]byte(`{"run": "", "env": {"": ""}}`), new(Task))
	if reply, err := readResponse(strings.NewReader(canned)); err == nil {
		_, _ = read(reply, maxMessage, io.Discard)
	}
}
