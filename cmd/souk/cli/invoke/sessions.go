package invoke

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	souk "github.com/soukhq/souk/sdk/go"
)

const day = 24 * time.Hour

func SessionsCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "sessions [LISTING]",
		Short: "List your sessions, newest first",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			const none = "No sessions. Begin one with `souk invoke LISTING --session NAME`."
			header := []any{"SESSION", "LISTING", "VERSION", "TURNS", "STORED", "USED", "EXPIRES"}
			return command.PrintList(a, client.Sessions(ctx, append(args, "")[0]), none, header, func(s souk.Session) []any {
				return []any{s.Name, s.Listing, s.Version, s.Turns, show.Bytes(s.StoredBytes), show.Time(s.UsedAt), show.Time(s.ExpiresAt)}
			})
		}),
	}
}

func SessionCommand(a *command.App) *cobra.Command {
	return command.ParentCommand("session", "Fork or delete a session, or set when idle ones expire",
		command.ForUsers(sessionForkCommand(a)), command.ForUsers(sessionDeleteCommand(a)), sessionExpiryCommand(a))
}

func sessionForkCommand(a *command.App) *cobra.Command {
	fork := func(ctx context.Context, client *souk.Client, args []string) (*souk.Session, error) {
		return client.ForkSession(ctx, args[0], args[1], args[2])
	}
	return &cobra.Command{
		Use:   "fork LISTING NAME NEW",
		Short: "Make a new session that begins where another's last turn ended",
		RunE: command.Ask(a, fork, func(w io.Writer, s *souk.Session) {
			fmt.Fprintf(w, "Forked %s from %s, after turn %d\n", s.Name, s.ForkedFrom, s.Turns)
		}),
	}
}

func sessionDeleteCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "delete LISTING NAME",
		Short: "Destroy a session's memory and files, and cancel its unfinished turns",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if err := client.DeleteSession(ctx, args[0], args[1]); err != nil {
				return err
			}
			return a.Print(map[string]any{"name": args[1], "deleted": true}, func(w io.Writer) { fmt.Fprintf(w, "Deleted the session %s\n", args[1]) })
		}),
	}
}

func sessionExpiryCommand(a *command.App) *cobra.Command {
	showOrSet := func(ctx context.Context, client *souk.Client, args []string) (*souk.SessionExpiry, error) {
		if len(args) == 0 {
			return client.SessionExpiry(ctx)
		}
		number, inDays := strings.CutSuffix(args[0], "d")
		if days, err := strconv.ParseUint(number, 10, 16); inDays && err == nil {
			return client.SetSessionExpiry(ctx, time.Duration(days)*day)
		}
		idle, err := time.ParseDuration(args[0])
		if err != nil {
			return nil, misuse.Errorf("%q is not a time, such as 90m, 12h or 7d", args[0])
		}
		return client.SetSessionExpiry(ctx, idle)
	}
	return &cobra.Command{
		Use:     "expiry [TIME]",
		Short:   "Show or set how long your sessions are kept with no turn",
		Long:    "Show or set how long your sessions are kept with no turn. Any that has been idle for longer is deleted.",
		Example: "  souk session expiry 7d",
		RunE: command.Ask(a, showOrSet, func(w io.Writer, expiry *souk.SessionExpiry) {
			idle := time.Duration(expiry.IdleSeconds) * time.Second
			shown := idle.String()
			if idle%day == 0 {
				shown = fmt.Sprintf("%dd", idle/day)
			}
			fmt.Fprintf(w, "A session is deleted after %s with no turn\n", shown)
		}),
	}
}
