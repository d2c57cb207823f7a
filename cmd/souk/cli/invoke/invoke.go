// Package invoke holds the commands that start runs, and read what they left.
package invoke

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

func InvokeCommand(a *command.App) *cobra.Command {
	var (
		inputFlag string
		async     bool
		stream    bool
		files     FileFlags
		options   souk.InvokeOptions
	)
	cmd := &cobra.Command{
		Use:   "invoke LISTING",
		Short: "Run a listing and print the run",
		Long: `Run a listing and print the run. The exit code is 0 only if it succeeded.
Ctrl-C cancels the run.

LISTING is publisher/name@version. Without a publisher it is your own; without a
version, the one that your install runs, or your own listing's current one.`,
		Example: `  souk invoke hello --input '{"name": "Ada"}'
  souk invoke acme/invoice-triage@1.4.0 --input @task.json --json`,
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			input, err := a.ReadInput(ctx, inputFlag)
			if err != nil {
				return err
			}
			if options.Files, err = files.Read(); err != nil {
				return err
			}
			options.OnWaiting = Announce(a)
			invoke := client.Invoke
			if async {
				invoke = client.Start
			} else if stream {
				invoke = Streaming(a, client)
			}
			run, err := invoke(ctx, args[0], input, &options)
			if err != nil {
				return err
			}
			return FinishRun(ctx, a, client, run, files.Out)
		}),
	}
	command.AddInputFlag(cmd, &inputFlag)
	files.Add(cmd)
	addVouchFlag(cmd, &options.Vouch)
	command.AddMetadataFlag(cmd, &options.Metadata, "label the run with this `KEY=VALUE`, to find it by")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 0, "end the run after this `DURATION`, if that is sooner than the listing's limit")
	cmd.Flags().BoolVar(&async, "async", false, "print the queued run and do not wait for it")
	cmd.Flags().StringVar(&options.IdempotencyKey, "idempotency-key", "", "a `KEY` with which a repeated command returns the same run")
	cmd.Flags().StringVar(&options.WebhookURL, "webhook", "", "a `URL` that is sent a signed event when the run ends")
	cmd.Flags().StringVar(&options.WaitingWebhookURL, "waiting-webhook", "", "a `URL` that is sent one for each question and each held call")
	AddStreamFlag(cmd, &stream)
	cmd.Flags().StringVar(&options.Session, "session", "", "take a turn of the session of this `NAME`, in which the agent keeps its memory and files")
	cmd.Args = cobra.MatchAll(command.AsInUse, command.NotEmpty("session"))
	cmd.MarkFlagsMutuallyExclusive("async", "out")
	cmd.MarkFlagsMutuallyExclusive("async", "stream")
	return cmd
}

func addVouchFlag(cmd *cobra.Command, vouch *[]string) {
	cmd.Flags().Func("vouch", "vouch for this `VALUE`, and not for the input's words; repeat it for more, or give '' for none", func(value string) error {
		if *vouch = append([]string{}, *vouch...); value != "" {
			*vouch = append(*vouch, value)
		}
		return nil
	})
}

func WaitCommand(a *command.App) *cobra.Command {
	var stream bool
	cmd := &cobra.Command{
		Use:   "wait RUN",
		Short: "Wait for a run to end and print it",
		Long:  "Wait for a run to end and print it. The exit code is 0 only if it succeeded.\nCtrl-C leaves the run going.",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			wait := client.Attend
			if stream {
				wait = func(ctx context.Context, id string, attend souk.Attendant) (*souk.Run, error) {
					return printEvents(a, client.Events(ctx, id, &souk.EventOptions{OnWaiting: attend}))
				}
			}
			run, err := wait(ctx, args[0], Announce(a))
			if err != nil {
				return err
			}
			return printRun(a, run)
		}),
	}
	AddStreamFlag(cmd, &stream)
	return cmd
}

func CancelCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:     "cancel RUN",
		Short:   "Stop a run and wait until it has ended, or stop a build",
		Example: "  souk cancel run_…\n  souk cancel build_…",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
			if strings.HasPrefix(args[0], "build_") {
				return cancelBuild(ctx, a, client, args[0])
			}
			run, err := client.Cancel(ctx, args[0])
			if err == nil && !run.Status.Done() {
				run, err = client.Wait(ctx, run.ID)
			}
			if err != nil {
				return err
			}
			return a.Print(run, func(w io.Writer) {
				if run.Status == souk.StatusCancelled {
					fmt.Fprintf(w, "Run %s is cancelled\n", run.ID)
				} else {
					fmt.Fprintf(w, "Run %s had already ended as %s\n", run.ID, run.Status)
				}
			})
		}),
	}
}

// printRun prints a run, unless its stream has. One that ended without succeeding is command.ErrReported.
func printRun(a *command.App, run *souk.Run) error {
	if !a.Printed {
		if err := a.Print(run, func(w io.Writer) { showRun(w, run) }); err != nil {
			return err
		}
	}
	if run.Status.Done() && run.Status != souk.StatusSucceeded {
		return command.ErrReported
	}
	return nil
}

var statusAdvice = map[souk.Status]string{
	souk.StatusTimedOut:    "The listing's limits.timeout sets how long a run may take, and limits.wait how long it may wait.",
	souk.StatusOutOfMemory: "The listing's limits.memory sets how much a run may use.",
	souk.StatusLost:        "The run may have had effects, so it was not started again. `souk audit` shows its calls.",
}

func showRun(w io.Writer, run *souk.Run) {
	fmt.Fprintf(w, "Run %s of %s@%s: %s", run.ID, run.Listing, run.ListingVersion, run.Status)
	if run.Waiting != nil {
		fmt.Fprintln(w)
		showWaiting(w, run.ID, *run.Waiting)
		return
	}
	if !run.Status.Done() {
		fmt.Fprintf(w, "\nFollow it with `souk logs %[1]s --follow`, or get its result with `souk wait %[1]s`.\n", run.ID)
		return
	}
	if run.Redacted {
		fmt.Fprintf(w, "\nIts tenant has not shared its output. `souk audit %s` says whether it was refused anything.\n", run.ID)
		return
	}
	fmt.Fprintf(w, " in %s", show.MS(run.DurationMS))
	if run.ExitCode != nil && *run.ExitCode != 0 {
		fmt.Fprintf(w, ", exit code %d", *run.ExitCode)
	}
	fmt.Fprintln(w)

	cause := run.Error
	if strings.HasSuffix(strings.TrimSpace(run.Stderr), strings.TrimSpace(cause)) {
		cause = "" // a traceback is shown once
	}
	show.Streams(w, run.Stdout, run.Stderr, cause)
	if run.User != "" {
		fmt.Fprintf(w, "user: %s\n", text.Line(run.User))
	}
	if len(run.Metadata) > 0 {
		fmt.Fprintf(w, "metadata: %s\n", text.Line(show.Pairs(run.Metadata)))
	}
	for _, artifact := range run.Artifacts {
		fmt.Fprintf(w, "artifact: %s (%s)\n", text.Line(artifact.Name), show.Bytes(artifact.Size))
	}
	for _, note := range run.Notes {
		fmt.Fprintf(w, "note: %s\n", text.Line(note))
	}
	if advice := statusAdvice[run.Status]; advice != "" {
		fmt.Fprintln(w, advice)
	}
	if run.Status == souk.StatusSucceeded && run.Result != nil {
		_ = show.JSON(w, run.Result) // it was decoded from JSON, and w is a buffer
	}
}

func cancelBuild(ctx context.Context, a *command.App, client *souk.Client, id string) error {
	build, err := client.CancelBuild(ctx, id)
	if err != nil {
		return err
	}
	return a.Print(build, func(w io.Writer) {
		if build.Status == souk.BuildCancelled {
			fmt.Fprintf(w, "%s is cancelled, and nothing was published\n", build.ID)
		} else {
			fmt.Fprintf(w, "%s had already ended: it %s\n", build.ID, build.Status)
		}
	})
}
