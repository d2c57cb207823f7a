package publish

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	souk "github.com/soukhq/souk/sdk/go"
)

func ScopesCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "scopes",
		Short: "List the scopes that this marketplace offers to listings",
		Long: `List the scopes that this marketplace offers to listings. A deploy is refused if it declares another.
For any other API with a key, declare a connection in souk.yaml.`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			const none = "No scopes: the operator has configured no tool, connection or model provider, or no invoker has started."
			return command.PrintList(a, client.Scopes(ctx), none, []any{"SCOPE", "NEEDS A KEY", "ALLOWS"}, func(s souk.Scope) []any {
				return []any{s.Name, map[bool]string{true: "yes", false: "no"}[s.NeedsCredential], allows(s)}
			})
		}),
	}
}

func allows(s souk.Scope) string {
	var parts []string
	if len(s.Tools) > 0 {
		parts = append(parts, "tools "+show.Join(s.Tools))
	}
	if len(s.Hosts) > 0 {
		parts = append(parts, "calls to "+show.Join(s.Hosts))
	}
	if len(s.APIs) > 0 {
		parts = append(parts, "models "+show.Join(s.Models)+" through the API of "+show.Join(s.APIs))
	}
	if s.SearchWith != "" {
		parts = append(parts, "web search, with "+s.SearchWith)
	}
	return strings.Join(parts, "; ")
}
