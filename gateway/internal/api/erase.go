package api

import (
	"cmp"
	"errors"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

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
	for i := range beneath {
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
