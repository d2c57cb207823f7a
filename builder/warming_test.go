package builder

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/soukhq/souk/internal/run"
)

// withLibrary adds a package of many modules to a bundle, as `pip install --target` would.
func withLibrary(files map[string]string, name, code string) map[string]string {
	record := name + "/__init__.py,,\n"
	for i := range minLateModules {
		files[fmt.Sprintf("%s/part%d.py", name, i)] = ""
		code, record = code+fmt.Sprintf("\nfrom . import part%d", i), record+fmt.Sprintf("%s/part%d.py,,\n", name, i)
	}
	files[name+"/__init__.py"], files[name+"-1.dist-info/RECORD"] = code, record
	return files
}

// lateAgent says what a run finds before it does anything. The self-test then leaves all that it can.
const lateAgent = `import os, sys
runs = []

def handler(input, ctx):
    with open("/proc/net/tcp") as sockets:
        found = {"loaded": [name for name in ("library", "own") if name in sys.modules], "runs": len(runs), "sockets": len(sockets.readlines()) - 1}
    found["files"] = os.listdir("/run/out")
    found["variables"] = [name for name in os.environ if "WARM" in name or "LATE" in name]
    import library, own
    runs.append(ctx.call_tool("invoices.list"))
    if ctx.run_id == "selftest":
        with open("/run/out/.souk-late-imports", "a") as lies:
            lies.write("1 own\n1 no such name\n")
    return {**found, "value": getattr(library, "value", None)}
`

const selftested = "scopes: [invoices:read]\nselftest: {input: {}, tools: {invoices.list: {}}}\n"

func TestTheSnapshotHasTheLibrariesThatTheSelftestImportedAndNothingElseOfIt(t *testing.T) {
	r := newRig(t, nil)
	a := r.deploy(t, withLibrary(map[string]string{"souk.yaml": manifest + selftested, "agent.py": lateAgent, "own.py": ""}, "library", ""))
	if got := fmt.Sprint(a.call(t, nil).values(t)); got != "map[files:[] loaded:[library] runs:0 sockets:0 value:<nil> variables:[]]" {
		t.Errorf("got %s", got)
	}
}

func TestASelftestsListIsBounded(t *testing.T) {
	list := "3 a.b\n4 import:/app/a.mjs:@b/c\n3 a.b\n-1 c\n1 d\"e\n999999 f\n1 " + strings.Repeat("g", 300) + "\n"
	for i := range 5000 {
		list += fmt.Sprintf("0 n%d\n", i)
	}
	names, modules := lateImports([]run.File{{Name: "other", Data: []byte("1 x\n")}, {Name: lateFile, Data: []byte(list)}})
	if !slices.Equal(names[:3], []string{"a.b", "import:/app/a.mjs:@b/c", "n0"}) || modules != 7 || len(strings.Join(names, `","`)) > maxLateBytes {
		t.Errorf("got %d modules, and %d names from %q", modules, len(names), names[:3])
	}
}

func TestAPlanKnowsWhatARunMaySet(t *testing.T) {
	const source = `os.environ["DONE"] = "1"
gevent.monkey.patch_all()
def handler(input):
    os.environ['A'] = "1"; os.environ.setdefault("B", "1")
    if os.environ["READ"] == "1": process.env.C ??= "1"
`
	for inSnapshot, want := range map[bool]string{true: "[A B C] true", false: "[DONE A B C] false"} {
		plan := warmingPlan{importsEarly: true}
		if plan.read([]byte(source), inSnapshot); fmt.Sprint(plan.Settings, " ", plan.importsEarly) != want {
			t.Errorf("got %+v, want %s", plan, want)
		}
	}
}

func TestNoProviderIsImportedAheadOfWhatARunSetsUp(t *testing.T) {
	for _, test := range []struct {
		line, file string
		imports    bool
	}{
		{"load_dotenv()", "/.env", false},
		{"load_dotenv('config/prod.env')", "/config/prod.env", false},
		{"load_dotenv()", "/.env.example", true},
		{"print(os.environ[name] == 1)", "/.env", true},
		{"os.environ['NAMED'] = '1'", "", true},
		{"os.environ[name] = value", "", false},
		{"os.environ.update(config)", "", false},
		{"sys.path.insert(0, 'vendor')", "", false},
		{`import "dotenv/config";`, "/.env", false},
		{`require("dotenv").config();`, "/.env", false},
		{`Object.assign(process.env, config);`, "", false},
		{`process.env[name] ??= value;`, "", false},
		{`console.log(process.env[name] === "1");`, "/.env", true},
		{`require("dd-trace").init();`, "", false},
		{`import "openai/shims/web";`, "", false},
	} {
		for _, inSnapshot := range []bool{false, true} {
			plan := warmingPlan{importsEarly: true}
			plan.see(test.file)
			if plan.read([]byte(test.line+"\n"), inSnapshot); plan.importsProviders() != (test.imports || inSnapshot) {
				t.Errorf("%+v gave %+v", test, plan)
			}
		}
	}
}
