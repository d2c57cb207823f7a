package gateway_test

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

type withHeaders map[string]string

func (h withHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	for name, value := range h {
		r.Header.Set(name, value)
	}
	return toGateways.RoundTrip(r)
}

// a2a is the official Go client, for a user or none.
func (n *node) a2a(listing, user string) *a2aclient.Client {
	headers := withHeaders{"Authorization": "Bearer " + n.token}
	if user != "" {
		headers["Souk-User"] = user
	}
	endpoints := []*a2a.AgentInterface{a2a.NewAgentInterface(n.url+"/a2a/"+listing, a2a.TransportProtocolJSONRPC)}
	return must(a2aclient.NewFromEndpoints(n.t.Context(), endpoints, a2aclient.WithJSONRPCTransport(&http.Client{Transport: headers})))
}

func (n *node) rpc(listing, method, params string) answer {
	return n.call("POST /a2a/"+listing, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params), "A2A-Version", "1.0")
}

// saying does not wait for the task.
func saying(task a2a.TaskID, text string) *a2a.SendMessageRequest {
	message := a2a.NewMessageForTask(a2a.MessageRoleUser, a2a.TaskInfo{TaskID: task}, a2a.NewTextPart(text))
	return &a2a.SendMessageRequest{Message: message, Config: &a2a.SendMessageConfig{ReturnImmediately: true}}
}

func sendTo(t *testing.T, agent *a2aclient.Client, request *a2a.SendMessageRequest) *a2a.Task {
	return must(agent.SendMessage(t.Context(), request)).(*a2a.Task)
}

func wantA2AError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func (s *stint) emitA2A(values ...string) {
	for _, value := range values {
		s.send(wire.Event{Stream: &run.StreamEvent{Kind: run.Output, Data: []byte(value)}})
	}
}

// waitA2A marks the wait's place in the stream, as a host does.
func (s *stint) waitA2A(key string, wait *run.Wait) string {
	id := s.wait(key, wait).ID
	s.send(wire.Event{Stream: &run.StreamEvent{Kind: run.Waiting, Data: []byte(id)}})
	return id
}

func questionOf(text string) *run.Wait {
	return &run.Wait{For: run.ForAnswer, Question: must(json.Marshal(text))}
}

// endTurnWith leaves a file of these parts, if there are any.
func (s *stint) endTurnWith(result string, files ...run.File) {
	for _, file := range files {
		s.send(wire.Event{Artifact: &file})
	}
	s.send(wire.Event{Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte(result)}, Artifacts: min(len(files), 1), Turn: &wire.TurnEnd{}}})
	s.forget()
}

// inBrief writes an event in a few words.
func inBrief(event a2a.Event) string {
	parts := func(parts a2a.ContentParts) (shown string) {
		for _, p := range parts {
			if shown += p.Text() + string(p.Raw()) + string(p.URL()); p.Data() != nil {
				shown += string(must(json.Marshal(p.Data())))
			}
		}
		return shown
	}
	status := func(s a2a.TaskStatus) string {
		state := strings.TrimPrefix(string(s.State), "TASK_STATE_")
		if s.Message != nil {
			state += " " + parts(s.Message.Parts)
		}
		return state
	}
	switch e := event.(type) {
	case *a2a.Task:
		shown := "task " + status(e.Status)
		for _, artifact := range e.Artifacts {
			shown += fmt.Sprintf(", %s=%s", artifact.ID, parts(artifact.Parts))
		}
		return shown
	case *a2a.TaskStatusUpdateEvent:
		return status(e.Status)
	case *a2a.TaskArtifactUpdateEvent:
		return string(e.Artifact.ID) + map[bool]string{true: "+=", false: "="}[e.Append] + parts(e.Artifact.Parts)
	}
	return ""
}

// reading returns a function that requires a stream's next event to begin so. It passes over WORKING, and the end is "end".
func reading(t *testing.T, events iter.Seq2[a2a.Event, error]) func(want string) {
	summaries := make(chan string, 64)
	go func() {
		for event, err := range events {
			if err != nil {
				summaries <- err.Error()
			} else if shown := inBrief(event); shown != "WORKING" {
				summaries <- shown
			}
		}
		summaries <- "end"
	}()
	return func(want string) {
		t.Helper()
		if got := nextFrom(t, summaries); !strings.HasPrefix(got, want) {
			t.Fatalf("the next event is %q, want %q", got, want)
		}
	}
}

func TestAnA2ATaskStreamsAsksAndGoesOnAtAnotherGateway(t *testing.T) {
	w := newWorld(t)
	m, host := w.lyingDown("")
	ctx, here, there := t.Context(), m.tenant.a2a("acme/agent", ""), w.gateway().with(m.tenant.token).a2a("acme/agent", "")

	first := saying("", "Pay the rent")
	first.Message.Parts = append(first.Message.Parts, &a2a.Part{Content: a2a.Raw("lease"), Filename: "lease.txt"})
	next := reading(t, here.SendStreamingMessage(ctx, first))
	next("task SUBMITTED")
	s := host.next()
	id := a2a.TaskID(s.ID)
	equal(t, "input", string(must(m.tenant.Input(ctx, s.ID))), `{"message":"Pay the rent"}`)
	s.emitA2A(`"One"`)
	next("output=One")
	s.waitA2A("a", questionOf("Which flat?"))
	next("INPUT_REQUIRED Which flat?")
	next("end")

	task := sendTo(t, there, first)
	equal(t, "a retry", string(task.ID)+inBrief(task), s.ID+"task INPUT_REQUIRED Which flat?, output=One")
	equal(t, "the session", must(m.tenant.Run(ctx, s.ID)).Session, task.ContextID)
	other := saying("", "Hello?")
	other.Message.ContextID = task.ContextID
	_, err := there.SendMessage(ctx, other)
	wantA2AError(t, err, a2a.ErrInvalidParams, s.ID+" of this context waits for an answer")

	watcher := reading(t, here.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: id}))
	watcher("task INPUT_REQUIRED Which flat?, output=One")
	reply := saying(id, "4b")
	next = reading(t, there.SendStreamingMessage(ctx, reply))
	next("task WORKING, output=One")
	equal(t, "the answer", string(nextFrom(t, host.ends).Outcome.Value), `"4b"`)
	s.waitA2A("b", questionOf("Which month?"))
	next("INPUT_REQUIRED Which month?")
	watcher("INPUT_REQUIRED Which month?")
	equal(t, "a retried answer", inBrief(sendTo(t, here, reply)), "task INPUT_REQUIRED Which month?, output=One")

	blocking, ended := saying(id, "May"), make(chan *a2a.Task)
	blocking.Config = nil
	go func() { ended <- sendTo(t, there, blocking) }()
	equal(t, "the second answer", string(nextFrom(t, host.ends).Outcome.Value), `"May"`)
	s.emitA2A(`" two"`)
	s.endTurnWith(`{"paid":true}`, run.File{Name: "receipt.txt", Data: []byte("thanks")})
	for _, want := range []string{"output+= two", `result={"paid":true}`, "files/receipt.txt=thanks", "COMPLETED", "end"} {
		watcher(want)
	}
	equal(t, "the end", inBrief(nextFrom(t, ended)), `task COMPLETED, output=One two, result={"paid":true}, files/receipt.txt=thanks`)
	_, err = here.SendMessage(ctx, saying(id, "More"))
	wantA2AError(t, err, a2a.ErrUnsupportedOperation, "has ended")
	_, err = here.CancelTask(ctx, &a2a.CancelTaskRequest{ID: id})
	wantA2AError(t, err, a2a.ErrTaskNotCancelable, "succeeded")

	second := sendTo(t, here, other)
	s = host.next()
	equal(t, "the next turn's session", s.Turn.Session, task.ContextID)
	large := run.File{Name: "a b.bin", Data: bytes.Repeat([]byte("x"), 512<<10)}
	s.endTurnWith("null", large, large, large, large, large, large, large, large, large)
	link := must(here.GetTask(ctx, &a2a.GetTaskRequest{ID: second.ID})).Artifacts[0].Parts[0].URL()
	equal(t, "a large file's bytes", len(m.tenant.call("GET "+strings.TrimPrefix(string(link), m.tenant.url), "").body), 9*len(large.Data))

	page := must(there.ListTasks(ctx, &a2a.ListTasksRequest{ContextID: task.ContextID, PageSize: 1}))
	equal(t, "the first page", fmt.Sprint(page.TotalSize, page.Tasks[0].ID, len(page.Tasks[0].Artifacts)), fmt.Sprint(2, second.ID, 0))
	page = must(there.ListTasks(ctx, &a2a.ListTasksRequest{PageToken: page.NextPageToken, IncludeArtifacts: true}))
	equal(t, "the last page", fmt.Sprint(page.NextPageToken, page.Tasks[0].ID, len(page.Tasks[0].Artifacts)), fmt.Sprint("", id, 3))
}

func TestAVersionThatKeepsNoSessionStillTakesA2ATasks(t *testing.T) {
	w := newWorld(t)
	m, _ := w.lyingDown("")
	db := must(sql.Open("sqlite", w.database+"?_pragma=busy_timeout(30000)"))
	defer db.Close()
	must(db.Exec(`UPDATE versions SET keeps_sessions = 0`))

	agent, request := m.tenant.a2a("acme/agent", ""), saying("", "Pay")
	task := sendTo(t, agent, request)
	equal(t, "the session", must(m.tenant.Run(t.Context(), string(task.ID))).Session, "")
	equal(t, "a retry's task", sendTo(t, agent, request).ID, task.ID)
}

func TestAnA2AMessageMakesOneRun(t *testing.T) {
	w := newWorld(t)
	m, _ := w.lyingDown("")
	agents := []*a2aclient.Client{m.tenant.a2a("acme/agent", ""), w.gateway().with(m.tenant.token).a2a("acme/agent", "")}
	request := saying("", "Pay")
	var tries sync.WaitGroup
	for i := range 8 {
		tries.Go(func() { sendTo(t, agents[i%2], new(*request)) }) // The client writes to its request.
	}
	tries.Wait()
	equal(t, "runs", len(collect(m.tenant.Runs(t.Context(), nil))), 1)
	request.Message.Parts[0] = a2a.NewTextPart("Pay twice")
	_, err := agents[0].SendMessage(t.Context(), request)
	wantA2AError(t, err, a2a.ErrInvalidParams, "messageId was used")
}

func TestNoA2AMessageApprovesAHeldCall(t *testing.T) {
	m, host := newWorld(t).lyingDown("")
	ctx := t.Context()
	invoker := m.tenant.with(must(m.tenant.CreateKey(ctx, "initech", &souk.KeyRequest{Roles: []souk.Role{souk.RoleInvoke}})).Token)
	next := reading(t, invoker.a2a("acme/agent", "").SendStreamingMessage(ctx, saying("", "Pay")))
	next("task SUBMITTED")
	s := host.next()
	held := s.waitA2A("a", payment("mallory"))
	next("AUTH_REQUIRED A call of payments.send is held")
	for _, key := range []*node{invoker, m.tenant} {
		_, err := key.a2a("acme/agent", "").SendMessage(ctx, saying(a2a.TaskID(s.ID), "approve"))
		wantA2AError(t, err, a2a.ErrUnsupportedOperation, "no message can give")
	}
	equal(t, "the call is still held", s.wait("a", nil).Outcome == nil, true)
	m.tenant.call("POST /v1/approvals/"+held+"/approve", "").want(t, http.StatusOK, "approved")
	s.endTurnWith(`"paid"`)
	next("result=paid")
	next("COMPLETED")
}

func TestA2AIsOnlyForWhoMayInvoke(t *testing.T) {
	m, host := newWorld(t).lyingDown("description: Pays the rent")
	const card = "GET /a2a/acme/agent/.well-known/agent-card.json"
	ctx, rival := t.Context(), m.operator.account("rival", souk.RoleTenant)
	m.tenant.call(card, "").want(t, http.StatusOK, `"url":"`+m.tenant.url+`/a2a/acme/agent"`).want(t, http.StatusOK, "Pays the rent")
	rival.call(card, "").want(t, http.StatusForbidden, "consent_required")
	_, err := rival.a2a("acme/agent", "").SendMessage(ctx, saying("", "Pay"))
	wantA2AError(t, err, a2a.ErrUnauthorized, "is not installed")

	ann := m.tenant.a2a("acme/agent", "ann")
	id := sendTo(t, ann, saying("", "Pay")).ID
	s := host.next()
	s.waitA2A("a", questionOf("Which flat?"))
	equal(t, "the user", must(m.tenant.Run(ctx, s.ID)).User, "ann")
	for _, stranger := range []*a2aclient.Client{rival.a2a("acme/agent", ""), m.tenant.a2a("acme/other", ""), m.tenant.a2a("acme/agent", "bob")} {
		_, got := stranger.GetTask(ctx, &a2a.GetTaskRequest{ID: id})
		_, cancelled := stranger.CancelTask(ctx, &a2a.CancelTaskRequest{ID: id})
		_, answered := stranger.SendMessage(ctx, saying(id, "4b"))
		_, pushes := stranger.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: id})
		for _, err := range []error{got, cancelled, answered, pushes} {
			wantA2AError(t, err, a2a.ErrTaskNotFound, "has no task")
		}
		reading(t, stranger.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: id}))("acme/")
		equal(t, "a stranger's list", must(stranger.ListTasks(ctx, &a2a.ListTasksRequest{})).TotalSize, 0)
	}

	key := must(m.tenant.CreateKey(ctx, "initech", nil))
	next := reading(t, m.tenant.with(key.Token).a2a("acme/agent", "").SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: id}))
	next("task INPUT_REQUIRED")
	check(m.tenant.RevokeKey(ctx, "initech", key.ID))
	next("end")

	s.suspend(s.wait("a", nil).ID)
	for range 2 {
		equal(t, "cancelled", must(ann.CancelTask(ctx, &a2a.CancelTaskRequest{ID: id})).Status.State, a2a.TaskStateCanceled)
	}
	must(m.operator.Revoke(ctx, souk.RevokeRequest{Publisher: "acme"}))
	m.tenant.call(card, "").want(t, http.StatusForbidden, "revoked")
}

func TestWhatAnA2AMessageBecomes(t *testing.T) {
	w := newWorld(t)
	g := w.gateway()
	w.builder(qemu, nil)
	w.puppet("host-a", qemu)
	g.publish("plain", "1.0.0", "")
	g.publish("server", "1.0.0", "serve: {protocol: a2a}")
	for name, schema := range map[string]string{
		"topic": `{"required":["topic"],"properties":{"topic":{"type":"string"},"message":{"type":"string"}}}`,
		"chat":  `{"required":["messages"],"properties":{"messages":{"type":"array"}}}`,
		"sum":   `{"required":["a","b"],"properties":{"a":{"type":"integer"},"b":{"type":"integer"}}}`,
		"text":  `{"type":"string"}`,
	} {
		g.publish(name, "1.0.0", "input_schema: input.json", "input.json", schema)
	}
	for i, c := range []struct{ listing, parts, input, refusal string }{
		{"plain", `{"text":"<a>"},{"text":"b"}`, `{"message":"<a>\nb"}`, ""},
		{"plain", `{"data":{"id":9007199254740993}}`, `{"id":9007199254740993}`, ""},
		{"plain", `{"text":"hi"},{"data":{"n":1}}`, `{"message":"hi","n":1}`, ""},
		{"plain", `{"raw":"aGk="}`, `{}`, ""},
		{"topic", `{"text":"hi"}`, `{"topic":"hi"}`, ""},
		{"chat", `{"text":"hi"}`, `{"messages":[{"content":"hi","role":"user"}]}`, ""},
		{"text", `{"text":"hi"}`, `"hi"`, ""},
		{"sum", `{"text":"{\"a\":1,\"b\":2}"}`, `{"a":1,"b":2}`, ""},
		{"server", `{"text":"hi"},{"raw":"aGk=","mediaType":"image/png"}`, `{"parts":[{"text":"hi"},{"filename":"part-2","mediaType":"image/png"}]}`, ""},
		{"sum", `{"text":"one and two"}`, "", "no one field for this text"},
		{"sum", `{"data":{"a":1}}`, "", "invalid_input"},
		{"plain", `{"text":"hi"},{"data":{"message":"taken"}}`, "", "no one field for this text"},
		{"plain", `{"url":"http://files.test/a"}`, "", "fetches no file"},
		{"plain", `{"raw":"aGk=","filename":"../a"}`, "", "is refused"},
		{"plain", `{"raw":"?"}`, "", "cannot be read"},
		{"plain", `null`, "", "exactly one of"},
		{"plain", ``, "", "no parts"},
	} {
		got := g.rpc("dev/"+c.listing, "SendMessage",
			fmt.Sprintf(`{"message":{"messageId":"%d","role":"ROLE_USER","parts":[%s]},"configuration":{"returnImmediately":true}}`, i, c.parts))
		var reply struct {
			Result struct{ Task struct{ ID string } }
		}
		if check(json.Unmarshal([]byte(got.want(t, http.StatusOK, c.refusal).body), &reply)); c.refusal == "" {
			equal(t, c.parts+" gave "+got.body, string(must(g.Input(t.Context(), reply.Result.Task.ID))), c.input)
		}
	}
	g.rpc("dev/plain", "SendMessage", `{}`).want(t, http.StatusOK, "a message is required")
	g.rpc("dev/plain", "SendMessage", `{"message":{"messageId":"m","contextId":"a b","parts":[{"text":""}]}}`).want(t, http.StatusOK, "contextId")
	g.rpc("dev/plain", "SendMessage", `{"message":{"parts":[{"text":"`+strings.Repeat("x", 16<<20)+`"}]}}`).want(t, http.StatusRequestEntityTooLarge, "limit")
	g.call("POST /a2a/dev/plain", `{"jsonrpc":"2.0","id":7,"method":"message/send"}`).want(t, http.StatusOK, `"code":-32009`).want(t, http.StatusOK, `"id":7`)
	g.call("POST /a2a/dev/plain", `{}`, "Souk-User", "").want(t, http.StatusBadRequest, "user's name")
}

func TestA2APushNotifications(t *testing.T) {
	w := newWorld(t)
	deliveries := make(chan string, 16)
	var fail sync.Once
	url := w.listen(func(rw http.ResponseWriter, r *http.Request) {
		failed := false
		if fail.Do(func() { failed = true }); failed {
			rw.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		var sent a2a.StreamResponse
		check(json.Unmarshal(must(io.ReadAll(r.Body)), &sent))
		deliveries <- fmt.Sprint(r.URL.Path, " ", r.Header.Get("Authorization"), " ", r.Header.Get("X-A2A-Notification-Token"), " ", inBrief(sent.Event))
	})
	m, host := w.lyingDown("")
	ctx, agent, request := t.Context(), m.tenant.a2a("acme/agent", ""), saying("", "Pay")
	request.Config.PushConfig = &a2a.PushConfig{URL: strings.Replace(url, "hooks.test", "127.0.0.1", 1)}
	_, err := agent.SendMessage(ctx, request)
	wantA2AError(t, err, a2a.ErrInvalidParams, "the url for push notifications")

	request.Config.PushConfig = &a2a.PushConfig{URL: url + "/a", Token: "tok", Auth: &a2a.PushAuthInfo{Scheme: "Bearer", Credentials: "secret"}}
	id := sendTo(t, agent, request).ID
	sendTo(t, agent, request)
	configs := must(agent.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: id}))
	equal(t, "configurations and credentials", fmt.Sprint(len(configs), configs[0].Auth.Credentials), "1")
	must(agent.CreateTaskPushConfig(ctx, &a2a.PushConfig{TaskID: id, ID: "gone", URL: url + "/gone"}))
	equal(t, "url", must(agent.GetTaskPushConfig(ctx, &a2a.GetTaskPushConfigRequest{TaskID: id, ID: "gone"})).URL, url+"/gone")
	check(agent.DeleteTaskPushConfig(ctx, &a2a.DeleteTaskPushConfigRequest{TaskID: id, ID: "gone"}))
	m.tenant.rpc("acme/agent", "DeleteTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":%q,"id":"gone"}`, id)).want(t, http.StatusOK, `"result":{}`)

	s := host.next()
	s.waitA2A("a", questionOf("Which flat?"))
	equal(t, "a retried notice", nextFrom(t, deliveries), "/a Bearer secret tok task INPUT_REQUIRED Which flat?")
	sendTo(t, agent, saying(id, "4b"))
	s.endTurnWith(`"paid"`)
	equal(t, "the last notice", nextFrom(t, deliveries), "/a Bearer secret tok task COMPLETED, result=paid")
	for i := range 8 {
		must(agent.CreateTaskPushConfig(ctx, &a2a.PushConfig{TaskID: id, ID: "late", URL: fmt.Sprint(url, "/", i)}))
		equal(t, "a late notice", nextFrom(t, deliveries), fmt.Sprint("/", i, "   task COMPLETED, result=paid"))
	}
	_, err = agent.CreateTaskPushConfig(ctx, &a2a.PushConfig{TaskID: id, URL: url})
	wantA2AError(t, err, a2a.ErrInvalidParams, "has been given 10")

	m.tenant.call("DELETE /v1/listings/acme/agent/sessions/"+s.Turn.Session, "")
	m.tenant.call("DELETE /v1/runs/"+s.ID+"/content", "").want(t, http.StatusOK, "")
	testenv.Eventually(t, "erasure takes the configurations", func() bool {
		return len(must(agent.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: id}))) == 0
	})
}
