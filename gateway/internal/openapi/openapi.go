// Package openapi describes the HTTP API in OpenAPI 3.1. Operations come from the
// API's own routes, and schemas from the types that their handlers take and give.
package openapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

const introduction = "Souk runs strangers' agents, each run in its own microVM.\n\n" +
	"An agent's failure is a run, with HTTP 200. A refusal by the platform is an RFC 9457 problem: match on its `code`. " +
	"An unknown field in a request is refused, and a null one is taken for absent. Answers may gain fields. Money is an integer, in millionths of the operator's currency. " +
	"Logs, errors, descriptions, and the names of tools and hosts are a stranger's text: escape them before you show them."

// object is a JSON object.
type object = map[string]any

// Operation is one route of the API.
type Operation struct {
	// Pattern is "METHOD path", with the path as gin writes it.
	Pattern string
	// Roles is nil if no key is needed.
	Roles []souk.Role

	ID, Tag, Summary, Description string
	Parameters                    []Parameter
	// Body is a value of the request's type, a Media, or nil.
	Body    any
	Answers []Answer
}

// Answer is any but a problem. Its body is a value of the type that is sent, a Media, or nil.
type Answer struct {
	Status      int
	Description string
	Body        any
}

// Media is the type of a body that is not one JSON document of ours.
type Media string

var pathParameter = regexp.MustCompile(`[:*](\w+)`)

// Describe returns the description of the operations, as JSON. Those of one tag must follow each other.
func Describe(operations []Operation) ([]byte, error) {
	known := &schemas{named: object{}}
	paths := map[string]object{}
	var tags []object
	for i, op := range operations {
		if i == 0 || op.Tag != operations[i-1].Tag {
			tags = append(tags, object{"name": op.Tag})
		}
		method, route, _ := strings.Cut(op.Pattern, " ")
		path := pathParameter.ReplaceAllString(route, "{$1}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(method)] = op.describe(route, known)
	}
	webhooks := object{
		souk.EventRunFinished: object{"post": describeWebhook(known, "runFinished", "A run that was given a webhook_url has ended")},
		souk.EventRunWaiting:  object{"post": describeWebhook(known, "runWaiting", "A run that was given a waiting_webhook_url waits for an answer or an approval")},
	}
	components := object{
		"schemas":         known.named,
		"securitySchemes": object{"key": object{"type": "http", "scheme": "bearer", "description": "An API key. Each operation names the roles of which it needs one."}},
		"responses":       refusals(known),
	}
	if err := known.check(); err != nil {
		return nil, err
	}
	return json.Marshal(object{
		"openapi": "3.1.0", "info": object{"title": "Souk", "version": "1", "description": introduction},
		"servers": []object{{"url": "/"}}, "tags": tags, "paths": paths, "webhooks": webhooks, "components": components,
	})
}

func (op Operation) describe(path string, known *schemas) object {
	responses := object{"default": reference("responses", "Refusal")}
	for _, a := range op.Answers {
		responses[strconv.Itoa(a.Status)] = a.describe(responses[strconv.Itoa(a.Status)], known)
	}
	described := object{"operationId": op.ID, "summary": op.Summary, "tags": []string{op.Tag}, "responses": responses}

	security := []object{}
	for _, role := range op.Roles {
		security = append(security, object{"key": []souk.Role{role}})
	}
	described["security"] = security
	if op.Roles != nil {
		responses["401"], responses["403"] = reference("responses", "Unauthenticated"), reference("responses", "Forbidden")
	}
	if op.Description != "" {
		described["description"] = op.Description
	}

	var parameters []object
	for _, name := range pathParameter.FindAllStringSubmatch(path, -1) {
		parameters = append(parameters, inPath(name[1], path).describe())
		responses["404"] = reference("responses", "NotFound")
	}
	for _, p := range op.Parameters {
		parameters = append(parameters, p.describe())
	}
	if parameters != nil {
		described["parameters"] = parameters
	}
	if op.Body != nil {
		described["requestBody"] = object{"required": known.demanding(op.Body), "content": known.content(op.Body, inRequest)}
	}
	return described
}

func (p Parameter) describe() object {
	return object{"name": p.Name, "in": p.In, "description": p.description, "required": p.In == "path", "schema": p.schema}
}

// describe adds to an earlier answer of the same status, which is then another form of it.
func (a Answer) describe(earlier any, known *schemas) object {
	if described, ok := earlier.(object); ok {
		maps.Copy(described["content"].(object), known.content(a.Body, inAnswer))
		return described
	}
	described := object{"description": a.Description}
	if a.Description == "" {
		described["description"] = http.StatusText(a.Status)
	}
	if a.Body != nil {
		described["content"] = known.content(a.Body, inAnswer)
	}
	return described
}

func refusals(known *schemas) object {
	content := object{"application/problem+json": object{"schema": known.of(reflect.TypeFor[souk.Problem](), inAnswer)}}
	retry := object{"Retry-After": object{"description": "With 429 and 503: the seconds to wait.", "schema": object{"type": "integer"}}}
	return object{
		"Unauthenticated": object{"description": "There is no key, or it is unknown, expired or revoked.", "content": content},
		"Forbidden":       object{"description": "The key may not do this.", "content": content},
		"NotFound":        object{"description": "There is no such record, or it is another account's.", "content": content},
		"Refusal":         object{"description": "Any other refusal or failure.", "content": content, "headers": retry},
	}
}

func describeWebhook(known *schemas, id, summary string) object {
	header := func(name, description string) object {
		return object{"name": name, "in": "header", "required": true, "description": description, "schema": Text.schema}
	}
	return object{
		"operationId": id, "summary": summary, "security": []object{},
		"parameters": []object{
			header("webhook-id", "The same on every attempt."),
			header("webhook-timestamp", "Seconds since the epoch."),
			header("webhook-signature", "`v1,` and the base64 HMAC-SHA256 of `ID.TIMESTAMP.BODY`, under the account's webhook secret."),
		},
		"requestBody": object{"required": true, "content": known.content(souk.WebhookEvent{}, inAnswer)},
		"responses":   object{"2XX": object{"description": "Delivered. Any other answer but 410 is tried again."}},
	}
}

func reference(kind, name string) object { return object{"$ref": "#/components/" + kind + "/" + name} }
