package wire

import "github.com/soukhq/souk/internal/run"

// Turn is what a host needs to run one of a session's turns.
type Turn struct {
	Session string `json:"session"`
	// Snapshot is the digest of the image that Kept.Machine differs from. A host that is offered another starts
	// from that, with only the session's files. It is empty before the first turn, or if the version has changed.
	Snapshot string `json:"snapshot,omitempty"`
	Kept
}

// Kept is a session as a turn left it. It is stored, and all that it refers to is sealed under the MachineKey.
type Kept struct {
	Machine run.Machine `json:"machine,omitzero"`
	// Files is an archive of /state.
	Files []run.Chunk `json:"files,omitempty"`
	// History is what the host's policy remembers of the earlier turns.
	History Sealed `json:"history,omitempty"`
}

// TurnEnd comes with the Finish of a turn, once all its objects are stored. Unless the turn succeeded, only History counts.
type TurnEnd struct {
	Kept
	// Objects names all that the machine needs.
	Objects []string `json:"objects"`
}
