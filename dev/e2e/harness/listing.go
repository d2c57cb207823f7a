package harness

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/bundle"
	souk "github.com/soukhq/souk/sdk/go"
)

// Files are a listing's files, by path.
type Files map[string]string

// Load reads the files under dir, which is usually embedded.
func Load(t testing.TB, from fs.FS, dir string) Files {
	t.Helper()
	files := Files{}
	err := fs.WalkDir(from, dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(from, path)
		files[path[len(dir)+1:]] = string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// Folder writes the files to a new folder.
func (f Files) Folder(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// TryDeploy builds and publishes the files. The same files a second time need no
// build, so tests share a listing simply by each deploying it.
func TryDeploy(t testing.TB, client *souk.Client, files Files) (*souk.Build, error) {
	t.Helper()
	var packed bytes.Buffer
	if _, err := bundle.Pack(&packed, files.Folder(t)); err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	return client.Deploy(Context(t), bytes.NewReader(packed.Bytes()), int64(packed.Len()), &souk.DeployOptions{
		OnEvent: func(event souk.BuildEvent) {
			t.Logf("build, after %.0fs: %s", time.Since(began).Seconds(), event.Message)
		},
	})
}

// Deploy is TryDeploy for a build that must succeed.
func Deploy(t testing.TB, client *souk.Client, files Files) *souk.Build {
	t.Helper()
	build, err := TryDeploy(t, client, files)
	if err != nil {
		t.Fatal(err)
	}
	return build
}

// Invoke runs a listing to its end, whatever that is.
func Invoke(t testing.TB, client *souk.Client, listing string, input any) *souk.Run {
	t.Helper()
	run, err := client.Invoke(Context(t), listing, input, nil)
	if err != nil {
		t.Fatal(err)
	}
	return run
}

// Result decodes the result of a run that must have succeeded.
func Result[Out any](t testing.TB, run *souk.Run) Out {
	t.Helper()
	out, err := souk.Result[Out](run)
	if err != nil {
		t.Fatalf("%v\nstdout: %s\nstderr: %s", err, run.Stdout, run.Stderr)
	}
	return out
}
