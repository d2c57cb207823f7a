// Package headroom spares a busy server with a small heap most of its garbage collections.
package headroom

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// garbage is how much may gather between collections, beyond which Go's own pace holds.
	garbage = 128 << 20
	// usualPercent and mostPercent are values of GOGC.
	usualPercent, mostPercent = 100, 400
	// A heap that grows at once has the small one's percent for this long.
	interval = 100 * time.Millisecond
)

// Keep sets GOGC by the size of the heap, until stop is called. It leaves an operator's own GOGC alone.
func Keep() (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	var keeping sync.WaitGroup
	stopped := make(chan struct{})
	keeping.Go(func() {
		defer debug.SetGCPercent(usualPercent)
		// GOGC is a percentage of the sum of these.
		scanned := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
		for set := usualPercent; ; {
			metrics.Read(scanned)
			if want := percent(scanned[0].Value.Uint64() + scanned[1].Value.Uint64() + scanned[2].Value.Uint64()); want != set {
				set = want
				debug.SetGCPercent(set)
			}
			select {
			case <-stopped:
				return
			case <-time.After(interval):
			}
		}
	})
	return func() { close(stopped); keeping.Wait() }
}

func percent(scanned uint64) int {
	return int(min(max(100*garbage/max(scanned, 1), usualPercent), mostPercent))
}
