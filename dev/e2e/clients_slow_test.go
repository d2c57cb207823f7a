//go:build slow

package e2e

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/internal/bundle"
	souk "github.com/soukhq/souk/sdk/go"
)

func TestVendorsClientsWorkAndNeverSeeTheCredential(t *testing.T) {
	const echo = `"` + scrubbedEcho + `"`
	record := runWithCanary(t, func(s *harness.Souk) { deployVendored(t, s, "testdata/clients") }, [][2]string{
		{"tool", echoedInvoices},
		{"mcp_tools", `[["invoices.list","test.searched"],` + echoedInvoices + `]`},
		{"openai_chat", `[` + echo + `,` + echo + `]`},
		{"openai_responses", echo},
		{"openai_embeddings", `[1.0,0.0]`},
		{"openai_web_search", `"feature_not_allowed"`},
		{"anthropic_messages", `[` + echo + `,` + echo + `]`},
		{"github_repo", echo},
		{"github_pages", `[["app","REDACTED"],["site",""]]`},
		{"github_write", `[403,"scope_not_declared"]`},
		{"slack", echo},
		{"stripe_customer", echo},
	})
	wantVendorCalls(t, record,
		"allow 200 invoices.list",
		"allow 200 openai POST /openai/v1/chat/completions",
		"deny 403 openai POST /openai/v1/responses feature_not_allowed",
		"allow 200 anthropic POST /anthropic/v1/messages",
		"allow 200 github GET /repos/acme/app",
		"deny 403 github POST /repos/acme/app/issues scope_not_declared",
		"allow 200 slack POST /api/chat.postMessage",
		"allow 200 stripe GET /v1/customers/cus_1",
	)
}

// deployVendored publishes a listing with its SDKs already compiled, by the host, if it has the guest's
// Python. Compiling them would take an emulated build VM many minutes.
func deployVendored(t *testing.T, s *harness.Souk, listing string) {
	t.Helper()
	folder := harness.Load(t, testdata, listing).Folder(t)
	if python, err := exec.LookPath("/usr/bin/python3.11"); err == nil {
		vendor := exec.CommandContext(t.Context(), "sh", "-ec", `
			"$0" -m venv "$1"
			"$1/bin/pip" install --quiet --no-compile --only-binary :all: --target . --requirement requirements.txt
			rm -r requirements.txt bin
			"$0" -m compileall -q -j0 -b -d /app .
			find . -name '*.py' ! -path ./agent.py -delete -o -path ./agent.pyc -delete`, python, t.TempDir())
		vendor.Dir = folder
		if output, err := vendor.CombinedOutput(); err != nil {
			t.Fatalf("install the SDKs on the host: %v\n%s", err, output)
		}
	}
	var packed bytes.Buffer
	if _, err := bundle.Pack(&packed, folder); err != nil {
		t.Fatal(err)
	}
	build, err := s.Deploy(t.Context(), bytes.NewReader(packed.Bytes()), int64(packed.Len()), &souk.DeployOptions{
		OnEvent: func(event souk.BuildEvent) {
			if t.Log(event.Message); strings.Contains(event.Message, "import everything") {
				t.Error("the SDKs in the bundle were left out of the snapshot")
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("the build's phases: %v", build.Phases)
}
