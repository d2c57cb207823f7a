package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/soukhq/souk/bench/internal/report"
	"github.com/soukhq/souk/internal/plumbing/sleep"
)

// hotPerCold is how many hot invokes are taken beside each slow sample.
const hotPerCold = 3

// coldBoot sets a hot invoke beside a start with no snapshot.
func (t *trial) coldBoot(ctx context.Context) error {
	if !t.hasBaselines() {
		return nil
	}
	return t.withBare(ctx, 1, func(b *bare) error {
		timings, err := t.byTurns(ctx, t.SlowSamples, t.hot(hotPerCold), subject{name: "cold_boot", take: b.boot, cold: true})
		if err != nil {
			return err
		}
		faster := report.Figure{Name: "cold_boot_over_hot", Label: "A cold boot against a hot invoke"}
		if t.listing.is(openaiListing) {
			faster.AtLeast = 100
		} else if t.listing.is(smallListing) {
			faster.AtLeast = 20
		}
		t.ratio(faster, 50, timings[1], timings[0])
		return nil
	})
}

// coldHost sets a hot invoke beside the first on a host whose cache is empty, even of the base.
func (t *trial) coldHost(ctx context.Context) error {
	if t.private == nil {
		return t.firstInvokes(ctx)
	}
	cache := t.private.Images()
	var before, early, whole int64
	timings, err := t.byTurns(ctx, t.SlowSamples, t.hot(hotPerCold), subject{name: "cold_host", cold: true, take: func(ctx context.Context) (sample, error) {
		if err := t.emptyCache(ctx); err != nil {
			return sample{}, err
		}
		before = cache.Stats().FetchedBytes
		s, err := invoke(ctx, t.client, t.listing, 0)
		early = cache.Stats().FetchedBytes - before
		// The hot samples must not share the host with the rest of the download.
		lease, fetchErr := openWhole(ctx, t.private, t.listing)
		if fetchErr != nil {
			return sample{}, errors.Join(err, fetchErr)
		}
		whole = cache.Stats().FetchedBytes - before
		// Nor may one of them be the first to read the new files.
		_, warmErr := invoke(ctx, t.client, t.listing, 0)
		return s, errors.Join(err, warmErr, lease.Close())
	}})
	if err != nil {
		return err
	}
	slower := report.Figure{Name: "cold_host_over_hot", Label: "A cold host's first invoke against a hot one", AtMost: 2}
	if t.listing.is(agentListing) || t.listing.is(openaiListing) {
		slower.AtMost = 1.4
	}
	t.ratio(slower, 50, timings[1], timings[0])
	t.figure(report.Figure{Name: "fetched_before_answer", Label: "Fetched before a cold host answers", Value: mebibytes(early), Unit: "MiB", Basis: "compressed"})
	t.figure(report.Figure{Name: report.FetchedSize, Label: "Fetched in the end", Value: mebibytes(whole), Unit: "MiB", Basis: "compressed, with the base"})
	return nil
}

// emptyCache waits for the last run to let go of its image, which it does after it has answered.
func (t *trial) emptyCache(ctx context.Context) error {
	for start := time.Now(); !t.private.Images().Evict(); {
		if time.Since(start) > time.Minute {
			return errors.New("the cache cannot be emptied: an image is still in use")
		}
		if err := sleep.For(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	t.settle(ctx, patience)
	return nil
}

// firstInvokes is as near as a client can come to a cold host.
func (t *trial) firstInvokes(ctx context.Context) error {
	if t.listing.source == nil {
		t.notef("a gateway's caches cannot be emptied: give the listing's bundle, to time the first invoke of new versions")
		return nil
	}
	t.notef("each is the first invoke of a new version: its host may hold the base and dependencies, or all of it if it also builds")
	timings, err := t.byTurns(ctx, t.SlowSamples, t.hot(hotPerCold), subject{name: "first_invoke", cold: true, take: func(ctx context.Context) (sample, error) {
		fresh := *t.listing
		if _, err := t.deploy(ctx, &fresh, rand.Text()); err != nil {
			return sample{}, err
		}
		return invoke(ctx, t.client, &fresh, 0)
	}})
	if err == nil {
		t.ratio(report.Figure{Name: "first_invoke_over_hot", Label: "A new version's first invoke against a hot one"}, 50, timings[1], timings[0])
	}
	return err
}
