package console

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	souk "github.com/soukhq/souk/sdk/go"
)

// maxTurns and maxSessions bound what a chat page shows.
const maxTurns, maxSessions = 40, 30

type chatPage struct {
	*souk.Listing
	// Chat is the session's name. Session is nil until it has been sent a turn.
	Chat    string
	Session *souk.Session
	Turns   []turn
	Earlier bool
	Others  []souk.Session
	// Shapes are the ways in which a message may become an input, and Shape is the one on offer.
	Shapes []string
	Shape  string
	Nonce  string
}

// A turn is a run as a conversation shows it.
type turn struct {
	*souk.Run
	Said string
	// Streamed is what the agent emitted, and Answer its result, unless that only repeats it.
	Streamed, Answer string
	shape            string
}

func (v *visit) chatURL(session string) string {
	return root + "chat/" + v.listing() + "?" + url.Values{"session": {session}}.Encode()
}

func (v *visit) chat() (err error) {
	p := chatPage{Chat: v.query("session"), Nonce: rand.Text()}
	if p.Chat == "" {
		return v.redirect(v.chatURL("chat-" + strings.ToLower(rand.Text()[:6])))
	}
	if !isName(p.Chat) {
		return errNoPage
	}
	if p.Listing, err = v.api.Listing(v.ctx, v.listing()); err != nil {
		return err
	}
	if p.Session, err = unlessMissing(v.api.Session(v.ctx, p.Name, p.Chat)); err != nil {
		return err
	}
	if p.Others, _, err = first(v.api.Sessions(v.ctx, p.Name), maxSessions); err != nil {
		return err
	}
	var runs []souk.Run
	if runs, p.Earlier, err = first(v.api.Runs(v.ctx, &souk.RunFilter{Listing: p.Name, Session: p.Chat}), maxTurns); err != nil {
		return err
	}
	p.Shapes = shapesOf(p.InputSchema)
	for _, run := range slices.Backward(runs) {
		t, err := v.turnOf(run.ID, p.Shapes)
		if err != nil {
			return err
		}
		p.Turns, p.Shape = append(p.Turns, t), cmp.Or(t.shape, p.Shape)
	}
	p.Shape = cmp.Or(v.field("shape"), p.Shape, p.Shapes[0])
	return v.render("chat", "Chat with "+p.Name, p)
}

// turnOf leaves the events of an unfinished run for the page to follow.
func (v *visit) turnOf(id string, shapes []string) (t turn, err error) {
	if t.Run, err = v.api.Run(v.ctx, id); err != nil {
		return t, err
	}
	if !slices.Contains(t.Erased, souk.PartInput) {
		input, err := v.api.Input(v.ctx, id)
		if err != nil {
			return t, err
		}
		t.Said, t.shape = textOf(input), shapeOf(input, shapes)
	}
	if !t.Status.Done() {
		return t, nil
	}
	var streamed strings.Builder
	var last json.RawMessage
	for event, err := range v.api.Events(v.ctx, id, nil) {
		if err != nil {
			return t, err
		}
		if event.Type == souk.EventOutput && streamed.Len() <= maxShown {
			last = event.Data
			streamed.WriteString(eventText(last))
		}
	}
	t.Streamed = streamed.String()
	if answer := textOf(t.Result); string(t.Result) != "null" && string(t.Result) != string(last) && answer != t.Streamed {
		t.Answer = answer
	}
	return t, nil
}

func (v *visit) say() error {
	input, err := messageAs(v.field("shape"), strings.ReplaceAll(v.field("message"), "\r\n", "\n"))
	if err == nil && v.query("session") == "" {
		err = errNoPage
	}
	if err == nil {
		// A form that is sent twice takes one turn.
		key := fmt.Sprintf("console-%x", sha256.Sum256(append([]byte(v.field("nonce")), input...)))
		_, err = v.api.Start(v.ctx, v.listing(), input, &souk.InvokeOptions{IdempotencyKey: key, Session: v.query("session")})
	}
	if err != nil {
		return v.again(err, v.chat)
	}
	return v.redirect(v.chatURL(v.query("session")))
}

func (v *visit) forkChat() error {
	if !isName(v.query("session")) {
		return errNoPage
	}
	fork, err := v.api.ForkSession(v.ctx, v.listing(), v.query("session"), v.field("name"))
	if err != nil {
		return v.again(err, v.chat)
	}
	return v.redirect(v.chatURL(fork.Name))
}

func (v *visit) confirmChatDeletion() error {
	if !isName(v.query("session")) {
		return errNoPage
	}
	session, err := v.api.Session(v.ctx, v.listing(), v.query("session"))
	if err != nil {
		return err
	}
	return v.ask(question{Verb: "Delete", Subject: "the session " + session.Name, Back: v.chatURL(session.Name), Effects: []string{
		"The agent's memory and files cannot be brought back. A turn that has not ended is cancelled.",
		"Its forks stay. So does each turn's run, with its input and result.",
	}})
}

func (v *visit) deleteChat() error {
	if !isName(v.query("session")) {
		return errNoPage
	}
	if err := v.api.DeleteSession(v.ctx, v.listing(), v.query("session")); err != nil {
		return err
	}
	return v.redirect(root + "chat/" + v.listing())
}
