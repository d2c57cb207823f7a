// Package suspendedtest has a store of suspended machines for tests.
package suspendedtest

import (
	"context"
	"sync"

	"github.com/soukhq/souk/internal/machine/suspended"
)

// Store maps names to []byte. Its zero value is empty.
type Store struct{ sync.Map }

// Put implements suspended.Store.
func (s *Store) Put(_ context.Context, name string, data []byte) error {
	s.Store(name, data)
	return nil
}

// Get implements suspended.Store.
func (s *Store) Get(_ context.Context, name string) ([]byte, error) {
	if data, ok := s.Load(name); ok {
		return data.([]byte), nil
	}
	return nil, suspended.ErrMissing
}
