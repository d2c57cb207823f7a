package a2a

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/gateway/internal/problem"
	souk "github.com/soukhq/souk/sdk/go"
)

// Card describes a listing to a tenant that may invoke it.
func (a *Agents) Card(ctx context.Context, who Caller) (*a2a.AgentCard, error) {
	v, _, err := a.Catalog.Resolve(ctx, who.Account, who.Listing, who.Version)
	if err != nil {
		return nil, err
	}
	if v.Revoked {
		return nil, problem.New(souk.CodeRevoked, "%s is revoked", v)
	}
	address := a.PublicURL + "/a2a/" + strings.TrimSuffix(v.Listing+"@"+who.Version, "@")
	description := cmp.Or(v.Manifest.Description, "Runs the agent "+v.Listing+".")
	modes := []string{"text/plain", "application/json", "application/octet-stream"}
	card := &a2a.AgentCard{
		Name: v.Listing, Version: v.Version, Description: description, DefaultInputModes: modes, DefaultOutputModes: modes,
		SupportedInterfaces:  []*a2a.AgentInterface{a2a.NewAgentInterface(address, a2a.TransportProtocolJSONRPC)},
		Capabilities:         a2a.AgentCapabilities{Streaming: true, PushNotifications: true},
		Skills:               []a2a.AgentSkill{{ID: v.Manifest.Name, Name: v.Manifest.Name, Description: description, Tags: []string{v.Publisher}}},
		SecuritySchemes:      a2a.NamedSecuritySchemes{"key": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer", Description: "An API key that can invoke."}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{"key": {}}},
	}
	if len(v.InputSchema) > 0 {
		card.Capabilities.Extensions = []a2a.AgentExtension{{
			URI: "urn:souk:input-schema", Description: "The JSON Schema of a message's data part.", Params: map[string]any{"schema": json.RawMessage(v.InputSchema)},
		}}
	}
	return card, nil
}

func (c *call) GetExtendedAgentCard(context.Context, *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, refuse(a2a.ErrUnsupportedOperation, "this agent has no extended card")
}
