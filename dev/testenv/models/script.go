package models

import (
	"fmt"
	"slices"
	"strings"
)

// A Script says what the model does. It keeps no state: each reply follows from the conversation that it is sent.
//
// In each of the user's turns the model makes Calls, one in each reply, and then says Answer, the calls' results
// and "(turn N)". It stops calling at a tool that is not offered. If it is offered final_answer, it answers through that.
type Script struct {
	Calls  []Call
	Answer string
	// Reply, if set, decides instead.
	Reply func(Conversation) Reply
	// Thinks begins each reply with reasoning, which clients must send back.
	Thinks bool
	// Searches is how often the model searches the web in a reply, if it is offered that.
	Searches int
	// NewFields are taken though no schema has them yet.
	NewFields []string
}

// A Call is of a tool that the client runs.
type Call struct {
	// Tool is an offered tool's name, or its end.
	Tool string
	// Args is a JSON object.
	Args string
}

// A Reply is a text, or else a call.
type Reply struct {
	Text string
	Call *Call
}

// A Conversation is a request, in no API's terms.
type Conversation struct {
	API, Model, System string
	// Tools are the names of those offered.
	Tools    []string
	Messages []Message

	searchable bool
	unanswered []string
}

// The roles of a Message.
const (
	User      = "user"
	Assistant = "assistant"
	// ToolCall has the tool's name as its text.
	ToolCall   = "call"
	ToolResult = "result"
)

// A Message is one step of a Conversation.
type Message struct{ Role, Text string }

func (c *Conversation) say(role, words string) {
	switch {
	case role == "system", role == "developer":
		c.System += words
	case words != "":
		c.Messages = append(c.Messages, Message{role, words})
	}
}

func (c *Conversation) call(id any, name any) {
	c.Messages, c.unanswered = append(c.Messages, Message{ToolCall, text(name)}), append(c.unanswered, text(id))
}

func (c *Conversation) result(id any, words string) error {
	i := slices.Index(c.unanswered, text(id))
	if i < 0 {
		return fmt.Errorf("the result for %q follows no such call", id)
	}
	c.Messages, c.unanswered = append(c.Messages, Message{ToolResult, words}), slices.Delete(c.unanswered, i, i+1)
	return nil
}

func (c *Conversation) offered(suffix string) (name string, found bool) {
	i := slices.IndexFunc(c.Tools, func(name string) bool { return strings.HasSuffix(name, suffix) })
	if i < 0 || slices.Contains(c.Tools, suffix) {
		return suffix, i >= 0
	}
	return c.Tools[i], true
}

// turn counts the user's turns, and returns the results of the calls in the last. What the user says straight after
// a result, as some frameworks do, begins no turn.
func (c *Conversation) turn() (number int, results []string) {
	answered := true
	for _, m := range c.Messages {
		switch m.Role {
		case User:
			if answered {
				number, results, answered = number+1, nil, false
			}
		case Assistant:
			answered = true
		case ToolCall:
			answered = m.Text == "final_answer"
		case ToolResult:
			results = append(results, m.Text)
		}
	}
	return number, results
}

func (x *exchange) decide(c Conversation) (Reply, error) {
	c.API, c.Model = x.API, x.model
	if len(c.unanswered) > 0 {
		return Reply{}, fmt.Errorf("the call %q has no result", c.unanswered[0])
	}
	if x.script.Reply != nil {
		return x.script.Reply(c), nil
	}
	number, results := c.turn()
	if calls := x.script.Calls; len(results) < len(calls) {
		if name, found := c.offered(calls[len(results)].Tool); found {
			return Reply{Call: &Call{name, calls[len(results)].Args}}, nil
		}
	}
	answer := fmt.Sprintf("%s (turn %d)", strings.Join(append([]string{x.script.Answer}, results...), " "), number)
	if name, found := c.offered("final_answer"); found {
		return Reply{Call: &Call{name, encode(object{"answer": answer})}}, nil
	}
	return Reply{Text: answer}, nil
}

func (x *exchange) searches(c Conversation) int {
	if !c.searchable {
		return 0
	}
	return x.script.Searches
}
