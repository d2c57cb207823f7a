package api

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	souk "github.com/soukhq/souk/sdk/go"
)

// stopWait is how long an erasure waits for the hosts of the runs beneath.
const stopWait = 20 * time.Second

func (h runRoutes) eraseRun(c *call) (souk.Run, error) {
	found, err := h.visibleRun(c)
	if err != nil {
		return souk.Run{}, err
	}
	// A run that waits would keep its tenant's data in its machine for as long as it pleased.
	if found.Waits() {
		if _, err := h.cancelRun(c); err != nil {
			return souk.Run{}, err
		}
	}
	run, err := h.erase(c, found)
	if err != nil {
		return souk.Run{}, err
	}
	// Its children were given their input out of its content.
	beneath, err := records.Trees(h.runs).Beneath(c.ctx, found)
	patience, cancel := context.WithTimeout(c.ctx, stopWait)
	defer cancel()
	for i := range beneath {
		// Any that is at work has been told to stop. If it is slow to, that is the error.
		_ = h.follower.Hub.Until(patience, beneath[i].ID, watch.TheEnd, func() (bool, error) {
			latest, err := h.runs.Get(c.ctx, beneath[i].ID)
			return err == nil && latest.Status.Done(), err
		})
		_, failure := h.erase(c, &beneath[i])
		err = cmp.Or(err, failure)
	}
	return run, err
}

func (h runRoutes) erase(c *call, found *records.Run) (souk.Run, error) {
	run, err := h.content.Erase(c.ctx, c.who.actor(), c.who.has(souk.RoleOperator), found.ID)
	switch {
	case errors.Is(err, records.ErrUnfinished):
		return souk.Run{}, problem.New(souk.CodeNotFinished, "%s has not ended: cancel it or wait for it, and then erase it", found.ID)
	case errors.Is(err, records.ErrOwnEvidence), errors.Is(err, records.ErrInspected):
		return souk.Run{}, problem.New(souk.CodeWrongState, "%s is not erased, because %v: until its evidence expires, only an operator can erase it", found.ID, err)
	case errors.As(err, new(*records.RememberedError)):
		return souk.Run{}, problem.Advise(problem.New(souk.CodeWrongState, "%s is not erased, because %v", found.ID, err),
			"delete them first with `souk session delete %s NAME`", found.Listing)
	case err != nil:
		return souk.Run{}, err
	}
	if err := h.forensics.DeleteErased(c.ctx, run); err != nil {
		c.log.Warn("erased objects, whose keys are gone, stay in the store until the next sweep", "run", run.ID, "error", err)
	}
	return public.Run(run), nil
}
