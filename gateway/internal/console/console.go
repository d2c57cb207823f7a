// Package console is the marketplace's web interface. Its pages are a client of the HTTP API,
// through the SDK and with the visitor's own key, so they can do nothing that the key cannot.
package console

import (
	"embed"
	"log/slog"
	"net/http"
	"strings"

	"github.com/soukhq/souk/gateway/internal/api"
	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/mcpauth"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	"github.com/soukhq/souk/gateway/internal/vault"
	souk "github.com/soukhq/souk/sdk/go"
)

const root = "/console/"

// policy admits the console's own files, and no inline script or style.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed static templates
var files embed.FS

// Console serves the pages. Set every exported field before calling Handler.
type Console struct {
	API http.Handler
	// Keys, Secrets, Vault and Limiters are only for sessions.
	Keys      records.Keys
	Secrets   records.Secrets
	Vault     *vault.Vault
	Limiters  *throttle.Limiters
	MCPAuth   *mcpauth.Server
	PublicURL string
	Currency  string
	Log       *slog.Logger

	origins *http.CrossOriginProtection
	// forms is the room for large ones. It is apart from the API's, which a page goes on to ask for.
	forms *inflight.Budget
}

var privatePages = map[string]page{
	"GET {$}":       (*visit).home,
	"POST sign-out": (*visit).signOut,

	"GET catalog":                               (*visit).catalog,
	"GET catalog/{publisher}/{name}":            (*visit).consent,
	"POST catalog/{publisher}/{name}/install":   (*visit).install,
	"POST catalog/{publisher}/{name}/configure": (*visit).configure,
	"POST catalog/{publisher}/{name}/pin":       (*visit).pin,
	"GET catalog/{publisher}/{name}/uninstall":  (*visit).confirmUninstall,
	"POST catalog/{publisher}/{name}/uninstall": (*visit).uninstall,
	"GET installs":                              (*visit).installs,
	"GET try/{publisher}/{name}":                (*visit).tryPage,
	"POST try/{publisher}/{name}":               (*visit).try,

	"GET chat/{publisher}/{name}":         (*visit).chat,
	"POST chat/{publisher}/{name}":        (*visit).say,
	"POST chat/{publisher}/{name}/fork":   (*visit).forkChat,
	"GET chat/{publisher}/{name}/delete":  (*visit).confirmChatDeletion,
	"POST chat/{publisher}/{name}/delete": (*visit).deleteChat,

	"GET connections":                 (*visit).connections,
	"POST connections/{name}/connect": (*visit).connect,
	"POST connections/store":          (*visit).storeCredential,
	"GET connections/{scope}/remove":  (*visit).confirmRemoval,
	"POST connections/{scope}/remove": (*visit).removeCredential,

	"GET runs":                          (*visit).runs,
	"GET runs/{id}":                     (*visit).run,
	"GET runs/{id}/news":                (*visit).runNews,
	"GET runs/{id}/events":              (*visit).runEvents,
	"GET runs/{id}/input":               (*visit).downloadInput,
	"GET runs/{id}/result":              (*visit).downloadResult,
	"GET runs/{id}/output":              (*visit).downloadOutput,
	"GET runs/{id}/artifacts/{file...}": (*visit).downloadArtifact,
	"GET runs/{id}/receipt":             (*visit).downloadReceipt,
	"POST runs/{id}/cancel":             (*visit).cancel,
	"GET runs/{id}/erase":               (*visit).confirmErasure,
	"POST runs/{id}/erase":              (*visit).erase,
	"POST runs/{id}/share":              (*visit).share,

	"POST runs/{id}/answer": (*visit).answer,
	"GET approvals":         (*visit).approvals,
	"GET approvals/{id}":    (*visit).heldCall,
	"POST approvals/{id}":   (*visit).decideCall,

	"GET schedules":              (*visit).schedules,
	"POST schedules":             (*visit).createSchedule,
	"GET schedules/{id}":         (*visit).schedule,
	"POST schedules/{id}/pause":  (*visit).pauseSchedule,
	"GET schedules/{id}/delete":  (*visit).confirmScheduleDeletion,
	"POST schedules/{id}/delete": (*visit).deleteSchedule,

	"GET mcp-clients":              (*visit).mcpClients,
	"GET mcp-clients/authorize":    (*visit).askForMCPClient,
	"POST mcp-clients/authorize":   (*visit).decideOnMCPClient,
	"POST mcp-clients/{id}/revoke": (*visit).revokeMCPClient,

	"GET usage":      (*visit).usage,
	"GET usage.csv":  (*visit).downloadStatement,
	"POST usage/cap": (*visit).setCap,

	"GET listings":                              (*visit).listings,
	"GET listings/{publisher}/{name}":           (*visit).versions,
	"POST listings/{publisher}/{name}/rollback": (*visit).rollBack,
	"GET reviews":                               (*visit).reviews,
	"GET reviews/{publisher}/{name}":            (*visit).review,
	"POST reviews/{publisher}/{name}":           (*visit).decide,

	"GET accounts":                 (*visit).accounts,
	"GET accounts/{name}/disable":  (*visit).confirmDisabling,
	"POST accounts/{name}/disable": (*visit).disable,
	"POST accounts/{name}/enable":  (*visit).enable,

	"GET hosts":                  (*visit).hosts,
	"GET model-fields":           (*visit).modelFields,
	"POST model-fields":          (*visit).changeModelField,
	"GET signals":                (*visit).signals,
	"GET kill-switch":            (*visit).killSwitch,
	"GET kill-switch/confirm":    (*visit).confirmRevocation,
	"POST kill-switch":           (*visit).revoke,
	"POST kill-switch/{id}/lift": (*visit).lift,
}

// Handler serves the console, and leaves every other request to the API.
func (c *Console) Handler() http.Handler {
	c.origins = api.Origins(c.PublicURL)
	c.forms = inflight.New(3*maxTryForm, maxTryForm)
	pages := http.NewServeMux()
	pages.Handle("GET /{$}", http.RedirectHandler(root, http.StatusFound))
	pages.Handle("GET "+root+"static/{file}", c.open((*visit).asset))
	pages.Handle("GET "+signInPath, c.open((*visit).signInPage))
	pages.Handle("POST "+signInPath, c.open((*visit).signIn))
	pages.Handle("GET "+api.CallbackPath, c.private((*visit).connected))
	for route, p := range privatePages {
		pages.Handle(strings.Replace(route, " ", " "+root, 1), c.private(p))
	}
	pages.Handle(root, c.private(func(*visit) error { return errNoPage }))

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !c.owns(r) {
			c.API.ServeHTTP(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		pages.ServeHTTP(w, r)
	})
}

func (c *Console) owns(r *http.Request) bool {
	if r.URL.Path == api.CallbackPath {
		// A consent that began on the command line ends in a browser that need not be signed in.
		_, err := c.keyOf(r.Context(), c.sessionOf(r))
		// Being signed in confirms nothing for an end user.
		owner, _, _ := c.Vault.Pending(r.Context(), r.URL.Query().Get("state"))
		return err == nil && owner.User == ""
	}
	return r.URL.Path == "/" || strings.HasPrefix(r.URL.Path+"/", root)
}

func (v *visit) home() error {
	if v.can(souk.RoleTenant) {
		return v.redirect(root + "catalog")
	}
	return v.redirect(root + "runs")
}
