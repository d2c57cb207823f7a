package invoke

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

func ApprovalsCommand(a *command.App) *cobra.Command {
	var (
		filter souk.ApprovalFilter
		limit  uint
	)
	cmd := &cobra.Command{
		Use:   "approvals [ID]",
		Short: "List the calls that are held for your approval, or show one in full",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if len(args) == 1 {
				held, err := client.Approval(ctx, args[0])
				if err != nil {
					return err
				}
				return a.Print(held, func(w io.Writer) {
					if showApproval(w, held); held.Status == souk.WaitPending {
						fmt.Fprintln(w, howToDecide(held.ID))
					}
				})
			}
			header := []any{"ID", "RUN", "TOOL", "STATUS", "ARGS", "REASON"}
			all := command.Newest(a, client.Approvals(ctx, &filter), "approvals", limit)
			return command.PrintList(a, all, "No call is held.", header, func(held souk.Approval) []any {
				args := show.Clip(text.Reveal(string(held.Args)), show.MaxCellLength)
				return []any{held.ID, held.Run, held.Tool, held.Status, args, show.Clip(text.Reveal(held.Reason), 2*show.MaxCellLength)}
			})
		}),
	}
	cmd.Flags().StringVar(&filter.Run, "run", "", "only those of this `RUN`")
	cmd.Flags().BoolVar(&filter.All, "all", false, "also those that are no longer held")
	cmd.Flags().UintVar(&limit, "limit", 100, "list at most `N`; 0 lists all")
	return cmd
}

func ApproveCommand(a *command.App) *cobra.Command {
	var request souk.ApproveRequest
	cmd := &cobra.Command{
		Use:   "approve ID",
		Short: "Have a held call sent",
		Long:  "Have a held call sent, once, exactly as `souk approvals ID` shows it.",
		RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (*souk.Approval, error) {
			if strings.ContainsAny(args[0], "/@") {
				return nil, misuse.Errorf("this approves a held call, by its id: for a version, use `souk review approve`")
			}
			return client.ApproveCall(ctx, args[0], &request)
		}, func(w io.Writer, held *souk.Approval) {
			fmt.Fprintf(w, "Approved the call to %s. Run %s goes on.\n", text.Line(held.Tool), held.Run)
			if request.Vouch && len(held.Unvouched) > 0 {
				fmt.Fprintf(w, "You now vouch for %s\n", quoted(held.Unvouched))
			}
		}),
	}
	cmd.Flags().BoolVar(&request.Vouch, "vouch", false, "also add its unvouched values to your list, so that they are not asked about again")
	return cmd
}

func DenyCommand(a *command.App) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "deny ID",
		Short: "Refuse a held call",
		Long:  "Refuse a held call. The agent is told so, and goes on; `souk cancel RUN` stops it.",
		RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (*souk.Approval, error) {
			return client.DenyCall(ctx, args[0], reason)
		}, func(w io.Writer, held *souk.Approval) {
			fmt.Fprintf(w, "Denied the call to %s. Run %s goes on without it.\n", text.Line(held.Tool), held.Run)
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "the `TEXT` that the agent is given")
	return cmd
}

func howToDecide(id string) string {
	return fmt.Sprintf("Decide with `souk approve %[1]s` or `souk deny %[1]s --reason TEXT`.", id)
}

// showApproval cuts nothing, and sets apart every line that the agent had a hand in.
func showApproval(w io.Writer, held *souk.Approval) {
	t := show.NewTable(w)
	t.Row("Approval", held.ID)
	t.Row("Run", held.Run+" of "+held.Listing+"@"+held.ListingVersion)
	if held.User != "" {
		t.Row("User", held.User)
	}
	t.Row("Tool", text.Reveal(held.Tool))
	switch {
	case held.Status == souk.WaitPending:
		t.Row("Status", "pending, until "+show.Time(held.ExpiresAt))
	case held.DecidedBy != "":
		t.Row("Status", fmt.Sprintf("%s by %s, with the key %s, at %s", held.Status, held.DecidedBy, held.DecidedWith, show.Time(held.DecidedAt)))
	default:
		t.Row("Status", held.Status)
	}
	if held.DenialReason != "" {
		t.Row("Your reason", held.DenialReason)
	}
	t.Row("Digest", held.RequestDigest)
	t.End()
	r := held.Request
	if r == nil {
		fmt.Fprintln(w, "Its request has been erased.")
		return
	}
	fmt.Fprintf(w, "held because:\n%s", show.Indent(text.Reveal(held.Reason)))
	if len(held.Unvouched) > 0 {
		fmt.Fprintf(w, "not vouched for:\n%s", show.Indent(quoted(held.Unvouched)))
	}
	head := r.Method + " " + r.URL
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		head += "\n" + name + ": " + r.Header[name]
	}
	fmt.Fprintf(w, "request:\n%s", show.Indent(text.Reveal(head)))
	if body := text.Reveal(r.Body); body != "" {
		fmt.Fprintf(w, "body:\n%s", show.Indent(body))
	} else if len(r.BinaryBody) > 0 {
		fmt.Fprintf(w, "body, which is not text:\n%s", show.Indent(hex.Dump(r.BinaryBody)))
	}
}

// quoted writes values in ASCII, so that no letter passes for one that it looks like.
func quoted(values []string) string { return strings.Trim(fmt.Sprintf("%+q", values), "[]") }
