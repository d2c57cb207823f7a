package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"html/template"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/soukhq/souk/internal/bundle/howto"
	"github.com/soukhq/souk/internal/plumbing/text"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	// maxShown bounds one value on a page.
	maxShown = 64 << 10
	// maxIndented is small because indenting multiplies a document's size by its depth, which an agent chooses.
	maxIndented = 8 << 10
	// tints is how many colours console.css has for listings' marks.
	tints = 6
)

var formats = template.FuncMap{
	"line":     func(s string) string { return text.Line(clip(s, 300)) },
	"clip":     func(s string) string { return clip(s, maxShown) },
	"json":     showJSON,
	"plain":    plainValue,
	"reveal":   text.Reveal,
	"isCut":    func(document json.RawMessage) bool { return len(document) > maxShown },
	"words":    func(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") },
	"sentence": sentence,
	"list":     func(items ...any) []any { return items },
	"count":    func(n any, noun string) string { return count(fmt.Sprint(n), noun) },
	"number":   humanize.Comma,
	"bytes":    showBytes,
	"mib":      func(n int) string { return showBytes(int64(n) << 20) },
	"ms":       showMS[int64],
	"ago":      ago,
	"moment":   func(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04:05 UTC") },
	"segment":  url.PathEscape,
	"tone":     tone,
	"howto":    howto.Call,
	"basename": func(listing string) string { return listing[strings.Index(listing, "/")+1:] },
	"tint":     func(listing string) uint32 { return crc32.ChecksumIEEE([]byte(listing)) % tints },
}

func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for start := limit; limit > start-utf8.UTFMax && !utf8.RuneStart(s[limit]); {
		limit--
	}
	return s[:limit] + "… (cut)"
}

func showJSON(document json.RawMessage) string {
	var indented bytes.Buffer
	if len(document) <= maxIndented && json.Indent(&indented, document, "", "  ") == nil && indented.Len() <= maxShown {
		return indented.String()
	}
	return clip(string(document), maxShown)
}

// sentence capitalises a message, unless it starts with a name.
func sentence(s string) string {
	word, _, _ := strings.Cut(s, " ")
	if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) }) {
		return s
	}
	return strings.ToUpper(s[:1]) + s[1:]
}

func count(n, noun string) string {
	if n == "1" {
		return "1 " + noun
	}
	return n + " " + noun + "s"
}

func showBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func showMS[T int64 | float64](ms T) string {
	switch n := float64(ms); {
	case n < 1000:
		return fmt.Sprintf("%.0f ms", n)
	case n < 120_000:
		return fmt.Sprintf("%.1f s", n/1000)
	case n < 7_200_000:
		return fmt.Sprintf("%.0f min", n/60_000)
	default:
		return fmt.Sprintf("%.1f h", n/3_600_000)
	}
}

func ago(t time.Time) string {
	if time.Since(t).Abs() < time.Minute {
		return "just now"
	}
	return humanize.Time(t)
}

// tone is the colour of a status's badge.
func tone(status any) string {
	switch status {
	case souk.StatusSucceeded, souk.ReviewApproved, souk.VersionCurrent, souk.InstallReady, souk.WaitApproved, souk.WaitAnswered:
		return "good"
	case souk.StatusRunning, souk.StatusQueued:
		return "live"
	case souk.ReviewPending, souk.VersionPending, souk.WaitPending:
		return "warn"
	case souk.StatusCancelled, souk.VersionSuperseded, souk.VersionPrerelease, souk.VersionRolledBack, souk.WaitExpired, souk.WaitAbandoned:
		return "plain"
	}
	return "bad"
}
