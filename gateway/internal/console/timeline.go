package console

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

// One page of a timeline is bounded both ways.
const (
	maxEntries      = 1000
	maxTimelineText = 512 << 10
)

type timeline struct {
	Rows []*row
	// Last is the Seq that the next rows come after.
	Last int64
	// Cut means that more rows are stored.
	Cut bool

	start time.Time
	calls map[int64]*row
	// streams keep a character whole that the agent's writes split.
	streams map[string]*stream
}

// row is one line of the timeline, or several of output.
type row struct {
	// Seq identifies it. A call's outcome has the Seq of the call, whose place it takes.
	Seq int64
	At  string
	// Kind is stdout, stderr, call, failed, denied or harmless.
	Kind, Label     string
	Subject, Detail string
	Output          strings.Builder
}

type stream struct {
	writer *text.Writer
	row    *row
}

func (s *stream) Write(p []byte) (int, error) { return s.row.Output.Write(p) }

func (v *visit) timeline(run *souk.Run) (timeline, error) {
	t := timeline{start: run.StartedAt, calls: map[int64]*row{}, streams: map[string]*stream{}}
	if run.Redacted {
		return t, nil
	}
	t.Last, _ = strconv.ParseInt(v.query("after"), 10, 64) // anything else is the start
	entries, size := 0, 0
	for entry, err := range v.api.Timeline(v.ctx, run.ID, &souk.TimelineOptions{After: t.Last}) {
		if err != nil {
			return t, err
		}
		if entries++; entries > maxEntries || size > maxTimelineText {
			t.Cut = true
			break
		}
		if entry.Log != nil {
			size += len(entry.Log.Data)
		}
		t.add(entry)
	}
	for _, s := range t.streams {
		_ = s.writer.Flush() // it writes to memory
	}
	return t, nil
}

func (t *timeline) add(entry souk.TimelineEntry) {
	t.Last = entry.Seq
	switch {
	case entry.Log != nil:
		t.addOutput(entry)
	case entry.Call != nil:
		if entry.Completes != 0 {
			entry.Seq = entry.Completes
		}
		if !entry.Call.Time.IsZero() {
			entry.Time = entry.Call.Time
		}
		if t.calls[entry.Seq] == nil {
			t.calls[entry.Seq] = t.newRow(entry)
		}
		t.calls[entry.Seq].describeCall(entry.Call)
	case entry.Denial != nil:
		t.newRow(entry).describeDenial(entry.Denial)
	}
}

func (t *timeline) newRow(entry souk.TimelineEntry) *row {
	if t.start.IsZero() {
		t.start = entry.Time
	}
	r := &row{Seq: entry.Seq, At: fmt.Sprintf("%.3f s", max(entry.Time.Sub(t.start), 0).Seconds())}
	t.Rows = append(t.Rows, r)
	return r
}

// addOutput continues the last row if that is an unfinished line of the same stream.
func (t *timeline) addOutput(entry souk.TimelineEntry) {
	name := souk.Stdout
	if entry.Log.Stream == souk.Stderr {
		name = souk.Stderr
	}
	s := t.streams[name]
	if s == nil {
		s = &stream{}
		s.writer, t.streams[name] = text.NewWriter(s), s
	}
	if s.row == nil || s.row != t.Rows[len(t.Rows)-1] || strings.HasSuffix(s.row.Output.String(), "\n") {
		s.row = t.newRow(entry)
		s.row.Kind, s.row.Label = name, name
	}
	_, _ = s.writer.Write(entry.Log.Data) // it writes to memory
}

func (r *row) describeCall(call *souk.ToolCall) {
	r.Kind, r.Label, r.Subject = "call", call.Kind, strings.TrimSpace(call.Tool+" "+call.Method+" "+call.Path)
	reason := strings.ReplaceAll(call.Reason, "_", " ")
	switch {
	case call.Decision == souk.DecisionDeny:
		r.deny(reason, call.Harmless)
	case call.Status == 0:
		r.Detail = "no answer recorded"
	default:
		r.Detail = fmt.Sprintf("HTTP %d in %s", call.Status, showMS(call.DurationMS))
		if call.ModelTokens > 0 {
			r.Detail += fmt.Sprintf(" · %d tokens", call.ModelTokens)
		}
		if call.Status >= 400 {
			r.Kind, r.Detail = "failed", r.Detail+" · "+reason
		}
	}
	if call.Searches > 0 {
		r.Detail += fmt.Sprintf(" · web searches: %d", call.Searches)
	}
	if len(call.RefusedFields) > 0 {
		r.Detail += fmt.Sprintf(" · for %q", call.RefusedFields)
	}
	if call.TenantReplaced {
		r.Detail += " · tenant field replaced"
	}
}

func (r *row) describeDenial(denial *souk.EgressDenial) {
	r.Subject = denial.Host
	if denial.Port != 0 {
		r.Subject = net.JoinHostPort(denial.Host, strconv.Itoa(denial.Port))
	}
	detail := count(strconv.FormatInt(denial.Count, 10), "attempt")
	if denial.Reason != "" {
		detail = strings.ReplaceAll(denial.Reason, "_", " ") + " · " + detail
	}
	r.deny(detail, denial.Harmless)
}

func (r *row) deny(detail string, harmless bool) {
	r.Kind, r.Label, r.Detail = "denied", "denied", detail
	if harmless {
		r.Kind, r.Detail = "harmless", detail+" · known to be harmless"
	}
}
