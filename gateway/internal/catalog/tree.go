package catalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// maxCalled bounds the listings that one description looks up.
const maxCalled = 100

// describeTree says which listings a version can have run, and cautions against what they can do together. The account may be empty.
func (c *Catalog) describeTree(ctx context.Context, account string, root *records.Version) (called []souk.CalledListing, caution string, err error) {
	type reached struct {
		*records.Version
		depth int
	}
	versions, seen, cut := []reached{{root, 0}}, map[string]bool{}, ""
	all := []*manifests.Manifest{root.Manifest}
	for i := 0; i < len(versions) && versions[i].depth < run.MaxDepth; i++ {
		for _, listing := range manifests.CalledListings(versions[i].Manifest.Scopes) {
			if seen[listing] {
				continue
			} else if len(called) == maxCalled {
				cut = fmt.Sprintf(" It can call more than the %d listings that are shown, and do what those can.", maxCalled)
				break
			}
			seen[listing] = true
			entry := souk.CalledListing{Listing: listing, CalledBy: versions[i].Listing}
			v, installed, err := c.findCalled(ctx, account, listing)
			if err != nil {
				return nil, "", err
			} else if v != nil {
				entry.Version, entry.Permissions = v.Version, new(v.Manifest.Permissions())
				versions, all = append(versions, reached{v, versions[i].depth + 1}), append(all, v.Manifest)
			}
			entry.NotInstalled = account != "" && !installed
			called = append(called, entry)
		}
	}
	return called, strings.TrimSpace(c.Brokers.caution(all) + cut), nil
}

// findCalled returns no version if the account could not even install one.
func (c *Catalog) findCalled(ctx context.Context, account, listing string) (v *records.Version, installed bool, err error) {
	if v, _, err = c.Resolve(ctx, account, listing, ""); souk.ErrorCode(err) == "" {
		return v, true, err
	}
	if v, err = c.Find(ctx, account, listing, ""); souk.ErrorCode(err) != "" {
		return nil, false, nil
	}
	return v, false, err
}
