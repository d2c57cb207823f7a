package gateway_test

import (
	"encoding/json"
	"testing"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestChatInABrowser(t *testing.T) {
	proceed := make(chan struct{})
	g, _ := newWorld(t).ready(func(r *hostedRun) wire.Finish {
		emit := func(value any) []byte {
			data := must(json.Marshal(value))
			r.send(wire.Event{Stream: &run.StreamEvent{Kind: run.Output, Data: data}})
			return data
		}
		finish := wire.Finish{Ending: run.Ending{Status: run.Succeeded}, Turn: new(wire.TurnEnd), Usage: run.Usage{DurationMS: 410}}
		switch string(r.offer.Input) {
		case `{"message":"Which invoices are overdue?"}`:
			emit("Two are overdue: ")
			<-proceed
			finish.Result = emit("INV-1042 and INV-1077.")
		case `{"messages":[{"content":"Remind the first.","role":"user"}]}`:
			finish.Result = must(json.Marshal(map[string]any{"messages": []any{map[string]string{"content": "Sent. " + hostile}}}))
		default:
			finish.Ending = run.Ending{Status: run.Failed, Error: "KeyError: 'customer'"}
		}
		return finish
	})
	b := newBrowser(t, g.url).as(g).open("/console/try/dev/echo").click("Chat").shows("None yet")
	b.fill("message", "Which invoices are overdue?").click("Send").shows("Two are overdue:").hides("INV-1042").fill("message", "a draft").inspect("chat-streaming")
	close(proceed)
	b.shows("Two are overdue: INV-1042 and INV-1077.", "410 ms", "1 turn on 1.0.0")
	equal(t, "what was being typed", evaluate[string](b, `document.getElementsByName("message")[0].value`), "a draft")

	b.fill("shape", "messages").fill("message", "Remind the first.").click("Send").shows("Sent. "+tamed, "Remind the first.")
	equal(t, "the shape on offer", evaluate[string](b, `document.getElementsByName("shape")[0].value`), "messages")
	b.fill("message", "And the second?").click("Send").shows("KeyError", "The session is as it was").inspect("chat")

	b.fill("name", "no such name").click("Fork").shows("is not a session's name")
	b.fill("name", "what-if").click("Fork").shows("Forked from chat-", "2 turns").hides("INV-1042")
	b.click("Delete the session").shows("cannot be brought back").click("Delete").shows("Sessions").hides("what-if")
	equal(t, "turns", len(collect(g.Runs(t.Context(), &souk.RunFilter{Session: collect(g.Sessions(t.Context(), ""))[0].Name}))), 3)
}
