package serving

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/textproto"
	"strconv"
	"strings"
)

// response is read here, since net/http would nearly double init, which is in every guest's memory.
type response struct {
	code   int
	status string
	header textproto.MIMEHeader
	body   io.Reader
}

// readResponse passes over interim replies.
func readResponse(connection io.Reader) (r response, err error) {
	in := textproto.NewReader(bufio.NewReader(connection))
	for r.code < 200 {
		line, err := in.ReadLine()
		if err != nil {
			return r, err
		}
		protocol, status, _ := strings.Cut(line, " ")
		code, _, _ := strings.Cut(status, " ")
		if r.code, err = strconv.Atoi(code); err != nil || !strings.HasPrefix(protocol, "HTTP/1.") {
			return r, fmt.Errorf("%.40q is not plain HTTP/1", line)
		}
		r.status = strings.TrimSpace(status)
		if r.header, err = in.ReadMIMEHeader(); err != nil {
			return r, err
		}
	}
	length, err := strconv.ParseUint(r.header.Get("Content-Length"), 10, 63)
	switch {
	case r.code == 204:
		r.body = &sized{}
	case strings.EqualFold(r.header.Get("Transfer-Encoding"), "chunked"):
		r.body = &chunked{lines: in, sized: sized{in: in.R}}
	case err == nil:
		r.body = &sized{in.R, length}
	default:
		r.body = in.R
	}
	return r, nil
}

// sized is a body that must not end early.
type sized struct {
	in   io.Reader
	left uint64
}

func (s *sized) Read(p []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	n, err := s.in.Read(p[:min(uint64(len(p)), s.left)])
	s.left -= uint64(n)
	return n, unexpected(err)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

type chunked struct {
	sized
	lines *textproto.Reader
}

func (c *chunked) Read(p []byte) (int, error) {
	// The line that ends one chunk is empty, and the next has the size of another.
	for c.left == 0 && c.lines != nil {
		line, err := c.lines.ReadLine()
		if size, _, _ := strings.Cut(line, ";"); line != "" || err != nil {
			var malformed error
			if c.left, malformed = strconv.ParseUint(strings.TrimSpace(size), 16, 63); cmp.Or(err, malformed) != nil {
				c.left = 0
				return 0, unexpected(cmp.Or(err, malformed))
			}
			if c.left == 0 {
				c.lines = nil
			}
		}
	}
	return c.sized.Read(p)
}
