package egress

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
)

const maxHeaderBytes = 64 << 10

// relayHTTP checks the host of every request on the connection. Each is written
// afresh with its framing made plain, so that the server cannot find a request
// in bytes that were read here as a body. Responses pass untouched.
func (l *link) relayHTTP() error {
	limit := &io.LimitedReader{R: &l.opening}
	requests := &requestReader{link: l, limit: limit, buffered: bufio.NewReader(limit)}
	first, err := requests.next()
	if err != nil {
		return err
	}
	if err := l.dial(); err != nil {
		return err
	}

	send := requests.forwardRest
	if isWebSocket(first) {
		switched, err := l.upgrade(first)
		if err != nil {
			return err
		}
		if switched {
			send = requests.forwardRaw
		}
	} else {
		send = func() error {
			if err := l.forward(first); err != nil {
				return err
			}
			return requests.forwardRest()
		}
	}
	return l.both(send, l.receive)
}

type requestReader struct {
	link     *link
	limit    *io.LimitedReader
	buffered *bufio.Reader
}

// next returns a request for the link's own host, or io.EOF after the last.
func (r *requestReader) next() (*http.Request, error) {
	r.limit.N = maxHeaderBytes
	if _, err := r.buffered.Peek(1); err != nil {
		return nil, err
	}
	request, err := http.ReadRequest(r.buffered)
	if err != nil || request.ProtoMajor != 1 || request.Method == http.MethodConnect {
		r.link.deny(ReasonProtocol)
		return nil, errRefused
	}
	r.limit.N = math.MaxInt64
	return request, r.link.checkName((&url.URL{Host: request.Host}).Hostname())
}

func (r *requestReader) forwardRest() error {
	for {
		request, err := r.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := r.link.forward(request); err != nil {
			return err
		}
	}
}

func (r *requestReader) forwardRaw() error {
	if _, err := io.CopyN(r.link.toUpstream(), r.buffered, int64(r.buffered.Buffered())); err != nil {
		return err
	}
	return r.link.send()
}

// forward sends a request, less any offer to change protocol: after an upgrade
// to HTTP/2, requests could name other hosts unseen.
func (l *link) forward(request *http.Request) error {
	request.Header.Del("Upgrade")
	return writeRequest(l.toUpstream(), request)
}

func isWebSocket(request *http.Request) bool {
	offers := request.Header.Values("Upgrade")
	return len(offers) == 1 && strings.EqualFold(offers[0], "websocket") && request.ContentLength == 0
}

// upgrade sends a connection's first request, a WebSocket handshake, and
// reports whether the server agreed to it.
func (l *link) upgrade(request *http.Request) (bool, error) {
	if err := writeRequest(l.toUpstream(), request); err != nil {
		return false, err
	}
	const agreed = "HTTP/1.1 101"
	var status bytes.Buffer
	toGuest := meteredWriter{l, &l.traffic.received, l.guest}
	_, err := io.CopyN(io.MultiWriter(&status, toGuest), l.stream, int64(len(agreed)))
	return status.String() == agreed, err
}

// writeRequest differs from Request.Write in keeping the request's version and
// target, and in adding no header.
func writeRequest(w io.Writer, request *http.Request) error {
	target := request.RequestURI
	if target != "*" && !strings.HasPrefix(target, "/") {
		if request.URL.Host == "" {
			return errRefused
		}
		target = request.URL.RequestURI()
	}
	chunked := request.ContentLength < 0
	request.Header.Del("Host")
	if chunked {
		request.Header.Set("Transfer-Encoding", "chunked")
	}

	var head bytes.Buffer
	fmt.Fprintf(&head, "%s %s %s\r\nHost: %s\r\n", request.Method, target, request.Proto, request.Host)
	_ = request.Header.Write(&head) // a Buffer does not fail
	head.WriteString("\r\n")
	if _, err := head.WriteTo(w); err != nil {
		return err
	}
	if !chunked {
		_, err := io.Copy(w, request.Body)
		return err
	}
	if _, err := io.Copy(httputil.NewChunkedWriter(w), request.Body); err != nil {
		return err
	}
	_, err := io.WriteString(w, "0\r\n\r\n")
	return err
}
