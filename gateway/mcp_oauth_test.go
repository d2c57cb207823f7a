package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	souk "github.com/soukhq/souk/sdk/go"
)

const mcpCallback = "https://assistant.example/callback"

// connector is an MCP client that has registered, and the person who uses it.
type connector struct {
	oauth2.Config
	t        *testing.T
	person   visitor
	verifier string
}

func (n *node) connector(method, redirect string) *connector {
	body := fmt.Sprintf(`{"client_name": "<b>Helper</b>", "redirect_uris": [%q, "helper://callback"], "token_endpoint_auth_method": %q}`, redirect, method)
	response, err := http.Post(n.url+"/oauth/register", "application/json", strings.NewReader(body))
	check(err)
	defer response.Body.Close()
	var given struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
	}
	check(json.NewDecoder(response.Body).Decode(&given))
	style := oauth2.AuthStyleInParams
	if method == "client_secret_basic" {
		style = oauth2.AuthStyleInHeader
	}
	return &connector{t: n.t, person: n.signIn(), verifier: oauth2.GenerateVerifier(), Config: oauth2.Config{
		ClientID: given.ID, ClientSecret: given.Secret, RedirectURL: redirect,
		Endpoint: oauth2.Endpoint{AuthURL: "/console/mcp-clients/authorize", TokenURL: n.url + "/oauth/token", AuthStyle: style},
	}}
}

func (c *connector) page(options ...oauth2.AuthCodeOption) string {
	return c.AuthCodeURL("a state", append([]oauth2.AuthCodeOption{oauth2.S256ChallengeOption(c.verifier)}, options...)...)
}

// decideAt returns what the client is told.
func (v visitor) decideAt(page, decision string) url.Values {
	sent := v.send("POST "+page, url.Values{"decision": {decision}}).want(v.g.t, http.StatusOK, "Continue to")
	return must(url.Parse(strings.TrimPrefix(sent.header.Get("Refresh"), "0; url="))).Query()
}

func (c *connector) code() string { return c.person.decideAt(c.page(), "allow").Get("code") }

func (c *connector) exchange(code string, options ...oauth2.AuthCodeOption) (*oauth2.Token, error) {
	return c.Exchange(c.t.Context(), code, append([]oauth2.AuthCodeOption{oauth2.VerifierOption(c.verifier)}, options...)...)
}

func (c *connector) refresh(token string) (*oauth2.Token, error) {
	return c.TokenSource(c.t.Context(), &oauth2.Token{RefreshToken: token}).Token()
}

func (c *connector) refused(code string) func(*oauth2.Token, error) {
	return func(_ *oauth2.Token, err error) {
		c.t.Helper()
		if err == nil || !strings.Contains(err.Error(), code) {
			c.t.Errorf("got %v, want %s", err, code)
		}
	}
}

func (n *node) sendMCP(message string, headers ...string) answer {
	return n.call("POST /mcp", message, append(headers, "Content-Type", "application/json", "Accept", "application/json, text/event-stream")...)
}

func (n *node) opensMCP(token string) bool {
	return n.with(token).sendMCP(`{"jsonrpc": "2.0", "id": 1, "method": "ping"}`).status == http.StatusOK
}

func TestAnMCPClientSignsInAtAnyGatewayForMCPAlone(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.settings.PublicURL = "https://souk.example.com"
	g, _ := w.ready(echo)
	other := w.gateway()
	equal(t, "the challenge", visitor{g: g}.send("POST /mcp", nil).want(t, http.StatusUnauthorized, "").header.Get("WWW-Authenticate"),
		`Bearer resource_metadata="https://souk.example.com/.well-known/oauth-protected-resource/mcp", scope="invoke"`)
	visitor{g: g}.send("GET /.well-known/oauth-protected-resource/mcp", nil).want(t, http.StatusOK, `"resource":"https://souk.example.com/mcp"`)
	visitor{g: g}.send("GET /.well-known/oauth-authorization-server", nil).want(t, http.StatusOK, `"code_challenge_methods_supported":["S256"]`)

	var token *oauth2.Token
	for _, method := range []string{"none", "client_secret_post", "client_secret_basic"} {
		c := g.connector(method, mcpCallback)
		c.Endpoint.TokenURL = other.url + "/oauth/token"
		told := c.person.decideAt(c.page(oauth2.SetAuthURLParam("resource", "https://souk.example.com/mcp")), "allow")
		equal(t, "what comes with the code", told.Get("state")+" "+told.Get("iss"), "a state https://souk.example.com")
		token = must(c.refresh(must(c.exchange(told.Get("code"))).RefreshToken))
		equal(t, "the refresh token opens /mcp", g.opensMCP(token.RefreshToken), false)
	}
	client := g.with(token.AccessToken)
	equal(t, "a call failed", must(client.mcp().CallTool(ctx, &mcp.CallToolParams{Name: "dev_echo"})).IsError, false)
	client.call("GET /mcp", "").want(t, http.StatusMethodNotAllowed, "")
	for _, route := range []string{"GET /v1/runs", "POST /v1/listings/dev/echo/invoke", "POST /v1/approvals/any/approve"} {
		client.call(route, "").want(t, http.StatusUnauthorized, "")
	}
	visitor{g: g}.send("POST /console/sign-in", url.Values{"key": {token.AccessToken}}).want(t, http.StatusForbidden, "unknown")
	w.settings.PublicURL = "https://elsewhere.example.com"
	equal(t, "the token opens another audience", w.gateway().opensMCP(token.AccessToken), false)

	must(g.Reseal(ctx))
	keys, person := collect(g.Keys(ctx, "")), g.signIn()
	key := keys[slices.IndexFunc(keys, func(k souk.Key) bool { return k.MCPClient != "" })]
	equal(t, "the key", fmt.Sprint(key.Name, " ", key.MCPClient, " ", key.Roles), "<b>Helper</b> assistant.example [invoke]")
	_, err := g.RotateKey(ctx, "", key.ID, 0)
	wantProblem(t, err, souk.CodeWrongState, "MCP client")
	person.send("GET /console/mcp-clients", nil).want(t, http.StatusOK, key.ID)
	equal(t, "the token works", other.opensMCP(token.AccessToken), true)
	person.send("POST /console/mcp-clients/"+key.ID+"/revoke", nil).want(t, http.StatusSeeOther, "")
	equal(t, "the token works once revoked", other.opensMCP(token.AccessToken), false)
}

func TestWhatAnMCPSignInRefuses(t *testing.T) {
	w := newWorld(t)
	g := w.gateway()
	c, rival, set := g.connector("client_secret_post", mcpCallback), g.connector("none", mcpCallback), oauth2.SetAuthURLParam
	for want, option := range map[string]oauth2.AuthCodeOption{
		"S256": set("code_challenge_method", "plain"), "code_challenge": set("code_challenge", ""), "response_type": set("response_type", "token"),
		"another resource": set("resource", "https://other.example/mcp"), "redirect_uri": set("redirect_uri", mcpCallback+"2"),
		"https, or http at localhost": set("redirect_uri", "helper://callback"), "neither": set("client_id", "nobody"),
		"cannot be read": set("client_id", strings.Replace(g.url, "http:", "https:", 1)+"/client.json"),
	} {
		c.person.send("POST "+c.page(option), url.Values{"decision": {"allow"}}).want(t, http.StatusBadRequest, want)
	}
	forger := c.person
	forger.csrf = "guess"
	forger.send("POST "+c.page(), url.Values{"decision": {"allow"}}).want(t, http.StatusForbidden, "not from your session")
	narrow := g.with(must(g.CreateKey(t.Context(), "", &souk.KeyRequest{Roles: []souk.Role{souk.RoleInvoke}})).Token)
	narrow.signIn().send("POST "+c.page(), url.Values{"decision": {"allow"}}).want(t, http.StatusForbidden, "role tenant")
	equal(t, "a denial", c.person.decideAt(c.page(), "deny").Encode(), url.Values{"error": {"access_denied"}, "iss": {g.url}, "state": {"a state"}}.Encode())

	code := c.code()
	equal(t, "the code opens /mcp", g.opensMCP(code), false)
	c.refused("invalid_grant")(c.exchange(code, oauth2.VerifierOption(rival.verifier)))
	c.refused("invalid_grant")(c.exchange(code, set("redirect_uri", mcpCallback+"2")))
	c.refused("invalid_target")(c.exchange(code, set("resource", "https://other.example/mcp")))
	c.refused("invalid_grant")(rival.exchange(code, oauth2.VerifierOption(c.verifier)))
	c.refused("invalid_grant")(c.refresh(code))
	impostor := *c
	impostor.ClientSecret = ""
	c.refused("invalid_client")(impostor.exchange(code))
	first := must(c.exchange(code))
	c.refused("invalid_grant")(rival.refresh(first.RefreshToken))
	c.refused("invalid_grant")(c.refresh(first.AccessToken))
	equal(t, "the token works", g.opensMCP(first.AccessToken), true)
	equal(t, "the token works without its signature", g.opensMCP(first.AccessToken[:strings.LastIndex(first.AccessToken, ".")+1]), false)
	c.refused("invalid_grant")(c.exchange(code))
	equal(t, "the token works once its code was used twice", g.opensMCP(first.AccessToken), false)

	first = must(c.exchange(c.code()))
	must(c.refresh(first.RefreshToken))
	second := must(c.refresh(first.RefreshToken)) // as if the reply had been lost
	must(w.sql().Exec(`UPDATE sealed SET updated_at = updated_at - 31000000 WHERE kind = 'mcp-grant-1'`))
	equal(t, "the new token works", g.opensMCP(second.AccessToken), true)
	c.refused("invalid_grant")(c.refresh(first.RefreshToken))
	equal(t, "the new token works once an old one was used late", g.opensMCP(second.AccessToken), false)

	last := must(rival.exchange(rival.code()))
	visitor{g: g}.send("POST /oauth/revoke", url.Values{"client_id": {rival.ClientID}, "token": {last.RefreshToken}}).want(t, http.StatusOK, "")
	equal(t, "the token works once its client has revoked it", g.opensMCP(last.AccessToken), false)
}

func TestConnectingAnMCPClientInABrowser(t *testing.T) {
	g := newWorld(t).gateway()
	codes := make(chan string, 1)
	callback := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := r.FormValue("code"); code != "" {
			codes <- code
		}
		must(io.WriteString(w, "Back at the client"))
	}))
	defer callback.Close()
	c := g.connector("none", callback.URL+"/callback")
	b := newBrowser(t, g.url).open(c.page()).fill("key", g.token).click("Sign in").shows("<b>Helper</b>", "127.0.0.1", "your own computer").inspect("mcp-consent")
	b.click("Allow").shows("Back at the client")
	token := must(c.exchange(nextFrom(t, codes)))
	b.open("/console/mcp-clients").shows("<b>Helper</b>").inspect("mcp-clients").click("Revoke").shows("No client is connected")
	equal(t, "the token works once revoked", g.opensMCP(token.AccessToken), false)
}
