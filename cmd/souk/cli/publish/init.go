package publish

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/scaffold"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/manifests"
)

func InitCommand(a *command.App) *cobra.Command {
	var options scaffold.Options
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Start an agent, or add a souk.yaml to one that exists",
		Long: `Write a souk.yaml, and whatever else the folder needs to be an agent.

In a project that uses an agent framework, that is a small adapter around the
agent. None of the project's code is run, and no file that exists is changed.`,
		Example: "  souk init my-agent --runtime node\n  souk init --agent src/support/graph.py:graph",
		RunE: func(_ *cobra.Command, args []string) error {
			dir := append(args, ".")[0]
			made, err := scaffold.Init(dir, options)
			if err != nil {
				return err
			}
			return a.Print(made, func(w io.Writer) {
				if made.Framework != "" {
					fmt.Fprintf(w, "Found %s: %s\n", made.Framework, made.Agent)
				}
				fmt.Fprintf(w, "Wrote %s\n", show.Join(made.Written))
				for _, note := range made.Notes {
					fmt.Fprintln(w, note)
				}
				fmt.Fprintf(w, "Try it: souk run %s %s\n", show.ShellQuote(dir), made.RunFlags)
			})
		},
	}
	cmd.Flags().StringVar(&options.Runtime, "runtime", "", "`python`, node or go; by default, what the folder holds, or else python")
	cmd.Flags().StringVar(&options.Image, "image", "", "an OCI image to run: a registry's `REF`, or a .tar in the folder")
	cmd.Flags().StringVar(&options.Name, "name", "", "the listing's `NAME`; by default, the folder's")
	cmd.Flags().StringVar(&options.Agent, "agent", "", "the graph or agent to adapt, as `FILE:NAME`, if there are several")
	_ = cmd.RegisterFlagCompletionFunc("runtime", cobra.FixedCompletions(scaffold.Runtimes, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return cmd
}

func SchemaCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of souk.yaml, for editors",
		Example: "  souk schema > " + manifests.SchemaFileName,
		RunE: func(*cobra.Command, []string) error {
			_, err := io.WriteString(a.Stdout, manifests.JSONSchema)
			return err
		},
	}
}
