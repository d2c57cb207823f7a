// Package money holds the commands for statements, spending caps and quotas.
package money

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	souk "github.com/soukhq/souk/sdk/go"
)

func UsageCommand(a *command.App) *cobra.Command {
	var (
		filter souk.StatementFilter
		month  string
		asCSV  bool
	)
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Show a statement of finished runs: what they used, and what is owed",
		Long: `Show a statement of the finished runs that were accepted in a period of UTC days: this month, unless told otherwise.

An operator's covers everyone. Anyone else's covers its own runs as a tenant, or with
"--publisher -" the runs of its listings. AMOUNT includes MODELS, the charge for the operator's
model keys. In CSV and JSON, money is in millionths of the currency.`,
		Example: `  souk usage --month 2030-01 --by tenant --csv > tenants.csv
  souk usage --publisher acme --by day`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			if asCSV && a.JSON {
				return misuse.Errorf("choose one of --csv and --json")
			}
			if month != "" {
				first, err := time.Parse("2006-01", month)
				if err != nil || filter.From+filter.To != "" {
					return misuse.Errorf("--month must be such as 2030-01, and cannot go with --from or --to")
				}
				filter.From, filter.To = first.Format(time.DateOnly), first.AddDate(0, 1, -1).Format(time.DateOnly)
			}
			statement, err := client.Statement(ctx, &filter)
			if err != nil {
				return err
			}
			if asCSV {
				return statement.WriteCSV(a.Stdout)
			}
			return a.Print(statement, func(w io.Writer) { showStatement(w, statement) })
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.Tenant, "tenant", "", "only runs that this `ACCOUNT` invoked")
	flags.StringVar(&filter.Publisher, "publisher", "", "only runs of this `ACCOUNT`'s listings")
	flags.StringVar(&filter.Listing, "listing", "", "only runs of this `LISTING`")
	flags.StringVar(&month, "month", "", "the `MONTH`, such as 2030-01")
	flags.StringVar(&filter.From, "from", "", "the first `DAY`, such as 2030-01-15")
	flags.StringVar(&filter.To, "to", "", "the last `DAY`")
	flags.StringSliceVar(&filter.By, "by", nil, "one line for each of these `NAMES`: day, user, root, tenant, publisher, listing (default: the last three)")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	return cmd
}

func showStatement(w io.Writer, s *souk.Statement) {
	fmt.Fprintf(w, "From %s to %s, in %s\n\n", s.From, s.To, s.Currency)
	var header []any
	for _, by := range s.By {
		header = append(header, strings.ToUpper(by))
	}
	if header = append(header, "RUNS", "SUCCEEDED"); !s.Redacted {
		header = append(header, "CPU", "GIB-SECONDS", "CALLS", "TOKENS", "EGRESS", "MODELS")
	}
	t := show.NewTable(w, append(header, "AMOUNT", "COMMISSION", "PAYOUT")...)
	row := func(sum souk.Totals, name func(i int) string) {
		var cells []any
		for i := range s.By {
			cells = append(cells, name(i))
		}
		if cells = append(cells, sum.Runs, sum.Succeeded); !s.Redacted {
			cells = append(cells, show.MS(sum.CPUMS), fmt.Sprintf("%.1f", float64(sum.MemoryMiBMS)/1024/1000), sum.ToolCalls, sum.ModelTokens, show.Bytes(sum.EgressBytes), sum.Models)
		}
		t.Row(append(cells, sum.Amount, sum.Commission, sum.Payout)...)
	}
	for _, line := range s.Lines {
		row(line.Totals, func(i int) string { return line.Name(s.By[i]) })
	}
	row(s.Total, func(i int) string {
		if i == 0 {
			return "Total"
		}
		return " "
	})
	t.End()
	if s.StoredBytes+s.Total.StoredByteDays > 0 {
		fmt.Fprintf(w, "\nSessions hold %s now. In this period they held %s-days.\n", show.Bytes(s.StoredBytes), show.Bytes(s.Total.StoredByteDays))
	}
}

func CapCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "cap [AMOUNT|none]",
		Short: "Show or set the most that you can be charged in a month",
		Long: `Show or set the most that your account can be charged in a UTC month.

A run whose price would pass the cap is refused, and so is a call that could pass it under one of the
operator's model keys. Runs that are under way are not stopped.`,
		Example: "  souk cap 250\n  souk cap none",
		RunE: command.Ask(a, changeCap, func(w io.Writer, spending *souk.Spending) {
			amount := func(m souk.Micros) string { return m.String() + " " + spending.Currency }
			t := show.NewTable(w)
			t.Row("Month", spending.Month)
			if spending.Cap == nil {
				t.Row("Cap", "none")
			} else {
				t.Row("Cap", amount(*spending.Cap))
			}
			t.Row("Charged", amount(spending.Charged))
			t.Row("Reserved", amount(spending.Reserved))
			t.End()
		}),
	}
}

func changeCap(ctx context.Context, client *souk.Client, args []string) (*souk.Spending, error) {
	switch {
	case len(args) == 0:
		return client.Spending(ctx)
	case args[0] == "none":
		return client.RemoveSpendingCap(ctx)
	}
	limit, err := souk.ParseMicros(args[0])
	if err != nil {
		return nil, misuse.Errorf("%w", err)
	}
	return client.SetSpendingCap(ctx, limit)
}

func QuotaCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "quota [ACCOUNT [TOKENS|default]]",
		Short: "Show or set an account's monthly quota of the operator's model tokens",
		Long: `Show how many tokens an account may use under the operator's model keys in a UTC month, and how many it has used.

Only an operator can set a quota, or see another account's. A call that could pass the quota is refused.`,
		Example: "  souk quota\n  souk quota acme 50000000\n  souk quota acme default",
		RunE: command.Ask(a, changeQuota, func(w io.Writer, quota *souk.Quota) {
			limit := humanize.Comma(quota.Tokens) + " tokens"
			if quota.Default {
				limit += ", the default"
			}
			t := show.NewTable(w)
			t.Row("Account", quota.Account)
			t.Row("Month", quota.Month)
			t.Row("Quota", limit)
			t.Row("Used", humanize.Comma(quota.Used))
			t.Row("Reserved", humanize.Comma(quota.Reserved))
			t.End()
		}),
	}
}

func changeQuota(ctx context.Context, client *souk.Client, args []string) (*souk.Quota, error) {
	switch {
	case len(args) == 0:
		return client.Quota(ctx, "-")
	case len(args) == 1:
		return client.Quota(ctx, args[0])
	case args[1] == "default":
		return client.ResetQuota(ctx, args[0])
	}
	tokens, err := strconv.ParseInt(strings.ReplaceAll(args[1], "_", ""), 10, 64)
	if err != nil || tokens < 0 {
		return nil, misuse.Errorf(`%.40q is not a whole number of tokens, such as 50000000, or "default"`, args[1])
	}
	return client.SetQuota(ctx, args[0], tokens)
}
