package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/publish"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/machine/userns"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// failure is the JSON document of a command that has no other.
type failure struct {
	Error string `json:"error"`
	// Code is the gateway's, or one of those in explain.
	Code string `json:"code"`
	Hint string `json:"hint,omitempty"`
	// ConnectURL is the problem's.
	ConnectURL string `json:"connect_url,omitempty"`
}

var problemHints = map[string]string{
	souk.CodeUnauthenticated:  "Check SOUK_TOKEN, or `souk login` again. `souk up` writes its key to DIR/env; an operator makes others with `souk key create`.",
	souk.CodeForbidden:        "`souk account show` lists your roles.",
	souk.CodeVersionImmutable: "Raise `version` in souk.yaml and deploy again.",
	souk.CodeInvalidInput:     "`souk listings LISTING --json` shows the input schema.",
	souk.CodeRevoked:          "`souk installs LISTING` says whether there is another version to move to.",
	souk.CodeAtCapacity:       "Nothing was started. Try again shortly.",
}

// report tells the user of err, and returns the exit code.
func report(ctx context.Context, a *command.App, cmd *cobra.Command, err error) int {
	if errors.Is(err, command.ErrReported) {
		return exitFailure
	}
	if code, ok := errors.AsType[command.ExitCode](err); ok {
		return int(code)
	}
	f, exit := explain(ctx, cmd, err)
	if a.JSON && !a.Printed {
		_ = show.JSON(a.Stdout, f) // if standard output is gone, standard error still tells
	}
	// Later lines are indented, since they may be a stranger's.
	fmt.Fprintln(a.Stderr, "souk:", strings.ReplaceAll(text.Block(f.Error), "\n", "\n      "))
	if f.Hint != "" {
		fmt.Fprintln(a.Stderr, f.Hint)
	}
	return exit
}

func explain(ctx context.Context, cmd *cobra.Command, err error) (failure, int) {
	f := failure{Error: strings.TrimSpace(err.Error()), Code: "error"}
	var (
		usage   misuse.Error
		problem *souk.Problem
		network *url.Error
		missing userns.Missing
	)
	switch {
	case errors.As(err, &usage):
		f.Code, f.Hint = "usage", fmt.Sprintf("See `%s --help`.", cmd.CommandPath())
		return f, exitUsage
	case ctx.Err() != nil:
		f.Code, f.Error = "interrupted", strings.Replace(f.Error, context.Canceled.Error(), "interrupted", 1)
		return f, exitInterrupted
	case errors.Is(err, souk.ErrNotConfigured):
		f.Code, f.Hint = "not_configured", "Run `souk login URL`, or start one with `souk up --data DIR` and run `export $(cat DIR/env)`. `souk run PATH` needs none."
	case errors.As(err, &missing):
		f.Code, f.Hint = "needs_root", "Or run this command with sudo."
	case errors.Is(err, server.ErrNeedsRoot):
		f.Code = "needs_root"
	case errors.Is(err, fs.ErrNotExist) && strings.Contains(cmd.Use, "PATH"):
		f.Hint = "Check the path. `souk init DIR` starts a new agent."
	case errors.Is(err, bundle.ErrInvalid):
		f.Code = souk.CodeInvalidBundle
	case errors.Is(err, bundle.ErrTooLarge), errors.Is(err, runfile.ErrTooLarge):
		f.Code = souk.CodeTooLarge
	case errors.As(err, &problem):
		f.Code, f.Hint = cmp.Or(problem.Code, f.Code), problemHints[problem.Code]
		if problem.Code == souk.CodeNotFound {
			f.Hint = whereToLook(cmd)
		}
		if f.ConnectURL = problem.ConnectURL; f.ConnectURL != "" {
			f.Hint = "Or give the user this link, which works for 15 minutes: " + text.Line(f.ConnectURL)
		}
		if cmd.Name() == "run" {
			f.Hint = publish.TrialHints[problem.Code]
		}
	case errors.As(err, &network):
		f.Code, f.Hint = "unreachable", "Check that the gateway is running, and that SOUK_URL or your profile (`souk profile list`) has its address."
	}
	return f, exitFailure
}

// whereToLook names the command that lists what cmd did not find.
func whereToLook(cmd *cobra.Command) string {
	switch {
	case cmd.GroupID == "Install":
		return "`souk catalog` shows what you can install, and `souk installs` what you have."
	case cmd.Name() == "revoke" && cmd.Parent() == cmd.Root():
		return "`souk listings` shows what is published, and `souk account list` by whom."
	case cmd.Name() == "lift":
		return "`souk revocations` shows what is revoked."
	case cmd.Parent() != cmd.Root() && cmd.Parent().Name() != "audit":
		return fmt.Sprintf("`%s list` shows what there is.", cmd.Parent().CommandPath())
	case strings.Contains(cmd.Use, "LISTING"):
		return "`souk listings` and `souk installs` show what you can invoke."
	case strings.Contains(cmd.Use, "RUN"):
		return "`souk runs` shows your runs."
	default:
		return ""
	}
}
