package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	souk "github.com/soukhq/souk/sdk/go"
)

// density divides the growth of all Souk's processes among many live runs.
func (t *trial) density(ctx context.Context) (err error) {
	if t.private == nil || !t.listing.bundled {
		// Its processes cannot be read, or its runs cannot be kept alive.
		used, err := t.usageOfRuns(ctx)
		if err == nil {
			t.figure(report.Figure{Name: report.PeakMemory, Label: "Peak host memory of a run", Value: mebibytes(used.PeakMemoryBytes), Unit: "MiB", Basis: "its record"})
		}
		return err
	}
	if err := t.checkRoom(); err != nil {
		return err
	}
	// What the first run of an image sets up is not each fork's.
	if _, err := invoke(ctx, t.client, t.listing, 0); err != nil {
		return err
	}
	before, err := t.settledFootprint(ctx, 0, footprint{})
	if err != nil {
		return err
	}
	runs, err := t.hold(ctx)
	defer func() { err = errors.Join(err, t.release(ctx, runs)) }()
	if err != nil {
		return err
	}
	after, err := t.settledFootprint(ctx, t.Forks, before)
	if err != nil {
		return err
	}
	if found := after.processes - before.processes; found < t.Forks {
		return fmt.Errorf("only %d of the %d hypervisors were found alive", found, t.Forks)
	}

	each := func(before, after uint64) float64 { return (mebibytes(after) - mebibytes(before)) / float64(t.Forks) }
	alive := fmt.Sprintf("%d alive", t.Forks)
	private := report.Figure{Name: report.PrivateMemory, Label: "Private host memory for each live fork", Value: each(before.private, after.private), Unit: "MiB", Basis: alive}
	if t.listing.is(smallListing) {
		private.AtMost, private.Needs = 25, needs(t.Forks, fullForks, "alive")
		if t.private.Hypervisor.Hypervisor == "firecracker" {
			private.AtMost = 10
		}
	}
	t.figure(private)
	t.figure(report.Figure{
		Name: "proportional_memory_per_fork", Label: "A live fork's memory, with its share of the image",
		Value: each(before.proportional, after.proportional), Unit: "MiB", Basis: alive,
	})
	return nil
}

// settledFootprint lets teardowns end and blank slots refill, until only so many runs are added to idle, or it gives up.
func (t *trial) settledFootprint(ctx context.Context, runs int, idle footprint) (footprint, error) {
	for start := time.Now(); ; {
		if err := sleep.For(ctx, patience); err != nil {
			return footprint{}, err
		}
		tornDown := metric(t.private.Metrics(), "souk_invoker_slots_used") <= float64(runs)
		now, err := readFootprint() // It fails if a process ends meanwhile.
		if err == nil && tornDown && now.processes >= idle.processes+runs || time.Since(start) > time.Minute {
			return now, err
		}
	}
}

// hold returns runs whose handlers have each shown that they are running.
func (t *trial) hold(ctx context.Context) ([]string, error) {
	runs := make([]string, t.Forks)
	starting, failed := errgroup.WithContext(ctx)
	starting.SetLimit(runtime.NumCPU())
	for i := 0; i < len(runs) && failed.Err() == nil; i++ {
		starting.Go(func() error {
			q := t.listing.ask(time.Duration(t.listing.manifest.Limits.Timeout))
			run, err := t.client.Start(ctx, t.listing.name, q.input, nil)
			if err != nil {
				return err
			}
			runs[i] = run.ID
			return t.awaitProof(ctx, run.ID, q.proof)
		})
	}
	return runs, starting.Wait()
}

func (t *trial) awaitProof(ctx context.Context, id, proof string) error {
	var output strings.Builder
	for entry, err := range t.client.Logs(ctx, id, &souk.LogOptions{Follow: true}) {
		if err != nil {
			return err
		}
		if output.Write(entry.Data); strings.Contains(output.String(), proof) {
			return nil
		}
	}
	run, err := t.client.Wait(ctx, id)
	if err != nil {
		return err
	}
	return &souk.RunError{Run: run}
}

// release ends the held runs, each of which must have lived until now.
func (t *trial) release(ctx context.Context, runs []string) error {
	if ctx.Err() != nil {
		return nil // Closing the rig ends them, and the caller reports the interruption.
	}
	var ending errgroup.Group
	ending.SetLimit(4 * runtime.NumCPU())
	for _, id := range runs {
		ending.Go(func() error {
			if id == "" {
				return nil
			}
			if _, err := t.client.Cancel(ctx, id); err != nil {
				return err
			}
			run, err := t.client.Wait(ctx, id)
			if err == nil && run.Status != souk.StatusCancelled {
				return &souk.RunError{Run: run}
			}
			return err
		})
	}
	return ending.Wait()
}
