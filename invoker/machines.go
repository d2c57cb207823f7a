package invoker

import (
	"context"
	"fmt"

	"github.com/soukhq/souk/internal/machine/suspended"
	"github.com/soukhq/souk/internal/wire"
)

// machineStore is the object store as one attempt may use it: through a gateway, for its run's machine.
type machineStore struct{ *attempt }

func (m machineStore) Put(ctx context.Context, name string, data []byte) error {
	_, err := m.carry(ctx, wire.MachinePuts, name, data)
	return err
}

func (m machineStore) Get(ctx context.Context, name string) ([]byte, error) {
	return m.carry(ctx, wire.MachineGets, name, nil)
}

func (m machineStore) carry(ctx context.Context, call wire.Call[wire.MachineObject, wire.MachineObjectReply], name string, data []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	reply, err := ask(ctx, m.server, call, wire.MachineObject{Run: m.offer.ID, Epoch: m.offer.Epoch, Name: name, Data: data}, never)
	if err == nil && reply.Refusal != "" {
		err = fmt.Errorf("%w: %s", suspended.ErrRefused, reply.Refusal)
	}
	return reply.Data, err
}
