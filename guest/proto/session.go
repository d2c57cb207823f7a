package proto

// Sessions, since version 3. A guest that was told to Stay takes one Task after another.
//
// A runtime ends a turn with Parked in place of Exit, and waits for the next. Init stops every process, and reports
// the turn as it would a run. If the command has ended instead, and with code 0, init starts its Anew. Either way the
// Exit is followed by State, if StateDir has changed, and last by Parked, which holds one byte after a new start.
const (
	// Stay is from the host, and is answered by Done.
	Stay Kind = 17
	// Restore, from the host, is part of a tar archive that takes the place of StateDir. The first ends every
	// process. None means that the archive is whole: init starts Anew, and answers with Parked.
	Restore Kind = 18
	// State, from init, is part of a tar archive of StateDir. None means that it is whole.
	State Kind = 56
)

const (
	// StateDir has the files that a session keeps even when it must leave its machine.
	StateDir = "/state"
	// MaxStateBytes bounds their archive.
	MaxStateBytes = 256 << 20
	// TaskFile holds a script's input.
	TaskFile = "/run/task.json"
)
