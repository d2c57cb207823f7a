package carry

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"

	"golang.org/x/crypto/chacha20poly1305"
)

// Package tls can neither export a connection nor import one. So it does the handshake, and this file does what is left
// of TLS 1.3: protecting records (RFC 8446, section 5) and updating their keys (sections 4.6.3 and 7).

const (
	alert           = 21
	handshake       = 22
	applicationData = 23

	headerLen     = 5
	maxPlaintext  = 1 << 14
	maxCiphertext = maxPlaintext + 2048
	// maxEmpty is how many records in a row may have no data. Each costs the host far more than its few bytes cost the guest.
	maxEmpty = 32
)

// keyUpdate is that message, but for its last byte, which says whether the peer must update too.
var keyUpdate = []byte{24, 0, 0, 1}

// Keys are all that a connection of TLS 1.3 has after its handshake.
type Keys struct {
	Suite uint16    `json:"suite"`
	In    Direction `json:"in"`
	Out   Direction `json:"out"`
	// UpdateOwed means that the guest has asked for Out to be updated.
	UpdateOwed bool `json:"update_owed,omitempty"`
}

// Direction is one side's traffic secret, and the number of its next record.
type Direction struct {
	Secret []byte `json:"secret"`
	Next   uint64 `json:"next"`

	aead cipher.AEAD
	iv   []byte
}

// records protects a connection. In is its reader's, and Out its writer's.
type records struct {
	Keys
	updateAsked atomic.Bool
	// These are the reader's. ended is io.EOF after an alert, or what was wrong with a record.
	empty int
	ended error
}

func (r *records) saved() Keys {
	keys := r.Keys
	keys.UpdateOwed = keys.UpdateOwed || r.updateAsked.Load()
	return keys
}

// Secure ends TLS on the connection, unless an earlier attempt has. It takes config for its own.
func (c *Conn) Secure(config *tls.Config) error {
	if c.records != nil {
		return nil
	}
	c.shaking.Store(true)
	var keys Keys
	// A ticket would be the first record under the new keys.
	config.KeyLogWriter, config.SessionTicketsDisabled = keyLog{&keys}, true
	secure := tls.Server(&byRecord{Conn: c.Conn, c: c}, config)
	if err := secure.Handshake(); err != nil {
		return err
	}
	if agreed := secure.ConnectionState(); agreed.Version == tls.VersionTLS13 {
		keys.Suite = agreed.CipherSuite
		c.records = &records{Keys: keys}
	} else {
		c.legacy = secure
	}
	c.shaking.Store(false)
	return nil
}

// keyLog takes the traffic secrets from lines in the format of SSLKEYLOGFILE.
type keyLog struct{ *Keys }

func (k keyLog) Write(line []byte) (int, error) {
	var label, random string
	var secret []byte
	_, err := fmt.Sscanf(string(line), "%s %s %x", &label, &random, &secret)
	switch label {
	case "CLIENT_TRAFFIC_SECRET_0":
		k.In.Secret = secret
	case "SERVER_TRAFFIC_SECRET_0":
		k.Out.Secret = secret
	}
	return len(line), err
}

// byRecord is the socket as package tls sees it. No read goes past the end of a record, so that it keeps none that follows the handshake.
type byRecord struct {
	net.Conn
	c    *Conn
	rest []byte
}

func (b *byRecord) Read(p []byte) (n int, err error) {
	if len(b.rest) == 0 {
		b.rest, err = b.c.nextRecord()
	}
	n = copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, err
}

func (b *byRecord) Write(p []byte) (int, error) {
	b.c.writing.Lock()
	defer b.c.writing.Unlock()
	return len(p), b.c.send(p)
}

func (c *Conn) nextRecord() ([]byte, error) {
	header, err := c.peek(headerLen)
	if err != nil {
		return nil, err
	}
	length := int(binary.BigEndian.Uint16(header[3:]))
	if length > maxCiphertext {
		return nil, errors.New("a TLS record is too long")
	}
	record, err := c.peek(headerLen + length)
	c.unread = c.unread[len(record):]
	return record, err
}

// readRecord returns the data of the next record, which may have none.
func (c *Conn) readRecord() ([]byte, error) {
	r := c.records
	if r.ended != nil {
		return nil, r.ended
	}
	record, err := c.nextRecord()
	if err != nil {
		return nil, err
	}
	data, err := r.open(record)
	if r.empty++; len(data) > 0 {
		r.empty = 0
	} else if err == nil && r.empty > maxEmpty {
		err = errors.New("too many TLS records have no data")
	}
	r.ended = err
	return data, err
}

func (r *records) open(record []byte) ([]byte, error) {
	nonce, err := r.In.advance(r.Suite)
	if err != nil {
		return nil, err
	}
	body := record[headerLen:]
	plain, err := r.In.aead.Open(body[:0], nonce, body, record[:headerLen])
	if plain = bytes.TrimRight(plain, "\x00"); err != nil || len(plain) == 0 {
		return nil, errors.New("a TLS record is damaged")
	}
	switch kind, data := plain[len(plain)-1], plain[:len(plain)-1]; {
	case kind == applicationData:
		return data, nil
	case kind == handshake && len(data) == len(keyUpdate)+1 && bytes.HasPrefix(data, keyUpdate):
		if data[len(keyUpdate)] != 0 {
			r.updateAsked.Store(true)
		}
		return nil, r.In.update(r.Suite)
	case kind == alert:
		return nil, io.EOF
	}
	return nil, errors.New("a TLS record is of an unexpected kind")
}

// seal returns data as records.
func (r *records) seal(kind byte, data []byte) (sealed []byte, err error) {
	if r.updateAsked.Swap(false) || r.UpdateOwed {
		r.UpdateOwed = false
		if sealed, err = r.seal(handshake, slices.Concat(keyUpdate, []byte{0})); err != nil {
			return nil, err
		}
		if err := r.Out.update(r.Suite); err != nil {
			return nil, err
		}
	}
	for part := range slices.Chunk(data, maxPlaintext) {
		nonce, err := r.Out.advance(r.Suite)
		if err != nil {
			return nil, err
		}
		header := binary.BigEndian.AppendUint16([]byte{applicationData, 3, 3}, uint16(len(part)+1+r.Out.aead.Overhead()))
		sealed = r.Out.aead.Seal(append(sealed, header...), nonce, slices.Concat(part, []byte{kind}), header)
	}
	return sealed, nil
}

func (c *Conn) closeNotify() {
	if c.legacy != nil {
		_ = c.legacy.CloseWrite() // The guest may have gone.
	} else if c.records != nil {
		c.writing.Lock()
		defer c.writing.Unlock()
		if sealed, err := c.records.seal(alert, []byte{1, 0}); err == nil {
			_ = c.send(sealed)
		}
	}
}

// advance returns the nonce of the next record.
func (d *Direction) advance(suite uint16) ([]byte, error) {
	if d.aead == nil {
		if err := d.derive(suite); err != nil {
			return nil, err
		}
	}
	nonce := slices.Clone(d.iv)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^d.Next)
	d.Next++
	return nonce, nil
}

func (d *Direction) derive(suite uint16) error {
	keyLen := 32
	if suite == tls.TLS_AES_128_GCM_SHA256 {
		keyLen = 16
	}
	key, keyErr := expandLabel(suite, d.Secret, "key", keyLen)
	iv, ivErr := expandLabel(suite, d.Secret, "iv", 12)
	err := errors.Join(keyErr, ivErr)
	if d.iv = iv; err != nil {
		return err
	}
	if suite == tls.TLS_CHACHA20_POLY1305_SHA256 {
		d.aead, err = chacha20poly1305.New(key)
		return err
	}
	block, err := aes.NewCipher(key)
	if err == nil {
		d.aead, err = cipher.NewGCM(block)
	}
	return err
}

func (d *Direction) update(suite uint16) error {
	secret, err := expandLabel(suite, d.Secret, "traffic upd", len(d.Secret))
	*d = Direction{Secret: secret}
	return err
}

func expandLabel(suite uint16, secret []byte, label string, length int) ([]byte, error) {
	label = "tls13 " + label
	info := string([]byte{0, byte(length), byte(len(label))}) + label + "\x00"
	if suite == tls.TLS_AES_256_GCM_SHA384 {
		return hkdf.Expand(sha512.New384, secret, info, length)
	}
	return hkdf.Expand(sha256.New, secret, info, length)
}
