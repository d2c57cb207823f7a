// Package route decides whether a request's method and path fall under a connection's rules.
package route

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}

var namedSegment = regexp.MustCompile(`^\{([A-Za-z_][A-Za-z0-9_]*)\}$`)

// Rule allows some methods on some paths.
type Rule struct {
	methods  []string
	segments []string
	// names has one entry for each segment.
	names []string
	// open is set by a final **.
	open bool
}

// Parse reads a rule such as "GET,POST /repos/*/*/issues/**". A * matches within one segment, and
// a final ** matches any number of segments, or none. A segment {name} is a * that has a name.
func Parse(text string) (Rule, error) {
	fields := strings.Fields(text)
	if len(fields) != 2 || !strings.HasPrefix(fields[1], "/") {
		return Rule{}, fmt.Errorf("%q must look like \"GET,POST /path/*\"", text)
	}
	rule := Rule{methods: strings.Split(fields[0], ",")}
	for _, method := range rule.methods {
		if !slices.Contains(methods, method) {
			return Rule{}, fmt.Errorf("%q: %q is not one of %s", text, method, strings.Join(methods, ", "))
		}
	}
	pattern, open := strings.CutSuffix(fields[1], "/**")
	rule.segments, rule.open = split(pattern), open
	rule.names = make([]string, len(rule.segments))
	for i, segment := range rule.segments {
		if named := namedSegment.FindStringSubmatch(segment); named != nil {
			rule.segments[i], rule.names[i] = "*", named[1]
		} else if _, err := path.Match(segment, ""); err != nil || segment == "" || strings.Contains(segment, "**") {
			return Rule{}, fmt.Errorf("%q: the segment %q is malformed; ** may only end a rule", text, segment)
		}
	}
	return rule, nil
}

// Allows reports whether the rule covers every reading of a request.
func (r Rule) Allows(method string, p Path) bool {
	return slices.Contains(r.methods, method) && r.matches(p.narrow, strings.Clone) && r.matches(p.wide, strings.Clone)
}

// Describes reports whether the rule covers any reading of a request, in any case, and adds its named segments
// to values. Segments of one name are joined, so that /repos/{repo}/{repo} gives "acme/app".
func (r Rule) Describes(method string, p Path, values url.Values) (describes bool) {
	for _, segments := range [][]string{p.narrow, p.wide} {
		if !slices.Contains(r.methods, method) || !r.matches(segments, strings.ToLower) {
			continue
		}
		describes = true
		joined := map[string]string{}
		for i, name := range r.names {
			joined[name] = path.Join(joined[name], segments[i])
		}
		for name, value := range joined {
			if name != "" && !slices.Contains(values[name], value) {
				values.Add(name, value)
			}
		}
	}
	return describes
}

func (r Rule) matches(segments []string, fold func(string) string) bool {
	if len(segments) < len(r.segments) || len(segments) > len(r.segments) && !r.open {
		return false
	}
	for i, pattern := range r.segments {
		if ok, _ := path.Match(fold(pattern), fold(segments[i])); !ok && pattern != "*" {
			return false
		}
	}
	return true
}

// Path is a request's path, in both of the ways that servers read one.
type Path struct {
	// narrow is split before decoding, and wide after: they differ over %2F.
	narrow, wide []string
}

// ParsePath reads an escaped path. It refuses any that a server might resolve to somewhere else,
// since no cleaning of ours is sure to agree with the server's.
func ParsePath(escaped string) (Path, error) {
	if !strings.HasPrefix(escaped, "/") {
		return Path{}, errors.New("the path must begin with /")
	}
	var p Path
	for _, segment := range split(escaped) {
		decoded, err := url.PathUnescape(segment)
		if err != nil || !utf8.ValidString(decoded) {
			return Path{}, errors.New("the path is not valid percent-encoded UTF-8")
		}
		p.narrow = append(p.narrow, decoded)
		p.wide = append(p.wide, strings.Split(norm.NFKC.String(decoded), "/")...)
	}
	for _, segment := range p.wide {
		if strings.Trim(segment, ". ") == "" {
			return Path{}, errors.New("the path has an empty or dot segment")
		}
		if strings.ContainsAny(segment, `\;?#%`) || strings.ContainsFunc(segment, unicode.IsControl) {
			return Path{}, errors.New(`the path has a control character or one of \ ; ? # %`)
		}
	}
	return p, nil
}

// split ignores one final slash.
func split(p string) []string {
	return strings.Split(strings.TrimSuffix(p, "/"), "/")[1:]
}

// Repeats reports whether the rule has the other's path, and no method that the other lacks.
func (r Rule) Repeats(other Rule) bool {
	return slices.Equal(r.segments, other.segments) && r.open == other.open &&
		!slices.ContainsFunc(r.methods, func(method string) bool { return !slices.Contains(other.methods, method) })
}

// OnlyGets reports whether the rule has no method but GET and HEAD.
func (r Rule) OnlyGets() bool {
	return !slices.ContainsFunc(r.methods, func(method string) bool { return method != "GET" && method != "HEAD" })
}
