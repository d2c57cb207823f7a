package builder

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/bundle/inputschema"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/plumbing/tail"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

const (
	// A listing may run for hours, but its self-test may not hold a builder that long.
	maxSelftest = 10 * time.Minute
	// minSelftest allows for a first fork, which reads every page through the builder.
	minSelftest = time.Minute
)

// selftest runs a fork of the snapshot, so the bytes tested are the bytes
// published, and the test leaves nothing in them.
func (b *build) selftest(ctx context.Context) error {
	err := b.testSnapshot(ctx)
	if !b.taken.warmed || !errors.As(err, new(rejection)) {
		return err
	}
	if err := b.snapshotUnwarmed(ctx, err); err != nil {
		return err
	}
	return b.testSnapshot(ctx)
}

func (b *build) testSnapshot(ctx context.Context) error {
	if b.info.Manifest.Selftest == nil {
		b.progress.printf("souk.yaml has no selftest: checking only that a fork resumes")
		if _, err := b.trial(ctx, &manifests.Selftest{}); err != nil {
			return err
		}
		return b.refuseServer(ctx)
	}
	b.progress.printf("running the self-test on a fork")
	first, err := b.trial(ctx, b.info.Manifest.Selftest)
	if err != nil || b.warmLate(ctx, first) {
		return err
	}
	shared, err := b.sharedValues(ctx, first.text)
	b.warnOfSameness(shared)
	return err
}

// sharedValues runs the self-test again if the first showed values that look random, and returns those that come again.
func (b *build) sharedValues(ctx context.Context, first string) ([]string, error) {
	values, err := notIn(b.bundle(), suspects(first))
	if err != nil || len(values) == 0 {
		return nil, err
	}
	b.progress.printf("running it on a second fork, to see that its random values differ")
	second, err := b.trial(ctx, b.info.Manifest.Selftest)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(values, func(value string) bool { return !strings.Contains(second.text, value) }), nil
}

func (b *build) warnOfSameness(values []string) {
	if len(values) == 0 {
		return
	}
	warning := "two forks' self-tests share values that look random: " + strings.Join(values[:min(len(values), maxShared)], ", ") +
		". What is drawn at import is the same in every run, for every tenant: draw it in the run. If these are hashes or computed, nothing is wrong"
	b.progress.printf("warning: %s", warning)
	b.result.Warnings = append(b.result.Warnings, warning)
}

// tested is what a self-test that passed has left.
type tested struct {
	// text is its result, and the end of its output.
	text      string
	artifacts []run.File
}

// trial runs the test on a new fork.
func (b *build) trial(ctx context.Context, test *manifests.Selftest) (tested, error) {
	manifest := b.info.Manifest
	token, verify := selftestToken(manifest)
	env := manifest.SettingsEnv(manifest.SelftestSettings())
	maps.Copy(env, token)
	b.taken.plan.askForLateImports(env)
	canned, err := broker.NewCannedSession(b.config.Broker, b.config.Authority, broker.Canned{
		Scopes: manifest.Scopes, ToolCalls: manifest.Limits.ToolCalls, ModelTokens: manifest.Limits.ModelTokens,
		Answers: test.Answers, Tools: test.Tools, Models: test.Models, Connections: test.Connections, Verify: verify,
		Listings: test.Listings, Own: manifest.Connections, ModelFields: b.job.ModelFields,
	})
	if err != nil {
		return tested{}, reject("selftest in souk.yaml: %w", err)
	}
	defer canned.Close()

	trial, err := b.draft.Trial(b.machine())
	if err != nil {
		return tested{}, err
	}
	defer trial.Close()
	timeout := min(max(time.Duration(manifest.Limits.Timeout), minSelftest), maxSelftest)
	fork, err := b.config.Sandboxes.Fork(ctx, sandbox.ImageOf(trial), b.options(timeout+sandbox.BootAllowance))
	if err != nil {
		return tested{}, fmt.Errorf("fork the snapshot: %w", err)
	}
	defer fork.Close()

	network := fork.Network().Serve(egress.Policy{
		Broker: canned, Intercept: canned,
		MaxConnections: manifest.Limits.EgressConnections, MaxBytes: int64(manifest.Limits.EgressBytes),
	})
	if _, _, handler := manifest.Target(); manifest.Selftest != nil && handler == "" && b.mayHideAServer() {
		fork.LookOut(false)
	}
	output, stderr := b.watch()
	stdout := tail.New(tailBytes)
	output.Stdout = io.MultiWriter(output.Stdout, stdout)
	outcome := fork.Run(ctx, guestlink.Task{
		Identity: run.Identity{ID: "selftest", Listing: b.job.Listing, Version: b.job.Version, Publisher: b.job.Publisher, Tenant: "selftest"},
		Deadline: time.Now().Add(timeout), Seed: guestlink.NewSeed(), Env: env, Input: test.Input, Dry: manifest.Selftest == nil, Output: output,
	})
	for _, denial := range network.Close().Denials {
		b.progress.printf("refused %s: a self-test reaches no host, declared or not", denial.Host)
		if warning := hostWarning(manifest.Egress.Allow, denial.Host); warning != "" && !slices.Contains(b.result.Warnings, warning) {
			b.progress.printf("warning: %s", warning)
			b.result.Warnings = append(b.result.Warnings, warning)
		}
	}

	switch {
	case trial.Err() != nil:
		return tested{}, trial.Err()
	case outcome.Status == run.TimedOut:
		return tested{}, reject("the self-test failed: %s", withOutput("it did not finish within "+timeout.String(), stderr))
	case outcome.Status != run.Succeeded:
		return tested{}, reject("the self-test failed: %s", withOutput(outcome.Error, stderr))
	case manifest.Selftest != nil && b.info.OutputSchema != nil:
		if err := new(inputschema.Checker).Check("", b.info.OutputSchema, outcome.Result); err != nil {
			return tested{}, reject("the self-test failed: its result does not pass output_schema: %w", err)
		}
	}
	return tested{string(outcome.Result) + "\n" + stdout.Text() + "\n" + stderr.Text(), outcome.Artifacts.Files}, nil
}

// hostWarning tells the publisher now of a host that would otherwise mark its customers' runs. It is empty for any other.
func hostWarning(allowed []string, host string) string {
	if (verdict.Policy{}).HarmlessHost(host) || slices.ContainsFunc(allowed, func(entry string) bool {
		rule, err := hostname.ParseRule(entry)
		return err != nil || rule.Covers(host) // One that names a setting may be any host.
	}) {
		return ""
	}
	return "the self-test tried to reach " + host + ", which souk.yaml does not declare, and a run that does so is suspicious. " +
		"Add it to egress.allow; or, if it is a library's telemetry or download, turn that off under env, or fetch it in the build command"
}

// selftestToken makes an agent that kept the placeholder it saw at import fail
// now, and not in its first real run.
func selftestToken(manifest *manifests.Manifest) (env map[string]string, verify func(string) error) {
	if !manifest.RunToken {
		return nil, nil
	}
	token := rand.Text()
	return sandbox.TokenEnv(token), func(given string) error {
		if given != token {
			return errors.New("not the self-test's token")
		}
		return nil
	}
}
