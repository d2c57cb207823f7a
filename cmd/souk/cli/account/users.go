package account

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	souk "github.com/soukhq/souk/sdk/go"
)

func UserCommand(a *command.App) *cobra.Command {
	var limit uint
	list := &cobra.Command{
		Use:   "list",
		Short: "List your end users, newest first",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			const none = "No users. One begins with `souk invoke LISTING --user NAME`."
			return command.PrintList(a, command.Newest(a, client.Users(ctx), "users", limit), none, []any{"USER", "CREATED"},
				func(u souk.User) []any { return []any{u.Name, show.Time(u.CreatedAt)} })
		}),
	}
	list.Flags().UintVar(&limit, "limit", 100, "list at most `N` users; 0 lists all")
	return command.ParentCommand("user", "List or delete the end users of your product", list, &cobra.Command{
		Use:   "delete USER",
		Short: "Cancel a user's runs, and erase all that is the user's, for good",
		RunE: command.AskAbout(a, (*souk.Client).DeleteUser, func(w io.Writer, deletion *souk.UserDeletion) {
			fmt.Fprintln(w, "Deleted the user, with its credentials, sessions and schedules")
			if deletion.RunsLeft > 0 {
				fmt.Fprintf(w, "Runs not erased yet: %d. Each will be once it has stopped.\n", deletion.RunsLeft)
			}
		}),
	})
}

// sharingCommands are those of `souk secret` that say which of a tenant's credentials its users' runs may have.
func sharingCommands(a *command.App) []*cobra.Command {
	mark := func(set func(*souk.Client, context.Context, string) error, shared bool, outcome string) command.Body {
		return command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if err := set(client, ctx, args[0]); err != nil {
				return err
			}
			return a.Print(map[string]any{"scope": args[0], "shared": shared}, func(w io.Writer) { fmt.Fprintf(w, outcome, args[0]) })
		})
	}
	commands := []*cobra.Command{{
		Use: "share SCOPE", Short: "Let the runs of end users who have no credential for a scope use yours",
		RunE: mark((*souk.Client).ShareScope, true, "Users with no credential for %s now use yours\n"),
	}, {
		Use: "unshare SCOPE", Short: "Stop sharing a scope's credential with your end users",
		RunE: mark((*souk.Client).UnshareScope, false, "Each user now needs its own credential for %s\n"),
	}, {
		Use: "shared", Short: "List the scopes that you share with your end users",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			return command.PrintList(a, client.SharedScopes(ctx), "No scope is shared.", []any{"SCOPE", "SINCE"},
				func(s souk.SharedScope) []any { return []any{s.Scope, show.Time(s.SharedAt)} })
		}),
	}}
	for _, cmd := range commands {
		cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("user") || cmd.Flags().Changed("publisher") {
				return misuse.Errorf("a scope is shared by a tenant, with all of its users: leave out --user and --publisher")
			}
			return nil
		}
	}
	return commands
}
