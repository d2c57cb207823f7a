package bench

import (
	"context"
	"fmt"
	"slices"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/image"
	souk "github.com/soukhq/souk/sdk/go"
)

// hotFork sets a hot invoke, with no ready fork and with one, beside the floor, and notes what a run and its image cost.
func (t *trial) hotFork(ctx context.Context) (err error) {
	if !t.listing.bundled && t.listing.expect == nil {
		t.notef("any result of a run that succeeded was taken as right: --expect checks more")
	}
	switch {
	case t.hasBaselines():
		err = t.withBare(ctx, 1, func(b *bare) error { return t.againstFloor(ctx, b) })
	case t.private == nil:
		err = t.sortByRecord(ctx)
	default:
		_, err = t.besideReady(ctx)
	}
	if err != nil {
		return err
	}
	used, err := t.usageOfRuns(ctx)
	if err != nil {
		return err
	}
	t.figure(report.Figure{Name: report.HypervisorCPUPerRun, Label: "A run's hypervisor's CPU", Value: float64(used.CPUMS), Unit: "ms", Basis: "its record"})
	if m := t.listing.manifest; m != nil {
		t.figure(report.Figure{Name: report.MemoryLimit, Label: "A guest's memory", Value: mebibytes(int64(m.Limits.Memory)), Unit: "MiB", Basis: "limits.memory"})
	}
	if t.private == nil {
		return nil
	}
	return t.weighImage(ctx)
}

// besideReady returns the timings of a hot invoke, of the others, and last of an invoke with a ready fork, if there are any.
func (t *trial) besideReady(ctx context.Context, others ...subject) ([]report.Timing, error) {
	before := t.readying()
	timings, err := t.byTurns(ctx, t.Samples, slices.Concat([]subject{t.hot(1)}, others, t.readySubjects(1))...)
	if err == nil && len(timings) > 1+len(others) {
		t.figure(report.Figure{Name: report.ReadyingTime, Label: "Making a ready fork", Value: t.readying().less(before).ms(), Unit: "ms", Basis: "the mean, on an idle host"})
		t.ratio(report.Figure{Name: "ready_over_hot", Label: "With a ready fork against without, p50"}, 50, timings[len(timings)-1], timings[0])
	}
	return timings, err
}

func (t *trial) againstFloor(ctx context.Context, b *bare) error {
	timings, err := t.besideReady(ctx, subject{name: "floor", take: b.floor})
	if err != nil {
		return err
	}
	ready := report.Figure{Name: "ready_over_floor", Label: "With a ready fork against the floor, p50"}
	hot := report.Figure{Name: "hot_over_floor", Label: "Hot invoke against the floor, p50", AtMost: 1}
	if t.listing.is(smallListing) {
		ready.AtMost, hot.AtMost = 0.3, 0.8
	}
	if len(timings) > 2 {
		t.ratio(ready, 50, timings[2], timings[1])
	}
	t.ratio(hot, 50, timings[0], timings[1])
	t.ratio(report.Figure{
		Name: "hot_over_floor_p99", Label: "Hot invoke against the floor, p99", AtMost: 1.2, Needs: needs(t.Samples, fullSamples, "runs"),
	}, 99, timings[0], timings[1])
	return nil
}

// needs names the size that a target is set for, if a measure falls short of it.
func needs(size, full int, unit string) string {
	if size >= full {
		return ""
	}
	return report.Number(float64(full)) + " " + unit
}

// usageOfRuns is the mean CPU and memory in the records of a few more runs.
func (t *trial) usageOfRuns(ctx context.Context) (mean souk.Usage, err error) {
	n := int64(t.SlowSamples)
	for range n {
		s, err := invoke(ctx, t.client, t.listing, 0)
		if err != nil {
			return mean, err
		}
		record, err := t.client.Audit(ctx, s.run.ID)
		if err != nil {
			return mean, err
		}
		mean.CPUMS += record.Usage.CPUMS
		mean.PeakMemoryBytes += record.Usage.PeakMemoryBytes
	}
	return souk.Usage{CPUMS: mean.CPUMS / n, PeakMemoryBytes: mean.PeakMemoryBytes / n}, nil
}

func (t *trial) weighImage(ctx context.Context) error {
	lease, err := openWhole(ctx, t.private, t.listing)
	if err != nil {
		return err
	}
	var all int64
	for _, file := range lease.Index.Files {
		all += file.StoredBytes()
	}
	base := lease.Index.Files[image.Base].StoredBytes()
	t.figure(report.Figure{Name: report.ImageSize, Label: "The image in a host's cache", Value: mebibytes(all - base), Unit: "MiB", Basis: "without the base"})
	t.figure(report.Figure{Name: report.BaseSize, Label: "The base, which images share", Value: mebibytes(base), Unit: "MiB"})
	return lease.Close()
}

// noSlower allows for the noise between two medians, taken on two snapshots.
const noSlower = 1.05

// egress checks that declaring hosts adds nothing to a start. None is dialled.
func (t *trial) egress(ctx context.Context) error {
	var subjects []subject
	for _, n := range []int{10, 0} {
		hosts := make([]string, n)
		for i := range hosts {
			hosts[i] = fmt.Sprintf("api%d.bench.invalid", i)
		}
		source, err := withManifestKeys(t.listing.source, map[string]any{"egress": map[string]any{"allow": hosts}})
		if err != nil {
			return err
		}
		variant := &listing{label: fmt.Sprint("hosts-", n), bundled: true, source: source}
		if err := t.ensurePublished(ctx, variant); err != nil {
			return err
		}
		subjects = append(subjects, hot(fmt.Sprint(n, "_hosts"), t.client, variant))
	}
	timings, err := t.byTurns(ctx, t.Samples, subjects...)
	if err == nil {
		t.ratio(report.Figure{Name: "ten_hosts_over_none", Label: "Ten declared hosts against none", AtMost: noSlower}, 50, timings[0], timings[1])
	}
	return err
}
