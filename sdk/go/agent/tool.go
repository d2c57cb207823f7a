package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
)

// ToolError is a tool call or a question that the broker refused, or a call that the tool failed.
type ToolError struct {
	Tool   string
	Status int
	// Reason is the broker's, such as "scope_not_declared". It is empty if the tool itself failed.
	Reason string
	Body   []byte
}

func (e *ToolError) Error() string {
	var problem struct{ Detail string }
	if json.Unmarshal(e.Body, &problem) != nil || problem.Detail == "" {
		problem.Detail = string(e.Body)
	}
	return strings.TrimSpace(fmt.Sprintf("%s: %d %s", e.Tool, e.Status, e.Reason)) + ": " + problem.Detail
}

// broker takes no proxy from the environment, and follows no redirect.
var broker http.Transport

// CallTool calls one of the operator's tools, and decodes its reply into reply.
// Both args and reply may be nil. A refusal or a failure is a *ToolError.
func (r *Run) CallTool(ctx context.Context, name string, args, reply any) error {
	if args == nil {
		args = struct{}{}
	}
	body, err := encode(args, "args")
	if err != nil {
		return fmt.Errorf("%s: the arguments are not JSON: %w", name, err)
	}
	return post(ctx, name, "/tool/"+url.PathEscape(name), body, reply)
}

func post(ctx context.Context, name, path string, body []byte, reply any) error {
	address := os.Getenv("SOUK_BROKER_URL")
	if address == "" {
		return errors.New("there is no broker outside Souk: try the agent with `souk run`")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if token := os.Getenv("SOUK_RUN_TOKEN"); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := broker.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if response.StatusCode/100 != 2 {
		var problem struct{ Reason string }
		_ = json.Unmarshal(body, &problem) // A tool's own failure may be anything.
		return &ToolError{Tool: name, Status: response.StatusCode, Reason: problem.Reason, Body: body}
	}
	if reply == nil || len(body) == 0 {
		return nil
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return fmt.Errorf("%s: decode the reply: %w", name, err)
	}
	return nil
}
