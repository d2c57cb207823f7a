package gateway

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestACostlyChoreIsDoneLessOften(t *testing.T) {
	for name, c := range map[string]struct {
		took   time.Duration
		err    error
		rounds int
	}{
		"cheap":   {time.Millisecond, nil, 100},
		"costly":  {250 * time.Millisecond, nil, 11},
		"failing": {250 * time.Millisecond, errors.New("the database is away"), 100},
	} {
		synctest.Test(t, func(t *testing.T) {
			rounds := 0
			chore := sparingly(func(context.Context) error { rounds++; time.Sleep(c.took); return c.err })
			for range 100 {
				time.Sleep(sweepInterval)
				_ = chore(t.Context())
			}
			if rounds != c.rounds {
				t.Errorf("a %s chore was done %d times in 100, want %d", name, rounds, c.rounds)
			}
		})
	}
}
