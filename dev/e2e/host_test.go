package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
)

// A process is one that the host's /proc shows, and that has not exited.
type process struct {
	pid, parent int
	// started tells it from a later process with the same id.
	started string
}

func (p process) read(name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.pid, name)) // It may just have ended.
	return string(data)
}

func (p process) network() string {
	link, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.pid))
	return link
}

func (p process) alive() bool {
	now, ok := findProcess(p.pid)
	return ok && now.started == p.started
}

// cgroups returns the folders of the groups that p is in and this test is not.
func (p process) cgroups() (folders []string) {
	own := process{pid: os.Getpid()}.read("cgroup")
	for line := range strings.Lines(p.read("cgroup")) {
		if !strings.Contains(own, line) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			folder := filepath.Join("/sys/fs/cgroup", fields[1], fields[2])
			if _, err := os.Stat(folder); err == nil {
				folders = append(folders, folder)
			}
		}
	}
	return folders
}

func findProcess(pid int) (process, bool) {
	p := process{pid: pid}
	stat := p.read("stat")
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 20 || fields[0] == "Z" {
		return p, false
	}
	p.parent, _ = strconv.Atoi(fields[1])
	p.started = fields[19]
	return p, true
}

func processes(t testing.TB) (all []process) {
	t.Helper()
	entries, err := os.ReadDir("/proc")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := findProcess(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

func descendants(all []process, ancestor int) (found []process) {
	for _, p := range all {
		if p.parent == ancestor {
			found = append(append(found, p), descendants(all, p.pid)...)
		}
	}
	return found
}

// holders are the server's processes that map as much of a file as the probe has memory.
func holders(t *testing.T, s *harness.Souk) []process {
	t.Helper()
	return mappers(t, s, 200<<20)
}

func mappers(t testing.TB, s *harness.Souk, size uint64) (found []process) {
	t.Helper()
	for _, p := range descendants(processes(t), s.PID()) {
		for line := range strings.Lines(p.read("maps")) {
			var from, to uint64
			// A guest's memory is a file, unless Firecracker has booted it.
			if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil && to-from >= size && (strings.Contains(line, "/") || p.read("comm") == "firecracker\n") {
				found = append(found, p)
				break
			}
		}
	}
	return found
}

// attachments lists the mounts and loop devices that refer to something under dir.
func attachments(dir string) (found []string) {
	for line := range strings.Lines(process{pid: os.Getpid()}.read("mountinfo")) {
		if strings.Contains(line, dir) {
			found = append(found, line)
		}
	}
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // The pattern is valid.
	for _, loop := range loops {
		if backing, _ := os.ReadFile(loop); strings.HasPrefix(string(backing), dir) {
			found = append(found, loop)
		}
	}
	return found
}
