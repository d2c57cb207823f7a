package run

// ReadyForkPhase takes the place of "restore" in the record of a run that had a ready fork.
const ReadyForkPhase = "ready_fork"
