package api

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	souk "github.com/soukhq/souk/sdk/go"
)

// billingRoutes show what runs have cost, and limit it.
type billingRoutes struct {
	billing  records.Billing
	accounts records.Accounts
	funds    records.Funds
	looks    *throttle.Limiter
	currency string
}

func (h billingRoutes) routes() []route {
	const quota = "/v1/accounts/:account/quota"
	statement := writes(h.statement, souk.Statement{}, openapi.Media("text/csv")).only(
		ofTenant, ofPublisher, ofListing, ofUser,
		openapi.Day.Query("from", "The first UTC day. The default is this month's first."),
		openapi.Day.Query("to", "The last UTC day. The default is this month's last."),
		openapi.Text.Query("by", "What to break it down by, with commas between: day, user, root, tenant, publisher, listing. The default is the last three. By user, it covers only the runs for your users; by root, only the listings that call listings, each with the runs beneath it."),
		openapi.OneOf("json", "csv").Query("format", "The default is json."),
	)
	return []route{
		{"GET /v1/usage", AllRoles, statement, "getStatement", "Sum the usage and charges of finished runs"},
		{"GET /v1/spending", invoking, gives(h.spending), "getSpending", "Read your cap, and what counts against it this month"},
		{"PUT /v1/spending/cap", tenant, takes(h.setCap), "setCap", "Cap what you are charged each month"},
		{"DELETE /v1/spending/cap", tenant, gives(h.removeCap), "removeCap", "Remove your cap"},
		{"GET " + quota, invokingOrHigher, gives(h.getQuota), "getQuota", "Read an account's quota of the operator's model tokens, and its use this month"},
		{"PUT " + quota, operator, takes(h.setQuota), "setQuota", "Set an account's quota"},
		{"DELETE " + quota, operator, gives(h.resetQuota), "resetQuota", "Give an account the default quota"},
	}
}

const maxStatementLines = 100_000

var breakdowns = []string{souk.ByDay, souk.ByTenant, souk.ByPublisher, souk.ByListing, souk.ByUser, souk.ByRoot}

func (h billingRoutes) statement(c *call) error {
	filter, err := readStatementFilter(c)
	if err != nil {
		return err
	}
	if !c.who.seesUsage(filter) {
		if err := c.who.countLook(h.looks); err != nil {
			return err
		}
	}
	statement, err := h.billing.Statement(c.ctx, filter, maxStatementLines+1)
	if err != nil {
		return err
	}
	if len(statement.Lines) > maxStatementLines {
		return invalid("the statement would have over %d lines: narrow it, or break it down by less", maxStatementLines)
	}
	statement = c.who.showStatement(filter, statement)
	if statement.Currency = h.currency; c.Query("format") != "csv" {
		return reply(c, statement)
	}
	var table bytes.Buffer
	if err := statement.WriteCSV(&table); err != nil {
		return err
	}
	c.Header("Content-Disposition", fmt.Sprintf(`attachment; filename="usage-%s-%s.csv"`, filter.From, filter.To))
	send(c.Context, http.StatusOK, "text/csv; charset=utf-8", table.Bytes())
	return nil
}

func readStatementFilter(c *call) (f souk.StatementFilter, err error) {
	f.Tenant, f.Publisher = c.who.resolve(c.Query("tenant")), c.who.resolve(c.Query("publisher"))
	if listing := c.Query("listing"); listing != "" {
		if f.Listing = c.who.qualify(listing); f.Publisher != "" && !strings.Contains(listing, "/") {
			f.Listing = f.Publisher + "/" + listing
		}
	}
	switch tenant, publisher := c.who.has(souk.RoleTenant), c.who.has(souk.RolePublisher); {
	case c.who.has(souk.RoleOperator), tenant && f.Tenant == c.who.Account, publisher && f.Publisher == c.who.Account:
	case tenant && f.Tenant == "":
		f.Tenant = c.who.Account
	case publisher && f.Publisher == "":
		f.Publisher = c.who.Account
	default:
		return f, problem.New(souk.CodeForbidden, "only an operator can see another account's statement")
	}

	for by := range strings.SplitSeq(cmp.Or(c.Query("by"), "tenant,publisher,listing"), ",") {
		if !slices.Contains(breakdowns, by) || slices.Contains(f.By, by) {
			return f, invalid("by must list, each once, some of %s", strings.Join(breakdowns, ", "))
		}
		f.By = append(f.By, by)
	}
	if f.User = c.Query("user"); f.User != "" || slices.Contains(f.By, souk.ByUser) {
		if f.Tenant = cmp.Or(f.Tenant, c.who.Account); f.Tenant != c.who.Account || !c.who.has(souk.RoleTenant) {
			return f, problem.New(souk.CodeForbidden, "only a tenant can see what its own users have used")
		}
	}
	switch {
	case !slices.Contains(f.By, souk.ByRoot):
	case !c.who.seesUsage(f):
		return f, problem.New(souk.CodeForbidden, "only a tenant or an operator can see which listings called others")
	case f.User != "" || slices.Contains(f.By, souk.ByUser):
		return f, invalid("a statement by root cannot also be of users")
	}
	f.From, f.To, err = readPeriod(c.Query("from"), c.Query("to"))
	return f, err
}

// readPeriod completes a period: it ends with this month, and begins with the month in which it ends.
func readPeriod(from, to string) (string, string, error) {
	now := time.Now().UTC()
	to = cmp.Or(to, time.Date(now.Year(), now.Month()+1, 0, 0, 0, 0, 0, time.UTC).Format(time.DateOnly))
	from = cmp.Or(from, to[:len("2030-01-")]+"01")
	if from > to {
		return "", "", invalid("from, %s, is after to, %s", from, to)
	}
	return from, to, nil
}

func (h billingRoutes) spending(c *call) (*souk.Spending, error) {
	spent, err := h.billing.Spending(c.ctx, c.who.Account)
	if err != nil {
		return nil, err
	}
	spent.Currency = h.currency
	return spent, nil
}

func (h billingRoutes) setCap(c *call, body souk.CapRequest) (*souk.Spending, error) {
	if body.Cap == nil || *body.Cap < 0 {
		return nil, invalid("cap_micros must be a whole number, 0 or more")
	}
	return h.replaceCap(c, body.Cap)
}

func (h billingRoutes) removeCap(c *call) (*souk.Spending, error) { return h.replaceCap(c, nil) }

func (h billingRoutes) replaceCap(c *call, limit *souk.Micros) (*souk.Spending, error) {
	if err := h.billing.SetCap(c.ctx, c.who.Account, limit); err != nil {
		return nil, err
	}
	return h.spending(c)
}

func (h billingRoutes) getQuota(c *call) (*souk.Quota, error) {
	account, err := visibleAccount(c, h.accounts)
	if err != nil {
		return nil, err
	}
	return h.funds.Quota(c.ctx, account.Name)
}

func (h billingRoutes) setQuota(c *call, body souk.QuotaRequest) (*souk.Quota, error) {
	if body.Tokens == nil || *body.Tokens < 0 {
		return nil, invalid("tokens must be a whole number, 0 or more")
	}
	return h.replaceQuota(c, body.Tokens)
}

func (h billingRoutes) resetQuota(c *call) (*souk.Quota, error) { return h.replaceQuota(c, nil) }

func (h billingRoutes) replaceQuota(c *call, tokens *int64) (*souk.Quota, error) {
	account, err := visibleAccount(c, h.accounts)
	if err != nil {
		return nil, err
	}
	if err := h.funds.SetQuota(c.ctx, c.who.actor(), account.Name, tokens); err != nil {
		return nil, err
	}
	return h.getQuota(c)
}
