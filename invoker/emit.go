package invoker

import (
	"encoding/json"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/wire"
)

// emit records what the agent emitted, and sends it ahead to the gateways where someone follows the run.
func (a *attempt) emit(value json.RawMessage) {
	if event, live := a.journal.Emit(value); live {
		event.Epoch = a.offer.Epoch
		_ = bus.Publish(a.server.life, a.server.cfg.Bus, wire.LiveEvents(a.offer.ID), a.server.cfg.Host, event) // It comes by the journal too.
	}
}
