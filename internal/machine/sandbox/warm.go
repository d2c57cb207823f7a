package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/guest/runtimes"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/reach/egress/addr"
	"github.com/soukhq/souk/manifests"
)

// warmths are in the order in which a build may fall back.
var warmths = []string{
	"", manifests.WarmEntrypoint, manifests.WarmDependencies, guestlink.WarmLibraries, guestlink.WarmNothing, guestlink.WarmAfresh,
}

// TooWarmError means that the agent cannot be loaded that far before a snapshot. The
// runtime's output says why. Its imports may have left files, so try a new guest.
type TooWarmError struct {
	// Warm is the value for the manifest's field of that name.
	Warm string
}

func (e TooWarmError) Error() string { return "the agent must be loaded in its run" }

// tokenPlaceholder is what imports see where a run's token will be.
const tokenPlaceholder = "souk-placeholder"

// TokenEnv is the environment that hands a run its token.
func TokenEnv(token string) map[string]string {
	return map[string]string{"SOUK_RUN_TOKEN": token, "PS_RUN_TOKEN": token}
}

// Warm loads the agent into a booted guest and parks it, ready for Snapshot or
// Run. env adds to the guest's environment.
func (s *Sandbox) Warm(ctx context.Context, manifest *manifests.Manifest, env map[string]string, output guestlink.Output) error {
	launch := runtimes.Launch(manifest)
	all := launch.Env
	all["SOUK_BROKER_URL"], all["PS_BROKER_URL"] = addr.BrokerURL, addr.BrokerURL
	if manifest.RunToken {
		maps.Copy(all, TokenEnv(tokenPlaceholder))
	}
	maps.Copy(all, env)
	maps.Copy(all, manifest.Env)

	cold := *manifest
	cold.Warm = guestlink.WarmAfresh
	runtime := proto.Command{Args: launch.Args, Anew: runtimes.Launch(&cold).Args, Dir: guestlink.RuntimeDir}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		runtime.Env = append(runtime.Env, name+"="+all[name])
	}
	if _, _, handler := manifest.Target(); handler == "" && manifest.Serve == nil {
		runtime.ResultFile, runtime.ResultLimit = guestlink.ResultFile, guestlink.MaxResult
		if err := s.writeManifest(ctx, manifest); err != nil {
			return err
		}
	}

	if err := s.session.Renew(ctx, time.Now().Add(-launch.ClockLag)); err != nil {
		return s.explain(err)
	}
	if manifest.Serve == nil {
		s.LookOut(false)
	}
	ending, err := s.session.Park(ctx, runtime, output)
	switch {
	case err != nil:
		return s.explain(err)
	case ending == nil:
		return nil
	case ending.Code == guestlink.ExitStartCold:
		if next := cmp.Or(ending.Message, guestlink.WarmNothing); slices.Index(warmths, next) > slices.Index(warmths, manifest.Warm) {
			return TooWarmError{next}
		}
	case ending.Code == 0:
		return fmt.Errorf("%s exited while it was being imported", manifest.Entrypoint)
	}
	return errors.New(s.describe(*ending))
}

func (s *Sandbox) writeManifest(ctx context.Context, manifest *manifests.Manifest) error {
	content, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	ending, err := s.Exec(ctx, proto.Command{Args: []string{tools.Program, tools.Write, guestlink.ManifestFile}}, content, guestlink.Output{})
	if err == nil && ending.Code != 0 {
		err = fmt.Errorf("cannot write %s: is limits.disk too small?", guestlink.ManifestFile)
	}
	return err
}
