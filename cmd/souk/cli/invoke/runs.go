package invoke

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	souk "github.com/soukhq/souk/sdk/go"
)

func RunsCommand(a *command.App) *cobra.Command {
	var (
		filter souk.RunFilter
		limit  uint
	)
	cmd := &cobra.Command{
		Use:     "runs [RUN]",
		Short:   "List runs, newest first, or show one",
		Example: "  souk runs --listing hello --status failed\n  souk runs --publisher - --shared   # what your listings' tenants have shared",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if len(args) == 1 {
				run, err := client.Run(ctx, args[0])
				if err != nil {
					return err
				}
				return a.Print(run, func(w io.Writer) { showRun(w, run) })
			}
			header := []any{"RUN", "LISTING", "TENANT", "STATUS", "VERDICT", "CREATED", "DURATION"}
			return command.PrintList(a, command.Newest(a, client.Runs(ctx, &filter), "runs", limit), "No runs.", header, func(run souk.Run) []any {
				duration, status := "", string(run.Status)
				if run.Waiting != nil {
					status += ", waiting for " + string(run.Waiting.For)
				}
				if run.Status.Done() && !run.Redacted {
					duration = show.MS(run.DurationMS)
				}
				return []any{run.ID, run.Listing + "@" + run.ListingVersion, run.Tenant, status, run.Verdict, show.Time(run.CreatedAt), duration}
			})
		}),
	}
	command.AddRunFilterFlags(cmd, &filter)
	cmd.Flags().StringVar(&filter.Session, "session", "", "only the turns of your sessions of this `NAME`")
	cmd.Flags().StringVar(&filter.Root, "root", "", "only this `RUN`, and all that follow from its calls to other listings")
	cmd.Flags().UintVar(&limit, "limit", 100, "list at most `N` runs; 0 lists all")
	return cmd
}

func LogsCommand(a *command.App) *cobra.Command {
	var options souk.LogOptions
	cmd := &cobra.Command{
		Use:   "logs RUN",
		Short: "Print a run's output",
		Long: `Print a run's standard output and standard error, in order, on standard output.

A file or a pipe gets the exact bytes. A terminal is shown control characters as text.`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			entries := client.Logs(ctx, args[0], &options)
			if a.JSON {
				return printLogs(a, args[0], entries)
			}
			stdout, flush := command.EscapeForTerminal(a.Stdout)
			return errors.Join(copyLogs(stdout, entries), flush())
		}),
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "wait for more until the run ends")
	return cmd
}

func copyLogs(w io.Writer, entries iter.Seq2[souk.LogEntry, error]) error {
	for entry, err := range entries {
		if err == nil {
			_, err = w.Write(entry.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// printLogs gives each stream as text, beside the entries with their exact bytes.
func printLogs(a *command.App, run string, entries iter.Seq2[souk.LogEntry, error]) error {
	all, err := command.Collect(entries)
	if err != nil {
		return err
	}
	streams := map[string][]byte{}
	for _, entry := range all {
		streams[entry.Stream] = append(streams[entry.Stream], entry.Data...)
	}
	return a.Print(struct {
		Run     string          `json:"run"`
		Stdout  string          `json:"stdout"`
		Stderr  string          `json:"stderr"`
		Entries []souk.LogEntry `json:"entries"`
	}{run, string(streams[souk.Stdout]), string(streams[souk.Stderr]), all}, nil)
}

func ShareCommand(a *command.App) *cobra.Command {
	return sharingCommand(a, "share", "Let a run's publisher read its input, output and logs", "can now read", (*souk.Client).Share)
}

func UnshareCommand(a *command.App) *cobra.Command {
	return sharingCommand(a, "unshare", "Stop sharing a run with its publisher", "can no longer read", (*souk.Client).Unshare)
}

func sharingCommand(a *command.App, verb, short, outcome string, set func(*souk.Client, context.Context, string) (*souk.Run, error)) *cobra.Command {
	return &cobra.Command{
		Use:   verb + " RUN",
		Short: short,
		RunE: command.AskAbout(a, set, func(w io.Writer, run *souk.Run) {
			fmt.Fprintf(w, "%s %s the input, output and logs of %s\n", run.Publisher, outcome, run.ID)
		}),
	}
}

func InputCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "input RUN",
		Short: "Print what a run was invoked with, as JSON",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			input, err := client.Input(ctx, args[0])
			if err != nil {
				return err
			}
			a.Printed = true
			return show.JSON(a.Stdout, input)
		}),
	}
}

func EraseCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "erase RUN",
		Short: "Erase a run's input, files, result, logs and evidence, for good",
		Long:  "Erase a finished run's input, files, result, logs and evidence, for good.\nIts record stays, with the names of the tools and hosts that it tried, and its receipt still verifies.",
		RunE: command.AskAbout(a, (*souk.Client).Erase, func(w io.Writer, run *souk.Run) {
			fmt.Fprintf(w, "Erased the content of %[1]s. Its record stays: `souk audit %[1]s`\n", run.ID)
		}),
	}
}
