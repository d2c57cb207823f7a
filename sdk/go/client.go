package souk

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
)

const defaultAttempts = 6

// ErrNotConfigured means that the gateway's address or the API key was not given.
var ErrNotConfigured = errors.New("no gateway is configured")

// Config says how to reach a gateway.
type Config struct {
	// URL is the gateway's address. It defaults to $SOUK_URL.
	URL string
	// Token is an API key. It defaults to $SOUK_TOKEN.
	Token string
	// HTTPClient sends the requests. Any Timeout that it has must exceed 30 seconds,
	// for which the gateway may hold a request.
	HTTPClient *http.Client
	// MaxAttempts bounds the tries of one request. 1 turns retries off. Unset, it is 6,
	// and the wait for a run or a build also outlasts a gateway that is away for two minutes.
	MaxAttempts int
}

// Client calls one gateway as one account. It is safe for concurrent use.
type Client struct {
	url      string
	token    string
	http     *http.Client
	attempts int
	// patient lets a wait go past attempts.
	patient bool
	// user is set by ForUser.
	user *string
}

// NewClient returns a client. It makes no request.
func NewClient(config *Config) (*Client, error) {
	given := orZero(config)
	c := &Client{
		url:      strings.TrimRight(strings.TrimSpace(cmp.Or(given.URL, os.Getenv("SOUK_URL"))), "/"),
		token:    strings.TrimSpace(cmp.Or(given.Token, os.Getenv("SOUK_TOKEN"))),
		http:     given.HTTPClient,
		attempts: cmp.Or(given.MaxAttempts, defaultAttempts),
		patient:  given.MaxAttempts == 0,
	}
	if c.url == "" {
		return nil, fmt.Errorf("%w: SOUK_URL is not set", ErrNotConfigured)
	}
	if address, err := url.Parse(c.url); err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, fmt.Errorf("the gateway's address %q must be a URL that starts with http:// or https://", c.url)
	}
	if c.token == "" {
		return nil, fmt.Errorf("%w: SOUK_TOKEN is not set", ErrNotConfigured)
	}
	if !isHeaderSafe(c.token) {
		return nil, errors.New("the API key holds a character that no key has: copy it again")
	}
	if c.http == nil {
		c.http = defaultHTTPClient()
	}
	return c, nil
}

func defaultHTTPClient() *http.Client {
	client := &http.Client{
		// Following a redirect would turn a POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if standard, ok := http.DefaultTransport.(*http.Transport); ok {
		transport := standard.Clone()
		transport.MaxIdleConnsPerHost = transport.MaxIdleConns // all go to one host
		transport.ResponseHeaderTimeout = 3 * longPoll
		client.Transport = transport
	}
	return client
}

func isHeaderSafe(value string) bool {
	return !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
}

func orZero[T any](options *T) T {
	if options == nil {
		var zero T
		return zero
	}
	return *options
}
