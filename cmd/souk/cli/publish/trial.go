package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/soukhq/souk/cmd/souk/cli/command"
	"github.com/soukhq/souk/cmd/souk/cli/show"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

// trialFlags give `souk run` what an operator and a tenant would give a listing.
type trialFlags struct {
	canned            string
	secrets, settings []string
}

func (f *trialFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.canned, "canned", "", "a `FILE` of replies under tools, models, connections and listings, as in selftest")
	cmd.Flags().StringArrayVar(&f.secrets, "secret", nil, "a credential for this run: `SCOPE=VARIABLE` from the environment, or SCOPE=@FILE; a connection's name can stand for SCOPE")
	cmd.Flags().StringArrayVar(&f.settings, "set", nil, "one of the listing's settings, as `NAME=VALUE`")
}

// A trial is the surroundings of one `souk run`.
type trial struct {
	manifest          *manifests.Manifest
	rehearsal         broker.Rehearsal
	secrets, settings map[string]string
	// keys are the names under which the connections' keys were stored.
	keys []string
}

func (f *trialFlags) read(ctx context.Context, manifest *manifests.Manifest) (*trial, error) {
	t := &trial{manifest: manifest, secrets: map[string]string{}, settings: map[string]string{}}
	t.rehearsal.Scopes, t.rehearsal.Own = manifest.Scopes, slices.Sorted(maps.Keys(manifest.Connections))
	if test := manifest.Selftest; test != nil {
		t.rehearsal.Fallback = cannedOf(test)
		maps.Copy(t.settings, test.Settings)
	}
	if f.canned != "" {
		data, err := command.ReadFile(ctx, f.canned, command.MaxSecretFile)
		if err != nil {
			return nil, fmt.Errorf("read the canned replies: %w", err)
		}
		replies, err := manifests.ParseReplies(f.canned, data)
		if err != nil {
			return nil, misuse.Errorf("%w", err)
		}
		t.rehearsal.Forced = cannedOf(replies)
	}
	for _, flag := range f.settings {
		name, value, ok := strings.Cut(flag, "=")
		if !ok {
			return nil, misuse.Errorf("--set takes NAME=VALUE, not %q", flag)
		}
		t.settings[name] = value
	}
	for _, flag := range f.secrets {
		if err := t.addSecret(ctx, flag); err != nil {
			return nil, err
		}
	}
	t.rehearsal.Keyed = slices.Sorted(maps.Keys(t.secrets))
	return t, nil
}

func cannedOf(test *manifests.Selftest) broker.Canned {
	return broker.Canned{Tools: test.Tools, Models: test.Models, Connections: test.Connections, Listings: test.Listings}
}

// addSecret repeats nothing of the flag that may be the credential itself.
func (t *trial) addSecret(ctx context.Context, flag string) error {
	scope, source, ok := strings.Cut(flag, "=")
	if !ok {
		return misuse.Errorf("--secret takes SCOPE=VARIABLE or SCOPE=@FILE")
	}
	if known := slices.Concat(t.manifest.Scopes, t.rehearsal.Own); !slices.Contains(known, scope) && !strings.HasPrefix(scope, "registry:") {
		return misuse.Errorf("--secret names a scope that souk.yaml does not: its scopes are [%s]", show.Join(known))
	}
	value := os.Getenv(source)
	if path, isFile := strings.CutPrefix(source, "@"); isFile {
		data, err := command.ReadFile(ctx, path, command.MaxSecretFile)
		if err != nil {
			return fmt.Errorf("read the credential for %s: %w", scope, err)
		}
		value = string(data)
	}
	if t.secrets[scope] = strings.TrimSpace(value); t.secrets[scope] == "" {
		return misuse.Errorf("the credential for %s is empty: after = goes the name of a variable that is set (sudo drops most), or @FILE, and never the key itself", scope)
	}
	return nil
}

// storeSecrets comes before the build, which may need a registry's.
func (t *trial) storeSecrets(ctx context.Context, client *souk.Client) error {
	for scope, value := range t.secrets {
		store := client.SetSecret
		if slices.Contains(t.manifest.PublisherSecrets, scope) {
			store = client.SetPublisherSecret
		}
		if _, err := store(ctx, scope, value); err != nil {
			return err
		}
	}
	return nil
}

// storeKeys comes after the build, since a connection's key is bound to a published version's hosts.
func (t *trial) storeKeys(ctx context.Context, client *souk.Client, listing string) error {
	for name, c := range t.manifest.Connections {
		store := client.SetSecret
		if c.KeyFrom == souk.KeyFromPublisher {
			store = client.SetPublisherSecret
		}
		stored, err := store(ctx, manifests.KeyName(listing, name), cmp.Or(t.secrets[name], broker.UnusedKey))
		if err != nil {
			return err
		}
		t.keys = append(t.keys, stored.Scope)
	}
	return nil
}

func (t *trial) storeSettings(ctx context.Context, client *souk.Client, build *souk.Build) error {
	if len(t.settings) == 0 {
		return nil
	}
	_, err := client.Install(ctx, build.Listing, souk.InstallRequest{Version: build.Version, Settings: t.settings})
	return err
}

// clear leaves nothing of this trial to the next one in the same workspace.
func (t *trial) clear(ctx context.Context, client *souk.Client) error {
	var failures []error
	for _, scope := range slices.Concat(t.rehearsal.Keyed, t.keys) {
		failures = append(failures, client.DeleteSecret(ctx, scope), client.DeletePublisherSecret(ctx, scope))
	}
	if len(t.settings) > 0 {
		failures = append(failures, client.Uninstall(ctx, t.manifest.Name))
	}
	return errors.Join(slices.DeleteFunc(failures, func(err error) bool { return souk.ErrorCode(err) == souk.CodeNotFound })...)
}
