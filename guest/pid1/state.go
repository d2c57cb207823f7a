package pid1

import (
	"archive/tar"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/soukhq/souk/guest/proto"
)

// A fingerprint changes when a folder's files do. An empty folder's is zero.
type fingerprint [16]byte

// listState describes a folder's files, folders and links. Sockets and pipes belong to processes, and are left out.
func listState(dir string) (entries []*tar.Header, sum fingerprint, err error) {
	hash := fnv.New128a()
	var size int64
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "." && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || name == "." || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		header := &tar.Header{
			Typeflag: tar.TypeReg, Name: name, Mode: int64(info.Mode().Perm()), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(),
		}
		switch entry.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = os.Readlink(filepath.Join(dir, name))
		default:
			header.Size = info.Size()
		}
		if size += header.Size; size > proto.MaxStateBytes {
			return fmt.Errorf("%s may hold %d MiB, and has more: keep the rest elsewhere on the disk", dir, proto.MaxStateBytes>>20)
		}
		fmt.Fprintln(hash, name, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
		entries = append(entries, header)
		return err
	})
	if len(entries) > 0 {
		hash.Sum(sum[:0])
	}
	return entries, sum, err
}

func packState(out io.Writer, dir string, entries []*tar.Header) error {
	archive := tar.NewWriter(out)
	for _, header := range entries {
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if header.Size == 0 {
			continue
		}
		file, err := os.Open(filepath.Join(dir, header.Name))
		if err != nil {
			return err
		}
		_, err = io.CopyN(archive, file, header.Size)
		if err := errors.Join(err, file.Close()); err != nil {
			return fmt.Errorf("read %s: %w", file.Name(), err)
		}
	}
	return archive.Close()
}

// unpackState makes a folder hold what packState wrote, and nothing else.
func unpackState(in io.Reader, dir string) error {
	if err := errors.Join(os.MkdirAll(dir, 0o755), empty(dir)); err != nil {
		return err
	}
	// Another version's agent may have written the archive, and has no say over this one's files.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for archive := tar.NewReader(in); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, in)
			return err
		}
		if err == nil {
			err = unpackEntry(root, header, archive)
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", dir, err)
		}
	}
}

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader) (err error) {
	name, mode := header.Name, fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeDir:
		err = root.Mkdir(name, mode)
	default:
		var file *os.File
		if file, err = root.Create(name); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Close())
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(root.Chown(name, header.Uid, header.Gid), root.Chmod(name, mode), root.Chtimes(name, header.ModTime, header.ModTime))
}
