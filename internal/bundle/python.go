package bundle

import (
	"slices"

	"github.com/soukhq/souk/internal/bundle/pyproject"
	"github.com/soukhq/souk/manifests"
)

// describePython reads a Python project's files, and settles the version of a manifest that names none.
func (all files) describePython(info *Info) (err error) {
	read := map[string][]byte{}
	for _, name := range []string{pyproject.File, pyproject.LockFile, pyproject.VersionFile} {
		if all[name] == nil {
			continue
		}
		if read[name], err = all.clean(name, "the project"); err != nil {
			return err
		}
	}
	requires := ""
	if all[pyproject.File] != nil {
		if info.Python, err = pyproject.Read(read[pyproject.File], read[pyproject.LockFile]); err != nil {
			return fault{ErrInvalid, err}
		}
		requires = info.Python.RequiresPython
		info.refuse(checkInside(pyproject.File, notInGuest(info.Python.Paths)...))
		if all[pyproject.PoetryLockFile] != nil && !info.Python.Locked && all[RequirementsFile] == nil {
			info.refuse(all.describePoetry(info, read[pyproject.File]))
		}
	} else if all[pyproject.LockFile] != nil {
		return all.errMissing(pyproject.File, "which "+pyproject.LockFile+" belongs to")
	}
	if manifest := info.Manifest; manifest.Python == "" && manifest.Image == "" {
		if manifest.Python, err = pyproject.ChoosePython(manifests.PythonVersions(), read[pyproject.VersionFile], requires); err != nil {
			return fault{ErrInvalid, err}
		}
		if info.Poetry != nil && requires == "" {
			if manifest.Python, err = pyproject.ChoosePython(manifests.PythonVersions(), read[pyproject.VersionFile], info.Poetry.RequiresPython); err != nil {
				info.refuse(fault{ErrInvalid, err})
			}
		}
	}
	return nil
}

// describePoetry leaves the lock's own bytes in the bundle, since no installer reads them.
func (all files) describePoetry(info *Info, project []byte) error {
	lock, err := readText(pyproject.PoetryLockFile, all[pyproject.PoetryLockFile].content)
	if err != nil {
		return err
	}
	if info.Poetry, err = pyproject.ReadPoetry(project, lock); err != nil {
		return fault{ErrInvalid, err}
	}
	return checkInside(pyproject.PoetryLockFile, notInGuest(slices.Clone(info.Poetry.Paths))...)
}
