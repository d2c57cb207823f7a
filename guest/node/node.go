// Package node holds the runtime that keeps a Node agent warm in its guest.
package node

import (
	"cmp"
	"embed"
	"encoding/json"
	"fmt"

	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// Runtime is the folder souk_runtime, which the builder puts in guestlink.RuntimeDir.
//
//go:embed souk_runtime/*.cjs
var Runtime embed.FS

// lock comes from `scripts/conda-lock nodejs=24`.
//
//go:embed node.lock
var lock string

// Toolchain is Node and npm.
var Toolchain = baseimage.Toolchain{
	Name: "node-24", Dir: "/opt/node", Conda: lock,
	// Node's headers stay, for addons that are compiled in the build.
	Finish: `rm -rf share sbin etc lib/*.a lib/cmake lib/pkgconfig lib/node_modules/npm/docs lib/node_modules/npm/man include/unicode
mkdir -p "$ROOT/usr/local/bin"
ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx "$ROOT/usr/local/bin"`,
}

func interpreter(manifest *manifests.Manifest) []string {
	// With V8's own limit out of the way, running out always ends one way.
	return []string{"/usr/local/bin/node", fmt.Sprintf("--max-old-space-size=%d", manifest.Limits.Memory>>20)}
}

// ServerArgs starts the entrypoint of a manifest that has serve.
func ServerArgs(manifest *manifests.Manifest) []string {
	return append(interpreter(manifest), guestlink.RuntimeDir+"/souk_runtime/server.cjs", guestlink.BundleDir, manifest.Entrypoint)
}

// Launch starts the runtime on a manifest's entrypoint.
func Launch(manifest *manifests.Manifest) guestlink.Launch {
	args := append(interpreter(manifest), "souk_runtime/main.cjs", "--warm", cmp.Or(manifest.Warm, manifests.WarmEntrypoint))
	if len(manifest.Scopes) > 0 || len(manifest.Connections) > 0 || len(manifest.Egress.Allow) > 0 {
		args = append(args, "--network")
	}
	// Strings always encode.
	options, _ := json.Marshal(map[string]any{
		"watch": manifest.Warm != manifests.WarmEntrypoint, "settings": manifest.SettingVariables(), "clockLag": guestlink.OpenSSLLag.Seconds(),
	})
	return guestlink.Launch{
		Files: Runtime, Args: append(args, guestlink.BundleDir, manifest.Entrypoint), ClockLag: guestlink.OpenSSLLag,
		Env: map[string]string{"NODE_EXTRA_CA_CERTS": guestlink.TrustStore, "SOUK_RUNTIME": string(options)},
	}
}
