package publish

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

func ListingsCommand(a *command.App) *cobra.Command {
	var versions bool
	cmd := &cobra.Command{
		Use:   "listings [LISTING]",
		Short: "List published listings, or show one",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			const none = "No listings. Publish one with `souk deploy PATH`."
			header := []any{"LISTING", "VERSION", "STATE", "PUBLISHED", "DESCRIPTION"}
			switch {
			case len(args) == 0 && versions:
				return misuse.Errorf("--versions needs a LISTING")
			case len(args) == 0:
				return command.PrintList(a, client.Listings(ctx), none, header, listingRow)
			case versions:
				return command.PrintList(a, client.Versions(ctx, args[0]), none, header, listingRow)
			}
			listing, err := client.Listing(ctx, args[0])
			if err != nil {
				return err
			}
			return a.Print(listing, func(w io.Writer) { showListing(w, listing) })
		}),
	}
	cmd.Flags().BoolVar(&versions, "versions", false, "list every version of LISTING")
	return cmd
}

func listingRow(listing souk.Listing) []any {
	return []any{listing.Name, listing.Version, show.Words(listing.State), show.Time(listing.CreatedAt), show.Clip(show.OneLine(listing.Description), show.MaxCellLength)}
}

func showListing(w io.Writer, listing *souk.Listing) {
	t := show.NewTable(w)
	t.Row("Listing", listing.Name+"@"+listing.Version)
	t.Row("Description", show.OneLine(listing.Description))
	t.Row("Published", show.Time(listing.CreatedAt))
	t.Row("State", show.Words(listing.State))
	if listing.Revoked {
		t.Row("Why", show.OneLine(listing.RevokedReason))
	}
	t.Row("Review", listing.Review)
	show.PermissionRows(t, listing)
	show.SettingRows(t, listing.Settings)
	t.Row("Digest", listing.Digest)
	t.Row("Snapshot", listing.SnapshotDigest)
	t.End()
}

func BuildsCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "builds",
		Short: "List the builds that are running or queued",
		Long: `List your builds that are running, and then those that are queued, with their
places. An operator sees every publisher's. "souk cancel BUILD" ends one.`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			header := []any{"BUILD", "LISTING", "VERSION", "STATUS", "CREATED"}
			return command.PrintList(a, client.Builds(ctx), "No build is running or queued.", header, func(build souk.Build) []any {
				status := string(build.Status)
				if build.QueuePosition > 0 {
					status += fmt.Sprintf(", number %d", build.QueuePosition)
				}
				return []any{build.ID, build.Listing, build.Version, status, show.Time(build.CreatedAt)}
			})
		}),
	}
}

var purgeAwaits = map[string]string{
	souk.PurgeAwaitsEvidence: "Its snapshot, which holds its code, stays while a tenant's suspicious run is kept as evidence. Only an operator can open that, or delete it sooner.",
	souk.PurgeAwaitsBuild:    "A build may still be using some of its files. They go once it cannot be: repeat this command to see.",
}

func PurgeCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "purge LISTING@VERSION",
		Short: "Delete a revoked version's files, for good",
		Long: `Delete the bundle, images and build logs of a version that is revoked. It can never run again, and its number stays taken.
Its runs' records and receipts stay. If it held a secret, change that secret too: its runs could read it.`,
		Example: "  souk revoke triage@1.4.0\n  souk purge triage@1.4.0",
		RunE: command.AskAbout(a, (*souk.Client).Purge, func(w io.Writer, purge *souk.Purge) {
			if purge.Pending == "" {
				fmt.Fprintf(w, "Purged %s@%s: deleted %s.\n", purge.Listing, purge.Version, show.Bytes(purge.Bytes))
			} else {
				fmt.Fprintf(w, "The purge of %s@%s is not finished: deleted %s so far.\n%s\n", purge.Listing, purge.Version, show.Bytes(purge.Bytes), purgeAwaits[purge.Pending])
			}
		}),
	}
}
