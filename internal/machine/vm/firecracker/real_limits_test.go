package firecracker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/dev/testenv/testbase"
	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/reach/egress/addr"
)

// lowRates are within reach of an emulated host.
var lowRates = rates{disk: rate{bytes: 2 << 20, operations: 40}, network: rate{bytes: 256 << 10, operations: 20}}

// loads does so many seconds' worth of each limit, and far less of the others. It prints how long each took.
const loads = `
import mmap, os, socket, sys, time
seconds, disk_bytes, disk_requests, network_bytes, packets, port = map(int, sys.argv[2:])
disk, block = os.open("/hog", os.O_RDWR | os.O_CREAT | os.O_DIRECT), mmap.mmap(-1, disk_bytes)
block.write(b"x" * disk_bytes)
broker = socket.create_connection((sys.argv[1], port))
replies = broker.makefile("rb")

def exchange(up, down):
    broker.sendall(b"POST /%d HTTP/1.1\r\nHost: broker\r\nContent-Length: %d\r\n\r\n" % (down, up) + b"x" * up)
    assert b" 200 " in replies.readline()
    while replies.readline().strip():
        pass
    assert replies.read(down) == b"y" * down

def write(n):
    assert os.pwrite(disk, block, n * disk_bytes) == disk_bytes

def read(n, size):
    block[:size] = bytes(size)
    assert os.preadv(disk, [memoryview(block)[:size]], n * size) == size and block[:size] == b"x" * size

took = []
for name, count, step in [
    ("bytes written", seconds, write),
    ("bytes read", seconds, lambda n: read(n, disk_bytes)),
    ("disk requests", seconds * disk_requests, lambda n: read(n, 4096)),
    ("bytes sent", seconds, lambda n: exchange(network_bytes, 0)),
    ("bytes received", seconds, lambda n: exchange(0, network_bytes)),
    ("packets", seconds * packets, lambda n: exchange(0, 0)),
]:
    began = time.monotonic()
    for n in range(count):
        step(n)
    took.append(f'"{name}": {time.monotonic() - began}')
print("{" + ", ".join(took) + "}")
`

// TestRealRateLimits gives a fork with low limits and one with the usual ones the same work, at the same time.
func TestRealRateLimits(t *testing.T) {
	const seconds, burst = 10, 2 // A full bucket holds a second's worth, and the last request may go ahead of its tokens.
	driver, base := realDriver(t), testbase.Get(t)
	host, err := sandbox.Open(sandbox.Config{Dir: t.TempDir(), Driver: driver})
	check(t, err)
	t.Cleanup(func() { check(t, host.Close()) })
	options := sandbox.Options{TTL: testenv.Patience(3 * time.Minute)}
	forkWith := func(limits rates) *sandbox.Sandbox {
		driver.rates = limits
		parent, err := host.Boot(t.Context(), sandbox.Blueprint{Base: base, MemoryMiB: 128, CPUs: 1, Layers: []string{base.Root}, DiskBytes: 64 << 20}, options)
		check(t, err)
		defer parent.Close()
		image, err := parent.Snapshot(t.Context(), t.TempDir())
		check(t, err)
		driver.rates = usualRates // The fork must have its limits from the snapshot.
		fork, err := host.Fork(t.Context(), image, options)
		check(t, err)
		t.Cleanup(func() { check(t, fork.Close()) })
		return fork
	}
	command := proto.Command{Args: []string{"/usr/bin/python3", "-IS", "-c", loads, fmt.Sprint(addr.Gateway)}}
	for _, n := range []int64{seconds, lowRates.disk.bytes, lowRates.disk.operations, lowRates.network.bytes, lowRates.network.operations, addr.BrokerPort} {
		command.Args = append(command.Args, fmt.Sprint(n))
	}
	work := func(fork *sandbox.Sandbox, took *map[string]float64) func() error {
		return func() error {
			defer fork.Network().Serve(egress.Policy{Broker: http.HandlerFunc(sendAsMuchAsAsked)}).Close()
			var output bytes.Buffer
			_, err := fork.Exec(t.Context(), command, nil, guestlink.Output{Stdout: &output, Stderr: &output})
			if err != nil || json.Unmarshal(output.Bytes(), took) != nil {
				return fmt.Errorf("the guest printed %s: %w", &output, err)
			}
			return nil
		}
	}

	var hog, neighbour map[string]float64
	var both errgroup.Group
	limited, usual := forkWith(lowRates), forkWith(usualRates)
	both.Go(work(limited, &hog))
	both.Go(work(usual, &neighbour))
	check(t, both.Wait())
	if len(hog) != 6 {
		t.Fatalf("the guest timed %v", hog)
	}
	for name, took := range hog {
		t.Logf("%s: %.1f s at the low limit, and %.1f s at the usual one", name, took, neighbour[name])
		if took < 0.9*(seconds-burst) || neighbour[name] >= took {
			t.Errorf("%d seconds' worth of %s was not what held the limited guest back", seconds, name)
		}
	}
}

func sendAsMuchAsAsked(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	size, _ := strconv.Atoi(r.URL.Path[1:])
	w.Header().Set("Content-Length", strconv.Itoa(size))
	_, _ = w.Write(bytes.Repeat([]byte("y"), size))
}
