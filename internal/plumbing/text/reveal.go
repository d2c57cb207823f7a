package text

import (
	"fmt"
	"strings"
	"unicode"
)

// Reveal is for text that a person is to approve. It writes as <U+200B> each character that shows as nothing,
// or as a space that it is not, or that moves others. Only newlines and tabs stay as they are.
func Reveal(s string) string {
	var out strings.Builder
	for _, r := range s {
		if Hidden(r) {
			fmt.Fprintf(&out, "<%U>", r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Hidden reports whether Reveal spells r out.
func Hidden(r rune) bool {
	const brailleBlank = '\u2800'
	return r != '\n' && r != '\t' &&
		(!unicode.IsPrint(r) || r == brailleBlank || unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}
