package runtimes

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soukhq/souk/guest/guesttest"
)

// Each server answers with what a run must have for itself, after doing START as it starts.
const pythonServer = `
import datetime, http.server, json, os, random, subprocess, uuid
START
class Agent(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/ping" else 404), self.end_headers()
        self.wfile.write(str(uuid.uuid4()).encode())
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200), self.end_headers()
        self.wfile.write(json.dumps({
            "sent": sent, "random": random.random(), "pid": os.getpid(), "mode": os.environ["MODE"], "token": os.environ["SOUK_RUN_TOKEN"],
            "run": self.headers["Souk-Run-Id"], "session": self.headers["Souk-Session"],
        }).encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Agent)
print("listening")
server.serve_forever()`

const nodeServer = `
const http = require("node:http"), { text } = require("node:stream/consumers");
START
http.createServer(async (request, response) => {
  if (request.method === "GET") return response.end(new Date().toISOString());
  response.end(JSON.stringify({
    sent: JSON.parse(await text(request)), random: Math.random(), pid: process.pid, mode: process.env.MODE, token: process.env.SOUK_RUN_TOKEN,
    run: request.headers["souk-run-id"], session: request.headers["souk-session"],
  }));
}).listen(process.env.PORT, "127.0.0.1", () => console.log("listening"));`

func servers(start string) guesttest.Files {
	return guesttest.Files{
		"server.py": strings.Replace(pythonServer, "START", start, 1), "server.js": strings.Replace(nodeServer, "START", start, 1),
	}
}

const (
	inPython = "runtime: python\nentrypoint: server.py\n"
	inNode   = "runtime: node\nentrypoint: server.js\n"
	withMode = "settings: {mode: {env: MODE}}\n"
	pinged   = "serve: {ready: /ping}\n"
)

type answer struct {
	Sent, Mode, Token, Run, Session string
	Random                          float64
	PID                             int
}

func (f *front) ask(seed string) (a answer) {
	f.t.Helper()
	got := f.turn(`"hello"`, seed)
	if json.Unmarshal([]byte(got.result), &a) != nil || a.Sent != "hello" || a.Mode != "dryrun" || a.Token != a.Run || a.Session != "chat-1" {
		f.t.Fatalf("got %+v\n%s", got, f.log())
	}
	return a
}

// expectWarm checks that a server listens before its first task, and that its generator follows each task's seed and nothing else.
func (f *front) expectWarm() {
	f.t.Helper()
	if f.warm != "" {
		f.t.Fatalf("it fell back to %q\n%s", f.warm, f.log())
	}
	first, second, third := f.ask("a"), f.ask("b"), f.ask("b")
	if first.Random == second.Random || second.Random != third.Random || first.PID != third.PID {
		f.t.Errorf("got %+v, %+v and %+v", first, second, third)
	}
}

func TestAServerListensBeforeTheSnapshotAndIsRenewedForEachTask(t *testing.T) {
	for _, yaml := range []string{
		inPython + withMode + pinged, inNode + withMode + pinged,
		"image: any\nentrypoint: python3 BUNDLE/server.py\nserve: {}\n" + withMode,
		"image: any\nentrypoint: sh BUNDLE/start.sh\nserve: {}\n",
	} {
		t.Run(yaml, func(t *testing.T) {
			t.Parallel()
			files := servers("")
			files["start.sh"] = "node ${0%/*}/server.js\necho stopped"
			f := build(t, yaml, files)
			if !strings.Contains(f.log(), "listening") {
				t.Errorf("it has not started: %s", f.log())
			}
			f.expectWarm()
		})
	}
}

func TestAServerThatGetsARunsValueAsItStartsIsStartedInTheRun(t *testing.T) {
	for _, c := range []struct{ yaml, start, warm, cause string }{
		{inPython, "TODAY = datetime.date.today()", "dependencies", "server.py:3 reads the clock"},
		{inPython, "KEY = uuid.uuid4()", "dependencies", "server.py:3 draws a random value"},
		{inPython, "KEY = random.random()", "dependencies", "draws a random value"},
		{inPython + withMode, `assert os.environ["MODE"] == "dryrun"`, "dependencies", "server.py:3 reads the setting MODE"},
		{inPython, `helper = subprocess.Popen(["sleep", "999"])`, "afresh", "generators of sleep cannot be renewed"},
		{inNode, "const today = new Date();", "dependencies", "server.js:3 reads the clock"},
		{inNode + withMode, `if (process.env.MODE !== "dryrun") process.exit(3);`, "dependencies", "server.js:3 reads the setting MODE"},
		{"image: any\nentrypoint: python3 BUNDLE/server.py\n", "KEY = uuid.uuid4()", "dependencies", "draws a random value"},
		{"image: any\nentrypoint: env python3 BUNDLE/server.py\n" + withMode, "", "afresh", "env may read a setting"},
	} {
		t.Run(c.yaml+c.start, func(t *testing.T) {
			t.Parallel()
			f := build(t, c.yaml+pinged, servers(c.start))
			before := f.log()
			first, second := f.ask(""), f.ask("")
			if f.warm != c.warm || !strings.Contains(before, c.cause) || !strings.Contains(f.log()[len(before):], "listening") || first.PID != second.PID {
				t.Errorf("it fell back to %q\n%s", f.warm, f.log())
			}
		})
	}
}

// mirror replies as its input says. Before each part but the first, it waits for a file of the part's number.
const mirror = `
import json, os, time
def app(environ, start_response):
    order = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    if "exit" in order:
        os._exit(order["exit"])
    start_response(order.get("status", "200 OK"), list(order["headers"].items()))
    for at, part in enumerate(order["parts"]):
        while at and "gate" in order and not os.path.exists(order["gate"]):
            time.sleep(0.01)
        yield part.encode("latin-1") * order.get("times", 1)`

func TestReplies(t *testing.T) {
	const sse = `"headers": {"Content-Type": "text/event-stream"}, `
	var f *front
	for _, c := range []struct {
		order string
		want  reply
	}{
		{`"headers": {"Content-Type": "application/json"}, "parts": ["[1, ", "2]"]`, reply{result: "[1, 2]"}},
		{`"headers": {"Content-Type": "text/plain"}, "parts": ["<42>\n"]`, reply{result: `"<42>\n"`}},
		{`"headers": {"Content-Type": "text/plain"}, "parts": ["42"]`, reply{result: `"42"`}},
		{`"status": "204 No Content", "headers": {}, "parts": []`, reply{}},
		{
			sse + `"parts": [": hello\n\ndata: {\"a\": 1}\r\n\r\nid: 7\nevent: token\ndata:two\ndata: lines\n\n", "data: 3\n\ndata: [DONE]\n\n"]`,
			reply{result: "3", events: []string{`{"a": 1}`, `{"event":"token","data":"two\nlines"}`, "3"}},
		},
		{`"headers": {"Content-Type": "application/x-ndjson"}, "parts": ["1\n\n2"]`, reply{result: "2", events: []string{"1", "2"}}},
		{sse + `"parts": ["event: error\ndata: no\n\n"]`, reply{failure: "reports an error: no", events: []string{`{"event":"error","data":"no"}`}}},
		{sse + `"parts": ["data: a\n"], "times": 600000`, reply{failure: "an event has more than"}},
		{`"status": "422 Unfit", "headers": {}, "parts": ["no prompt"]`, reply{failure: "POST /: the server answered 422 Unfit: no prompt"}},
		{`"status": "307 Moved", "headers": {"Location": "/a/"}, "parts": []`, reply{failure: "/a/ as serve.path"}},
		{`"headers": {"Content-Type": "image/png"}, "parts": ["\u0089PNG"]`, reply{failure: "neither JSON nor UTF-8"}},
		{`"headers": {"Content-Length": "9"}, "parts": ["half"]`, reply{failure: "broke off"}},
		{`"headers": {}, "parts": ["ab"], "times": 600000`, reply{failure: "more than 1048576 bytes"}},
		{`"exit": 7`, reply{failure: "exit code 7"}},
	} {
		if f == nil {
			f = build(t, "runtime: python\nentrypoint: main.py:app\nserve: {}\n", guesttest.Files{"main.py": mirror})
		}
		got := f.turn("{"+c.order+"}", "")
		if got.result != c.want.result || !slices.Equal(got.events, c.want.events) || !strings.Contains(got.failure, c.want.failure) || c.want.failure == "" && got.failure != "" {
			t.Errorf("%s:\n got %.300v\nwant %+v\n%s", c.order, got, c.want, f.log())
		}
		if got.failure != "" {
			f = nil
		}
	}
}

func TestAnEventIsEmittedBeforeTheNextIsWritten(t *testing.T) {
	f, gate := build(t, "runtime: python\nentrypoint: main:app\nserve: {}\n", guesttest.Files{"main.py": mirror}), filepath.Join(t.TempDir(), "gate")
	f.onEvent = func() { must(t, os.WriteFile(gate, nil, 0o600)) }
	if got := f.turn(`{"headers": {"Content-Type": "text/event-stream"}, "parts": ["data: 1\n\n", "data: 2\n\n"], "gate": "`+gate+`"}`, ""); len(got.events) != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestARunWaitsForACallThatFollowsItsReply(t *testing.T) {
	var calls atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		time.Sleep(300 * time.Millisecond) // Longer than a run takes to end.
		calls.Add(1)
	}))
	defer upstream.Close()
	f := build(t, "runtime: node\nentrypoint: app.js:default\nserve: {}\n", guesttest.Files{"app.js": `module.exports = async (request, response) => {
  response.end("accepted");
  await fetch(process.env.UPSTREAM);
  require("node:http").get(process.env.UPSTREAM);
};`}, "UPSTREAM="+upstream.URL)
	if got := f.turn("{}", ""); got.result != `"accepted"` || calls.Load() != 2 {
		t.Errorf("got %+v after %d calls\n%s", got, calls.Load(), f.log())
	}
}

func TestABuildSaysWhyAServerIsNeverReady(t *testing.T) {
	for _, c := range []struct{ serve, start, cause string }{
		{"{}", "raise SystemExit", "exited before it listened"},
		{"{}", `os.environ["PORT"] = "0"`, "and serve.port in souk.yaml is"},
		{"{ready: /health}", "", "answers GET /health with 404"},
	} {
		t.Run(c.cause, func(t *testing.T) {
			t.Parallel()
			if f := build(t, inPython+"serve: "+c.serve, servers(c.start)); !strings.Contains(f.failure, c.cause) {
				t.Errorf("got %q\n%s", f.failure, f.log())
			}
		})
	}
}
