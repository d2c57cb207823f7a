package gateway_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/gateway"
	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/bus/bustest"
	"github.com/soukhq/souk/internal/image/blob"
	"github.com/soukhq/souk/internal/reach/netguard"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

const patience = time.Minute

// world is what gateways share: a real bus, a database, a key ring and an image store.
type world struct {
	t        *testing.T
	dir      string
	database string
	connect  func(inbox string) *bus.Conn
	blobs    blob.Store
	settings gateway.Settings
	guard    *netguard.Guard
	log      logBook
}

// databases has those of the tests that are being run again on PostgreSQL.
var databases sync.Map

func newWorld(t *testing.T) *world {
	t.Helper()
	testenv.Heavy(t) // whole gateways, whose leases and chores take real time
	t.Parallel()
	testenv.ClearOfMidnight()
	labelGoroutines(t)
	dir := t.TempDir()
	database := filepath.Join(dir, "souk.db")
	if given, ok := databases.Load(t); ok {
		database = given.(string)
	}
	return &world{t: t, dir: dir, database: database, connect: bustest.Start(t), blobs: must(blob.NewFolder(filepath.Join(dir, "store")))}
}

// node is one gateway, and a client of it for the account dev.
type node struct {
	*souk.Client
	t          *testing.T
	server     *gateway.Server
	url, token string
	metrics    *prometheus.Registry
}

func (w *world) config() gateway.Config {
	return gateway.Config{
		Listener: must(net.Listen("tcp", "127.0.0.1:0")), Database: w.database, KeyRing: filepath.Join(w.dir, "keyring"),
		Bus: w.connect(wire.GatewayInbox), Blobs: w.blobs, Settings: w.settings, Guard: w.guard,
		Logger: slog.New(slog.NewTextHandler(io.MultiWriter(&w.log, w.t.Output()), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
}

func (w *world) gateway() *node {
	w.t.Helper()
	config, registry := w.config(), prometheus.NewRegistry()
	config.Metrics = registry
	server, err := gateway.Start(w.t.Context(), config)
	if err != nil {
		w.t.Fatal(err)
	}
	n := &node{t: w.t, server: server, url: "http://" + config.Listener.Addr().String(), metrics: registry}
	w.t.Cleanup(n.stop)
	return n.with(must(gateway.Bootstrap(w.t.Context(), w.database, "dev", "")))
}

// ready starts a gateway, a builder and one host, and publishes dev/echo.
func (w *world) ready(agent agent) (*node, *host) {
	w.t.Helper()
	g := w.gateway()
	w.builder(qemu, nil)
	h := w.host("host-a", qemu, 4, 4, agent)
	g.publish("echo", "1.0.0", "scopes: [invoices:read, mail:read]")
	return g, h
}

func (n *node) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	toGateways.of(strings.TrimPrefix(n.url, "http://")).CloseIdleConnections()
	if err := n.server.Shutdown(ctx); err != nil {
		n.t.Error(err)
	}
}

func (n *node) with(token string) *node {
	other := *n
	other.token = token
	other.Client = must(souk.NewClient(&souk.Config{URL: n.url, Token: token, MaxAttempts: 1, HTTPClient: n.checked()}))
	return &other
}

func (n *node) account(name string, roles ...souk.Role) *node {
	must(n.CreateAccount(n.t.Context(), name, roles))
	return n.with(must(n.CreateKey(n.t.Context(), name, nil)).Token)
}

// files makes a bundle: a manifest with any further lines, and more files as name, content.
func files(name, version, lines string, more ...string) []byte {
	contents := map[string]string{
		"souk.yaml": fmt.Sprintf("name: %s\nversion: %s\nruntime: python\nentrypoint: agent.py:handler\n%s\n", name, version, lines),
		"agent.py":  "def handler(input, ctx):\n    return input\n",
	}
	for i := 0; i < len(more); i += 2 {
		contents[more[i]] = more[i+1]
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for path, content := range contents {
		check(writer.WriteHeader(&tar.Header{Name: path, Mode: 0o644, Size: int64(len(content))}))
		must(io.WriteString(writer, content))
	}
	check(writer.Close())
	return archive.Bytes()
}

func (n *node) deploy(archive []byte) (*souk.Build, error) {
	return n.Deploy(n.t.Context(), bytes.NewReader(archive), int64(len(archive)), nil)
}

func (n *node) publish(name, version, lines string, more ...string) *souk.Build {
	return must(n.deploy(files(name, version, lines, more...)))
}

func (n *node) invoke(listing string, input any) *souk.Run {
	return must(n.Invoke(n.t.Context(), listing, input, nil))
}

// running starts a run and waits until a host has claimed it.
func (n *node) running(listing string) *souk.Run {
	n.t.Helper()
	run := must(n.Start(n.t.Context(), listing, nil, nil))
	testenv.Eventually(n.t, "the run is claimed", func() bool {
		run = must(n.Run(n.t.Context(), run.ID))
		return run.Status != souk.StatusQueued
	})
	return run
}

func (n *node) wait(id string) *souk.Run {
	ctx, cancel := context.WithTimeout(n.t.Context(), patience)
	defer cancel()
	return must(n.Wait(ctx, id))
}

func (n *node) counted(metric string) bool {
	for _, family := range must(n.metrics.Gather()) {
		if family.GetName() == "souk_gateway_"+metric {
			return true
		}
	}
	return false
}

type answer struct {
	status int
	header http.Header
	body   string
}

// call sends a request as curl would. route is "METHOD path", and headers are name, value.
func (n *node) call(route, body string, headers ...string) answer {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(n.t.Context(), method, n.url+path, strings.NewReader(body)))
	if n.token != "" {
		request.Header.Set("Authorization", "Bearer "+n.token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := n.checked().Do(request)
	check(err)
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func (a answer) want(t *testing.T, status int, text string) answer {
	t.Helper()
	if a.status != status || !strings.Contains(a.body, text) {
		t.Errorf("got %d %.500s, want %d with %q", a.status, a.body, status, text)
	}
	return a
}

func wantProblem(t *testing.T, err error, code, text string) (retryAfter time.Duration) {
	t.Helper()
	var problem *souk.Problem
	if !errors.As(err, &problem) || problem.Code != code || !strings.Contains(problem.Detail, text) {
		t.Fatalf("got %v (%s), want %s with %q", err, souk.ErrorCode(err), code, text)
	}
	return problem.RetryAfter
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func collect[T any](items iter.Seq2[T, error]) []T {
	var all []T
	for item, err := range items {
		all = append(all, must(item, err))
	}
	return all
}

// must and check are for steps that only set a test up.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
