package pid1

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// An archive of a link and then another entry writes nothing beside /state.
func FuzzStateStaysInItsFolder(f *testing.F) {
	f.Add("link", "..", "link/file", byte(tar.TypeReg))
	f.Add("link", "../file", "link", byte(tar.TypeReg))
	f.Add("link", "file", "../folder", byte(tar.TypeDir))
	f.Add("link", ".", "link/../other", byte(tar.TypeSymlink))
	f.Fuzz(func(t *testing.T, link, target, name string, kind byte) {
		// Should the guard fail, the damage stays in the test's own folder.
		if path.IsAbs(target) || strings.Count(link+target+name, "..") > 2 {
			t.Skip()
		}
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for _, header := range []*tar.Header{{Typeflag: tar.TypeSymlink, Name: "./" + link}, {Typeflag: kind, Name: "./" + name}} {
			header.Linkname, header.Mode, header.Uid, header.Gid = target, 0o700, os.Getuid(), os.Getgid()
			if archive.WriteHeader(header) != nil {
				t.Skip()
			}
		}
		top, state := t.TempDir(), "a/b/c/state"
		_ = unpackState(&packed, filepath.Join(top, state)) // It may refuse.

		err := fs.WalkDir(os.DirFS(top), ".", func(name string, _ fs.DirEntry, err error) error {
			if name == state {
				return fs.SkipDir
			} else if name != "." && !strings.HasPrefix(state, name+"/") {
				t.Errorf("it wrote %q", name)
			}
			return err
		})
		if err != nil {
			t.Error(err)
		}
	})
}
