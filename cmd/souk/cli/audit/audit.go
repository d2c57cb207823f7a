// Package audit holds `souk audit`: the records of runs, and the proofs of them.
package audit

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

func AuditCommand(a *command.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit RUN",
		Short: "Show what a run called, reached and was refused; export and verify records",
		RunE: command.AskAbout(a, (*souk.Client).Audit, func(w io.Writer, audit *souk.Audit) {
			if showAuditSummary(w, audit); audit.Redacted {
				fmt.Fprintf(w, "\nIts tenant has not shared this run. `souk share %s` would show you its calls, hosts and usage.\n", audit.Run)
				return
			}
			ShowToolCalls(w, audit.ToolCalls)
			showWaits(w, audit)
			ShowDenials(w, audit)
			showTraffic(w, audit.Traffic)
		}),
	}
	cmd.AddCommand(
		receiptCommand(a), verifyCommand(a), exportCommand(a), actionsCommand(a),
		logHeadCommand(a, "key", "Print the key that verifies receipts and checkpoints", func(h *souk.LogHead) string { return h.Key + "\n" }),
		logHeadCommand(a, "checkpoint", "Print the audit log's signed size and root hash, to keep elsewhere", func(h *souk.LogHead) string { return h.Checkpoint }),
	)
	return cmd
}

func showAuditSummary(w io.Writer, audit *souk.Audit) {
	status := string(audit.Status)
	if audit.ExitCode != nil {
		status += fmt.Sprintf(", exit code %d", *audit.ExitCode)
	}
	usage := audit.Usage
	t := show.NewTable(w)
	t.Row("Run", audit.Run)
	t.Row("Listing", audit.Listing+"@"+audit.ListingVersion)
	t.Row("Tenant", audit.Tenant)
	if audit.Parent != "" {
		t.Row("Parent", audit.Parent)
		t.Row("Root", audit.Root)
	}
	t.Row("Status", status)
	t.Row("Verdict", audit.Verdict)
	if denials := audit.Denials; denials != nil {
		t.Row("Denials", fmt.Sprintf("at least %d (%s)", denials.AtLeast, denials.Reason))
	}
	t.Row("Hypervisor", audit.Hypervisor)
	t.Row("Snapshot", audit.SnapshotDigest)
	if !audit.Redacted {
		t.Row("Host", audit.Host)
		t.Row("Started", show.Time(audit.StartedAt))
		t.Row("Ended", show.Time(audit.EndedAt))
		t.Row("Usage", fmt.Sprintf("%s, %s of CPU, %s of memory, %d calls, %d model tokens, %s of egress",
			show.MS(usage.DurationMS), show.MS(usage.CPUMS), show.Bytes(usage.PeakMemoryBytes),
			usage.ToolCalls, usage.ModelTokens, show.Bytes(usage.EgressBytes)))
	}
	if charge := audit.Charge; charge.Models > 0 {
		t.Row("Charge", fmt.Sprintf("%s, of which %s is for %d tokens of the operator's models", charge.Amount, charge.Models, charge.OperatorTokens))
	} else if charge.Amount > 0 {
		t.Row("Charge", audit.Charge.Amount)
	}
	if audit.Revocation != "" {
		t.Row("Revocation", audit.Revocation)
	}
	if audit.Incomplete {
		t.Row("Incomplete", "the run's host was lost, and its last events may be missing")
	}
	t.End()
}

func ShowToolCalls(w io.Writer, calls []souk.ToolCall) {
	if len(calls) == 0 {
		fmt.Fprintln(w, "\nNo tool calls.")
		return
	}
	fmt.Fprintln(w, "\nTool calls:")
	t := show.NewTable(w, "DECISION", "STATUS", "REASON", "TOOK", "KIND", "CALL")
	for _, call := range calls {
		name := strings.TrimSpace(call.Tool + " " + call.Method + " " + call.Path)
		if call.Searches > 0 {
			name += fmt.Sprintf(" (web searches: %d)", call.Searches)
		}
		if len(call.RefusedFields) > 0 {
			name += " (for " + show.OneLine(show.Join(call.RefusedFields)) + ")"
		}
		if call.TenantReplaced {
			name += " (tenant field replaced)"
		}
		t.Row(call.Decision, nonZero(call.Status), call.Reason, show.MS(call.DurationMS), call.Kind, show.Clip(name, show.MaxCellLength))
	}
	t.End()
}

func ShowDenials(w io.Writer, audit *souk.Audit) {
	if len(audit.EgressDenials) == 0 {
		fmt.Fprintln(w, "\nNo egress denials.")
		return
	}
	fmt.Fprintln(w, "\nEgress denials:")
	t := show.NewTable(w, "HOST", "PORT", "COUNT", "REASON", "TO ALLOW, IN SOUK.YAML")
	unlisted := audit.Usage.EgressDenials
	for _, denial := range audit.EgressDenials {
		t.Row(denial.Host, nonZero(denial.Port), denial.Count, denial.Reason, denial.Fix)
		unlisted -= denial.Count
	}
	t.End()
	if unlisted > 0 {
		fmt.Fprintf(w, "and %d more attempts\n", unlisted)
	}
}

func showTraffic(w io.Writer, traffic []souk.HostTraffic) {
	if len(traffic) == 0 {
		return
	}
	fmt.Fprintln(w, "\nTraffic:")
	t := show.NewTable(w, "HOST", "PORT", "CONNECTIONS", "SENT", "RECEIVED")
	for _, host := range traffic {
		t.Row(host.Host, host.Port, host.Connections, show.Bytes(host.BytesSent), show.Bytes(host.BytesReceived))
	}
	t.End()
}

func nonZero(n int) any {
	if n == 0 {
		return ""
	}
	return n
}

func logHeadCommand(a *command.App, use, short string, part func(*souk.LogHead) string) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		RunE:  command.AskFor(a, (*souk.Client).LogHead, func(w io.Writer, head *souk.LogHead) { fmt.Fprint(w, part(head)) }),
	}
}

func receiptCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:     "receipt RUN",
		Short:   "Print a finished run's record with the proof that it is in the audit log",
		Example: "  souk audit receipt RUN > receipt.json",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			receipt, err := client.Receipt(ctx, args[0])
			if err != nil {
				return err
			}
			a.JSON = true // it has no other form
			return a.Print(receipt, nil)
		}),
	}
}

func exportCommand(a *command.App) *cobra.Command {
	var filter souk.RunFilter
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Print the records of finished runs as JSON Lines, newest first",
		Long:    "Print the records of finished runs as JSON Lines, newest first. With --json they are one array.",
		Example: "  souk audit export --publisher acme --since 2030-01-01 --until 2030-02-01 > january.jsonl",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			records := client.Records(ctx, &filter)
			if a.JSON {
				return command.PrintList(a, records, "", nil, nil)
			}
			out := bufio.NewWriter(a.Stdout)
			for record, err := range records {
				if err != nil {
					_ = out.Flush() // whole lines, and then the error
					return err
				}
				line, err := json.Marshal(record)
				if err != nil {
					return err
				}
				if _, err := out.Write(append(show.EscapeJSON(line), '\n')); err != nil {
					return err
				}
			}
			return out.Flush()
		}),
	}
	command.AddRunFilterFlags(cmd, &filter)
	return cmd
}

func actionsCommand(a *command.App) *cobra.Command {
	var (
		filter souk.ActionFilter
		limit  uint
	)
	cmd := &cobra.Command{
		Use:   "actions",
		Short: "List reviews, revocations, consents and other logged actions, newest first",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			header := []any{"TIME", "BY", "KIND", "SUBJECT", "DETAIL"}
			return command.PrintList(a, command.Newest(a, client.Actions(ctx, &filter), "actions", limit), "No actions.", header, func(action souk.Action) []any {
				var detail []string
				for _, name := range slices.Sorted(maps.Keys(action.Detail)) {
					if value := action.Detail[name]; value != "" {
						detail = append(detail, fmt.Sprintf("%s=%q", name, show.Clip(text.Line(value), show.MaxCellLength)))
					}
				}
				return []any{show.Time(action.Time), action.By, action.Kind, action.Subject, strings.Join(detail, " ")}
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&filter.By, "by", "", "only those of this `ACCOUNT`")
	flags.StringVar(&filter.Kind, "kind", "", "only those of this `KIND`, such as revocation.create")
	flags.StringVar(&filter.Subject, "subject", "", "only those on this `SUBJECT`")
	flags.UintVar(&limit, "limit", 100, "list at most `N` actions; 0 lists all")
	return cmd
}
