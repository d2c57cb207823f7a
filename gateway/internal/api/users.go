package api

import (
	"encoding/json"
	"net/http"
	"slices"

	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// userRoutes manage a tenant's end users, and what it shares with them. A user begins with the first thing that is done for it.
type userRoutes struct {
	users  records.Users
	eraser *runs.UserEraser
	vault  *vault.Vault
}

var (
	forUser = userParameter("Act for this end user of yours, in place of your own account.")
	ofUser  = userParameter("Only those of this end user of yours.")
)

// userParameter refuses an empty name too, which would be taken for the tenant itself.
func userParameter(description string) openapi.Parameter {
	p := openapi.Text.Query("user", description)
	p.Allows, p.MustBe = func(name string) bool { return runs.CheckUser(name) == nil }, "a user's name: "+runs.UserForm
	return p
}

func (h userRoutes) routes() []route {
	return []route{
		{"GET /v1/users", tenant, lists(h.listUsers), "listUsers", "List your end users, newest first"},
		{"DELETE /v1/users/:user", tenant, gives(h.deleteUser), "deleteUser", "Erase all that is an end user's, and cancel its runs"},
		{"GET /v1/shared-scopes", tenant, lists(h.listShared), "listSharedScopes", "List the scopes whose credential your users' runs may have"},
		{"PUT /v1/shared-scopes/*scope", tenant, does(h.share).only(), "shareScope", "Let the runs of users who have no credential for a scope use yours"},
		{"DELETE /v1/shared-scopes/*scope", tenant, does(h.unshare).only(), "unshareScope", "Stop sharing a scope's credential"},
	}
}

// checkUserIsTaken refuses a user who is named where a route would not look, and so would act for the tenant itself.
func (h handler) checkUserIsTaken(c *call) error {
	takes := func(name string) bool {
		return c.who.Account == "" || c.FullPath() == "" || slices.ContainsFunc(h.Parameters, func(p openapi.Parameter) bool { return p.Name == name })
	}
	if _, given := c.GetQuery("user"); given && !takes("user") {
		return invalid("this route takes no parameter user. An invoke or a schedule names its user in its body.")
	}
	// An A2A client sends its headers when it reads a card or a file too.
	if c.Request.Method != http.MethodGet && len(c.Request.Header.Values("Souk-User")) > 0 && !takes("Souk-User") {
		return invalid("this route takes no header Souk-User. An invoke or a schedule names its user in its body.")
	}
	return nil
}

// userIn reads a body's field user. Many clients write null for a field that is unset, but from a tenant
// that has users it may as well be a name that went missing, and the run would have the tenant's own credentials.
func (c *call) userIn(field json.RawMessage) (name string, err error) {
	switch {
	case field == nil:
		return "", nil
	case string(field) == "null":
		if hasUsers, err := c.users.Any(c.ctx, c.who.Account); err != nil || !hasUsers {
			return "", err
		}
		return "", invalid("user is null: give a user's name, or leave the field out to run with your own credentials")
	case json.Unmarshal(field, &name) != nil:
		return "", invalid("user must be a string")
	}
	return name, runs.CheckUser(name)
}

// user is the id of the caller's user that the query names, if any. One that is unknown is records.Nobody, who has nothing.
func (c *call) user() (string, error) { return c.users.Find(c.ctx, c.who.Account, c.Query("user")) }

// owner is whose things the request is about, for a request that gives them one: a user who is new is added.
func (c *call) owner() (o vault.Owner, err error) {
	o.Account = c.who.Account
	o.User, err = c.users.Ensure(c.ctx, o.Account, c.Query("user"))
	return o, err
}

// knownOwner is owner for a request that only reads or takes away.
func (c *call) knownOwner() (vault.Owner, error) {
	user, err := c.user()
	return vault.Owner{Account: c.who.Account, User: user}, err
}

// mayName returns records.ErrNotFound if the query names a user, and it is not the one with this id.
func (c *call) mayName(id string) error {
	user, err := c.user()
	if err == nil && user != "" && user != id {
		return records.ErrNotFound
	}
	return err
}

func (h userRoutes) listUsers(c *call, p records.Paging) (souk.Page[souk.User], error) {
	found, err := h.users.List(c.ctx, c.who.Account, p)
	return publicPage(found, func(u *records.User) souk.User { return souk.User{Name: u.Name, CreatedAt: u.CreatedAt} }), err
}

func (h userRoutes) deleteUser(c *call) (deletion souk.UserDeletion, err error) {
	id, err := h.users.Find(c.ctx, c.who.Account, c.Param("user"))
	if err == nil {
		deletion.RunsLeft, err = h.eraser.Delete(c.ctx, c.who.actor(), id)
	}
	return deletion, orNotFound(err, "you have no user %.200q", c.Param("user"))
}

func (h userRoutes) listShared(c *call, p records.Paging) (souk.Page[souk.SharedScope], error) {
	marks, err := h.vault.Secrets(c.ctx, vault.SharedShelf, c.who.Account, p)
	return publicPage(marks, func(s *souk.Secret) souk.SharedScope { return souk.SharedScope{Scope: s.Scope, SharedAt: s.UpdatedAt} }), err
}

func (h userRoutes) share(c *call) error {
	scope := scopeParam(c)
	_, _, isKey := manifests.ParseKeyName(scope)
	if err := CheckScope(scope); err != nil && !isKey {
		return err
	}
	_, err := h.vault.SetSecret(c.ctx, vault.SharedShelf, c.who.Account, scope, "shared")
	return err
}

func (h userRoutes) unshare(c *call) error {
	return orNotFound(h.vault.DeleteSecret(c.ctx, vault.SharedShelf, c.who.Account, scopeParam(c)), "%s is not shared", scopeParam(c))
}
