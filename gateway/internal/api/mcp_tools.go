package api

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/bundle/mcpschema"
	souk "github.com/soukhq/souk/sdk/go"
)

// maxToolName leaves room, in the 64 characters that model APIs allow, for a client's prefix mcp__souk__.
const maxToolName = 53

var (
	// fullToolName is publisher_name, since model APIs allow no slash in one. Only the publisher's part can hold an underscore.
	fullToolName = regexp.MustCompile(`^([a-z0-9][a-z0-9_-]{0,62})_([a-z0-9-]{1,63})$`)
	// shortToolName ends in a hash. Its capital H keeps any listing from having it as a full name.
	shortToolName = regexp.MustCompile(`^[a-z0-9_-]{1,35}_H[A-Z2-7]{16}$`)
)

// toolName is the name under which a listing is offered. Its full name can always be called too.
func toolName(listing string) string {
	publisher, name, _ := strings.Cut(listing, "/")
	if len(listing) <= maxToolName {
		return publisher + "_" + name
	}
	sum := sha256.Sum256([]byte(listing))
	return fmt.Sprintf("%.35s_H%.16s", fmt.Sprintf("%.12s_%s", publisher, name), base32.StdEncoding.EncodeToString(sum[:]))
}

func isToolName(name string) bool {
	return fullToolName.MatchString(name) || shortToolName.MatchString(name)
}

func (s *toolServer) listingOf(tool string) (string, error) {
	if fullToolName.MatchString(tool) {
		return fullToolName.ReplaceAllString(tool, "$1/$2"), nil
	}
	listings, err := s.catalog.InstalledOrOwned(s.c.ctx, s.c.who.Account)
	if err != nil {
		return "", err
	}
	for _, listing := range listings {
		if toolName(listing) == tool {
			return listing, nil
		}
	}
	return "", problem.New(souk.CodeNotFound, "no installed listing has the tool name %s", tool)
}

func toolOf(v *records.Version) *mcp.Tool {
	schema, _ := argumentsOf(v)
	tool := &mcp.Tool{
		Name: toolName(v.Listing), Title: v.Listing,
		Description: cmp.Or(v.Manifest.Description, "Runs the agent "+v.Listing+"."), InputSchema: mcpschema.Fit(schema),
	}
	if schema, _ := mcpschema.Output(decodeSchema(v.OutputSchema)); schema != nil {
		tool.OutputSchema = schema
	}
	return tool
}

// decodeSchema returns nil if there is none, or it is true or false.
func decodeSchema(text []byte) (schema map[string]any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&schema) != nil {
		return nil
	}
	return schema
}

func anyObject() map[string]any { return map[string]any{"type": "object"} }

// argumentsOf returns the schema of a tool's arguments, which are always an
// object. If the listing's input cannot be one, it is wrapped as {"input": …}.
func argumentsOf(v *records.Version) (schema map[string]any, wrapped bool) {
	if schema = decodeSchema(v.InputSchema); schema == nil {
		return anyObject(), false
	}
	kinds, _ := schema["type"].([]any)
	if kind := schema["type"]; kind == nil || kind == "object" || slices.Contains(kinds, any("object")) {
		schema["type"] = "object"
		return schema, false
	}
	if schema["$id"] == nil {
		schema["$id"] = "urn:souk:input" // keeps its own $refs pointing inside it
	}
	return map[string]any{"type": "object", "properties": map[string]any{"input": schema}, "required": []string{"input"}}, true
}

func inputOf(v *records.Version, arguments json.RawMessage) (json.RawMessage, error) {
	if string(arguments) == "null" {
		arguments = nil
	}
	if _, wrapped := argumentsOf(v); !wrapped {
		return arguments, nil
	}
	var wrapper souk.RunInput
	if json.Unmarshal(arguments, &wrapper) != nil || wrapper.Input == nil {
		return nil, problem.New(souk.CodeInvalidInput, `the arguments must be {"input": …}, as the tool's schema says`)
	}
	return wrapper.Input, nil
}
