// Package cli is the souk command line. rootCommand lists every command, and so the package that it is in.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/account"
	"github.com/soukhq/souk/cmd/souk/cli/audit"
	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/install"
	"github.com/soukhq/souk/cmd/souk/cli/invoke"
	"github.com/soukhq/souk/cmd/souk/cli/money"
	"github.com/soukhq/souk/cmd/souk/cli/operate"
	"github.com/soukhq/souk/cmd/souk/cli/publish"
	"github.com/soukhq/souk/cmd/souk/cli/watch"
	"github.com/soukhq/souk/cmd/souk/config"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/internal/plumbing/misuse"
)

// Main runs the command that args name, and returns its exit code.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &command.App{Args: args, Stdin: stdin, Stdout: stdout, Stderr: stderr}
	root := rootCommand(a)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateFlagGroups() // which cobra would do only after this
		started = err == nil
		return err
	}
	adoptBuiltins(a, root)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		a.JSON = asksForJSON(args) // parsing may have stopped before the flag
		err = misuse.Errorf("%w", err)
	}
	return report(ctx, a, cmd, err)
}

func rootCommand(a *command.App) *cobra.Command {
	root := &cobra.Command{
		Use:   "souk",
		Short: "Run strangers' agents, each in its own microVM",
		Long: `Souk runs strangers' agents, each run in its own microVM.

Client commands reach the gateway at SOUK_URL with the API key in SOUK_TOKEN,
or else the one that "souk login" saved.`,
		Version:       currentVersion().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&a.JSON, "json", false, "print one JSON document on standard output")
	root.PersistentFlags().String(command.ProfileFlag, "", "the `NAME` of a gateway and key that souk login saved")
	_ = root.RegisterFlagCompletionFunc(command.ProfileFlag, completeProfiles) // The flag exists.
	addGroup(root, "Publish",
		publish.InitCommand(a),
		publish.ScopesCommand(a),
		publish.ValidateCommand(a),
		a.RunsGuests(publish.RunCommand(a)),
		publish.DeployCommand(a),
		publish.BuildsCommand(a),
		publish.ListingsCommand(a),
		publish.ReviewCommand(a),
		publish.RollbackCommand(a),
		publish.PurgeCommand(a),
		publish.SchemaCommand(a),
	)
	addGroup(root, "Install",
		install.CatalogCommand(a),
		install.InstallCommand(a),
		install.InstallsCommand(a),
		install.AcceptCommand(a),
		install.ConfigureCommand(a),
		command.ForUsers(install.VouchCommand(a)),
		install.PolicyCommand(a),
		install.PinCommand(a),
		install.UnpinCommand(a),
		install.UninstallCommand(a),
	)
	addGroup(root, "Invoke",
		command.ForUsers(invoke.InvokeCommand(a)),
		command.ForUsers(invoke.RunsCommand(a)),
		command.ForUsers(invoke.SessionsCommand(a)),
		invoke.SessionCommand(a),
		command.ForUsers(invoke.ScheduleCommand(a)),
		invoke.WaitCommand(a),
		invoke.AnswerCommand(a),
		command.ForUsers(invoke.ApprovalsCommand(a)),
		command.ForUsers(invoke.ApproveCommand(a)),
		command.ForUsers(invoke.DenyCommand(a)),
		invoke.LogsCommand(a),
		invoke.TimelineCommand(a),
		invoke.CancelCommand(a),
		audit.AuditCommand(a),
		invoke.InputCommand(a),
		invoke.ArtifactsCommand(a),
		invoke.ShareCommand(a),
		invoke.UnshareCommand(a),
		invoke.EraseCommand(a),
	)
	addGroup(root, "Accounts and credentials",
		account.LoginCommand(a),
		account.LogoutCommand(a),
		account.ProfileCommand(a),
		account.SecretCommand(a),
		command.ForUsers(account.ConnectCommand(a)),
		account.UserCommand(a),
		account.AccountCommand(a),
		account.KeyCommand(a),
	)
	addGroup(root, "Money",
		command.ForUsers(money.UsageCommand(a)),
		money.CapCommand(a),
		money.QuotaCommand(a),
	)
	addGroup(root, "Watch and stop listings",
		watch.SignalsCommand(a),
		watch.FieldsCommand(a),
		watch.ForensicsCommand(a),
		watch.ReplayCommand(a),
		watch.RevokeCommand(a),
		watch.RevocationsCommand(a),
		watch.LiftCommand(a),
	)
	addGroup(root, "Operate",
		operate.DoctorCommand(a),
		a.RunsGuests(operate.UpCommand(a)),
		operate.RoleCommand(a, config.RoleGateway, "Serve a fleet's HTTP API", server.Gateway),
		operate.RoleCommand(a, config.RoleBuilder, "Build a fleet's images", server.Builder),
		operate.RoleCommand(a, config.RoleInvoker, "Serve a fleet's runs on this host", server.Invoker),
		operate.FleetCommand(a),
		operate.HostsCommand(a),
		operate.AdminCommand(a),
		operate.BenchCommand(a),
		versionCommand(a),
	)
	followUseLines(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// followUseLines has every command under parent check and complete the arguments that its Use line names.
func followUseLines(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Args == nil {
			cmd.Args = command.AsInUse
		}
		addCompletion(cmd)
		followUseLines(cmd)
	}
}

func asksForJSON(args []string) bool {
	for _, arg := range args {
		switch arg {
		case "--":
			return false
		case "--json", "--json=true":
			return true
		}
	}
	return false
}

type version struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// currentVersion reads what the Go toolchain stamped into the binary.
func currentVersion() version {
	v := version{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok {
		v.Version = cmp.Or(build.Main.Version, v.Version)
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				v.Commit = setting.Value
			}
		}
	}
	return v
}

func versionCommand(a *command.App) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this binary's version",
		RunE: func(*cobra.Command, []string) error {
			v := currentVersion()
			return a.Print(v, func(w io.Writer) { fmt.Fprintf(w, "souk %s, %s, %s\n", v.Version, v.Go, v.Platform) })
		},
	}
}
