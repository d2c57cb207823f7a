package runs

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/plumbing/sleep"
)

const (
	// erasePatience is how long a deletion waits for its user's runs to be erased.
	erasePatience = 5 * time.Second
	// afterStopping is when to look again at a run that is being stopped.
	afterStopping = 100 * time.Millisecond
)

// UserEraser deletes end users, and sees their runs stopped and erased, whatever crashes meanwhile.
type UserEraser struct {
	Users   records.Users
	Stopper *Stopper
}

// Delete deletes a user, and counts the runs that it leaves for Sweep.
func (e *UserEraser) Delete(ctx context.Context, by records.Actor, id string) (left int64, err error) {
	if err := e.Users.Delete(ctx, by, id); err != nil {
		return 0, err
	}
	patience, cancel := context.WithTimeout(ctx, erasePatience)
	defer cancel()
	for {
		// Sweep meets any error again, and reports it.
		stopping, err := e.erase(patience, records.DeletedUser{ID: id, By: by})
		if err != nil || !stopping || sleep.For(patience, afterStopping) != nil {
			return e.Users.RunsLeft(ctx, id)
		}
	}
}

// Sweep goes on with the deletions that are unfinished. Every gateway may do it at once.
func (e *UserEraser) Sweep(ctx context.Context) error {
	due, err := e.Users.ToErase(ctx)
	for _, u := range due {
		_, failure := e.erase(ctx, u)
		err = errors.Join(err, failure)
	}
	return err
}

// erase reports whether some of the user's runs have yet to stop.
func (e *UserEraser) erase(ctx context.Context, u records.DeletedUser) (stopping bool, err error) {
	if err := e.Users.EachRun(ctx, u.ID, true, func(id string) error { return e.Stopper.Cancel(ctx, id) }); err != nil {
		return false, err
	}
	err = e.Users.EachRun(ctx, u.ID, false, func(id string) error {
		if err := e.Users.EraseRun(ctx, u, id); !errors.Is(err, records.ErrUnfinished) {
			return err
		}
		stopping = true
		return nil
	})
	if err != nil {
		return false, err
	}
	return stopping, e.Users.Forget(ctx, u.ID, afterStopping)
}
