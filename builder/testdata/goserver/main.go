package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/google/uuid"
)

func main() {
	http.HandleFunc("GET /ping", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, time.Now()) })
	http.HandleFunc("POST /invocations", func(w http.ResponseWriter, r *http.Request) {
		var input struct{ Stream, Fail bool }
		json.NewDecoder(r.Body).Decode(&input)
		if !input.Stream {
			json.NewEncoder(w).Encode(map[string]any{
				"drawn": []any{rand.Float64(), uuid.NewString()}, "now": time.Now().Unix(),
				"mode": os.Getenv("MODE"), "token": os.Getenv("SOUK_RUN_TOKEN"), "run": r.Header.Get("Souk-Run-Id"),
			})
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: {\"n\": 1}\n\n")
		w.(http.Flusher).Flush()
		if input.Fail {
			panic("no such order")
		}
		fmt.Fprint(w, "data: {\"n\": 2}\n\n")
	})
	log.Print("started at version one")
	log.Fatal(http.ListenAndServe("localhost:8080", nil))
}
