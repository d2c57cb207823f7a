package journal

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

func TestAThousandTokensAreLiveAndTakeFewCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := create(t, t.TempDir())
		go func() {
			for last, sent := int64(0), 0; sent < 1000; sent++ {
				_, _ = j.Log(run.Stdout).Write([]byte("token"))
				event, live := j.Emit([]byte(`"token"`))
				if !live || event.Follows != last || event.Seq <= last {
					t.Errorf("after %d came %+v, live: %t", last, event, live)
				}
				last = event.Seq
				time.Sleep(2 * time.Millisecond)
			}
			j.Finish(wire.Finish{})
		}()
		commits, events := 0, 0
		err := j.Deliver(t.Context(), func(_ context.Context, batch wire.EventBatch) (wire.EventsAck, error) {
			commits, events = commits+1, events+len(batch.Events)
			time.Sleep(5 * time.Millisecond) // More come meanwhile.
			return wire.EventsAck{}, nil
		})
		if err != nil || commits > 11 || events < 1001 || events > 1001+commits+1 {
			t.Errorf("%d events took %d commits: %v", events, commits, err)
		}
	})
}

func TestWhatIsLiveAndWhatIsKeptAreBounded(t *testing.T) {
	j, value, published := create(t, t.TempDir()), bytes.Repeat([]byte("1"), 64<<10), 0
	for range 130 {
		if _, live := j.Emit(value); live {
			published += len(value)
		}
	}
	j.Emit([]byte("1")) // It would fit, but not after a gap.
	j.Finish(wire.Finish{})
	events := delivered(t, j)
	if notes := strings.Join(events[len(events)-1].Finish.Notes, ""); len(events) != 129 || !strings.Contains(notes, "first 128 events") || !strings.Contains(notes, "3 more were cut") {
		t.Errorf("got %d events, and %q", len(events), notes)
	}
	if published == 0 || published > wire.LiveWindow {
		t.Errorf("%d bytes were published with none stored", published)
	}
}
