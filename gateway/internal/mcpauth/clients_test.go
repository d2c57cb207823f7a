package mcpauth

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/soukhq/souk/internal/reach/netguard"
)

func TestAClientsDocumentIsReadThroughTheGuard(t *testing.T) {
	const site = "https://example.com" // The test server's certificate has this name.
	var reached atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Add(1)
		id, more := "https://"+r.Host+r.URL.Path, ""
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/plain", http.StatusFound)
			return
		case "/other":
			id = site + "/plain"
		case "/signs":
			more = `"token_endpoint_auth_method": "private_key_jwt",`
		case "/either":
			more = `"token_endpoint_auth_method": "private_key_jwt", "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],`
		case "/huge":
			more = strings.Repeat(" ", maxBody)
		}
		fmt.Fprintf(w, `{%s "client_id": %q, "client_name": "Helper", "redirect_uris": ["http://localhost/callback"]}`, more, id)
	}))
	defer server.Close()
	guard, err := netguard.New(map[string]string{"example.com:443": server.Listener.Addr().String()})
	if err != nil {
		t.Fatal(err)
	}
	clients, roots := newDirectory(guard), x509.NewCertPool()
	roots.AddCert(server.Certificate())
	clients.http.Transport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}

	if _, err := clients.find(t.Context(), server.URL+"/plain"); err == nil || reached.Load() != 0 {
		t.Errorf("a loopback address that is not listed was reached %d times: %v", reached.Load(), err)
	}
	for id, want := range map[string]string{
		site + "/plain": "Helper", site + "/either": "Helper", site + "/moved": "answered 302", site + "/other": "its own address",
		site + "/signs": "method none", site + "/huge": "at most", site: "neither", site + "/a/../plain": "neither", "http://example.com/plain": "neither",
	} {
		if c, err := clients.find(t.Context(), id); !strings.Contains(fmt.Sprint(c.Name, err), want) {
			t.Errorf("%s: got %+v, %v; want %q", id, c, err, want)
		}
	}
}

func TestWhereAClientMayBeRedirected(t *testing.T) {
	c := client{Redirects: []string{"https://app.example/cb", "http://localhost/cb", "http://127.0.0.1:80/cb", "http://app.example/cb", "javascript:alert(1)", "https://%D0%B0pp.example/cb"}}
	for uri, want := range map[string]bool{
		"https://app.example/cb": true, "http://localhost:5123/cb": true, "http://127.0.0.1:5123/cb": true,
		"https://app.example:8443/cb": false, "https://app.example/cb/": false, "https://app.example/cb?x=1": false, "https://app.example/cb#x": false,
		"http://localhost:5123/other": false, "http://localhost:1@app.example/cb": false, "http://app.example/cb": false,
		"javascript:alert(1)": false, "https://%D0%B0pp.example/cb": false, "": false,
	} {
		if got := c.redirectsTo(uri); got != want {
			t.Errorf("%q: got %v, want %v", uri, got, want)
		}
	}
}
