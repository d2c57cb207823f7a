package records

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/soukhq/souk/gateway/internal/content"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// A piece of this kind has a line "SEQ KIND DATA" for each of several events, and the seq of the last.
// A host that starts again may repeat some in a later piece.
const kindStream = "stream"

// addEvents drafts the content of a batch, and returns the pieces that go with each event.
func (d *draft) addEvents(ctx context.Context, events []wire.Event) [][]piece {
	pieces := make([][]piece, len(events))
	var lines []byte
	last := 0
	closePiece := func() {
		if before := len(d.pieces); len(lines) > 0 {
			d.add(ctx, piece{kind: kindStream, seq: events[last].Seq, time: events[last].Time}, "", lines)
			pieces[last], lines = d.pieces[before:], nil
		}
	}
	for i, event := range events {
		if pieces[i] = d.addEvent(ctx, event); event.Stream == nil {
			continue
		}
		if len(lines)+event.Stream.Weight() >= content.LargeBytes {
			closePiece()
		}
		// A line break would be a broken host's, and would forge events.
		if !bytes.ContainsAny(event.Stream.Data, "\r\n") && (event.Stream.Kind == run.Output || event.Stream.Kind == run.Waiting) {
			lines, last = fmt.Appendf(lines, "%d %s %s\n", event.Seq, event.Stream.Kind, event.Stream.Data), i
		}
	}
	closePiece()
	return pieces
}

// StreamBatch is some of a run's stored stream, not yet read.
type StreamBatch struct {
	Bytes       int64
	run         string
	after, last int64
}

// NextOfStream finds the events after a position: up to so many bytes, or else one piece. Bytes is 0 if there are none.
func (s Transcripts) NextOfStream(ctx context.Context, id string, after, limit int64) (StreamBatch, error) {
	sizes, err := all(ctx, s.reader, func(p *piece) []any { return []any{&p.seq, &p.Size} },
		`SELECT seq, size FROM run_content WHERE run = $1 AND kind = $2 AND seq > $3 ORDER BY seq LIMIT 200`, id, kindStream, after)
	batch := StreamBatch{run: id, after: after}
	for i, p := range sizes {
		if i > 0 && batch.Bytes+p.Size > limit {
			break
		}
		batch.last, batch.Bytes = p.seq, batch.Bytes+p.Size
	}
	return batch, err
}

// ReadStream opens a batch. One that has been erased meanwhile is empty.
func (s Transcripts) ReadStream(ctx context.Context, batch StreamBatch) (events []run.StreamEvent, err error) {
	pieces, err := s.Content.load(ctx, s.reader, `c.run = $1 AND c.kind = $2 AND c.seq > $3 AND c.seq <= $4`, batch.run, kindStream, batch.after, batch.last)
	for _, p := range pieces {
		lines, err := p.Read(ctx, s.blobs)
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(lines) {
			fields := bytes.SplitN(line[:len(line)-1], []byte(" "), 3)
			if seq, _ := strconv.ParseInt(string(fields[0]), 10, 64); seq > batch.after {
				events, batch.after = append(events, run.StreamEvent{Seq: seq, Kind: run.StreamKind(fields[1]), Data: fields[2]}), seq
			}
		}
	}
	return events, err
}

// EndSeq is the position of a finished run's end in its stream. Readers may have been sent events that a lost host never stored.
func (r *Run) EndSeq() int64 {
	if r.Outcome.Reported && r.Status != run.Lost {
		return r.Outcome.LastSeq
	}
	return wire.RecoverySeq
}
