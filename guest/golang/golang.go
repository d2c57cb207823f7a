// Package golang holds the toolchain that compiles a Go agent, and starts what it made.
package golang

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// Program is where the build leaves the agent.
const Program = guestlink.RuntimeDir + "/agent"

// Flags decide whether a compiled package fits, so the toolchain's cache and every build share them.
const Flags = "export CGO_ENABLED=0 GOTOOLCHAIN=local GOFLAGS='-trimpath -buildvcs=false' GODEBUG=goindex=0\n"

var (
	//go:embed finish.sh
	finishScript string
	//go:embed park.go.txt
	parkSource string
	//go:embed watch.go.txt
	watchSource string
)

// Member is the file that the build adds to a server's main package.
//
//go:embed member.go.txt
var Member []byte

// Toolchain is Go, with hooks added to its runtime, and its standard library compiled.
var Toolchain = baseimage.Toolchain{
	Name: "go-1.26", Dir: "/opt/go",
	GoRelease: "1.26.8", GoSHA256: "30c2b1bf7dcc88d3eb0a1364e47ddd9128edb3110a30e8a0ef61cd5856b31de7",
	Finish: "cat >src/runtime/souk.go <<'EOF'\n" + parkSource + "EOF\ncat >src/runtime/soukwatch.go <<'EOF'\n" + watchSource + "EOF\n" + Flags + finishScript,
}

// startupVariables are read by Go's runtime itself, before any package's code.
var startupVariables = []string{"GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GOTRACEBACK"}

// ReadsASettingAtStart reports whether Go's runtime would.
func ReadsASettingAtStart(manifest *manifests.Manifest) bool {
	return slices.ContainsFunc(manifest.SettingVariables(), func(name string) bool { return slices.Contains(startupVariables, name) })
}

// Launch starts the compiled agent.
func Launch(manifest *manifests.Manifest) guestlink.Launch {
	settings := manifest.SettingVariables()
	args := []string{tools.Program, tools.Serve, Program}
	switch {
	case manifest.Warm == manifests.WarmEntrypoint:
		args = append(args, "park")
	case manifest.Warm == "" && !ReadsASettingAtStart(manifest):
		args = append(args, strings.Join(slices.Concat([]string{"watch"}, settings, []string{""}), " "))
	}
	return guestlink.Launch{Args: args}
}
