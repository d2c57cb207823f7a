package records

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/wire"
)

// Machines is the objects of suspended machines, which their hosts seal. Each object is kept, and counts against its
// tenant's storage, while a holder has a row for it. A holder is a run or a session, named by its id.
// The objects lie among runs' content, and are swept, collected and backed up with it.
type Machines struct{ *database }

// ErrMachineMissing is wrapped by the error for an object that a machine needs, and that is not there for it.
var ErrMachineMissing = errors.New("the suspended machine lacks an object")

type machineObject struct {
	name, tenant, object string
	size                 int64
}

const machineObjectColumns = `name, tenant, object, size`

func machineObjectFields(o *machineObject) []any {
	return []any{&o.name, &o.tenant, &o.object, &o.size}
}

// machineHolders are those whose objects the run's host may read, and build on.
func (r *Run) machineHolders() []string { return []string{r.ID, r.sessionID()} }

// Put stores an object for a run's live attempt. Putting it again changes nothing.
func (s Machines) Put(ctx context.Context, host string, put wire.MachineObject) (err error) {
	r, err := liveRun(findRun(ctx, s.reader, put.Run))(host, put.Epoch)
	if err != nil {
		return err
	}
	if _, err := s.find(ctx, r, put.Name); !errors.Is(err, ErrNotFound) {
		return err
	}
	if limit := s.Holdings.TenantBytes; limit > 0 {
		stored, err := storedBytes(ctx, s.reader, r.Tenant)
		if err != nil {
			return err
		} else if stored >= limit {
			return tenantFull(r.Tenant, limit)
		}
	}
	// With the attempt in its key, no host can write over another's object, or one that is about to be deleted.
	id := sha256.Sum256(fmt.Append(nil, r.ID, " ", r.Epoch, " ", put.Name))
	o := machineObject{put.Name, r.Tenant, fmt.Sprintf("%s/%x/%x", content.Dir, id[:1], id[1:]), int64(len(put.Data))}
	if err := blob.PutBytes(ctx, s.blobs, o.object, put.Data); err != nil {
		return fmt.Errorf("%w: %w", content.ErrStore, err)
	}
	err = s.write(ctx, func(tx transaction) error {
		r, err := liveRun(lockRun(ctx, tx, put.Run))(host, put.Epoch)
		if err == nil && !r.Outcome.HoldsMachine {
			r.Outcome.HoldsMachine = true
			err = saveRun(ctx, tx, r)
		}
		if err != nil {
			return err
		}
		return addMachineObjects(ctx, tx, r.ID, []machineObject{o})
	})
	if errors.Is(err, ErrNotYours) { // After any other error the host asks again, and may be writing the same key by now.
		s.Content.Release(ctx, []string{o.object}, err)
	}
	return err
}

// Get reads an object for a run's live attempt.
func (s Machines) Get(ctx context.Context, host string, get wire.MachineObject) ([]byte, error) {
	r, err := liveRun(findRun(ctx, s.reader, get.Run))(host, get.Epoch)
	if err != nil {
		return nil, err
	}
	return s.Read(ctx, r, get.Name)
}

// LeftMachine reports whether the run is a suspicious one that ended while it was suspended. It then holds
// its machine for as long as its evidence awaits one.
func (r *Run) LeftMachine() bool {
	return r.Status.Done() && r.Outcome.Suspicious && r.Outcome.Suspension != nil && r.Host == ""
}

// Left returns the sizes of the objects that such a run holds, by name.
func (s Machines) Left(ctx context.Context, r *Run) (map[string]int64, error) {
	objects, err := machineObjectsOf(ctx, s.reader, r.ID)
	sizes := map[string]int64{}
	for _, o := range objects {
		sizes[o.name] = o.size
	}
	return sizes, err
}

// Read reads an object of a run's.
func (s Machines) Read(ctx context.Context, r *Run, name string) (data []byte, err error) {
	o, err := s.find(ctx, r, name)
	if err == nil {
		data, err = blob.GetBytes(ctx, s.blobs, o.object, wire.MaxMachineObjectBytes)
	}
	if errors.Is(err, ErrNotFound) || errors.Is(err, blob.ErrNotFound) || errors.Is(err, blob.ErrTooLarge) {
		return nil, fmt.Errorf("%w: %s", ErrMachineMissing, name)
	}
	return data, err
}

func (s Machines) find(ctx context.Context, r *Run, name string) (*machineObject, error) {
	var c conditions
	c.in("holder", r.machineHolders())
	c.terms = append(c.terms, "name = "+c.bind(name))
	return one(ctx, s.reader, machineObjectFields, `SELECT `+machineObjectColumns+` FROM machine_objects`+c.where(), c.args...)
}

// liveRun takes the result of looking for a run, and gives ErrNotYours unless the run is live in an attempt.
func liveRun(r *Run, err error) func(host string, epoch int64) (*Run, error) {
	return func(host string, epoch int64) (*Run, error) {
		if errors.Is(err, ErrNotFound) || err == nil && !r.Live(host, epoch) {
			return nil, ErrNotYours
		}
		return r, err
	}
}

func machineObjectsOf(ctx context.Context, q querier, holder string) ([]machineObject, error) {
	return all(ctx, q, machineObjectFields, `SELECT `+machineObjectColumns+` FROM machine_objects WHERE holder = $1`, holder)
}

// holdMachine has a holder keep exactly the named objects, which it has already or takes from other holders. If any is
// not there, it changes nothing and returns ErrMachineMissing. Here and below, the caller has the holders locked.
func holdMachine(ctx context.Context, tx transaction, holder string, names []string, from ...string) error {
	held, err := machineObjectsOf(ctx, tx, holder)
	if err != nil {
		return err
	}
	lacking := map[string]bool{}
	for _, name := range names {
		lacking[name] = true
	}
	take := func(o machineObject) (wanted bool) {
		defer delete(lacking, o.name)
		return lacking[o.name]
	}
	unwanted := slices.DeleteFunc(held, take)
	var taken []machineObject
	for i := 0; i < len(from) && len(lacking) > 0; i++ {
		offered, err := machineObjectsOf(ctx, tx, from[i])
		if err != nil {
			return err
		}
		taken = append(taken, slices.DeleteFunc(offered, func(o machineObject) bool { return !take(o) })...)
	}
	if len(lacking) > 0 {
		return fmt.Errorf("%w: %.128q", ErrMachineMissing, slices.Min(slices.Collect(maps.Keys(lacking))))
	}
	if err := addMachineObjects(ctx, tx, holder, taken); err != nil {
		return err
	}
	return dropMachineObjects(ctx, tx, holder, unwanted)
}

// dropMachine lets go of all of a holder's objects. Those that no other has are then for Sweep.
func dropMachine(ctx context.Context, tx transaction, holder string) error {
	return holdMachine(ctx, tx, holder, nil)
}

func addMachineObjects(ctx context.Context, tx transaction, holder string, objects []machineObject) error {
	var bytes int64
	for _, o := range objects {
		added, err := exec(ctx, tx, `INSERT INTO machine_objects (holder, `+machineObjectColumns+`) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			holder, o.name, o.tenant, o.object, o.size)
		if err != nil {
			return err
		}
		bytes += added * o.size
	}
	if bytes > 0 {
		tx.tallies.countBytes(objects[0].tenant, bytes)
	}
	return nil
}

// dropMachineObjects counts only what it deletes. Filing a run's evidence and erasing its record share no lock, and both drop its machine.
func dropMachineObjects(ctx context.Context, tx transaction, holder string, objects []machineObject) error {
	if len(objects) == 0 {
		return nil
	}
	among, names := oneOf(tx.postgres, Each(objects, func(o machineObject) string { return o.name }))
	sizes, err := all(ctx, tx, scalar[int64], `DELETE FROM machine_objects WHERE name`+among+` AND holder = $2 RETURNING size`, names, holder)
	if err != nil {
		return err
	}
	for _, size := range sizes {
		tx.tallies.countBytes(objects[0].tenant, -size)
	}
	return discard(ctx, tx, Each(objects, func(o machineObject) string { return o.object }))
}
