package suspended

import (
	"context"
	"sync"
)

// InMemory is a Store that holds its objects itself. Its zero value is empty.
type InMemory struct{ objects sync.Map }

// Put implements Store.
func (m *InMemory) Put(_ context.Context, name string, data []byte) error {
	m.objects.Store(name, data)
	return nil
}

// Get implements Store.
func (m *InMemory) Get(_ context.Context, name string) ([]byte, error) {
	if data, ok := m.objects.Load(name); ok {
		return data.([]byte), nil
	}
	return nil, ErrMissing
}
