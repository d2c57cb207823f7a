package invoke

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

// AddStreamFlag adds --stream.
func AddStreamFlag(cmd *cobra.Command, stream *bool) {
	cmd.Flags().BoolVar(stream, "stream", false, "print what the agent emits as it comes; with --json, each event as one line")
}

// Streaming is client.Invoke, and prints the run's events meanwhile.
func Streaming(a *command.App, client *souk.Client) func(context.Context, string, any, *souk.InvokeOptions) (*souk.Run, error) {
	return func(ctx context.Context, listing string, input any, options *souk.InvokeOptions) (*souk.Run, error) {
		return printEvents(a, client.Stream(ctx, listing, input, options))
	}
}

// printEvents returns the finished run, less a result that was its last event. Strings are printed as one text, and any other value as a line of JSON.
func printEvents(a *command.App, events iter.Seq2[souk.Event, error]) (_ *souk.Run, err error) {
	stdout, flush := command.EscapeForTerminal(a.Stdout)
	lines := lineWriter{to: stdout}
	var last json.RawMessage
	defer func() { err = errors.Join(err, lines.end(), flush()) }()
	for event, err := range events {
		var token string
		switch {
		case err != nil:
		case a.JSON:
			line, _ := text.JSONLine(event) // It was decoded from JSON.
			err, a.Printed = lines.write(string(show.EscapeJSON(line))), event.Run != nil
		case event.Type == souk.EventWaiting:
			err = lines.end()
		case event.Type != souk.EventOutput:
		case bytes.HasPrefix(event.Data, []byte(`"`)) && json.Unmarshal(event.Data, &token) == nil:
			err = lines.write(token)
		default:
			err = errors.Join(lines.end(), lines.write(string(event.Data)+"\n"))
		}
		if err != nil {
			return nil, err
		}
		if event.Run != nil {
			if bytes.Equal(event.Run.Result, last) {
				event.Run.Result = nil
			}
			return event.Run, nil
		}
		last = event.Data
	}
	return nil, errors.New("the stream had no end")
}

// lineWriter knows whether it is in the middle of a line.
type lineWriter struct {
	to   io.Writer
	open bool
}

func (w *lineWriter) write(s string) error {
	if s != "" {
		w.open = !strings.HasSuffix(s, "\n")
	}
	_, err := io.WriteString(w.to, s)
	return err
}

func (w *lineWriter) end() error {
	if !w.open {
		return nil
	}
	return w.write("\n")
}
