//go:build souk

package agent

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// The link to the guest's init, and the frames on it: a kind, a length, a payload.
const (
	linkFD     = 3
	headerSize = 5
	maxPayload = 64 << 10

	parked, resumed, ended = 37, 38, 40
	emitted, emitPart      = 44, 45
	raised                 = 1
)

var (
	// parks is whether Souk started this process before the snapshot.
	parks = claimLink("SOUK_PARK")
	// linked is whether Souk started it at all.
	linked = parks || claimLink("SOUK_LINK")
)

// sending keeps an event's frames together.
var sending sync.Mutex

func claimLink(variable string) bool {
	if os.Getenv(variable) == "" {
		return false
	}
	_ = os.Unsetenv(variable) // It cannot fail, and children must not see it.
	syscall.CloseOnExec(linkFD)
	return true
}

// soukPark is in the Go runtime that Souk compiles agents with. It stops every
// other goroutine while wait runs, then reseeds the runtime's generators.
//
//go:linkname soukPark runtime.soukPark
func soukPark(wait func() (seed [32]byte))

// unwind runs the goroutine's deferred calls, and then the function.
//
//go:linkname unwind runtime.soukGoexit
func unwind(then func())

type taskHeader struct {
	Run, Listing, Version, Publisher, Tenant, Session string

	DeadlineMS int64 `json:"deadline_ms"`
	Env        map[string]string
	Dry        bool
}

// awaitTask is where the snapshot is taken.
func awaitTask() (task, error) {
	_ = json.Unmarshal([]byte(`{"run": "", "env": {"": ""}}`), new(taskHeader))
	sending.Lock()
	defer sending.Unlock()

	var line, input []byte
	var err error
	// Nothing in here may take a lock, which a stopped goroutine might hold.
	soukPark(func() (seed [32]byte) {
		var message []byte
		if message, err = park(); err == nil {
			line, input, _ = bytes.Cut(message, []byte("\n"))
			seed, err = findSeed(line)
		}
		return seed
	})
	var h taskHeader
	if err == nil {
		err = json.Unmarshal(line, &h)
	}
	for name, value := range h.Env {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		return task{}, err
	}
	if zone, ok := h.Env["TZ"]; ok {
		// Package time reads the variable only once, and takes a name that it does not know for UTC.
		if time.Local, err = time.LoadLocation(zone); err != nil {
			time.Local = time.UTC
		}
	}
	run := Run{ID: h.Run, Listing: h.Listing, Version: h.Version, Publisher: h.Publisher, Tenant: h.Tenant, Session: h.Session}
	return task{Run: run, deadline: time.UnixMilli(h.DeadlineMS), input: input, dry: h.Dry}, send(resumed, nil)
}

func park() (message []byte, err error) {
	if err := send(parked, nil); err != nil {
		return nil, err
	}
	for {
		var header [headerSize]byte
		if err := transfer(syscall.SYS_READ, header[:]); err != nil {
			return nil, err
		}
		payload := make([]byte, binary.BigEndian.Uint32(header[1:]))
		if err := transfer(syscall.SYS_READ, payload); err != nil || len(payload) == 0 {
			return message, err
		}
		message = append(message, payload...)
	}
}

// findSeed does without encoding/json, which takes locks.
func findSeed(header []byte) (seed [32]byte, err error) {
	const key = `"seed":"`
	start := bytes.LastIndex(header, []byte(key)) + len(key)
	if start < len(key) || len(header) < start+2*len(seed) {
		return seed, errors.New("the task has no seed")
	}
	_, err = hex.Decode(seed[:], header[start:start+2*len(seed)])
	return seed, err
}

// report ends the run. The process stays, as evidence.
func report(failure error) {
	ending := []byte{0, 0}
	if failure != nil {
		message := failure.Error()
		ending = append([]byte{1, raised}, message[:min(len(message), 1000)]...)
	}
	sending.Lock()
	if !linked || send(ended, ending) != nil {
		exit(failure)
	}
	sending.Unlock()
	for {
		time.Sleep(time.Hour)
	}
}

func sendEvent(event []byte) error {
	if !linked {
		return errors.New("only the process that Souk started can emit")
	}
	sending.Lock()
	defer sending.Unlock()
	for ; len(event) > maxPayload; event = event[maxPayload:] {
		if err := send(emitPart, event[:maxPayload]); err != nil {
			return err
		}
	}
	return send(emitted, event)
}

func send(kind byte, payload []byte) error {
	frame := binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload)))
	return transfer(syscall.SYS_WRITE, append(frame, payload...))
}

// transfer reads or writes all of data, without the scheduler, which may be stopped.
func transfer(call uintptr, data []byte) error {
	for len(data) > 0 {
		n, _, errno := syscall.RawSyscall(call, linkFD, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)))
		switch {
		case errno == syscall.EINTR:
		case errno != 0:
			return errno
		case n == 0:
			return errors.New("init closed the agent's link")
		default:
			data = data[n:]
		}
	}
	return nil
}
