package install

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/image/layer"
	"github.com/soukhq/souk/internal/machine/guestlink"
)

const (
	sdkModule = "github.com/soukhq/souk/sdk/go"
	// maxGoHead is how much of a file is read for its imports, or of a go.mod for its name.
	maxGoHead = 256 << 10
)

// GoCache downloads and compiles a Go agent's dependencies, for Go's recipe to lie on. It returns nil if there are none.
//
// Its VM sees the whole bundle, but its key has only the modules and the imports. Go checks all that it takes from
// a cache against its sources, so one that is out of date makes a build slower, and never wrong.
func GoCache(info *bundle.Info, open func() io.Reader) (*Recipe, error) {
	sum, imports, own := sha256.New(), map[string]bool{}, []string{sdkModule}
	for files := tar.NewReader(open()); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		name, vendored := path.Base(header.Name), strings.Contains("/"+header.Name, "/vendor/")
		switch {
		case slices.Contains([]string{"go.mod", "go.sum", "go.work", "modules.txt"}, name):
			fmt.Fprintf(sum, "%q %d\n", header.Name, header.Size)
			head, err := io.ReadAll(io.TeeReader(io.LimitReader(files, maxGoHead), sum))
			if _, rest := io.Copy(sum, files); errors.Join(err, rest) != nil {
				return nil, errors.Join(err, rest)
			}
			if name == "go.mod" && !vendored {
				own = append(own, modfile.ModulePath(head))
			}
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && !vendored:
			// The compiler names what is wrong with it.
			if file, _ := parser.ParseFile(token.NewFileSet(), name, io.LimitReader(files, maxGoHead), parser.ImportsOnly); file != nil {
				for _, spec := range file.Imports {
					imports[strings.Trim(spec.Path.Value, "\"`")] = true
				}
			}
		}
	}
	maps.DeleteFunc(imports, func(name string, _ bool) bool {
		top, _, _ := strings.Cut(name, "/")
		return !strings.Contains(top, ".") || slices.ContainsFunc(own, func(module string) bool { return strings.HasPrefix(name+"/", module+"/") })
	})
	if len(imports) == 0 {
		return nil, nil
	}
	fmt.Fprintf(sum, "%q", slices.Sorted(maps.Keys(imports)))

	recipe := Go(info)
	recipe.Doing, recipe.KeepTimes = "compiling the dependencies", true
	recipe.Env = append(recipe.Env, fmt.Sprintf("DEPENDENCIES=%x", sum.Sum(nil)))
	recipe.Files, recipe.Inputs = map[string][]byte{}, layer.Tar(guestlink.BundleDir, open())
	return recipe, nil
}
