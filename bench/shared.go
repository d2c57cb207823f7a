package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/soukhq/souk/bench/internal/hollow"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/cmd/souk/server"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/plumbing/undo"
	souk "github.com/soukhq/souk/sdk/go"
)

// hollowPerSample is how many runs with no VM, or messages, stand for one sample.
const hollowPerSample = 20

// sharedParts measures what one run costs the parts that a whole fleet shares. The runs go one at a time, so
// that no figure includes a wait for another's turn, and then many at once, which lets the gateway batch them.
func (t *trial) sharedParts(ctx context.Context) (err error) {
	var cleanup undo.Stack
	defer func() { err = errors.Join(err, cleanup.Unwind()) }()
	postgres, err := t.openPostgres(ctx, &cleanup)
	if err != nil {
		return err
	}
	fleet, err := t.startHollow(ctx, hollow.Config{Database: t.Database, Gateways: 1, Hosts: 1}, 0, &cleanup)
	if err != nil {
		return err
	}
	cleanup.PushFunc(fleet.KeepBeating())
	client, err := newClient(souk.Config{URL: fleet.Gateways[0].URL, Token: fleet.Token, HTTPClient: callersPool(&cleanup)})
	if err != nil {
		return err
	}

	var (
		used    cost
		timings []report.Timing
	)
	err = used.add(postgres, func() (err error) {
		timings, err = t.byTurns(ctx, hollowPerSample*t.Samples, subject{name: "run_with_no_vm", cold: true, light: true, take: func(ctx context.Context) (sample, error) {
			return t.hollowRun(ctx, fleet.Hosts[0], client)
		}})
		if err == nil {
			_, err = client.LogHead(ctx) // This returns once the audit log has taken in every run.
		}
		return err
	})
	if err != nil {
		return err
	}
	messages, err := fleet.NATS.Messages()
	if err != nil {
		return err
	}

	runs := float64(timings[0].Samples)
	logMS := 1000 * logSeconds(fleet) / runs
	commits := map[string]float64{}
	for _, phase := range timings[0].Phases {
		commits[phase.Name] = phase.DurationMS
	}
	figure := func(name, label string, value float64, unit, basis string) {
		t.figure(report.Figure{Name: name, Label: label, Value: value, Unit: unit, Basis: basis})
	}
	t.costFigures(used.over(runs), postgres, report.GatewayCPUPerRun, report.DatabaseCPUPerRun, "A run's CPU")
	figure(report.DatabaseTimePerRun, "A run's database writes", commits["admit"]+commits["claim"]+commits["start"]+commits["finish"]+logMS, "ms",
		"four commits as their callers timed them, and the log's, on "+t.engine())
	figure(report.AdmissionTime, "A run's admission", commits["admit"], "ms", "the whole request, of which the locks are a part")
	figure(report.LogTimePerRun, "A run's turn at the Merkle log", logMS, "ms", "its share of a batch")
	figure(report.MessagesPerRun, "A run's NATS messages", float64(messages)/runs, "", "replies included")

	cpu := ownCPU()
	pings := 5 * hollowPerSample * t.Samples
	for i := 0; i < pings && err == nil; i++ {
		err = fleet.Ping(ctx)
	}
	figure(report.CPUPerMessage, "A NATS message's CPU", milliseconds(ownCPU()-cpu)/float64(2*pings), "ms", "with both its ends, in one process")

	// The first of two crowds has each connection plan its statements.
	for crowd, i := 4*hollowPerSample*t.Samples, 0; i < 2 && err == nil; i++ {
		used = cost{}
		err = used.add(postgres, func() error {
			err := atOnce(ctx, crowd, func(ctx context.Context, _ int) error {
				_, err := t.hollowRun(ctx, fleet.Hosts[0], client)
				return err
			})
			if err == nil {
				_, err = client.LogHead(ctx)
			}
			return err
		})
		used = used.over(float64(crowd))
	}
	t.costFigures(used, postgres, "gateway_cpu_in_a_crowd", "database_cpu_in_a_crowd", fmt.Sprint("A run's CPU with ", callers, " at once"))
	return err
}

// logSeconds is the time for which the fleet's gateways have had their turns at the audit log.
func logSeconds(fleet *hollow.Fleet) (sum float64) {
	for _, gateway := range fleet.Gateways {
		sum += metric(gateway.Metrics, "souk_gateway_log_append_seconds")
	}
	return sum
}

func (o *Options) engine() string {
	if o.Database == "" {
		return "SQLite"
	}
	return "PostgreSQL"
}

// openPostgres returns nil if no database was given.
func (t *trial) openPostgres(ctx context.Context, cleanup *undo.Stack) (*hollow.Postgres, error) {
	if t.Database == "" {
		return nil, nil
	}
	postgres, err := hollow.OpenPostgres(ctx, t.Database)
	if err != nil {
		return nil, fmt.Errorf("--database: %w", err)
	}
	if cleanup.Push(postgres.Close); !postgres.Local() {
		t.notef("PostgreSQL's processes are not in sight, so its CPU is in no figure")
	}
	return postgres, nil
}

// startHollow starts a fleet with the trial's listing and so many made-up ones. With no database, it gets a SQLite file.
func (t *trial) startHollow(ctx context.Context, config hollow.Config, listings int, cleanup *undo.Stack) (_ *hollow.Fleet, err error) {
	if config.Dir, err = os.MkdirTemp(t.Dir, "hollow"); err != nil {
		return nil, err
	}
	cleanup.Push(func() error { return os.RemoveAll(config.Dir) })
	config.Identity, config.Log = t.private.Hypervisor.Identity, slog.New(slog.NewTextHandler(t.Progress, &slog.HandlerOptions{Level: slog.LevelError}))
	config.Account, _, _ = strings.Cut(t.listing.name, "/")
	file := filepath.Join(config.Dir, server.DatabaseFile)
	if err := t.seed(ctx, file, listings, 0); err != nil {
		return nil, err
	}
	if config.Database == "" {
		config.Database = file
	} else if _, err := gateway.CopyRecords(ctx, file, config.Database); err != nil { // This refuses a database that holds anything.
		return nil, fmt.Errorf("--database: %w", err)
	}
	fleet, err := hollow.Start(ctx, config)
	if err == nil {
		cleanup.Push(fleet.Close)
	}
	return fleet, err
}

// hollowRun takes a run through the gateway, from its admission to the reading of its result.
func (t *trial) hollowRun(ctx context.Context, host *hollow.Host, client *souk.Client) (sample, error) {
	q, watch := t.listing.ask(0), startStopwatch()
	lap := func(step string) { watch.lap(step, time.Now()) }
	run, err := client.Start(ctx, t.listing.name, q.input, nil)
	if err != nil {
		return sample{}, err
	}
	lap("admit")
	if err := host.Play(ctx, run.ID, fmt.Appendf(nil, `{"proof":%q,"run":%q}`, q.proof, run.ID), lap); err != nil {
		return sample{}, err
	}
	if run, err = client.Wait(ctx, run.ID); err != nil {
		return sample{}, err
	}
	err = q.verify(run.ID, run.Result)
	lap("read")
	return watch.sample, err
}
