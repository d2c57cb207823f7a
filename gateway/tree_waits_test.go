package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// descend returns a run's grandchild, once the runs above that are suspended.
func (s *stint) descend() *stint {
	child := s.child("1")
	s.suspend("1")
	grandchild := child.child("1")
	child.suspend("1")
	return grandchild
}

func TestWhoeverFollowsARunIsAskedForThoseBeneathIt(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	m, host := w.grove("wait: 1h", "")
	there := w.gateway().with(m.tenant.token)
	root := host.start(m.tenant, "acme/agent", nil)
	polled, streamed := make(chan souk.Waiting, 9), make(chan souk.Waiting, 9)
	into := func(heard chan souk.Waiting) souk.Attendant {
		return func(_ context.Context, _ string, waiting souk.Waiting) error { heard <- waiting; return nil }
	}
	ended := make(chan []souk.Event, 2)
	go func() { must(there.Attend(ctx, root.ID, into(polled))); ended <- nil }()
	go func() { ended <- collect(there.Events(ctx, root.ID, &souk.EventOptions{OnWaiting: into(streamed)})) }()
	root.emitA2A(`"before"`)
	sibling := root.child("0")
	asker := root.descend()
	expiry := must(there.Run(ctx, root.ID)).Waiting.ExpiresAt
	wantHeard := func(want ...any) {
		t.Helper()
		for _, got := range []souk.Waiting{nextFrom(t, polled), nextFrom(t, streamed)} {
			equal(t, "the wait", fmt.Sprint(got.ID, string(got.Question), got.Tool, got.Run, got.Listing, got.ExpiresAt), fmt.Sprint(append(want, "acme/helper", expiry)...))
		}
	}

	question := asker.ask("1", "Which flat?").ID
	wantHeard(question, `"Which flat?"`, asker.ID)
	equal(t, "the root's waits, and the sibling's", [2]int{len(must(there.Waits(ctx, root.ID))), len(must(there.Waits(ctx, sibling.ID)))}, [2]int{3, 0})
	_, err := there.Answer(ctx, sibling.ID, question, "no")
	wantProblem(t, err, souk.CodeNotFound, "has asked no question")
	m.tenant.signIn().send("GET /console/runs/"+root.ID, nil).want(t, http.StatusOK, "Which flat?").holds(t, "This is from acme/helper", true)

	// To share a run is not to share those beneath it.
	must(m.tenant.Share(ctx, root.ID))
	for _, path := range []string{"", "/waits", "/events?wait=1", "?until=waiting&wait=1"} {
		m.publisher.call("GET /v1/runs/"+root.ID+path, "").want(t, http.StatusOK, "").holds(t, question, false)
	}

	equal(t, "the run that is answered", must(there.Answer(ctx, root.ID, "", "4b")).ID, root.ID)
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"4b"`)
	wantHeard(sibling.wait("1", payment("mallory")).ID, "payments.send", sibling.ID)
	_, err = there.Answer(ctx, root.ID, "", "yes")
	wantProblem(t, err, souk.CodeWrongState, "waits for an approval")

	must(there.Cancel(ctx, root.ID))
	equal(t, "events: the output, two waits and the end", len(nextFrom(t, ended))+len(nextFrom(t, ended)), 4)
}

func TestAnA2ATaskAsksForThoseBeneathIt(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	deliveries := make(chan string, 16)
	url := w.listen(func(_ http.ResponseWriter, r *http.Request) {
		var sent a2a.StreamResponse
		check(json.Unmarshal(must(io.ReadAll(r.Body)), &sent))
		deliveries <- r.URL.Path + " " + inBrief(sent.Event)
	})
	m, host := w.grove("", "")
	agent, first := m.tenant.a2a("acme/agent", "ann"), saying("", "Pay")
	first.Message.ContextID, first.Config.PushConfig = "chat", &a2a.PushConfig{URL: url + "/early"}
	next := reading(t, agent.SendStreamingMessage(ctx, first))
	next("task SUBMITTED")
	root := host.next()
	id, asker := a2a.TaskID(root.ID), root.descend()
	asker.waitA2A("a", questionOf("Which flat?"))
	next("INPUT_REQUIRED Which flat?")
	next("end")
	equal(t, "a notice", nextFrom(t, deliveries), "/early task INPUT_REQUIRED Which flat?")
	must(agent.CreateTaskPushConfig(ctx, &a2a.PushConfig{TaskID: id, URL: url + "/late"}))
	equal(t, "a late notice", nextFrom(t, deliveries), "/late task INPUT_REQUIRED Which flat?")
	equal(t, "who asks", must(agent.GetTask(ctx, &a2a.GetTaskRequest{ID: id})).Status.Message.Metadata["souk/listing"], any("acme/helper"))
	other := saying("", "Hello?")
	other.Message.ContextID = "chat"
	_, err := agent.SendMessage(ctx, other)
	wantA2AError(t, err, a2a.ErrInvalidParams, "waits for an answer")

	reply := saying(id, "4b")
	equal(t, "once answered", inBrief(sendTo(t, agent, reply)), "task WORKING")
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"4b"`)
	asker.waitA2A("b", questionOf("Which month?"))
	equal(t, "a retried answer", inBrief(sendTo(t, agent, reply)), "task INPUT_REQUIRED Which month?")

	blocking, returned := saying(id, "May"), make(chan *a2a.Task, 1)
	blocking.Config = nil
	go func() { returned <- sendTo(t, agent, blocking) }()
	nextFrom(t, host.ends)
	asker.waitA2A("c", payment("mallory"))
	equal(t, "a held call", nextFrom(t, returned).Status.State, a2a.TaskStateAuthRequired)
}

func TestAnMCPCallAsksForThoseBeneathIt(t *testing.T) {
	m, host := newWorld(t).grove("", "")
	call := m.tenant.openCall("elicits-1", 1, `"arguments": {}`)
	asker := host.next().descend()
	asker.ask("1", "Which one?")
	var request struct{ ID string }
	check(json.Unmarshal([]byte(call.next("acme/helper asks: Which one?")), &request))
	m.tenant.sendMCP(fmt.Sprintf(`{"jsonrpc": "2.0", "id": %q, "result": {"action": "accept", "content": {"answer": "red"}}}`, request.ID)).want(t, http.StatusAccepted, "")
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"red"`)
	call.next("/console/approvals/" + asker.wait("2", payment("mallory")).ID)

	asker.finish(run.Succeeded)
	host.next().finish(run.Succeeded)
	host.next().finish(run.Succeeded)
	m.tenant.openCall("", 2, `"arguments": {}`).next("Nothing was run twice")
}
