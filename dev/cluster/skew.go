package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// SkewableSouk is the program that BuildSkewable leaves in its folder.
const SkewableSouk = "skewable-souk"

// skew is past a run's timeout, and within the quarter of an hour that S3 allows.
const skew = 12 * time.Minute

// BuildSkewable builds souk on a standard library whose wall clock is ahead if $SKEW is "+", and behind if it is "-".
// A process cannot be given a clock of its own, and Go's does not go through libc.
func BuildSkewable(dir string) error {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	source := filepath.Join(strings.TrimSpace(string(root)), "src", "time", "time.go")
	original, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	const reading = "sec, nsec, mono := runtimeNow()\n"
	before, after, found := bytes.Cut(original, []byte(reading))
	if !found {
		return fmt.Errorf("%s no longer has %q", source, reading)
	}
	text := slices.Concat(bytes.Replace(before, []byte("import (\n"), []byte("import (\n\"syscall\"\n"), 1), []byte(reading+"sec += skew\n"), after,
		fmt.Appendf(nil, `var skew = func() int64 { s, _ := syscall.Getenv("SKEW"); return map[string]int64{"+": %d, "-": -%[1]d}[s] }()`, int(skew.Seconds())))

	// Not a .go file, which ./... would match in the checkout's bin.
	patched, overlay := filepath.Join(dir, "time.patched"), filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{source: patched}})
	if err := errors.Join(err, os.WriteFile(patched, text, 0o600), os.WriteFile(overlay, replacements, 0o600)); err != nil {
		return err
	}
	build := exec.Command("env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-buildvcs=false", "-overlay", overlay,
		"-o", filepath.Join(dir, SkewableSouk), "github.com/soukhq/souk/cmd/souk")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
