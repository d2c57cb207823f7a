package inference

// Remembered is a Memory as it is stored while its run is suspended, or between a session's turns.
type Remembered struct {
	Items   []savedItem  `json:"items,omitempty"`
	Replies []savedReply `json:"replies,omitempty"`
}

type savedItem struct {
	ID   string `json:"id,omitempty"`
	Text string `json:"text"`
}

// A savedReply has its items' places in Items.
type savedReply struct {
	ID           string `json:"id"`
	Stored       *int64 `json:"stored,omitempty"`
	Conversation []int  `json:"conversation,omitempty"`
	Named        []int  `json:"named,omitempty"`
}

// Save returns all that a Memory holds.
func (m *Memory) Save() (saved Remembered) {
	m.mu.Lock()
	defer m.mu.Unlock()
	place := map[*item]int{}
	places := func(items []*item) (found []int) {
		for _, it := range items {
			if _, listed := place[it]; !listed {
				place[it], saved.Items = len(saved.Items), append(saved.Items, savedItem{it.id, it.text})
			}
			found = append(found, place[it])
		}
		return found
	}
	for _, r := range m.replies {
		saved.Replies = append(saved.Replies, savedReply{r.id, r.stored, places(r.conversation), places(r.named)})
	}
	return saved
}

// Load fills a new Memory.
func (m *Memory) Load(saved Remembered) {
	var all []*item
	for _, it := range saved.Items {
		all = append(all, m.intern(it.ID, it.Text))
	}
	items := func(places []int) (found []*item) {
		for _, place := range places {
			found = append(found, all[place])
		}
		return found
	}
	for _, r := range saved.Replies {
		m.add(&reply{id: r.ID, stored: r.Stored, conversation: items(r.Conversation), named: items(r.Named)})
	}
}
