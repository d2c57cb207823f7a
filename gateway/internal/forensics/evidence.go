// Package forensics keeps the evidence of suspicious runs, and has hosts open and replay it.
package forensics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/image/blob"
	souk "github.com/soukhq/souk/sdk/go"
)

// Service is the evidence. Set every field before use.
type Service struct {
	Store *records.Store
	Blobs blob.Store
	Vault *vault.Vault
	Bus   *bus.Conn
	Fleet *placement.Fleet
	Hub   *watch.Hub
	Log   *slog.Logger

	Quota     records.EvidenceQuota
	Retention time.Duration
}

// machineDir lies outside what garbage collection looks at.
func machineDir(run string) string { return "evidence/" + strings.ReplaceAll(run, "_", "-") }

func partKey(run string, n int64) string { return fmt.Sprintf("%s/%d", machineDir(run), n) }

// Public is evidence as the API shows it.
func (s *Service) Public(e *records.Evidence) souk.Evidence {
	public := e.Evidence
	if e.Held() {
		public.ExpiresAt = e.CreatedAt.Add(s.Retention)
	}
	return public
}

// Find returns a run's evidence, or a problem that says why it has none.
func (s *Service) Find(ctx context.Context, run *records.Run) (*records.Evidence, error) {
	evidence, err := s.Store.Forensics.Evidence(ctx, run.ID)
	switch {
	case !errors.Is(err, records.ErrNotFound):
		return evidence, err
	case !run.Status.Done():
		return nil, problem.New(souk.CodeNotFinished, "%s is still %s, and evidence is kept when a run ends", run.ID, run.Status)
	case run.Outcome.Suspicious:
		return nil, problem.New(souk.CodeNotFound, "%s was given up before it was known to be suspicious, so nothing of it was kept", run.ID)
	}
	return nil, problem.New(souk.CodeNotFound, "the verdict on %s is clean, and only a suspicious run is kept", run.ID)
}

// Erase deletes a run's evidence for an operator.
func (s *Service) Erase(ctx context.Context, by records.Actor, run *records.Run) (*records.Evidence, error) {
	if _, err := s.Find(ctx, run); err != nil {
		return nil, err
	}
	erased, err := s.Store.Forensics.EraseEvidence(ctx, by, run.ID, "deleted by "+by.Account)
	if err != nil {
		return nil, err
	}
	if err := s.deleteMachine(ctx, run.ID); err != nil {
		s.Log.Warn("an erased machine, whose key is gone, stays in the store until the next sweep", "run", run.ID, "error", err)
	}
	return erased, nil
}

// Sweep applies the retention, and mends what a lost host or a crash left. Every gateway may do it at once.
func (s *Service) Sweep(ctx context.Context) error {
	overdue, err := s.Store.Forensics.OverdueEvidence(ctx, s.Quota)
	failures := []error{err}
	for _, run := range overdue {
		r, err := s.Store.Runs.Get(ctx, run)
		if err == nil && r.LeftMachine() {
			err = s.fileSuspended(ctx, r)
		} else if err == nil {
			_, err = s.Store.Forensics.GiveUpMachine(ctx, run, "its host was lost, or did not deliver it", s.Quota)
		}
		failures = append(failures, err)
	}
	expired, err := s.Store.Forensics.ExpiredEvidence(ctx, time.Now().Add(-s.Retention))
	failures = append(failures, err)
	for _, run := range expired {
		_, err := s.Store.Forensics.EraseEvidence(ctx, records.Policy, run, "its retention ended")
		failures = append(failures, err)
	}
	unwanted, err := s.Store.Forensics.UnwantedMachines(ctx)
	for _, run := range unwanted {
		failures = append(failures, s.deleteMachine(ctx, run))
	}
	return errors.Join(append(failures, err)...)
}

func (s *Service) deleteMachine(ctx context.Context, run string) error {
	for part, err := range s.Blobs.List(ctx, machineDir(run)) {
		if err == nil {
			err = s.Blobs.Delete(ctx, part.Key)
		}
		if err != nil {
			return err
		}
	}
	return s.Store.Forensics.ForgetMachine(ctx, run)
}
