package toolargs

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Field is the name of an argument, folded as the most lenient upstream would.
type Field string

// NewField folds a name.
func NewField(name string) Field {
	return Field(strings.Join(segments(name), ""))
}

// find returns the path, as in a JSON pointer, of a key at any depth that an upstream might read as the
// field, unless the schema calls it data. Begun holds how much of the field the enclosing keys have
// spelt, since {"account": {"id": 1}} may be flattened.
func (f Field) find(value any, schema shape, begun []int) (path string) {
	if schema.isData() {
		return ""
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			if path := f.find(item, schema.item(i, item), begun); path != "" {
				return "/" + strconv.Itoa(i) + path
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			inner := schema.property(key, value[key])
			progress, whole := f.Advance(begun, key)
			if whole && !inner.isData() {
				return "/" + key
			}
			if path := f.find(value[key], inner, progress); path != "" {
				return "/" + key + path
			}
		}
	}
	return ""
}

// Advance reports whether a run of the key's segments completes the field, or else how much of the
// field each unfinished run has spelt.
func (f Field) Advance(begun []int, key string) (progress []int, whole bool) {
	progress = begun
	for _, segment := range segments(key) {
		var next []int
		for _, at := range slices.Concat(progress, []int{0}) {
			if string(f[at:]) == segment {
				return nil, true
			}
			if strings.HasPrefix(string(f[at:]), segment) {
				next = append(next, at+len(segment))
			}
		}
		progress = next
	}
	return progress, false
}

// segments folds a key as the most lenient upstream would, and splits it where frameworks see
// structure: filter[accountId], filter.account-id and ACCOUNT_ID__in all have a segment "accountid",
// and to_account_id has not.
func segments(key string) []string {
	for range 3 {
		if decoded, err := url.PathUnescape(key); err == nil {
			key = decoded
		}
	}
	if strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII }) {
		// Upper case first: that is how a dotless i becomes an i.
		key = cases.Fold().String(strings.ToUpper(norm.NFKD.String(key)))
	}
	key = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsLetter(r), unicode.IsDigit(r):
			return unicode.ToLower(r)
		case r == ' ', r == unicode.ReplacementChar, unicode.In(r, unicode.Pc, unicode.Pd, unicode.M, unicode.Cf):
			return -1
		}
		return ' '
	}, strings.ReplaceAll(key, "__", "."))
	return strings.Fields(key)
}
