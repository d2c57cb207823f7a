package gateway_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/gateway/internal/api"
	souk "github.com/soukhq/souk/sdk/go"
)

// access lists who may use each route, by initial: operator, publisher, tenant, a tenant's invoke-only key, or anyone.
var access = map[string]string{
	"GET /healthz":                                    "anyone",
	"GET /openapi.json":                               "anyone",
	"GET /souk.schema.json":                           "anyone",
	"GET /readyz":                                     "anyone",
	"GET /v1/oauth/callback":                          "anyone",
	"POST /v1/builds":                                 "p",
	"GET /v1/builds":                                  "op",
	"POST /v1/builds/:id/cancel":                      "op",
	"POST /v1/accounts/:account/disable":              "o",
	"POST /v1/accounts/:account/enable":               "o",
	"GET /v1/builds/:id":                              "op",
	"GET /v1/builds/:id/events":                       "op",
	"GET /v1/listings":                                "opti",
	"GET /v1/listings/:publisher/:name":               "opti",
	"GET /v1/listings/:publisher/:name/versions":      "opti",
	"POST /v1/listings/:publisher/:name/invoke":       "ti",
	"GET /v1/runs":                                    "opti",
	"GET /v1/runs/:id":                                "opti",
	"POST /v1/runs/:id/cancel":                        "oti",
	"GET /v1/runs/:id/waits":                          "opti",
	"POST /v1/runs/:id/answer":                        "ti",
	"GET /v1/approvals":                               "ti",
	"GET /v1/approvals/:id":                           "ti",
	"POST /v1/approvals/:id/approve":                  "t",
	"POST /v1/approvals/:id/deny":                     "t",
	"GET /v1/runs/:id/logs":                           "opti",
	"GET /v1/runs/:id/events":                         "opti",
	"GET /v1/runs/:id/timeline":                       "opti",
	"GET /v1/oauth/providers":                         "t",
	"GET /v1/runs/:id/audit":                          "opti",
	"GET /v1/runs/:id/artifacts/*name":                "opti",
	"GET /v1/evidence":                                "ot",
	"GET /v1/runs/:id/evidence":                       "ot",
	"DELETE /v1/runs/:id/evidence":                    "o",
	"GET /v1/runs/:id/inspections":                    "ot",
	"POST /v1/runs/:id/inspections":                   "o",
	"GET /v1/runs/:id/inspections/:inspection/output": "o",
	"POST /v1/runs/:id/inspections/:inspection/input": "o",
	"DELETE /v1/runs/:id/inspections/:inspection":     "o",
	"GET /v1/scopes":                                  "opt",
	"GET /v1/model-fields":                            "o",
	"PUT /v1/model-fields/:provider/:field":           "o",
	"DELETE /v1/model-fields/:provider/:field":        "o",
	"GET /v1/secrets":                                 "t",
	"PUT /v1/secrets/*scope":                          "t",
	"DELETE /v1/secrets/*scope":                       "t",
	"GET /v1/webhook-secret":                          "t",
	"POST /v1/oauth/:provider/authorize":              "t",
	"POST /mcp":                                       "ti",
	"GET /v1/runs/:id/input":                          "opti",
	"DELETE /v1/runs/:id/content":                     "ot",
	"PUT /v1/runs/:id/share":                          "t",
	"DELETE /v1/runs/:id/share":                       "t",
	"POST /v1/listings/:publisher/:name/rollback":     "p",
	"GET /v1/reviews":                                 "op",
	"GET /v1/reviews/:publisher/:name":                "op",
	"POST /v1/reviews/:publisher/:name/approve":       "o",
	"POST /v1/reviews/:publisher/:name/reject":        "o",
	"GET /v1/catalog":                                 "opti",
	"GET /v1/catalog/:publisher/:name":                "opti",
	"GET /v1/installs":                                "ti",
	"GET /v1/installs/:publisher/:name":               "ti",
	"PUT /v1/installs/:publisher/:name":               "t",
	"PATCH /v1/installs/:publisher/:name":             "t",
	"DELETE /v1/installs/:publisher/:name":            "t",
	"GET /v1/publisher-secrets":                       "p",
	"PUT /v1/publisher-secrets/*scope":                "p",
	"DELETE /v1/publisher-secrets/*scope":             "p",
	"POST /v1/accounts/:account/keys/:id/rotate":      "opt",
	"GET /v1/accounts":                                "o",
	"POST /v1/accounts":                               "o",
	"GET /v1/accounts/:account":                       "opti",
	"GET /v1/accounts/:account/keys":                  "opt",
	"POST /v1/accounts/:account/keys":                 "opt",
	"DELETE /v1/accounts/:account/keys/:id":           "opt",
	"POST /v1/revocations":                            "op",
	"POST /v1/listings/:publisher/:name/purge":        "op",
	"GET /v1/revocations":                             "op",
	"POST /v1/revocations/:id/lift":                   "o",
	"GET /v1/signals":                                 "o",
	"GET /v1/runs/:id/receipt":                        "oti",
	"GET /v1/audit/checkpoint":                        "opti",
	"GET /v1/log/:key/checkpoint":                     "anyone",
	"GET /v1/log/:key/tile/*tile":                     "anyone",
	"GET /v1/audit/records":                           "opti",
	"GET /v1/audit/export":                            "opti",
	"GET /v1/audit/verify":                            "o",
	"GET /v1/audit/actions":                           "o",
	"GET /v1/usage":                                   "opt",
	"GET /v1/spending":                                "ti",
	"PUT /v1/spending/cap":                            "t",
	"DELETE /v1/spending/cap":                         "t",
	"GET /v1/accounts/:account/quota":                 "oti",
	"PUT /v1/accounts/:account/quota":                 "o",
	"DELETE /v1/accounts/:account/quota":              "o",
	"GET /v1/sessions":                                "ti",
	"GET /v1/session-expiry":                          "ti",
	"PUT /v1/session-expiry":                          "t",

	"GET /v1/listings/:publisher/:name/sessions/:session":       "ti",
	"DELETE /v1/listings/:publisher/:name/sessions/:session":    "ti",
	"POST /v1/listings/:publisher/:name/sessions/:session/fork": "ti",

	"GET /v1/users":                   "t",
	"DELETE /v1/users/:user":          "t",
	"GET /v1/shared-scopes":           "t",
	"PUT /v1/shared-scopes/*scope":    "t",
	"DELETE /v1/shared-scopes/*scope": "t",
	"GET /v1/connect":                 "anyone",
	"POST /v1/connect":                "anyone",
	"POST /v1/schedules":              "t",
	"GET /v1/schedules":               "t",
	"GET /v1/schedules/:id":           "t",
	"POST /v1/schedules/:id/pause":    "t",
	"POST /v1/schedules/:id/resume":   "t",
	"DELETE /v1/schedules/:id":        "t",

	"POST /a2a/:publisher/:name":                            "ti",
	"GET /a2a/:publisher/:name/.well-known/agent-card.json": "ti",

	"GET /v1/policy":       "t",
	"PUT /v1/policy":       "t",
	"POST /v1/policy/test": "ot",
	"GET /v1/vouched":      "t",
	"PATCH /v1/vouched":    "t",

	"GET /v1/hosts":                     "o",
	"POST /v1/admin/gc":                 "o",
	"POST /v1/admin/rotate-signing-key": "o",
	"POST /v1/admin/reseal":             "o",
}

func TestEveryRouteForEveryRole(t *testing.T) {
	w := newWorld(t)
	w.settings.Limits.SignInsPerMinute = 4 * len(access) // Three fail at each route.
	g := w.gateway()
	revoked := must(g.CreateKey(t.Context(), "dev", nil))
	check(g.RevokeKey(t.Context(), "dev", revoked.ID))
	expired := must(g.CreateKey(t.Context(), "dev", nil))
	must(g.RotateKey(t.Context(), "dev", expired.ID, 0))
	strangers := map[string]string{"no key": "", "an unknown key": "souk_unknown", "a revoked key": revoked.Token, "an expired key": expired.Token}
	members := map[souk.Role]*node{}
	for _, role := range api.AllRoles {
		members[role] = g.account("only-"+string(role), role)
	}
	// This key's account has every role.
	members[souk.RoleInvoke] = g.with(must(g.CreateKey(t.Context(), "dev", &souk.KeyRequest{Roles: []souk.Role{souk.RoleInvoke}})).Token)

	equal(t, "routes in the table", len(access), len(api.Routes()))
	for _, route := range api.Routes() {
		if access[route] == "" {
			t.Errorf("%s is missing from the table: say who may use it", route)
			continue
		}
		allowed, request := access[route], regexp.MustCompile(`:\w+`).ReplaceAllString(route, "-")
		for who, token := range strangers {
			stranger := *g
			stranger.token = token
			answer := stranger.call(request, "")
			refused := answer.status == http.StatusUnauthorized && strings.HasPrefix(answer.header.Get("WWW-Authenticate"), "Bearer")
			equal(t, route+" refuses "+who, refused, allowed != "anyone")
		}
		for role, member := range members {
			status := member.call(request, "").status
			if status == http.StatusUnauthorized || status >= http.StatusInternalServerError {
				t.Errorf("%s gave a %s %d", route, role, status)
			}
			equal(t, route+" refuses a "+string(role), status == http.StatusForbidden, allowed != "anyone" && !strings.Contains(allowed, string(role[0])))
		}
	}
}

func TestAccountsSeeNothingOfEachOther(t *testing.T) {
	g, _ := newWorld(t).ready(echo)
	acme, rival := g.account("acme", souk.RolePublisher, souk.RoleTenant), g.account("acm", souk.RolePublisher, souk.RoleTenant)
	build, run := acme.publish("private", "1.0.0", "").ID, acme.invoke("private", nil).ID
	must(acme.SetSecret(t.Context(), "invoices:read", "value"))
	key := collect(acme.Keys(t.Context(), "acme"))[0].ID

	for route, status := range map[string]int{
		"GET /v1/builds/" + build: 404, "GET /v1/builds/" + build + "/events": 404,
		"GET /v1/runs/" + run: 404, "GET /v1/runs/" + run + "/logs": 404, "GET /v1/runs/" + run + "/audit": 404, "POST /v1/runs/" + run + "/cancel": 404,
		"GET /v1/listings/acme/private": 404, "GET /v1/listings/acme/private/versions": 404,
		"GET /v1/runs?tenant=acme": 403, "GET /v1/accounts/acme": 403, "GET /v1/accounts/acme/keys": 403,
	} {
		equal(t, "a rival: "+route, rival.call(route, "").status, status)
		equal(t, "its owner: "+route, acme.call(route, "").status, http.StatusOK)
		equal(t, "an operator: "+route, g.call(route, "").status, http.StatusOK)
	}
	for _, route := range []string{"GET /v1/runs", "GET /v1/runs?publisher=acme", "GET /v1/listings", "GET /v1/secrets"} {
		rival.call(route, "").want(t, http.StatusOK, `"items":[]`)
	}
	rival.call("POST /v1/listings/acme/private/invoke", "").want(t, http.StatusNotFound, "not in the catalog")
	g.call("POST /v1/listings/acme/private/invoke", "").want(t, http.StatusNotFound, "not in the catalog")
	rival.call("POST /v1/accounts/acme/keys", "").want(t, http.StatusForbidden, "")
	rival.call("DELETE /v1/accounts/-/keys/"+key, "").want(t, http.StatusNotFound, "")
	rival.call("DELETE /v1/secrets/invoices:read", "").want(t, http.StatusNotFound, "")
}

func TestAKeyCannotWidenItself(t *testing.T) {
	g := newWorld(t).gateway()
	wide := must(g.CreateKey(t.Context(), "dev", nil))
	narrow := g.with(must(g.CreateKey(t.Context(), "dev", &souk.KeyRequest{Name: "ci", Roles: []souk.Role{souk.RoleTenant}})).Token)
	narrow.call("POST /v1/accounts/-/keys", "").want(t, http.StatusForbidden, "its own roles")
	narrow.call("DELETE /v1/accounts/-/keys/"+wide.ID, "").want(t, http.StatusForbidden, "its own roles")
	narrow.call("POST /v1/accounts/-/keys", `{"roles": ["tenant"]}`).want(t, http.StatusCreated, `"token"`)

	g.account("acme", souk.RoleTenant)
	g.call("POST /v1/accounts/acme/keys", `{"roles": ["operator"]}`).want(t, http.StatusForbidden, "than its account")
	g.call("POST /v1/accounts", `{"name": "acme", "roles": ["tenant"]}`).want(t, http.StatusConflict, "exists")
	g.call("POST /v1/accounts", `{"name": "a/b", "roles": ["tenant"]}`).want(t, http.StatusBadRequest, "name")
	g.call("POST /v1/accounts", `{"name": "b", "roles": ["root"]}`).want(t, http.StatusBadRequest, "roles")
	if listed := g.call("GET /v1/accounts/-/keys", "").want(t, http.StatusOK, wide.ID); strings.Contains(listed.body, "token") {
		t.Errorf("a list of keys shows tokens: %s", listed.body)
	}
}

func TestBootstrapKeepsAWorkingKeyAndReplacesAnother(t *testing.T) {
	w := newWorld(t)
	g, ctx := w.gateway(), t.Context()
	equal(t, "the key", must(gateway.Bootstrap(ctx, w.database, "dev", g.token)), g.token)
	check(g.RevokeKey(ctx, "dev", collect(g.Keys(ctx, "dev"))[0].ID))
	g = g.with(must(gateway.Bootstrap(ctx, w.database, "dev", g.token)))

	g.account("acme", souk.RoleTenant)
	if _, err := gateway.Bootstrap(ctx, w.database, "acme", ""); err == nil || !strings.Contains(err.Error(), "not an operator") {
		t.Errorf("bootstrapping a tenant: %v", err)
	}
}
