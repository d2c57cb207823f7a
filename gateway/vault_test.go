package gateway_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/internal/reach/runtoken"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const canary = "sk-canary-5f1c0d"

func (w *world) wantNotStored(secrets ...string) {
	w.t.Helper()
	for _, path := range must(filepath.Glob(w.database + "*")) {
		for _, secret := range secrets {
			if bytes.Contains(must(os.ReadFile(path)), []byte(secret)) {
				w.t.Errorf("%s holds %q in the clear", filepath.Base(path), secret)
			}
		}
	}
}

func TestACredentialGoesOnlyToTheHostOfALiveRunWithItsScope(t *testing.T) {
	w := newWorld(t)
	release := make(chan struct{})
	g, h := w.ready(until(release))
	ctx := t.Context()
	for _, scope := range []string{"invoices:read", "invoices:pay"} {
		if answer := g.call("PUT /v1/secrets/"+scope, `{"value": "`+canary+`"}`).want(t, http.StatusOK, "static"); strings.Contains(answer.body, canary) {
			t.Errorf("the answer holds the value: %s", answer.body)
		}
	}
	equal(t, "the list holds the value", strings.Contains(g.call("GET /v1/secrets", "").want(t, http.StatusOK, "invoices:pay").body, canary), false)
	g.call("PUT /v1/secrets/invoices:read", `{"value": "a\nb"}`).want(t, http.StatusBadRequest, "line break")
	g.call("PUT /v1/secrets/invoices:read", `{}`).want(t, http.StatusBadRequest, "empty")
	g.call("PUT /v1/secrets/two%20words", `{"value": "a"}`).want(t, http.StatusBadRequest, "not a scope")
	acme := g.account("acme", souk.RolePublisher, souk.RoleTenant)
	acme.publish("echo", "1.0.0", "scopes: [invoices:read]")

	run, cancelled := g.running("echo").ID, g.running("echo").ID
	equal(t, "its own", must(h.credential(run, "invoices:read")), wire.Credential{Found: true, Value: canary})
	equal(t, "none stored", must(h.credential(run, "mail:read")), wire.Credential{})
	equal(t, "another tenant's run", must(h.credential(acme.running("echo").ID, "invoices:read")), wire.Credential{})
	refused := func(what string, h *host, run, scope string) {
		t.Helper()
		if credential, err := h.credential(run, scope); err == nil || !strings.Contains(err.Error(), "no live run") {
			t.Errorf("%s: got %v, %v", what, credential, err)
		}
	}
	refused("an undeclared scope", h, run, "invoices:pay")
	refused("another host", w.host("host-b", qemu, 1, 0, echo), run, "invoices:read")
	refused("an unknown run", h, "run_unknown", "invoices:read")
	must(g.Cancel(ctx, cancelled))
	refused("a cancelled run", h, cancelled, "invoices:read")
	check(g.DeleteSecret(ctx, "invoices:read"))
	equal(t, "deleted", must(h.credential(run, "invoices:read")), wire.Credential{})
	close(release)
	g.wait(run)
	refused("an ended run", h, run, "invoices:read")
	w.wantNotStored(canary, g.token)
}

func TestTheKeyRingRotates(t *testing.T) {
	w := newWorld(t)
	g, h := w.ready(until(nil))
	must(g.SetSecret(t.Context(), "invoices:read", canary))
	run := g.running("echo")
	path := filepath.Join(w.dir, "keyring")
	old, next := string(must(os.ReadFile(path))), keyring.NewLine()+"\n"

	check(os.WriteFile(path, []byte(next+old), 0o600))
	// There are also the signing, log, run and recording keys, and the lineage, unless the gateway has just written that anew.
	if first := g.call("POST /v1/admin/reseal", ""); !strings.Contains(first.body, `{"resealed":5,"unreadable":0}`) {
		first.want(t, http.StatusOK, `{"resealed":6,"unreadable":0}`)
	}
	g.call("POST /v1/admin/reseal", "").want(t, http.StatusOK, `{"resealed":0,"unreadable":0}`)
	check(os.WriteFile(path, []byte(next), 0o600))
	g.call("POST /v1/admin/reseal", "").want(t, http.StatusOK, `{"resealed":0,"unreadable":0}`)
	equal(t, "the credential", must(h.credential(run.ID, "invoices:read")).Value, canary)

	wrong := filepath.Join(w.dir, "wrong")
	check(os.WriteFile(wrong, []byte(old), 0o600))
	for ring, want := range map[string]string{wrong: "not this database's key ring", wrong + "-missing": "first started with"} {
		config := w.config()
		config.KeyRing = ring
		if _, err := gateway.Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("starting with %s: %v", filepath.Base(ring), err)
		}
	}
}

func TestSigningKeysRotateWithoutDroppingARun(t *testing.T) {
	w := newWorld(t)
	w.settings.Lease = shortLease
	tokens := make(chan string, 1)
	g, h := w.ready(func(r *hostedRun) wire.Finish { tokens <- r.grant.Token; return until(nil)(r) })
	type minted struct{ run, token, key string }
	mint := func() minted {
		run, token := g.running("echo").ID, <-tokens
		parsed, _, err := jwt.NewParser().ParseUnverified(token, jwt.MapClaims{})
		check(err)
		if left := time.Until(must(parsed.Claims.GetExpirationTime()).Time); left < 9*time.Minute || left > 11*time.Minute {
			t.Errorf("the token of a ten-minute run lasts %s", left)
		}
		return minted{run, token, parsed.Header["kid"].(string)}
	}
	old := mint()
	claims := must(h.verifier.Verify(old.token, old.run, 0))
	equal(t, "claims", string(must(json.Marshal(claims))), string(must(json.Marshal(runtoken.Claims{
		Identity: run.Identity{ID: old.run, Tenant: "dev", Listing: "dev/echo", Version: "1.0.0", Publisher: "dev"}, Scopes: []string{"invoices:read", "mail:read"},
	}))))

	var rotation struct {
		SignsFrom time.Time `json:"signs_from"`
	}
	asked := time.Now()
	check(json.Unmarshal([]byte(g.call("POST /v1/admin/rotate-signing-key", "").body), &rotation))
	equal(t, "the new key waits out every lease", rotation.SignsFrom.After(asked.Add(shortLease)), true)
	testenv.Eventually(t, "the host has the new key", func() bool { return h.keys.Load() == 2 })
	if early := mint(); time.Now().Before(rotation.SignsFrom) {
		equal(t, "the key, before its time", early.key, old.key)
	}
	time.Sleep(time.Until(rotation.SignsFrom)) // the moment that the gateway promised is the subject
	next := mint()
	equal(t, "the old key still signs", next.key == old.key, false)
	must(h.verifier.Verify(next.token, next.run, 0))
	must(h.verifier.Verify(old.token, old.run, 0))

	for _, run := range collect(g.Runs(t.Context(), nil)) {
		must(g.Cancel(t.Context(), run.ID))
	}
	testenv.Eventually(t, "the old key is retired", func() bool { return h.keys.Load() == 1 })
	must(h.verifier.Verify(next.token, next.run, 0))
}

func TestSettingsNameEachMistake(t *testing.T) {
	err := gateway.Settings{PublicURL: "souk.test", Lease: time.Second, OAuth: map[string]gateway.OAuthProvider{"mail": {Grants: []string{"a b"}}}}.Validate()
	for _, key := range []string{"public_url", "lease", "oauth.mail.auth_url", "oauth.mail.token_url", "oauth.mail.client_id", "oauth.mail.grants"} {
		if err == nil || !strings.Contains(err.Error(), key+":") {
			t.Errorf("%s is not named in: %v", key, err)
		}
	}
}
