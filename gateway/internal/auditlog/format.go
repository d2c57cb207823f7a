package auditlog

import (
	"time"

	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
)

// format is the version of the entries' bodies, which are this file's types. Every leaf commits to it, and
// every receipt names it. Verifying makes each body again from the records, so those of a format can never change.
// A field may be added only if it is absent from every earlier record.
const format = 1

// loggedRun is the body of a run's entry.
type loggedRun struct {
	Run            string        `json:"run"`
	Listing        string        `json:"listing"`
	Version        string        `json:"listing_version"`
	Publisher      string        `json:"publisher"`
	Tenant         string        `json:"tenant"`
	Trust          string        `json:"trust"`
	SnapshotDigest string        `json:"snapshot_digest"`
	Hypervisor     string        `json:"hypervisor"`
	Host           string        `json:"host,omitempty"`
	CreatedAt      time.Time     `json:"created_at"`
	StartedAt      time.Time     `json:"started_at,omitzero"`
	EndedAt        time.Time     `json:"ended_at,omitzero"`
	Status         run.Status    `json:"status"`
	ExitCode       *int          `json:"exit_code"`
	Verdict        string        `json:"verdict"`
	Revocation     string        `json:"revocation,omitempty"`
	ToolCalls      []run.Call    `json:"tool_calls"`
	EgressDenials  []run.Denial  `json:"egress_denials"`
	Traffic        []run.Traffic `json:"traffic"`
	Usage          run.Usage     `json:"usage"`
	Charge         loggedCharge  `json:"charge"`
	Incomplete     bool          `json:"incomplete"`
	// These are absent from the record of a run that never waited, and of one that was never suspended.
	Waits    []loggedWait    `json:"waits,omitempty"`
	Attempts []loggedAttempt `json:"attempts,omitempty"`
	// These are absent from the record of a run that its tenant invoked.
	Parent string `json:"parent,omitempty"`
	Root   string `json:"root,omitempty"`
}

type loggedWait struct {
	ID            string    `json:"id"`
	For           string    `json:"for"`
	Tool          string    `json:"tool,omitempty"`
	RequestDigest string    `json:"request_digest,omitempty"`
	Child         string    `json:"child,omitempty"`
	OpenedAt      time.Time `json:"opened_at"`
	EndedAt       time.Time `json:"ended_at,omitzero"`
	Result        string    `json:"result"`
	By            string    `json:"by,omitempty"`
	Key           string    `json:"key,omitempty"`
}

func waitBody(w records.Wait) loggedWait {
	return loggedWait{w.ID, string(w.For), w.Tool, w.Digest, w.Child, w.OpenedAt, w.EndedAt, string(w.Result), w.By, w.ByKey}
}

type loggedAttempt struct {
	Host      string    `json:"host"`
	Epoch     int64     `json:"epoch"`
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

type loggedCharge struct {
	Amount         int64 `json:"amount_micros"`
	Commission     int64 `json:"commission_micros"`
	Payout         int64 `json:"payout_micros"`
	Models         int64 `json:"models_micros,omitempty"`
	OperatorTokens int64 `json:"operator_tokens,omitempty"`
}

const clean, suspicious = "clean", "suspicious"

func runBody(r *records.Record) loggedRun {
	c, verdict := r.Charge(), clean
	if r.Outcome.Suspicious {
		verdict = suspicious
	}
	return loggedRun{
		Run: r.ID, Listing: r.Listing, Version: r.Version, Publisher: r.Publisher, Tenant: r.Tenant, Trust: r.Trust,
		SnapshotDigest: r.Snapshot, Hypervisor: r.Hypervisor, Host: r.Host, CreatedAt: r.CreatedAt, StartedAt: r.StartedAt, EndedAt: r.EndedAt,
		Status: r.Status, ExitCode: r.Outcome.ExitCode, Verdict: verdict, Revocation: r.Revocation,
		ToolCalls: r.Calls, EgressDenials: r.Denials, Traffic: append([]run.Traffic{}, r.Outcome.Traffic...), Usage: r.Outcome.Usage,
		Charge: loggedCharge{int64(c.Amount), int64(c.Commission), int64(c.Payout), int64(c.Models), c.OperatorTokens}, Incomplete: r.Incomplete(),
		Parent: r.Parent(), Root: r.Root().Run,
		Waits: records.Each(r.Waits, waitBody), Attempts: records.Each(r.Attempts(), func(a records.AttemptRecord) loggedAttempt { return loggedAttempt(a) }),
	}
}

// loggedAction is the body of an action's entry.
type loggedAction struct {
	ID      string            `json:"action"`
	Time    time.Time         `json:"time"`
	By      string            `json:"by"`
	Key     string            `json:"key,omitempty"`
	Kind    string            `json:"kind"`
	Subject string            `json:"subject,omitempty"`
	Detail  map[string]string `json:"detail,omitempty"`
}

// erasure is the body of an entry that says which records the retention policy erased. It never
// waits in a table to be sequenced, so it cannot be forged by writing to the database.
type erasure struct {
	Before time.Time `json:"logged_before"`
	Runs   []string  `json:"runs"`
}
