package proto

// Rehearsals. A fork that waits for a run first takes a Task that is none, and so pays the faults and translation of a first use.
const (
	// Rehearse is from the host, after a Renew. The Task that follows runs no agent code, and is answered, after whatever
	// a run might send, by Parked. With one byte of payload, or a runtime that cannot rehearse, only init does.
	Rehearse Kind = 19

	// RehearseVersion is the first Version that knows it. An earlier init would take the Task for a run.
	RehearseVersion = 4
)

// What a runtime's Parked holds if it can rehearse. It then takes a Task whose header has "rehearsal", and parks again.
// Every other process stays stopped meanwhile.
const (
	// RehearsesAlone has the runtime's other threads stay stopped too.
	RehearsesAlone byte = 1
	// RehearsesWithThreads says that none of them runs the agent's code.
	RehearsesWithThreads byte = 2
)
