package runtimes

import (
	"encoding/json"
	"io/fs"
	"path"
	"strings"

	"github.com/soukhq/souk/guest/golang"
	"github.com/soukhq/souk/guest/node"
	"github.com/soukhq/souk/guest/python"
	"github.com/soukhq/souk/guest/serving"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/manifests"
)

// serverArgs puts init's front before the manifest's server.
func serverArgs(manifest *manifests.Manifest) []string {
	var command []string
	switch manifest.Runtime {
	case manifests.RuntimePython:
		command = python.ServerArgs(manifest)
	case manifests.RuntimeNode:
		command = node.ServerArgs(manifest)
	case manifests.RuntimeGo:
		command = []string{golang.Program}
	default:
		command = strings.Fields(manifest.Entrypoint)
	}
	if manifest.Image != "" && isInterpreted(manifest) {
		command[0] = path.Base(command[0]) // The image's own.
	}
	spec, _ := json.Marshal(serving.Spec{ // Strings always encode.
		Port: manifest.Serve.Port, Path: manifest.Serve.Path, Ready: manifest.Serve.Ready, Protocol: manifest.Serve.Protocol, Start: ServerStart(manifest),
		Settings: manifest.SettingVariables(), Hooks: guestlink.RuntimeDir, Scratch: "/dev/shm", ClockLag: guestlink.OpenSSLLag,
	})
	return append([]string{tools.Program, tools.Front, string(spec)}, command...)
}

// ServerStart says when a manifest's server starts.
func ServerStart(manifest *manifests.Manifest) serving.Start {
	switch {
	case manifest.Warm == manifests.WarmEntrypoint:
		return serving.Trusted
	case manifest.Warm == manifests.WarmDependencies && isInterpreted(manifest):
		return serving.Preloaded
	case manifest.Warm != "", manifest.Runtime == manifests.RuntimeGo && golang.ReadsASettingAtStart(manifest):
		return serving.Cold
	}
	return serving.Watched
}

func isInterpreted(manifest *manifests.Manifest) bool {
	return manifest.Runtime == manifests.RuntimePython || manifest.Runtime == manifests.RuntimeNode
}

// Files are Souk's own, for guestlink.RuntimeDir. A server may start processes in either language.
func Files(manifest *manifests.Manifest) []fs.FS {
	if manifest.Serve != nil {
		return []fs.FS{python.Runtime, node.Runtime}
	}
	if files := Launch(manifest).Files; files != nil {
		return []fs.FS{files}
	}
	return nil
}
