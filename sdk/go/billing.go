package souk

import (
	"context"
	"encoding/csv"
	"io"
	"strconv"
	"strings"
)

// Charge is what the tenant owes for runs, and how it is shared.
// A listing's price is charged for a run that succeeded, or that its caller ended once it had emitted.
// The operator's models are charged however it ended.
type Charge struct {
	// Amount is exactly Commission and Models, which are the operator's, plus Payout, which is the publisher's.
	Amount     Micros `json:"amount_micros"`
	Commission Micros `json:"commission_micros"`
	Payout     Micros `json:"payout_micros"`
	// Models is the price of the OperatorTokens: those used under the operator's keys. A publisher is shown neither, unless the run is shared.
	Models         Micros `json:"models_micros,omitempty"`
	OperatorTokens int64  `json:"operator_tokens,omitempty"`
}

// What a statement can be broken down by.
const (
	ByDay       = "day"
	ByTenant    = "tenant"
	ByPublisher = "publisher"
	ByListing   = "listing"
	// ByUser leaves out the runs that were for no end user.
	ByUser = "user"
	// ByRoot is the listing that was invoked. It leaves out the runs that had no parent, and could have no child.
	ByRoot = "root"
)

// StatementFilter selects the finished runs of a statement.
type StatementFilter struct {
	// Unless the caller is an operator, one of Tenant and Publisher must be its own account.
	// With neither, the statement is the caller's as a tenant, or else as a publisher.
	Tenant, Publisher string
	Listing           string
	// User is one of the caller's own end users.
	User string
	// From and To are the first and last UTC day on which a run was accepted, such as
	// "2030-01-31". They default to the first and last day of this month.
	From, To string
	// By lists what the lines are broken down by. It defaults to tenant, publisher and listing.
	By []string
}

// Statement sums finished runs.
type Statement struct {
	Currency string          `json:"currency"`
	From     string          `json:"from"`
	To       string          `json:"to"`
	By       []string        `json:"by"`
	Lines    []StatementLine `json:"lines"`
	Total    Totals          `json:"total"`
	// StoredBytes is what the sessions that the statement covers hold now, whatever its days.
	StoredBytes int64 `json:"stored_bytes"`
	// Redacted means that the statement is a publisher's. It has the runs and the money, and no usage.
	Redacted bool `json:"redacted,omitempty"`
}

// StatementLine sums the runs that agree in all that the statement is broken down by. The other names are empty.
type StatementLine struct {
	Day       string `json:"day,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
	Publisher string `json:"publisher,omitempty"`
	Listing   string `json:"listing,omitempty"`
	Root      string `json:"root,omitempty"`
	User      string `json:"user,omitempty"`
	Totals
}

// Totals are the sums of runs' Usage and Charge.
type Totals struct {
	Runs        int64 `json:"runs"`
	Succeeded   int64 `json:"succeeded"`
	DurationMS  int64 `json:"duration_ms"`
	CPUMS       int64 `json:"cpu_ms"`
	MemoryMiBMS int64 `json:"memory_mib_ms"`
	ToolCalls   int64 `json:"tool_calls"`
	ModelTokens int64 `json:"model_tokens"`
	EgressBytes int64 `json:"egress_bytes"`
	// StoredByteDays adds up, for each day and listing, the most that its sessions were seen to hold.
	StoredByteDays int64 `json:"stored_byte_days"`
	Charge
}

// Spending is where a tenant stands in this UTC month.
type Spending struct {
	Currency string `json:"currency"`
	// Month is such as "2030-01".
	Month string `json:"month"`
	// Cap is nil if there is none. A run is refused if its price, Charged and Reserved would exceed it.
	Cap     *Micros `json:"cap_micros"`
	Charged Micros  `json:"charged_micros"`
	// Reserved is the price of the runs that are queued or running, what their model calls have cost, and the most that those in progress can.
	Reserved Micros `json:"reserved_micros"`
}

// CapRequest is the body that sets a spending cap.
type CapRequest struct {
	Cap *Micros `json:"cap_micros"`
}

// Statement sums the usage and charges of finished runs.
func (c *Client) Statement(ctx context.Context, filter *StatementFilter) (*Statement, error) {
	f := orZero(filter)
	return fetch[Statement](ctx, c, get("usage").
		with("tenant", f.Tenant).with("publisher", f.Publisher).with("listing", f.Listing).with("user", f.User).
		with("from", f.From).with("to", f.To).with("by", strings.Join(f.By, ",")))
}

// Spending returns the caller's cap, and what counts against it.
func (c *Client) Spending(ctx context.Context) (*Spending, error) {
	return fetch[Spending](ctx, c, get("spending"))
}

// SetSpendingCap bounds what the caller is charged in each UTC month.
func (c *Client) SetSpendingCap(ctx context.Context, limit Micros) (*Spending, error) {
	return fetch[Spending](ctx, c, put("spending", "cap").sending(CapRequest{&limit}))
}

// RemoveSpendingCap lets the caller spend without bound.
func (c *Client) RemoveSpendingCap(ctx context.Context) (*Spending, error) {
	return fetch[Spending](ctx, c, remove("spending", "cap"))
}

// WriteCSV writes a header and the lines. There is no row of totals, so a column can be summed as it is.
func (s *Statement) WriteCSV(w io.Writer) error {
	rows := [][]string{append(append([]string{}, s.By...), "runs", "succeeded", "duration_ms", "cpu_ms", "memory_mib_ms",
		"tool_calls", "model_tokens", "egress_bytes", "amount_micros", "commission_micros", "payout_micros", "currency", "models_micros", "operator_tokens", "stored_byte_days")}
	for _, l := range s.Lines {
		var row []string
		for _, by := range s.By {
			row = append(row, spreadsheetText(l.Name(by)))
		}
		add := func(known bool, figures ...int64) {
			for _, n := range figures {
				if row = append(row, ""); known {
					row[len(row)-1] = strconv.FormatInt(n, 10)
				}
			}
		}
		add(true, l.Runs, l.Succeeded)
		add(!s.Redacted, l.DurationMS, l.CPUMS, l.MemoryMiBMS, l.ToolCalls, l.ModelTokens, l.EgressBytes)
		add(true, int64(l.Amount), int64(l.Commission), int64(l.Payout))
		row = append(row, spreadsheetText(s.Currency))
		add(!s.Redacted, int64(l.Models), l.OperatorTokens, l.StoredByteDays)
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// Name returns the line's day, tenant, publisher, listing or user.
func (l *StatementLine) Name(by string) string {
	return map[string]string{ByDay: l.Day, ByTenant: l.Tenant, ByPublisher: l.Publisher, ByListing: l.Listing, ByUser: l.User, ByRoot: l.Root}[by]
}

// spreadsheetText keeps a cell from being taken for a formula.
func spreadsheetText(cell string) string {
	if strings.IndexAny(cell, "=+-@ \t\r\n") == 0 {
		return "'" + cell
	}
	return cell
}
