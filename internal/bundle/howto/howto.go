// Package howto writes the commands and programs that call a listing. Its schema is a stranger's, and people
// paste these into shells, so whatever comes from that is quoted, and is printable ASCII.
package howto

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"

	"github.com/soukhq/souk/internal/plumbing/text"
)

// Snippet is one way to call a listing.
type Snippet struct{ Name, Code string }

var (
	unprintable = regexp.MustCompile(`[^ -~]`)
	token       = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|true|false|null|[:,]`)
	pythonWords = map[string]string{"true": "True", "false": "False", "null": "None"}
)

// Call returns the ways to call "publisher/name", with an input of the shape that its schema, if any, asks for.
// All find the gateway and the key in SOUK_URL and SOUK_TOKEN.
func Call(listing string, inputSchema []byte) []Snippet {
	line, _ := text.JSONLine(example(inputSchema)) // It was decoded from JSON.
	input := spell(strings.TrimSpace(string(line)), nil, func(r rune) (escaped string) {
		for _, unit := range utf16.Encode([]rune{r}) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
	python := spell(strings.TrimSpace(string(line)), pythonWords, func(r rune) string { return fmt.Sprintf(`\U%08x`, r) })
	return []Snippet{
		{"CLI", fmt.Sprintf("souk invoke %s --input %s", listing, quote(input))},
		{"curl", fmt.Sprintf("curl \"$SOUK_URL/v1/listings/%s/invoke\" \\\n  -H \"Authorization: Bearer $SOUK_TOKEN\" \\\n  -H 'Content-Type: application/json' \\\n  -d %s",
			listing, quote(`{"input": `+input+`}`))},
		{"Python", fmt.Sprintf("from souk import Souk\n\nprint(Souk().call(%q, %s))", listing, python)},
		{"TypeScript", fmt.Sprintf("import { Souk } from \"@soukhq/souk\";\n\nconsole.log(await new Souk().call(%q, %s));", listing, input)},
	}
}

// spell writes compact JSON with spaces, in a language's own words and escapes.
func spell(compact string, words map[string]string, escape func(rune) string) string {
	return token.ReplaceAllStringFunc(compact, func(t string) string {
		if word, ok := words[t]; ok {
			return word
		}
		if t == ":" || t == "," {
			return t + " "
		}
		return unprintable.ReplaceAllStringFunc(t, func(s string) string { return escape([]rune(s)[0]) })
	})
}

// quote makes one word of JSON. Its own escapes stand in for what would end the quotes, in any shell.
func quote(json string) string {
	return "'" + strings.NewReplacer(`'`, `\u0027`, `\\`, `\u005c`).Replace(json) + "'"
}
