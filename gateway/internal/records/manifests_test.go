package records

import (
	"fmt"
	"strings"
	"testing"

	"github.com/soukhq/souk/manifests"
)

func TestAKeptManifestIsTheOneThatWasRead(t *testing.T) {
	scan := func(description string) (m *manifests.Manifest, kept bool) {
		stored := fmt.Sprintf(`{"description":%q}`, description)
		check(storedManifest{&m}.Scan([]byte(stored)))
		return m, keptManifests.Contains(stored)
	}
	for _, description := range []string{"one", "one", "two", "one", strings.Repeat("x", maxKeptManifestBytes)} {
		m, kept := scan(description)
		equal(t, "description", m.Description, description)
		equal(t, "kept", kept, len(description) < maxKeptManifestBytes)
		m.Description = "changed by its reader"
	}
}
