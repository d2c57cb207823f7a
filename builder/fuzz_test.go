package builder

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/run"
)

// The names go into a publisher's terminal and the next guest's environment.
func FuzzLateImports(f *testing.F) {
	f.Add([]byte("12 openai.types\n3 @scope/pkg\n12 openai.types\n"), uint8(0))
	f.Add([]byte("99999 a\r\n-1 b\n1 \x1b[2J\n1 c d\n1 cut"), uint8(1))
	f.Add([]byte("1 #\n1 file:///app/#.js\n"), uint8(255))
	f.Fuzz(func(t *testing.T, lines []byte, copies uint8) {
		var list []byte
		for i := 0; i <= 16*int(copies) && len(list) < 4*maxLateBytes; i++ {
			list = append(list, bytes.ReplaceAll(lines, []byte("#"), []byte{'a' + byte(i%26), 'a' + byte(i/26%26), 'a' + byte(i/676)})...)
		}
		names, modules := lateImports([]run.File{{Name: "other", Data: []byte("1 other\n")}, {Name: lateFile, Data: list}})
		if modules < 0 || modules > 99_999*len(names) || len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) {
			t.Errorf("%d modules in %q", modules, names)
		}
		for _, name := range names {
			if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("\"'`\\$;,", r) }) || !bytes.Contains(list, []byte(" "+name+"\n")) {
				t.Errorf("took %q", name)
			}
		}
		env := map[string]string{}
		(&warmingPlan{Late: names}).addTo(env)
		if sent, err := json.Marshal(env); err != nil || len(sent) > proto.MaxPayload/2 {
			t.Errorf("the plan takes %d bytes of a frame: %v", len(sent), err)
		}
	})
}

// What a self-test printed is quoted in a warning, and looked for in the bundle.
func FuzzSuspects(f *testing.F) {
	f.Add(`{"id": "3f2b8c1e-9a4d-4c7b-8e21-5d6f7a8b9c0d", "nonce": 48213, "p": 0.7310585786300049}\u001b`)
	f.Add("salt='a1\x1b[2J' 0.33333333333333333 aB3dE5fG7hI9jK1lM3nO5")
	f.Fuzz(func(t *testing.T, text string) {
		found := suspects(text)
		if len(found) > maxSuspects || slices.ContainsFunc(found, func(value string) bool {
			return len(value) > maxSuspectLength || !strings.Contains(text, value) || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' && r < 0xa0 })
		}) {
			t.Errorf("found %q", found)
		}
	})
}
