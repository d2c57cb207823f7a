package api

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	souk "github.com/soukhq/souk/sdk/go"
)

// route is the one declaration from which an operation is both served and described.
type route struct {
	// pattern is "METHOD path", with the path as gin writes it.
	pattern string
	// roles are those of which a key needs one.
	roles       []souk.Role
	handler     handler
	id, summary string
}

var (
	anyone            []souk.Role // needs no key
	operator          = []souk.Role{souk.RoleOperator}
	publisher         = []souk.Role{souk.RolePublisher}
	tenant            = []souk.Role{souk.RoleTenant}
	publisherOrHigher = []souk.Role{souk.RolePublisher, souk.RoleOperator}
	tenantOrHigher    = []souk.Role{souk.RoleTenant, souk.RoleOperator}
	invoking          = []souk.Role{souk.RoleTenant, souk.RoleInvoke}
	invokingOrHigher  = []souk.Role{souk.RoleTenant, souk.RoleInvoke, souk.RoleOperator}
)

// subject is a heading of the description, with its routes.
type subject struct {
	name   string
	routes []route
}

// subjects gives each group of handlers what it needs.
func (a *API) subjects() []subject {
	store, looks, memory := a.Store, a.Limiters.Looks, newMemory()
	finder := runFinder{store.Runs, store.Transcripts, store.Versions, looks}
	events := eventRoutes{finder, a.Follower, store.Keys, store.Waits}
	invokes, waits := invokeRoutes{a.Admission, a.Follower, a.Catalog, a.Content, memory, events}, waitRoutes{finder, store.Waits, a.Waiter, memory.arriving}
	return []subject{
		{"Runs", slices.Concat(
			runRoutes{finder, a.Follower, a.Stopper, a.Content, a.Forensics, memory.downloads}.routes(),
			invokes.routes(),
			mcpRoutes{invokes, waits, store.MCPCalls(), store.Keys, a.PublicURL}.routes(),
			events.routes(),
		)},
		{"A2A", a2aRoutes{a.Agents, store.Keys, invokeRoutes{content: a.Content, memory: memory}}.routes()},
		{"Answers and approvals", waits.routes()},
		{"Sessions", sessionRoutes{store.Sessions, a.Stopper}.routes()},
		{"End users", slices.Concat(
			userRoutes{store.Users, a.Eraser, a.Vault}.routes(),
			linkRoutes{credentialRoutes{a.Vault, a.Catalog}, store.Accounts}.routes(),
		)},
		{"Schedules", scheduleRoutes{store.Schedules, a.Scheduler}.routes()},
		{"Catalog and consent", installRoutes{a.Catalog, store.Installs}.routes()},
		{"Policy", policyRoutes{finder, store.Policies, a.Catalog}.routes()},
		{"Credentials", credentialRoutes{a.Vault, a.Catalog}.routes()},
		{"Scopes and model fields", offeringRoutes{a.Catalog, store.Fields}.routes()},
		{"Publishing and review", slices.Concat(
			buildRoutes{a.Catalog, store.Builds, memory.deploys}.routes(),
			listingRoutes{a.Catalog, a.Forensics, store.Versions, store.Bundles, store.Runs, a.GCGrace}.routes(),
			reviewRoutes{a.Catalog, store.Versions}.routes(),
		)},
		{"Accounts", accountRoutes{store.Accounts, store.Keys, a.Stopper, a.Forensics}.routes()},
		{"Billing", billingRoutes{store.Billing, store.Accounts, a.Funds, looks, a.Currency}.routes()},
		{"Revocation", revocationRoutes{a.Stopper, store.Signals, a.AuditLog, store.Revocations, store.Accounts, store.Versions, looks}.routes()},
		{"Proof", slices.Concat(proofRoutes{finder, a.AuditLog, store.AuditLog}.routes(), tileRoutes{a.AuditLog, store.Keys, a.Limiters}.routes())},
		{"Forensics", evidenceRoutes{finder, a.Forensics, store.Forensics, store.Inspections}.routes()},
		{"Operating", operatorRoutes{a.Fleet, a.Catalog, a.Signer, a.Vault, store.AuditLog, a.GCGrace, a.Ready, sync.OnceValues(Description)}.routes()},
	}
}

// operations describes every route. No handler is called, so none needs its services.
func operations() (all []openapi.Operation) {
	for _, s := range (&API{Store: new(records.Store), Limiters: new(throttle.Limiters)}).subjects() {
		for _, r := range s.routes {
			op := r.handler.Operation
			op.Pattern, op.Roles, op.ID, op.Summary, op.Tag = r.pattern, r.roles, r.id, r.summary, s.name
			all = append(all, op)
		}
	}
	return all
}

// Description returns the API's OpenAPI description.
func Description() (json.RawMessage, error) { return openapi.Describe(operations()) }

// Routes lists every route as "METHOD path".
func Routes() (all []string) {
	for _, op := range operations() {
		all = append(all, op.Pattern)
	}
	return all
}
