package broker

import (
	"fmt"
	"net/http"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/run"
)

// The reasons for which a call is denied. Agents and audit records see them, so they never change.
const (
	ReasonInvalidToken       = "invalid_token"
	ReasonRunStopped         = "run_stopped"
	ReasonScopeNotDeclared   = "scope_not_declared"
	ReasonUnknownTool        = "unknown_tool"
	ReasonRouteNotAllowed    = "route_not_allowed"
	ReasonHostMismatch       = "host_mismatch"
	ReasonModelNotAllowed    = "model_not_allowed"
	ReasonFeatureNotAllowed  = "feature_not_allowed"
	ReasonPolicyDenied       = "policy_denied"
	ReasonInvalidRequest     = "invalid_request"
	ReasonRequestTooLarge    = "request_too_large"
	ReasonBudgetExhausted    = "budget_exhausted"
	ReasonSpendingCapReached = "spending_cap_reached"
	ReasonQuotaExhausted     = "quota_exhausted"
	ReasonNotConfigured      = "not_configured"
	ReasonCredentialMissing  = "credential_missing"
	ReasonUnavailable        = "unavailable"
)

// The reasons for which a call that was allowed gets no whole answer.
const (
	ReasonUpstreamFailed   = "upstream_failed"
	ReasonUpstreamTimeout  = "upstream_timeout"
	ReasonUpstreamTooLarge = "upstream_too_large"
	ReasonInterrupted      = "interrupted"
	ReasonInternalAddress  = "internal_address"
	// ReasonNotRecorded is given only in a replay.
	ReasonNotRecorded = "not_recorded"
)

var reasonStatus = map[string]int{
	ReasonInvalidToken:       http.StatusUnauthorized,
	ReasonRunStopped:         http.StatusUnauthorized,
	ReasonScopeNotDeclared:   http.StatusForbidden,
	ReasonUnknownTool:        http.StatusNotFound,
	ReasonRouteNotAllowed:    http.StatusForbidden,
	ReasonHostMismatch:       http.StatusMisdirectedRequest,
	ReasonModelNotAllowed:    http.StatusForbidden,
	ReasonFeatureNotAllowed:  http.StatusForbidden,
	ReasonPolicyDenied:       http.StatusForbidden,
	ReasonInvalidRequest:     http.StatusBadRequest,
	ReasonRequestTooLarge:    http.StatusRequestEntityTooLarge,
	ReasonBudgetExhausted:    http.StatusTooManyRequests,
	ReasonSpendingCapReached: http.StatusPaymentRequired,
	ReasonQuotaExhausted:     http.StatusTooManyRequests,
	ReasonNotConfigured:      http.StatusNotImplemented,
	ReasonCredentialMissing:  http.StatusFailedDependency,
	ReasonUnavailable:        http.StatusServiceUnavailable,
	ReasonUpstreamFailed:     http.StatusBadGateway,
	ReasonUpstreamTimeout:    http.StatusGatewayTimeout,
	ReasonUpstreamTooLarge:   http.StatusBadGateway,
	ReasonInternalAddress:    http.StatusForbidden,
	ReasonNotRecorded:        http.StatusFailedDependency,
	ReasonInterrupted:        http.StatusUnauthorized,

	string(run.ApprovalDenied):  http.StatusForbidden,
	string(run.ApprovalExpired): http.StatusForbidden,
	string(run.TooManyWaits):    http.StatusTooManyRequests,
	string(run.TreeTooLarge):    http.StatusTooManyRequests,
	string(run.ChildRefused):    http.StatusFailedDependency,
	string(run.ChildFailed):     http.StatusFailedDependency,
}

// refusal is the broker's own answer. Its detail goes to the agent, so it never holds an endpoint or
// another system's error.
type refusal struct {
	reason, detail string
}

func refuse(reason, format string, args ...any) *refusal {
	return &refusal{reason: reason, detail: clip(fmt.Sprintf(format, args...), 2000)}
}

func scopeNotDeclared(scope string) *refusal {
	return refuse(ReasonScopeNotDeclared, "This call needs the scope %s, which the run was not granted. A listing declares its scopes in souk.yaml.", scope)
}

func (r *refusal) Error() string { return r.reason + ": " + r.detail }

func (r *refusal) status() int { return reasonStatus[r.reason] }

// write sends the refusal as an RFC 9457 problem.
func (r *refusal) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	if r.status() == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	if r.status() < http.StatusInternalServerError || r.reason == ReasonNotConfigured {
		// The openai and anthropic SDKs would otherwise wait and retry a spent budget.
		w.Header().Set("X-Should-Retry", "false")
	}
	w.WriteHeader(r.status())
	_, _ = w.Write(strictjson.Encode(map[string]any{
		"title": http.StatusText(r.status()), "status": r.status(), "reason": r.reason, "detail": r.detail,
		// Vendors' SDKs look here for the message of the exception that they raise.
		"error": map[string]string{"type": r.reason, "code": r.reason, "message": r.detail},
	}))
}
