package souk

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// longPoll is how long the gateway may hold a request: less than most proxies allow.
	longPoll      = 30 * time.Second
	firstBackoff  = 200 * time.Millisecond
	maxBackoff    = 5 * time.Second
	maxRetryAfter = time.Minute
	maxAnswerSize = 64 << 20
	// outage is how long a gateway may be away while a run or a build is under way.
	outage = 2 * time.Minute
)

// request is one call to the API.
type request struct {
	method string
	// path holds the segments after /v1, unescaped.
	path  []string
	query url.Values
	// body is sent as JSON, or else archive as it is.
	body    any
	archive *io.SectionReader
	// unrepeatable means that a second delivery would have a second effect.
	unrepeatable   bool
	idempotencyKey string
	// underWay means that a run or build goes on whether or not this request is answered.
	underWay bool
	// mistake is why the request cannot be sent.
	mistake error
}

func get(path ...string) request    { return request{method: http.MethodGet, path: path} }
func post(path ...string) request   { return request{method: http.MethodPost, path: path} }
func put(path ...string) request    { return request{method: http.MethodPut, path: path} }
func patch(path ...string) request  { return request{method: http.MethodPatch, path: path} }
func remove(path ...string) request { return request{method: http.MethodDelete, path: path} }

// about adds a listing's publisher and name to the path, and then the rest.
func (r request) about(listing string, rest ...string) request {
	publisher, name, qualified := strings.Cut(listing, "/")
	if !qualified {
		publisher, name = ownAccount, listing
	}
	if publisher == "" || name == "" || strings.HasPrefix(publisher, ".") || strings.Contains(name, "/") {
		r.mistake = fmt.Errorf("%q is not a listing: write name, publisher/name or publisher/name@version", listing)
	}
	r.path = slices.Concat(r.path, []string{publisher, name}, rest)
	return r
}

func (r request) sending(body any) request {
	r.body = body
	return r
}

func (r request) once() request {
	r.unrepeatable = true
	return r
}

// with returns the request with one more query parameter, unless its value is empty.
func (r request) with(name, value string) request {
	if value == "" {
		return r
	}
	query := url.Values{name: {value}}
	for other, values := range r.query {
		if other != name {
			query[other] = values
		}
	}
	r.query = query
	return r
}

func (r request) withTime(name string, t time.Time) request {
	if t.IsZero() {
		return r
	}
	return r.with(name, t.UTC().Format(time.RFC3339Nano))
}

// waiting lets the gateway hold the request until it has news.
func (r request) waiting() request {
	return r.with("wait", strconv.Itoa(int(longPoll.Seconds())))
}

// fetch sends the request and decodes its answer.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	data, err := c.do(ctx, r)
	if err != nil {
		return nil, err
	}
	answer := new(T)
	if err := json.Unmarshal(data, answer); err != nil {
		return nil, fmt.Errorf("%s did not answer as a Souk gateway does: %w", c.url, err)
	}
	return answer, nil
}

// perform sends a request whose answer is empty.
func (c *Client) perform(ctx context.Context, r request) error {
	_, err := c.do(ctx, r)
	return err
}

// do sends the request, and returns the answer's body.
func (c *Client) do(ctx context.Context, r request) (data []byte, err error) {
	err = c.retry(ctx, r, func(prepared *http.Request) (err error) {
		data, err = c.send(prepared)
		return err
	})
	return data, err
}

// retry sends the request until it is answered or a retry cannot help.
func (c *Client) retry(ctx context.Context, r request, send func(*http.Request) error) error {
	backoff := firstBackoff
	var patientUntil time.Time
	for attempt := 1; ; attempt++ {
		prepared, err := c.prepare(ctx, r)
		if err != nil {
			return err
		}
		if err = send(prepared); err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		atLeast, retry := retryable(err, r.unrepeatable)
		if patientUntil.IsZero() && c.patient && (r.underWay || (r.query.Has("wait") && wasCutOff(err))) {
			patientUntil = time.Now().Add(outage)
		}
		if !retry || (attempt >= c.attempts && time.Now().After(patientUntil)) {
			return err
		}
		select {
		case <-time.After(atLeast + backoff/2 + rand.N(backoff/2)):
		case <-ctx.Done():
			return fmt.Errorf("%w, while waiting to retry: %w", ctx.Err(), err)
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

func (c *Client) prepare(ctx context.Context, r request) (*http.Request, error) {
	if c.user != nil {
		r = r.forUser(*c.user)
	}
	if r.mistake != nil {
		return nil, r.mistake
	}
	address := c.url + "/v1"
	for _, segment := range r.path {
		if segment == "" || segment == "." || segment == ".." {
			return nil, fmt.Errorf("%q is not a name or an id", segment)
		}
		address += "/" + url.PathEscape(segment)
	}
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	var body io.Reader
	if r.body != nil {
		encoded, err := encodeJSON(r.body)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(encoded)
	}
	prepared, err := http.NewRequestWithContext(ctx, r.method, address, body)
	if err != nil {
		return nil, err
	}
	prepared.Header.Set("Authorization", "Bearer "+c.token)
	prepared.Header.Set("User-Agent", "souk-go")
	if r.body != nil {
		prepared.Header.Set("Content-Type", "application/json")
	}
	if r.archive != nil {
		// Each attempt has its own reader: the transport may still hold the last one's.
		prepared.Body = io.NopCloser(io.NewSectionReader(r.archive, 0, r.archive.Size()))
		prepared.ContentLength = r.archive.Size()
		prepared.Header.Set("Content-Type", "application/octet-stream")
		prepared.Header.Set("Expect", "100-continue") // a refusal need not wait for the upload
	}
	if r.idempotencyKey != "" {
		prepared.Header.Set("Idempotency-Key", r.idempotencyKey)
	}
	return prepared, nil
}

// open returns an answer that is a success, with its body unread.
func (c *Client) open(prepared *http.Request) (*http.Response, error) {
	response, err := c.http.Do(prepared)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize)) // The status says enough.
	return nil, newProblem(response, data)
}

func (c *Client) send(prepared *http.Request) ([]byte, error) {
	response, err := c.open(prepared)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	if err != nil {
		return nil, fmt.Errorf("read the gateway's answer: %w", err)
	}
	return data, nil
}

func newProblem(response *http.Response, body []byte) *Problem {
	p := &Problem{}
	if json.Unmarshal(body, p) != nil || p.Code == "" {
		// A proxy answered, or something that is not Souk.
		p = &Problem{
			Title:  http.StatusText(response.StatusCode),
			Detail: fmt.Sprintf("%s answered with HTTP %s", response.Request.URL.Host, response.Status),
		}
		if location := response.Header.Get("Location"); location != "" {
			p.Detail += ", pointing to " + location
		}
	}
	p.Status = response.StatusCode
	retryAfter := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(retryAfter, 10, 32); err == nil {
		p.RetryAfter = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(retryAfter); err == nil {
		p.RetryAfter = max(time.Until(date), 0)
	}
	return p
}

// retryable reports whether another attempt is safe and may succeed, and how long to wait at least.
func retryable(err error, unrepeatable bool) (time.Duration, bool) {
	var (
		problem     *Problem
		network     *net.OpError
		certificate *tls.CertificateVerificationError
	)
	switch {
	case errors.As(err, &problem):
		busy := problem.Status == http.StatusTooManyRequests
		down := problem.Status >= http.StatusBadGateway && problem.Status <= http.StatusGatewayTimeout
		return problem.RetryAfter, (busy || (down && !unrepeatable)) && problem.RetryAfter <= maxRetryAfter
	case errors.As(err, &certificate), errors.Is(err, http.ErrSchemeMismatch):
		return 0, false
	case errors.As(err, &network) && network.Op == "dial":
		return 0, true // nothing was sent
	default:
		return 0, !unrepeatable
	}
}

// wasCutOff reports whether a gateway may have been holding the request when it failed.
func wasCutOff(err error) bool {
	var (
		problem *Problem
		network *net.OpError
	)
	if errors.As(err, &problem) {
		return problem.Status == http.StatusBadGateway || problem.Status == http.StatusGatewayTimeout
	}
	return !errors.As(err, &network) || network.Op != "dial"
}

// encodeJSON leaves <, > and & alone: escaping them could push an input past its size limit.
func encodeJSON(value any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), nil
}
