package account

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	souk "github.com/soukhq/souk/sdk/go"
)

func KeyCommand(a *command.App) *cobra.Command {
	var account string
	cmd := command.ParentCommand("key", "Manage API keys",
		keyCreateCommand(a, &account), keyListCommand(a, &account), keyRotateCommand(a, &account), keyRevokeCommand(a, &account))
	cmd.PersistentFlags().StringVar(&account, "account", "", "act on this `ACCOUNT`'s keys, not yours (operators only)")
	return cmd
}

func keyCreateCommand(a *command.App, account *string) *cobra.Command {
	var (
		name  string
		roles []string
	)
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Make a key and print its token, which is never shown again",
		Args:  cobra.MatchAll(command.AsInUse, command.NotEmpty("account", "role")),
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			key, err := client.CreateKey(ctx, *account, &souk.KeyRequest{Name: name, Roles: asRoles(roles)})
			if err != nil {
				return err
			}
			a.Progressf("Created key %s for %s (%s). Its token is shown only now.", key.ID, key.Account, show.Join(key.Roles))
			return a.Print(key, func(w io.Writer) { fmt.Fprintln(w, key.Token) })
		}),
	}
	cmd.Flags().StringVar(&name, "name", "", "a `LABEL` that says what the key is for")
	cmd.Flags().StringSliceVar(&roles, "role", nil, "narrow the key to these `ROLES`; with invoke alone, it can run what is installed and no more; witness or monitor follows the audit log at GATEWAY/v1/log/TOKEN")
	return cmd
}

func keyListCommand(a *command.App, account *string) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List keys",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			const none = "No keys. Make one with `souk key create`."
			header := []any{"KEY", "ROLES", "CREATED", "EXPIRES", "REVOKED", "NAME"}
			return command.PrintList(a, client.Keys(ctx, *account), none, header, func(key souk.Key) []any {
				return []any{key.ID, show.Join(key.Roles), show.Time(key.CreatedAt), show.Time(key.ExpiresAt), show.Time(key.RevokedAt), key.Name}
			})
		}),
	}
}

func keyRotateCommand(a *command.App, account *string) *cobra.Command {
	var overlap time.Duration
	cmd := &cobra.Command{
		Use:   "rotate KEY",
		Short: "Replace a key with a new one, and let the old one work a little longer",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			key, err := client.RotateKey(ctx, *account, args[0], overlap)
			if err != nil {
				return err
			}
			a.Progressf("Created key %s. Its token is shown only now. %s stops working within %s.", key.ID, args[0], overlap)
			return a.Print(key, func(w io.Writer) { fmt.Fprintln(w, key.Token) })
		}),
	}
	cmd.Flags().DurationVar(&overlap, "overlap", time.Hour, "the `TIME` for which the old key goes on working: from 0 to 720h")
	return cmd
}

func keyRevokeCommand(a *command.App, account *string) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke KEY",
		Short: "Make a key stop working",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if err := client.RevokeKey(ctx, *account, args[0]); err != nil {
				return err
			}
			return a.Print(map[string]any{"id": args[0], "revoked": true}, func(w io.Writer) { fmt.Fprintf(w, "Revoked key %s\n", args[0]) })
		}),
	}
}
