// Package auditlog keeps salted hashes of finished runs' records and of operators' actions in an
// append-only Merkle tree, whose root it signs. The key is in the vault, so someone who can
// write to the database and lacks the key ring cannot change what was logged unnoticed.
package auditlog

import (
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// ErrBroken means that the log's own tables were changed. Nothing is added to such a log.
var ErrBroken = errors.New("the audit log is damaged")

// Log is the audit log. Any number of gateways may use it at once.
type Log struct {
	store    records.AuditLog
	key      string
	signer   note.Signer
	verifier note.Verifier
	// held observes for how long each batch keeps other gateways from appending.
	held prometheus.Observer
	// appending has a gateway make one batch at a time, which then serves all who waited.
	appending chan struct{}
}

// New returns the log that a pair of note keys signs.
func New(store records.AuditLog, privateKey, publicKey string, held prometheus.Observer) (*Log, error) {
	signer, err := note.NewSigner(privateKey)
	if err != nil {
		return nil, err
	}
	verifier, err := note.NewVerifier(publicKey)
	return &Log{store: store, key: publicKey, signer: signer, verifier: verifier, held: held, appending: make(chan struct{}, 1)}, err
}

// Head brings the log up to date, and proves that it extends its earlier self of a size, unless that is 0.
func (l *Log) Head(ctx context.Context, since int64) (*souk.LogHead, error) {
	if err := l.Sequence(ctx); err != nil {
		return nil, err
	}
	head := &souk.LogHead{Key: l.key}
	return head, l.view(ctx, func(t *tree) (err error) {
		if head.Checkpoint, head.Size = t.checkpoint, t.N; t.N == 0 {
			head.Checkpoint, err = l.sign(t.Tree)
		}
		if since == 0 || since >= t.N {
			return err
		}
		proof, err := tlog.ProveTree(t.N, since, t.hashReader(ctx))
		head.Consistency = hashBytes(proof)
		return err
	})
}

// Receipt proves that the newest form of a run's record is in the log.
func (l *Log) Receipt(ctx context.Context, run *records.Run) (receipt *souk.Receipt, err error) {
	if !run.Status.Done() {
		return nil, problem.New(souk.CodeNotFinished, "%s is still %s: it has a receipt once it has ended", run.ID, run.Status)
	}
	if err := l.catchUp(ctx, func() (bool, error) { return l.store.Awaits(ctx, run.ID) }); err != nil {
		return nil, err
	}
	err = l.view(ctx, func(t *tree) error {
		e, err := t.LastEntry(ctx, run.ID)
		if errors.Is(err, records.ErrNotFound) || err == nil && (e.Index < 0 || e.Index >= t.N || !intact(e)) {
			return fmt.Errorf("%w: it lacks the entry of %s", ErrBroken, run.ID)
		}
		if err != nil {
			return err
		}
		proof, err := tlog.ProveRecord(t.N, e.Index, t.hashReader(ctx))
		if err == nil && tlog.CheckRecord(proof, t.N, t.Hash, e.Index, tlog.RecordHash(leaf(e))) != nil {
			return fmt.Errorf("%w: the entry of %s does not match its hashes", ErrBroken, run.ID)
		}
		receipt = &souk.Receipt{
			Format: format, Record: e.Body, Salt: e.Salt, LoggedAt: e.LoggedAt,
			Index: e.Index, Proof: hashBytes(proof), Checkpoint: t.checkpoint,
		}
		return err
	})
	return receipt, err
}

func hashBytes(hashes []tlog.Hash) [][]byte {
	all := make([][]byte, len(hashes))
	for i := range hashes {
		all[i] = hashes[i][:]
	}
	return all
}
