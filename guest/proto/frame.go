// Package proto is the protocol between the host, a guest's init, and the
// language runtime that init starts.
//
// Init is frozen into every image, so the meaning of a frame never changes:
// new behaviour takes a new Kind and a higher Version.
//
// A frame is a kind byte, a big-endian 32-bit length, and that many bytes.
// Zero bytes between frames are padding. A host begins with Hello, and skips
// what it reads up to its own nonce.
package proto

import (
	"encoding/binary"
	"fmt"
)

const (
	// Version is what this init speaks, and the newest that this host does.
	Version = 4
	// MaxPayload bounds a frame. Longer content takes several.
	MaxPayload = 64 << 10
	// HeaderSize is the length of a frame with no payload.
	HeaderSize = 5
	// NonceSize is the length of Hello's payload.
	NonceSize = 16
	// PortName names the virtio-serial port that carries the protocol on QEMU.
	PortName = "souk"

	// VsockPort is where init listens when the machine has no such port.
	VsockPort = 1024
)

// Kind says what a frame holds.
type Kind byte

// From the host.
const (
	Hello Kind = 1 // a nonce; answered by Welcome
	Setup Kind = 2 // a System as JSON; answered by Done
	Renew Kind = 3 // a Renewal; answered by Done
	Exec  Kind = 4 // a Command as JSON; answered, in the end, by Exit
	Stdin Kind = 5 // bytes for the command; none means end of file
	Task  Kind = 6 // relayed to the command's link; none means the task is whole

	// Since version 2.
	Halt      Kind = 7 // stops every process, and stops attending to the command
	Input     Kind = 8 // the name of the next file in InputDir; none means the last is whole, and is answered by Done
	InputData Kind = 9
)

// From the guest. Init relays Parked and those after it from the command's link.
const (
	Welcome Kind = 32 // the nonce, then one byte of Version
	Done    Kind = 33
	Fault   Kind = 34 // why a request or a result was refused, as text
	Stdout  Kind = 35
	Stderr  Kind = 36
	Parked  Kind = 37 // the runtime has loaded the agent and waits for a Task
	Resumed Kind = 38 // the runtime's generators are reseeded; agent code is next
	Result  Kind = 39 // part of the result
	Exit    Kind = 40 // an Ending
)

// From init, since version 2, before the Exit of a command that was given a Task.
const (
	Artifact     Kind = 41 // the name of the next file in ArtifactDir
	ArtifactData Kind = 42
	NoArtifact   Kind = 43 // a name, a zero byte, and why the file was refused
)

// ShiftClock passes only between a runtime and init, before the snapshot. It holds
// seconds, as a big-endian signed 32-bit number, and is answered by Done.
const ShiftClock Kind = 64

// Frame is one message.
type Frame struct {
	Kind    Kind
	Payload []byte
}

// Append adds one frame, of at most MaxPayload, to out.
func Append(out []byte, kind Kind, payload []byte) []byte {
	out = append(out, byte(kind))
	out = binary.BigEndian.AppendUint32(out, uint32(len(payload)))
	return append(out, payload...)
}

// AppendSplit adds content to out as however many frames it takes.
func AppendSplit(out []byte, kind Kind, content []byte) []byte {
	for len(content) > 0 {
		n := min(len(content), MaxPayload)
		out = Append(out, kind, content[:n])
		content = content[n:]
	}
	return out
}

// Decoder cuts a stream into frames in a fixed amount of memory.
type Decoder struct {
	buffer     []byte
	start, end int
}

// Fill calls read once for more of the stream. It invalidates earlier payloads.
func (d *Decoder) Fill(read func([]byte) (int, error)) (int, error) {
	if d.buffer == nil {
		d.buffer = make([]byte, HeaderSize+MaxPayload)
	}
	d.end = copy(d.buffer, d.buffer[d.start:d.end])
	d.start = 0
	n, err := read(d.buffer[d.end:])
	d.end += max(n, 0)
	return n, err
}

// Next returns the next frame, or false if it has not all arrived.
func (d *Decoder) Next() (Frame, bool, error) {
	for d.start < d.end && d.buffer[d.start] == 0 {
		d.start++
	}
	rest := d.buffer[d.start:d.end]
	if len(rest) < HeaderSize {
		return Frame{}, false, nil
	}
	length := binary.BigEndian.Uint32(rest[1:])
	if length > MaxPayload {
		return Frame{}, false, fmt.Errorf("a frame of %d bytes is over the limit of %d", length, MaxPayload)
	}
	size := HeaderSize + int(length)
	if len(rest) < size {
		return Frame{}, false, nil
	}
	d.start += size
	return Frame{Kind: Kind(rest[0]), Payload: rest[HeaderSize:size]}, true, nil
}

// Reset forgets what has been read.
func (d *Decoder) Reset() { d.start, d.end = 0, 0 }
