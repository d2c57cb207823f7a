package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/bench/internal/hollow"
	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/undo"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	fewHosts, fleetGateways = 10, 2
	// Each host is taken to end so many short runs a second, and to hold so many long ones throughout.
	runsPerHost, longRunsPerHost = 10, 4
	// Half of the made-up accounts send the short runs, and half the long ones.
	fleetTenants, listingsPerTenant = 32, 10
	// callers keeps the gateways and the database from ever waiting for work.
	callers = 256
	// runPatience is far more than a run with no VM takes.
	runPatience = 30 * time.Second
)

// A market is a fleet with no VMs, and its tenants.
type market struct {
	*hollow.Fleet
	// clients has each tenant's client of each gateway, and operator the operator's.
	clients  [fleetTenants][fleetGateways]*souk.Client
	operator [fleetGateways]*souk.Client
	listing  *listing
	sent     atomic.Int64
}

// fleet measures what grows with a fleet: its hosts, and the runs that contend for one tenant and listing.
func (t *trial) fleet(ctx context.Context) (err error) {
	var cleanup undo.Stack
	defer func() { err = errors.Join(err, cleanup.Unwind()) }()
	postgres, err := t.openPostgres(ctx, &cleanup)
	if err != nil {
		return err
	}
	few, err := t.startMarket(ctx, postgres, fewHosts, &cleanup)
	if err != nil {
		return err
	}
	cleanup.PushFunc(few.KeepBeating())
	if err := few.warmUp(ctx); err != nil {
		return err
	}
	if err := t.oneAgainstMany(ctx, few, postgres); err != nil {
		return err
	}
	t.progressf("  starting %d hosts", t.Hosts)
	many, err := t.startMarket(ctx, postgres, t.Hosts, &cleanup)
	if err != nil {
		return err
	}
	return t.manyHostsAgainstFew(ctx, many, few, postgres)
}

func (t *trial) startMarket(ctx context.Context, postgres *hollow.Postgres, hosts int, cleanup *undo.Stack) (_ *market, err error) {
	config := hollow.Config{Gateways: fleetGateways, Hosts: hosts, Answer: answerAtOnce}
	if postgres != nil {
		var drop func() error
		if config.Database, drop, err = postgres.NewSchema(ctx); err != nil {
			return nil, fmt.Errorf("--database: %w", err)
		}
		cleanup.Push(drop)
	}
	m := &market{listing: t.listing}
	if m.Fleet, err = t.startHollow(ctx, config, fleetTenants*listingsPerTenant, cleanup); err != nil {
		return nil, err
	}
	// One pool of connections, so that a lone tenant's callers keep as many open as many tenants' do.
	pool := callersPool(cleanup)
	connect := func(token string) (clients [fleetGateways]*souk.Client, err error) {
		for i := 0; i < len(clients) && err == nil; i++ {
			clients[i], err = newClient(souk.Config{URL: m.Gateways[i].URL, Token: token, HTTPClient: pool})
		}
		return clients, err
	}
	m.operator, err = connect(m.Token)
	for i := 0; i < fleetTenants && err == nil; i++ {
		var key *souk.Key
		if key, err = m.operator[0].CreateKey(ctx, fmt.Sprint("seed-", i), nil); err == nil {
			m.clients[i], err = connect(key.Token)
		}
	}
	return m, err
}

// callersPool keeps every caller's connection open.
func callersPool(cleanup *undo.Stack) *http.Client {
	pool := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}
	cleanup.PushFunc(pool.CloseIdleConnections)
	return pool
}

// answerAtOnce is a bundled agent that is not told to wait.
func answerAtOnce(run string, input json.RawMessage) []byte {
	var asked struct {
		Nonce string  `json:"nonce"`
		Wait  float64 `json:"wait"`
	}
	if json.Unmarshal(input, &asked) != nil || asked.Wait > 0 {
		return nil
	}
	proof := []byte(asked.Nonce)
	slices.Reverse(proof)
	return fmt.Appendf(nil, `{"proof":%q,"run":%q}`, proof, run)
}

// next takes in turn the gateways, so many tenants from the first, and so many of each one's listings.
func (m *market) next(first, tenants, listings int) (*souk.Client, string) {
	n := int(m.sent.Add(1))
	tenant := first + n/fleetGateways%tenants
	return m.clients[tenant][n%fleetGateways], fmt.Sprintf("seed-%d/agent-%d", tenant, tenant*listingsPerTenant+n/fleetGateways/tenants%listings)
}

func (m *market) invoke(ctx context.Context, tenants, listings int) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, runPatience)
	defer cancel()
	client, name := m.next(0, tenants, listings)
	q, start := m.listing.ask(0), time.Now()
	run, err := client.Invoke(ctx, name, q.input, nil)
	if err != nil {
		return sample{}, err
	}
	s, err := q.judge(run, start)
	return sample{took: s.took}, err
}

func (m *market) invokeAny(ctx context.Context) (sample, error) {
	return m.invoke(ctx, fleetTenants/2, listingsPerTenant)
}

// warmUp starts the long runs, and has each gateway run each listing, so that both fleets are measured with hot hosts.
func (m *market) warmUp(ctx context.Context) error {
	err := atOnce(ctx, longRunsPerHost*len(m.Hosts), func(ctx context.Context, i int) error {
		client, name := m.next(fleetTenants/2, fleetTenants/2, listingsPerTenant)
		run, err := client.Start(ctx, name, m.listing.ask(time.Hour).input, nil)
		if err == nil {
			_, err = m.Hosts[i%len(m.Hosts)].Claim(ctx, run.ID)
		}
		return err
	})
	if err == nil {
		err = atOnce(ctx, fleetGateways*fleetTenants/2*listingsPerTenant, func(ctx context.Context, _ int) error {
			_, err := m.invokeAny(ctx)
			return err
		})
	}
	if err != nil {
		return err
	}
	return m.catchUp(ctx)
}

func atOnce(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(callers)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// catchUp returns once the audit log has taken in every run.
func (m *market) catchUp(ctx context.Context) error {
	_, err := m.operator[0].LogHead(ctx)
	return err
}

// checkHosts fails if a gateway has forgotten a host, since its runs would then be too cheap.
func (m *market) checkHosts(ctx context.Context) error {
	for _, operator := range m.operator {
		known := 0
		for _, err := range operator.Hosts(ctx) {
			if known++; err != nil {
				return err
			}
		}
		if known != len(m.Hosts) {
			return fmt.Errorf("a gateway knows only %d of the %d hosts: this machine is too busy, or too small for --hosts", known, len(m.Hosts))
		}
	}
	return nil
}

// oneAgainstMany saturates a fleet, in the order A B B A again and again.
func (t *trial) oneAgainstMany(ctx context.Context, m *market, postgres *hollow.Postgres) error {
	subjects := []subject{
		{name: "one_tenant_saturated", take: func(ctx context.Context) (sample, error) { return m.invoke(ctx, 1, 1) }},
		{name: "many_tenants_saturated", take: m.invokeAny},
	}
	turn := min(t.Duration/2, 2*time.Second)
	var (
		recorders = []*report.Recorder{report.NewRecorder(subjects[0].name), report.NewRecorder(subjects[1].name)}
		spent     [2]time.Duration
		used      cost
		logged    = logSeconds(m.Fleet)
	)
	err := used.add(postgres, func() error {
		for n := range 4 * max(1, int(t.Duration/2/(4*turn))) {
			i, start := min(n%4, 3-n%4), time.Now()
			saturate(ctx, callers, start.Add(turn), subjects[i], recorders[i])
			spent[i] += time.Since(start)
		}
		return m.catchUp(ctx)
	})
	if err != nil {
		return err
	}
	one, many := recorders[0].Timing(), recorders[1].Timing()
	if err := t.keep(one, many); err != nil {
		return err
	}
	rates := [2]float64{float64(one.Samples) / spent[0].Seconds(), float64(many.Samples) / spent[1].Seconds()}
	t.figure(report.Figure{
		Name: report.OneOverMany, Label: "Runs a second for one tenant and listing, against many", Value: rates[0] / rates[1], Unit: "x", AtLeast: 0.8,
		Basis: fmt.Sprintf("%s over %s, from %d callers, on %s", report.Number(rates[0]), report.Number(rates[1]), callers, t.engine()),
	})
	t.figure(report.Figure{Name: "one_tenant_runs_per_second", Label: "The most for one tenant and listing", Value: rates[0], Unit: "runs/s", Basis: "with everything on this machine"})
	runs := float64(one.Samples + many.Samples)
	t.costFigures(used.over(runs), postgres, report.GatewayCPUPerRun, report.DatabaseCPUPerRun, "A run's CPU at saturation")
	t.figure(report.Figure{
		Name: "log_time_at_saturation", Label: "A run's turn at the Merkle log, at saturation", Value: 1000 * (logSeconds(m.Fleet) - logged) / runs, Unit: "ms",
		Basis: "mostly waiting for a core, so no plan uses it",
	})
	return nil
}

// manyHostsAgainstFew takes by turns the same runs on each fleet, and the large one's heartbeats. No one machine
// can send that fleet its whole load, so each of its runs is charged the heartbeats that a run would bear at that load.
func (t *trial) manyHostsAgainstFew(ctx context.Context, many, few *market, postgres *hollow.Postgres) error {
	// A long run is written down at every other heartbeat, so they come in pairs.
	interval := min(t.Duration, wire.HeartbeatInterval)
	beatTwice := func() error { return errors.Join(many.Beat(ctx, interval), many.Beat(ctx, interval)) }
	stop := many.KeepBeating()
	err := many.warmUp(ctx)
	stop()

	var (
		idle, beats cost
		markets     = []*market{many, few}
		recorders   = []*report.Recorder{report.NewRecorder("run_with_many_hosts"), report.NewRecorder("run_with_few_hosts")}
		runs        [2]cost
		rounds      = 2 * max(1, int(t.Duration/(10*time.Second)))
		rate        = float64(fewHosts * runsPerHost)
		load        = arrivals.Poisson(rate, 1+int(rate*0.4*interval.Seconds()))
	)
	for round := 0; round < rounds && err == nil; round++ {
		err = errors.Join(idle.add(postgres, func() error { return many.BeatIdly(ctx, interval) }), beats.add(postgres, beatTwice))
		for _, i := range []int{round % 2, 1 - round%2, 1 - round%2, round % 2} {
			err = errors.Join(err, runs[i].add(postgres, func() error {
				play(ctx, load, recorders[i], func(time.Duration) (sample, error) { return markets[i].invokeAny(ctx) })
				return markets[i].catchUp(ctx)
			}))
		}
		err = errors.Join(err, many.checkHosts(ctx))
	}
	if err != nil {
		return err
	}
	if err := t.keep(recorders[0].Timing(), recorders[1].Timing()); err != nil {
		return err
	}
	hosts, sent := float64(t.Hosts), float64(2*rounds*len(load))
	beat, idleBeat, withMany, withFew := beats.over(2*float64(rounds)*hosts), idle.over(float64(rounds)*hosts), runs[0].over(sent), runs[1].over(sent)
	perRun := beat.total() / (runsPerHost * wire.HeartbeatInterval.Seconds())
	t.figure(report.Figure{
		Name: "many_hosts_over_few", Label: fmt.Sprintf("A run's CPU with %s hosts, against %d", report.Number(hosts), fewHosts),
		Value: (withMany.total() + perRun) / withFew.total(), Unit: "x", AtMost: 1.2, Needs: needs(t.Hosts, fullHosts, "hosts"),
		Basis: fmt.Sprintf("%s and %s of heartbeats, over %s", report.Time(withMany.total()), report.Time(perRun), report.Time(withFew.total())),
	})
	t.costFigures(withMany, postgres, "gateway_cpu_with_many_hosts", "database_cpu_with_many_hosts", "A run with "+report.Number(hosts)+" hosts")
	t.costFigures(withFew, postgres, "gateway_cpu_with_few_hosts", "database_cpu_with_few_hosts", fmt.Sprint("A run with ", fewHosts, " hosts"))
	t.costFigures(idleBeat, postgres, report.GatewayCPUPerBeat, report.DatabaseCPUPerBeat, "An idle host's heartbeat")
	t.costFigures(beat.less(idleBeat).over(longRunsPerHost), postgres, report.GatewayCPUPerSighting, report.DatabaseCPUPerSighting, "Each live run in a heartbeat")
	t.notef("each host is taken to end %d runs a second, and holds %d long ones; its heartbeats name those, %d images and %d scopes, and go to %d gateways",
		runsPerHost, longRunsPerHost, hollow.Images, hollow.Scopes, fleetGateways)
	return nil
}
