// Package a2asdk gives tests a server and a client in each of the official A2A SDKs for Python and JavaScript.
package a2asdk

import (
	"embed"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/soukhq/souk/dev/testenv"
)

// Version is that of both SDKs.
const Version = "1.3.0"

//go:embed testdata
var programs embed.FS

// Source returns one of the programs.
func Source(t *testing.T, name string) string {
	t.Helper()
	source, err := programs.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(source)
}

// Folder returns a new one in which server.py, client.py, server.mjs and client.mjs run, given env. The SDKs are installed once for each machine.
func Folder(t *testing.T) (dir string, env []string) {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	cache, err := os.UserCacheDir()
	check(err)
	installed := filepath.Join(cache, "souk-tools", "a2a-"+Version)
	if _, err := os.Stat(installed); err != nil {
		check(os.MkdirAll(filepath.Dir(installed), 0o755))
		staged, err := os.MkdirTemp(filepath.Dir(installed), "a2a-")
		check(err)
		defer os.RemoveAll(staged)
		for _, args := range [][]string{
			{"npm", "install", "--prefix", ".", "--no-audit", "--no-fund", "@a2a-js/sdk@" + Version, "express"},
			{"python3", "-m", "venv", "venv"},
			{filepath.Join(staged, "venv/bin/python"), "-m", "pip", "install", "--no-compile", "--target", "site", "a2a-sdk[http-server]==" + Version, "uvicorn"},
		} {
			cmd := exec.CommandContext(t.Context(), testenv.Program(t, args[0]), args[1:]...)
			cmd.Dir = staged
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", args[0], err, output)
			}
		}
		_ = os.Rename(staged, installed) // Another package's test may have got there first.
	}
	dir = t.TempDir()
	files, err := fs.Sub(programs, "testdata")
	check(err)
	check(os.CopyFS(dir, files))
	check(os.Symlink(filepath.Join(installed, "node_modules"), filepath.Join(dir, "node_modules")))
	return dir, []string{"PYTHONPATH=" + filepath.Join(installed, "site")}
}
