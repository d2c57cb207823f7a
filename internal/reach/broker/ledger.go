package broker

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/run"
)

const (
	// Denials are bounded for each reason, so that a flood of harmless ones cannot hide a telling one.
	maxDenialsPerReason = 200
	// Failed model calls cost no tokens, so the token budget alone does not bound the record.
	maxModelCalls  = 10_000
	maxRecordedTag = 256
)

// ledger counts a run's calls against its budget, and bounds what is recorded of them.
type ledger struct {
	recorder   Recorder
	toolBudget int

	mu         sync.Mutex
	usage      Usage
	lastID     int
	byReason   map[string]int
	unrecorded map[string]Denial
}

// reserve takes one call from the budget. It is given back, by refund, only if the call is not sent.
func (l *ledger) reserve(kind string) *refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case kind == run.ModelCall && l.usage.ModelCalls >= maxModelCalls:
		return refuse(ReasonBudgetExhausted, "A run can make at most %d model calls.", maxModelCalls)
	case run.CountsAsTool(kind) && l.usage.ToolCalls >= l.toolBudget:
		return refuse(ReasonBudgetExhausted, "The run has made its %d calls (limits.tool_calls).", l.toolBudget)
	}
	l.count(kind, 1)
	return nil
}

func (l *ledger) refund(kind string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count(kind, -1)
}

func (l *ledger) count(kind string, calls int) {
	if kind == run.ModelCall {
		l.usage.ModelCalls += calls
	} else if run.CountsAsTool(kind) {
		l.usage.ToolCalls += calls
	}
}

func (l *ledger) before(call run.Call, request []byte, deed *run.Deed) (id int, err error) {
	l.mu.Lock()
	l.lastID++
	allowed := Call{Call: call, ID: l.lastID, Deed: deed}
	allowed.Time, allowed.Decision, allowed.Path = time.Now().UTC(), run.Allow, clip(call.Path, maxRecordedTag)
	l.mu.Unlock()
	allowed.Request, allowed.Truncated = keep(request, MaxRecordedRequest)
	return allowed.ID, l.recorder.Before(allowed)
}

func (l *ledger) after(outcome Outcome, response []byte) {
	l.mu.Lock()
	l.usage.ModelTokens += outcome.Tokens
	l.mu.Unlock()
	outcome.Response, outcome.Truncated = keep(response, MaxRecordedResponse)
	l.recorder.After(outcome)
}

func keep(body []byte, limit int) (kept []byte, truncated bool) {
	return body[:min(len(body), limit)], len(body) > limit
}

func (l *ledger) deny(call run.Call, refused *refusal) {
	denial := Denial{Call: run.Call{Time: time.Now().UTC(), Kind: call.Kind, Decision: run.Deny, Reason: refused.reason, Status: refused.status()}, Count: 1}
	l.mu.Lock()
	if l.byReason == nil {
		l.byReason, l.unrecorded = map[string]int{}, map[string]Denial{}
	}
	l.usage.Denials++
	l.byReason[denial.Reason]++
	if over := l.byReason[denial.Reason] - maxDenialsPerReason; over > 0 {
		denial.Count = over
		l.unrecorded[denial.Reason] = denial
		l.mu.Unlock()
		return
	}
	l.lastID++
	denial.ID = l.lastID
	l.mu.Unlock()
	denial.Tool, denial.Scope, denial.RefusedFields = clip(call.Tool, maxRecordedTag), call.Scope, call.RefusedFields
	denial.Method, denial.Path = clip(call.Method, maxRecordedTag), clip(call.Path, maxRecordedTag)
	l.recorder.Denied(denial)
}

func (l *ledger) close() Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, reason := range slices.Sorted(maps.Keys(l.unrecorded)) {
		summary := l.unrecorded[reason]
		l.lastID++
		summary.ID = l.lastID
		l.recorder.Denied(summary)
	}
	clear(l.unrecorded)
	return l.usage
}

// clip bounds an agent's text and makes it storable: PostgreSQL takes neither NUL nor invalid UTF-8.
func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}
