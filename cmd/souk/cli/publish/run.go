package publish

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/invoke"
	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/internal/bundle/inputschema"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func RunCommand(a *command.App) *cobra.Command {
	var (
		inputFlag, configFlag string
		trialFlags            trialFlags
		files                 invoke.FileFlags
		stream                bool
		desk                  = invoke.Desk{App: a}
	)
	cmd := &cobra.Command{
		Use:   "run PATH",
		Short: "Build and invoke once, with no server to start",
		Long: `Build a folder, .zip or .tar.gz and invoke it once, with no server to start.
The exit code is 0 only if the run succeeded.

Nothing is published, so edited files need no new version. The same files are
not built again, and changed code reuses the installed dependencies.

Tools, models and connections give the canned replies of the manifest's selftest,
unless --config defines them or --secret gives a key for them. Those in --canned
come before all others. A call to another listing always gets a canned result.

The agent's questions take each --answer in turn. After those you are asked at the
terminal, or, if there is none, selftest.answers is used.`,
		Example: `  souk run manifests/examples/hello --input '{"name": "Ada"}'
  souk run . --canned replies.yaml --secret model:openai=OPENAI_API_KEY`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			ctx := cmd.Context()
			cfg, err := config.Load(configFlag)
			if err != nil {
				return err
			}
			input, err := a.ReadInput(ctx, inputFlag)
			if err != nil {
				return err
			}
			given, err := files.Read()
			if err != nil {
				return err
			}
			packed, err := pack(a, args[0])
			if err != nil {
				return err
			}
			defer packed.Close()
			trial, err := trialFlags.read(ctx, packed.Manifest)
			if err != nil {
				return err
			}
			if err := checkInput(packed.InputSchema, input); err != nil {
				return err
			}
			workspace, err := server.OpenWorkspace(ctx, cfg, packed.Info, trial.rehearsal, a.Stderr)
			if err != nil {
				return err
			}
			defer func() {
				if err := workspace.Close(); err != nil {
					a.Progressf("Could not clean up: %v", err)
				}
			}()
			a.ReportHypervisor(workspace.Hypervisor)
			client, err := souk.NewClient(&souk.Config{URL: workspace.URL, Token: workspace.Token})
			if err != nil {
				return err
			}

			if desk.Client = client; packed.Manifest.Selftest != nil {
				desk.Canned = packed.Manifest.Selftest.Answers
			}
			err = deployAndInvoke(ctx, a, client, packed, trial, input, &souk.InvokeOptions{Files: given, OnWaiting: desk.Attend}, files.Out, stream)
			_, refused := errors.AsType[*souk.Problem](err)
			if trial.clear(context.WithoutCancel(ctx), client) == nil && (err == nil || refused || errors.Is(err, command.ErrReported)) {
				_ = workspace.Settle() // Without it, the next run starts from blank records, and builds again.
			}
			return err
		},
	}
	command.AddInputFlag(cmd, &inputFlag)
	command.AddConfigFlag(cmd, &configFlag)
	trialFlags.add(cmd)
	invoke.AddStreamFlag(cmd, &stream)
	cmd.Flags().Func("answer", "answer the agent's next question with this `JSON`; repeat it for more", func(answer string) error {
		desk.Given = append(desk.Given, json.RawMessage(answer))
		return text.CheckJSON([]byte(answer))
	})
	files.Add(cmd)
	return cmd
}

// checkInput spares a build whose run would be refused.
func checkInput(schema, input []byte) error {
	var compact bytes.Buffer
	if json.Compact(&compact, input) == nil && compact.Len() > wire.MaxInputBytes {
		return &souk.Problem{Code: souk.CodeTooLarge, Detail: fmt.Sprintf("the input is %d bytes, and the limit is %d MiB", compact.Len(), wire.MaxInputBytes>>20)}
	}
	if schema == nil {
		return nil
	}
	if err := new(inputschema.Checker).Check("", schema, input); err != nil {
		return &souk.Problem{Code: souk.CodeInvalidInput, Detail: "the input does not pass the schema: " + err.Error()}
	}
	return nil
}

// TrialHints say what to do about a refusal, by the gateway's code or the broker's reason.
var TrialHints = map[string]string{
	souk.CodeInvalidInput:          "The file that input_schema names in souk.yaml says what --input may be.",
	souk.CodeMissingCredential:     "With `souk run`, give it as --secret SCOPE=VARIABLE or --secret SCOPE=@FILE.",
	souk.CodeMissingSetting:        "With `souk run`, give it as --set NAME=VALUE.",
	broker.ReasonCredentialMissing: "Give it a key with --secret.",
	broker.ReasonScopeNotDeclared:  "Add its scope to scopes in souk.yaml.",
	broker.ReasonUnknownTool:       "Give it a reply under selftest.tools in souk.yaml or in --canned, or define it in --config.",
	broker.ReasonNotConfigured:     "Give it a reply under selftest in souk.yaml or in --canned, or a key with --secret.",
}

func deployAndInvoke(ctx context.Context, a *command.App, client *souk.Client, packed *packedBundle, trial *trial, input json.RawMessage, options *souk.InvokeOptions, out invoke.Destination, stream bool) error {
	if err := trial.storeSecrets(ctx, client); err != nil {
		return err
	}
	build, err := deploy(ctx, a, client, packed)
	if err != nil {
		return err
	}
	if err := trial.storeKeys(ctx, client, build.Listing); err != nil {
		return err
	}
	if err := trial.storeSettings(ctx, client, build); err != nil {
		return err
	}
	call := client.Invoke
	if stream {
		call = invoke.Streaming(a, client)
	}
	run, err := call(ctx, build.Listing+"@"+build.Version, input, options)
	if err != nil {
		return err
	}
	// The workspace closes with this command, so `souk audit` could not show these.
	if audit, err := client.Audit(ctx, run.ID); err != nil {
		a.Progressf("Could not read what the run was refused: %v", err)
	} else {
		reportRefusals(a, audit)
	}
	if out.Folder == "" && len(run.Artifacts) > 0 {
		a.Progressf("The run left artifacts. --out FOLDER saves them.")
	}
	return invoke.FinishRun(ctx, a, client, run, out)
}

func reportRefusals(a *command.App, audit *souk.Audit) {
	for _, call := range audit.ToolCalls {
		hint := TrialHints[call.Reason]
		if call.Decision == souk.DecisionDeny || hint != "" {
			a.Progressf("The broker refused the %s %s: %s. %s", call.Kind, call.Tool, call.Reason, hint)
		}
	}
	for _, denial := range audit.EgressDenials {
		a.Progressf("The network refused %s: %s", denial.Host, denial.Reason)
		if denial.Fix != "" {
			a.Progressf("  To allow it, add to souk.yaml: %s", denial.Fix)
		}
	}
}
