// Package bus carries the messages of package wire over NATS: a server inside
// the process on one machine, and a cluster in a fleet.
package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/soukhq/souk/internal/wire"
)

// Config says how to reach a NATS cluster.
type Config struct {
	URLs []string `yaml:"urls"`
	// CAFile verifies the servers; unset, the system's roots do.
	CAFile string `yaml:"ca_file"`
	// CertFile and KeyFile are this role's client certificate.
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
	User     string `yaml:"user"`
	Password string `yaml:"password"`
	// CredentialsFile holds a NATS user JWT and its seed.
	CredentialsFile string `yaml:"credentials_file"`
	// Replicas has no effect. Fleets were generated with it, and their files must still load.
	Replicas int `yaml:"replicas"`
}

// Conn is one role's connection. It reconnects for as long as it is open.
type Conn struct {
	nats *nats.Conn
	log  *slog.Logger
	// unanswered is the size of the requests that await a reply.
	unanswered atomic.Int64
}

// slowConnects is how often a first connection may time out.
const slowConnects = 3

// Connect joins a cluster. inbox is the role's prefix, from package wire.
func Connect(cfg Config, inbox string, log *slog.Logger) (*Conn, error) {
	if len(cfg.URLs) == 0 {
		return nil, errors.New("connect to NATS: no URL is configured")
	}
	// A write to a frozen server holds the client's lock, and with it every other
	// request and the pings that would find the server dead.
	options := []nats.Option{nats.FlusherTimeout(transferTime(wire.MaxMessageBytes)), nats.ReconnectOnFlusherError()}
	if cfg.CAFile != "" {
		options = append(options, nats.RootCAs(cfg.CAFile))
	}
	if cfg.CertFile != "" || cfg.KeyFile != "" {
		options = append(options, nats.ClientCert(cfg.CertFile, cfg.KeyFile))
	}
	if cfg.User != "" {
		options = append(options, nats.UserInfo(cfg.User, cfg.Password))
	}
	if cfg.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(cfg.CredentialsFile))
	}
	// The handshake's time is short, so that a dead server is soon left for another. A busy one must not keep a role from starting.
	for tries := 1; ; tries++ {
		began := time.Now()
		conn, err := connect(strings.Join(cfg.URLs, ","), inbox, log, options...)
		if err == nil || time.Since(began) < nats.DefaultTimeout || tries == slowConnects {
			return conn, err
		}
	}
}

func connect(url, inbox string, log *slog.Logger, options ...nats.Option) (*Conn, error) {
	log = cmp.Or(log, slog.Default())
	nc, err := nats.Connect(url, append(options,
		nats.Name("souk "+strings.TrimPrefix(inbox, wire.InboxRoot)),
		nats.CustomInboxPrefix(inbox),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250*time.Millisecond),
		// A request sent while disconnected fails at once, rather than arriving
		// long after its sender gave up.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(5*time.Second),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn("disconnected from NATS", "error", err)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { log.Info("reconnected to NATS", "server", nc.ConnectedUrlRedacted()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Error("NATS reported an error", "error", err) }),
	)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w", err)
	}
	if allowed := nc.MaxPayload(); allowed < wire.MaxMessageBytes {
		nc.Close()
		return nil, fmt.Errorf("the NATS server's max_payload is %d bytes: set it to at least %d", allowed, wire.MaxMessageBytes)
	}
	return &Conn{nats: nc, log: log}, nil
}

// Ready returns an error while the connection is down.
func (c *Conn) Ready(context.Context) error {
	if !c.nats.IsConnected() {
		return errors.New("not connected to NATS")
	}
	return nil
}

// Close sends what is buffered and disconnects.
func (c *Conn) Close() { c.nats.Close() }
