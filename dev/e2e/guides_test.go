package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	"github.com/soukhq/souk/dev/testenv"
)

// fenced matches a guide's blocks: commands (sh), lines that they print (text), and files (a language, then a path).
var fenced = regexp.MustCompile("(?ms)^```(\\w*) ?(\\S*)\n(.*?)^```$")

// The three guides are one story, in one folder. Only their addresses are changed.
func TestTheGuidesWorkAsWritten(t *testing.T) {
	shared(t) // It checks that this host can run guests.
	harness.WithinOneMonth(t)
	testenv.Program(t, "jq")
	testenv.Program(t, "curl")
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer key-for-the-shop" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `{"status": "shipped"}`)
	}))
	defer shop.Close()
	address := testenv.FreeAddress(t)
	addresses := strings.NewReplacer("127.0.0.1:7685", address, "https://souk.example.com", "http://"+address, "https://api.shop.example", shop.URL)
	read := func(name string) string {
		guide, err := os.ReadFile(filepath.Join(checkout(t), "docs", name))
		if err != nil {
			t.Fatal(err)
		}
		return addresses.Replace(string(guide))
	}
	start, rest, _ := strings.Cut(read("operators.md"), "\n## Review\n")
	review, watch, _ := strings.Cut(rest, "\n## Watch\n")

	dir := harness.Files{"orders-api.key": "key-for-the-shop\n"}.Folder(t)
	env := slices.Concat(sameAsMake, []string{
		"PATH=" + filepath.Dir(harness.Binary(t)) + ":" + os.Getenv("PATH"), "SOUK_CACHE=" + cacheWithoutInit(t), "SOUK_CLONE=" + checkout(t), "SOUK_PROFILE=",
	})
	t.Cleanup(func() { stopUp(t, filepath.Join(dir, "data")) })
	for _, chapter := range []string{start, read("publishers.md"), review, read("customers.md"), watch} {
		script, printed := scriptOf(t, chapter)
		got := shell(t, dir, script, append(env, "XDG_CONFIG_HOME="+t.TempDir())...)
		for _, want := range printed {
			if !strings.Contains(got.Stdout, want) {
				t.Errorf("the guide shows %q, and its commands printed:\n%s%s", want, got.Stdout, got.Stderr)
			}
		}
	}
}

func scriptOf(t *testing.T, chapter string) (script string, printed []string) {
	t.Helper()
	for _, block := range fenced.FindAllStringSubmatch(chapter, -1) {
		switch language, path, body := block[1], block[2], block[3]; {
		case path != "":
			script += fmt.Sprintf("cat >%s <<'END OF FILE'\n%sEND OF FILE\n", path, body)
		case language == "sh":
			script += body
		case language == "text":
			printed = append(printed, strings.Split(strings.TrimSpace(body), "\n")...)
		default:
			t.Fatalf("nothing tests this block:\n%s", block[0])
		}
	}
	if script == "" || printed == nil {
		t.Fatalf("this chapter runs nothing, or shows nothing:\n%s", chapter)
	}
	return script, printed
}

// stopUp ends the server that a guide left in the background, whose id is in its lock.
func stopUp(t *testing.T, data string) {
	lock, _ := os.ReadFile(filepath.Join(data, "lock")) // It may never have started.
	pid, _ := strconv.Atoi(string(lock))
	server, running := findProcess(pid)
	if !running || !strings.Contains(server.read("cmdline"), "\x00up\x00--data\x00data\x00") {
		return
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		t.Error(err)
	}
	harness.Eventually(t, 2*time.Minute, func() error {
		if server.alive() {
			return fmt.Errorf("souk up (%d) is still running", pid)
		}
		return nil
	})
}
