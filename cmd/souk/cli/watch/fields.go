package watch

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	souk "github.com/soukhq/souk/sdk/go"
)

func FieldsCommand(a *command.App) *cobra.Command {
	list := &cobra.Command{
		Use:   "list",
		Short: "List the fields that were refused, how often, and those that you have allowed",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			const none = "No run has sent a field that the broker does not know."
			header := []any{"PROVIDER", "FIELD", "CALLS", "RUNS", "LISTINGS", "LAST REFUSED", "STATE"}
			return command.PrintList(a, client.ModelFields(ctx), none, header, func(f souk.ModelField) []any {
				state, last := "refused", ""
				if f.Allowed {
					state = "allowed"
				} else if f.Hazard != "" {
					state = "barred: " + f.Hazard
				}
				if !f.LastSeen.IsZero() {
					last = show.Time(f.LastSeen)
				}
				return []any{f.Provider, show.OneLine(f.Field), f.Calls, f.Runs, f.Listings, last, state}
			})
		}),
	}
	change := func(verb, short, done string, do func(*souk.Client, context.Context, string, string) error) *cobra.Command {
		return &cobra.Command{
			Use: verb + " PROVIDER FIELD", Short: short, Example: "  souk fields " + verb + " openai top_k",
			RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
				if err := do(client, ctx, args[0], args[1]); err != nil {
					return err
				}
				return a.Print(map[string]any{"provider": args[0], "field": args[1], "allowed": verb == "allow"}, func(w io.Writer) {
					fmt.Fprintf(w, "%s %s for %s. Every host follows within a few seconds.\n", done, args[1], args[0])
				})
			}),
		}
	}
	allow := change("allow", "Pass a field on to a provider", "Allowed", (*souk.Client).AllowModelField)
	allow.Long = `Pass a field on to a provider, unchecked. First see in the provider's documentation
that it fetches nothing, reads nothing stored there, and does not raise the price.`
	return command.ParentCommand("fields", "See which fields of model requests the broker refuses, and allow new ones",
		list, allow, change("refuse", "Refuse a field that you had allowed", "Refused", (*souk.Client).RefuseModelField))
}
