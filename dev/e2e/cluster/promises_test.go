package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/cluster"
	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/machine/sandbox/cell"
	souk "github.com/soukhq/souk/sdk/go"
)

// records counts the records of each run of the listings that drills use.
func (b *testbed) records(t *testing.T) map[string]int {
	counts := map[string]int{}
	for run, err := range b.clients[0].Runs(t.Context(), nil) {
		if listing := must(run, err).Listing; listing == "dev/veteran" || listing == "dev/foreman" {
			counts[run.ID]++
		}
	}
	return counts
}

// checkRecords holds the fleet to one final record for each run, with every call in it, and nothing done twice.
func (d *drill) checkRecords(before map[string]int) {
	t := d.t
	after := d.records(t)
	if made := len(after) - len(before); made != len(d.load.runs) {
		t.Errorf("%d requests made %d runs", len(d.load.runs), made)
	}
	statuses := map[souk.Status]int{}
	for entry, run := range d.load.runs {
		statuses[run.Status]++
		if after[run.ID] != 1 {
			t.Errorf("run %s has %d records", run.ID, after[run.ID])
		}
		// The calls of a run that was given up for lost arrive once its host is back.
		harness.Eventually(t, time.Minute, func() error { return d.checkRecord(entry, run) })
		if run.Status != souk.StatusSucceeded && !slices.ContainsFunc(d.excused, func(excused func(*souk.Run) bool) bool { return excused(run) }) {
			t.Errorf("run %s on %s ended as %s: %s\n%s", run.ID, run.Host, run.Status, run.Error, run.Stderr)
		}
	}
	if findings := must(d.clients[0].VerifyLog(t.Context())).Findings; len(findings) > 0 {
		t.Errorf("the audit log does not match the records: %+v", findings)
	}
	t.Logf("the runs ended as %v", statuses)
}

func (d *drill) checkRecord(entry string, seen *souk.Run) error {
	entries := d.ledger.count(entry)
	if entries > 1 || entries == 0 && seen.Status == souk.StatusSucceeded {
		return fmt.Errorf("run %s ended as %s, with %d entries in the ledger", seen.ID, seen.Status, entries)
	}
	for _, client := range d.clients {
		record := must(client.Audit(d.t.Context(), seen.ID))
		if record.Status != seen.Status || !record.Status.Done() || !record.EndedAt.Equal(seen.EndedAt) {
			return fmt.Errorf("the caller of %s saw %s at %v, and its record says %s at %v", seen.ID, seen.Status, seen.EndedAt, record.Status, record.EndedAt)
		}
		if sent := d.ledger.callsOf(entry); len(record.ToolCalls) < sent {
			return fmt.Errorf("the ledger saw %d calls of %s, and its record has %d", sent, seen.ID, len(record.ToolCalls))
		}
	}
	return nil
}

// holdings are what a process has, by kind.
type holdings map[string]float64

// pooled is how far each count may stand above an idle process's: connections are kept for reuse,
// and so are a loop device for each image file, and the image mount's readers.
var pooled = holdings{"descriptors": 40, "goroutines": 60}

func (b *testbed) roles() []*cluster.Role {
	return slices.Concat(b.Gateways, b.Invokers, []*cluster.Role{b.Builder})
}

func holdingsOf(role *cluster.Role) holdings {
	proc := fmt.Sprintf("/proc/%d/", role.PID())
	count := func(pattern string) float64 { return float64(len(must(filepath.Glob(pattern)))) }
	yard := filepath.Join(role.Data, "sandboxes")
	h := holdings{
		"descriptors": count(proc + "fd/*"),
		"goroutines":  metric(role, "go_goroutines"),
		"cells":       count(yard + "/*"),
		"spools":      count(role.Data + "/spool/*"),
		"builds":      count(role.Data + "/builds/*"),
		"cgroups":     count("/sys/fs/cgroup/"+cell.CgroupOf(yard)+"/*/cgroup.procs") + count("/sys/fs/cgroup/*/"+cell.CgroupOf(yard)+"/*/cgroup.procs"),
		"mounts":      float64(strings.Count(string(must(os.ReadFile(proc+"mountinfo"))), role.Data+"/")),
	}
	for _, fd := range must(filepath.Glob(proc + "fd/*")) {
		if link, _ := os.Readlink(fd); strings.HasPrefix(link, "net:") {
			h["namespaces"]++
		}
	}
	// Not by parent, to find those that outlived an earlier process. A jail hides the folder, and a cgroup is joined late.
	for _, process := range must(filepath.Glob("/proc/[0-9]*")) {
		folder, _ := os.Readlink(process + "/cwd")
		cgroups, _ := os.ReadFile(process + "/cgroup")
		if strings.HasPrefix(folder, role.Data+"/") || strings.Contains(string(cgroups), "/"+cell.CgroupOf(yard)+"/") {
			h["processes"]++
		}
	}
	return h
}

// measureIdle waits until no role's holdings change any more, and returns them by role.
func (b *testbed) measureIdle(t *testing.T) map[string]holdings {
	idle := map[string]holdings{}
	for _, role := range b.roles() {
		harness.Eventually(t, 2*time.Minute, func() error {
			h := holdingsOf(role)
			idle[role.Name] = h
			blanks := 0.0
			if slices.Contains(b.Invokers, role) {
				blanks = blankSlots
			}
			if h["cells"] != blanks || h["processes"] != blanks || h["namespaces"] != blanks || h["spools"]+h["builds"] != 0 {
				return fmt.Errorf("%s is not idle: %v", role.Name, h)
			}
			return nil
		})
	}
	return idle
}

func (b *testbed) checkNothingLeft(t *testing.T, idle map[string]holdings) {
	t.Helper()
	// Ready forks last a minute from the last calls.
	harness.Eventually(t, 2*time.Minute, func() (err error) {
		for _, role := range b.roles() {
			for kind, count := range holdingsOf(role) {
				if was := idle[role.Name][kind]; count > was+pooled[kind] {
					err = errors.Join(err, fmt.Errorf("%s has %v %s, and had %v", role.Name, count, kind, was))
				}
			}
		}
		return err
	})
}
