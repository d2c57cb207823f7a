package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/crypto/cryptobyte"
)

// maxHelloBytes bounds the records that carry a ClientHello.
const maxHelloBytes = 64 << 10

var errNotHello = errors.New("not a TLS ClientHello")

// relayTLS checks the server name in the ClientHello. It decrypts nothing.
func (l *link) relayTLS() error {
	var raw bytes.Buffer
	hello, err := readHello(io.TeeReader(io.LimitReader(&l.opening, maxHelloBytes), &raw))
	if err != nil && raw.Len() == 0 {
		return err // a connection that was never used
	}
	if err := l.checkName(serverName(hello)); err != nil {
		return err
	}
	if l.session.policy.intercepts(l.dest) {
		return l.intercept()
	}
	if err := l.dial(); err != nil {
		return err
	}
	if _, err := raw.WriteTo(l.toUpstream()); err != nil {
		return err
	}
	return l.both(l.send, l.receive)
}

// readHello returns the body of a ClientHello, however many records carry it.
// Package tls could, but refuses a name with a final dot, which Python sends.
func readHello(r io.Reader) ([]byte, error) {
	const handshakeRecord, clientHello, headerLen = 22, 1, 4
	var message bytes.Buffer
	for {
		var record [5]byte
		if _, err := io.ReadFull(r, record[:]); err != nil {
			return nil, err
		}
		if record[0] != handshakeRecord {
			return nil, errNotHello
		}
		if _, err := io.CopyN(&message, r, int64(binary.BigEndian.Uint16(record[3:]))); err != nil {
			return nil, err
		}
		if message.Len() < headerLen {
			continue
		}
		header, body := binary.BigEndian.Uint32(message.Bytes()), message.Bytes()[headerLen:]
		kind, length := header>>24, int(header&0xffffff)
		switch {
		case kind != clientHello || length > maxHelloBytes || len(body) > length:
			return nil, errNotHello
		case len(body) == length:
			return body, nil
		}
	}
}

// serverName returns the one name in a ClientHello. With none or several, of
// which a server might choose another than we did, it returns "".
func serverName(hello cryptobyte.String) string {
	const versionAndRandom, serverNameExtension, hostNameType = 2 + 32, 0, 0
	var skipped, extensions, name cryptobyte.String
	if !hello.Skip(versionAndRandom) ||
		!hello.ReadUint8LengthPrefixed(&skipped) || // session id
		!hello.ReadUint16LengthPrefixed(&skipped) || // cipher suites
		!hello.ReadUint8LengthPrefixed(&skipped) || // compression methods
		!hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return ""
	}
	for !extensions.Empty() {
		var kind uint16
		var extension, list cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&extension) {
			return ""
		}
		if kind != serverNameExtension {
			continue
		}
		var nameType uint8
		if name != nil || !extension.ReadUint16LengthPrefixed(&list) || !extension.Empty() ||
			!list.ReadUint8(&nameType) || nameType != hostNameType || !list.ReadUint16LengthPrefixed(&name) || !list.Empty() {
			return ""
		}
	}
	return string(name)
}
