package serving

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/soukhq/souk/guest/proto"
)

// ProtocolA2A is the Spec.Protocol of a server that speaks the JSON-RPC of A2A 1.0.
const ProtocolA2A = "a2a"

// The protocol's types are written here, as far as they are needed, since its library would bring net/http into init.
type (
	a2aMessage struct {
		ID      string    `json:"messageId"`
		Role    string    `json:"role"`
		Context string    `json:"contextId,omitempty"`
		Task    string    `json:"taskId,omitempty"`
		Parts   []a2aPart `json:"parts"`
	}
	a2aStatus struct {
		State   string
		Message a2aMessage
	}
	a2aArtifact struct {
		ArtifactID string
		Parts      []a2aPart
	}
	// a2aChange is a task, or an update of one.
	a2aChange struct {
		ID, TaskID, ContextID string
		Status                a2aStatus
		Artifacts             []a2aArtifact
		Artifact              a2aArtifact
		Append                bool
	}
	a2aReply struct {
		Result struct {
			Message                            *a2aMessage
			Task, StatusUpdate, ArtifactUpdate *a2aChange
		}
		Error *struct {
			Code    int
			Message string
		}
	}
)

// maxA2AReply has room for a run's files in base64, and its result.
const maxA2AReply = 2 * proto.MaxFileBytes

var errNoStreaming = errors.New("the server does not stream")

// conversation is a run as one task of an A2A server.
type conversation struct {
	*server
	run  Task
	head string
	link io.Writer

	task, context string
	status        a2aStatus
	artifacts     []a2aArtifact
}

func (s *server) converse(task Task, head string, link io.Writer) ([]byte, error) {
	return (&conversation{server: s, run: task, head: head, link: link}).hold(proto.InputDir, proto.ArtifactDir)
}

// hold sends the input as a message, puts each of the server's questions to the run's caller, and returns the result.
func (c *conversation) hold(inputDir, artifactDir string) ([]byte, error) {
	c.context = c.run.Session
	parts, err := withFiles(partsOf(c.run.Input), inputDir)
	for n := 0; err == nil; n++ {
		message := a2aMessage{ID: fmt.Sprint(c.run.Run, "-", n), Role: "ROLE_USER", Context: c.context, Task: c.task, Parts: parts}
		if err = c.send("SendStreamingMessage", message); errors.Is(err, errNoStreaming) {
			err = c.send("SendMessage", message)
		}
		said := c.status.Message.Parts
		switch state := strings.TrimPrefix(c.status.State, "TASK_STATE_"); {
		case err != nil:
		case state == "COMPLETED":
			return resultOf(c.artifacts, said, artifactDir)
		case state == "INPUT_REQUIRED":
			parts, err = c.ask(valueOf(said))
		default:
			err = fmt.Errorf("the server left its task as %s: %s", cmp.Or(state, "nothing"), valueOf(said))
		}
	}
	return nil, err
}

func (c *conversation) send(method string, message a2aMessage) error {
	body, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": message.ID, "method": method, "params": map[string]any{"message": message}})
	if err != nil {
		return err
	}
	connection, reply, err := c.post(c.head+"A2A-Version: 1.0\r\n", body)
	if err != nil {
		return err
	}
	defer connection.Close()
	if err := refusalOf(reply); err != nil {
		return fmt.Errorf("POST %s: %w", c.spec.Path, err)
	}
	c.status = a2aStatus{}
	for e, err := range a2aReplies(reply) {
		if err != nil {
			return fmt.Errorf("the reply broke off: %w", err)
		}
		var reply a2aReply
		if err := json.Unmarshal([]byte(e.data), &reply); err != nil {
			return fmt.Errorf("the reply is not of A2A 1.0: %w", err)
		}
		const unsupportedOperation = -32004
		switch failure := reply.Error; {
		case failure != nil && failure.Code == unsupportedOperation && method != "SendMessage" && c.status.State == "":
			return errNoStreaming
		case failure != nil:
			return fmt.Errorf("the server answered with the error %d: %s", failure.Code, failure.Message)
		}
		// A server may keep its stream open at a question.
		if err := c.apply(reply); err != nil || reply.Result.StatusUpdate != nil && strings.HasSuffix(c.status.State, "_REQUIRED") {
			return err
		}
	}
	return nil
}

func a2aReplies(reply response) iter.Seq2[event, error] {
	if strings.HasPrefix(reply.header.Get("Content-Type"), "text/event-stream") {
		return serverSentEvents(reply.body, maxA2AReply)
	}
	return func(yield func(event, error) bool) {
		body, err := io.ReadAll(io.LimitReader(reply.body, maxA2AReply))
		yield(event{data: string(body)}, err)
	}
}

func (c *conversation) apply(reply a2aReply) error {
	result := reply.Result
	change := cmp.Or(result.Task, result.StatusUpdate, result.ArtifactUpdate, &a2aChange{})
	c.task, c.context = cmp.Or(change.ID, change.TaskID, c.task), cmp.Or(change.ContextID, c.context)
	switch {
	case result.Message != nil:
		c.status = a2aStatus{"TASK_STATE_COMPLETED", *result.Message}
	case result.Task != nil:
		if c.status = change.Status; change.Artifacts != nil {
			c.artifacts = change.Artifacts
		}
	case result.StatusUpdate != nil:
		if c.status = change.Status; c.status.State == "TASK_STATE_WORKING" && len(c.status.Message.Parts) > 0 {
			return c.emit(fmt.Appendf(nil, `{"status":%s}`, valueOf(c.status.Message.Parts)))
		}
	case result.ArtifactUpdate != nil:
		return c.extend(change.Artifact, change.Append)
	}
	return nil
}

// extend emits an artifact's text as it comes.
func (c *conversation) extend(artifact a2aArtifact, appends bool) error {
	switch i := slices.IndexFunc(c.artifacts, func(a a2aArtifact) bool { return a.ArtifactID == artifact.ArtifactID }); {
	case i < 0:
		c.artifacts = append(c.artifacts, artifact)
	case appends:
		c.artifacts[i].Parts = append(c.artifacts[i].Parts, artifact.Parts...)
	default:
		c.artifacts[i] = artifact
		return nil // What was emitted cannot be replaced, and the result will have this.
	}
	for _, p := range artifact.Parts {
		if p.Text != nil {
			if err := c.emit(quote(*p.Text)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *conversation) emit(value []byte) error {
	if len(value) > proto.MaxEvent {
		return nil // It is too large to be progress, and an artifact is in the result too.
	}
	_, err := c.link.Write(proto.AppendEmit(nil, value))
	return err
}

// ask waits, for as long as it takes, for the caller's answer.
func (c *conversation) ask(question []byte) ([]a2aPart, error) {
	broker, err := netip.ParseAddrPort(strings.TrimPrefix(os.Getenv("SOUK_BROKER_URL"), "http://"))
	if err != nil {
		return nil, fmt.Errorf("the server asks a question, and there is no broker: %w", err)
	}
	connection, err := dial(broker, 0)
	if err != nil {
		return nil, fmt.Errorf("ask: %w", err)
	}
	defer connection.Close()
	head := "Content-Type: application/json\r\nAuthorization: Bearer " + c.run.Env["SOUK_RUN_TOKEN"] + "\r\n"
	reply, err := request(connection, broker.String(), "POST /ask", head, fmt.Appendf(nil, `{"question":%s}`, question))
	var answered struct {
		Answer json.RawMessage
		Detail string
	}
	if err == nil {
		err = json.NewDecoder(reply.body).Decode(&answered)
	}
	if err == nil && reply.code >= 300 {
		err = errors.New(answered.Detail)
	}
	if err != nil {
		return nil, fmt.Errorf("the question %.200s was not answered: %w", question, err)
	}
	return partsOf(answered.Answer), nil
}
