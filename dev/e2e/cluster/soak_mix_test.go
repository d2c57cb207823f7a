package cluster_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv"
	souk "github.com/soukhq/souk/sdk/go"
)

// A soak is many runs of every kind, and what their callers were told.
type soak struct {
	*testbed
	t        *testing.T
	failures atomic.Int64

	mu sync.Mutex
	// ended is by run, and turns by session and then by their place in it.
	ended map[string]soaked
	turns map[string]map[int]diaryPage
	kinds map[string]int
}

type soaked struct {
	entry  string
	status souk.Status
}

// A diaryPage is a turn's entry, and the one that its agent remembered from the turn before.
type diaryPage struct{ entry, previous string }

// mix gives each kind of call its share of 100. A tree is two runs.
var mix = []struct {
	name  string
	share int
	play  func(*soak, context.Context, *souk.Client, *rand.Rand)
}{
	{"plain", 67, (*soak).plain},
	{"misbehaving", 5, (*soak).misbehave},
	{"stream", 10, (*soak).stream},
	{"turn", 7, (*soak).turn},
	{"wait", 6, onErrands(false, question, question, approved, approved, denied, abandoned)},
	{"suspended wait", 2, onErrands(true, question, question, approved, approved, denied, abandoned)},
	{"tree", 2, onErrands(false, tree(errand{}), tree(errand{}), tree(question), tree(approved))},
	{"suspended tree", 1, onErrands(true, tree(question), tree(approved), tree(abandoned))},
}

func (s *soak) callOnce(client *souk.Client, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(s.t.Context(), testenv.Patience(5*time.Minute))
	defer cancel()
	lot := random.IntN(100)
	for _, kind := range mix {
		if lot -= kind.share; lot < 0 {
			kind.play(s, ctx, client, random)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.kinds[kind.name]++
			return
		}
	}
}

func (s *soak) runs() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.ended)
}

// expect notes a run, and reports whether it ended as it should, with its first entry made once.
func (s *soak) expect(want souk.Status, input task, run *souk.Run, err error) bool {
	if err != nil || run == nil || run.Status != want || s.ledger.count(input.Entry) != 1 {
		s.t.Errorf("%q made %d entries and ended as %+v, %v", input.Code, s.ledger.count(input.Entry), run, err)
		if s.failures.Add(1); run != nil {
			s.showLogLines(s.t, run.ID)
		}
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended[run.ID] = soaked{input.Entry, run.Status}
	return true
}

func (s *soak) plain(ctx context.Context, client *souk.Client, _ *rand.Rand) {
	input := newTask()
	run, err := client.Invoke(ctx, "veteran", input, nil)
	s.expect(souk.StatusSucceeded, input, run, err)
}

// misdeeds are what the soak's second listing does, and how each must end.
var misdeeds = []struct {
	code string
	ends souk.Status
}{
	{`raise ValueError("bad invoice")`, souk.StatusFailed},
	{`import os; os._exit(3)`, souk.StatusFailed},
	{`import os; os.kill(os.getpid(), 9)`, souk.StatusFailed},
	{`ctx.call_tool("ledger.erase")`, souk.StatusFailed},
	{`import socket; socket.getaddrinfo("undeclared.test", 443)`, souk.StatusFailed},
	{`print("x" * 300_000)`, souk.StatusSucceeded},
	{`import os; os.write(3, b"\xff" * 99); time.sleep(0.2); os._exit(0)`, souk.StatusSucceeded},
}

func (s *soak) misbehave(ctx context.Context, client *souk.Client, random *rand.Rand) {
	input, misdeed := newTask(), misdeeds[random.IntN(len(misdeeds))]
	input.Code = misdeed.code
	run, err := client.Invoke(ctx, "rogue", input, nil)
	s.expect(misdeed.ends, input, run, err)
}

// stream has one reader in four hang up after the first value, and read the rest from another gateway.
func (s *soak) stream(ctx context.Context, client *souk.Client, random *rand.Rand) {
	input := newTask()
	input.Code = "for n in range(5): ctx.emit(n)"
	var (
		last   souk.Event
		values []string
		err    error
	)
	hangsUp := random.IntN(4) == 0
	for last, err = range client.Stream(ctx, "veteran", input, nil) {
		if last.Type == souk.EventOutput {
			if values = append(values, string(last.Data)); hangsUp {
				break
			}
		}
	}
	if hangsUp && err == nil {
		for last, err = range s.clients[random.IntN(2)].Events(ctx, last.RunID, &souk.EventOptions{After: last.ID}) {
			if last.Type == souk.EventOutput {
				values = append(values, string(last.Data))
			}
		}
	}
	if s.expect(souk.StatusSucceeded, input, last.Run, err) && strings.Join(values, "") != "01234" {
		s.t.Errorf("run %s streamed %q", last.RunID, values)
	}
}

const soakSessions = 4

// turn has one in ten fail after it has changed the agent's memory.
func (s *soak) turn(ctx context.Context, client *souk.Client, random *rand.Rand) {
	input, session, want := newTask(), fmt.Sprint("diary-", random.IntN(soakSessions)), souk.StatusSucceeded
	input.Code = `
diary = globals().setdefault("diary", ["none"])
print(len(diary), diary[-1])
diary.append(input["entry"])`
	if random.IntN(10) == 0 {
		input.Code, want = input.Code+"\nraise ValueError", souk.StatusFailed
	}
	run, err := client.Invoke(ctx, "veteran", input, &souk.InvokeOptions{Session: session})
	if !s.expect(want, input, run, err) || want != souk.StatusSucceeded {
		return
	}
	place, page := 0, diaryPage{entry: input.Entry}
	must(fmt.Sscan(run.Stdout, &place, &page.previous))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.turns[session] == nil {
		s.turns[session] = map[int]diaryPage{0: {entry: "none"}}
	}
	if other, taken := s.turns[session][place]; taken {
		s.t.Errorf("%s and %s were both turn %d of %s", other.entry, page.entry, place, session)
	}
	s.turns[session][place] = page
}

// endSessions requires that each turn that succeeded found the one before it, and no other.
func (s *soak) endSessions() {
	for name, pages := range s.turns {
		for place := 1; place < len(pages); place++ {
			if pages[place].previous != pages[place-1].entry {
				s.t.Errorf("turn %d of %s is %+v, after %+v", place, name, pages[place], pages[place-1])
			}
		}
		session := must(s.clients[0].Session(s.t.Context(), "veteran", name))
		if int(session.Turns) != len(pages)-1 {
			s.t.Errorf("%s has %d turns, and %d were answered", name, session.Turns, len(pages)-1)
		}
		s.t.Logf("%s holds %d KiB after %d turns", name, session.StoredBytes>>10, session.Turns)
		must(0, s.clients[0].DeleteSession(s.t.Context(), "veteran", name))
	}
}

// onErrands plays one of them. A slow caller decides only once the run that asks is suspended.
func onErrands(slow bool, errands ...errand) func(*soak, context.Context, *souk.Client, *rand.Rand) {
	return func(s *soak, ctx context.Context, client *souk.Client, random *rand.Rand) {
		e, want := errands[random.IntN(len(errands))], souk.StatusSucceeded
		if e.verdict == souk.WaitAbandoned {
			want = souk.StatusCancelled
		}
		input := e.newTask()
		run, err := client.Invoke(ctx, e.listing(), input, &souk.InvokeOptions{OnWaiting: func(ctx context.Context, id string, w souk.Waiting) error {
			for slow && !w.Suspended {
				time.Sleep(suspendAfter / 4) // the pace of asking
				run, err := client.Run(ctx, id)
				if err != nil || run.Waiting == nil {
					return fmt.Errorf("a run that was left to wait is %+v: %w", run, err)
				}
				w = *run.Waiting
			}
			return e.decide(ctx, client, id, w)
		}})
		if !s.expect(want, input, run, err) {
			return
		}
		if child := s.checkErrand(s.t, e, input, run); child != nil {
			s.expect(want, *input.Child, child, nil)
		}
	}
}

// checkRecords requires one record of each run since the soak began, as its caller saw it end, with each call that the ledger had.
func (s *soak) checkRecords(since time.Time) {
	seen := map[string]bool{}
	for record, err := range s.clients[0].Records(s.t.Context(), &souk.RunFilter{Since: since}) {
		run, sent := s.ended[must(record, err).Run], 0
		for _, call := range record.ToolCalls {
			if call.Kind == souk.CallTool && call.Decision == souk.DecisionAllow {
				sent++
			}
		}
		if calls := s.ledger.callsOf(run.entry); seen[record.Run] || record.Status != run.status || record.Incomplete || sent != calls || s.ledger.count(run.entry) != 1 {
			s.t.Errorf("a caller saw %+v, the ledger had %d calls, and the record is %+v", run, calls, record)
		}
		seen[record.Run] = true
	}
	if len(seen) != len(s.ended) {
		s.t.Errorf("%d runs have %d records", len(s.ended), len(seen))
	}
	if findings := must(s.clients[0].VerifyLog(s.t.Context())).Findings; len(findings) > 0 {
		s.t.Errorf("the audit log does not match the records: %+v", findings)
	}
}
