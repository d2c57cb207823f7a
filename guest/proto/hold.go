package proto

// Pausing a run. A snapshot loses what is on its way through the channel, so the host first has it emptied.
const (
	// Hold is answered by Held, unless the run has ended. Init then leaves its command unheard, and says nothing
	// more of it, until a request other than Hello.
	Hold Kind = 10
	Held Kind = 55

	// HoldVersion is the first Version that knows them.
	HoldVersion = 3
)
