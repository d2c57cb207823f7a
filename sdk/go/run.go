package souk

import (
	"encoding/json"
	"time"
)

// Status is where a run stands. Every status but queued and running is final.
type Status string

// The statuses of a run.
const (
	StatusQueued      Status = "queued"
	StatusRunning     Status = "running"
	StatusSucceeded   Status = "succeeded"
	StatusFailed      Status = "failed"
	StatusTimedOut    Status = "timed_out"
	StatusOutOfMemory Status = "out_of_memory"
	StatusCancelled   Status = "cancelled"
	StatusRevoked     Status = "revoked"
	// StatusLost means that the run's host died. The run is not started again,
	// because it may already have had side effects.
	StatusLost Status = "lost"
)

// Done reports whether the status is final.
func (s Status) Done() bool {
	return s != "" && s != StatusQueued && s != StatusRunning
}

// Tags say whose code ran, and for whom.
type Tags struct {
	// Listing is "publisher/name".
	Listing        string `json:"listing"`
	ListingVersion string `json:"listing_version"`
	Publisher      string `json:"publisher"`
	Tenant         string `json:"tenant"`
	// Trust is "none": the platform relies on nothing that the agent does.
	Trust string `json:"trust"`
}

// Run is one invocation of a listing. In a list, Result, Stdout, Stderr and Artifacts are empty.
type Run struct {
	ID     string `json:"run"`
	Status Status `json:"status"`
	// Waiting is set while a running run waits for an approval, an answer or another run.
	Waiting *Waiting `json:"waiting,omitempty"`
	// ExitCode is nil until the run ends, and when no code is known. It is 124 after a timeout.
	ExitCode   *int            `json:"exit_code"`
	DurationMS int64           `json:"duration_ms"`
	Result     json.RawMessage `json:"result"`
	// Stdout and Stderr are the last 8000 bytes, as text. Client.Logs has the exact bytes.
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Error says why the run did not succeed. For an exception it is the agent's traceback.
	Error string `json:"error,omitempty"`
	// Notes say what was cut or refused, such as output past the log limit.
	Notes []string `json:"notes,omitempty"`
	// Artifacts are the files that the run left, for Client.Artifact.
	Artifacts []Artifact `json:"artifacts,omitempty"`
	// Parent is the run that called this one, if any did, and Root the one above them all, which the tenant invoked.
	Parent string `json:"parent,omitempty"`
	Root   string `json:"root,omitempty"`
	// Session names the session that the run is a turn of.
	Session string `json:"session,omitempty"`
	// User is the tenant's end user that the run is for, until that user is deleted. Its publisher never sees it.
	User string `json:"user,omitempty"`
	// Schedule is the id of the schedule that started it.
	Schedule string `json:"schedule,omitempty"`
	// Metadata is what it was invoked with. It is erased with the input, and its publisher never sees it.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Erased lists the parts that its tenant, an operator or the retention policy has erased.
	Erased []Part `json:"erased,omitempty"`
	// Shared means that the tenant lets the listing's publisher read all of the run.
	Shared bool `json:"shared,omitempty"`
	// Redacted means that the caller is only its publisher, so all that the agent chose is left out: its output,
	// exit code, duration, start, end and phases.
	Redacted bool `json:"redacted,omitempty"`
	// Verdict is that of the run's record so far.
	Verdict Verdict `json:"verdict"`
	// Charge is zero unless the run succeeded and its version has a price.
	Charge Charge `json:"charge"`

	Tags
	Host       string    `json:"host,omitempty"`
	Hypervisor string    `json:"hypervisor,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	EndedAt    time.Time `json:"ended_at,omitzero"`
	// Phases split the run's time, in order, as its host measured it.
	Phases []Phase `json:"phases,omitempty"`
}

// Phase is one timed step of a run or a build. Names may change between releases.
type Phase struct {
	Name       string  `json:"name"`
	DurationMS float64 `json:"duration_ms"`
}

// RunInput is what a run was invoked with.
type RunInput struct {
	Input json.RawMessage `json:"input"`
}

// Limits on an invoke's options. A value in its metadata is one line, and its limit is in bytes.
const (
	MaxMetadataKeys    = 16
	MaxMetadataValue   = 512
	MetadataKeyPattern = `^[A-Za-z0-9._-]{1,64}$`
	UserPattern        = `^[A-Za-z0-9_+-][A-Za-z0-9_.:@+=|-]{0,127}$`
	MinTimeout         = 100 * time.Millisecond
)

// InvokeRequest is the body of an invoke.
type InvokeRequest struct {
	// Input is any JSON value. Absent, it is {}.
	Input json.RawMessage `json:"input,omitempty"`
	// Files are at most 100, with 32 MiB together.
	Files []File `json:"files,omitempty"`
	// Vouch, if given, takes the input's place as what the tenant vouches for. Give it, even empty, when the input holds others' text.
	Vouch []string `json:"vouch,omitzero"`
	// Session makes the run a turn of the caller's session of that name, which begins with its first.
	Session string `json:"session,omitempty"`
	// User is your own name for the end user that the run is for. It gets that user's credentials and sessions.
	User string `json:"user,omitempty"`
	// Metadata is the caller's own labels, to find the run by.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Timeout is in seconds. It counts where it is shorter than the listing's.
	Timeout float64 `json:"timeout,omitempty"`
	// Async asks for the queued run at once, with HTTP 202.
	Async bool `json:"async,omitempty"`
	// WebhookURL is sent a signed WebhookEvent when the run ends.
	WebhookURL string `json:"webhook_url,omitempty"`
	// WaitingWebhookURL is sent one for each question and each held call.
	WaitingWebhookURL string `json:"waiting_webhook_url,omitempty"`
}

// The streams of a LogEntry.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// LogEntry is a piece of a run's output: the exact bytes, which need not be
// text or end at a line.
type LogEntry struct {
	// Seq rises within a run, with gaps.
	Seq    int64     `json:"seq"`
	Time   time.Time `json:"time"`
	Stream string    `json:"stream"`
	Data   []byte    `json:"data"`
}

// Page is one page of a list.
type Page[T any] struct {
	Items []T `json:"items"`
	// Next is the cursor of the next page, and empty on the last.
	Next string `json:"next,omitempty"`
}

// Feed is one batch of a growing sequence: a run's logs or a build's events.
type Feed[T any] struct {
	Items []T `json:"items"`
	// Done means that the run or build has ended and that nothing follows these items.
	Done bool `json:"done"`
}
