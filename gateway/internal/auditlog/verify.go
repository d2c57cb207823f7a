package auditlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// How much one call of Verify looks at.
const (
	verifyEntries = 4 * tileWidth
	verifyBytes   = 64 << 20
	verifyRows    = 10_000
)

// A cursor is a stage, a colon and a place in it. The other two stages are named by the kinds of entry.
const stageEntries, stagePlaces = "entries", "places"

// Verify checks one part of the log and the records against each other. First it goes through the
// entries, to find what was edited or removed, and then through the rows of entries, runs and actions, to find what was slipped in.
func (l *Log) Verify(ctx context.Context, cursor string) (*souk.Verification, error) {
	v := &verifier{Verification: souk.Verification{Findings: []souk.Finding{}}}
	if cursor == "" {
		cursor = stageEntries + ":0"
		if err := l.Sequence(ctx); passing(ctx, err) {
			return nil, err
		} else if err != nil {
			v.found(souk.FindingBrokenLog, "", "nothing can be added to the log: %v", err)
		}
	}
	stage, place, _ := strings.Cut(cursor, ":")
	from, notIndex := strconv.ParseInt(place, 10, 64)
	err := l.view(ctx, func(t *tree) error {
		switch v.tree = t; {
		case stage == stageEntries && notIndex == nil && from >= 0:
			return v.entries(ctx, from)
		case stage == stagePlaces && notIndex == nil:
			return v.places(ctx, from)
		case stage == records.EntryRun, stage == records.EntryAction:
			return v.strays(ctx, stage, place)
		}
		return problem.New(souk.CodeInvalidRequest, "the cursor is not one that this route gave out")
	})
	if errors.Is(err, ErrBroken) {
		v.found(souk.FindingBrokenLog, "", "%v", err)
		err = nil
	}
	return &v.Verification, err
}

// passing tells an outage from a row that cannot be read, which is a finding.
func passing(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || records.Unreachable(err))
}

type verifier struct {
	souk.Verification
	tree *tree
}

func (v *verifier) found(kind, subject, format string, args ...any) {
	v.Findings = append(v.Findings, souk.Finding{Kind: kind, Subject: subject, Detail: fmt.Sprintf(format, args...)})
}

// entries goes tile by tile. Each is checked against the signed root, and each leaf against its tile.
func (v *verifier) entries(ctx context.Context, from int64) error {
	t, next := v.tree, from
	// With a damaged root no tile can be checked, and the records are still worth comparing.
	damage := t.checkRoot(ctx)
	if damage != nil && !errors.Is(damage, ErrBroken) {
		return damage
	} else if damage != nil && from == 0 {
		v.found(souk.FindingBrokenLog, "", "%v", damage)
	}
	gapUntil := func(index int64) {
		if index > next {
			v.found(souk.FindingRemoved, "", "the log's entries %d to %d are gone", next, index-1)
		}
		next = max(next, index)
	}
	pause := func(index int64) error {
		gapUntil(index)
		v.Next = fmt.Sprint(stageEntries, ":", index)
		return nil
	}
	for start, size := from, 0; start < t.N; {
		if start-from >= verifyEntries {
			return pause(start)
		}
		first := start - start%tileWidth
		end := min(first+tileWidth, t.N)
		leaves, _, err := t.Leaves(ctx, start, end)
		var hashes []byte
		if err == nil && damage == nil {
			hashes, err = tlog.ReadTileData(tlog.Tile{H: tileHeight, N: first / tileWidth, W: int(end - first)}, t.hashReader(ctx))
		}
		if errors.Is(err, ErrBroken) {
			v.found(souk.FindingBrokenLog, "", "the hashes of entries %d to %d do not add up to the checkpoint", first, end-1)
		} else if err != nil {
			return err
		}
		for _, placed := range leaves {
			if size >= verifyBytes {
				return pause(placed.Index)
			}
			e, err := t.Entry(ctx, placed.ID)
			if err != nil {
				return err
			}
			gapUntil(placed.Index)
			e.Index, next = placed.Index, placed.Index+1
			v.Entries, size = v.Entries+1, size+len(e.Body)
			if err := v.entry(ctx, e, hashes); passing(ctx, err) {
				return err
			} else if err != nil {
				v.found(souk.FindingEdited, e.Subject, "it cannot be read: %v", err)
			}
		}
		start = end
	}
	gapUntil(t.N)
	v.Next, v.Checkpoint = fmt.Sprint(stagePlaces, ":", int64(math.MinInt64)), t.checkpoint
	return nil
}

// entry is given the hashes of its tile, unless those are damaged.
func (v *verifier) entry(ctx context.Context, e *records.LogEntry, tile []byte) error {
	switch {
	case tile != nil && !inTile(e, tile):
		v.found(souk.FindingBrokenLog, e.Subject, "entry %d does not match its hashes", e.Index)
	case e.ErasedBy != 0 || len(e.Body) == 0:
		return v.erased(ctx, e)
	case !intact(e):
		v.found(souk.FindingEdited, e.Subject, "the log's copy, in entry %d, does not match its hash", e.Index)
	case e.Kind == records.EntryRun:
		return v.run(ctx, e)
	case e.Kind == records.EntryAction:
		return v.action(ctx, e)
	}
	return nil
}

// erased accepts a missing body only if a signed entry says that the retention policy erased it.
func (v *verifier) erased(ctx context.Context, e *records.LogEntry) error {
	by, err := v.tree.Entry(ctx, e.ErasedBy)
	if err != nil && !errors.Is(err, records.ErrNotFound) {
		return err
	}
	var body erasure
	if err != nil || by.Kind != records.EntryErasure || by.Index < 0 || by.Index >= v.tree.N || !intact(by) ||
		json.Unmarshal(by.Body, &body) != nil || !slices.Contains(body.Runs, e.Subject) {
		v.found(souk.FindingRemoved, e.Subject, "entry %d is emptied, and not by the retention policy", e.Index)
		return nil //nolint:nilerr // It is a finding.
	}
	// The policy goes by the rows, in which a run can be made to look old for as long as its erasure takes.
	first, err := v.tree.FirstEntry(ctx, e.Subject)
	if err != nil {
		return err
	}
	if !first.LoggedAt.Before(body.Before) {
		v.found(souk.FindingRemoved, e.Subject, "entry %d was erased before its retention had ended", e.Index)
		return nil
	}
	v.Erased++
	if _, err = v.tree.Run(ctx, e.Subject); errors.Is(err, records.ErrNotFound) {
		return nil
	} else if err == nil {
		v.found(souk.FindingUnlogged, e.Subject, "it was erased, and has been put back")
	}
	return err
}

func (v *verifier) run(ctx context.Context, e *records.LogEntry) error {
	var logged loggedRun
	if err := json.Unmarshal(e.Body, &logged); err != nil {
		return err
	}
	later, err := v.tree.NextEntry(ctx, e)
	if err == nil {
		var amended loggedRun
		if json.Unmarshal(later.Body, &amended) == nil && !completes(amended, logged) {
			v.found(souk.FindingEdited, e.Subject, "it was logged again in entry %d, with changes to: %s", later.Index, differences(logged, amended))
		}
		return nil
	}
	if !errors.Is(err, records.ErrNotFound) {
		return err
	}
	run, err := v.tree.Run(ctx, e.Subject)
	if errors.Is(err, records.ErrNotFound) {
		v.found(souk.FindingRemoved, e.Subject, "the run is gone, and not by the retention policy")
		return nil
	}
	if err != nil {
		return err
	}
	record, err := v.tree.Record(ctx, run)
	if err != nil {
		return err
	}
	current := runBody(record)
	changed := differences(logged, current)
	if changed == "" {
		return nil
	}
	queued, err := v.tree.Awaits(ctx, run.ID)
	if err == nil && (!queued || !completes(current, logged)) {
		v.found(souk.FindingEdited, e.Subject, "it differs from the log in: %s", changed)
	}
	return err
}

func (v *verifier) action(ctx context.Context, e *records.LogEntry) error {
	var logged loggedAction
	if err := json.Unmarshal(e.Body, &logged); err != nil {
		return err
	}
	current, err := v.tree.Action(ctx, e.Subject)
	if errors.Is(err, records.ErrNotFound) {
		v.found(souk.FindingRemoved, e.Subject, "the action is gone")
		return nil
	}
	if err != nil {
		return err
	}
	if changed := differences(logged, loggedAction(*current)); changed != "" {
		v.found(souk.FindingEdited, e.Subject, "it differs from the log in: %s", changed)
	}
	return nil
}

// places finds the entries that the tree does not have, any of which could vouch for a forged run.
func (v *verifier) places(ctx context.Context, from int64) error {
	unplaced, next, err := v.tree.Unplaced(ctx, v.tree.N, from, verifyRows)
	for _, e := range unplaced {
		v.found(souk.FindingBrokenLog, e.Subject, "its entry is past the signed checkpoint, or has no place in the tree")
	}
	if v.Next = records.EntryRun + ":"; next != nil {
		v.Next = fmt.Sprint(stagePlaces, ":", *next)
	}
	return err
}

func (v *verifier) strays(ctx context.Context, kind, after string) error {
	strays, last, err := v.tree.Strays(ctx, kind, after, verifyRows)
	for _, id := range strays {
		v.found(souk.FindingUnlogged, id, "the log has no entry for it")
	}
	if last != "" {
		v.Next = kind + ":" + last
	} else if kind == records.EntryRun {
		v.Next = records.EntryAction + ":"
	}
	return err
}
