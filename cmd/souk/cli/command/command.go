// Package command is what every command shares: its arguments, input and output, and the way to its gateway.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/internal/plumbing/misuse"
	souk "github.com/soukhq/souk/sdk/go"
)

// App is what every command shares.
type App struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// JSON is the --json flag.
	JSON bool
	// Printed is set once the command's one JSON document is out.
	Printed bool
}

// ErrReported ends a command with a failure that its output has already explained.
var ErrReported = errors.New("the command failed")

// ExitCode ends the program as another process, which has said all there is to say, ended.
type ExitCode int

func (e ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

func WithExitCode(code int, err error) error {
	if err == nil && code != 0 {
		return ExitCode(code)
	}
	return err
}

// A Body is what a command does.
type Body = func(*cobra.Command, []string) error

// WithClient makes the body of a command that talks to the configured gateway.
func WithClient(run func(ctx context.Context, client *souk.Client, args []string) error) Body {
	return func(cmd *cobra.Command, args []string) error {
		client, err := NewClient(cmd)
		if err != nil {
			return err
		}
		return run(cmd.Context(), client, args)
	}
}

// Ask makes the body of a command that prints what the gateway answers.
func Ask[T any](a *App, call func(context.Context, *souk.Client, []string) (T, error), human func(io.Writer, T)) Body {
	return WithClient(func(ctx context.Context, client *souk.Client, args []string) error {
		answer, err := call(ctx, client, args)
		if err != nil {
			return err
		}
		return a.Print(answer, func(w io.Writer) { human(w, answer) })
	})
}

// AskFor is Ask for one of the client's methods that takes nothing.
func AskFor[T any](a *App, method func(*souk.Client, context.Context) (T, error), human func(io.Writer, T)) Body {
	return Ask(a, func(ctx context.Context, client *souk.Client, _ []string) (T, error) { return method(client, ctx) }, human)
}

// AskAbout is Ask for one that takes the command's argument, which is "" if it was left out.
func AskAbout[T any](a *App, method func(*souk.Client, context.Context, string) (T, error), human func(io.Writer, T)) Body {
	return Ask(a, func(ctx context.Context, client *souk.Client, args []string) (T, error) {
		return method(client, ctx, append(args, "")[0])
	}, human)
}

// ParentCommand only holds others. Cobra would let a misspelt one succeed, printing help.
func ParentCommand(use, short string, children ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs}
	parent.AddCommand(children...)
	parent.RunE = NeedsOneOf(children)
	return parent
}

// NeedsOneOf is the body of a command that does nothing but through its children.
func NeedsOneOf(children []*cobra.Command) Body {
	return func(parent *cobra.Command, _ []string) error {
		names := make([]string, len(children))
		for i, child := range children {
			names[i] = child.Name()
		}
		return misuse.Errorf("%s needs one of: %s", parent.CommandPath(), strings.Join(names, ", "))
	}
}

var notArguments = regexp.MustCompile(`^\S+| --\S+ \S+|\[@VERSION\]`)

// AsInUse checks a command's arguments against those in its Use line. It is the Args of a command that has no other.
func AsInUse(cmd *cobra.Command, args []string) error {
	return Needs(strings.Fields(notArguments.ReplaceAllString(cmd.Use, ""))...)(cmd, args)
}

// Needs checks a command's arguments against their names. One in brackets is optional.
func Needs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > len(names) && !strings.HasSuffix(strings.Join(names, ""), "...") {
			// The extra one is not repeated: it may be a secret.
			return fmt.Errorf("too many arguments: the form is %q", cmd.UseLine())
		}
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return fmt.Errorf("%s is missing: the form is %q", names[len(args)], cmd.UseLine())
		}
		return nil
	}
}

// NotEmpty is for flags that mean more when left out, so that an unset shell variable cannot leave them out.
func NotEmpty(flags ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, _ []string) error {
		for _, name := range flags {
			flag := cmd.Flag(name)
			if flag == nil || !flag.Changed {
				continue
			}
			if value := flag.Value.String(); value == "" || flag.Value.Type() == "stringSlice" && value == "[]" {
				return fmt.Errorf("--%s is empty", name)
			}
		}
		return nil
	}
}
