package invoker

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/invoker/internal/journal"
)

const carriedFormat = 1

// carried is the host's side of a suspended machine. It is stored with the machine, sealed, as JSON.
type carried struct {
	Format int          `json:"format"`
	Open   egress.Open  `json:"open,omitzero"`
	Broker broker.State `json:"broker,omitzero"`

	// The rest is the run's own, and no part of a session's next turn.
	Traffic   egress.Totals   `json:"traffic,omitzero"`
	Recording recordingCounts `json:"recording,omitzero"`
	Journal   journal.Counts  `json:"journal,omitzero"`
	// Used is how much of limits.timeout is gone.
	Used time.Duration `json:"used_ns,omitempty"`
	// Token is the one that the guest was given.
	Token  string          `json:"token,omitempty"`
	Stdout []byte          `json:"stdout,omitempty"`
	Stderr []byte          `json:"stderr,omitempty"`
	Waits  map[string]bool `json:"waits,omitempty"`
}

// forNextTurn is what a session keeps of a run that has ended: the guest's open connections, and what its calls may refer to.
func (c carried) forNextTurn() carried {
	return carried{Open: c.Open.ForAnotherRun(), Broker: broker.State{Replies: c.Broker.Replies}}
}

func (c carried) encode() ([]byte, error) {
	c.Format = carriedFormat
	return json.Marshal(c)
}

func decodeCarried(extra []byte) (c carried, err error) {
	if err := json.Unmarshal(extra, &c); err != nil {
		return c, fmt.Errorf("%w: %w", suspended.ErrRefused, err)
	}
	if c.Format != carriedFormat {
		// Another host may be new enough.
		return c, fmt.Errorf("the machine was suspended by a later release of Souk, in format %d", c.Format)
	}
	return c, nil
}
