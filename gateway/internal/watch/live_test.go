package watch

import (
	"testing"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

func TestATailThatNobodyReadsStaysSmall(t *testing.T) {
	tail, attempt := &Tail{changed: make(chan struct{})}, run.Attempt{Host: "a"}
	for seq := range int64(100_000) {
		tail.add("a", wire.LiveEvent{StreamEvent: run.StreamEvent{Seq: seq + 1, Kind: run.Output, Data: make([]byte, 64)}, Follows: seq})
	}
	behind, _ := tail.After(attempt, 5)
	near, _ := tail.After(attempt, 99_990)
	if held := len(tail.events) * 128; held > wire.LiveWindow || len(behind) != 0 || len(near) != 10 {
		t.Errorf("it holds %d bytes, and gives %d events across a gap and %d of the last 10", held, len(behind), len(near))
	}
}
