package records

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// Run is a run's row, without its input and output.
type Run struct {
	run.Identity
	run.Attempt
	Trust      string
	Status     run.Status
	Cancelling bool
	// Shared means that the tenant lets the publisher read all of the run.
	Shared bool
	// Revocation is the id of the one that caught the run unfinished.
	Revocation string
	// Price, and the operator's Commission out of it, are fixed when the run is accepted.
	Price, Commission                 souk.Micros
	Incarnation, Hypervisor, Snapshot string
	CreatedAt, StartedAt, EndedAt     time.Time
	// MovedAt is when it was last claimed, suspended or woken.
	MovedAt time.Time
	Terms   Terms
	Outcome Outcome
	// Metadata is the caller's. A run that was read has it only once it is explained.
	Metadata map[string]string
	// UserID is the end user that it is for, if any. User is that one's name, which comes with Metadata, until the user is deleted.
	UserID, User string
	// Given is only for Runs.Add. So is Tick, which is the firing that the run is for, if any.
	Given Given
	Tick  *Tick

	// fingerprint stands for Given.RequestHash.
	fingerprint []byte
	// added is the input and settings of a run that was just added, so that offering it reads nothing.
	added []piece
	// sealedKey is that of its content, if that was read with the row.
	sealedKey []byte
	// end is its result and tails, if those were.
	end []piece
}

// Terms are fixed when a run is accepted.
type Terms struct {
	Scopes         []string      `json:"scopes,omitempty"`
	Timeout        time.Duration `json:"timeout_ns"`
	Wait           time.Duration `json:"wait_ns,omitempty"`
	Webhook        bool          `json:"webhook,omitempty"`
	WaitingWebhook bool          `json:"waiting_webhook,omitempty"`
	// Hurried means that Timeout is the caller's.
	Hurried  bool `json:"hurried,omitempty"`
	Metadata bool `json:"metadata,omitempty"`
	// Schedule is the id of the one that fired it.
	Schedule string `json:"schedule,omitempty"`
	// Vouches means that the invoke gave a list of its own.
	Vouches bool `json:"vouches,omitempty"`
	// Connections are the listing's own, whose keys the run may be given.
	Connections map[string]manifests.Connection `json:"connections,omitempty"`
	// PublisherSecrets are those of Scopes whose credential is the publisher's.
	PublisherSecrets []string `json:"publisher_secrets,omitempty"`
	// FileParts counts the parts of the input files.
	FileParts  int64 `json:"file_parts,omitempty"`
	InputBytes int64 `json:"input_bytes,omitempty"`
	Turn       *Turn `json:"turn,omitempty"`
	// Tree is set if the run has a parent, or may have children. Above are the runs from its root down to its parent.
	Tree  *TreeLimits `json:"tree,omitempty"`
	Above []Ancestor  `json:"above,omitempty"`
}

// Outcome is what is known so far of how a run went. It is stored in the clear, so it holds no run.Ending, which has a result.
type Outcome struct {
	ExitCode *int `json:"exit_code,omitempty"`
	// Error and Notes are stored in the clear, and so are only a gateway's own words. Remarked means that explain has the host's.
	Error       string        `json:"error,omitempty"`
	Remarked    bool          `json:"remarked,omitempty"`
	Notes       []string      `json:"notes,omitempty"`
	Usage       run.Usage     `json:"usage,omitzero"`
	Traffic     []run.Traffic `json:"traffic,omitempty"`
	Phases      []run.Phase   `json:"phases,omitempty"`
	Funded      Funded        `json:"funded,omitzero"`
	ResultBytes int64         `json:"result_bytes,omitempty"`
	Erased      []run.Part    `json:"erased,omitempty"`
	// Emitted means that the agent has put something in the run's stream.
	Emitted bool `json:"emitted,omitempty"`
	// Artifacts counts the files that the run left.
	Artifacts int `json:"artifacts,omitempty"`
	// DeniedCalls and DenialReason are for the outline.
	DeniedCalls  int64  `json:"denied_calls,omitempty"`
	DenialReason string `json:"denial_reason,omitempty"`
	// Suspicious has a column of its own, to filter by.
	Suspicious bool `json:"-"`
	// Reported means that the host's last event has arrived.
	Reported bool `json:"reported,omitempty"`
	// Missing means that events are known, or feared by the host, to be missing.
	Missing       bool  `json:"missing,omitempty"`
	LastSeq       int64 `json:"last_seq,omitempty"`
	RecordedBytes int   `json:"recorded_bytes,omitempty"`

	// Waits counts all that the run has had.
	Waits        int64           `json:"waits,omitempty"`
	Waiting      *Waiting        `json:"waiting,omitempty"`
	Suspension   *Suspension     `json:"suspension,omitempty"`
	PastAttempts []AttemptRecord `json:"past_attempts,omitempty"`
	// Pushes counts all that the run has been given.
	Pushes int64 `json:"pushes,omitempty"`
	// HoldsMachine means that the run may be a holder in Machines.
	HoldsMachine bool `json:"holds_machine,omitempty"`
	// Stop is set once the run is told to stop, unless that is for a revocation or a disabled account.
	Stop *Stop `json:"stop,omitempty"`
}

// Verdict is the run's, so far.
func (r *Run) Verdict() run.Verdict {
	if r.Outcome.Suspicious {
		return run.Suspicious
	}
	return run.Clean
}

// Incomplete reports whether the run's record may lack events.
func (r *Run) Incomplete() bool {
	return r.Outcome.Missing || r.Status.Done() && r.Host != "" && !r.Outcome.Reported
}

const runColumns = `id, tenant, publisher, listing, version, trust, status, cancelling, request_hash,
	host, epoch, incarnation, hypervisor, snapshot, created_at, started_at, ended_at, terms, outcome,
	suspicious, revocation, price, commission, shared, moved_at, end_user`

func runFields(r *Run) []any {
	return []any{
		&r.ID, &r.Tenant, &r.Publisher, &r.Listing, &r.Version, &r.Trust, &r.Status, &r.Cancelling, &r.fingerprint,
		&r.Host, &r.Epoch, &r.Incarnation, &r.Hypervisor, &r.Snapshot, micros{&r.CreatedAt}, micros{&r.StartedAt}, micros{&r.EndedAt},
		document{&r.Terms}, document{&r.Outcome},
		&r.Outcome.Suspicious, &r.Revocation, &r.Price, &r.Commission, &r.Shared, micros{&r.MovedAt}, &r.UserID,
	}
}

// Retried finds the run of an idempotency key, and sees to it that it is never withdrawn.
func (s Runs) Retried(ctx context.Context, tenant, idempotencyKey string) (*Run, error) {
	r, err := one(ctx, s.reader, runFields, `SELECT `+runColumns+` FROM runs WHERE tenant = $1 AND idempotency_key = $2`, tenant, idempotencyKey)
	if err != nil || r.Status != run.Queued {
		return r, err
	}
	return r, change(ctx, s.writer, ErrNotFound, `UPDATE runs SET promised = 1 WHERE id = $1`, r.ID)
}

// Withdraw deletes a run that no host took, and any session that was made only for it.
// It reports false if the run was claimed or promised after all.
func (s Runs) Withdraw(ctx context.Context, id string) (bool, error) {
	err := s.write(ctx, func(tx transaction) error {
		r, err := one(ctx, tx, runFields, `SELECT `+runColumns+` FROM runs WHERE id = $1 AND `+isQueued+` AND promised = 0`+tx.forUpdate(), id)
		if err != nil {
			return err
		}
		tx.tallies.countMove(r, r.Status, "")
		if err := dropContent(ctx, tx, r); err != nil {
			return err
		}
		if err := dropSessions(ctx, tx, `id = (SELECT session FROM runs WHERE id = $1) AND asked = 1 AND turns = 0`, id); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `DELETE FROM runs WHERE id = $1`, id)
		return err
	})
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Get finds a run.
func (s Runs) Get(ctx context.Context, id string) (*Run, error) {
	return findRun(ctx, s.lookups, id)
}

func findRun(ctx context.Context, q querier, id string) (*Run, error) {
	return one(ctx, q, runFields, `SELECT `+runColumns+` FROM runs WHERE id = $1`, id)
}

// RunFilter selects runs. An empty field matches any.
type RunFilter struct {
	Tenant, Publisher, Listing, ListingVersion, Trust string

	Status         run.Status
	Verdict        run.Verdict
	Host           string
	IdempotencyKey string
	// Name is a listing's, without its publisher.
	Name string
	// Session keeps the turns of Tenant's sessions of that name.
	Session string
	// UserID keeps the runs for one of Tenant's users.
	UserID string
	// Root keeps that run and all beneath it.
	Root string
	// HideChildren leaves out the runs that have a parent, unless they are shared or their publisher's own.
	HideChildren bool
	// Shared leaves out the runs that are not shared.
	Shared bool
	// Finished leaves out the runs that are queued or running.
	Finished bool
	// Since and Until bound when the run was accepted. Until is excluded.
	Since, Until time.Time
	// Metadata keeps Tenant's runs that have all of it. Only Runs.List knows it.
	Metadata map[string]string

	tags []string
}

func (f RunFilter) query(p Paging) (string, []any) {
	var c conditions
	if c.ofUser(f.UserID); f.UserID == "" {
		c.add("tenant =", f.Tenant) // A user has one tenant, whose indexes would tempt the planner.
	} else if f.Listing != "" {
		// So would a listing's, but for this.
		c.terms = append(c.terms, `id IN (SELECT id FROM runs WHERE `+isUsers+`)`)
	}
	c.add("publisher =", f.Publisher)
	c.add("listing =", f.Listing)
	c.add("version =", f.ListingVersion)
	c.add("trust =", f.Trust)
	if f.Status == run.Running {
		c.terms = append(c.terms, isUnderWay)
	} else {
		c.add("status =", string(f.Status))
	}
	c.add("host =", f.Host)
	c.add("idempotency_key =", f.IdempotencyKey)
	if f.Verdict != "" {
		// A bound value would not match the partial index.
		c.terms = append(c.terms, fmt.Sprint("suspicious = ", flag(f.Verdict == run.Suspicious)))
	}
	if f.Name != "" {
		c.terms = append(c.terms, "listing = publisher || "+c.bind("/"+f.Name))
	}
	if f.Session != "" {
		var of conditions
		of.args = c.args
		of.add("tenant =", f.Tenant)
		of.add("listing =", f.Listing)
		of.add("name =", f.Session)
		of.terms = append(of.terms, "end_user = "+of.bind(f.UserID))
		c.terms, c.args = append(c.terms, `session <> '' AND session IN (SELECT id FROM sessions`+of.where()+`)`), of.args
	}
	for _, tag := range f.tags {
		c.terms = append(c.terms, `id IN (SELECT run FROM run_tags WHERE tag = `+c.bind(tag)+`)`)
	}
	if f.Root != "" {
		c.terms = append(c.terms, isInTree(c.bind(f.Root)))
	}
	if f.HideChildren {
		c.terms = append(c.terms, `(shared = 1 OR tenant = publisher OR NOT EXISTS (SELECT 1 FROM tree_runs t WHERE t.run = runs.id AND t.parent <> ''))`)
	}
	if f.Shared {
		c.terms = append(c.terms, "shared = 1")
	}
	if f.Finished {
		c.terms = append(c.terms, "ended_at > 0")
	}
	if !f.Since.IsZero() {
		c.add("id >=", firstID("run", f.Since))
	}
	before := p.Cursor
	if until := firstID("run", f.Until); !f.Until.IsZero() && until < p.before() {
		before = until
	}
	c.add("id <", before)
	query := `SELECT ` + runColumns + ` FROM runs` + c.where() + ` ORDER BY id DESC LIMIT ` + c.bind(p.Limit+1)
	return query, c.args
}

// List lists runs, newest first.
func (s Runs) List(ctx context.Context, f RunFilter, p Paging) (souk.Page[Run], error) {
	f, err := s.Content.withTags(ctx, f)
	if err != nil {
		return souk.Page[Run]{}, err
	}
	query, args := f.query(p)
	rows, err := all(ctx, s.reader, runFields, query, args...)
	if err == nil {
		err = s.Content.explain(ctx, rows)
	}
	return page(rows, p, func(r Run) string { return r.ID }), err
}

// OldestRunning returns when the oldest running run was accepted, or now if none is running.
func (s Runs) OldestRunning(ctx context.Context) (time.Time, error) {
	var oldest time.Time
	err := s.reader.QueryRowContext(ctx, `SELECT COALESCE(MIN(created_at), $1) FROM runs WHERE `+isRunning, at(now())).Scan(micros{&oldest})
	return oldest, err
}
