//go:build slow

package e2e

import (
	"testing"

	"github.com/soukhq/souk/dev/testenv"
)

// With Go's defaults, cgo among them, everything is compiled again.
func TestGoInstallWithGosDefaults(t *testing.T) {
	testenv.NotOnKVMHost(t, "compiles Souk")
	shared(t)
	testGoInstall(t, cacheWithoutInit(t), "CGO_ENABLED=", "GOFLAGS=")
}
