package harness

import (
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
)

// WithinOneMonth waits for the next month if this one might end during the test. Caps, quotas and statements begin again then.
func WithinOneMonth(t testing.TB) {
	now := time.Now().UTC()
	if left := time.Until(time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC)); left < testenv.Patience(5*time.Minute) {
		t.Logf("waiting %v for the month to end", left)
		time.Sleep(left)
	}
}
