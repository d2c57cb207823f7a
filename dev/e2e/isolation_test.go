package e2e

import (
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
)

func TestRunsShareNoFileMemoryOrProcess(t *testing.T) {
	s := withProbe(t)
	if own := probe[[]string](t, s, "leave_traces(); time.sleep(0.3); result = find_traces()"); len(own) != 6 {
		t.Fatalf("a run finds only these of its own traces: %v", own)
	}
	awaitOutput(t, s, submit(t, s, "leave_traces(); hold()"), "holding")
	if found := probe[[]string](t, s, "result = find_traces()"); len(found) > 0 {
		t.Errorf("a run found traces of the self-test, an earlier run or a live one: %v", found)
	}
}

func TestTheGuestHasItsOwnKernel(t *testing.T) {
	s := withProbe(t)
	const bootID = "/proc/sys/kernel/random/boot_id"
	guest := probe[struct {
		Boot, Init string
		MemoryMiB  int
	}](t, s, `result = {
	"Boot": open("`+bootID+`").read(),
	"Init": open("/proc/1/cmdline").read(),
	"MemoryMiB": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20,
}`)
	host, err := os.ReadFile(bootID)
	if err != nil {
		t.Fatal(err)
	}
	if guest.Boot == "" || guest.Boot == string(host) || guest.MemoryMiB > 256 || !strings.Contains(guest.Init, "init") {
		t.Errorf("the guest sees %+v, and the host's boot is %s", guest, host)
	}
}

func TestEachHypervisorHasItsOwnUserNetworkAndLimits(t *testing.T) {
	s := withProbe(t)
	awaitIdle(t, s)
	for _, run := range []string{submit(t, s, "hold()"), submit(t, s, "hold()")} {
		awaitOutput(t, s, run, "holding")
	}
	live := holders(t, s)
	if len(live) != 2 {
		t.Fatalf("with two runs live, %d processes map an image", len(live))
	}
	user := func(p process) string { return regexp.MustCompile(`Uid:.*`).FindString(p.read("status")) }
	if a, b := live[0], live[1]; user(a) == user(b) || a.network() == b.network() {
		t.Errorf("one has %s and %s, and the other %s and %s", user(a), a.network(), user(b), b.network())
	}

	// Each limit has its name in cgroup v1, and in v2. The hypervisor gets a little more than its guest.
	for files, most := range map[[2]string]int64{
		{"memory.limit_in_bytes", "memory.max"}: 512 << 20, {"cpu.cfs_quota_us", "cpu.max"}: 110_000, {"pids.max", "pids.max"}: 256,
	} {
		var limit int64
		for _, folder := range live[0].cgroups() {
			for _, file := range files {
				if text, err := os.ReadFile(filepath.Join(folder, file)); err == nil {
					_, _ = fmt.Sscan(string(text), &limit) // "max" leaves zero.
				}
			}
		}
		if limit <= 0 || limit > most {
			t.Errorf("%s is %d, want at most %d", files, limit, most)
		}
	}
}

func TestConcurrentForksAreUnique(t *testing.T) {
	s := withProbe(t)
	awaitIdle(t, s)
	started := time.Now()
	var runs []string
	for range slots + queue {
		runs = append(runs, submit(t, s, `result = {
	"clock": time.time(),
	"values": [ctx.run_id, str(random.random()), str(uuid.uuid4()), os.getrandom(16).hex(), ssl.RAND_bytes(16).hex(), os.environ["SOUK_RUN_TOKEN"]],
}`))
	}
	seen := map[string]bool{}
	for _, id := range runs {
		drawn := harness.Result[struct {
			Clock  float64
			Values []string
		}](t, wait(t, s, id))
		if drawn.Values[0] != id {
			t.Errorf("run %s got the result of %s", id, drawn.Values[0])
		}
		for i, value := range drawn.Values {
			if seen[value] {
				t.Errorf("two forks drew the same value number %d: %s", i, value)
			}
			seen[value] = true
		}
		slack := testenv.Patience(2 * time.Second)
		if clock := time.UnixMilli(int64(drawn.Clock * 1000)); clock.Before(started.Add(-slack)) || clock.After(time.Now().Add(slack)) {
			t.Errorf("the guest's clock read %v, in a run submitted at %v", clock, started)
		}
	}
}

func TestARunLeavesTheImageUnchanged(t *testing.T) {
	s := withProbe(t)
	probe[any](t, s, "pass")
	awaitIdle(t, s)
	images := []string{"cache", "store/chunks", "store/indexes", "store/refs", "store/bundles"}
	before := hashFiles(t, s, images...)
	if len(before) < 10 {
		t.Fatalf("found only %d files of images", len(before))
	}
	probe[any](t, s, `
leave_traces()
ballast = bytearray(b"\xaa") * (32 << 20)
Path("/tmp/ballast").write_bytes(ballast[: 4 << 20])
for disk in sorted(Path("/dev").glob("vd?"))[:-1]:
	try:
		with open(disk, "r+b", buffering=0) as device:
			device.write(ballast[:65536])
			os.fsync(device.fileno())
	except OSError:
		pass
os.sync()
`)
	awaitIdle(t, s)
	after := hashFiles(t, s, images...)
	maps.DeleteFunc(before, func(path, sum string) bool { return after[path] == sum })
	if len(before) > 0 {
		t.Errorf("a run changed %v", before)
	}
}

// hashFiles hashes the plain files under folders of the server's data.
func hashFiles(t *testing.T, s *harness.Souk, folders ...string) map[string]string {
	t.Helper()
	sums := map[string]string{}
	for _, folder := range folders {
		err := filepath.WalkDir(filepath.Join(s.Data, folder), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			sum := crc32.NewIEEE()
			_, err = io.Copy(sum, file)
			sums[path] = fmt.Sprintf("%x", sum.Sum(nil))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return sums
}

func TestAnIdleListingHoldsNoProcess(t *testing.T) {
	s := withProbe(t)
	run := submit(t, s, "hold()")
	awaitOutput(t, s, run, "holding")
	if busy := holders(t, s); len(busy) != 1 {
		t.Fatalf("with one run live, %d processes map an image", len(busy))
	}
	s.CLI(t, "cancel", run)
	awaitIdle(t, s)
	if idle := holders(t, s); len(idle) > 0 {
		t.Errorf("with no run live, these processes map an image: %+v", idle)
	}
}
