package records

import (
	"context"
	"errors"
	"testing"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/image/blob"
)

// interruptedStore has something happen whenever an object is deleted.
type interruptedStore struct {
	blob.Store
	meanwhile func()
}

func (s interruptedStore) Delete(ctx context.Context, key string) error {
	s.meanwhile()
	return s.Store.Delete(ctx, key)
}

func testAnObjectLetGoDuringASweep(t *testing.T, url string) {
	s, ctx := open(t, url), t.Context()
	own, shared := machineObject{"own", "acme", content.Dir + "/own", 1}, machineObject{"shared", "acme", content.Dir + "/shared", 1}
	check(errors.Join(blob.PutBytes(ctx, s.blobs, own.object, []byte("x")), blob.PutBytes(ctx, s.blobs, shared.object, []byte("x"))))
	check(s.write(ctx, func(tx transaction) error {
		return errors.Join(addMachineObjects(ctx, tx, "run", []machineObject{own, shared}),
			addMachineObjects(ctx, tx, "session", []machineObject{shared}), dropMachine(ctx, tx, "run"))
	}))
	s.blobs = interruptedStore{s.blobs, func() {
		check(s.write(ctx, func(tx transaction) error { return dropMachine(ctx, tx, "session") }))
	}}

	check(s.Content.DeleteDiscarded(ctx))
	for object := range s.blobs.List(ctx, content.Dir) {
		t.Errorf("the store still has %s", object.Key)
	}
}
