package records

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/internal/image/blob"
)

// The kinds of a run's pieces. Files, logs and waits have many, numbered; the others at most one.
const (
	kindInput          = "input"
	kindSettings       = "settings"
	kindInputFile      = "input-file"
	kindWebhook        = "webhook"
	kindLog            = "log"
	kindTails          = "tails"
	kindResult         = "result"
	kindArtifact       = "artifact"
	kindRemarks        = "remarks"
	kindWait           = "wait"
	kindWaitReply      = "wait-reply"
	kindWaitingWebhook = "waiting-webhook"
)

const kindRunKey = "run-key"

var errLocked = errors.New("the records were opened without their key ring")

// Unlock gives the store what it needs to read and write runs' content and tenants' settings, and
// seals any that an earlier release left in the clear. Call it before the store is shared.
func (s *Store) Unlock(ctx context.Context, ring *keyring.Ring, blobs blob.Store) error {
	s.ring, s.blobs = ring, blobs
	if err := s.Content.sealOld(ctx); err != nil {
		return fmt.Errorf("seal the content of earlier runs: %w", err)
	}
	return nil
}

// piece is a row of run_content, opened.
type piece struct {
	content.Piece
	run, kind string
	seq       int64
	time      time.Time
}

func (p *piece) place() string { return fmt.Sprintf("%s %s %d", p.run, p.kind, p.seq) }

// draft gathers pieces, and stores their objects, ahead of the transaction that stores their rows.
type draft struct {
	Contents
	pieces  []piece
	objects []string
	err     error
}

func (d *draft) add(ctx context.Context, p piece, name string, data []byte) {
	if d.err != nil {
		return
	}
	if p.Piece, d.err = content.Stash(ctx, d.blobs, name, data); p.Object != "" {
		d.objects = append(d.objects, p.Object)
	}
	d.pieces = append(d.pieces, p)
}

func (d *draft) addJSON(ctx context.Context, p piece, value any) {
	data, err := json.Marshal(value)
	d.err = errors.Join(d.err, err)
	d.add(ctx, p, "", data)
}

// addSealed encrypts a value, and stores it unless one of that name exists.
func (c Contents) addSealed(ctx context.Context, tx transaction, name SealedName, plain []byte) error {
	if c.ring == nil {
		return errLocked
	}
	_, err := ensureSealed(ctx, tx, &Sealed{SealedName: name, Data: c.ring.Seal(plain, name.Kind, name.Owner, name.Name)})
	return err
}

// addNewSealed is addSealed for a name that cannot exist yet, and so needs no answer.
func (c Contents) addNewSealed(ctx context.Context, tx transaction, name SealedName, plain []byte) error {
	if c.ring == nil {
		return errLocked
	}
	v := Sealed{SealedName: name, Data: c.ring.Seal(plain, name.Kind, name.Owner, name.Name)}
	return tx.store(ctx, insertNewSealed, v.insertArgs())
}

func (c Contents) open(name SealedName, sealed []byte) ([]byte, error) {
	if c.ring == nil {
		return nil, errLocked
	}
	plain, err := c.ring.Open(sealed, name.Kind, name.Owner, name.Name)
	if err != nil {
		return nil, fmt.Errorf("decrypt the %s of %s: %w", name.Kind, name.Name, err)
	}
	return plain, nil
}

func runKeyName(run string) SealedName { return SealedName{Kind: kindRunKey, Name: run} }

// key returns ErrNotFound for a run that was erased.
func (c Contents) key(ctx context.Context, q querier, run string) (content.Key, error) {
	sealed, err := findSealed(ctx, q, runKeyName(run))
	if err != nil {
		return nil, err
	}
	return c.open(sealed.SealedName, sealed.Data)
}

// insertPieces stores pieces of one run.
func insertPieces(ctx context.Context, tx transaction, run string, key content.Key, pieces []piece) error {
	if err := insertUncounted(ctx, tx, run, key, pieces); err != nil {
		return err
	}
	return countStored(ctx, tx, run, sizeOf(pieces))
}

// insertUncounted leaves it to the caller, which knows the tenant, to count their bytes.
func insertUncounted(ctx context.Context, tx transaction, run string, key content.Key, pieces []piece) error {
	rows := make([][]any, len(pieces))
	for i, p := range pieces {
		p.run = run
		data, err := p.Seal(key, p.place())
		if err != nil {
			return err
		}
		rows[i] = []any{run, p.kind, p.seq, at(p.time), p.Size, p.Object, data}
	}
	return tx.store(ctx, insertPiece, rows...)
}

var insertPiece = insertOf(`INSERT INTO run_content (run, kind, seq, happened_at, size, object, data)`, 7, "")

func sizeOf(pieces []piece) (bytes int64) {
	for _, p := range pieces {
		bytes += p.Size
	}
	return bytes
}

func countStored(ctx context.Context, tx transaction, run string, bytes int64) error {
	if bytes == 0 {
		return nil
	}
	tenant, err := oneValue[string](ctx, tx, `SELECT tenant FROM runs WHERE id = $1`, run)
	tx.tallies.countBytes(tenant, bytes)
	return err
}

// load opens the pieces that a condition on the table c selects, in order. A run that has no key has none.
func (c Contents) load(ctx context.Context, q querier, where string, args ...any) ([]piece, error) {
	type row struct {
		piece
		data, key []byte
	}
	rows, err := all(ctx, q, func(r *row) []any {
		return []any{&r.run, &r.kind, &r.seq, micros{&r.time}, &r.Size, &r.Object, &r.data, &r.key}
	}, `SELECT c.run, c.kind, c.seq, c.happened_at, c.size, c.object, c.data, k.data FROM run_content c
		CROSS JOIN sealed k WHERE k.kind = '`+kindRunKey+`' AND k.owner = '' AND k.name = c.run AND `+where+` ORDER BY c.run, c.kind, c.seq`, args...)
	pieces := make([]piece, len(rows))
	var key content.Key
	for i := 0; i < len(rows) && err == nil; i++ {
		if pieces[i] = rows[i].piece; i == 0 || rows[i].run != rows[i-1].run {
			key, err = c.open(runKeyName(rows[i].run), rows[i].key)
		}
		if err == nil {
			err = pieces[i].Open(key, pieces[i].place(), rows[i].data)
		}
	}
	if err != nil {
		return nil, err
	}
	return pieces, nil
}

// value returns one piece's name and data, or ErrNotFound.
func (c Contents) value(ctx context.Context, q querier, run, kind string, seq int64) (name string, data []byte, err error) {
	pieces, err := c.load(ctx, q, `c.run = $1 AND c.kind = $2 AND c.seq = $3`, run, kind, seq)
	if err != nil {
		return "", nil, err
	}
	if len(pieces) == 0 {
		return "", nil, ErrNotFound
	}
	data, err = pieces[0].Read(ctx, c.blobs)
	return pieces[0].Name, data, err
}

func (c Contents) decode(ctx context.Context, p piece, into any) error {
	data, err := p.Read(ctx, c.blobs)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
