package runs

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// A session's turns are ordinary runs, of which only the first in line is ever offered to a host.

var sessionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:@+=-]{0,127}$`)

// CheckSessionName refuses a name that a path or a shell would need escaped.
func CheckSessionName(name string) error {
	if !sessionName.MatchString(name) {
		return problem.New(souk.CodeInvalidRequest, "%.200q is not a session's name: use 1 to 128 letters, digits and _.:@+=-, beginning with a letter or a digit", name)
	}
	return nil
}

// resolve is Catalog.Resolve, but keeps a turn to its session's version. If that is gone, it notes so in the request.
func (a *Admission) resolve(ctx context.Context, request *Request) (*records.Version, *records.Install, error) {
	request.leavesVersion = ""
	if request.Session != "" {
		course, err := a.Dispatcher.Sessions.Course(ctx, records.SessionName{Tenant: request.Tenant, Listing: request.Listing, User: request.UserID, Name: request.Session})
		if err != nil {
			return nil, nil, err
		}
		if version, install, err := a.keepTo(ctx, request, course); version != nil || err != nil {
			return version, install, err
		}
		request.leavesVersion = course.Version
	}
	return a.Catalog.Resolve(ctx, request.Tenant, request.Listing, request.Version)
}

// keepTo returns no version if the session has none that it can keep to.
func (a *Admission) keepTo(ctx context.Context, request *Request, course records.Course) (*records.Version, *records.Install, error) {
	if course.Version == "" {
		return nil, nil, nil
	}
	version, install, err := a.Catalog.Resolve(ctx, request.Tenant, request.Listing, course.Version)
	switch code := souk.ErrorCode(err); {
	case code == souk.CodeConsentRequired, code == souk.CodeNotFound, err == nil && (version.Revoked || version.Purged):
		return nil, nil, nil
	case err != nil:
		return nil, nil, err
	}
	if course.Snapshot != "" {
		snapshots, err := a.Dispatcher.Versions.Snapshots(ctx, version)
		if err != nil || len(a.Dispatcher.ofMachine(snapshots, course.Snapshot)) == 0 {
			return nil, nil, err
		}
	}
	if request.Version != "" && request.Version != version.Version {
		return nil, nil, problem.New(souk.CodeWrongState, "the session %s keeps to %s: leave the version out, or use another session", request.Session, version)
	}
	return version, install, nil
}

// ofMachine returns the snapshot that a session's machine differs from, unless its kind of host is gone.
func (d *Dispatcher) ofMachine(snapshots []records.Snapshot, digest string) []records.Snapshot {
	return slices.DeleteFunc(slices.Clone(snapshots), func(s records.Snapshot) bool {
		return s.Digest != digest || d.Fleet.Lacks(s.Needs, d.KindPatience)
	})
}

// placeTurn is Fleet.Place for a turn. It waits its place in line, and for a host that can resume its session's machine.
func (d *Dispatcher) placeTurn(ctx context.Context, r *records.Run, offer wire.Offer, snapshots []records.Snapshot, mode placement.Mode) (o offered, err error) {
	switch offer.Turn, err = d.Sessions.Offer(ctx, r); {
	case errors.Is(err, records.ErrBehind):
		return offered{waits: true}, nil
	case errors.Is(err, records.ErrNotFound):
		return offered{Result: placement.Result{Outcome: placement.NoHost, Reason: records.SessionDeleted}, hopeless: true}, nil
	case err != nil:
		return offered{}, err
	}
	own := d.ofMachine(snapshots, offer.Turn.Snapshot)
	if len(own) == 0 {
		return offered{Result: d.Fleet.Place(ctx, offer, snapshots, mode)}, nil
	}
	o.Result = d.Fleet.Place(ctx, offer, own, mode)
	o.Wanted, o.waits = nil, o.Outcome == placement.Incompatible
	return o, nil
}

// offerNextTurn follows the end of a turn. It is brief, since a host may await its answer: the sweeper mends what it leaves.
func (d *Dispatcher) offerNextTurn(ctx context.Context, ended *records.Run) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	next, err := d.Sessions.NextTurn(ctx, ended.Terms.Turn.Session)
	if err != nil || next.Status != run.Queued || next.Revocation != "" || len(d.Fleet.Holders(next.ID)) > 0 {
		return
	}
	if version, err := d.Versions.Get(ctx, next.Listing, next.Version); err == nil {
		_, _ = d.place(ctx, next, version, placement.InTurn)
	}
}

// DeleteSession destroys a session, and cancels its turns.
func (s *Stopper) DeleteSession(ctx context.Context, sessions records.Sessions, by records.Actor, name records.SessionName) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), submitTimeout)
	defer cancel()
	turns, err := sessions.Delete(ctx, by, name)
	for _, id := range turns {
		if failure := s.Cancel(ctx, id); !errors.Is(failure, records.ErrNotFound) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
