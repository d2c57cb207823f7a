package broker

import (
	"errors"
	"slices"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
)

// AllowFields replaces the fields that the operator has allowed besides the configuration's extra_fields.
func (b *Broker) AllowFields(fields run.ModelFields) { b.allowed.Store(&fields) }

// check refuses what is not plain inference, and puts the names of the fields that it refuses on record.
func (c *modelCall) check(request *inference.Request) *refusal {
	p := c.provider
	grant := inference.Grant{Fields: p.ExtraFields, Search: c.maySearch()}
	if allowed := c.session.broker.allowed.Load(); allowed != nil {
		grant.Fields = slices.Concat(grant.Fields, (*allowed)[p.name])
	}
	err := request.Check(grant)
	unknown, named := errors.AsType[*inference.FieldsError](err)
	switch {
	case err == nil:
		return nil
	case !named:
		return refuse(ReasonFeatureNotAllowed, "%v", err)
	}
	for _, field := range unknown.Fields {
		c.call.RefusedFields = append(c.call.RefusedFields, clip(field, maxRecordedTag))
	}
	if request.MaxSearches > 0 && !grant.Search {
		return c.searchRefused()
	}
	if i := slices.IndexFunc(unknown.Fields, func(field string) bool { return inference.Allowable(field) == nil }); i >= 0 {
		return refuse(ReasonFeatureNotAllowed, "%v. The operator can allow it with: souk fields allow %s %s", err, p.name, unknown.Fields[i])
	}
	return refuse(ReasonFeatureNotAllowed, "%v", err)
}
