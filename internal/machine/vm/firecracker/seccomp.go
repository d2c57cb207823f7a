package firecracker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

var errNoSeccomp = errors.New("this build of Firecracker has no seccomp filters, as GNU and debug builds have none: install an official release")

// The filters are compiled into the program, as instructions of 8 bytes. Each filter begins by loading the architecture.
const (
	instructionSize  = 8
	loadArchitecture = "\x20\x00\x00\x00\x04\x00\x00\x00"
	allow            = "\x06\x00\x00\x00\x00\x00\xff\x7f"
	jumpIfEqual      = "\x15\x00"
)

// checkBuiltInFilters refuses a program with a filter that allows every call. GNU and debug builds
// install one, which the kernel counts like any other, and shows only to a tracer that has none itself.
func checkBuiltInFilters(path string) error {
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for _, filter := range bytes.Split(program, []byte(loadArchitecture))[1:] {
		if allowsAll(filter) {
			return fmt.Errorf("%s: %w", path, errNoSeccomp)
		}
	}
	return nil
}

// allowsAll reports whether a filter tests the architecture, and comes to allow with no test for one call's number.
func allowsAll(filter []byte) bool {
	const preamble = 4 // the architecture, the load of the number, and two tests for x32 calls
	if len(filter) < (preamble+1)*instructionSize || !bytes.HasPrefix(filter, []byte(jumpIfEqual)) {
		return false
	}
	for instruction := range slices.Chunk(filter[instructionSize:][:preamble*instructionSize], instructionSize) {
		if string(instruction) == allow {
			return true
		}
		if bytes.HasPrefix(instruction, []byte(jumpIfEqual)) && binary.LittleEndian.Uint32(instruction[4:]) != math.MaxUint32 {
			break
		}
	}
	return false
}

// checkSeccomp confirms that the API thread has installed a filter. The other threads install theirs when a guest
// starts. Until then they have only those that every thread inherits, from its cell, a container or a service manager.
func checkSeccomp(pid int) error {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	if err != nil {
		return err
	}
	counts := map[int]bool{}
	for _, status := range threads {
		count, err := countFilters(status)
		if err != nil {
			return err
		}
		counts[count] = true
	}
	if len(counts) < 2 {
		return errNoSeccomp
	}
	return nil
}

func countFilters(status string) (int, error) {
	text, err := os.ReadFile(status)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if count, ok := strings.CutPrefix(line, "Seccomp_filters:"); ok {
			return strconv.Atoi(strings.TrimSpace(count))
		}
	}
	return 0, errors.New("the host's kernel is older than 5.9, or was built without seccomp")
}
