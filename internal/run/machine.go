package run

// Machine refers to a guest that is stored as its difference from its image.
type Machine struct {
	Digest string `json:"digest"`
	// Bytes is what its objects take in the store.
	Bytes int64 `json:"bytes"`
}
