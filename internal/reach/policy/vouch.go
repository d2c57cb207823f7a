package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// vouchers say what a tenant has vouched for.
type vouchers struct {
	listed map[string]bool
	// text is the input's keys and values, parted by a character that no value may hold.
	text string
}

func newVouchers(input []byte, list []string) *vouchers {
	v := &vouchers{listed: map[string]bool{}}
	for _, value := range list {
		v.listed[value] = true
	}
	var text strings.Builder
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token.(type) {
		case string, json.Number:
			fmt.Fprint(&text, token, "\x00")
		}
	}
	v.text = text.String()
	return v
}

// site is a link or a mail address: its scheme or mailbox, its host, and the rest.
var site = regexp.MustCompile(`^((?i:https?://)|[^@/\s]+@)?([A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+)(/.*)?$`)

// covers is exact, but for what makes no difference to any server: a host's case, and a web link's scheme and final slash.
func (v *vouchers) covers(value string) bool {
	if v.has(value) {
		return true
	}
	parts := site.FindStringSubmatch(value)
	if parts == nil || !isHost(parts[2]) {
		return false
	}
	name := strings.ToLower(parts[2])
	if strings.HasSuffix(parts[1], "@") {
		return v.has(parts[1] + name + parts[3])
	}
	link := strings.TrimSuffix(name+parts[3], "/")
	return slices.ContainsFunc([]string{"", "https://", "http://"}, func(scheme string) bool {
		return v.has(scheme+link) || v.has(scheme+link+"/")
	})
}

func (v *vouchers) has(value string) bool {
	if v.listed[value] {
		return true
	}
	if value == "" || strings.ContainsRune(value, 0) {
		return false
	}
	for from := 0; ; from++ {
		found := strings.Index(v.text[from:], value)
		if found < 0 {
			return false
		}
		if from += found; wordBegins(v.text[:from]) && wordEnds(v.text[from+len(value):]) && !partOfNumber(v.text, from, from+len(value)) {
			return true
		}
	}
}

// parts reports whether a character is never part of an address, a link's host or an id.
func parts(r rune) bool {
	return r == 0 || unicode.IsSpace(r) || strings.ContainsRune(`,;<>"()[]{}|“”«»，、；：（）「」`+"`", r)
}

func wordBegins(before string) bool {
	before = strings.TrimRight(before, `'‘*#@`)
	last, size := utf8.DecodeLastRuneInString(before)
	if last == ':' { // as in "to:bob", but not "10:30"
		label, _ := utf8.DecodeLastRuneInString(before[:len(before)-size])
		return unicode.IsLetter(label) && wordBegins(strings.TrimRightFunc(before[:len(before)-size], unicode.IsLetter))
	}
	return before == "" || parts(last)
}

func wordEnds(after string) bool {
	next, _ := utf8.DecodeRuneInString(strings.TrimLeft(after, `.:!?'’*。`))
	return parts(next) || strings.HasPrefix(after, "'s ") || strings.HasPrefix(after, "’s ")
}

const month = `(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)`

var (
	day         = regexp.MustCompile(`^[0-3]?[0-9]$`)
	monthBefore = regexp.MustCompile(`(?i)\b` + month + `\.? $`)
	monthAfter  = regexp.MustCompile(`^ (?:of )?` + month + `\b`)
)

// partOfNumber keeps "1,500" from vouching for 1 and for 500, and "June 13" for whatever has the id 13.
func partOfNumber(text string, start, end int) bool {
	const near = 16
	if day.MatchString(text[start:end]) &&
		(monthBefore.MatchString(text[max(start-near, 0):start]) || monthAfter.MatchString(text[end:min(end+near, len(text))])) {
		return true
	}
	grouped := func(comma int) bool {
		digit := func(i int) bool { return i >= 0 && i < len(text) && '0' <= text[i] && text[i] <= '9' }
		return digit(comma-1) && text[comma] == ',' && digit(comma+1) && digit(comma+2) && digit(comma+3) && !digit(comma+4)
	}
	return grouped(start-1) || grouped(end)
}
