package souktest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	souk "github.com/soukhq/souk/sdk/go"
)

// Emit sends a value to those who follow the run whose function was given ctx.
func Emit(ctx context.Context, value any) error {
	r, ok := Stdout(ctx).(*run)
	if !ok {
		return errors.New("the context is not that of a listing's function")
	}
	data, err := json.Marshal(value)
	r.gateway.mu.Lock()
	defer r.gateway.mu.Unlock()
	if err == nil && !r.Status.Done() {
		r.emitted = append(r.emitted, data)
		r.gateway.announce()
	}
	return err
}

// events answers with a stream. An event's id is its place in it.
func (g *Gateway) events(_ *http.Request, r *run) any {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Location", "/v1/runs/"+r.ID)
		after, _ := strconv.Atoi(request.URL.Query().Get("after")) // Absent, it is the start.
		g.mu.Lock()
		over := r.Status.Done() && after > len(r.emitted)
		g.mu.Unlock()
		if over {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		for ended := false; !ended && request.Context().Err() == nil; {
			_ = http.NewResponseController(w).Flush() // The client may have gone.
			var out []byte
			g.mu.Lock()
			g.await(request, func() bool { return r.Status.Done() || len(r.emitted) > after })
			for ; after < len(r.emitted); after++ {
				out = fmt.Appendf(out, "id: %d\nevent: %s\ndata: %s\n\n", after+1, souk.EventOutput, r.emitted[after])
			}
			if ended = r.Status.Done(); ended {
				whole, _ := json.Marshal(r.Run) // A run always encodes.
				out = fmt.Appendf(out, "id: %d\nevent: %s\ndata: %s\n\n", after+1, souk.EventEnd, whole)
			}
			g.mu.Unlock()
			_, _ = w.Write(out)
		}
	})
}
