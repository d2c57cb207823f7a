package operate

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/soukhq/souk/bench"
	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/plumbing/text"
)

func BenchCommand(a *command.App) *cobra.Command {
	var (
		options   = bench.Options{Progress: a.Stderr}
		own       ownListingFlags
		format    string
		toGateway bool
	)
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure how fast runs start, and how many fit on a host",
		Long: `Measure how fast runs start, and how many fit on a host.

The command starts a private Souk, for which it needs root, or measures a gateway.
Every result is verified: a wrong one fails the command, and a missed target does not.

Suites: publish, hot-fork, cold-boot, cold-host, containers, burst, sustained,
density, shared and stream; with --full also fleet, sessions, waiting, egress and
scale; with --trace, trace.`,
		Example: `  sudo souk bench --full --out report
  souk bench --gateway --listing ./my-agent --expect '{"ok": true}' --suite hot-fork,burst`,
		Args: cobra.MatchAll(command.AsInUse, command.NotEmpty("expect", "suite", "listing", "trace")),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := refuseZero(cmd, "samples", "slow-samples", "forks", "turns", "idle", "records", "hosts", "duration", "trace-share", "trace-speed"); err != nil {
				return err
			}
			if err := errors.Join(checkReportFormat(a, format), own.read(cmd.Context(), a, &options)); err != nil {
				return err
			}
			if toGateway {
				if options.Gateway, err = command.ChosenGateway(cmd); err != nil {
					return err
				}
			}
			report, err := bench.Run(cmd.Context(), options)
			if report != nil {
				err = errors.Join(printReport(a, report, format), err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&options.Suites, "suite", nil, "run only these `SUITES`")
	flags.StringSliceVar(&options.Listings, "listing", nil, "measure these `LISTINGS`: small (the default), agent, openai, pandas, a bundle's path, or a name on the gateway")
	flags.BoolVar(&options.Full, "full", false, "run every suite and bundled listing, at the sizes that the targets are set for")
	flags.IntVar(&options.Samples, "samples", 0, "take `N` samples of each hot measure (default 50; 500 if full)")
	flags.IntVar(&options.SlowSamples, "slow-samples", 0, "take `N` of each cold boot, cold host and container (default 3; 5 if full)")
	flags.IntVar(&options.Forks, "forks", 0, "send `N` runs in a burst, and keep as many alive (default 100)")
	flags.IntVar(&options.Turns, "turns", 0, "set turn `N` of a session beside its second (default 200)")
	flags.IntVar(&options.Idle, "idle", 0, "leave `N` sessions stored, and as many runs waiting (default 100; 1000 if full)")
	flags.DurationVar(&options.Duration, "duration", 0, "keep up each sustained load for this `TIME` (default 20s)")
	flags.Float64SliceVar(&options.Rates, "rate", nil, "sustain these `RATES`, in runs a second (default: 50% and 80% of capacity; 2 on a gateway)")
	flags.IntVar(&options.Records, "records", 0, "give the scale suite `N` runs, and a listing for each thousand (default 1000000)")
	flags.StringVar(&options.Database, "database", "", "run the shared and fleet suites on the empty PostgreSQL database at `URL`, not on SQLite")
	flags.IntVar(&options.Hosts, "hosts", 0, "set `N` hosts against ten in the fleet suite (default 1000)")
	flags.StringVar(&options.Profile, "cpu-profile", "", "write this process's CPU profile to `FILE`, for go tool pprof")
	flags.BoolVar(&toGateway, "gateway", false, "measure the gateway that other commands use, and start no private Souk")
	flags.StringVar(&options.Out, "out", "", "add each suite, as it ends, to the report in `DIR`, in every format")
	flags.BoolVar(&options.Resume, "resume", false, "skip the suites that --out already has")
	addPrivateSoukFlags(cmd, &options)
	addTraceFlags(cmd, &options.Trace)
	addFormatFlag(cmd, &format)
	own.add(cmd)
	cmd.AddCommand(benchReportCommand(a), benchPlanCommand(a))
	return cmd
}

func benchReportCommand(a *command.App) *cobra.Command {
	var format, out string
	cmd := &cobra.Command{
		Use:     "report REPORT...",
		Short:   "Merge reports of one host, and show them in any format",
		Example: "  souk bench report start.json scale.json --format html > report.html",
		Args:    needsReports,
		RunE: func(_ *cobra.Command, args []string) error {
			if err := checkReportFormat(a, format); err != nil {
				return err
			}
			report, err := bench.ReadReport(args[0], args[1:]...)
			if err == nil && out != "" {
				err = report.Save(out)
			}
			if err != nil {
				return err
			}
			return printReport(a, report, format)
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "also save the report in `DIR`, in every format")
	addFormatFlag(cmd, &format)
	return cmd
}

// refuseZero is for flags whose zero, further on, stands for their default.
func refuseZero(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag.Changed && slices.Contains([]string{"0", "-0", "0s"}, flag.Value.String()) {
			return misuse.Errorf("--%s must be positive", name)
		}
	}
	return nil
}

func needsReports(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("REPORT is missing: a file from `souk bench --json`, or a folder from --out")
	}
	return nil
}

func addPrivateSoukFlags(cmd *cobra.Command, options *bench.Options) {
	cmd.Flags().StringVar(&options.Dir, "dir", "", "keep the private Souk in `DIR`, so that later runs reuse its builds and records")
	command.AddConfigFlag(cmd, &options.Config)
}

func addTraceFlags(cmd *cobra.Command, trace *bench.Trace) {
	flags := cmd.Flags()
	flags.StringVar(&trace.File, "trace", "", "take arrivals from `FILE`, in the Azure Functions 2019 or 2021 CSV format")
	flags.DurationVar(&trace.From, "trace-from", 0, "skip this much `TIME` of the trace")
	flags.DurationVar(&trace.For, "trace-for", 0, "take only this much `TIME` of the trace")
	flags.Float64Var(&trace.Share, "trace-share", 1, "keep this `FRACTION` of its invocations")
	flags.Float64Var(&trace.Speed, "trace-speed", 1, "play it `N` times as fast")
}

func addFormatFlag(cmd *cobra.Command, format *string) {
	cmd.Flags().StringVar(format, "format", "table", "print the report in this `FORMAT`: "+show.Join(bench.Formats()))
}

func checkReportFormat(a *command.App, format string) error {
	if !slices.Contains(bench.Formats(), format) {
		return misuse.Errorf("there is no format %q: the formats are %s", format, show.Join(bench.Formats()))
	}
	if a.JSON && format != "table" && format != "json" {
		return misuse.Errorf("give --json or --format, not both")
	}
	return nil
}

func printReport(a *command.App, report *bench.Report, format string) error {
	a.Printed = true
	if a.JSON || format == "json" {
		return show.JSON(a.Stdout, report)
	}
	rendered, err := report.Render(format)
	if err == nil {
		_, err = io.WriteString(a.Stdout, text.Block(string(rendered)))
	}
	return err
}

// ownListingFlags say how to ask a listing that is not bundled, and what it must answer.
type ownListingFlags struct{ input, expect string }

func (f *ownListingFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.input, "input", "", "your listing's input: `JSON`, @FILE or - (default: its self-test's)")
	cmd.Flags().StringVar(&f.expect, "expect", "", "the `JSON` that each of its results must contain")
}

func (f *ownListingFlags) read(ctx context.Context, a *command.App, options *bench.Options) (err error) {
	if f.expect != "" {
		if options.Expect = json.RawMessage(f.expect); !json.Valid(options.Expect) {
			return misuse.Errorf("--expect is not JSON: %w", text.CheckJSON(options.Expect))
		}
	}
	if f.input != "" {
		options.Input, err = a.ReadInput(ctx, f.input)
	}
	return err
}

func benchPlanCommand(a *command.App) *cobra.Command {
	var (
		goal           bench.Goal
		trace          bench.Trace
		options        = bench.Options{Progress: a.Stderr}
		own            ownListingFlags
		memory, bundle string
		check          bool
	)
	cmd := &cobra.Command{
		Use:   "plan REPORT...",
		Short: "Size a fleet for a rate or a trace, from a measured report",
		Long: `Size a fleet for a rate or a trace, from a measured report: its hosts, their
memory and cache, and how much of each shared part it would use.

--check then sends one host's share of the load to a private Souk, for which it
needs root, and states the error of the prediction.`,
		Example: "  souk bench plan report --rate 200 --latency 500ms --run-time 10s --cores 32 --memory 128GiB",
		Args:    needsReports,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := refuseZero(cmd, "percentile", "listings", "cores", "duration", "trace-share", "trace-speed"); err != nil {
				return err
			}
			if memory != "" {
				if goal.MemoryBytes, err = humanize.ParseBytes(memory); err != nil || goal.MemoryBytes < 1<<20 {
					return misuse.Errorf("--memory is %q: write a size with its unit, such as 128GiB", memory)
				}
			}
			if bundle != "" {
				options.Listings = []string{bundle}
			}
			if err := own.read(cmd.Context(), a, &options); err != nil {
				return err
			}
			report, err := bench.ReadReport(args[0], args[1:]...)
			if err != nil {
				return err
			}
			plan, err := report.Plan(goal, trace)
			if err == nil && check {
				err = plan.Check(cmd.Context(), options)
			}
			if err != nil {
				return err
			}
			return a.Print(plan, func(w io.Writer) { _, _ = io.WriteString(w, plan.String()) })
		},
	}
	flags := cmd.Flags()
	flags.Float64Var(&goal.Rate, "rate", 0, "carry `N` runs a second")
	flags.DurationVar(&goal.Latency, "latency", 0, "the target: the `TIME` to a result, less --run-time")
	flags.Float64Var(&goal.Percentile, "percentile", 99, "the `PERCENTILE` that must meet it")
	flags.DurationVar(&goal.RunTime, "run-time", 0, "the `TIME` for which each agent waits on models and tools (default: the trace's, or none)")
	flags.IntVar(&goal.Listings, "listings", 1, "share the rate equally among `N` listings")
	flags.StringVar(&goal.Listing, "listing", "", "take the costs of the report's listing of this `NAME`")
	flags.IntVar(&goal.Cores, "cores", 0, "give each host `N` cores (default: as measured)")
	flags.StringVar(&memory, "memory", "", "give each host this `SIZE` of memory (default: as measured)")
	flags.BoolVar(&check, "check", false, "run one host's share for real, and state the error")
	flags.DurationVar(&options.Duration, "duration", 0, "check for this `TIME` (default 1m)")
	flags.StringVar(&bundle, "bundle", "", "check with the bundle at `PATH`, if the listing is your own")
	addPrivateSoukFlags(cmd, &options)
	addTraceFlags(cmd, &trace)
	own.add(cmd)
	return cmd
}
