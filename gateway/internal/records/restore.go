package records

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Ended is the work that was unfinished in restored records, by id.
type Ended struct {
	Runs   []string `json:"runs"`
	Builds []string `json:"builds"`
	// Webhooks are named by their runs.
	Webhooks []string `json:"webhooks"`
}

const (
	restoredRun     = "This run was unfinished in the backup that the records were restored from. It may have run since, so it is not run again, and no webhook is sent."
	restoredWebhook = "This run's webhook was undelivered in the backup that the records were restored from. It may have been delivered since, so it is not sent again."
)

// EndUnfinished ends every run, build and webhook, since any of them may have been carried out after the
// records were copied. No gateway may be running. It can be called again after a failure.
func (s Backups) EndUnfinished(ctx context.Context) (ended Ended, err error) {
	hooks, err := all(ctx, s.reader, func(w *Webhook) []any { return []any{&w.Run, &w.Push} }, `SELECT run, push FROM webhooks WHERE wait = '' ORDER BY run`)
	for i := 0; i < len(hooks) && err == nil; i++ {
		ended.Webhooks, err = append(ended.Webhooks, hooks[i].Run), Webhooks(s).End(ctx, &hooks[i], restoredWebhook)
	}
	if err != nil {
		return ended, err
	}
	if ended.Builds, err = all(ctx, s.reader, scalar[string], `SELECT id FROM builds WHERE ended_at = 0 ORDER BY id`); err != nil {
		return ended, err
	}
	for _, build := range ended.Builds {
		failure := wire.BuildResult{Error: "the records were restored from a backup in which this build was unfinished: deploy again"}
		if _, err := Builds(s).Finish(ctx, build, failure, ReviewAll); err != nil {
			return ended, err
		}
	}
	if _, err := s.writer.ExecContext(ctx, `UPDATE schedules SET restored_at = $1`, at(now())); err != nil {
		return ended, err
	}
	lost, err := Runs(s).moveSome(ctx, run.Restore, func(r *Run) run.Ending {
		r.Outcome.Missing, r.Terms.Webhook = true, false
		return run.Ending{Status: run.Lost, Error: restoredRun}
	}, `TRUE ORDER BY id`)
	for _, r := range lost {
		ended.Runs = append(ended.Runs, r.ID)
	}
	return ended, err
}

// Replaced is the SQLite file of the records that a restore replaces, attached to the restored ones as "replaced".
type Replaced struct {
	store Backups
	// Later means that the file is whole, and holds all that the restored records do. Only then does a missing row mean a deletion.
	Later bool
}

// ErrUnrelated means that two databases have different audit logs.
var ErrUnrelated = errors.New("it is that of another installation")

// Beside calls fn with a SQLite file attached to this one. It migrates the file, which must be a copy.
func (s Backups) Beside(ctx context.Context, path string, fn func(*Replaced) error) (err error) {
	other, err := Open(ctx, path)
	if err != nil {
		return err
	}
	damage := other.Backups.CheckIntegrity(ctx)
	theirs, theirErr := other.Backups.Lineage(ctx)
	ours, ourErr := s.Lineage(ctx)
	if err := errors.Join(theirErr, ourErr, other.Close()); err != nil {
		return err
	}
	if _, err := s.writer.ExecContext(ctx, `ATTACH $1 AS replaced`, path); err != nil {
		return err
	}
	defer func() {
		_, detachErr := s.writer.ExecContext(ctx, `DETACH replaced`)
		err = errors.Join(err, detachErr)
	}()
	var related, covers, descends bool // The restore's own action, which is not logged yet, is no sign that the file is older.
	err = s.writer.QueryRowContext(ctx, `SELECT
		EXISTS (SELECT 1 FROM main.sealed JOIN replaced.sealed USING (kind, revision) WHERE kind = 'audit-log-key'),
		NOT EXISTS (SELECT 1 FROM main.actions WHERE id NOT IN (SELECT id FROM replaced.actions) AND NOT (kind = 'records.restore' AND unlogged > 0)),
		EXISTS (SELECT 1 FROM replaced.actions WHERE kind = 'records.restore'
			AND CAST(detail AS TEXT) ->> 'lineage' = $1 AND CAST(CAST(detail AS TEXT) ->> 'generation' AS INTEGER) >= $2)`,
		ours.ID, ours.Generation).Scan(&related, &covers, &descends)
	if err != nil {
		return err
	}
	if !related {
		return ErrUnrelated
	}
	// Not every change is an action, so only the lineage shows that the file was itself restored from an older backup.
	descends = descends || ours.ID == "" || theirs.ID == ours.ID && theirs.Generation >= ours.Generation
	return fn(&Replaced{store: s, Later: damage == nil && covers && descends})
}

// A withdrawal is something that someone took away, and that a restore must not give back.
type withdrawal struct {
	// statement makes it again, and returns a sentence for each row.
	statement string
	// needsLater is set if it would be wrong with records that are older, or lack rows.
	needsLater bool
}

const (
	// credentialKinds are the sealed values that an account can delete or replace. Its console's sessions are among them.
	credentialKinds = `('secret', 'publisher-secret', 'shared-scope', 'oauth-grant', 'webhook-secret', '` + KindSession + `')`
	sameSealed      = `r.kind = sealed.kind AND r.owner = sealed.owner AND r.name = sealed.name`
	sealedWords     = `CASE kind WHEN '` + KindSession + `' THEN '' ELSE 'The ' || kind || ' ' || name || ' of ' || owner`
	sameInstall     = `r.tenant = installs.tenant AND r.listing = installs.listing`
)

var withdrawals = []withdrawal{
	{statement: `UPDATE main.api_keys SET revoked_at = r.revoked_at FROM replaced.api_keys r WHERE r.id = api_keys.id AND r.revoked_at > 0 AND api_keys.revoked_at = 0
		RETURNING 'The key ' || id || ' of ' || account || ' stays revoked'`},
	{statement: `UPDATE main.api_keys SET expires_at = r.expires_at FROM replaced.api_keys r
		WHERE r.id = api_keys.id AND r.expires_at > 0 AND (api_keys.expires_at = 0 OR api_keys.expires_at > r.expires_at)
		RETURNING 'The key ' || id || ' of ' || account || ' was rotated, and still runs out'`},
	{statement: `INSERT OR IGNORE INTO main.revocations SELECT * FROM replaced.revocations WHERE lifted_at = 0
		RETURNING COALESCE(NULLIF(listing, ''), 'The publisher ' || publisher) || COALESCE('@' || NULLIF(version, ''), '') || ' stays revoked'`},
	{statement: `UPDATE main.revocations SET account = r.account, reason = r.reason FROM replaced.revocations r
		WHERE (r.listing, r.version, r.lifted_at) = (revocations.listing, revocations.version, 0) AND revocations.lifted_at = 0
		AND revocations.account = '` + souk.ByPublisherItself + `' AND r.account <> revocations.account
		RETURNING listing || '@' || version || ' stays revoked by the operator'`},
	// The revocation that disabling made is left out above if an older one is in force.
	{statement: `UPDATE main.accounts SET disabled_at = r.disabled_at, disabled_reason = r.disabled_reason,
			revocation = COALESCE((SELECT id FROM main.revocations WHERE id = r.revocation), '') FROM replaced.accounts r
		WHERE r.name = accounts.name AND r.disabled_at > 0 AND accounts.disabled_at = 0
		AND NOT EXISTS (SELECT 1 FROM main.actions WHERE kind = 'account.enable' AND subject = r.name AND happened_at > r.disabled_at)
		RETURNING 'The account ' || name || ' stays disabled'`},
	{needsLater: true, statement: `DELETE FROM main.installs WHERE NOT EXISTS (SELECT 1 FROM replaced.installs r WHERE ` + sameInstall + `)
		RETURNING tenant || ' has still uninstalled ' || listing`},
	// A tenant whose newer consent names a version that is lost must agree again.
	{needsLater: true, statement: `DELETE FROM main.installs WHERE EXISTS (SELECT 1 FROM replaced.installs r WHERE ` + sameInstall + `
		AND NOT EXISTS (SELECT 1 FROM main.versions v WHERE v.listing = r.listing AND v.version = r.agreed))
		RETURNING tenant || ' had left the old terms of ' || listing || ' for a version that is lost, and must install it again'`},
	// Settings go with their install's row.
	{needsLater: true, statement: `DELETE FROM main.sealed WHERE kind = '` + kindInstallSettings + `'
		AND (owner, name) NOT IN (SELECT tenant, listing FROM main.installs JOIN replaced.installs USING (tenant, listing, revision)) RETURNING ''`},
	{needsLater: true, statement: `INSERT OR IGNORE INTO main.sealed SELECT * FROM replaced.sealed WHERE kind = '` + kindInstallSettings + `'
		AND (owner, name) IN (SELECT tenant, listing FROM main.installs) RETURNING ''`},
	{needsLater: true, statement: `REPLACE INTO main.installs SELECT * FROM replaced.installs r
		WHERE EXISTS (SELECT 1 FROM main.installs WHERE ` + sameInstall + ` AND revision <> r.revision)
		RETURNING tenant || ' keeps its newer consent and settings for ' || listing`},
	{needsLater: true, statement: `DELETE FROM main.approval_modes WHERE (tenant, listing) NOT IN (SELECT tenant, listing FROM replaced.approval_modes) RETURNING ''`},
	{needsLater: true, statement: `REPLACE INTO main.approval_modes SELECT * FROM replaced.approval_modes
		WHERE (tenant, listing) IN (SELECT tenant, listing FROM main.installs) RETURNING ''`},
	// Older rules, or an older list, would let calls pass that their tenant has since wanted held.
	{needsLater: true, statement: `REPLACE INTO main.sealed SELECT * FROM replaced.sealed r WHERE kind IN ('` + kindPolicy + `', '` + kindVouched + `')
		AND owner IN (SELECT name FROM main.accounts UNION ALL SELECT id FROM main.users WHERE erase_at = 0)
		AND NOT EXISTS (SELECT 1 FROM main.sealed WHERE ` + sameSealed + ` AND revision = r.revision)
		RETURNING owner || ' keeps its newer ' || CASE kind WHEN '` + kindPolicy + `' THEN 'rules' ELSE 'vouched values' END`},
	// Those that came from an earlier release's records are left for the first gateway to seal.
	{statement: `INSERT OR IGNORE INTO main.unsealed_runs SELECT '' WHERE EXISTS (SELECT 1 FROM main.installs WHERE length(unsealed_settings) > 0) RETURNING ''`},
	{needsLater: true, statement: `UPDATE main.schedules SET next_at = 0, try_at = 0 WHERE next_at > 0 AND id IN (SELECT id FROM replaced.schedules WHERE next_at = 0)
		RETURNING id || ' stays paused'`},
	{needsLater: true, statement: `UPDATE main.runs SET shared = 0 WHERE shared = 1 AND id NOT IN (SELECT id FROM replaced.runs WHERE shared = 1)
		RETURNING id || ' stays unshared'`},
	{needsLater: true, statement: `REPLACE INTO main.spending_caps SELECT * FROM replaced.spending_caps r WHERE tenant IN (SELECT name FROM main.accounts)
		AND NOT EXISTS (SELECT 1 FROM main.spending_caps WHERE tenant = r.tenant AND monthly <= r.monthly)
		RETURNING tenant || ' keeps its lower spending cap'`},
	// The default quota is not in the records, so which of two is the lower cannot be told.
	{needsLater: true, statement: `DELETE FROM main.model_quotas WHERE account NOT IN (SELECT account FROM replaced.model_quotas)
		RETURNING account || ' keeps the default quota'`},
	{needsLater: true, statement: `REPLACE INTO main.model_quotas SELECT * FROM replaced.model_quotas
		WHERE account IN (SELECT name FROM main.accounts) AND (account, tokens) NOT IN (SELECT account, tokens FROM main.model_quotas)
		RETURNING account || ' keeps its newer quota'`},
	{needsLater: true, statement: `DELETE FROM main.sealed WHERE kind IN ` + credentialKinds + ` AND NOT EXISTS (SELECT 1 FROM replaced.sealed r WHERE ` + sameSealed + `)
		RETURNING ` + sealedWords + ` || ' stays deleted' END`},
	{needsLater: true, statement: `REPLACE INTO main.sealed SELECT * FROM replaced.sealed r WHERE kind IN ` + credentialKinds + `
		AND EXISTS (SELECT 1 FROM main.sealed WHERE ` + sameSealed + ` AND revision <> r.revision)
		RETURNING ` + sealedWords + ` || ' keeps its newer value' END`},
}

// The kinds of action whose effects KeepWithdrawals carries over: whatever the replaced records are, and only if they are later.
const (
	keptActions      = `'key.revoke', 'key.rotate', 'revocation.create', 'revocation.repeat', 'run.erase', 'session.delete', 'user.delete', 'schedule.delete', 'evidence.erase', 'version.purge', 'account.disable'`
	keptLaterActions = `'install.remove', 'run.unshare', 'schedule.pause'`
)

// KeepWithdrawals takes away again what the replaced records know to have been taken away, and describes each thing.
// Call it after Unlock and EndUnfinished, since only a finished run can be erased. A step that fails,
// as on a damaged table, does not stop the others.
func (r *Replaced) KeepWithdrawals(ctx context.Context) (kept []string, err error) {
	var failures []error
	for _, w := range withdrawals {
		if w.needsLater && !r.Later {
			continue
		}
		sentences, err := all(ctx, r.store.writer, scalar[string], w.statement)
		failures = append(failures, err)
		for _, sentence := range sentences {
			if sentence != "" {
				kept = append(kept, sentence)
			}
		}
	}
	for _, e := range r.store.erasures() {
		subjects, err := all(ctx, r.store.writer, scalar[string], e.query)
		failures = append(failures, err)
		for _, subject := range subjects {
			if err := e.erase(ctx, subject); err != nil {
				failures = append(failures, fmt.Errorf("erase %s again: %w", subject, err))
			} else {
				kept = append(kept, fmt.Sprintf(e.sentence, subject))
			}
		}
	}
	return kept, errors.Join(failures...)
}

// An erasure is a withdrawal that takes more than a statement. Its query lists what is to be erased again.
type erasure struct {
	query, sentence string
	erase           func(ctx context.Context, subject string) error
}

func (s Backups) erasures() []erasure {
	return []erasure{{
		query:    `SELECT id FROM main.users WHERE erase_at = 0 AND id IN (SELECT subject FROM replaced.actions WHERE kind = 'user.delete')`,
		sentence: "The user %s stays deleted",
		erase: func(ctx context.Context, id string) error {
			return s.write(ctx, func(tx transaction) error { return deleteUser(ctx, tx, DeletedUser{ID: id}) })
		},
	}, {
		query:    `SELECT id FROM main.schedules WHERE id IN (SELECT subject FROM replaced.actions WHERE kind = 'schedule.delete')`,
		sentence: "%s stays deleted",
		erase: func(ctx context.Context, id string) error {
			return s.write(ctx, func(tx transaction) error {
				_, err := dropSchedules(ctx, tx, `id = $1`, id)
				return err
			})
		},
	}, {
		query:    `SELECT id FROM main.sessions WHERE id IN (SELECT subject FROM replaced.actions WHERE kind = 'session.delete')`,
		sentence: "The session %s stays deleted",
		erase: func(ctx context.Context, id string) error {
			return s.write(ctx, func(tx transaction) error { return dropSessions(ctx, tx, `id = $1`, id) })
		},
	}, {
		query: `SELECT DISTINCT subject FROM replaced.actions WHERE kind = 'run.erase'
			AND subject IN (SELECT name FROM main.sealed WHERE kind = '` + kindRunKey + `')`,
		sentence: "The content of %s stays erased",
		erase: func(ctx context.Context, id string) error {
			_, err := s.Content.Erase(ctx, Policy, true, id)
			return err
		},
	}, {
		query:    `SELECT run FROM main.evidence e JOIN replaced.evidence r USING (run) WHERE r.state = 'erased' AND e.state NOT IN ('erased', 'skipped')`,
		sentence: "The evidence of %s stays erased",
		erase: func(ctx context.Context, id string) error {
			_, err := Forensics(s).EraseEvidence(ctx, Policy, id, "it had been erased before the records were restored")
			return err
		},
	}, {
		query:    `SELECT v.listing || '@' || v.version FROM main.versions v JOIN replaced.versions r USING (id) WHERE r.purged_at > 0 AND v.purged_at = 0`,
		sentence: "The files of %s stay purged",
		erase: func(ctx context.Context, name string) error {
			listing, version, _ := strings.Cut(name, "@")
			v, err := Versions(s).Get(ctx, listing, version)
			if err != nil {
				return err
			}
			return Bundles(s).Purge(ctx, Policy, v)
		},
	}}
}

// Undone describes what the replaced records have and the restored ones still lack. Call it after KeepWithdrawals.
// The actions that still hold join the restored audit log.
func (r *Replaced) Undone(ctx context.Context) (undone []string, err error) {
	const (
		since = `id NOT IN (SELECT id FROM main.actions)`
		when  = `strftime('%Y-%m-%d %H:%M:%S UTC', happened_at / 1000000, 'unixepoch')`
	)
	holds := `kind IN (` + keptActions + `)`
	if r.Later {
		holds += ` OR kind IN (` + keptLaterActions + `)
			OR kind IN ('account.quota', 'policy.set', 'vouch.change') AND subject IN (SELECT name FROM main.accounts)
			OR kind = 'install.set' AND EXISTS (SELECT 1 FROM main.installs WHERE tenant = account AND listing = subject)`
	}
	_, err = r.store.writer.ExecContext(ctx, `INSERT INTO main.actions (`+actionColumns+`) SELECT `+actionColumns+` FROM replaced.actions WHERE `+since+` AND (`+holds+`)`)
	failures := []error{err}
	for _, query := range []string{
		`SELECT ` + when + ` || ': ' || kind || ' ' || subject || ', by ' || account FROM replaced.actions WHERE ` + since + ` ORDER BY id`,
		`SELECT 'The version ' || listing || '@' || version FROM replaced.versions WHERE id NOT IN (SELECT id FROM main.versions) ORDER BY id`,
		`SELECT 'The end of ' || id || ', as ' || r.status FROM main.runs m JOIN replaced.runs r USING (id)
			WHERE m.` + statusIn(run.Lost) + ` AND NOT r.` + statusIn(append(run.Before(), run.Lost)...) + ` ORDER BY id`,
		`SELECT 'The records and charges of ' || COUNT(*) || ' runs of ' || listing || ' for ' || tenant || ', from ' || MIN(id) || ' to ' || MAX(id)
			FROM replaced.runs WHERE id NOT IN (SELECT id FROM main.runs) GROUP BY tenant, listing`,
		`SELECT ` + sealedWords + ` END FROM replaced.sealed r WHERE kind IN ` + credentialKinds + ` AND kind <> '` + KindSession + `'
			AND NOT EXISTS (SELECT 1 FROM main.sealed WHERE ` + sameSealed + `)`,
		`SELECT 'The higher or removed spending cap of ' || tenant FROM main.spending_caps m
			WHERE NOT EXISTS (SELECT 1 FROM replaced.spending_caps WHERE tenant = m.tenant AND monthly <= m.monthly)`,
	} {
		sentences, err := all(ctx, r.store.writer, scalar[string], query)
		undone, failures = append(undone, sentences...), append(failures, err)
	}
	if err := errors.Join(failures...); err != nil {
		return undone, fmt.Errorf("compare the records: %w", err)
	}
	return undone, nil
}

// KeptMachines lists the evidence whose machine is wholly in the object store.
func (s Backups) KeptMachines(ctx context.Context) ([]Evidence, error) {
	return all(ctx, s.reader, evidenceFields, `SELECT `+evidenceColumns+` FROM evidence WHERE state = 'kept' AND machine_bytes > 0`)
}
