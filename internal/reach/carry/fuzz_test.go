package carry

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"
)

// A guest has the keys, so it can seal anything. Whatever follows, what it sent first is read, and no more than it sealed.
func FuzzRecords(f *testing.F) {
	f.Add(byte(applicationData), []byte("more"), []byte{})
	f.Add(byte(handshake), slices.Concat(keyUpdate, []byte{1}), []byte{applicationData, 3, 3, 0, 0})
	f.Add(byte(alert), []byte{1, 0}, []byte{applicationData, 3, 3, 0xff, 0xff})
	f.Add(byte(0), []byte{0, applicationData, 0}, []byte{applicationData})
	f.Fuzz(func(t *testing.T, kind byte, data, unsealed []byte) {
		secret := Direction{Secret: make([]byte, 32)}
		guest := &records{Keys: Keys{Suite: tls.TLS_AES_128_GCM_SHA256, Out: secret}}
		sent := slices.Concat(must(guest.seal(applicationData, []byte("first"))), must(guest.seal(kind, data)), unsealed)
		heard, _ := io.ReadAll(New(nil, State{Unread: sent, HungUp: true, TLS: &Keys{Suite: guest.Suite, In: secret}}, &Room{}))

		rest, whole := bytes.CutPrefix(heard, []byte("first"))
		switch kind {
		case applicationData:
			whole = whole && bytes.Equal(rest, data)
		case 0: // That is padding, so the kind is among the data.
			whole = whole && len(rest) <= len(data)
		default:
			whole = whole && len(rest) == 0
		}
		if !whole {
			t.Errorf("heard %q", heard)
		}
	})
}

// The next host must not serve again a request that was answered, nor miss one that was not.
func FuzzParkedRequests(f *testing.F) {
	f.Add([]byte("GET /a HTTP/1.1\r\nHost: h\r\n\r\nGET /b HTTP/1.1\r\nHost: h\r\n\r\n"))
	f.Add([]byte("POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\nhi\r\nPOST /b HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\nhalf"))
	f.Add([]byte("POST /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nT: v\r\n\r\nGET /b HTTP/1.1\nHost: h\n\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		served, tapes := serveTape(sent)
		for i, tape := range tapes {
			if again, _ := serveTape(tape); len(again) == 0 || again[0] != served[i] {
				t.Errorf("parked at %q, the next host serves %q", served[i], again)
			}
		}
	})
}

// serveTape returns the requests that a server finds, and what would be saved at each while that is possible.
func serveTape(sent []byte) (served []string, tapes [][]byte) {
	conn := New(deaf{}, State{Request: sent, HungUp: true}, &Room{})
	_ = conn.Serve(context.Background(), &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if !conn.tape.spoilt {
			tapes = append(tapes, conn.tape.bytes)
		}
		body, _ := io.ReadAll(r.Body)
		served = append(served, r.Method+" "+r.RequestURI+" "+string(body))
	})})
	return served, tapes
}

// deaf is a socket that drops what is written to it.
type deaf struct{ net.Conn }

func (deaf) Write(p []byte) (int, error)      { return len(p), nil }
func (deaf) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (deaf) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (deaf) SetDeadline(time.Time) error      { return nil }
func (deaf) SetReadDeadline(time.Time) error  { return nil }
func (deaf) SetWriteDeadline(time.Time) error { return nil }
