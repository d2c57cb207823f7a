package scaffold

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/soukhq/souk/manifests"
)

const maxSources = 2000

// A source is a file of the project's own code. It is only ever read.
type source struct {
	file, runtime string
	// text is the file with its comments and docstrings blanked, and code has its strings blanked too.
	text, code string
	statements []statement
}

// A statement is one at the top level of a file, with its decorators and all its lines, and with its strings blanked.
type statement struct {
	code string
	// function is the name of the function or class that it defines, and parameters what is between its brackets.
	function, parameters string
}

var (
	runtimeOf = map[string]string{
		".py": manifests.RuntimePython,
		".js": manifests.RuntimeNode, ".mjs": manifests.RuntimeNode, ".cjs": manifests.RuntimeNode, ".ts": manifests.RuntimeNode, ".mts": manifests.RuntimeNode,
	}
	notOwnCode = regexp.MustCompile(`^(\..*|node_modules|tests?|__tests__|evals?|build|dist|(test_|souk_adapter\.|souk_support\.).*|.*\.(test|spec|d)\.\w+)$`)

	quoted = `"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'`
	// notCode matches a comment, which it captures, or a string.
	notCode = map[string]*regexp.Regexp{
		manifests.RuntimePython: regexp.MustCompile(`(#.*|(?m:^)[ \t]*"""(?s:.*?)""")|"""(?s:.*?)"""|'''(?s:.*?)'''|` + quoted),
		manifests.RuntimeNode:   regexp.MustCompile(`(//.*|/\*(?s:.*?)\*/)|` + "`(?:\\\\(?s:.)|[^`\\\\])*`|" + quoted),
	}
	definition = regexp.MustCompile(`^(?:@(?s:.*?)\n)?(?:export +)?(?:default +)?(?:async +)?(?:(?:def|class|function\*?) +(\w+)\s*(?:\(([^)]*))?|const +(\w+) *= *(?:async *)?\(([^)]*)\)[^=\n]*=>)`)
	continues  = regexp.MustCompile(`^(\s|[.?:|&+]|(else|elif|except|finally|catch)\b)`)
)

var patterns sync.Map

// compiled is regexp.MustCompile for a pattern that is put together, and used for each file.
func compiled(pattern string) *regexp.Regexp {
	found, ok := patterns.Load(pattern)
	if !ok {
		found, _ = patterns.LoadOrStore(pattern, regexp.MustCompile(pattern))
	}
	return found.(*regexp.Regexp)
}

// walk lists the project's own files, without its tests.
func (p project) walk(wanted func(file string) bool) (files []string) {
	_ = fs.WalkDir(p.FS, ".", func(file string, entry fs.DirEntry, err error) error { // It skips what it cannot read.
		if err != nil || file == "." {
			return nil
		}
		switch foreign := notOwnCode.MatchString(entry.Name()); {
		case len(files) == maxSources:
			return fs.SkipAll
		case entry.IsDir() && (foreign || p.has(file+"/pyvenv.cfg")):
			return fs.SkipDir
		case !foreign && !entry.IsDir() && wanted(file):
			files = append(files, file)
		}
		return nil
	})
	return files
}

// sources reads the code of one runtime, or of both if none is given.
func (p project) sources(runtime string) (sources []*source) {
	for _, file := range p.walk(func(file string) bool {
		of := runtimeOf[path.Ext(file)]
		return of != "" && (runtime == "" || of == runtime)
	}) {
		sources = append(sources, p.source(file))
	}
	return sources
}

func (p project) source(file string) *source {
	s := &source{file: file, runtime: runtimeOf[path.Ext(file)]}
	text := []byte(strings.ReplaceAll(p.read(file), "\r\n", "\n"))
	code := slices.Clone(text)
	for _, match := range notCode[s.runtime].FindAllSubmatchIndex(text, -1) {
		for i := match[0]; i < match[1]; i++ {
			if code[i] = ' '; match[2] >= 0 {
				text[i] = ' '
			}
		}
	}
	s.text, s.code = string(text), string(code)
	s.statements = split(s.code)
	return s
}

func split(code string) (statements []statement) {
	start, end, depth, decorated := 0, 0, 0, false
	finish := func() {
		s := statement{code: code[start:end]}
		if match := definition.FindStringSubmatch(s.code); match != nil {
			s.function, s.parameters = match[1]+match[3], strings.TrimSpace(match[2]+match[4])
		}
		statements, start = append(statements, s), end
	}
	for line := range strings.Lines(code) {
		if depth <= 0 && !continues.MatchString(line) {
			if !decorated {
				finish()
			}
			depth, decorated = 0, line[0] == '@'
		}
		for _, brackets := range []string{"()", "[]", "{}"} {
			depth += strings.Count(line, brackets[:1]) - strings.Count(line, brackets[1:])
		}
		end += len(line)
	}
	finish()
	return statements
}

// framework returns the first that s imports, or nil.
func (s *source) framework() *framework {
	for _, f := range frameworks {
		if f.runtime() == s.runtime && f.imports().MatchString(s.text) {
			return f
		}
	}
	return nil
}

// triesOut reports whether importing s would go on to call what matches runs.
func (s *source) triesOut(runs string) bool {
	runners := []string{runs}
	for before := 0; before < len(runners); {
		before = len(runners)
		calls := regexp.MustCompile(`(?:` + strings.Join(runners, "|") + `)\(|\.run\((?:` + strings.Join(runners, "|") + `)\b`)
		for _, statement := range s.statements {
			switch runner := `\b` + statement.function; {
			case !calls.MatchString(statement.code), strings.HasPrefix(statement.code, "if __name__"):
			case statement.function == "":
				return true
			case !slices.Contains(runners, runner):
				runners = append(runners, runner)
			}
		}
	}
	return false
}
