// Package invoker serves one host's runs: it admits them, forks their images,
// judges how they ended and reports to the gateways. It has no database.
package invoker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/journal"
)

// Config is what an invoker works with. The caller closes it all after Shutdown.
type Config struct {
	// Host names this invoker, the same at every start and unlike any other.
	Host string
	// SpoolDir holds the events and the evidence that no gateway has stored yet.
	SpoolDir string
	// Slots and MemoryMiB bound the live runs, and Queue those that wait.
	Slots, MemoryMiB, Queue int
	// ReadyForks bounds the forks that are kept ahead, for all images together.
	ReadyForks int
	// SuspendAfter is how long a run waits before it is stored, and its slot freed.
	SuspendAfter time.Duration

	Sandboxes *sandbox.Host
	Images    *image.Cache
	Bus       *bus.Conn
	Broker    *broker.Broker
	// Guard resolves and dials the hosts that runs declare.
	Guard *netguard.Guard

	// Metrics and Logger may be nil.
	Metrics prometheus.Registerer
	Logger  *slog.Logger
}

// Server is a running invoker.
type Server struct {
	cfg         Config
	log         *slog.Logger
	metrics     *metrics
	incarnation string
	admission   *admission
	ready       *readyForks
	lease       lease
	// captures holds a token for each snapshot that is being taken.
	captures chan struct{}

	// life ends when Shutdown stops waiting for the gateways.
	life          context.Context
	end           context.CancelFunc
	subscriptions []*bus.Subscription
	background    sync.WaitGroup
	// drainBegun ends as Shutdown begins, and drainOver once its time is up.
	drainBegun, drainOver context.Context
	beginDrain, endDrain  context.CancelFunc
	// executing counts runs until their sandbox is gone, and reporting until
	// their last event is stored.
	executing, reporting sync.WaitGroup

	mu          sync.Mutex
	runs        map[string]*attempt
	inspections map[string]*inspection
	draining    bool
}

// Start reports the runs that an earlier process left, and begins to take offers.
// ctx bounds only the start.
func Start(ctx context.Context, cfg Config) (*Server, error) {
	if err := wire.CheckHost(cfg.Host); err != nil {
		return nil, err
	}
	if cfg.Slots < 1 || cfg.MemoryMiB < 1 || cfg.Queue < 0 {
		return nil, errors.New("an invoker needs at least one slot and some memory")
	}
	if err := os.MkdirAll(cfg.SpoolDir, 0o700); err != nil {
		return nil, fmt.Errorf("make the spool: %w", err)
	}
	leftovers, err := journal.Recover(cfg.SpoolDir)
	if err != nil {
		return nil, err
	}

	s := &Server{
		cfg:         cfg,
		log:         cmp.Or(cfg.Logger, slog.Default()).With("host", cfg.Host),
		incarnation: rand.Text(),
		admission:   newAdmission(cfg.Slots, cfg.MemoryMiB, cfg.Queue),
		lease:       lease{due: make(chan struct{}, 1)},
		runs:        map[string]*attempt{},
		inspections: map[string]*inspection{},
		captures:    make(chan struct{}, maxCaptures),
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.drainBegun, s.beginDrain = context.WithCancel(s.life)
	s.drainOver, s.endDrain = context.WithCancel(s.life)
	s.ready = newReadyForks(s)
	s.metrics = newMetrics(s)
	for _, left := range leftovers {
		s.resume(left)
	}
	if err := errors.Join(s.resumeMachines(), s.subscribe()); err != nil {
		s.close()
		return nil, err
	}
	s.renewLease(ctx)
	s.background.Go(s.keepLease)
	s.background.Go(s.ready.keep)
	return s, nil
}

func (s *Server) subscribe() error {
	keep := func(subscription *bus.Subscription, err error) error {
		if err == nil {
			s.subscriptions = append(s.subscriptions, subscription)
		}
		return err
	}
	return errors.Join(
		keep(bus.Handle(s.cfg.Bus, wire.Offers, s.cfg.Host, s.onOffer)),
		keep(bus.Handle(s.cfg.Bus, wire.Cancels, s.cfg.Host, s.onCancel)),
		keep(bus.Handle(s.cfg.Bus, wire.WaitEnds, s.cfg.Host, s.onWaitEnd)),
		keep(bus.Handle(s.cfg.Bus, wire.Revokes, s.cfg.Host, s.onRevoke)),
		keep(bus.Handle(s.cfg.Bus, wire.InspectionStarts, s.cfg.Host, s.onInspect)),
		keep(bus.Handle(s.cfg.Bus, wire.InspectionInputs, s.cfg.Host, s.onInspectionInput)),
		keep(bus.Handle(s.cfg.Bus, wire.InspectionOutputs, s.cfg.Host, s.onInspectionOutput)),
		keep(bus.Handle(s.cfg.Bus, wire.InspectionEnds, s.cfg.Host, s.onInspectionEnd)),
		keep(bus.Subscribe(s.cfg.Bus, wire.RollCalls, wire.RollCallKey, func(string, wire.RollCall) { s.lease.hurry() })),
	)
}

// Ready returns an error while the invoker cannot take runs.
func (s *Server) Ready(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return errors.New("the invoker is draining")
	}
	return errors.Join(s.checkDisk(), s.lease.check())
}

// storingPatience is how long past the end of a drain its waiting runs have, to be stored.
const storingPatience = 20 * time.Second

// Shutdown drains the host. Runs that have not begun go back to the gateways, and those that wait are suspended.
// The others may finish until ctx is done, and then end as lost. Events that no
// gateway takes within a few seconds more stay in the spool for the next start.
func (s *Server) Shutdown(ctx context.Context) {
	for _, a := range s.drain() {
		a.withdraw()
	}
	s.beginDrain()
	if live := s.admission.current().SlotsUsed; live > 0 {
		s.log.Info("waiting for runs to end", "runs", live)
	}
	if !wait(ctx, &s.executing) {
		s.endDrain()
		for _, a := range s.drain() {
			lose := func() {
				a.stop(&stopped{run.Ending{Status: run.Lost, Error: "the run's host was shut down before it ended"}})
			}
			if a.suspensible() {
				defer time.AfterFunc(storingPatience, lose).Stop()
			} else {
				lose()
			}
		}
		s.executing.Wait()
	}

	flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if !wait(flush, &s.reporting) {
		s.log.Warn("no gateway took the last events; the next start will deliver them", "spool", s.cfg.SpoolDir)
	}
	s.close()
}

// drain refuses further offers, ends the inspections, and returns the runs there are.
func (s *Server) drain() []*attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	s.ready.close()
	s.lease.hurry()
	for _, i := range s.inspections {
		i.stop(errors.New("the host is shutting down"))
	}
	runs := make([]*attempt, 0, len(s.runs))
	for _, a := range s.runs {
		runs = append(runs, a)
	}
	return runs
}

func (s *Server) close() {
	for _, subscription := range s.subscriptions {
		subscription.Close()
	}
	s.end()
	s.reporting.Wait()
	s.background.Wait()
}

// wait reports whether the group finished before ctx did.
func wait(ctx context.Context, group *sync.WaitGroup) bool {
	done := make(chan struct{})
	go func() { group.Wait(); close(done) }()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
