package souk

import (
	"encoding/json"
	"time"
)

// BuildStatus is where a build stands.
type BuildStatus string

// The statuses of a build.
const (
	BuildQueued    BuildStatus = "queued"
	BuildRunning   BuildStatus = "running"
	BuildSucceeded BuildStatus = "succeeded"
	BuildFailed    BuildStatus = "failed"
	// BuildCancelled was asked for, or came of a revocation. The build's Error says which.
	BuildCancelled BuildStatus = "cancelled"
)

// BuildStepQueue is the step of the events that give a waiting build's place.
const BuildStepQueue = "queue"

// Done reports whether the status is final.
func (s BuildStatus) Done() bool {
	return s != "" && s != BuildQueued && s != BuildRunning
}

// Build is one attempt to turn a bundle into a runnable version.
type Build struct {
	ID     string      `json:"build"`
	Status BuildStatus `json:"status"`
	// QueuePosition counts from 1 while it waits. A publisher with fewer builds under way may yet go ahead.
	QueuePosition int `json:"queue_position,omitempty"`
	// Listing is "publisher/name".
	Listing      string `json:"listing"`
	Version      string `json:"version"`
	BundleDigest string `json:"bundle_digest"`
	// Digest covers the bundle and its layers. It and SnapshotDigest are set on success.
	Digest         string `json:"digest,omitempty"`
	SnapshotDigest string `json:"snapshot_digest,omitempty"`
	// Unchanged means that this version was already published from the same files.
	Unchanged bool `json:"unchanged,omitempty"`
	// State, Review and RolledBack are those of the version, once it is published.
	State      VersionState `json:"state,omitempty"`
	Review     ReviewStatus `json:"review,omitempty"`
	RolledBack bool         `json:"rolled_back,omitempty"`
	// Error is the real error of a failed install, import or self-test.
	Error string `json:"error,omitempty"`
	// Warnings did not stop the build. They may quote a stranger's output.
	Warnings []string `json:"warnings,omitempty"`
	// Hosts are those that the install contacted.
	Hosts      []string  `json:"hosts,omitempty"`
	Phases     []Phase   `json:"phases,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	DurationMS int64     `json:"duration_ms"`
}

// BuildEvent is one line of a build's progress.
type BuildEvent struct {
	// Seq rises within a build, from 1.
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
	// Step names the part of the build, such as "install", "snapshot" or "selftest".
	Step string `json:"step"`
	// Message may be a stranger's output: escape it before showing it.
	Message string `json:"message"`
}

// Listing is one published version of an agent.
type Listing struct {
	// Name is "publisher/name".
	Name           string `json:"listing"`
	Version        string `json:"version"`
	Publisher      string `json:"publisher"`
	Description    string `json:"description"`
	Digest         string `json:"digest"`
	SnapshotDigest string `json:"snapshot_digest"`
	Permissions
	// Calls are the listings that it can have run. They are not given in the catalog's list.
	Calls []CalledListing `json:"calls,omitempty"`
	// Caution is set if it and those together can read private data, read others' text and send outward, all three. It is not set in the catalog's list.
	Caution  string       `json:"caution,omitempty"`
	Settings []Setting    `json:"settings"`
	State    VersionState `json:"state"`
	Review   ReviewStatus `json:"review"`
	// RolledBack means that its publisher went back to an earlier version. It now runs only where it is asked for.
	RolledBack bool `json:"rolled_back,omitempty"`
	// Revoked means that it, its listing or its publisher has been stopped.
	Revoked bool `json:"revoked,omitempty"`
	// RevokedReason then says which, and why.
	RevokedReason string `json:"revoked_reason,omitempty"`
	// Purged means that its files were deleted, so it stays revoked.
	Purged bool `json:"purged,omitempty"`
	// Restorable means that a rollback which names it would be accepted, and change something. It is not set in the catalog's list.
	Restorable  bool            `json:"restorable,omitempty"`
	InputSchema json.RawMessage `json:"input_schema,omitempty"`
	// OutputSchema is a JSON Schema that the result of every run which succeeds has passed.
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	CreatedAt    time.Time       `json:"created_at"`
}
