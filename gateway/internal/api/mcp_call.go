package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/bundle/mcpschema"
	souk "github.com/soukhq/souk/sdk/go"
)

// toolCall is one request for a listing's result. The run behind it may have begun with an earlier request.
type toolCall struct {
	*toolServer
	request *mcp.CallToolRequest
	record  records.MCPCall
	version *records.Version
	run     *records.Run
	// joined is set if the run is that of an identical call, whose caller has not had its result.
	joined bool
	// open is set while a retry is to find this call's run.
	open bool
}

// call puts a refusal in the result, where the caller's model can read it and mend its input.
func (s *toolServer) call(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	t := &toolCall{toolServer: s, request: request, record: s.callRecord(s.requestName + rand.Text())}
	defer t.leave()
	err := t.begin()
	s.intake.close(err)
	if err == nil {
		result := t.follow(ctx)
		result.Meta = mcp.Meta{"souk/run": t.run.ID}
		return result, nil
	}
	refusal := s.explain(err)
	if refusal.Status < http.StatusInternalServerError && t.open {
		t.close() // After any other failure there may be a run.
	}
	if refusal.Code == souk.CodeNotFound {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: refusal.Error()}
	}
	result := textResult(refusal.Error(), true)
	if refusal.ConnectURL != "" { // It is for the user, and not for a model to read.
		result.Meta = mcp.Meta{"souk/connect_url": refusal.ConnectURL}
	}
	return result, nil
}

func (s *toolServer) callRecord(request string) records.MCPCall {
	return records.MCPCall{Tenant: s.c.who.Account, Key: s.c.who.ID, Request: request}
}

// begin starts the run, or finds it.
func (t *toolCall) begin() error {
	ctx, params := t.c.ctx, t.request.Params
	arguments := params.Arguments
	if t.arguments != nil {
		arguments, t.arguments = t.arguments, nil
	}
	listing, err := t.listingOf(params.Name)
	if err != nil {
		return err
	}
	if t.version, _, err = t.catalog.Resolve(ctx, t.record.Tenant, listing, ""); err != nil {
		return err
	}
	if params.RequestState != "" {
		return t.resume()
	}
	input, err := inputOf(t.version, arguments)
	if err == nil {
		err = t.c.acceptsWork()
	}
	if err != nil {
		return err
	}
	fresh := t.callPrefix() + rand.Text()
	t.record.IdempotencyKey = fresh
	if t.record.IdempotencyKey, err = t.calls.Open(ctx, t.record, callDigest(input, listing, t.user, params.Meta["souk/call"])); err != nil {
		return err
	}
	if t.open = true; t.record.IdempotencyKey != fresh {
		// The listing may have a newer version by now, which Submit would take for another request.
		if t.run, err = t.waits.runs.Retried(ctx, t.record.Tenant, t.record.IdempotencyKey); !errors.Is(err, records.ErrNotFound) {
			t.joined = true
			return err
		}
	}
	t.run, err = t.admission.Submit(ctx, runs.Request{
		Tenant: t.record.Tenant, User: t.user, Listing: listing, Version: t.version.Version, Input: input, IdempotencyKey: t.record.IdempotencyKey,
	})
	return err
}

// callPrefix begins the idempotency key of each run that this API key starts here. The rest is random.
func (s *toolServer) callPrefix() string { return "mcp:" + s.c.who.ID + ":" }

// runOf finds a run by its idempotency key, which is the state that a client carries. No client can name another's run.
func (s *toolServer) runOf(state string) (*records.Run, error) {
	if !strings.HasPrefix(state, s.callPrefix()) || !printable(state) {
		return nil, problem.New(souk.CodeNotFound, "this continues no call of yours")
	}
	found, err := s.waits.runs.Retried(s.c.ctx, s.c.who.Account, state)
	return found, orNotFound(err, "this continues no call of yours")
}

// callDigest takes no notice of the order of keys, which a model that repeats a call may change.
func callDigest(input json.RawMessage, names ...any) string {
	hash := sha256.New()
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.UseNumber()
	var value any = map[string]any{}
	if len(input) > inflight.Small || len(input) > 0 && decoder.Decode(&value) != nil {
		hash.Write(input)
	}
	_ = json.NewEncoder(hash).Encode(append(names, value)) // They were decoded from JSON.
	return hex.EncodeToString(hash.Sum(nil))
}

// follow waits until the run ends or needs a person. It gives no failure of its own, which would invite its caller to start afresh.
func (t *toolCall) follow(notifying context.Context) *mcp.CallToolResult {
	patience, cancel := t.c.untilClosing(t.c.ctx, untilDone)
	defer cancel()
	stopProgress := t.sendProgress(notifying, patience, cancel)
	whole, err := t.await(patience)
	stopProgress()
	if _, err := t.keys.Live(t.c.ctx, t.record.Key); errors.Is(err, records.ErrNotFound) {
		return textResult(t.explain(records.ErrKeyEnded).Error(), true)
	}
	switch {
	case err == nil && whole.Status.Done():
		result := t.resultOf(whole)
		t.close() // before the answer, so that the same call made straight after it is a new one
		return result
	case err == nil && patience.Err() == nil:
		result := t.needsPerson(whole.Asked)
		t.open = result.RequestState == "" // A client that is asked for input goes on with its call.
		return result
	}
	return textResult(fmt.Sprintf("The run %s goes on, but this gateway cannot wait for it. %s", t.run.ID, callAgain), true)
}

const callAgain = "To get its result, call this tool again with the same arguments. That starts no second run."

// close does nothing if the caller has hung up.
func (t *toolCall) close() {
	err := t.calls.Close(t.c.ctx, t.record)
	if t.open = err != nil; t.open {
		_ = t.explain(err) // It logs what is the gateway's fault.
	}
}

// leave follows a request that has not had its result, so that even the quickest retry is known for one.
func (t *toolCall) leave() {
	if !t.open {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.c.ctx), writeTimeout)
	defer cancel()
	if err := t.calls.GiveUp(ctx, t.record.Key, t.record.Request); err != nil {
		t.c.log.Warn("cannot note that an MCP call was dropped", "error", err)
	}
}

func (t *toolCall) resultOf(whole *records.Transcript) *mcp.CallToolResult {
	run := public.Whole(whole)
	switch {
	case run.Status != souk.StatusSucceeded:
		return textResult(fmt.Sprintf("The run %s ended as %s: %s", run.ID, run.Status, cmp.Or(run.Error, run.Stderr)), true)
	case slices.Contains(run.Erased, souk.PartResult):
		return textResult(fmt.Sprintf("The run %s succeeded, and its result has been erased.", run.ID), true)
	}
	result := textResult(string(run.Result), false)
	if _, wrapped := mcpschema.Output(decodeSchema(t.version.OutputSchema)); wrapped {
		result.StructuredContent = map[string]json.RawMessage{"result": run.Result}
	} else if bytes.HasPrefix(bytes.TrimSpace(run.Result), []byte("{")) {
		result.StructuredContent = run.Result
	}
	if result.Content = append(result.Content, t.filesOf(whole)...); t.joined {
		result.Content = append(result.Content, &mcp.TextContent{
			Text: fmt.Sprintf("This is the result of the same call made at %s. Nothing was run twice.", run.CreatedAt.UTC().Format(time.RFC3339)),
		})
	}
	return result
}

func textResult(text string, isError bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, IsError: isError}
}
