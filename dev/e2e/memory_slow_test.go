//go:build slow

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
	"github.com/soukhq/souk/internal/bundle/runfile"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

var invokesAtOnce = flag.Int("invokes", 50, "how many full-size invokes TestMemoryIsBounded sends at once")

// TestMemoryIsBounded measures the peak resident memory of `souk up`, started afresh for each case. Its VMs are other processes.
func TestMemoryIsBounded(t *testing.T) {
	testenv.NotOnKVMHost(t, "moves gigabytes to measure the server alone")
	const limitMiB, tenants = 512, 10
	s, ctx := harness.Up(t, "invoker: {slots: 4}\n"), harness.LongContext(t)
	harness.Deploy(t, s.Client, harness.Files{
		"souk.yaml": "name: digest\nversion: 1.0.0\nruntime: python\nentrypoint: agent.py:handler\nlimits: {timeout: 10m}\nselftest: {input: ''}\n",
		"agent.py": `import hashlib, pathlib

def handler(input, ctx):
    files = b"".join(path.read_bytes() for path in pathlib.Path("/run/in").glob("*"))
    return f"{len(input)} {hashlib.sha256(files).hexdigest()}"
`,
	})
	_, _ = s.Approve(ctx, "dev/digest@1.0.0", "") // unless it needs no review
	var tokens []string
	for i := range tenants {
		name := fmt.Sprint("tenant-", i)
		must(s.CreateAccount(ctx, name, []souk.Role{souk.RoleTenant}))
		tokens = append(tokens, must(s.CreateKey(ctx, name, nil)).Token)
		must(must(souk.NewClient(&souk.Config{URL: s.URL, Token: tokens[i]})).Install(ctx, "dev/digest", souk.InstallRequest{Version: "1.0.0"}))
	}

	data, input := make([]byte, runfile.MaxBytes), strings.Repeat("x", wire.MaxInputBytes-2)
	rand.Read(data)
	full := must(json.Marshal(souk.InvokeRequest{Input: must(json.Marshal(input)), Files: []souk.File{{Name: "data", Data: data}}}))
	digest := fmt.Sprintf("%d %x", len(input), sha256.Sum256(data))
	for _, c := range []struct {
		name, listing string
		body          []byte
		n, tenants    int
		want          string
	}{
		{"a listing that does not exist", "dev/nothing", full, 8, 1, "not_found"},
		{"four million empty files", "dev/digest", []byte(`{"files":[` + strings.Repeat("{},", 4_000_000) + `{}]}`), 1, 1, "file"},
		{"one tenant", "dev/digest", full, *invokesAtOnce, 1, digest},
		{"ten tenants", "dev/digest", full, *invokesAtOnce, tenants, digest},
	} {
		s.Stop(t)
		s.Start(t)
		harness.Invoke(t, s.Client, "digest", "")
		status := func() procfs.ProcStatus { return must(must(procfs.NewProc(s.PID())).NewStatus()) }
		// This begins the peak again.
		must(0, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", s.PID()), []byte("5"), 0))
		idle, began := status().VmRSS>>20, time.Now()
		var calls sync.WaitGroup
		for i := range c.n {
			calls.Go(func() {
				request := must(http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/v1/listings/"+c.listing+"/invoke", bytes.NewReader(c.body)))
				request.Header.Set("Authorization", "Bearer "+tokens[i%c.tenants])
				response, err := http.DefaultClient.Do(request)
				if err != nil {
					t.Errorf("%s: %v", c.name, err)
					return
				}
				defer response.Body.Close()
				if answer := must(io.ReadAll(response.Body)); !bytes.Contains(answer, []byte(c.want)) {
					t.Errorf("%s: %d %.500s", c.name, response.StatusCode, answer)
				}
			})
		}
		calls.Wait()
		peak := status().VmHWM >> 20
		t.Logf("%s, %d at once: from %d MiB to a peak of %d MiB, in %v on %d cores", c.name, c.n, idle, peak, time.Since(began).Round(time.Second), runtime.NumCPU())
		if peak > limitMiB {
			t.Errorf("%s: the peak is over %d MiB", c.name, limitMiB)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
