package carry

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/reach/broker/ca"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fromGuest returns a connection whose guest has sent some records, and has left its socket open.
func fromGuest(t *testing.T, send func(record func(kind byte, data string))) *Conn {
	secret := Direction{Secret: make([]byte, 32)}
	guest := &records{Keys: Keys{Suite: tls.TLS_AES_128_GCM_SHA256, Out: secret}}
	state := State{TLS: &Keys{Suite: guest.Suite, In: secret}}
	send(func(kind byte, data string) {
		state.Unread = append(state.Unread, must(guest.seal(kind, []byte(data)))...)
		if kind == handshake {
			must(0, guest.Out.update(guest.Suite))
		}
	})
	socket, _ := net.Pipe()
	t.Cleanup(func() { _ = socket.Close() })
	return New(socket, state, &Room{})
}

func TestAGoodbyeUnderTLSOutlastsTheHost(t *testing.T) {
	conn := fromGuest(t, func(record func(byte, string)) {
		record(applicationData, "request")
		record(alert, "\x01\x00")
	})
	heard := must(io.ReadAll(conn))
	if state, whole := conn.State(); !whole || !state.HungUp || string(heard) != "request" {
		t.Errorf("heard %q, and saved %+v", heard, state)
	}
}

func TestAFloodOfKeyUpdatesEndsTheConnection(t *testing.T) {
	conn := fromGuest(t, func(record func(byte, string)) {
		for _, updates := range []int{maxEmpty, maxEmpty, maxEmpty + 1} {
			for range updates {
				record(handshake, string(keyUpdate)+"\x00")
			}
			record(applicationData, "x")
		}
		record(alert, "\x01\x00")
	})
	heard, err := io.ReadAll(conn)
	if _, again := conn.Read(make([]byte, 1)); string(heard) != "xx" || err == nil || again == nil {
		t.Errorf("heard %q, then %v, then %v", heard, err, again)
	}
}

// Go's client can neither choose a suite of TLS 1.3 nor update its keys.
func TestOpenSSLGoesOnUnderSavedKeys(t *testing.T) {
	testenv.Program(t, "openssl")
	leaf := must(must(ca.Generate()).Leaf("saas.test"))
	for _, suite := range []string{"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"} {
		t.Run(suite, func(t *testing.T) {
			listener := must(net.Listen("tcp4", "127.0.0.1:0"))
			defer listener.Close()
			client := exec.CommandContext(t.Context(), "openssl", "s_client", "-brief", "-ciphersuites", suite, "-record_padding", "256", "-connect", listener.Addr().String())
			typed, shown, remarks := must(client.StdinPipe()), bufio.NewReader(must(client.StdoutPipe())), bufio.NewScanner(must(client.StderrPipe()))
			must(0, client.Start())
			t.Cleanup(func() { _ = client.Wait() })
			socket := must(listener.Accept())
			defer socket.Close()
			must(0, socket.SetDeadline(time.Now().Add(time.Minute)))
			conn := New(socket, State{}, &Room{})
			must(0, conn.Secure(&tls.Config{Certificates: []tls.Certificate{*leaf}}))

			for _, command := range []string{"", "K\n", "k\n"} { // Updates of its keys, with and without a request for ours.
				must(io.WriteString(typed, command))
				for command != "" && remarks.Scan() && remarks.Text() != "KEYUPDATE" {
				}
				must(io.WriteString(typed, "hello\n"))
				heard := must(bufio.NewReader(conn).ReadString('\n'))

				saved, whole := conn.State()
				var state State
				must(0, json.Unmarshal(must(json.Marshal(saved)), &state))
				if !whole || state.TLS.UpdateOwed != (command == "K\n") || tls.CipherSuiteName(state.TLS.Suite) != suite {
					t.Fatalf("after %q, saved %+v", command, state.TLS)
				}
				state.Request = nil
				conn = New(socket, state, &Room{})
				reply := strings.Repeat("long ", 10_000) + heard
				go func() { _, _ = io.WriteString(conn, reply) }()
				if got, err := shown.ReadString('\n'); got != reply || heard != "hello\n" {
					t.Fatalf("after %q, heard %q, and it got %d bytes, %v", command, heard, len(got), err)
				}
			}
		})
	}
}
