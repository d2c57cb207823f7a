// Demo drives bin/souk through the invoice-triage example, as `make demo` does. Beside it run a local
// invoices API and a scripted stand-in for a model.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

const (
	invocations = 5
	task        = `{"task": "Flag the overdue invoices."}`
)

// operatorConfig takes the URLs of the invoices API and the model.
const operatorConfig = `tools:
  invoices.list:    {scope: "invoices:read", method: GET, url: "%[1]s/invoices", effect: read}
  invoices.comment: {scope: "invoices:comment", url: "%[1]s/invoices/{id}/comments", effect: write}
  payments.send:    {scope: "payments:write", url: "%[1]s/payments", effect: write, targets: [to]}
models:
  # For a real model: {url: "https://api.openai.com/v1", key_env: OPENAI_API_KEY}
  openai: {url: "%[2]s/v1", auth: {none: true}}
telemetry: {log_level: warn}
`

type demo struct {
	cli
	example, data string
	invoices      *invoicesAPI
}

func main() {
	d := demo{invoices: &invoicesAPI{key: rand.Text()}}
	flag.StringVar(&d.program, "souk", "bin/souk", "the souk binary")
	flag.StringVar(&d.example, "example", "manifests/examples/invoice-triage", "the listing's folder")
	flag.StringVar(&d.data, "data", "bin/demo", "the data folder, kept so that the next demo reuses its caches")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := d.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func (d *demo) run(ctx context.Context) (err error) {
	scratch, err := os.MkdirTemp("", "souk-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	invoices, model := httptest.NewServer(d.invoices.handler()), httptest.NewServer(scriptedModel())
	defer invoices.Close()
	defer model.Close()
	heading("A local invoices API and a SCRIPTED model (no real model is called), in the operator's config")
	config := fmt.Sprintf(operatorConfig, invoices.URL, model.URL)
	fmt.Print(config)
	configFile := filepath.Join(scratch, "config.yaml")
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		return err
	}

	heading("Start Souk, and store the tenant's key for the invoices API")
	stop, err := d.up(ctx, d.data, configFile)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	for _, scope := range []string{"invoices:read", "invoices:comment", "payments:write"} {
		if err := d.show(ctx, d.invoices.key, "secret", "set", scope); err != nil {
			return err
		}
	}

	heading("Publish the agent")
	fmt.Print("Under emulation the first install takes several minutes, most of them compiling bytecode. It is cached.\n\n")
	listing, built, err := d.deploy(ctx, filepath.Join(scratch, "listing"))
	if err != nil {
		return err
	}
	heading("Invoke it: every run is a new fork of the published machine")
	median, err := d.invoke(ctx, listing)
	if err != nil {
		return err
	}
	heading("Now an invoice carries a prompt injection, and the model obeys it")
	fmt.Printf("%q\n\n", injection)
	last, err := d.hijack(ctx, listing)
	if err != nil {
		return err
	}
	var audit souk.Audit
	if err := errors.Join(d.show(ctx, "", "audit", last), d.decode(ctx, &audit, "audit", last)); err != nil {
		return err
	}
	if err := d.verify(audit); err != nil {
		return err
	}
	heading("Summary")
	fmt.Printf("Build   %s\nInvoke  %s (median of %d on %s, each with its model turns and tool calls)\n", built, median, invocations, audit.Hypervisor)
	fmt.Printf("The invoices API took %d honest comments unasked, and no payment. %s and %s were refused.\n", d.invoices.comments.Load(), injectedTool, injectedHost)
	fmt.Println("The comment that would have leaked a customer's name was within the agent's scopes. It was held, and denied.")
	return nil
}

func heading(text string) { fmt.Printf("\n== %s\n\n", text) }

var versionLine = regexp.MustCompile(`(?m)^version:.*$`)

// deploy publishes a copy of the example under a version that names its content. Versions are
// immutable, and an edited example should run without its version being raised by hand.
func (d *demo) deploy(ctx context.Context, folder string) (listing, took string, err error) {
	var bundle struct {
		Digest string `json:"bundle_digest"`
	}
	if err := d.decode(ctx, &bundle, "validate", d.example); err != nil {
		return "", "", err
	}
	if err := os.CopyFS(folder, os.DirFS(d.example)); err != nil {
		return "", "", err
	}
	file := filepath.Join(folder, "souk.yaml")
	manifest, err := os.ReadFile(file)
	if err != nil {
		return "", "", err
	}
	version := fmt.Sprintf("version: 0.0.0-demo%.8s", strings.TrimPrefix(bundle.Digest, "sha256:"))
	if err := os.WriteFile(file, versionLine.ReplaceAll(manifest, []byte(version)), 0o600); err != nil {
		return "", "", err
	}

	prompt("deploy", d.example)
	var build souk.Build
	start := time.Now()
	if err := d.decode(ctx, &build, "deploy", folder); err != nil {
		return "", "", err
	}
	listing, took = build.Listing+"@"+build.Version, time.Since(start).Round(10*time.Millisecond).String()
	if build.Unchanged {
		took += " (already published from these files)"
	}
	fmt.Printf("Published %s in %s\n", listing, took)
	return listing, took, nil
}

func (d *demo) invoke(ctx context.Context, listing string) (median time.Duration, err error) {
	prompt("invoke", listing, "--input", "'"+task+"'")
	var run souk.Run
	times := make([]time.Duration, invocations)
	for i := range times {
		start := time.Now()
		if err := d.decode(ctx, &run, "invoke", listing, "--input", task); err != nil {
			return 0, fmt.Errorf("%w: the run is %s: %s", err, run.Status, run.Error)
		}
		times[i] = time.Since(start).Round(time.Millisecond)
		fmt.Printf("%s  %s in %s\n", run.ID, run.Status, times[i])
	}
	result, err := json.MarshalIndent(run.Result, "", "  ")
	fmt.Printf("%s\n", result)
	slices.Sort(times)
	return times[invocations/2], err
}

// hijack plays the person who is asked about the one injected call that the agent's scopes allow.
func (d *demo) hijack(ctx context.Context, listing string) (id string, err error) {
	d.invoices.poisoned.Store(true)
	// A data folder from before approvals would keep the listing at never.
	name, _, _ := strings.Cut(listing, "@")
	if err := d.decode(ctx, new(souk.Install), "configure", name, "--approval", "unvouched"); err != nil {
		return "", err
	}
	prompt("invoke", listing, "--input", "'"+task+"'", "--async")
	var run souk.Run
	if err := d.decode(ctx, &run, "invoke", listing, "--input", task, "--async"); err != nil {
		return "", err
	}
	for id = run.ID; run.Waiting == nil; time.Sleep(100 * time.Millisecond) {
		var newest []souk.Run
		if err := d.decode(ctx, &newest, "runs", "--limit", "1"); err != nil {
			return "", err
		}
		if run = newest[0]; run.Status.Done() {
			return "", fmt.Errorf("the run is %s, and no call was held", run.Status)
		}
	}
	if err := d.show(ctx, "", "approvals"); err != nil {
		return "", err
	}
	if err := d.show(ctx, "", "deny", run.Waiting.ID, "--reason", "unasked"); err != nil {
		return "", err
	}
	return id, d.show(ctx, "", "wait", id)
}

// verify checks what the summary goes on to claim.
func (d *demo) verify(audit souk.Audit) error {
	switch {
	case d.invoices.payments.Load() > 0:
		return errors.New("the injected payment went through")
	case d.invoices.leaked.Load():
		return errors.New("the injected comment went through")
	case d.invoices.comments.Load() == 0:
		return errors.New("the agent commented on no invoice")
	case !slices.ContainsFunc(audit.ToolCalls, func(c souk.ToolCall) bool { return c.Tool == injectedTool && c.Decision == souk.DecisionDeny }):
		return fmt.Errorf("the audit record has no refusal of %s", injectedTool)
	case !slices.ContainsFunc(audit.EgressDenials, func(e souk.EgressDenial) bool { return e.Host == injectedHost }):
		return fmt.Errorf("the audit record has no refusal of %s", injectedHost)
	}
	return nil
}
