package runs

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/soukhq/souk/gateway/internal/problem"
	souk "github.com/soukhq/souk/sdk/go"
)

var metadataKey = regexp.MustCompile(souk.MetadataKeyPattern)

// CheckMetadata refuses what a run may not carry, which is also what a URL could not search for.
func CheckMetadata(metadata map[string]string) error {
	if len(metadata) > souk.MaxMetadataKeys {
		return problem.New(souk.CodeInvalidRequest, "metadata has %d keys, and may have %d", len(metadata), souk.MaxMetadataKeys)
	}
	for key, value := range metadata {
		if !metadataKey.MatchString(key) {
			return problem.New(souk.CodeInvalidRequest, "the metadata key %.80q must be 1 to 64 letters, digits, dots, hyphens or underscores", key)
		}
		if len(value) > souk.MaxMetadataValue || strings.ContainsFunc(value, unicode.IsControl) {
			return problem.New(souk.CodeInvalidRequest, "the metadata under %s must be one line of at most %d bytes", key, souk.MaxMetadataValue)
		}
	}
	return nil
}
