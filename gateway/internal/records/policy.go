package records

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Policies is what each tenant wants held for approval, and what it vouches for. It needs Unlock.
type Policies struct{ *database }

// A tenant has at most one sealed value of each kind: a run.Policy, and a sorted list. The name is the format's version.
const (
	kindPolicy   = "policy"
	kindVouched  = "vouched"
	policyFormat = "1"
)

// Two kinds of a run's pieces: its invoke's own list, and one run.Deed for each call that has an effect.
const (
	kindVouch = "vouch"
	kindDeed  = "deed"
)

// Limits on a tenant's list, which goes to the host with each of its runs.
const (
	MaxVouched      = 5000
	MaxVouchedBytes = 256 << 10
)

// ErrVouchedFull refuses a change that would take a tenant's list past its limits.
var ErrVouchedFull = errors.New("the list of vouched values is limited to 5000, and to 256 KiB")

func (c Contents) openJSON(kind, tenant string, sealed []byte, into any) error {
	if sealed == nil {
		return nil
	}
	plain, err := c.open(SealedName{kind, tenant, policyFormat}, sealed)
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, into)
}

func (c Contents) readJSON(ctx context.Context, q querier, kind, owner string, into any) error {
	sealed, err := findSealed(ctx, q, SealedName{kind, owner, policyFormat})
	if err != nil {
		return err
	}
	return c.openJSON(kind, owner, sealed.Data, into)
}

func (c Contents) replaceJSON(ctx context.Context, tx transaction, kind, tenant string, value any) error {
	name := SealedName{kind, tenant, policyFormat}
	plain, err := json.Marshal(value)
	if err := cmp.Or(err, deleteSealed(ctx, tx, name)); err != nil {
		return err
	}
	return c.addSealed(ctx, tx, name, plain)
}

func (c Contents) oversight(ctx context.Context, q querier, tenant, listing string) (o run.Oversight, err error) {
	var (
		mode            sql.NullString
		policy, vouched []byte
	)
	const sealed = `(SELECT data FROM sealed WHERE owner = $1 AND name = '` + policyFormat + `' AND kind = `
	_, err = one(ctx, q, func(*struct{}) []any { return []any{&mode, &policy, &vouched} }, `SELECT (SELECT mode FROM approval_modes WHERE tenant = $1 AND listing = $2), `+
		sealed+`'`+kindPolicy+`'), `+sealed+`'`+kindVouched+`')`, tenant, listing)
	o.Approval = cmp.Or(run.ApprovalMode(mode.String), run.ApproveUnvouched)
	return o, cmp.Or(err, c.openJSON(kindPolicy, tenant, policy, &o.Policy), c.openJSON(kindVouched, tenant, vouched, &o.Vouched))
}

// Oversight is how a tenant wants a listing's calls judged, as of now. Without a listing, its Approval is the default.
func (s Policies) Oversight(ctx context.Context, tenant, listing string) (run.Oversight, error) {
	return s.Content.oversight(ctx, s.lookups, tenant, listing)
}

// Set replaces a tenant's policy.
func (s Policies) Set(ctx context.Context, by Actor, policy run.Policy) error {
	return s.writeLocked(ctx, "sealed "+by.Account, func(tx transaction) error {
		if err := s.Content.replaceJSON(ctx, tx, kindPolicy, by.Account, policy); err != nil {
			return err
		}
		return tx.act(ctx, by, "policy.set", by.Account, map[string]string{"rules": strconv.Itoa(len(policy.Rules))})
	})
}

// Vouched returns the list of a tenant, or of the user with this id.
func (s Policies) Vouched(ctx context.Context, owner string) ([]string, error) {
	return s.Content.vouched(ctx, s.lookups, owner)
}

func (c Contents) vouched(ctx context.Context, q querier, owner string) (list []string, err error) {
	if err = c.readJSON(ctx, q, kindVouched, owner, &list); errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return list, err
}

// Vouch changes a tenant's list, or that of one of its users, and returns it.
func (s Policies) Vouch(ctx context.Context, by Actor, user string, add, remove []string) (list []string, err error) {
	err = s.write(ctx, func(tx transaction) error {
		list, err = s.Content.changeVouched(ctx, tx, by, user, add, remove)
		return err
	})
	return list, err
}

func (c Contents) changeVouched(ctx context.Context, tx transaction, by Actor, user string, add, remove []string) ([]string, error) {
	owner := cmp.Or(user, by.Account)
	if err := tx.lockOwner(ctx, owner); err != nil {
		return nil, err
	}
	before, err := c.vouched(ctx, tx, owner)
	if err != nil {
		return nil, err
	}
	remove = slices.Sorted(slices.Values(remove))
	list := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(append(before, add...)))), func(value string) bool {
		_, removed := slices.BinarySearch(remove, value)
		return removed
	})
	size := 0
	for _, value := range list {
		size += len(value)
	}
	if len(list) > MaxVouched || size > MaxVouchedBytes {
		return nil, ErrVouchedFull
	}
	if err := c.replaceJSON(ctx, tx, kindVouched, owner, list); err != nil {
		return nil, err
	}
	// The values are the tenant's content, and the log is for good.
	return list, tx.act(ctx, by, "vouch.change", by.Account, map[string]string{"added": strconv.Itoa(len(add)), "removed": strconv.Itoa(len(remove))})
}

func setApprovalMode(ctx context.Context, tx transaction, tenant, listing string, mode run.ApprovalMode) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO approval_modes (tenant, listing, mode) VALUES ($1, $2, $3)
		ON CONFLICT (tenant, listing) DO UPDATE SET mode = $3`, tenant, listing, string(mode))
	return err
}

// addDeeds drafts the deeds among a host's events. They come sealed under the recording's key, which a clean run does not keep.
func (d *draft) addDeeds(ctx context.Context, id string, events []wire.Event, pieces [][]piece) {
	var key wire.RecordingKey
	for i, event := range events {
		if event.Call == nil || event.Call.Deed == nil || d.err != nil {
			continue
		}
		if key == nil {
			sealed, err := findSealed(ctx, d.lookups, RecordingKeyName(id))
			if errors.Is(err, ErrNotFound) {
				return // The run has ended.
			} else if d.err = err; err == nil {
				key, d.err = d.open(sealed.SealedName, sealed.Data)
			}
		}
		if deed, err := key.Open(event.Call.Deed); err == nil {
			d.add(ctx, piece{kind: kindDeed, seq: event.Seq}, "", deed)
			pieces[i] = append(pieces[i], d.pieces[len(d.pieces)-1:]...)
		}
	}
}

// Deeds returns the calls that a run sent to tools and connections. Those with no effect, or whose input was erased, have no arguments.
func (s Policies) Deeds(ctx context.Context, id string) (deeds []run.Deed, err error) {
	events, err := auditEvents(ctx, s.reader, id)
	if err != nil {
		return nil, err
	}
	pieces, err := s.Content.load(ctx, s.reader, `c.run = $1 AND c.kind = $2`, id, kindDeed)
	for _, event := range events {
		call := event.Call
		if err != nil || call == nil || call.Decision != run.Allow || call.Kind != run.ToolCall && call.Kind != run.ConnectionCall {
			continue
		}
		deed := run.Deed{Tool: call.Tool, Scopes: []string{call.Scope}, Method: call.Method, Path: call.Path}
		if i, found := slices.BinarySearchFunc(pieces, event.Seq, func(p piece, seq int64) int { return cmp.Compare(p.seq, seq) }); found {
			err = s.Content.decode(ctx, pieces[i], &deed)
		}
		deeds = append(deeds, deed)
	}
	return deeds, err
}

// Mode is the Approval of Oversight.
func (s Policies) Mode(ctx context.Context, tenant, listing string) (run.ApprovalMode, error) {
	mode, err := oneValue[string](ctx, s.reader, `SELECT COALESCE(MAX(mode), $3) FROM approval_modes WHERE tenant = $1 AND listing = $2`,
		tenant, listing, string(run.ApproveUnvouched))
	return run.ApprovalMode(mode), err
}

// ForRun adds to a tenant's Oversight what the run's user and its invoke vouch for.
func (s Policies) ForRun(ctx context.Context, r *Run) (run.Oversight, error) {
	o, err := s.Oversight(ctx, r.Tenant, r.Listing)
	if err == nil && r.UserID != "" {
		var own []string
		own, err = s.Vouched(ctx, r.UserID)
		o.Vouched = append(o.Vouched, own...)
	}
	if o.IgnoreInput = r.Terms.Vouches; err != nil || !r.Terms.Vouches {
		return o, err
	}
	var given []string
	_, data, err := s.Content.value(ctx, s.reader, r.ID, kindVouch, 0)
	if err == nil {
		err = json.Unmarshal(data, &given)
	}
	o.Vouched = append(o.Vouched, given...)
	return o, err
}
