package inference

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
)

// MaxRemembered bounds the replies that one run keeps in the host's memory. The oldest go first.
const MaxRemembered = 16 << 20

// What a reply, an item and a use of an item cost in memory, besides their texts.
const replyOverhead, itemOverhead, useOverhead = 200, 100, 8

// Memory is what providers have told one run, or one session. Under a key that tenants share, nothing is stored
// at the provider, so this stands in for its storage. An id that is not here means nothing.
type Memory struct {
	mu sync.Mutex
	// replies are in order, oldest first.
	replies   []*reply
	replyByID map[string]*reply
	// An item is held once, however many turns of a conversation repeat it.
	itemByText, itemByID map[string]*item
	size                 int
}

// A reply is a response, a message or a sound.
type reply struct {
	id string
	// stored is the tokens of a response that the provider stored, which a call that continues it pays again.
	stored *int64
	// conversation is any other response's input, and then its output.
	conversation []*item
	// named are the items that it made or was sent by id, which last as long as it does.
	named []*item
}

type item struct {
	// id is empty unless a provider made the item.
	id, text string
	uses     int
}

// intern returns the one copy of an item.
func (m *Memory) intern(id, text string) *item {
	if m.itemByText == nil {
		m.itemByText, m.itemByID = map[string]*item{}, map[string]*item{}
	}
	it := m.itemByText[text]
	if it == nil {
		it = &item{text: text}
		m.itemByText[text], m.size = it, m.size+len(text)+itemOverhead
	}
	if id != "" {
		it.id, m.itemByID[id] = id, it
	}
	return it
}

func (m *Memory) add(r *reply) {
	if m.replyByID == nil {
		m.replyByID = map[string]*reply{}
	}
	m.replies, m.replyByID[r.id] = append(m.replies, r), r
	m.use(r, 1)
}

// use counts a reply in or out, and drops the items that no other has.
func (m *Memory) use(r *reply, by int) {
	m.size += by * (len(r.id) + replyOverhead + useOverhead*(len(r.conversation)+len(r.named)))
	for _, it := range slices.Concat(r.conversation, r.named) {
		if it.uses += by; it.uses == 0 {
			delete(m.itemByText, it.text)
			if m.size -= len(it.text) + itemOverhead; m.itemByID[it.id] == it {
				delete(m.itemByID, it.id)
			}
		}
	}
}

func (m *Memory) trim() {
	for m.size > MaxRemembered {
		oldest := m.replies[0]
		if m.replies[0], m.replies = nil, m.replies[1:]; m.replyByID[oldest.id] == oldest {
			delete(m.replyByID, oldest.id)
		}
		m.use(oldest, -1)
	}
}

// own notes the ids of messages and sounds.
func (m *Memory) own(ids ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if id != "" && m.replyByID[id] == nil {
			m.add(&reply{id: id})
		}
	}
	m.trim()
}

func (m *Memory) keep(r *Request, id string, tokens int64, output []json.RawMessage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept := &reply{id: id}
	for _, sent := range objects(r.fields["input"]) {
		if id, _ := sent["id"].(string); m.itemByID[id] != nil {
			kept.named = append(kept.named, m.itemByID[id])
		}
	}
	if !r.shared {
		kept.stored = &tokens
	} else if r.Route == responses { // A compaction's output takes its input's place.
		for _, sent := range inputItems(r.raw()["input"]) {
			kept.conversation = append(kept.conversation, m.intern("", string(strictjson.Encode(sent))))
		}
	}
	for _, made := range output {
		it := m.intern(headOf(made).ID, string(strictjson.Encode(made)))
		if kept.named = append(kept.named, it); r.shared {
			kept.conversation = append(kept.conversation, it)
		}
	}
	m.add(kept)
	m.trim()
}

type itemHead struct {
	ID   string `json:"id"`
	Type string `json:"type"`
}

func headOf(item json.RawMessage) (head itemHead) {
	_ = json.Unmarshal(item, &head) // What has no id is left with none.
	return head
}

// inputItems reads the input of the Responses API, of which a text is short for one message.
func inputItems(input json.RawMessage) (items []json.RawMessage) {
	if json.Unmarshal(input, &items) != nil && input != nil {
		return []json.RawMessage{strictjson.Encode(object{"role": "user", "content": input})}
	}
	return items
}

var errForeignResponse = errors.New("previous_response_id, comparison_response_id and previous_message_id must name recent replies of this run or its session")

// GrowthError says by how many bytes a request would grow, if that is more than it has room for.
type GrowthError int64

func (GrowthError) Error() string {
	return "the earlier items that the request refers to are too large"
}

// Resolve returns a request whose ids can reach only what is this run's, and the tokens of the stored
// response that it continues. Shared means that other tenants use the same account at the provider.
// The request may grow by room bytes.
func (m *Memory) Resolve(r *Request, shared bool, room int64) (resolved *Request, history int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	previous := m.replyByID[r.Previous]
	if r.Previous != "" && (previous == nil || shared != (previous.stored == nil)) || r.Compared != "" && m.replyByID[r.Compared] == nil {
		return nil, 0, errForeignResponse
	}
	for _, message := range objects(r.fields["messages"]) {
		audio, _ := message["audio"].(object)
		if id, _ := audio["id"].(string); shared && message["audio"] != nil && m.replyByID[id] == nil {
			return nil, 0, errors.New("a message's audio must be from a reply in this run; send its transcript instead")
		}
	}
	if previous != nil && !shared {
		history, previous = *previous.stored, nil
	}
	if r.Route.items {
		if r, err = m.selfContained(r, previous, shared, room); err != nil {
			return nil, 0, err
		}
	}
	r.shared = shared
	return r, history, nil
}

// isReference reports whether an item of the input is only an id.
func isReference(item object) bool {
	return item != nil && (item["type"] == "item_reference" || item["type"] == nil && item["role"] == nil)
}

// selfContained spells out what a request continues or refers to. Under a shared key it drops the ids that are not this run's.
func (m *Memory) selfContained(r *Request, previous *reply, shared bool, room int64) (*Request, error) {
	needsResolving := func(sent object) bool {
		id, _ := sent["id"].(string)
		return isReference(sent) || shared && sent["id"] != nil && (m.itemByID[id] == nil || isStub(sent))
	}
	given := list(r.fields["input"])
	if previous == nil && !slices.ContainsFunc(objects(given), needsResolving) {
		return r, nil
	}
	var growth int64
	recall := func(it *item) json.RawMessage {
		if growth += int64(len(it.text)); growth > room {
			return nil
		}
		return json.RawMessage(it.text)
	}
	fields := r.raw()
	items := inputItems(fields["input"])
	for i, sent := range given {
		sent, _ := sent.(object)
		if !needsResolving(sent) {
			continue
		}
		switch id, _ := sent["id"].(string); {
		case m.itemByID[id] != nil:
			items[i] = recall(m.itemByID[id])
		case isReference(sent), isStub(sent) && sent["result"] == nil:
			return nil, fmt.Errorf("the item %.64q is not a recent one of this run or its session; send it whole, a reasoning item with its encrypted_content", id)
		default:
			items[i] = edit(items[i], func(members rawObject) { delete(members, "id") })
		}
	}
	var earlier []json.RawMessage
	if previous != nil {
		delete(fields, "previous_response_id")
		for _, it := range previous.conversation {
			earlier = append(earlier, recall(it))
		}
	}
	if growth > room {
		return nil, GrowthError(growth)
	}
	fields["input"] = strictjson.Encode(slices.Concat(earlier, items))
	return r.Route.Parse(strictjson.Encode(fields))
}
