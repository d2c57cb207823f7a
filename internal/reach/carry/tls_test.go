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
