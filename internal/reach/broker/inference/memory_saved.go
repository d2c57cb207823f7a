package inference

import "encoding/json"

// Remembered is a Memory as it is stored while its run is suspended.
type Remembered struct {
	Owned         map[string]bool     `json:"owned,omitempty"`
	Stored        map[string]int64    `json:"stored,omitempty"`
	Conversations []savedConversation `json:"conversations,omitempty"`
}

type savedConversation struct {
	ID     string                     `json:"id"`
	Items  []json.RawMessage          `json:"items"`
	Output map[string]json.RawMessage `json:"output"`
	Size   int                        `json:"size"`
}

// Save returns all that a Memory holds, which must no longer be in use.
func (m *Memory) Save() Remembered {
	saved := Remembered{Owned: m.owned, Stored: m.stored}
	for _, c := range m.conversations {
		saved.Conversations = append(saved.Conversations, savedConversation{c.id, c.items, c.output, c.size})
	}
	return saved
}

// Load fills a new Memory.
func (m *Memory) Load(saved Remembered) {
	m.owned, m.stored = saved.Owned, saved.Stored
	for _, c := range saved.Conversations {
		m.conversations, m.size = append(m.conversations, conversation{c.ID, c.Items, c.Output, c.Size}), m.size+c.Size
	}
}
