package api

import (
	"slices"
	"strings"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/reach/broker/inference"
	souk "github.com/soukhq/souk/sdk/go"
)

// offeringRoutes say what the brokers offer, and what they refuse.
type offeringRoutes struct {
	catalog *catalog.Catalog
	fields  records.Fields
}

func (h offeringRoutes) routes() []route {
	readers := []souk.Role{souk.RolePublisher, souk.RoleTenant, souk.RoleOperator}
	allow := does(h.allowField).noting("Every broker follows within a few seconds. A field with a `hazard` is refused.")
	return []route{
		{"GET /v1/scopes", readers, gives(h.listScopes), "listScopes", "List the scopes that a listing can declare"},
		{"GET /v1/model-fields", operator, gives(h.listFields), "listModelFields", "List the fields of model requests that were refused, and those allowed"},
		{"PUT /v1/model-fields/:provider/:field", operator, allow, "allowModelField", "Pass a field on to a model provider"},
		{"DELETE /v1/model-fields/:provider/:field", operator, does(h.refuseField), "refuseModelField", "Refuse a field again"},
	}
}

func (h offeringRoutes) listScopes(*call) (souk.Page[souk.Scope], error) {
	return souk.Page[souk.Scope]{Items: h.catalog.Brokers.Scopes()}, nil
}

func (h offeringRoutes) listFields(c *call) (souk.Page[souk.ModelField], error) {
	fields, err := h.fields.List(c.ctx)
	return souk.Page[souk.ModelField]{Items: records.Each(fields, func(f souk.ModelField) souk.ModelField {
		if hazard := inference.Allowable(f.Field); hazard != nil {
			f.Hazard = hazard.Error()
		}
		return f
	})}, err
}

func (h offeringRoutes) allowField(c *call) error {
	provider, field := c.Param("provider"), c.Param("field")
	if hazard := inference.Allowable(field); hazard != nil {
		return invalid("%.100q cannot be allowed here: %v", field, hazard)
	}
	var providers []string
	if offering := h.catalog.Brokers.Offering(); offering != nil {
		providers = slices.Compact(slices.Sorted(slices.Values(offering.Providers)))
	}
	if !slices.Contains(providers, provider) {
		return problem.New(souk.CodeNotFound, "no live invoker has the model provider %.128q: they have [%s]", provider, strings.Join(providers, ", "))
	}
	return h.fields.Allow(c.ctx, c.who.actor(), provider, field)
}

func (h offeringRoutes) refuseField(c *call) error {
	err := h.fields.Refuse(c.ctx, c.who.actor(), c.Param("provider"), c.Param("field"))
	return orNotFound(err, "%.100q is not allowed for %.128q here; it may be under extra_fields in the configuration", c.Param("field"), c.Param("provider"))
}
