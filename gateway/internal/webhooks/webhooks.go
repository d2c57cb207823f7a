// Package webhooks tells tenants that their runs wait or have ended, as the Standard Webhooks
// specification describes. Deliveries wait in the database, so any gateway can make them.
package webhooks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/reach/netguard"
)

const (
	attemptTimeout = 15 * time.Second
	// hold keeps other gateways off a webhook during an attempt. If this one dies, they take over after it.
	hold        = 2 * attemptTimeout
	poll        = time.Second
	maxURLBytes = 2048
	// A tenant whose endpoint hangs can occupy only a part of the senders.
	maxSending, maxSendingPerTenant = 64, 8
)

// retries are the waits after each failed attempt: two days in all.
var retries = []time.Duration{
	time.Second, 5 * time.Second, 30 * time.Second, 5 * time.Minute, 30 * time.Minute,
	2 * time.Hour, 5 * time.Hour, 16 * time.Hour, 24 * time.Hour,
}

var errGone = errors.New("the endpoint answered 410 Gone")

// Sender delivers webhooks.
type Sender struct {
	// PushNotice writes an A2A push notification, which it may hold room for until ctx ends. Set it before Run.
	PushNotice func(ctx context.Context, run string, push records.Push) (Notice, error)

	store   *records.Store
	vault   *vault.Vault
	guard   *netguard.Guard
	client  *http.Client
	metrics *metrics.Metrics
	log     *slog.Logger
	wake    chan struct{}

	mu      sync.Mutex
	sending map[string]int // by tenant
}

// New returns a sender that connects only to addresses that the guard allows.
func New(store *records.Store, secrets *vault.Vault, guard *netguard.Guard, m *metrics.Metrics, log *slog.Logger) *Sender {
	return &Sender{
		store: store, vault: secrets, guard: guard, metrics: m, log: log, wake: make(chan struct{}, 1), sending: map[string]int{},
		client: &http.Client{
			Timeout:       attemptTimeout,
			Transport:     &http.Transport{DialContext: guard.DialContext, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Vet refuses, early, a URL that could never be delivered to. Each attempt checks the address again.
func (s *Sender) Vet(ctx context.Context, raw string) error {
	u, err := url.Parse(raw)
	if err != nil || len(raw) > maxURLBytes || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil {
		return fmt.Errorf("it must be an http or https URL of at most %d bytes, with no user or password", maxURLBytes)
	}
	port := map[string]uint64{"http": 80, "https": 443}[u.Scheme]
	if u.Port() != "" {
		if port, err = strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
			return errors.New("its port must be from 1 to 65535")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var refused *netguard.RefusedError
	if _, err := s.guard.Resolve(ctx, u.Hostname(), uint16(port)); errors.As(err, &refused) {
		return refused
	}
	return nil // a name that does not resolve now may do so by the time the run ends
}

// Wake has Run look for due webhooks now.
func (s *Sender) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run delivers until ctx ends, and returns once its attempts have.
func (s *Sender) Run(ctx context.Context) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	for ctx.Err() == nil {
		if err := s.startDue(ctx, &attempts); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot read the webhooks that are due", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-time.After(poll):
		}
	}
}

func (s *Sender) startDue(ctx context.Context, attempts *sync.WaitGroup) error {
	busy, room := s.load()
	due, err := s.store.Webhooks.Due(ctx, busy, room)
	for _, hook := range due {
		if s.count(hook.Tenant, 0) >= maxSendingPerTenant {
			s.Wake() // the next look leaves this tenant out
			continue
		}
		hook.Attempts++
		if err := s.store.Webhooks.Postpone(ctx, &hook, hold); errors.Is(err, records.ErrChanged) {
			continue
		} else if err != nil {
			return err
		}
		s.count(hook.Tenant, 1)
		attempts.Go(func() {
			defer s.Wake()
			defer s.count(hook.Tenant, -1)
			if err := s.attempt(ctx, &hook); err != nil {
				s.log.Warn("the outcome of a webhook is not stored; it will be sent again", "run", hook.Run, "error", err)
			}
		})
	}
	return err
}

// load names the tenants that have their share of the senders, and counts the idle senders.
func (s *Sender) load() (busy []string, room int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	room = maxSending
	for tenant, n := range s.sending {
		room -= n
		if n >= maxSendingPerTenant {
			busy = append(busy, tenant)
		}
	}
	return busy, room
}

func (s *Sender) count(tenant string, change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sending[tenant] += change; s.sending[tenant] == 0 {
		delete(s.sending, tenant)
	}
	return s.sending[tenant]
}

func (s *Sender) attempt(running context.Context, hook *records.Webhook) error {
	failure := s.send(running, hook)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(running), attemptTimeout)
	defer cancel()
	switch {
	case failure == nil:
		s.metrics.Webhooks.WithLabelValues("delivered").Inc()
		return s.store.Webhooks.End(ctx, hook, "")
	case errors.Is(failure, errMoot):
		return s.store.Webhooks.End(ctx, hook, "")
	case running.Err() != nil:
		hook.Attempts--
		return s.store.Webhooks.Postpone(ctx, hook, 0)
	case errors.Is(failure, errGone) || hook.Attempts > len(retries):
		s.metrics.Webhooks.WithLabelValues("abandoned").Inc()
		s.log.Warn("gave up on a webhook", "run", hook.Run, "attempts", hook.Attempts, "error", failure)
		which := strings.TrimSuffix("the webhook for "+hook.Wait, " for ")
		return s.store.Webhooks.End(ctx, hook, fmt.Sprintf("%s was not delivered, and attempt %d was the last", which, hook.Attempts))
	}
	s.metrics.Webhooks.WithLabelValues("failed").Inc()
	s.log.Info("a webhook will be tried again", "run", hook.Run, "attempts", hook.Attempts, "error", failure)
	wait := retries[hook.Attempts-1]
	return s.store.Webhooks.Postpone(ctx, hook, wait+rand.N(wait/10))
}

func (s *Sender) send(ctx context.Context, hook *records.Webhook) error {
	ctx, cancel := context.WithTimeout(ctx, hold)
	defer cancel()
	request, err := s.request(ctx, hook)
	if err != nil {
		return err
	}
	response, err := s.client.Do(request)
	if failure := (*url.Error)(nil); errors.As(err, &failure) {
		return failure.Err // without the URL, which may hold a secret
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusGone:
		return errGone
	case response.StatusCode/100 != 2:
		return fmt.Errorf("the endpoint answered %d", response.StatusCode)
	}
	return nil
}

func (s *Sender) request(ctx context.Context, hook *records.Webhook) (*http.Request, error) {
	notice, err := s.notice(ctx, hook)
	if err != nil {
		return nil, err
	}
	body, err := text.JSONLine(notice.Body) // escaping could make a result six times its limit
	if err != nil {
		return nil, err
	}
	secret, err := s.vault.WebhookSecret(ctx, hook.Tenant)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, notice.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	id, timestamp := "msg_"+cmp.Or(hook.Wait, hook.Run), strconv.FormatInt(time.Now().Unix(), 10)
	if request.Header = notice.Header; hook.Push != 0 {
		id += fmt.Sprint("_", hook.Push)
	}
	request.Header.Set("User-Agent", "souk")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", sign(secret, id, timestamp, body))
	return request, nil
}

func sign(secret []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
