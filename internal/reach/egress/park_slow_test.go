//go:build slow

package egress

import (
	"fmt"
	"sync"
	"testing"
	"time"
)

func TestBusyClientsLoseNothingHoweverOftenTheyAreMoved(t *testing.T) {
	v := newTraveller(t, nil)
	lines := []*line{v.secure(), v.secure(), v.secure(), nil}
	const rounds = 12
	for n := range rounds {
		var busy sync.WaitGroup
		for i, l := range lines {
			busy.Go(func() {
				if l == nil {
					l = v.secure()
				}
				must(0, l.SetDeadline(time.Now().Add(patience)))
				body := fmt.Sprintf("%q", download[:1+(n%4)*(3-i)*150_000])
				l.send(post("/echo", body)).want(t, body)
			})
		}
		time.Sleep(time.Duration(n) * time.Millisecond) // The moment of the move is what varies.
		v.move(func() {})
		busy.Wait()
	}
	v.wantSent(fmt.Sprintf("map[/echo:%d]", rounds*len(lines)))
}
