// Package runtimes chooses how a manifest's agent starts in its guest.
package runtimes

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/soukhq/souk/guest/golang"
	"github.com/soukhq/souk/guest/node"
	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// Launch adds the environment that any agent starts with to its runtime's.
func Launch(manifest *manifests.Manifest) guestlink.Launch {
	var launch guestlink.Launch
	switch {
	case manifest.Runtime == manifests.RuntimeGo:
		launch = golang.Launch(manifest)
	case manifest.Runtime == manifests.RuntimeNode:
		launch = node.Launch(manifest)
	case manifest.Runtime == "" && manifest.Image != "":
		launch.Args = append([]string{tools.Program, tools.Script}, strings.Fields(manifest.Entrypoint)...)
	default:
		launch = python.Launch(manifest)
	}
	env := map[string]string{"USER": "root", "LOGNAME": "root", "SSL_CERT_FILE": guestlink.TrustStore}
	if manifest.Image == "" {
		maps.Copy(env, map[string]string{"PATH": tools.DefaultPath, "HOME": "/root", "LANG": "C.UTF-8", "SHELL": "/bin/bash"})
	} else {
		launch.Args = inImage(launch.Args)
	}
	if manifest.Serve != nil {
		launch.Args, launch.ClockLag = serverArgs(manifest), 0
		delete(launch.Env, "SOUK_RUNTIME")
	} else if manifest.Warm == guestlink.WarmAfresh && launch.Files != nil {
		launch.Args = append([]string{tools.Program, tools.Afresh}, launch.Args...)
	}
	maps.Copy(env, launch.Env)
	launch.Env = env
	return launch
}

// inImage swaps Souk's interpreter for the one of that name on the image's PATH.
func inImage(args []string) []string {
	if args[0] == tools.Program {
		return args
	}
	return slices.Concat([]string{tools.Program, tools.Exec, path.Base(args[0])}, args[1:])
}
