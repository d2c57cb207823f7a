package agent

import (
	"context"
	"fmt"
)

// Ask puts a question, which is any JSON value, to the run's caller, and decodes what they answer into answer. The run
// is suspended if that takes a while, and its deadline does not come nearer meanwhile. A refusal is a *ToolError.
func (r *Run) Ask(ctx context.Context, question, answer any) error {
	body, err := encode(question, "question")
	if err != nil {
		return fmt.Errorf("ask: the question is not JSON: %w", err)
	}
	if clock, ok := ctx.Value(clockKey{}).(*clock); ok {
		defer clock.pause()()
	}
	reply := struct{ Answer any }{answer}
	return post(ctx, "ask", "/ask", fmt.Appendf(nil, `{"question":%s}`, body), &reply)
}
