package policy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// Unless the arguments are marked as unclear, they have every recipient that a server finds in the request.
func FuzzRequestArgs(f *testing.F) {
	f.Add("to=ada", "application/x-www-form-urlencoded", []byte("t%6f=eve&to=7"))
	f.Add("", "application/json; charset=UTF-8", []byte(`{"t\u006f": "eve", "more": [1e400, {"to": null}]}`))
	f.Add("a=1;to=eve", "text/plain", []byte(`{"x": "&to=eve&"}`))
	f.Add("", "multipart/form-data; boundary=b", []byte("--b\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\neve\r\n--b--\r\n"))
	f.Fuzz(func(t *testing.T, query, contentType string, body []byte) {
		args := RequestArgs(nil, query, contentType, body)
		strictjson.Encode(args.Values) // They are shown to a person so, and it panics on what is not JSON.
		if _, err := args.forRules(); err != nil {
			return
		}
		server, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(body))
		server.URL = &url.URL{RawQuery: query}
		server.Header.Set("Content-Type", contentType)
		_ = server.ParseMultipartForm(1 << 20) // It reads any other form too, and keeps what it can.
		found := server.Form["to"]
		var object map[string]any
		if json.Unmarshal(body, &object) == nil && contentType == "application/json" {
			if to, isText := object["to"].(string); isText {
				found = append(found, to)
			}
		}
		ours, many := args.Values["to"].(repeated)
		if !many {
			ours = repeated{args.Values["to"]}
		}
		for _, to := range found {
			if !slices.Contains(ours, any(to)) && !slices.Contains(ours, any(json.Number(to))) {
				t.Errorf("a server finds %q, and the policy %v", to, args.Values)
			}
		}
	})
}
