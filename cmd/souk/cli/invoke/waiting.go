package invoke

import (
	"bufio"
	"context"
	"encoding/json"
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

func AnswerCommand(a *command.App) *cobra.Command {
	var inputFlag, id string
	cmd := &cobra.Command{
		Use:     "answer RUN",
		Short:   "Answer the question that a run has asked",
		Long:    "Answer the question that a run has asked with ctx.ask. `souk runs RUN` shows the question.",
		Example: `  souk answer run_… --input '"the blue one"'` + "\n" + `  souk answer run_… --input '{"go_ahead": true}'`,
		Args:    cobra.MatchAll(command.AsInUse, command.NotEmpty("id")),
		RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (*souk.Run, error) {
			if inputFlag == "" {
				return nil, misuse.Errorf(`--input is missing: it is the answer, as JSON, such as '"yes"'`)
			}
			input, err := a.ReadInput(ctx, inputFlag)
			if err != nil {
				return nil, err
			}
			return client.Answer(ctx, args[0], id, input)
		}, func(w io.Writer, run *souk.Run) {
			fmt.Fprintf(w, "Answered. `souk wait %s` follows the run to its end.\n", run.ID)
		}),
	}
	cmd.Flags().StringVar(&inputFlag, "input", "", "the answer: `JSON`, @FILE, or - for standard input")
	cmd.Flags().StringVar(&id, "id", "", "the question's `ID`, if the run has several")
	return cmd
}

// Announce tells whoever waits for a run what it waits for, and how to give it that.
func Announce(a *command.App) souk.Attendant {
	return func(_ context.Context, run string, waiting souk.Waiting) error {
		var notice strings.Builder
		showWaiting(&notice, run, waiting)
		fmt.Fprint(a.Stderr, text.Block(notice.String()))
		return nil
	}
}

func showWaiting(w io.Writer, run string, waiting souk.Waiting) {
	until, who := show.Time(waiting.ExpiresAt), "Run "+run
	if waiting.Run != "" {
		who = fmt.Sprintf("Run %s of %s, beneath %s,", waiting.Run, waiting.Listing, run)
	}
	switch waiting.For {
	case souk.WaitForAnswer:
		fmt.Fprintf(w, "%s asks:\n%s", who, show.Indent(question(waiting)))
		fmt.Fprintf(w, "Answer by %s with `souk answer %s --id %s --input JSON`.\n", until, run, waiting.ID)
	case souk.WaitForApproval:
		fmt.Fprintf(w, "%s needs approval, by %s, to call %s:\n%s", who, until, text.Line(waiting.Tool), show.Indent(text.Reveal(waiting.Reason)))
		fmt.Fprintf(w, "`souk approvals %s` shows the request. %s\n", waiting.ID, howToDecide(waiting.ID))
	default:
		fmt.Fprintf(w, "Run %s waits for %s.\n", run, waiting.Child)
	}
}

// question is a string's text, and any other value's JSON.
func question(waiting souk.Waiting) string {
	var s string
	if json.Unmarshal(waiting.Question, &s) != nil || s == "" {
		return string(waiting.Question)
	}
	return s
}

// Desk answers for a run that nobody else can reach, as that of `souk run`.
type Desk struct {
	App    *command.App
	Client *souk.Client
	// Given come before a person at a terminal is asked, and Canned stand in where there is none.
	Given, Canned []json.RawMessage

	asked int
	typed *bufio.Reader
}

// Attend is a souk.Attendant.
func (d *Desk) Attend(ctx context.Context, run string, waiting souk.Waiting) (err error) {
	switch waiting.For {
	case souk.WaitForApproval:
		err = d.decide(ctx, waiting.ID)
	case souk.WaitForAnswer:
		err = d.answer(ctx, run, waiting)
	}
	if souk.ErrorCode(err) == souk.CodeWrongState {
		return nil // It expired meanwhile, and the run says so.
	}
	return err
}

func (d *Desk) answer(ctx context.Context, run string, waiting souk.Waiting) (err error) {
	fmt.Fprintf(d.App.Stderr, "The agent asks:\n%s", show.Indent(question(waiting)))
	var answer any
	n := d.asked
	d.asked++
	switch _, person := command.Terminal(d.App.Stdin); {
	case n < len(d.Given):
		answer = d.Given[n]
	case person:
		line, err := d.prompt(ctx, "Your answer, as text or JSON: ")
		if err != nil {
			return err
		}
		if answer = line; json.Valid([]byte(line)) {
			answer = json.RawMessage(line)
		}
	case n < len(d.Canned):
		answer = d.Canned[n]
	default:
		return misuse.Errorf("there is no terminal at which to answer question %d: give --answer JSON for each question, or selftest.answers in souk.yaml", n+1)
	}
	_, err = d.Client.Answer(ctx, run, waiting.ID, answer)
	return err
}

func (d *Desk) decide(ctx context.Context, id string) error {
	held, err := d.Client.Approval(ctx, id)
	if err != nil {
		return err
	}
	var shown strings.Builder
	showApproval(&shown, held)
	fmt.Fprint(d.App.Stderr, text.Block(shown.String()))
	reason := "there is no terminal at which to ask for approval"
	if _, person := command.Terminal(d.App.Stdin); person {
		line, err := d.prompt(ctx, "Send it? [y/N] ")
		if err != nil {
			return err
		}
		if reason = ""; strings.EqualFold(line, "y") || strings.EqualFold(line, "yes") {
			_, err = d.Client.ApproveCall(ctx, id, nil)
			return err
		}
	}
	d.App.Progressf("%s", strings.TrimSuffix("Denied: "+reason, ": "))
	_, err = d.Client.DenyCall(ctx, id, reason)
	return err
}

func (d *Desk) prompt(ctx context.Context, prompt string) (string, error) {
	if d.typed == nil {
		d.typed = bufio.NewReader(d.App.Stdin)
	}
	fmt.Fprint(d.App.Stderr, prompt)
	line, err := command.Interruptible(ctx, func() ([]byte, error) { return d.typed.ReadBytes('\n') })
	if err != nil {
		return "", fmt.Errorf("read the answer: %w", err)
	}
	return strings.TrimSpace(string(line)), nil
}
