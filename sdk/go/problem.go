package souk

import (
	"errors"
	"time"
)

// Codes name the cause of a Problem. They never change; new ones may be added.
const (
	CodeInvalidRequest      = "invalid_request"      // 400
	CodeUnauthenticated     = "unauthenticated"      // 401
	CodeSpendingCapReached  = "spending_cap_reached" // 402
	CodeRevoked             = "revoked"              // 403: the version, its listing or its publisher
	CodeForbidden           = "forbidden"            // 403
	CodeConsentRequired     = "consent_required"     // 403: not installed, wider than what was agreed, or not shared
	CodeNotFound            = "not_found"            // 404
	CodeAlreadyExists       = "already_exists"       // 409
	CodeVersionImmutable    = "version_immutable"    // 409: published before, from other files
	CodeWrongState          = "wrong_state"          // 409: the record is not as the request needs it to be
	CodeMissingSetting      = "missing_setting"      // 409
	CodeMissingCredential   = "missing_credential"   // 409
	CodeNotFinished         = "not_finished"         // 409: the run has no final record yet
	CodeLimitReached        = "limit_reached"        // 409: the account has all the keys, secrets, versions or bytes that it may
	CodeTooLarge            = "too_large"            // 413
	CodeInvalidBundle       = "invalid_bundle"       // 422: the archive or its souk.yaml
	CodeInvalidInput        = "invalid_input"        // 422: against the listing's schema
	CodeIdempotencyMismatch = "idempotency_mismatch" // 422: the key was used for another request
	CodeAtCapacity          = "at_capacity"          // 429, with Retry-After
	CodeRateLimited         = "rate_limited"         // 429, with Retry-After
	CodeInternal            = "internal"             // 500
	CodeUnavailable         = "unavailable"          // 503
)

// Problem is a refusal by the platform: an RFC 9457 body. An agent's own
// failure is never a Problem.
type Problem struct {
	Type   string `json:"type,omitempty"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail,omitempty"`
	// Cause is set if Detail goes on to name a command of the CLI. It is Detail without that.
	Cause string `json:"cause,omitempty"`
	// Code is one of the Code constants.
	Code string `json:"code"`
	// ConnectURL is set if an end user lacks the MissingCredentials. Give it to that user alone: for
	// 15 minutes, whoever has it can supply them.
	ConnectURL         string   `json:"connect_url,omitempty"`
	MissingCredentials []string `json:"missing_credentials,omitempty"`
	// RetryAfter is the answer's Retry-After header, or zero.
	RetryAfter time.Duration `json:"-"`
}

// Error returns the most specific text that the problem has.
func (p *Problem) Error() string {
	if p.Detail != "" {
		return p.Detail
	}
	return p.Title
}

// ErrorCode returns the code of the Problem in err's chain, or "" if there is none.
func ErrorCode(err error) string {
	var p *Problem
	if errors.As(err, &p) {
		return p.Code
	}
	return ""
}
