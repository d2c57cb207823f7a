package invoke

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

func ScheduleCommand(a *command.App) *cobra.Command {
	return command.ParentCommand("schedule", "Invoke a listing by the clock",
		scheduleCreateCommand(a), scheduleListCommand(a),
		&cobra.Command{Use: "show ID", Short: "Show a schedule, and what came of its last firings", RunE: command.AskAbout(a, (*souk.Client).Schedule, showSchedule)},
		&cobra.Command{Use: "pause ID", Short: "Stop a schedule from firing", RunE: command.AskAbout(a, (*souk.Client).PauseSchedule, showNext)},
		&cobra.Command{Use: "resume ID", Short: "Have a schedule fire again, from now", RunE: command.AskAbout(a, (*souk.Client).ResumeSchedule, showNext)},
		&cobra.Command{
			Use: "delete ID", Short: "Delete a schedule; its runs stay",
			RunE: command.WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
				if err := client.DeleteSchedule(ctx, args[0]); err != nil {
					return err
				}
				return a.Print(map[string]any{"id": args[0], "deleted": true}, func(w io.Writer) { fmt.Fprintf(w, "Deleted %s\n", args[0]) })
			}),
		})
}

func scheduleCreateCommand(a *command.App) *cobra.Command {
	var (
		inputFlag string
		request   souk.ScheduleRequest
	)
	cmd := &cobra.Command{
		Use:     "create LISTING",
		Short:   "Make a schedule",
		Example: `  souk schedule create acme/digest --cron '0 9 * * mon-fri' --timezone Europe/Paris --input '{"team": "sales"}'`,
		Args:    cobra.MatchAll(command.AsInUse, command.NotEmpty("timezone", "session")),
		RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (_ *souk.Schedule, err error) {
			if request.Listing = args[0]; request.Cron == "" {
				return nil, misuse.Errorf("--cron is required, such as --cron '0 9 * * *'")
			}
			if request.Input, err = a.ReadInput(ctx, inputFlag); err != nil {
				return nil, err
			}
			return client.CreateSchedule(ctx, request)
		}, showNext),
	}
	command.AddInputFlag(cmd, &inputFlag)
	addVouchFlag(cmd, &request.Vouch)
	command.AddMetadataFlag(cmd, &request.Metadata, "label each run with this `KEY=VALUE`, to find it by")
	flags := cmd.Flags()
	flags.StringVar(&request.Cron, "cron", "", "when to fire: cron's five `FIELDS`, or a word such as @daily")
	flags.StringVar(&request.Timezone, "timezone", "UTC", "the `ZONE` of those times, such as Europe/Paris")
	flags.StringVar(&request.Session, "session", "", "make each run a turn of the session of this `NAME`")
	flags.StringVar(&request.WebhookURL, "webhook", "", "a `URL` that is sent a signed event when each run ends")
	flags.StringVar(&request.WaitingWebhookURL, "waiting-webhook", "", "a `URL` that is sent one for each question and each held call")
	return cmd
}

func scheduleListCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List your schedules, newest first",
		RunE: command.WithClient(func(ctx context.Context, client *souk.Client, _ []string) error {
			const none = "No schedules. Make one with `souk schedule create LISTING --cron FIELDS`."
			header := []any{"SCHEDULE", "LISTING", "USER", "CRON", "TIMEZONE", "NEXT", "LAST"}
			return command.PrintList(a, client.Schedules(ctx), none, header, func(s souk.Schedule) []any {
				next, last := show.Time(s.NextAt), ""
				if s.Paused {
					next = "paused"
				}
				if len(s.Firings) > 0 {
					last = show.Clip(outcomeOf(s.Firings[0]), 2*show.MaxCellLength)
				}
				return []any{s.ID, s.Listing, s.User, s.Cron, s.Timezone, next, last}
			})
		}),
	}
}

func outcomeOf(f souk.Firing) string {
	outcome := f.Result + ": " + f.Run + f.Cause
	if f.Missed > 0 {
		outcome += fmt.Sprintf(" (in place of %d more)", f.Missed)
	}
	return outcome
}

func showNext(w io.Writer, s *souk.Schedule) {
	if s.Paused {
		fmt.Fprintf(w, "%s of %s is paused\n", s.ID, s.Listing)
	} else {
		fmt.Fprintf(w, "%s of %s fires next at %s\n", s.ID, s.Listing, show.Time(s.NextAt))
	}
}

func showSchedule(w io.Writer, s *souk.Schedule) {
	showNext(w, s)
	fmt.Fprintf(w, "cron: %s, in %s\n", s.Cron, s.Timezone)
	if s.User != "" {
		fmt.Fprintf(w, "user: %s\n", s.User)
	}
	fmt.Fprintf(w, "input: %s\n", text.Line(string(s.Input)))
	for _, f := range s.Firings {
		fmt.Fprintf(w, "%s  %s\n", show.Time(f.DueAt), text.Line(outcomeOf(f)))
	}
}
