package run

import "slices"

// Status is where a run stands.
type Status string

// The statuses. A run is accepted as Queued. The API shows Suspended and Resuming as running.
const (
	Queued      Status = "queued"
	Running     Status = "running"
	Suspended   Status = "suspended" // its machine is stored, and it waits
	Resuming    Status = "resuming"  // its machine is stored, and it needs only a host
	Succeeded   Status = "succeeded"
	Failed      Status = "failed"
	TimedOut    Status = "timed_out"
	OutOfMemory Status = "out_of_memory"
	Cancelled   Status = "cancelled"
	Revoked     Status = "revoked"
	Lost        Status = "lost"
)

// A Step is what moves a run from one status to another.
type Step string

// The steps.
const (
	Claim   Step = "claim"   // a host begins an attempt
	Report  Step = "report"  // that host says how it ended
	Suspend Step = "suspend" // or has stored its machine; a run that was to be stopped ends instead
	Wake    Step = "wake"    // one of its waits has an outcome
	Expire  Step = "expire"  // it has waited for as long as it may
	Lose    Step = "lose"    // that host has been silent for longer than its lease
	Cancel  Step = "cancel"  // its tenant or an operator no longer wants it
	Revoke  Step = "revoke"  // its version may no longer run
	GiveUp  Step = "give up" // no host can take it
	Restore Step = "restore" // the records were restored from a backup in which it was unfinished
)

// A Transition lets a step take a run from a status to any of some others.
type Transition struct {
	From Status
	Step Step
	To   []Status
}

// Lifecycle is every change of status that the records allow. A status with no row is final.
//
// A running run is cancelled, revoked or expired by telling its host, which then reports. However a run
// ends once a revocation has caught it, it ends as Revoked.
var Lifecycle = []Transition{
	{Queued, Claim, []Status{Running}},
	{Queued, Cancel, []Status{Cancelled, Revoked}},
	{Queued, Revoke, []Status{Revoked}},
	{Queued, GiveUp, []Status{Failed, Revoked}},
	{Queued, Restore, []Status{Lost, Revoked}},
	{Running, Report, []Status{Succeeded, Failed, TimedOut, OutOfMemory, Cancelled, Lost, Revoked}},
	{Running, Lose, []Status{Lost, Revoked}},
	{Running, Restore, []Status{Lost, Revoked}},
	{Running, Suspend, []Status{Suspended, Resuming, Cancelled, TimedOut, Failed, Revoked}},
	{Suspended, Wake, []Status{Resuming}},
	{Suspended, Expire, []Status{TimedOut, Revoked}},
	{Suspended, Cancel, []Status{Cancelled, Revoked}},
	{Suspended, Revoke, []Status{Revoked}},
	{Suspended, Restore, []Status{Lost, Revoked}},
	{Resuming, Claim, []Status{Running}},
	{Resuming, Expire, []Status{TimedOut, Revoked}},
	{Resuming, Cancel, []Status{Cancelled, Revoked}},
	{Resuming, Revoke, []Status{Revoked}},
	{Resuming, GiveUp, []Status{Failed, Revoked}},
	{Resuming, Restore, []Status{Lost, Revoked}},
}

// Stored reports whether a run of this status has begun, and is now only a machine in the store.
func (s Status) Stored() bool { return s == Suspended || s == Resuming }

// Leads reports whether the step may take a run from one status to the other.
func (s Step) Leads(from, to Status) bool {
	return slices.ContainsFunc(Lifecycle, func(t Transition) bool { return t.From == from && t.Step == s && slices.Contains(t.To, to) })
}

// Before lists the statuses from which any of the steps can be taken. Given none, it lists all that are not final.
func Before(steps ...Step) (from []Status) {
	for _, t := range Lifecycle {
		if (len(steps) == 0 || slices.Contains(steps, t.Step)) && !slices.Contains(from, t.From) {
			from = append(from, t.From)
		}
	}
	return from
}

// Done reports whether the status is final.
func (s Status) Done() bool {
	return s != "" && !slices.ContainsFunc(Lifecycle, func(t Transition) bool { return t.From == s })
}

// An Attempt is one host's turn at a run. Whatever a host says of a run names its attempt, and counts
// only if that is the run's own.
type Attempt struct {
	// Host is empty until the attempt is claimed.
	Host string
	// Epoch is 0 for the first, and rises whenever a run leaves its host unfinished.
	Epoch int64
}
