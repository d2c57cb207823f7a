package install

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/bundle/howto"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

func CatalogCommand(a *command.App) *cobra.Command {
	var search string
	cmd := &cobra.Command{
		Use:   "catalog [LISTING]",
		Short: "Browse the listings that you can install, or see what one asks for and how to call it",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if len(args) == 0 {
				header := []any{"LISTING", "VERSION", "PRICE", "DESCRIPTION"}
				return command.PrintList(a, client.Catalog(ctx, search), "No listing was found in the catalog.", header, func(l souk.Listing) []any {
					return []any{l.Name, l.Version, l.Price, show.Clip(show.OneLine(l.Description), show.MaxCellLength)}
				})
			}
			proposal, err := client.Proposal(ctx, args[0])
			if err != nil {
				return err
			}
			return a.Print(proposal, func(w io.Writer) {
				showProposal(w, proposal)
				for _, way := range howto.Call(proposal.Name, proposal.InputSchema) {
					fmt.Fprintf(w, "\n%s, once it is installed:\n\n%s\n", way.Name, way.Code)
				}
			})
		}),
	}
	cmd.Flags().StringVar(&search, "search", "", "keep the listings whose name or description holds this `TEXT`")
	return cmd
}

func showProposal(w io.Writer, proposal *souk.Proposal) {
	t := show.NewTable(w)
	t.Row("Listing", proposal.Name+"@"+proposal.Version)
	t.Row("Description", show.OneLine(proposal.Description))
	show.PermissionRows(t, &proposal.Listing)
	show.SettingRows(t, proposal.Settings)
	t.End()
	show.Diff(w, proposal.Diff)
}

// consent is the flags of a command that agrees to a version.
type consent struct {
	yes, pin bool
	settings []string
	approval souk.ApprovalMode
}

func (c *consent) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "agree without being asked")
	cmd.Flags().BoolVar(&c.pin, "pin", false, "keep to this version, whatever is published")
	addSetFlag(cmd, &c.settings)
	addApprovalFlag(cmd, &c.approval)
}

func addSetFlag(cmd *cobra.Command, settings *[]string) {
	cmd.Flags().StringArrayVar(settings, "set", nil, "give a setting, as `NAME=VALUE`; repeat it for more")
}

func parseSettings(given []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, pair := range given {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, misuse.Errorf("--set takes NAME=VALUE, and was given %.80q", pair)
		}
		settings[name] = value
	}
	return settings, nil
}

func InstallCommand(a *command.App) *cobra.Command {
	var flags consent
	cmd := &cobra.Command{
		Use:   "install LISTING[@VERSION]",
		Short: "Agree to a listing's scopes, hosts, limits and price, so that you can invoke it",
		Long: `Agree to a listing's scopes, hosts, limits and price, so that you can invoke it.

Later versions reach you by themselves while they ask for no more. One that asks
for more waits for "souk accept". Your own listings need this only for settings.`,
		Example: "  souk install acme/helpdesk --set subdomain=initech\n  souk install acme/helpdesk@1.4.0 --pin --yes",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			return agree(ctx, a, client, args[0], flags)
		}),
	}
	flags.addFlags(cmd)
	return cmd
}

func AcceptCommand(a *command.App) *cobra.Command {
	var flags consent
	cmd := &cobra.Command{
		Use:   "accept LISTING[@VERSION]",
		Short: "Read what a wider version asks for, and agree to it",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			listing, _, named := strings.Cut(args[0], "@")
			install, err := client.Installed(ctx, listing)
			if err != nil {
				return err
			}
			if named || install.Update != nil {
				return agree(ctx, a, client, args[0], flags)
			}
			if flags.pin || len(flags.settings) > 0 || flags.approval != "" {
				return fmt.Errorf("no version of %s waits to be accepted, so nothing was changed: use `souk pin` or `souk configure`", install.Listing)
			}
			a.Progressf("No version of %s waits to be accepted.", install.Listing)
			return printInstall(a, install)
		}),
	}
	flags.addFlags(cmd)
	return cmd
}

// agree installs the very version that it showed, though another may be released while the tenant reads.
func agree(ctx context.Context, a *command.App, client *souk.Client, listing string, flags consent) error {
	settings, err := parseSettings(flags.settings)
	if err != nil {
		return err
	}
	proposal, err := client.Proposal(ctx, listing)
	if err != nil {
		return err
	}
	if own := !strings.Contains(listing, "/"); proposal.Diff.Widens && !own {
		var shown strings.Builder
		showProposal(&shown, proposal)
		fmt.Fprintln(a.Stderr, text.Block(shown.String()))
		if !flags.yes {
			if err := askConsent(ctx, a, proposal.Name+"@"+proposal.Version); err != nil {
				return err
			}
		}
	}
	install, err := client.Install(ctx, proposal.Name, souk.InstallRequest{Version: proposal.Version, Settings: settings, Pin: flags.pin, Approval: flags.approval})
	if err != nil {
		return err
	}
	return printInstall(a, install)
}

func askConsent(ctx context.Context, a *command.App, version string) error {
	if _, isTerminal := command.Terminal(a.Stdin); !isTerminal {
		return misuse.Errorf("nothing was agreed to, as there is no terminal to ask at: run it again with %s --yes", version)
	}
	fmt.Fprint(a.Stderr, "Agree to this? [y/N] ")
	answer, err := command.Interruptible(ctx, func() ([]byte, error) { return bufio.NewReader(a.Stdin).ReadBytes('\n') })
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if word := strings.ToLower(strings.TrimSpace(string(answer))); word != "y" && word != "yes" {
		return errors.New("nothing was agreed to")
	}
	return nil
}
