package broker

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/soukhq/souk/internal/reach/policy"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// Run is what the invoker supplies for one run. Its functions are called concurrently.
type Run struct {
	ID string
	// Tenant is the value of every tool's tenant field.
	Tenant string
	// Scopes are the scopes granted to the run.
	Scopes []string
	// PublisherScopes are those of them whose credential is the publisher's, and so is shared with other tenants.
	PublisherScopes []string
	// Connections are those that Listing declares. Credential is asked for their keys by manifests.KeyName.
	Listing     string
	Connections map[string]manifests.Connection
	// ToolCalls is the budget shared by tools and connections. Zero allows none.
	ToolCalls int
	// ModelTokens is the budget of input and output tokens. Zero allows none.
	ModelTokens int64
	// CacheKey is a secret that keeps the run's prompts apart in providers' caches. Without one, the run shares with no other.
	CacheKey []byte
	// ForUser marks an end user's run. Any model key then counts as shared, since the tenant may have given it to other users too.
	ForUser bool

	// Verify checks that a bearer token is this run's own and still valid. Leave it nil when the
	// manifest keeps the token out of the guest: the socket alone then identifies the run.
	Verify func(token string) error
	// Credential fetches the tenant's credential for a scope, or returns ErrNoCredential.
	// The session reuses an answer for a few seconds.
	Credential func(ctx context.Context, scope string) (string, error)
	// Fund puts a message to a gateway, which rations the operator's model keys. If it is nil, their use is free.
	Fund func(context.Context, wire.Funding) (wire.FundingReply, error)
	// Share puts a message to a gateway, which keeps what the run shares with its tree. It is nil for a run that stands alone.
	Share func(context.Context, wire.Share) (wire.ShareReply, error)
	// Policy is how the tenant wants the run's calls judged.
	Policy policy.Terms
	// CloseHosts, if set, cuts the connections to declared hosts. It is called before private data is first read, if the policy rules on those.
	CloseHosts func()
	// Wait opens the run's wait of this key, unless it has one, and returns its outcome. It fails only once
	// its context ends. If it is nil, nothing can wait.
	Wait func(ctx context.Context, key string, wait run.Wait) (run.WaitOutcome, error)
	// Gate returns an error once the run may no longer act: it was revoked, or its host's lease ran
	// out. It is asked before every call and every piece of a stream, so it must be cheap. It may be nil.
	Gate     func() error
	Recorder Recorder
}

// ErrNoCredential means that the tenant has stored no credential for a scope.
var ErrNoCredential = errors.New("no credential is stored for this scope")

// Recorder keeps a run's audit trail. No method is called after Session.Close has returned.
type Recorder interface {
	// Before makes an allowed call durable. If it fails, the call is not sent.
	Before(Call) error
	// After notes how a call that Before accepted ended. It need not be durable.
	After(Outcome)
	// Denied notes a call that was refused. It need not be durable. The session bounds their number.
	Denied(Denial)
}

// The most that is kept of one request, which a replay only compares, and of one response, which it needs whole.
const (
	MaxRecordedRequest  = 256 << 10
	MaxRecordedResponse = 4 << 20
)

// Call is an allowed call that is about to be sent.
type Call struct {
	run.Call
	// ID numbers the run's calls and denials, from 1.
	ID int
	// Request is tenant data, kept for replay: store it only encrypted. It holds no credential.
	Request   []byte
	Truncated bool
	// Deed is what the rules saw of a tool's or a connection's call. It is tenant data too.
	Deed *run.Deed
}

// Outcome is how a call ended.
type Outcome struct {
	// ID is that of the Call.
	ID int
	// Status is the HTTP status that the agent was given.
	Status int
	// Reason is empty if the upstream's whole answer was passed on, else why it was not.
	Reason   string
	Duration time.Duration
	// Tokens is what a model call was charged, and Searches how often its provider searched the web.
	Tokens, Searches int64
	// InternalHost is set if the call was to a listing's own host, and that has an address which is not public.
	InternalHost string
	// Header and Response are what the agent was given: tenant data, with credentials scrubbed.
	Header    http.Header
	Response  []byte
	Truncated bool
}

// Denial is a call that was refused and never sent. What the agent chose of it is cut to a bounded length.
type Denial struct {
	run.Call
	ID int
	// Count is 1, except in the closing summary of denials that were too many to record one by one.
	Count int
}

// Usage is what a run consumed.
type Usage struct {
	// ToolCalls counts the tool and connection calls that were sent.
	ToolCalls   int   `json:"tool_calls"`
	ModelCalls  int   `json:"model_calls"`
	ModelTokens int64 `json:"model_tokens"`
	Denials     int   `json:"denials"`
}
