package proto

import (
	"encoding/binary"
	"errors"
)

// System is what init makes of a freshly booted guest.
type System struct {
	// Layers are the devices that make up the root, lowest first: erofs or ext4.
	Layers []string `json:"layers"`
	// Scratch is the ext4 device that takes every write.
	Scratch string  `json:"scratch"`
	Network Network `json:"network"`
	// PlainRun keeps /run off the overlay, so that a build can make overlays of its own there.
	PlainRun bool `json:"plain_run,omitempty"`
}

// Network configures the guest's one interface. The gateway is also the resolver.
type Network struct {
	Address    string `json:"address"` // with its prefix length
	Gateway    string `json:"gateway"`
	GatewayMAC string `json:"gateway_mac"`
}

// Command is a program for init to run. Its descriptor 3 is its link, on which
// it may exchange frames with init. Init attends to one at a time: a new
// one leaves the last running, unheard.
type Command struct {
	Args []string `json:"args"` // Args[0] is a path
	Env  []string `json:"env,omitempty"`
	Dir  string   `json:"dir,omitempty"`
	// Anew takes the place of Args when a session starts the command again. It must park without loading the agent.
	Anew []string `json:"anew,omitempty"`
	// Stdin connects standard input to Stdin frames, and otherwise it is empty.
	Stdin bool `json:"stdin,omitempty"`
	// ResultFile, if it exists when the command ends, is sent as its Result.
	ResultFile  string `json:"result_file,omitempty"`
	ResultLimit int64  `json:"result_limit,omitempty"`
}

// SeedSize is how much entropy a Renewal carries.
const SeedSize = 64

// Renewal makes a fork's kernel unlike its siblings'.
//
// It and Ending are binary because every run decodes them, and under
// emulation each new code path costs its translation.
type Renewal struct {
	Seed      [SeedSize]byte
	UnixNanos int64
}

// Encode returns the payload of a Renew frame.
func (r Renewal) Encode() []byte {
	return binary.BigEndian.AppendUint64(r.Seed[:], uint64(r.UnixNanos))
}

// DecodeRenewal is the inverse of Renewal.Encode.
func DecodeRenewal(payload []byte) (Renewal, error) {
	if len(payload) != SeedSize+8 {
		return Renewal{}, errors.New("malformed renewal")
	}
	return Renewal{
		Seed:      [SeedSize]byte(payload),
		UnixNanos: int64(binary.BigEndian.Uint64(payload[SeedSize:])),
	}, nil
}

// Reason says how a command came to its end.
type Reason byte

// The reasons for an Ending.
const (
	Exited      Reason = 0 // the process exited, or the agent returned
	Raised      Reason = 1 // the agent reported an error in the ordinary way
	OutOfMemory Reason = 2
	Killed      Reason = 3 // by a signal: Code is 128 plus its number
)

// Ending is how a command ended.
type Ending struct {
	Code    byte
	Reason  Reason
	Message string
}

// Encode returns the payload of an Exit frame.
func (e Ending) Encode() []byte { return append([]byte{e.Code, byte(e.Reason)}, e.Message...) }

// DecodeEnding is the inverse of Ending.Encode.
func DecodeEnding(payload []byte) (Ending, error) {
	if len(payload) < 2 || Reason(payload[1]) > Killed {
		return Ending{}, errors.New("malformed ending")
	}
	return Ending{Code: payload[0], Reason: Reason(payload[1]), Message: string(payload[2:])}, nil
}
