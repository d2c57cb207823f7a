package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStartWaitsItsTurnButNotForOneThatStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one := make(turns, 1)
		waited := func() (end func(), took time.Duration) {
			began := time.Now()
			end, err := one.await(t.Context())
			must(t, err)
			return end, time.Since(began)
		}
		endFirst, _ := waited()
		time.AfterFunc(time.Millisecond, endFirst)
		if _, took := waited(); took != time.Millisecond {
			t.Errorf("behind a start of 1 ms, one waited %v", took)
		}

		endFirst() // A second time, which must not end another's turn.
		hurried, cancel := context.WithTimeout(t.Context(), LongestTurn/4)
		defer cancel()
		if _, err := one.await(hurried); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a start that could not wait got %v", err)
		}
		if _, took := waited(); took != LongestTurn*3/4 {
			t.Errorf("behind a stalled start, one waited %v", took)
		}
	})
}
