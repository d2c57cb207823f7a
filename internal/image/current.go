package image

// Current reports whether the cache still has the very files that the handle was given: none has been evicted,
// or found damaged. It may be called after Close.
func (h *Handle) Current() bool {
	if h.image == nil {
		return false
	}
	h.cache.mu.Lock()
	defer h.cache.mu.Unlock()
	return h.cache.images[h.image.sum] == h.image && h.image.drops() == h.drops
}
