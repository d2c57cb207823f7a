package records

import (
	"context"
	"slices"

	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// Offer is the run as a host is given it: its version's manifest, with the hosts that its settings name.
// A large input is left for the host to fetch when the run starts, so that no queue holds it.
func (c Contents) Offer(ctx context.Context, r *Run, version *Version) (offer wire.Offer, err error) {
	pieces := r.added
	if pieces == nil {
		if pieces, err = c.load(ctx, c.reader, `c.run = $1 AND c.kind IN ($2, $3)`, r.ID, kindInput, kindSettings); err != nil {
			return offer, err
		}
	}
	if !slices.ContainsFunc(pieces, func(p piece) bool { return p.kind == kindInput }) {
		return offer, ErrNotFound
	}
	offer = wire.Offer{Identity: r.Identity, Epoch: r.Epoch, FileParts: r.Terms.FileParts}
	if s := r.Outcome.Suspension; s != nil && !r.Status.Done() {
		offer.Machine, offer.Resumes, offer.FileParts = &s.Machine, true, 0
	}
	for _, p := range pieces {
		switch {
		case p.kind == kindSettings:
			err = c.decode(ctx, p, &offer.Settings)
		case p.kind != kindInput, offer.Resumes:
		case p.Object != "":
			offer.FileParts++
		default:
			offer.Input, err = p.Read(ctx, c.blobs)
		}
		if err != nil {
			return offer, err
		}
	}
	manifest := *version.Manifest
	if offer.OutputSchema, offer.Hurried = version.OutputSchema, r.Terms.Hurried; offer.Hurried {
		manifest.Limits.Timeout = manifests.Duration(r.Terms.Timeout)
	}
	offer.Manifest, err = manifest.WithSettings(offer.Settings)
	return offer, err
}
