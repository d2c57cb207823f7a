// Package python holds the runtime that keeps a Python agent warm in its guest.
package python

import (
	"embed"
	"encoding/json"

	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// Runtime is the package souk_runtime, which the builder puts in guestlink.RuntimeDir.
//
//go:embed souk_runtime/*.py souk_site/*.py
var Runtime embed.FS

// Interpreter is the base image's Python.
const Interpreter = "/usr/bin/python3"

// Launch starts the runtime on a manifest's entrypoint.
func Launch(manifest *manifests.Manifest) guestlink.Launch {
	// Strings always encode.
	agent, _ := json.Marshal(map[string]any{
		"entrypoint": manifest.Entrypoint, "warm": manifest.Warm, "hooks": manifest.Hooks,
		"settings": manifest.SettingVariables(), "clock_lag": guestlink.OpenSSLLag.Seconds(),
	})
	return guestlink.Launch{
		Files: Runtime, ClockLag: guestlink.OpenSSLLag,
		// -B: bytecode would land on the writable disk, which every run copies.
		Args: []string{interpreter(manifest), "-u", "-B", "-m", "souk_runtime", guestlink.BundleDir, string(agent)},
		Env:  map[string]string{"REQUESTS_CA_BUNDLE": guestlink.TrustStore},
	}
}

// ServerArgs starts the entrypoint of a manifest that has serve.
func ServerArgs(manifest *manifests.Manifest) []string {
	return []string{interpreter(manifest), "-B", guestlink.RuntimeDir + "/souk_site", guestlink.BundleDir, manifest.Entrypoint}
}

func interpreter(manifest *manifests.Manifest) string {
	if Toolchain(manifest) != nil {
		return "/usr/local/bin/python3"
	}
	return Interpreter
}

// Compiler is the part of the runtime that a build VM needs. It is kept small, since it is in the key of every install.
func Compiler() map[string][]byte {
	files := map[string][]byte{}
	for _, name := range []string{"souk_runtime/bytecode.py", "souk_runtime/lazy.py"} {
		files[name], _ = Runtime.ReadFile(name) // They are embedded.
	}
	return files
}
