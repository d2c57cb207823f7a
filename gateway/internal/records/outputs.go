package records

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// remarks are the error and the notes that a run's host reported, which may quote its agent.
type remarks struct {
	Error string   `json:"error,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

// tails are the ends of a run's streams.
type tails struct {
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
}

// addEvent drafts the content of an event, and returns those pieces.
func (d *draft) addEvent(ctx context.Context, event wire.Event) []piece {
	before := len(d.pieces)
	switch finish := event.Finish; {
	case event.Log != nil:
		d.add(ctx, piece{kind: kindLog, seq: event.Seq, time: event.Time}, event.Log.Stream, event.Log.Data)
	// The name is checked again, since clients write files under it and a host may be broken.
	case event.Artifact != nil && runfile.CheckName(event.Artifact.Name) == nil:
		d.add(ctx, piece{kind: kindArtifact, seq: event.Seq}, event.Artifact.Name, event.Artifact.Data)
	case event.Suspend != nil:
		soFar := event.Suspend.SoFar
		d.addEnd(ctx, nil, tails{tailText(soFar.Stdout), tailText(soFar.Stderr)}, remarks{Notes: soFar.Notes})
	case finish != nil:
		d.addEnd(ctx, bytes.ToValidUTF8(finish.Result, []byte("\uFFFD")), tails{tailText(finish.Stdout), tailText(finish.Stderr)}, remarks{finish.Error, finish.Notes})
	}
	return d.pieces[before:]
}

func (d *draft) addEnd(ctx context.Context, result []byte, ends tails, said remarks) {
	if len(result) > 0 {
		d.add(ctx, piece{kind: kindResult}, "", result)
	}
	if ends != (tails{}) {
		d.addJSON(ctx, piece{kind: kindTails}, ends)
	}
	if said.Error != "" || len(said.Notes) > 0 {
		d.addJSON(ctx, piece{kind: kindRemarks}, said)
	}
}

// tailText makes text of the end of a stream, which may have been cut in mid-character.
func tailText(tail []byte) string {
	const cutAt = 8000
	if len(tail) >= cutAt {
		for i := 1; i < utf8.UTFMax && !utf8.RuneStart(tail[0]); i++ {
			tail = tail[1:]
		}
	}
	return strings.ToValidUTF8(string(tail), "\uFFFD")
}

// keepOutput stores the pieces of a locked run's new events, as far as the run has a place for them.
func (c Contents) keepOutput(ctx context.Context, tx transaction, run *Run, pieces []piece) error {
	pieces = slices.DeleteFunc(pieces, func(p piece) bool {
		// A revoked run may have ended by itself, but only after it was revoked.
		return run.Status.Done() && p.kind != kindLog && p.kind != kindStream || run.Revocation != "" && (p.kind == kindResult || p.kind == kindArtifact)
	})
	if len(pieces) == 0 {
		return nil
	}
	key, err := c.keyOf(ctx, tx, run)
	if errors.Is(err, ErrNotFound) {
		return nil // a lost run was erased before its host came back
	} else if err != nil {
		return err
	}
	for _, p := range pieces {
		// Each attempt's replace those of the one before.
		if run.Epoch > 0 && (p.kind == kindTails || p.kind == kindRemarks) {
			if err := dropPieces(ctx, tx, []*Run{run}, p.kind); err != nil {
				return err
			}
		}
	}
	run.Outcome.note(pieces)
	tx.tallies.countBytes(run.Tenant, sizeOf(pieces))
	return insertUncounted(ctx, tx, run.ID, key, pieces)
}

func (c Contents) keyOf(ctx context.Context, q querier, r *Run) (content.Key, error) {
	if r.sealedKey != nil {
		return c.open(runKeyName(r.ID), r.sealedKey)
	}
	return c.key(ctx, q, r.ID)
}

// note keeps what a reader must know of a run's pieces before it opens them.
func (o *Outcome) note(pieces []piece) {
	for _, p := range pieces {
		if o.Remarked = o.Remarked || p.kind == kindRemarks; p.kind == kindResult {
			o.ResultBytes = p.Size
		}
	}
}

// explain gives runs that were read, and will not be saved, their metadata, and the errors and notes that their hosts reported.
func (c Contents) explain(ctx context.Context, runs []Run) error {
	if err := c.label(ctx, runs); err != nil {
		return err
	}
	if err := nameUsers(ctx, c.database, runs, func(r *Run) (string, *string) { return r.UserID, &r.User }); err != nil {
		return err
	}
	remarked, ids := map[string]*Run{}, []string{}
	for i, run := range runs {
		if run.Outcome.Remarked {
			remarked[run.ID], ids = &runs[i], append(ids, run.ID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	var where conditions
	where.add("c.kind =", kindRemarks)
	where.in("c.run", ids)
	pieces, err := c.load(ctx, c.reader, strings.Join(where.terms, " AND "), where.args...)
	for _, p := range pieces {
		var said remarks
		if err := c.decode(ctx, p, &said); err != nil {
			return err
		}
		o := &remarked[p.run].Outcome
		o.Error, o.Notes, o.Remarked = cmp.Or(o.Error, said.Error), append(said.Notes, o.Notes...), false
	}
	return err
}

// Explained is the run with the error and the notes that its host reported, which Runs.List has already added.
func (c Contents) Explained(ctx context.Context, r *Run) (*Run, error) {
	runs := []Run{*r}
	err := c.explain(ctx, runs)
	return &runs[0], err
}

// Transcript is an explained run with its result, its artifacts and the ends of its streams.
type Transcript struct {
	*Run
	tails
	Result    json.RawMessage
	Artifacts []run.Artifact
	// Asked is the oldest of Waits.ForPeople, or else the wait that Outcome.Waiting names.
	Asked *Asked
}

// GetWithEnd is Runs.Get for a run that may well have ended. If it has, the same statement reads what WithOutput would.
func (s Transcripts) GetWithEnd(ctx context.Context, id string) (*Run, error) {
	var key []byte
	var rows [2][]byte
	pieces := []piece{{run: id, kind: kindResult}, {run: id, kind: kindTails}}
	r, err := one(ctx, s.lookups, func(r *Run) []any {
		return append(runFields(r), &key, &pieces[0].Size, &pieces[0].Object, &rows[0], &pieces[1].Size, &pieces[1].Object, &rows[1])
	}, selectWithEnd, id)
	if err != nil || !r.Status.Done() {
		return r, err
	}
	if r.end = []piece{}; key == nil {
		return r, nil // It was erased.
	}
	key, err = s.Content.open(runKeyName(id), key)
	for i := 0; i < len(pieces) && err == nil; i++ {
		if p := pieces[i]; rows[i] != nil {
			err = p.Open(key, p.place(), rows[i])
			r.end = append(r.end, p)
		}
	}
	return r, err
}

const selectWithEnd = `SELECT ` + runColumns + `, ` + selectRunKey + `,
	COALESCE(r.size, 0), COALESCE(r.object, ''), r.data, COALESCE(t.size, 0), COALESCE(t.object, ''), t.data FROM runs
	LEFT JOIN run_content r ON r.run = id AND r.kind = '` + kindResult + `' AND r.seq = 0
	LEFT JOIN run_content t ON t.run = id AND t.kind = '` + kindTails + `' AND t.seq = 0 WHERE id = $1`

// selectRunKey is the SQL for the sealed key of the run $1, or NULL.
const selectRunKey = `(SELECT k.data FROM sealed k WHERE k.kind = '` + kindRunKey + `' AND k.owner = '' AND k.name = $1)`

// WithOutput reads a run's Transcript.
func (s Transcripts) WithOutput(ctx context.Context, r *Run) (*Transcript, error) {
	r, err := s.Content.Explained(ctx, r)
	t := &Transcript{Run: r}
	if err == nil && r.Outcome.Waiting != nil {
		t.Asked, err = Waits(s).foremost(ctx, r)
	}
	if err != nil || !r.Status.Done() {
		return t, err
	}
	pieces := r.end
	if r.end = nil; pieces == nil {
		pieces, err = s.Content.load(ctx, s.reader, `c.run = $1 AND c.kind IN ($2, $3)`, r.ID, kindResult, kindTails)
	}
	for i := 0; i < len(pieces) && err == nil; i++ {
		if pieces[i].kind == kindResult {
			t.Result, err = pieces[i].Read(ctx, s.blobs)
		} else {
			err = s.Content.decode(ctx, pieces[i], &t.tails)
		}
	}
	if err == nil {
		t.Artifacts, err = s.Content.artifacts(ctx, r)
	}
	return t, err
}

func (c Contents) logsBetween(ctx context.Context, id string, after, last int64) ([]run.LogEntry, error) {
	pieces, err := c.load(ctx, c.reader, `c.run = $1 AND c.kind = $2 AND c.seq > $3 AND c.seq <= $4`, id, kindLog, after, last)
	entries := make([]run.LogEntry, len(pieces))
	for i, p := range pieces {
		entries[i] = run.LogEntry{Seq: p.seq, Time: p.time, Stream: p.Name}
		if entries[i].Data, err = p.Read(ctx, c.blobs); err != nil {
			return nil, err
		}
	}
	return entries, err
}
