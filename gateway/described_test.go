package gateway_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/soukhq/souk/gateway/internal/api"
)

// This file holds every answer that a test of this package gets from the API to the OpenAPI description.

type describedOperation struct {
	Parameters []struct{ Name, In string }
	Responses  map[string]struct {
		Content map[string]struct {
			Schema struct {
				Ref string `json:"$ref"`
			}
		}
	}
}

type description struct {
	// Paths holds the operations by path, and then by method in lower case.
	Paths      map[string]map[string]describedOperation
	Components struct{ Schemas map[string]any }

	routes  *http.ServeMux
	schemas map[string]*jsonschema.Schema
}

var described = sync.OnceValue(func() *description {
	d := &description{routes: http.NewServeMux(), schemas: map[string]*jsonschema.Schema{}}
	check(json.Unmarshal(must(api.Description()), d))
	for path := range d.Paths {
		d.routes.Handle(strings.Replace(path, "/artifacts/{name}", "/artifacts/{name...}", 1), http.NotFoundHandler())
	}
	// Clients must allow for new fields. The gateway must send none that is not described.
	for _, schema := range d.Components.Schemas {
		schema.(map[string]any)["additionalProperties"] = false
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	check(compiler.AddResource("souk:///api", map[string]any{"components": map[string]any{"schemas": d.Components.Schemas}}))
	for name := range d.Components.Schemas {
		d.schemas["#/components/schemas/"+name] = must(compiler.Compile("souk:///api#/components/schemas/" + name))
	}
	return d
})

// conforming is a transport that fails its test on an answer that the description does not allow.
type conforming struct {
	t *testing.T
}

func (n *node) checked() *http.Client { return &http.Client{Transport: conforming{n.t}} }

func (c conforming) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := toGateways.RoundTrip(request)
	if err != nil || response.Header.Get("Content-Type") == "text/event-stream" {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	if err := described().allows(request, response, body); err != nil {
		c.t.Errorf("%s %.200s gave %d, against gateway/internal/openapi: %.2000v", request.Method, request.URL.Path, response.StatusCode, err)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

func (d *description) allows(request *http.Request, response *http.Response, body []byte) error {
	_, pattern := d.routes.Handler(request)
	operation, known := d.Paths[strings.Replace(pattern, "...", "", 1)][strings.ToLower(request.Method)]
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if response.StatusCode >= http.StatusBadRequest && pattern != "/mcp" {
		if mediaType != "application/problem+json" {
			return fmt.Errorf("a refusal is %s", mediaType)
		}
		return d.validate("#/components/schemas/Problem", body)
	}
	if !known || response.StatusCode >= http.StatusBadRequest {
		return nil
	}
	// A list refuses what it does not know, so what it accepts must be described.
	takes := func(name string) bool {
		return slices.Contains(operation.Parameters, struct{ Name, In string }{name, "query"})
	}
	for name := range request.URL.Query() {
		if takes("limit") && !takes(name) {
			return fmt.Errorf("it took the parameter %s", name)
		}
	}
	answer, known := operation.Responses[strconv.Itoa(response.StatusCode)]
	if !known {
		return errors.New("no such status is described")
	}
	content, known := answer.Content[mediaType]
	if !known && len(body)+len(answer.Content) > 0 {
		return fmt.Errorf("no %q is described", mediaType)
	}
	return d.validate(content.Schema.Ref, body)
}

func (d *description) validate(schema string, body []byte) error {
	if schema == "" {
		return nil
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err != nil {
		return err
	}
	return d.schemas[schema].Validate(value)
}
