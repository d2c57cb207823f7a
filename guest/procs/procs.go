// Package procs reads what a guest's processes are doing from /proc. What
// cannot be read belongs to a process that has just ended, and is left out.
package procs

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Process is one that has not ended.
type Process struct {
	PID, Parent int
	Name        string
}

// Descendants lists the children of this process, theirs, and so on.
func Descendants() []Process {
	var all []Process
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if name, state, parent := stat("/proc/" + entry.Name()); state != "" && state != "Z" {
				all = append(all, Process{pid, parent, name})
			}
		}
	}
	found := []Process{{PID: os.Getpid()}}
	for i := 0; i < len(found); i++ {
		for _, p := range all {
			if p.Parent == found[i].PID {
				found = append(found, p)
			}
		}
	}
	return found[1:]
}

func stat(dir string) (name, state string, parent int) {
	content, _ := os.ReadFile(dir + "/stat")
	line := string(content)
	start, end := strings.IndexByte(line, '('), strings.LastIndexByte(line, ')')
	if start < 0 || end < start {
		return "", "", 0
	}
	_, _ = fmt.Sscan(line[end+1:], &state, &parent)
	return line[start+1 : end], state, parent
}

// Busy reports whether a thread of it is running, or waits for the disk.
func (p Process) Busy() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", p.PID))
	return slices.ContainsFunc(threads, func(thread string) bool {
		_, state, _ := stat(thread)
		return state == "R" || state == "D"
	})
}

// Ended reports whether it is gone since it was listed.
func (p Process) Ended() bool {
	_, state, _ := stat(fmt.Sprint("/proc/", p.PID))
	return state == "" || state == "Z"
}

// Files lists what it has open.
func (p Process) Files() (names []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID))
	for _, link := range links {
		if name, err := os.Readlink(link); err == nil {
			names = append(names, name)
		}
	}
	return names
}

// Listener is a TCP socket that accepts connections.
type Listener struct {
	// Address is one at which it can be reached.
	Address netip.AddrPort
	// File is its name among a process's Files.
	File string
}

// Listeners lists those of IPv4 first.
func Listeners() (found []Listener) {
	const address, state, inode, listening = 1, 3, 9, "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		content, _ := os.ReadFile(table)
		for line := range strings.Lines(string(content)) {
			if fields := strings.Fields(line); len(fields) > inode && fields[state] == listening {
				found = append(found, Listener{reachable(fields[address]), "socket:[" + fields[inode] + "]"})
			}
		}
	}
	return found
}

// reachable reads an address as the kernel writes it: in hexadecimal, as little-endian words.
func reachable(written string) netip.AddrPort {
	host, port, _ := strings.Cut(written, ":")
	raw, _ := hex.DecodeString(host)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(raw)
	if address.IsUnspecified() && address.Is4() {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	} else if address.IsUnspecified() {
		address = netip.IPv6Loopback()
	}
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(number))
}

// Ports lists those on which any of the processes listens, lowest first.
func Ports(processes []Process) (ports []int) {
	var files []string
	for _, p := range processes {
		files = append(files, p.Files()...)
	}
	for _, listener := range Listeners() {
		if slices.Contains(files, listener.File) {
			ports = append(ports, int(listener.Address.Port()))
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}
