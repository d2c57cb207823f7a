package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/a2a"
	"github.com/soukhq/souk/gateway/internal/api"
	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/console"
	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/mcpauth"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/gateway/internal/schedules"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/gateway/internal/webhooks"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
)

func (s *Server) start(ctx context.Context, config Config) (err error) {
	if s.config, err = config.withDefaults(); err != nil {
		return err
	}
	if err := s.checkLineage(ctx); err != nil {
		return err
	}
	if s.store, err = records.Open(ctx, config.Database); err != nil {
		return err
	}
	s.undo.Push(s.store.Close)
	if err := s.store.SetConnections(ctx, s.config.Settings.DatabaseConnections); err != nil {
		return err
	}
	s.store.Holdings = s.config.Settings.Limits.holdings()
	ring, err := s.openVault(ctx)
	if err != nil {
		return err
	}
	if err := s.assemble(ctx); err != nil {
		return err
	}
	if err := s.keepLineage(ctx); err != nil {
		return err
	}
	// This comes once the key ring is known to be this database's.
	if err := s.store.Unlock(ctx, ring, s.config.Blobs); err != nil {
		return err
	}
	s.assembleRuns()
	if err := s.openAuditLog(ctx); err != nil {
		return err
	}
	if err := s.startForensics(); err != nil {
		return err
	}
	if err := s.serveRoles(ctx); err != nil {
		return err
	}
	s.startChores()
	s.serveHTTP()
	return nil
}

func (s *Server) openVault(ctx context.Context) (*keyring.Ring, error) {
	providers, err := s.config.Settings.providers()
	if err != nil {
		return nil, err
	}
	// A new ring would open nothing in a database that is in use.
	used, err := vault.Used(ctx, s.store.Secrets)
	if err == nil && !used {
		err = keyring.Create(s.config.KeyRing)
	}
	if err != nil {
		return nil, fmt.Errorf("create the key ring: %w", err)
	}
	ring, err := keyring.Load(s.config.KeyRing, s.config.Logger)
	if err != nil && used {
		return nil, fmt.Errorf("%w; this database needs the key ring that it was first started with", err)
	}
	if err != nil {
		return nil, err
	}
	s.vault = vault.New(s.store.Secrets, ring, providers, s.config.Logger)
	s.undo.PushFunc(s.vault.Close)
	return ring, nil
}

func (s *Server) assemble(ctx context.Context) (err error) {
	conn, settings, log := s.config.Bus, s.config.Settings, s.config.Logger
	if s.metrics, err = metrics.New(s.config.Metrics); err != nil {
		return err
	}
	s.signer, err = s.vault.Signer(ctx, settings.Lease)
	if errors.Is(err, keyring.ErrUnknownKey) {
		return fmt.Errorf("%s is not this database's key ring: %w", s.config.KeyRing, err)
	}
	if err != nil {
		return err
	}
	s.fleet = placement.New(conn)
	if s.hub, err = watch.Open(conn, s.fleet.Ended); err != nil {
		return err
	}
	s.undo.PushFunc(s.hub.Close)
	s.catalog = &catalog.Catalog{
		Store: s.store, Blobs: s.config.Blobs, MaxSilence: settings.Lease, Hub: s.hub, Metrics: s.metrics, Log: log,
		Vault: s.vault, Policy: records.ReviewPolicy(settings.Review), ConnectURL: settings.PublicURL + api.ConnectPath + "?link=",
	}
	s.webhooks = webhooks.New(s.store, s.vault, s.config.Guard, s.metrics, log)
	return nil
}

func (s *Server) assembleRuns() {
	store, settings, log := s.store, s.config.Settings, s.config.Logger
	news, backlog := &runs.News{Hub: s.hub, Webhooks: s.webhooks, Metrics: s.metrics, Log: log}, runs.NewBacklog()
	dispatcher := &runs.Dispatcher{
		Runs: store.Runs, Versions: store.Versions, Content: store.Content, Fleet: s.fleet, Backlog: backlog, Catalog: s.catalog, Metrics: s.metrics, Log: log,
	}
	dispatcher.Sessions, dispatcher.KindPatience, news.Dispatcher = store.Sessions, settings.SessionPatience, dispatcher
	s.admission = &runs.Admission{
		Runs: store.Runs, Content: store.Content, Catalog: s.catalog, Webhooks: s.webhooks, Dispatcher: dispatcher,
		Limits: records.Concurrency{PerTenant: settings.MaxRunsPerTenant, PerListing: settings.MaxRunsPerListing}, Commission: int64(settings.Billing.Commission),
	}
	resumer := &runs.Resumer{Dispatcher: dispatcher, News: news, QueueTimeout: settings.QueueTimeout}
	s.hosts = &runs.Hosts{
		Sessions: store.Sessions,
		Fields:   store.Fields, Policies: store.Policies, Waits: store.Waits, Resumer: resumer,
		Runs: store.Runs, Funds: records.Funds{Billing: store.Billing, DefaultQuota: settings.Billing.modelQuota()},
		Fleet: s.fleet, Brokers: &s.catalog.Brokers, Backlog: backlog, Vault: s.vault, Signer: s.signer, News: news, Metrics: s.metrics, Log: log,
		Lease: settings.Lease, Denials: settings.Forensics.Policy, KeepMachines: !settings.Forensics.KeepNothing,
	}
	s.stopper = &runs.Stopper{
		Runs: store.Runs, Revocations: store.Revocations, Signals: store.Signals, Bus: s.config.Bus, Fleet: s.fleet, News: news, Log: log, Lease: settings.Lease,
	}
	s.waiter = &runs.Waiter{Waits: store.Waits, Resumer: resumer, Stopper: s.stopper, Bus: s.config.Bus, News: news, Log: log}
	s.eraser = &runs.UserEraser{Users: store.Users, Stopper: s.stopper}
	s.scheduler = &schedules.Scheduler{Schedules: store.Schedules, Runs: store.Runs, Admission: s.admission, Explain: api.ExplainFiring(log), Now: time.Now}
	s.trees = runs.NewTrees(store.Trees, s.admission, s.waiter)
	s.hosts.Trees, dispatcher.Trees, dispatcher.Limits = store.Trees, store.Trees, s.admission.Limits
	s.agents = &a2a.Agents{
		Store: store, Catalog: s.catalog, Admission: s.admission, Stopper: s.stopper, Waiter: s.waiter, Room: inflight.New(48<<20, 16<<20), PublicURL: settings.PublicURL,
		Follower: &runs.Follower{Runs: store.Runs, Transcripts: store.Transcripts, Hub: s.hub, Replies: inflight.New(48<<20, 16<<20)},
	}
	s.webhooks.PushNotice = s.agents.Notice
	s.sweeper = &runs.Sweeper{
		Dispatcher: dispatcher, Resumer: resumer, Stopper: s.stopper, News: news, Lease: settings.Lease, QueueTimeout: settings.QueueTimeout,
		Ready: func(ctx context.Context) error { return errors.Join(s.config.Bus.Ready(ctx), store.Ping(ctx)) },
	}
}

// serveRoles answers invokers and builders.
func (s *Server) serveRoles(ctx context.Context) error {
	carrier := runs.Carrier{Machines: s.store.Machines}
	return errors.Join(
		answer(s, wire.Claims, s.hosts.Claim),
		answer(s, wire.Events, s.hosts.Events),
		answer(s, wire.Credentials, s.hosts.Credential),
		answer(s, wire.Fundings, s.hosts.Fund),
		answer(s, wire.Waits, s.waiter.Wait),
		answer(s, wire.Shares, s.trees.Share),
		answer(s, wire.MachinePuts, carrier.Put),
		answer(s, wire.MachineGets, carrier.Get),
		answer(s, wire.Heartbeats, s.hosts.Heartbeat),
		answer(s, wire.BuildProgresses, s.catalog.Progress),
		answer(s, wire.BuildResults, s.catalog.Finish),
		answer(s, wire.RegistryCredentials, s.catalog.RegistryCredential),
		s.fleet.RollCall(ctx),
	)
}

func answer[Request, Reply any](s *Server, call wire.Call[Request, Reply], handle func(context.Context, string, Request) (Reply, error)) error {
	subscription, err := bus.Handle(s.config.Bus, call, wire.Any, handle)
	if err == nil {
		s.undo.PushFunc(subscription.Close)
	}
	return err
}

func (s *Server) serveHTTP() {
	routes := &api.API{
		Limiters: s.config.Settings.Limits.rates(), Content: s.store.Content, Funds: s.hosts.Funds, Fleet: s.fleet, Signer: s.signer,
		Store: s.store, Catalog: s.catalog, Vault: s.vault, Metrics: s.metrics, Log: s.config.Logger,
		Admission: s.admission, Stopper: s.stopper, Waiter: s.waiter, Eraser: s.eraser, Scheduler: s.scheduler,
		Follower: s.agents.Follower, Agents: s.agents,
		AuditLog: s.auditLog, Currency: s.config.Settings.Billing.Currency, PublicURL: s.config.Settings.PublicURL,
		Forensics: s.forensics, GCGrace: s.config.Settings.GCGrace, Ready: s.Ready, Draining: s.draining, Closing: s.closing,
	}
	routes.MCPAuth = mcpauth.New(routes.PublicURL, s.store, s.vault, s.config.Guard, routes.Limiters.Sessions, s.config.Logger)
	pages := &console.Console{
		Limiters: routes.Limiters, MCPAuth: routes.MCPAuth,
		API: routes.Handler(), Keys: s.store.Keys, Secrets: s.store.Secrets, Vault: s.vault, PublicURL: s.config.Settings.PublicURL, Currency: routes.Currency, Log: s.config.Logger,
	}
	s.http = &http.Server{
		Handler: pages.Handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 32 << 10,
		ErrorLog: slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := s.http.Serve(s.config.Listener); !errors.Is(err, http.ErrServerClosed) {
			s.failed <- fmt.Errorf("serve the API: %w", err)
		}
	})
	s.undo.PushFunc(serving.Wait)
}
