// Package install holds the commands with which a tenant finds listings, and agrees to them.
package install

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

func InstallsCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "installs [LISTING]",
		Short: "List what you have installed, or show one install",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if len(args) == 0 {
				const none = "Nothing is installed. See `souk catalog`."
				return command.PrintList(a, client.Installs(ctx), none, []any{"LISTING", "RUNS", "STATE", "HELD BACK", "MISSING"}, installRow)
			}
			install, err := client.Installed(ctx, args[0])
			if err != nil {
				return err
			}
			return a.Print(install, func(w io.Writer) {
				t := show.NewTable(w)
				t.Row("Listing", install.Listing)
				t.Row("Runs", runningVersion(install))
				t.Row("State", show.Words(install.State))
				show.PermissionRows(t, &install.Runs)
				t.Row("Approval", approvalWords[install.Approval])
				t.Row("Agreed to", install.AgreedVersion+" at "+show.Time(install.AgreedAt))
				t.Row("Settings", show.Pairs(install.Settings))
				t.End()
				showNextSteps(w, install)
			})
		}),
	}
}

func installRow(install souk.Install) []any {
	var heldBack string
	if install.Update != nil {
		heldBack = install.Update.To
	}
	return []any{install.Listing, runningVersion(&install), show.Words(install.State), heldBack, show.Join(append(install.MissingSettings, install.MissingCredentials...))}
}

func runningVersion(install *souk.Install) string {
	if install.Pinned {
		return install.Version + " (pinned)"
	}
	return install.Version
}

func printInstall(a *command.App, install *souk.Install) error {
	return a.Print(install, func(w io.Writer) {
		verb := "runs"
		if install.State != souk.InstallReady {
			verb = "cannot run"
		}
		fmt.Fprintf(w, "%s is installed, and %s %s\n", install.Listing, verb, runningVersion(install))
		showNextSteps(w, install)
	})
}

func showNextSteps(w io.Writer, install *souk.Install) {
	if install.State == souk.InstallRevoked {
		fmt.Fprintln(w, text.Line(install.Reason))
		if install.CatalogVersion != "" {
			fmt.Fprintf(w, "To move to %s: souk install %s@%[1]s\n", install.CatalogVersion, install.Listing)
		}
		return
	}
	if install.State == souk.InstallNeedsPublisher {
		fmt.Fprintf(w, "It waits for its publisher: %s\n", text.Line(install.Reason))
	}
	for _, name := range install.MissingSettings {
		fmt.Fprintf(w, "It needs a setting:    souk configure %s --set %s=VALUE\n", install.Listing, name)
	}
	for _, scope := range install.MissingCredentials {
		fmt.Fprintf(w, "It needs a credential: souk secret set %s\n", scope)
	}
	if install.Update != nil {
		fmt.Fprintf(w, "%s asks for more, and is held back: souk accept %s\n", install.Update.To, install.Listing)
	}
}

func changeInstall(ctx context.Context, a *command.App, client *souk.Client, listing string, change souk.InstallChange) error {
	install, err := client.ChangeInstall(ctx, listing, change)
	if err != nil {
		return err
	}
	return printInstall(a, install)
}

func ConfigureCommand(a *command.App) *cobra.Command {
	var (
		given    []string
		approval souk.ApprovalMode
	)
	cmd := &cobra.Command{
		Use:     "configure LISTING",
		Short:   "Change an installed listing's settings, or when its writes wait for approval",
		Long:    "Change an installed listing's settings, or when its writes wait for approval.\nAn empty value removes a setting.",
		Example: "  souk configure acme/helpdesk --set subdomain=initech\n  souk configure acme/helpdesk --approval always",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if len(given) == 0 && approval == "" {
				return misuse.Errorf("give at least one --set NAME=VALUE, or --approval")
			}
			settings, err := parseSettings(given)
			if err != nil {
				return err
			}
			return changeInstall(ctx, a, client, args[0], souk.InstallChange{Settings: settings, Approval: approval})
		}),
	}
	addApprovalFlag(cmd, &approval)
	addSetFlag(cmd, &given)
	return cmd
}

func PinCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "pin LISTING[@VERSION]",
		Short: "Keep an installed listing to one version: the one named, or the one that it runs",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			listing, version, _ := strings.Cut(args[0], "@")
			if version == "" {
				install, err := client.Installed(ctx, listing)
				if err != nil {
					return err
				}
				version = install.Version
			}
			return changeInstall(ctx, a, client, listing, souk.InstallChange{Pin: &version})
		}),
	}
}

func UnpinCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "unpin LISTING",
		Short: "Follow new versions again, within what you agreed to",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			return changeInstall(ctx, a, client, args[0], souk.InstallChange{Pin: new("")})
		}),
	}
}

func UninstallCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "uninstall LISTING",
		Short: "Withdraw your consent to a listing, and forget its settings",
		Long: `Withdraw your consent to a listing, and forget its settings.

Runs that were already accepted go on: "souk cancel" stops one. Your credentials stay.`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if err := client.Uninstall(ctx, args[0]); err != nil {
				return err
			}
			return a.Print(map[string]any{"listing": args[0], "uninstalled": true}, func(w io.Writer) { fmt.Fprintf(w, "Uninstalled %s\n", args[0]) })
		}),
	}
}
