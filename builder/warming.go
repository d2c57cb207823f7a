package builder

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/soukhq/souk/guest/proto"
	"github.com/soukhq/souk/internal/image/layer"
	"github.com/soukhq/souk/internal/machine/guestlink"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/manifests"
)

const (
	// warmingVariable gives a runtime its plan. One from before there were plans ignores it.
	warmingVariable = "SOUK_WARMING"
	// warmingBegins is what a runtime prints once the agent is loaded, if it then does anything that could fail.
	warmingBegins = "souk: warming libraries"

	// lateVariable names the file, among a self-test's artifacts, in which its runtime lists what it imports.
	lateVariable, lateFile = "SOUK_LATE_IMPORTS", ".souk-late-imports"
	// Fewer late modules than this are not worth a second snapshot.
	minLateModules = 20

	// These bound a plan, which must fit in a frame with the rest of the environment.
	maxLateBytes, maxVariables = 16 << 10, 100
	// maxSourceBytes is how much of each of the bundle's files is read for a plan.
	maxSourceBytes = 1 << 20
)

// A warmingPlan is what a runtime does after it has loaded the agent, so that no run pays for a library's first use.
type warmingPlan struct {
	// Network means that the agent can reach something, so that its HTTP clients are worth exercising.
	Network bool `json:"network"`
	// APIs are those of the agent's models, whose clients are imported if they are installed.
	APIs []string `json:"apis"`
	// Late are the libraries that the self-test imported.
	Late []string `json:"late"`
	// Mentions say which of a client's ways the agent may use.
	Mentions []string `json:"mentions"`
	// Settings are all the variables that a run may set. The runtime gives up if one is read.
	Settings []string `json:"settings"`
	ClockLag float64  `json:"clock_lag"`
	Serves   bool     `json:"serves"`

	// importsEarly is false if the agent changes how modules load, which a library imported earlier would miss.
	importsEarly bool
	// setsUp means that a run may change the search path, or variables that cannot be named, before it imports a provider.
	// A self-test shows whether that comes before an import, but a scope does not.
	setsUp bool
	// loadsEnvFile and hasEnvFile come to the same, if both hold.
	loadsEnvFile, hasEnvFile bool
}

var (
	setsVariable = regexp.MustCompile(`(?:environ|process\.env)(?:\.|\[["'])(\w{1,99})(?:["']\])?\s*(?:\?\?|\|\|)?=[^=]|(?:environ\.(?:setdefault|pop)|putenv)\(\s*["'](\w{1,99})`)
	changesLoads = regexp.MustCompile(`\b(?:patch_all|monkey_patch)\(|sys\.modules\[.*\]\s*=[^=]`)
	setsUp       = regexp.MustCompile(`\bsys\.path\.insert\(|\benviron(\.update\(|\.setdefault\(\s*\w|\[\w[^\]]*\]\s*=[^=])|Object\.assign\(process\.env\b|process\.env\[\w[^\]]*\]\s*(\?\?|\|\|)?=[^=]`)
	envFile      = regexp.MustCompile(`\.env(\.\w+)?$`)
	envExample   = regexp.MustCompile(`\.(example|sample|template)$`)
	sourceFile   = regexp.MustCompile(`\.(py|[cm]?[jt]s)$`)
	lateLine     = regexp.MustCompile(`^(\d{1,5}) ([\w@./:+~%-]{1,256})\n$`)
)

// changesNodeLoads are signs of what must come before a package loads: a tracer's hooks, or a client's shims.
var changesNodeLoads = []string{"registerInstrumentations(", "NodeSDK(", "Sentry.init(", "dd-trace", "openai/shims/", "sdk/shims/"}

// planWarming returns nil for a runtime that does none.
func (b *build) planWarming(manifest *manifests.Manifest) (*warmingPlan, error) {
	interpreted := manifest.Runtime == manifests.RuntimePython || manifest.Runtime == manifests.RuntimeNode
	if !interpreted && (manifest.Serve == nil || manifest.Runtime != "") || manifest.Warm == guestlink.WarmNothing || manifest.Warm == guestlink.WarmAfresh {
		return nil, nil
	}
	plan := &warmingPlan{
		Network: len(manifest.Scopes)+len(manifest.Connections)+len(manifest.Egress.Allow) > 0,
		APIs:    b.config.Broker.APIs(manifest.Scopes), Late: []string{}, Mentions: []string{},
		Settings: append(manifest.SettingVariables(), "SOUK_SESSION", "SOUK_RUN_ID", "SOUK_TENANT"),
		ClockLag: guestlink.OpenSSLLag.Seconds(), Serves: manifest.Serve != nil, importsEarly: true,
	}
	if plan.Serves {
		plan.Mentions = append(plan.Mentions, "async")
	}
	_, _, handler := manifest.Target()
	inSnapshot := (handler != "" || plan.Serves) && cmp.Or(manifest.Warm, manifests.WarmEntrypoint) == manifests.WarmEntrypoint
	err := layer.Tar("/", b.bundle())(func(name string, _ int64, content io.Reader) error {
		plan.see(name)
		if !sourceFile.MatchString(name) || strings.Contains(name, "/tests/") || strings.HasPrefix(path.Base(name), "test_") {
			return nil
		}
		source, err := io.ReadAll(io.LimitReader(content, maxSourceBytes))
		plan.read(source, inSnapshot)
		return err
	})
	if err != nil || len(plan.Settings) > maxVariables {
		return nil, err
	}
	if !plan.importsProviders() {
		plan.APIs = []string{}
	}
	return plan, nil
}

func (p *warmingPlan) importsProviders() bool {
	return p.importsEarly && !p.setsUp && (!p.loadsEnvFile || !p.hasEnvFile)
}

// see notes the name of a file of the bundle.
func (p *warmingPlan) see(name string) {
	p.hasEnvFile = p.hasEnvFile || envFile.MatchString(name) && !envExample.MatchString(name)
}

// read notes what a file of the bundle may do in a run. If the file is in the snapshot, its lines at the margin have been done.
func (p *warmingPlan) read(source []byte, inSnapshot bool) {
	for _, word := range []string{"async", "responses"} {
		if !slices.Contains(p.Mentions, word) && bytes.Contains(bytes.ToLower(source), []byte(word)) {
			p.Mentions = append(p.Mentions, word)
		}
	}
	for line := range bytes.Lines(source) {
		if done := inSnapshot && line[0] != ' ' && line[0] != '\t' && !bytes.Contains(line, []byte("=>")); done {
			continue
		}
		// A bundle may be large, and patterns are slow.
		has := func(word string) bool { return bytes.Contains(line, []byte(word)) }
		if has("env") {
			for _, match := range setsVariable.FindAllSubmatch(line, -1) {
				if name := string(match[1]) + string(match[2]); len(p.Settings) <= maxVariables && !slices.Contains(p.Settings, name) {
					p.Settings = append(p.Settings, name)
				}
			}
		}
		if (has("patch") || has("sys.modules")) && changesLoads.Match(line) || slices.ContainsFunc(changesNodeLoads, has) {
			p.importsEarly = false
		}
		p.setsUp = p.setsUp || (has("environ") || has("process.env") || has("sys.path")) && setsUp.Match(line)
		p.loadsEnvFile = p.loadsEnvFile || has("load_dotenv(") || has("dotenv/config") || has("dotenv") && has("config(") || has("loadEnvFile(")
	}
}

// addTo gives a runtime the plan, unless it has nothing to do.
func (p *warmingPlan) addTo(env map[string]string) {
	if p != nil && (p.Network || len(p.Late) > 0) {
		encoded, _ := json.Marshal(p) // Strings always encode.
		env[warmingVariable] = string(encoded)
	}
}

// askForLateImports adds to a self-test's environment.
func (p *warmingPlan) askForLateImports(env map[string]string) {
	if p != nil && p.importsEarly && len(p.Late) == 0 {
		env[lateVariable] = path.Join(proto.ArtifactDir, lateFile)
	}
}

// lateImports reads a self-test's list. The agent may have written anything there, so the runtime checks each name again.
func lateImports(artifacts []run.File) (names []string, modules int) {
	i := slices.IndexFunc(artifacts, func(file run.File) bool { return file.Name == lateFile })
	if i < 0 {
		return nil, 0
	}
	list := artifacts[i].Data
	for line := range bytes.Lines(list[:min(len(list), maxLateBytes)]) {
		if match := lateLine.FindSubmatch(line); match != nil && !slices.Contains(names, string(match[2])) {
			count, _ := strconv.Atoi(string(match[1])) // It is digits.
			names, modules = append(names, string(match[2])), modules+count
		}
	}
	return names, modules
}

// warmLate takes a second snapshot, with the libraries that the first one's self-test imported, and tests that.
// It reports whether the second is now the draft's. Whatever goes wrong, the first is still good.
func (b *build) warmLate(ctx context.Context, first tested) bool {
	names, modules := lateImports(first.artifacts)
	if b.taken.plan == nil || !b.taken.plan.importsEarly || modules < minLateModules {
		return false
	}
	b.progress.printf("the self-test imported %d more modules, and so would every run: taking the snapshot again with %s",
		modules, strings.Join(names[:min(len(names), 20)], ", "))
	earlier, taken, plan := b.draft, b.taken, *b.taken.plan
	plan.Late = names
	b.draft = earlier.Layers()
	err := b.snapshotAs(ctx, taken.manifest, &plan)
	var second tested
	if err == nil {
		b.progress.printf("running the self-test on a fork")
		second, err = b.trial(ctx, b.info.Manifest.Selftest)
	}
	var shared []string
	if err == nil {
		shared, err = b.sharedValues(ctx, second.text)
	}
	// A hash comes again in any snapshot, and a value drawn at import only in its own.
	if i := slices.IndexFunc(shared, func(value string) bool { return !strings.Contains(first.text, value) }); i >= 0 {
		err = fmt.Errorf("two of its forks share the value %s", shared[i])
	}
	if err != nil {
		b.progress.printf("keeping the first snapshot, so each run will import those itself: %s", whyNotWarm(err))
		earlier, b.draft, b.taken = b.draft, earlier, taken
	} else {
		b.warnOfSameness(shared)
	}
	_ = earlier.Close() // It cannot fail.
	return err == nil
}

// snapshotUnwarmed takes the snapshot again after a failure that warming may have caused.
func (b *build) snapshotUnwarmed(ctx context.Context, cause error) error {
	b.progress.printf("trying again with no library warmed: %s", whyNotWarm(cause))
	warmed := b.draft
	defer warmed.Close()
	b.draft = warmed.Layers()
	return b.snapshotFrom(ctx, *b.taken.manifest, false)
}

func whyNotWarm(err error) string {
	if errors.As(err, new(sandbox.TooWarmError)) {
		return "what was loaded early would be wrong in a run"
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return cause
}

// A spotter notices a text in what is written to it.
type spotter struct {
	text, recent []byte
	seen         bool
}

func (s *spotter) Write(p []byte) (int, error) {
	if !s.seen {
		s.recent = append(s.recent[max(len(s.recent)-len(s.text), 0):], p...)
		s.seen = bytes.Contains(s.recent, s.text)
	}
	return len(p), nil
}
