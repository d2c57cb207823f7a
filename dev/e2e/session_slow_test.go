//go:build slow

package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

// Each of these counts its turns in memory, and in a file under /state that it reads as it starts.
// Given "draw", it answers with a value from each of its generators.
var counters = map[string]struct {
	manifest string
	files    harness.Files
	// forgets means that it is a script, whose memory begins anew in each turn.
	forgets bool
}{
	"python": {manifest: "runtime: python\nentrypoint: agent.py:handler", files: harness.Files{
		"requirements.txt": "numpy\ncryptography",
		"agent.py": `
from pathlib import Path
import numpy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
FILE = Path("/state/deep/count")
memory, disk, made = 0, int(FILE.read_text()) if FILE.exists() else 0, []
async def handler(input, ctx):
    global memory, disk
    made.append(numpy.random.default_rng())
    drawn = {
        "legacy": numpy.random.random(), "first": made[0].random(), "last turn's": made[len(made) - 2].random(),
        "cryptography": Ed25519PrivateKey.generate().private_bytes_raw().hex(),
    }
    memory, disk = memory + 1, disk + 1
    FILE.parent.mkdir(exist_ok=True), FILE.write_text(str(disk))
    return drawn if input == "draw" else f"{memory} {disk} {ctx.session}"`,
	}},
	"python-script": {manifest: "runtime: python\nentrypoint: agent.py", forgets: true, files: harness.Files{"agent.py": `
import json, os, random, sys
random.turns = getattr(random, "turns", 0) + 1
with open("/state/count", "a") as file:
    file.write("x")
counts = f"{random.turns} {os.path.getsize('/state/count')} {os.environ.get('SOUK_SESSION')}"
with open("/run/out/result.json", "x") as out:
    json.dump({"random": random.random()} if json.load(sys.stdin) == "draw" else counts, out)`}},
	"node": {manifest: "runtime: node\nentrypoint: agent.mjs:handler", files: harness.Files{
		"package.json": `{"dependencies": {"nanoid": "5.1.5"}}`,
		"agent.mjs": `
import { spawn } from "node:child_process";
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { promisify } from "node:util";
import { nanoid } from "nanoid";
let memory = 0, disk = fs.existsSync("/state/count") ? Number(fs.readFileSync("/state/count", "utf8")) : 0, child;
export async function handler(input, ctx) {
  const drawn = {
    math: Math.random(), uuid: crypto.randomUUID(), bytes: crypto.randomBytes(8).toString("hex"), nanoid: nanoid(),
    pool: (await promisify(crypto.randomBytes)(8)).toString("hex"),
  };
  child ??= spawn("cat");
  child.stdin.write(String(++memory));
  const [echoed] = await once(child.stdout, "data");
  disk++;
  setTimeout(() => fs.writeFileSync("/state/count", String(disk)), 50);
  return input === "draw" ? drawn : echoed + " " + disk + " " + ctx.session;
}`,
	}},
	"go": {manifest: "runtime: go\nentrypoint: .", files: harness.Files{
		"go.mod": "module counter\n\ngo 1.24\n",
		"main.go": `package main

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"

	"github.com/soukhq/souk/sdk/go/agent"
)

func main() {
	memory := 0
	disk, _ := os.ReadFile("/state/count")
	agent.Serve(func(_ context.Context, run *agent.Run, input any) (any, error) {
		drawn := map[string]any{"crypto": rand.Text(), "math": mathrand.Int()}
		if input == "draw" {
			return drawn, nil
		}
		memory, disk = memory+1, append(disk, 'x')
		return fmt.Sprint(memory, len(disk), " "+run.Session), os.WriteFile("/state/count", disk, 0o600)
	})
}`,
	}},
	"server": {manifest: "runtime: python\nentrypoint: server.py\nserve: {}", files: harness.Files{"server.py": `
import http.server, json, os, random, ssl
memory, disk = 0, os.path.getsize("/state/count") if os.path.exists("/state/count") else 0
class Agent(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        global memory, disk
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        drawn = {"random": random.random(), "tls": ssl.RAND_bytes(8).hex()}
        memory, disk = memory + 1, disk + 1
        with open("/state/count", "w") as file:
            file.write("x" * disk)
        self.send_response(200), self.send_header("Content-Type", "application/json"), self.end_headers()
        self.wfile.write(json.dumps(drawn if sent == "draw" else f"{memory} {disk} {self.headers['Souk-Session']}").encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Agent).serve_forever()`}},
}

func TestSessionsInEveryRuntime(t *testing.T) {
	for name, counter := range counters {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			deploy := func(version string) {
				files := maps.Clone(counter.files)
				files["souk.yaml"] = fmt.Sprintf("name: %s\nversion: %s\nlimits: {memory: 256MiB, disk: 256MiB, timeout: 5m}\n%s\n", name, version, counter.manifest)
				harness.Deploy(t, s.Client, files)
			}
			expect := func(memory, disk int) *souk.Run {
				t.Helper()
				if counter.forgets {
					memory = 1
				}
				// Each input is shorter than the last.
				run := takeTurn(t, s, name, "s", strings.Repeat("long", 20-disk))
				if got, want := harness.Result[string](t, run), fmt.Sprint(memory, disk, " s"); got != want {
					t.Fatalf("got %q, want %q", got, want)
				}
				t.Log(run.Phases)
				return run
			}
			deploy("1.0.0")
			for n := range 3 {
				if notes := expect(n+1, n+1).Notes; len(notes) > 0 {
					t.Errorf("the notes are %q", notes)
				}
			}
			if _, err := s.ForkSession(t.Context(), name, "s", "dice"); err != nil {
				t.Fatal(err)
			}
			expectForksDiffer(t, s, name, "dice", "draw")

			deploy("1.0.1")
			expect(4, 4)
			if _, err := s.Revoke(t.Context(), souk.RevokeRequest{Listing: "dev/" + name + "@1.0.0"}); err != nil {
				t.Fatal(err)
			}
			if moved := expect(1, 5); moved.ListingVersion != "1.0.1" || !strings.Contains(fmt.Sprint(moved.Notes), "/state") {
				t.Errorf("got %+v", moved)
			}
			expect(2, 6)
		})
	}
}
