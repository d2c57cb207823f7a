// Package bundle turns a publisher's folder, zip or tar.gz into one canonical tar.
//
// The tar's SHA-256 is the bundle's digest, which published versions carry for
// ever. It covers only what every archiver on every system keeps: the paths and
// contents of files. So the rules that shape the tar must never change for a
// bundle that they accept:
//
//   - Paths are relative to souk.yaml, in Unicode NFC, with forward slashes.
//   - Entries are in depth-first order, sorted by the bytes of each name. Every
//     folder that holds a file has an entry, and no other folder does.
//   - Every entry has mode 0755, because Windows loses the executable bit, and
//     the same owner and time.
//   - A link becomes a copy of its target, as many archivers make it anyway.
//   - What exclude.go names is left out.
//   - souk.yaml, the input schema, requirements.txt and the files that it includes
//     pass through text.Clean, as do a Python agent's pyproject.toml, uv.lock
//     and .python-version. All other files keep their bytes.
//
// Credentials are left out too (withhold.go). What counts as one may grow, so a
// stored bundle is not searched again.
//
// Nothing is ever unpacked onto the host's file system.
package bundle

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/soukhq/souk/internal/bundle/pyproject"
	"github.com/soukhq/souk/manifests"
)

const (
	// MaxUpload bounds both an archive and the canonical tar, in bytes.
	MaxUpload = 256 << 20
	// MaxFiles bounds the files and folders of a bundle.
	MaxFiles = 20_000
)

var (
	// ErrInvalid matches every fault in a bundle's contents.
	ErrInvalid = errors.New("invalid bundle")
	// ErrTooLarge matches a bundle that is past a limit.
	ErrTooLarge = errors.New("bundle too large")
)

// Info describes a canonical bundle.
type Info struct {
	// Digest is "sha256:" and the hash of the canonical tar, and Size is its length.
	Digest string
	Size   int64
	// Files counts the files in the tar.
	Files    int
	Manifest *manifests.Manifest
	// InputSchema and OutputSchema are the valid JSON Schemas that the manifest names, or nil.
	InputSchema, OutputSchema []byte
	// Requirements holds requirements.txt and the files that it includes, by path.
	// It is empty if the bundle has no requirements.txt.
	Requirements map[string][]byte
	// Python is nil unless the agent is in Python and has a pyproject.toml.
	Python *pyproject.Project
	// Poetry is nil unless a poetry.lock decides the install.
	Poetry *pyproject.Poetry
	// unbuildable refuses a new bundle. A stored one may have been built by a release that did not look.
	unbuildable error
	// Excluded lists the paths left out. A folder's ends in a slash.
	Excluded []string
	// Credentials are those that were left out, whole or from within a file.
	Credentials []Credential
}

// Pack writes the canonical tar of the folder or archive at path.
// After an error, what it wrote is to be discarded.
func Pack(w io.Writer, path string) (*Info, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return nil, err
	}
	switch {
	case stat.IsDir():
		return packFolder(w, path)
	case stat.Mode().IsRegular():
		return packArchive(w, file, stat.Size(), &filter{})
	default:
		return Canonicalize(w, file)
	}
}

// Canonicalize writes the canonical tar of an uploaded zip, tar.gz or tar.
// A canonical tar comes out as it went in. After an error, what it wrote is to
// be discarded.
func Canonicalize(w io.Writer, upload io.Reader) (*Info, error) {
	return packStream(w, upload, &filter{})
}

func packStream(w io.Writer, upload io.Reader, f *filter) (*Info, error) {
	spool, err := TempFile()
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	size, err := io.Copy(spool, io.LimitReader(upload, MaxUpload+1))
	if err != nil {
		return nil, fmt.Errorf("receive the bundle: %w", err)
	}
	return packArchive(w, spool, size, f)
}

// Inspect describes a stored bundle.
func Inspect(canonical io.Reader) (*Info, error) {
	return packStream(io.Discard, canonical, &filter{stored: true})
}

// TempFile returns a file with no name, so that not even a crash leaves it behind.
func TempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "souk-bundle-")
	if err != nil {
		return nil, fmt.Errorf("make room for the bundle: %w", err)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// pack finishes a tree that has been through f. Its files, with the copies
// that links make, may add up to budget bytes.
func pack(w io.Writer, root *node, f *filter, budget int64) (*Info, error) {
	excluded, err := f.finish()
	if err != nil {
		return nil, err
	}
	entries, err := flatten(root, budget)
	if err != nil {
		return nil, err
	}
	info := &Info{Excluded: excluded}
	if !f.stored {
		if entries, err = withholdCredentials(entries, info); err != nil {
			return nil, err
		}
	}
	if err := describe(entries, info); err != nil {
		return nil, err
	}
	if info.unbuildable != nil && !f.stored {
		return nil, info.unbuildable
	}
	if err := writeTar(w, entries, info); err != nil {
		return nil, err
	}
	return info, nil
}

// fault is an error of a class, without the class's words in its text.
type fault struct{ class, cause error }

func (f fault) Error() string   { return f.cause.Error() }
func (f fault) Unwrap() []error { return []error{f.class, f.cause} }

func invalid(format string, args ...any) error {
	return fault{ErrInvalid, fmt.Errorf(format, args...)}
}

func tooLarge(format string, args ...any) error {
	return fault{ErrTooLarge, fmt.Errorf(format, args...)}
}
