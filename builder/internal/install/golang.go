package install

import (
	_ "embed"
	"io/fs"
	"path"
	"strings"

	"github.com/soukhq/souk/guest/golang"
	"github.com/soukhq/souk/guest/tools"
	"github.com/soukhq/souk/internal/bundle"
	"github.com/soukhq/souk/internal/image/baseimage"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/reach/egress"
	souk "github.com/soukhq/souk/sdk/go"
)

const sdkFolder = "sdk"

//go:embed golang.sh
var goScript string

// Go compiles the bundle's main package.
func Go(info *bundle.Info) *Recipe {
	folder := info.Manifest.Entrypoint
	if file, _, _ := info.Manifest.Target(); file != "" {
		folder = path.Dir(file)
	}
	proxy, files := baseimage.HostGoProxy(), sdkFiles()
	if info.Manifest.Serve != nil {
		files["member.go"] = golang.Member
	}
	return &Recipe{
		Doing: "compiling " + info.Manifest.Entrypoint, Script: golang.Flags + goScript, Registries: []string{proxy},
		Compiler: &golang.Toolchain, Tools: files,
		Env: []string{
			"GOPROXY=" + egress.GuestURL(proxy), "MAIN=./" + folder, "SDK=" + path.Join(guestlink.RuntimeDir, sdkFolder),
			"PROGRAM=" + golang.Program, "PARKS=" + tools.ParksSuffix,
		},
	}
}

func sdkFiles() map[string][]byte {
	files := map[string][]byte{}
	// Embedded files can always be read.
	_ = fs.WalkDir(souk.Source(), ".", func(name string, entry fs.DirEntry, _ error) error {
		if !entry.IsDir() && !strings.HasSuffix(name, "_test.go") {
			files[path.Join(sdkFolder, name)], _ = fs.ReadFile(souk.Source(), name)
		}
		return nil
	})
	return files
}
