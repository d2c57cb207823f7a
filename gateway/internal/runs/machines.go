package runs

import (
	"context"
	"errors"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/wire"
)

// Carrier takes the objects of suspended machines between hosts and the store.
type Carrier struct{ Machines records.Machines }

// Put stores an object.
func (c Carrier) Put(ctx context.Context, host string, put wire.MachineObject) (wire.MachineObjectReply, error) {
	if err := put.CheckName(); err != nil {
		return wire.MachineObjectReply{Refusal: err.Error()}, nil
	}
	if len(put.Data) > wire.MaxMachineObjectBytes {
		return wire.MachineObjectReply{Refusal: "the object is too large"}, nil
	}
	return carried(nil, c.Machines.Put(ctx, host, put))
}

// Get reads an object.
func (c Carrier) Get(ctx context.Context, host string, get wire.MachineObject) (wire.MachineObjectReply, error) {
	if err := get.CheckName(); err != nil {
		return wire.MachineObjectReply{Refusal: err.Error()}, nil
	}
	return carried(c.Machines.Get(ctx, host, get))
}

// carried tells the failures that asking again cannot mend from those that it may.
func carried(data []byte, err error) (wire.MachineObjectReply, error) {
	if _, full := errors.AsType[*records.FullError](err); full || errors.Is(err, records.ErrNotYours) || errors.Is(err, records.ErrMachineMissing) {
		return wire.MachineObjectReply{Refusal: err.Error()}, nil
	}
	return wire.MachineObjectReply{Data: data}, err
}
