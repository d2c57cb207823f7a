package headroom

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyASmallHeapIsGivenRoom(t *testing.T) {
	t.Setenv("GOGC", "")
	synctest.Test(t, func(t *testing.T) {
		want := func(when string, percent uint64) {
			runtime.GC()
			time.Sleep(2 * interval)
			set := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			if metrics.Read(set); set[0].Value.Uint64() != percent {
				t.Errorf("%s, GOGC is %d, want %d", when, set[0].Value.Uint64(), percent)
			}
		}
		stop := Keep()
		want("with a small heap", mostPercent)
		large := make([]byte, garbage)
		want("with a large one", usualPercent)
		runtime.KeepAlive(large)
		want("once that is freed", mostPercent)
		stop()
		want("once stopped", usualPercent)
	})
}
