package agent

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
)

// CallListing has another listing, "publisher/name", run on input, and decodes its result into result. Both may be nil.
// It needs the scope listing:publisher/name, and waits as Ask does. A refusal, or a run that does not succeed, is a *ToolError.
func (r *Run) CallListing(ctx context.Context, listing string, input, result any) error {
	if input == nil {
		input = struct{}{}
	}
	body, err := encode(input, "input")
	if err != nil {
		return fmt.Errorf("%s: the input is not JSON: %w", listing, err)
	}
	if clock, ok := ctx.Value(clockKey{}).(*clock); ok {
		defer clock.pause()()
	}
	return post(ctx, listing, "/listing/"+url.PathEscape(listing)+"?id="+rand.Text(), body, result)
}
