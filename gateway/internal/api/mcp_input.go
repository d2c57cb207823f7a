package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// inputRequestsSince is the revision of the protocol from which a result can ask for input.
const inputRequestsSince = "2026-07-28"

var answerSchema = json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string","title":"Answer"}},"required":["answer"]}`)

// resume finds the run of a call that has come back with the input that it was asked for.
func (t *toolCall) resume() (err error) {
	params := t.request.Params
	t.record.IdempotencyKey = params.RequestState
	if t.run, err = t.runOf(params.RequestState); err != nil {
		return err
	}
	if t.run.Listing != t.version.Listing {
		return invalid("this continues a call of another tool")
	}
	open, err := t.waits.waits.OpenOf(t.c.ctx, t.run)
	if err != nil {
		return err
	}
	for _, w := range open {
		if response := t.responseTo(w.ID); response != nil && w.For == run.ForAnswer {
			if _, err := t.answer(&w, response); err != nil {
				return err
			}
		}
	}
	t.open = true
	return t.calls.Rejoin(t.c.ctx, t.record)
}

func (t *toolCall) responseTo(wait string) *mcp.ElicitResult {
	response, _ := t.request.Params.InputResponses[wait].(*mcp.ElicitResult)
	return response
}

// answer gives a question its answer, if the response has one. It is the only way in which an MCP client ends a wait.
func (s *toolServer) answer(question *records.Wait, response *mcp.ElicitResult) (answered bool, err error) {
	given, ok := response.Content["answer"]
	if !ok || response.Action != "accept" {
		return false, nil
	}
	answer, _ := json.Marshal(given) // It was decoded from JSON.
	if len(answer) > run.MaxAnswerBytes {
		return false, invalid("an answer may have %d MiB", run.MaxAnswerBytes>>20)
	}
	_, err = s.waits.settle(s.c, question, records.Settlement{Result: records.Answered, Reply: records.Reply{Answer: answer}})
	if souk.ErrorCode(err) == souk.CodeWrongState {
		err = nil // Someone else was sooner.
	}
	return err == nil, err
}

// await returns the run once it has ended, or waits for a person in a way that this request cannot sit out.
func (t *toolCall) await(patience context.Context) (*records.Transcript, error) {
	for past := ""; ; {
		look, cancel := patience, context.CancelFunc(func() {})
		if past != "" {
			look, cancel = context.WithTimeout(patience, watch.Recheck)
		}
		whole, err := t.follower.AwaitPerson(t.c.ctx, look, t.run.ID, past)
		cancel()
		if err != nil || whole.Status.Done() || patience.Err() != nil {
			return whole, err
		}
		switch w := whole.Asked; {
		case w == nil || w.For == run.ForRun:
			past = ""
			continue
		case w.ID == past:
			if declined, err := t.calls.GivenUp(t.c.ctx, t.record); declined || err != nil {
				return whole, err
			}
		case w.For == run.ForApproval && t.responseTo(w.ID) != nil && t.responseTo(w.ID).Action == "accept":
			// The person has agreed to open the console, and to nothing else.
		case w.For == run.ForAnswer && t.elicitsInStream():
			if err := t.elicitInStream(w); err != nil {
				return nil, err
			}
		default:
			return whole, nil
		}
		past = whole.Asked.ID
	}
}

func (t *toolCall) questionOf(asked *records.Asked) *mcp.ElicitParams {
	return &mcp.ElicitParams{Mode: "form", Message: cmp.Or(asked.Listing, t.run.Listing) + " asks: " + asText(asked.Request.Question), RequestedSchema: answerSchema}
}

// needsPerson asks the client for input, if it can give it and has not declined to. Otherwise it tells the model where its user must go.
func (t *toolCall) needsPerson(asked *records.Asked) *mcp.CallToolResult {
	r := t.run
	var can *mcp.ElicitationCapabilities
	if declared := t.request.ClientCapabilities(); declared != nil && t.request.ProtocolVersion() >= inputRequestsSince && t.responseTo(asked.ID) == nil {
		can = declared.Elicitation
	}
	input, page := t.questionOf(asked), t.publicURL+"/console/runs/"+r.ID
	able := can != nil && (can.Form != nil || can.URL == nil)
	if asked.For == run.ForApproval {
		page, able = t.publicURL+"/console/approvals/"+asked.ID, can != nil && can.URL != nil
		input = &mcp.ElicitParams{Mode: "url", URL: page, Message: fmt.Sprintf("%s wants to call %s, which needs your approval.", cmp.Or(asked.Listing, r.Listing), asked.Tool)}
	}
	if able {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{asked.ID: input}, RequestState: t.record.IdempotencyKey}
	}
	return textResult(fmt.Sprintf("The run %s waits for a person, who must reply at %s\n%s\n\n%s", r.ID, page, callAgain, input.Message), true)
}
