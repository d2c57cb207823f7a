package records

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/content"
)

// A run's metadata is a sealed piece. To find runs by it, run_tags has a keyed hash of each pair, under a key for each tenant.
const kindMetadata = "metadata"

func tagKeyName(tenant string) SealedName { return SealedName{Kind: "metadata-key", Name: tenant} }

// tagsOf returns ErrNotFound for a tenant that has never given metadata.
func (c Contents) tagsOf(ctx context.Context, q querier, tenant string, metadata map[string]string) (tags []string, err error) {
	sealed, err := findSealed(ctx, q, tagKeyName(tenant))
	if err != nil {
		return nil, err
	}
	key, err := c.open(sealed.SealedName, sealed.Data)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(metadata)) {
		sum, err := content.Key(key).Fingerprint(fmt.Appendf(nil, "%q %q", name, metadata[name]))
		if err != nil {
			return nil, err
		}
		tags = append(tags, hex.EncodeToString(sum[:16]))
	}
	return tags, nil
}

// newTags is tagsOf for any tenant.
func (c Contents) newTags(ctx context.Context, tx transaction, tenant string, metadata map[string]string) ([]string, error) {
	if tags, err := c.tagsOf(ctx, tx, tenant, metadata); !errors.Is(err, ErrNotFound) {
		return tags, err
	}
	if err := c.addSealed(ctx, tx, tagKeyName(tenant), content.NewKey()); err != nil {
		return nil, err
	}
	return c.tagsOf(ctx, tx, tenant, metadata)
}

func (c Contents) addTags(ctx context.Context, tx transaction, r *Run) error {
	if len(r.Metadata) == 0 {
		return nil
	}
	tags, err := c.newTags(ctx, tx, r.Tenant, r.Metadata)
	if err != nil {
		return err
	}
	return insertRows(ctx, tx, `INSERT INTO run_tags (tag, run)`, "", tags, func(tag string) []any { return []any{tag, r.ID} })
}

// withTags readies a filter for its query.
func (c Contents) withTags(ctx context.Context, f RunFilter) (_ RunFilter, err error) {
	if len(f.Metadata) == 0 {
		return f, nil
	}
	if f.tags, err = c.tagsOf(ctx, c.reader, f.Tenant, f.Metadata); errors.Is(err, ErrNotFound) {
		f.tags, err = []string{"none"}, nil
	}
	return f, err
}

// label gives runs that were read their metadata.
func (c Contents) label(ctx context.Context, runs []Run) error {
	labelled := map[string]*Run{}
	for i, r := range runs {
		if r.Terms.Metadata && r.Metadata == nil {
			labelled[r.ID] = &runs[i]
		}
	}
	if len(labelled) == 0 {
		return nil
	}
	var where conditions
	where.add("c.kind =", kindMetadata)
	where.in("c.run", slices.Collect(maps.Keys(labelled)))
	pieces, err := c.load(ctx, c.reader, strings.Join(where.terms, " AND "), where.args...)
	for i := 0; i < len(pieces) && err == nil; i++ {
		err = c.decode(ctx, pieces[i], &labelled[pieces[i].run].Metadata)
	}
	return err
}
