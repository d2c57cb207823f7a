// Package api is the gateway's HTTP API.
package api

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/soukhq/souk/gateway/internal/a2a"
	"github.com/soukhq/souk/gateway/internal/auditlog"
	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/forensics"
	"github.com/soukhq/souk/gateway/internal/mcpauth"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/gateway/internal/schedules"
	"github.com/soukhq/souk/gateway/internal/throttle"
	"github.com/soukhq/souk/gateway/internal/vault"
	souk "github.com/soukhq/souk/sdk/go"
)

// API is all that the routes need between them: routes.go deals it out. Set every field before calling Handler.
type API struct {
	Store     *records.Store
	Content   records.Contents
	Funds     records.Funds
	Fleet     *placement.Fleet
	Signer    *vault.Signer
	Catalog   *catalog.Catalog
	Admission *runs.Admission
	Follower  *runs.Follower
	Stopper   *runs.Stopper
	Waiter    *runs.Waiter
	Eraser    *runs.UserEraser
	Scheduler *schedules.Scheduler
	Agents    *a2a.Agents
	Forensics *forensics.Service
	Vault     *vault.Vault
	AuditLog  *auditlog.Log
	MCPAuth   *mcpauth.Server
	Limiters  *throttle.Limiters
	Metrics   *metrics.Metrics
	Log       *slog.Logger

	// PublicURL is where browsers reach the API.
	PublicURL string
	// Currency labels every amount.
	Currency string
	// GCGrace is how old an unused object must be before a collection deletes it.
	GCGrace time.Duration
	// Ready says why the gateway should be sent no traffic.
	Ready func(context.Context) error
	// Draining ends when the gateway stops taking new work, and Closing when waiting requests must be answered.
	Draining, Closing context.Context
}

// In its default mode gin prints to standard output, which belongs to --json.
var quietGin = sync.OnceFunc(func() { gin.SetMode(gin.ReleaseMode) })

// Handler serves the API.
func (a *API) Handler() http.Handler {
	quietGin()
	engine := gin.New()
	engine.RedirectTrailingSlash, engine.HandleMethodNotAllowed = false, true
	engine.Use(a.observe, a.checkMCPOrigin())
	for _, s := range a.subjects() {
		for _, r := range s.routes {
			method, path, _ := strings.Cut(r.pattern, " ")
			engine.Handle(method, path, a.serve(r.roles, r.handler))
		}
	}
	for pattern, h := range a.MCPAuth.Routes() {
		method, path, _ := strings.Cut(pattern, " ")
		engine.Handle(method, path, gin.WrapH(h))
	}
	engine.NoRoute(a.serve(keyRoles, does(func(c *call) error {
		return problem.New(souk.CodeNotFound, "there is no route %s", c.Request.URL.Path)
	})))
	engine.NoMethod(a.serve(keyRoles, does(func(c *call) error {
		refusal := problem.New(souk.CodeInvalidRequest, "this route takes only %s", c.Writer.Header().Get("Allow"))
		refusal.Status, refusal.Title = http.StatusMethodNotAllowed, http.StatusText(http.StatusMethodNotAllowed)
		return refusal
	})))
	return engine
}

func (a *API) serve(roles []souk.Role, h handler) gin.HandlerFunc {
	return func(g *gin.Context) {
		c := &call{Context: g, ctx: g.Request.Context(), users: a.Store.Users, log: a.Log, draining: a.Draining, closing: a.Closing}
		var err error
		if roles != nil {
			err = a.authenticate(c, roles)
		}
		if err == nil {
			err = checkURL(c.Request.URL)
		}
		if err != nil {
			refuse(g, a.Log, err)
		} else if err := h.checkParameters(c); err != nil {
			refuseUnread(c, err)
		} else {
			c.Status(h.Answers[0].Status)
			if err := h.serve(c); err != nil {
				refuse(g, a.Log, err)
			}
		}
	}
}
