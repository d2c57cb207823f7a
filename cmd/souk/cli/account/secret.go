package account

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	souk "github.com/soukhq/souk/sdk/go"
)

func SecretCommand(a *command.App) *cobra.Command {
	var publisher bool
	cmd := command.ParentCommand("secret", "Manage the credentials that the broker uses for your runs",
		secretSetCommand(a, &publisher), secretListCommand(a, &publisher), secretDeleteCommand(a, &publisher))
	cmd.PersistentFlags().BoolVar(&publisher, "publisher", false, "act on the credentials that your listings bring, which every tenant's runs use")
	cmd.AddCommand(sharingCommands(a)...)
	cmd.RunE = command.NeedsOneOf(cmd.Commands())
	command.ForUsers(cmd).MarkFlagsMutuallyExclusive("publisher", "user")
	return cmd
}

func secretSetCommand(a *command.App, publisher *bool) *cobra.Command {
	return &cobra.Command{
		Use:   "set SCOPE",
		Short: "Store a scope's credential, read from standard input",
		Long: `Store a scope's credential, read from standard input. Space around it is dropped.
No agent is given it, and no command shows it again.`,
		Example: "  souk secret set invoices:read < key.txt\n  souk secret set acme/research:tavily < key.txt   # for a connection that the listing declares",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			data, err := a.ReadSecret(ctx, args[0])
			if err != nil {
				return fmt.Errorf("read the credential: %w", err)
			}
			value := strings.TrimSpace(string(data))
			if value == "" {
				return misuse.Errorf("the credential is empty, so nothing was stored: give it on standard input")
			}
			set := client.SetSecret
			if *publisher {
				set = client.SetPublisherSecret
			}
			secret, err := set(ctx, args[0], value)
			if err != nil {
				return err
			}
			return a.Print(secret, func(w io.Writer) {
				fmt.Fprintf(w, "Stored the credential for %s\n", secret.Scope)
				if len(secret.Hosts) > 0 {
					fmt.Fprintf(w, "It goes only to %s\n", show.Join(secret.Hosts))
				}
			})
		}),
	}
}

func secretListCommand(a *command.App, publisher *bool) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the scopes that have a credential",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			const none = "No credentials. Store one with `souk secret set SCOPE`."
			list := client.Secrets
			if *publisher {
				list = client.PublisherSecrets
			}
			return command.PrintList(a, list(ctx), none, []any{"SCOPE", "KIND", "UPDATED", "ONLY TO"}, func(s souk.Secret) []any {
				return []any{s.Scope, s.Kind, show.Time(s.UpdatedAt), strings.Join(s.Hosts, ", ")}
			})
		}),
	}
}

func secretDeleteCommand(a *command.App, publisher *bool) *cobra.Command {
	return &cobra.Command{
		Use:   "delete SCOPE",
		Short: "Remove a scope's credential",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			remove := client.DeleteSecret
			if *publisher {
				remove = client.DeletePublisherSecret
			}
			if err := remove(ctx, args[0]); err != nil {
				return err
			}
			return a.Print(map[string]any{"scope": args[0], "deleted": true}, func(w io.Writer) {
				fmt.Fprintf(w, "Removed the credential for %s\n", args[0])
			})
		}),
	}
}

const consentPoll = time.Second

// connection is the JSON document of a connect.
type connection struct {
	*souk.Authorization
	// Scopes are those that got a credential. With --no-wait there are none yet.
	Scopes []string `json:"scopes,omitempty"`
}

func ConnectCommand(a *command.App) *cobra.Command {
	var noWait bool
	cmd := &cobra.Command{
		Use:   "connect [PROVIDER]",
		Short: "Connect your account at an OAuth 2 provider",
		Long: `Connect your account at one of the operator's OAuth 2 providers.

The command prints a link to open in a browser, and waits for your consent.
Without a provider, it lists them.`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if len(args) == 0 {
				return command.PrintList(a, client.Providers(ctx), "The operator has configured no provider.", []any{"PROVIDER", "SCOPES"},
					func(p souk.Provider) []any { return []any{p.Name, show.Join(p.Scopes)} })
			}
			before, err := connectedScopes(ctx, client)
			if err != nil {
				return err
			}
			authorization, err := client.Authorize(ctx, args[0])
			if err != nil {
				return err
			}
			if noWait {
				return a.Print(connection{Authorization: authorization}, func(w io.Writer) { fmt.Fprintln(w, authorization.URL) })
			}
			a.Progressf("Open this link in a browser, and give your consent:")
			a.Progressf("  %s", authorization.URL)
			scopes, err := awaitConsent(ctx, client, authorization, before)
			if err != nil {
				return err
			}
			return a.Print(connection{authorization, scopes}, func(w io.Writer) {
				fmt.Fprintf(w, "Connected %s for %s\n", authorization.Provider, show.Join(scopes))
			})
		}),
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "print the link and do not wait")
	return cmd
}

// awaitConsent returns the scopes whose credentials are newer than before.
func awaitConsent(ctx context.Context, client *souk.Client, authorization *souk.Authorization, before map[string]time.Time) ([]string, error) {
	for {
		if sleep.For(ctx, consentPoll) != nil {
			return nil, ctx.Err()
		}
		now, err := connectedScopes(ctx, client)
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(now, func(scope string, updated time.Time) bool { return updated.Equal(before[scope]) })
		if len(now) > 0 {
			return slices.Sorted(maps.Keys(now)), nil
		}
		if time.Now().After(authorization.ExpiresAt) {
			return nil, fmt.Errorf("the link expired before consent was given: run `souk connect %s` again", authorization.Provider)
		}
	}
}

// connectedScopes returns when each OAuth credential was last stored.
func connectedScopes(ctx context.Context, client *souk.Client) (map[string]time.Time, error) {
	updated := map[string]time.Time{}
	for secret, err := range client.Secrets(ctx) {
		if err != nil {
			return nil, err
		}
		if secret.Kind == souk.SecretOAuth {
			updated[secret.Scope] = secret.UpdatedAt
		}
	}
	return updated, nil
}
