package run

// A Chunk is a part of an archive, stored as one object beside a suspended machine.
type Chunk struct {
	Object string `json:"object"`
	// Sum is a keyed hash of its content, by which the next archive finds that it has the same part.
	Sum string `json:"sum"`
}
