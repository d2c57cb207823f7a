package policy

import (
	"html"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
	"golang.org/x/text/unicode/norm"
)

// A link runs from wherever a reader's software might begin one to the end of its word, so that nothing can
// be added to a vouched one. That is wider than a linkifier's match, which is why none is used.

const closers = `.,;:!?)]}'"’”*` + "`"

var (
	scheme  = regexp.MustCompile(`(?i)[a-z][a-z0-9+.-]+:[/\\]|(?:https?|mailto|javascript|sms):.|data:[a-z]*[/,;]|(?:^|[("'=])([/\\]{2}[^/\\])`)
	host    = regexp.MustCompile(`(?:[\pL\pN_-]+\.)+[\pL\pN-]+`)
	address = regexp.MustCompile(`[\pL\pN_.+'-]+@[\pL\pN.-]+(?:$|[,;"')])`)
	// labelled is Slack's <link|label>.
	labelled = regexp.MustCompile(`<([^<>|\s]+)\|`)
	escape   = regexp.MustCompile(`%[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\[[:punct:]]`)
)

func appendLinks(links []string, text string) []string {
	return appendDecodedLinks(links, text, maxNesting)
}

func appendDecodedLinks(links []string, text string, decodings int) []string {
	if strings.Contains(text, "|") {
		text = labelled.ReplaceAllString(text, "<$1 ")
	}
	for word := range strings.FieldsFuncSeq(strings.ReplaceAll(text, "](", " "), func(r rune) bool { return unicode.IsSpace(r) || r == '<' || r == '>' }) {
		word = strings.TrimRight(word, closers)
		if !strings.ContainsFunc(word, func(r rune) bool { return r > unicode.MaxASCII || strings.ContainsRune(`.:/\%&`, r) }) {
			continue
		}
		if start := linkStart(word); start >= 0 {
			links, word = append(links, word[start:]), word[:start]
		}
		if decoded := decode(word); decoded != word && decodings > 0 {
			links = appendDecodedLinks(links, decoded, decodings-1)
		}
	}
	return links
}

// linkStart returns where the first link in a word begins, or -1. A mail address is not one: nothing fetches it.
func linkStart(word string) int {
	start, searched := -1, word
	if match := scheme.FindStringSubmatchIndex(word); match != nil {
		start = max(match[0], match[2])
		searched = word[:start]
	} else if strings.Contains(word, "@") {
		searched = address.ReplaceAllStringFunc(word, func(found string) string { return strings.Repeat(" ", len(found)) })
	}
	for _, match := range host.FindAllStringIndex(searched, -1) {
		if isHost(searched[match[0]:match[1]]) {
			return match[0]
		}
	}
	return start
}

func isHost(name string) bool {
	if _, err := netip.ParseAddr(name); err == nil {
		return true
	}
	last := name[strings.LastIndex(name, ".")+1:]
	// Software ends a link at a dash, or where the script changes.
	end := strings.IndexFunc(last, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) })
	return strings.HasPrefix(strings.ToLower(name), "www.") || isTopLevel(last) || end > 0 && isTopLevel(last[:end])
}

func isTopLevel(label string) bool {
	if len(label) > 63 {
		return false
	}
	label, _ = idna.Lookup.ToASCII(label)
	_, listed := publicsuffix.PublicSuffix("example." + label)
	return listed
}

// decode undoes one layer of each way in which text can be disguised and still be shown or followed.
func decode(word string) string {
	word = escape.ReplaceAllStringFunc(html.UnescapeString(word), func(escaped string) string {
		code, err := strconv.ParseUint(strings.TrimLeft(escaped, `%\u`), 16, 16)
		switch {
		case err != nil:
			return escaped[1:]
		case escaped[0] == '%':
			return string([]byte{byte(code)})
		}
		return string(rune(code))
	})
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cf, unicode.Cc, unicode.Variation_Selector) && !unicode.IsSpace(r) {
			return -1
		}
		return r
	}, norm.NFKC.String(word))
}
