package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soukhq/souk/gateway/internal/api"
	souk "github.com/soukhq/souk/sdk/go"
)

// notForTheSDK are the routes under /v1 that have other clients.
var notForTheSDK = map[string]string{
	api.ConnectPath:    "an end user's browser",
	api.CallbackPath:   "a browser",
	"/v1/audit/export": "shell tools; Records yields the same records, page by page",

	"/v1/log/:key/checkpoint": "witnesses and monitors",
	"/v1/log/:key/tile/*tile": "witnesses and monitors",
}

// Every method of the client is called once, with arguments made up from its types.
func TestTheSDKReachesEveryRouteAndNoOther(t *testing.T) {
	var (
		mu      sync.Mutex
		reached = map[string]bool{}
		// An inspection's output is held back until its input has come.
		inputSent = make(chan struct{})
		sendInput = sync.OnceFunc(func() { close(inputSent) })
	)
	routes := http.NewServeMux()
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the SDK calls %s %s, which is no route", r.Method, r.URL.Path)
		w.WriteHeader(http.StatusNotFound)
	})
	for _, route := range api.Routes() {
		_, path, _ := strings.Cut(route, " ")
		if !strings.HasPrefix(path, "/v1/") || notForTheSDK[path] != "" {
			continue
		}
		reached[route] = false
		pattern := regexp.MustCompile(`\*(\w+)`).ReplaceAllString(regexp.MustCompile(`:(\w+)`).ReplaceAllString(route, "{$1}"), "{$1...}")
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			reached[route] = true
			mu.Unlock()
			if strings.HasSuffix(path, ":inspection/input") {
				sendInput()
			} else if strings.HasSuffix(path, ":inspection/output") {
				select {
				case <-inputSent:
				case <-r.Context().Done():
				}
			}
			fmt.Fprint(w, `{"status": "succeeded", "done": true, "run": "x", "inspection": "x"}`)
		})
	}
	server := httptest.NewServer(routes)
	defer server.Close()
	client, err := souk.NewClient(&souk.Config{URL: server.URL, Token: "key", MaxAttempts: 1})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, method := range reflect.ValueOf(client).Methods() {
		callWithAnything(ctx, method)
	}

	mu.Lock()
	defer mu.Unlock()
	for route, ok := range reached {
		if !ok {
			t.Errorf("no method of the SDK's Client reaches %s", route)
		}
	}
}

// callWithAnything also reads to its end whatever iterator the method returns.
func callWithAnything(ctx context.Context, method reflect.Value) {
	samples := []any{ctx, "x@1.0.0", strings.NewReader(""), io.Discard, &souk.ExecOptions{Stdin: strings.NewReader("")}}
	var args []reflect.Value
	for parameter := range method.Type().Ins() {
		arg := reflect.Zero(parameter)
		for _, sample := range samples {
			if reflect.TypeOf(sample).AssignableTo(parameter) && parameter != reflect.TypeFor[any]() {
				arg = reflect.ValueOf(sample)
			}
		}
		args = append(args, arg)
	}
	if method.Type().IsVariadic() {
		args = args[:len(args)-1]
	}
	for _, result := range method.Call(args) {
		if result.Type().CanSeq2() && result.Kind() == reflect.Func {
			for range result.Seq2() {
			}
		}
	}
}
