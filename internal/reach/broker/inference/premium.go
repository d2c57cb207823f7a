package inference

import (
	"fmt"
	"slices"
	"strings"
)

// Premiums lists, as name=value, the options of a request that raise the price of its tokens.
// Betas are the values of its Anthropic-Beta headers. A value that is not known to be standard counts.
func (r *Request) Premiums(betas []string) []string {
	var found []string
	note := func(name string, value any, standard ...any) {
		if text, _ := value.(string); value != nil && !slices.Contains(standard, any(text)) {
			found = append(found, fmt.Sprintf("%s=%.64s", name, text))
		}
	}
	member := func(of any, key string) any {
		members, _ := of.(object)
		return members[key]
	}
	note("service_tier", r.fields["service_tier"], "auto", "default", "flex", "standard_only")
	note("service_tier", r.fields["serviceTier"], "unspecified", "standard", "flex")
	note("speed", r.fields["speed"], "standard")
	note("inference_geo", r.fields["inference_geo"], "global")
	note("reasoning.mode", member(r.fields["reasoning"], "mode"), "standard")
	note("prompt_cache_options.ttl", member(r.fields["prompt_cache_options"], "ttl"), "30m")
	for _, control := range cacheControls(r.fields) {
		note("cache_control.ttl", member(control, "ttl"), "5m")
	}
	for beta := range strings.SplitSeq(strings.ToLower(strings.Join(betas, ",")), ",") {
		if beta = strings.TrimSpace(beta); strings.HasPrefix(beta, "context-1m") {
			note("anthropic-beta", beta)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// PremiumNames are all the names that Premiums gives.
var PremiumNames = strings.Fields("service_tier speed inference_geo reasoning.mode prompt_cache_options.ttl cache_control.ttl anthropic-beta")

// cacheControls finds Anthropic's marks of what to cache, at any depth.
func cacheControls(value any) (found []any) {
	for _, item := range list(value) {
		found = append(found, cacheControls(item)...)
	}
	members, _ := value.(object)
	for key, member := range members {
		if key == "cache_control" && member != nil {
			found = append(found, member)
		} else {
			found = append(found, cacheControls(member)...)
		}
	}
	return found
}
