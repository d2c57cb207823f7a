package gateway_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/gateway/internal/api"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestEveryRouteIsInTheOpenAPIDescription(t *testing.T) {
	for _, route := range api.Routes() {
		method, path, _ := strings.Cut(regexp.MustCompile(`[:*](\w+)`).ReplaceAllString(route, "{$1}"), " ")
		if _, ok := described().Paths[path][strings.ToLower(method)]; !ok {
			t.Errorf("%s is not described", route)
		}
	}
}

func TestSchemathesis(t *testing.T) { schemathesis(t, "--phases", "coverage") }

// schemathesis sends a gateway requests, valid and not, that it makes from the description that the gateway serves.
func schemathesis(t *testing.T, args ...string) {
	program := testenv.Program(t, "schemathesis")
	w := newWorld(t)
	w.settings.OAuth = map[string]gateway.OAuthProvider{"books": consentingProvider(t)}
	g, _ := w.ready(mischief)
	must(g.Install(t.Context(), "echo", souk.InstallRequest{Version: "1.0.0"}))
	g.account("acme", souk.RolePublisher, souk.RoleTenant)

	var served map[string]any
	check(json.Unmarshal([]byte(g.with("-").call("GET /openapi.json", "").want(t, http.StatusOK, `"openapi":"3.1.0"`).body), &served))
	// The gateway would post to whatever address was made up for these fields.
	for name, schema := range served["components"].(map[string]any)["schemas"].(map[string]any) {
		if fields, ok := schema.(map[string]any)["properties"].(map[string]any); ok && strings.HasSuffix(name, "Request") {
			delete(fields, "webhook_url")
			delete(fields, "waiting_webhook_url")
		}
	}
	file := filepath.Join(w.dir, "openapi.json")
	check(os.WriteFile(file, must(json.Marshal(served)), 0o600))

	config := must(filepath.Abs("testdata/schemathesis.toml"))
	run := exec.CommandContext(t.Context(), program, append([]string{"--config-file", config, "run", file, "--url", g.url, "--no-color"}, args...)...)
	run.Dir, run.SysProcAttr = w.dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // another test's panic runs no clean-up
	run.Env = append(os.Environ(), "NO_PROXY=127.0.0.1", "SOUK_TOKEN="+g.token,
		"RUN="+g.invoke("echo", nil).ID,
		"BUILD="+g.publish("other", "1.0.0", "").ID,
		"KEY="+collect(g.Keys(t.Context(), "acme"))[0].ID,
		"REVOCATION="+must(g.Revoke(t.Context(), souk.RevokeRequest{Publisher: "acme"})).ID)
	output, err := run.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Error(err)
	}
}
