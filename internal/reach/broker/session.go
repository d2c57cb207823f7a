package broker

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/reach/carry"
	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
)

const (
	// A run's requests in progress share this much of the host's memory; further ones wait their turn.
	requestMemory = 32 << 20
	// Every request counts for at least this, which bounds their number at 64.
	leastRequestMemory = requestMemory / 64
)

// Session is the broker as one run sees it. It is the http.Handler for addr.BrokerURL.
type Session struct {
	broker *Broker
	run    Run
	// ctx ends when the session does. Calls hang on it, not on the guest's connection, so that hanging
	// up can hide neither a call's outcome nor its cost.
	ctx    context.Context
	cancel context.CancelFunc
	// calls is ctx for what is sent to upstreams, which CutCalls ends sooner.
	calls    context.Context
	cutCalls context.CancelFunc
	memory   *semaphore.Weighted

	ledger      ledger
	credentials credentials
	pages       pages
	tokens      tokenBudget
	funds       funds
	replies     inference.Memory
	// recalled bounds what requests in progress have taken from replies, which memory does not count.
	recalled     *semaphore.Weighted
	mcp          func() http.Handler
	judge        *policy.Judge
	tree         *tree
	closingHosts sync.Once
	waits        waits
	work         workload
	// playback is set in a replay. It is the broker's client too.
	playback *Playback

	// mu orders the end of the session against additions to active.
	mu     sync.Mutex
	active sync.WaitGroup
}

// Session starts serving one run. It does no I/O and starts no goroutine.
func (b *Broker) Session(run Run) *Session {
	s := &Session{broker: b.withOwn(run), run: run, memory: semaphore.NewWeighted(requestMemory), recalled: semaphore.NewWeighted(inference.MaxRemembered)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.calls, s.cutCalls = context.WithCancel(s.ctx)
	s.work.stopped, s.judge = make(chan struct{}), policy.NewJudge(run.Policy)
	s.ledger.recorder, s.ledger.toolBudget = run.Recorder, run.ToolCalls
	s.credentials.fetch = run.Credential
	s.tokens.left, s.funds.asking = run.ModelTokens, semaphore.NewWeighted(1)
	if len(run.CacheKey) == 0 {
		s.run.CacheKey = []byte(rand.Text())
	}
	if run.Share != nil {
		s.tree = &tree{session: s}
	}
	s.mcp = sync.OnceValue(s.newMCPHandler)
	return s
}

// Close cuts every call in progress, waits for their records and returns the totals. It may be repeated.
func (s *Session) Close() Usage {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.active.Wait()
	return s.ledger.close()
}

// enter makes Close wait for active.Done, unless the session has ended.
func (s *Session) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.active.Add(1)
		return true
	}
	return false
}

func (s *Session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, "/tool/"):
		s.serve(w, r, run.Call{Kind: run.ToolCall, Tool: strings.TrimPrefix(path, "/tool/")}, s.serveTool)
	case path == "/ask":
		s.serve(w, r, run.Call{Kind: run.AskCall, Tool: "ask"}, s.serveAsk)
	case strings.HasPrefix(path, "/listing/"):
		s.serve(w, r, run.Call{Kind: run.ListingCall, Tool: strings.TrimPrefix(path, "/listing/")}, s.serveListing)
	case path == "/mcp" || path == "/mcp/":
		s.serve(w, r, run.Call{Kind: run.ToolCall, Path: "/mcp"}, s.serveMCP)
	case strings.HasPrefix(path, "/openai/"), strings.HasPrefix(path, "/anthropic/"), strings.HasPrefix(path, "/gemini/"):
		api, _, _ := strings.Cut(path[1:], "/")
		s.serve(w, r, run.Call{Kind: run.ModelCall, Tool: api, Method: r.Method, Path: r.URL.EscapedPath()}, s.serveModel)
	default:
		s.serve(w, r, run.Call{Kind: run.ToolCall, Method: r.Method, Path: r.URL.EscapedPath()}, func(http.ResponseWriter, *http.Request, *exchange) *refusal {
			return refuse(ReasonRouteNotAllowed, "The broker serves POST /tool/{name}, /ask, /listing/{publisher}/{name}, /mcp, /openai/v1, /anthropic and /gemini.")
		})
	}
}

// handler answers a request, or returns a refusal without having written anything.
type handler func(http.ResponseWriter, *http.Request, *exchange) *refusal

// serve is the frame around every request from the guest.
func (s *Session) serve(w http.ResponseWriter, r *http.Request, call run.Call, handle handler) {
	if !s.enter() {
		if closed(s.work.stopped) {
			carry.PutOff(r)
			panic(http.ErrAbortHandler)
		}
		runStopped().write(w)
		return
	}
	defer s.active.Done()
	// A guest that stops reading or writing must not hold up the end of its run.
	defer onDone(s.ctx, func() {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now())
		_ = control.SetWriteDeadline(time.Now())
	})()

	x := s.newExchange(call, s.newVisit(r))
	defer x.visit.rest()
	weight := x.bounds.request
	if r.ContentLength >= 0 {
		weight = min(weight, max(r.ContentLength, leastRequestMemory))
	}
	// The guest's connection ends this wait too, so that abandoned requests do not pile up.
	if s.memory.Acquire(r.Context(), weight) != nil {
		x.visit.work() // It may be this attempt that has ended, and not the connection.
		panic(http.ErrAbortHandler)
	}
	defer s.memory.Release(weight)

	refused := s.checkGate()
	if refused == nil {
		watched := *r
		watched.Body = visitBody{r.Body, x.visit}
		refused = handle(w, &watched, x)
	}
	x.finish(refused)
	x.visit.rest()
	switch {
	case x.visit.putOff.Load():
		panic(http.ErrAbortHandler)
	case refused == nil:
	case x.answering:
		panic(http.ErrAbortHandler) // Breaking the connection is the only way to say that a body is not whole.
	default:
		// Clients that send the whole body before reading would otherwise see a reset, not the reason.
		_, _ = io.CopyN(io.Discard, r.Body, 4*x.bounds.request)
		refused.write(w)
	}
}

// onDone is context.AfterFunc, except that f is not still running once stop has returned.
func onDone(ctx context.Context, f func()) (stop func()) {
	finished := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(finished)
		f()
	})
	return func() {
		if !prevent() {
			<-finished
		}
	}
}

func runStopped() *refusal {
	return refuse(ReasonRunStopped, "The run has ended or was revoked.")
}

func (s *Session) checkGate() *refusal {
	if s.ctx.Err() != nil || s.run.Gate != nil && s.run.Gate() != nil {
		return runStopped()
	}
	return nil
}

func (s *Session) checkToken(r *http.Request) *refusal {
	if s.run.Verify == nil {
		return nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || s.run.Verify(strings.TrimSpace(token)) != nil {
		return refuse(ReasonInvalidToken, "Send this run's own token as Authorization: Bearer $SOUK_RUN_TOKEN. "+
			"Read the variable inside the handler, since at import it is a placeholder, or set run_token: false in souk.yaml.")
	}
	return nil
}

func (s *Session) granted(scope string) bool {
	return slices.Contains(s.run.Scopes, scope) || s.broker.rehearsing && scope == cannedScope
}

func readBody(r *http.Request, limit int64) ([]byte, *refusal) {
	if encoding := r.Header.Values("Content-Encoding"); len(encoding) > 0 && !slices.Equal(encoding, []string{"identity"}) {
		return nil, refuse(ReasonInvalidRequest, "A request's body cannot be compressed.")
	}
	var body []byte
	var err error
	if r.ContentLength <= limit {
		body, err = io.ReadAll(http.MaxBytesReader(nil, r.Body, limit))
	}
	if r.ContentLength > limit || isTooLarge(err) {
		return nil, refuse(ReasonRequestTooLarge, "A request's body can be at most %d MiB.", limit>>20)
	} else if err != nil {
		return nil, refuse(ReasonInvalidRequest, "The request's body broke off.")
	}
	return body, nil
}
