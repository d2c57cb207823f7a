package install

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

func VouchCommand(a *command.App) *cobra.Command {
	printList := func(w io.Writer, list *souk.Vouched) {
		for _, value := range list.Values {
			fmt.Fprintln(w, text.Line(value))
		}
	}
	count := func(w io.Writer, list *souk.Vouched) {
		fmt.Fprintf(w, "Values that you vouch for: %d\n", len(list.Values))
	}
	return command.ParentCommand("vouch", "Keep the list of addresses, ids and links that agents may write to unasked",
		&cobra.Command{
			Use: "add VALUE...", Short: "Vouch for values", Example: "  souk vouch add ada@example.com acme/app",
			RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (*souk.Vouched, error) {
				return client.ChangeVouched(ctx, souk.VouchChange{Add: args})
			}, count),
		},
		&cobra.Command{Use: "list", Short: "List what you vouch for", RunE: command.AskFor(a, (*souk.Client).Vouched, printList)},
		&cobra.Command{
			Use: "remove VALUE...", Short: "Stop vouching for values",
			RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (*souk.Vouched, error) {
				list, err := client.Vouched(ctx)
				if err != nil {
					return nil, err
				}
				for _, value := range args {
					if !slices.Contains(list.Values, value) {
						return nil, fmt.Errorf("%.200q is not on the list, so nothing was removed: see `souk vouch list`", value)
					}
				}
				return client.ChangeVouched(ctx, souk.VouchChange{Remove: args})
			}, count),
		})
}

// policyFile is a policy as its tenant writes it.
type policyFile struct {
	Rules             []run.Rule  `yaml:"rules"`
	HostsAfterPrivate souk.Ruling `yaml:"hosts_after_private"`
}

func readPolicy(path string) (*souk.Policy, error) {
	var file policyFile
	if err := config.Decode(path, "policy", &file); err != nil {
		return nil, err
	}
	policy := &souk.Policy{HostsAfterPrivate: file.HostsAfterPrivate}
	for _, rule := range file.Rules {
		policy.Rules = append(policy.Rules, souk.Rule{When: rule.When, Then: souk.Ruling(rule.Then)})
	}
	return policy, nil
}

func showPolicy(w io.Writer, policy *souk.Policy) {
	file := policyFile{HostsAfterPrivate: policy.HostsAfterPrivate}
	for _, rule := range policy.Rules {
		file.Rules = append(file.Rules, run.Rule{When: rule.When, Then: run.Ruling(rule.Then)})
	}
	_ = yaml.NewEncoder(w).Encode(file) // It is all text, and Print reports a failed write.
}

func PolicyCommand(a *command.App) *cobra.Command {
	return command.ParentCommand("policy", "Keep rules that hold or deny agents' calls",
		&cobra.Command{Use: "show", Short: "Print your policy, as a file that you can edit", RunE: command.AskFor(a, (*souk.Client).Policy, showPolicy)},
		&cobra.Command{
			Use: "set FILE", Short: "Replace your policy with a YAML file",
			RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (*souk.Policy, error) {
				policy, err := readPolicy(args[0])
				if err != nil {
					return nil, err
				}
				return client.SetPolicy(ctx, *policy)
			}, showPolicy),
		},
		policyTestCommand(a))
}

func policyTestCommand(a *command.App) *cobra.Command {
	var test souk.PolicyTest
	cmd := &cobra.Command{
		Use:     "test [FILE]",
		Short:   "Show which calls of recorded runs a policy's rules would hold or deny",
		Long:    "Show which calls of the newest 100 runs a policy's rules would hold or deny.\nWithout a file, it tries the policy that you have set. It changes nothing.",
		Example: "  souk policy test policy.yaml --listing acme/refunds",
		RunE: command.Ask(a, func(ctx context.Context, client *souk.Client, args []string) (_ *souk.PolicyTrial, err error) {
			if len(args) > 0 {
				if test.Policy, err = readPolicy(args[0]); err != nil {
					return nil, err
				}
			}
			return client.TestPolicy(ctx, test)
		}, showTrial),
	}
	cmd.Flags().StringArrayVar(&test.Runs, "run", nil, "try only this `RUN`; repeat it for more")
	cmd.Flags().StringVar(&test.Listing, "listing", "", "try only the runs of this `LISTING`")
	cmd.MarkFlagsMutuallyExclusive("run", "listing")
	return cmd
}

func showTrial(w io.Writer, trial *souk.PolicyTrial) {
	if len(trial.Catches) > 0 {
		t := show.NewTable(w)
		t.Row("RUN", "TOOL", "THEN", "ARGUMENTS", "WHY")
		for _, c := range trial.Catches {
			t.Row(c.Run, c.Tool, c.Ruling, show.Clip(string(c.Args), show.MaxCellLength), c.Reason)
		}
		t.End()
	}
	fmt.Fprintf(w, "Runs tried: %d. Calls: %d. Held or denied: %d.\n", trial.Runs, trial.Calls, trial.Caught)
}

// approvalFlag is the value of --approval.
type approvalFlag struct{ mode *souk.ApprovalMode }

func addApprovalFlag(cmd *cobra.Command, mode *souk.ApprovalMode) {
	cmd.Flags().Var(approvalFlag{mode}, "approval", "`WHEN` its writes wait for a person: always, unvouched or never; a new install has unvouched")
}

func (f approvalFlag) String() string { return string(*f.mode) }
func (f approvalFlag) Type() string   { return "string" }

func (f approvalFlag) Set(value string) error {
	if *f.mode = souk.ApprovalMode(value); approvalWords[*f.mode] == "" {
		return fmt.Errorf("%s is not always, unvouched or never", strconv.Quote(value))
	}
	return nil
}

var approvalWords = map[souk.ApprovalMode]string{
	souk.ApproveAlways:    "always: every write waits for a person",
	souk.ApproveUnvouched: "unvouched: a write waits for a person unless you vouch for its targets and links",
	souk.ApproveNever:     "never: a write waits only if a rule says so",
}
