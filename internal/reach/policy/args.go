package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/soukhq/souk/internal/reach/broker/strictjson"
	"github.com/soukhq/souk/internal/reach/broker/toolargs"
)

// Args are a call's arguments.
type Args struct {
	// Values are as strictjson decodes them.
	Values map[string]any
	// Unclear, if set, says why the upstream may read other arguments than these. A check that needs them then fails.
	Unclear error
}

// ToolArgs reads a tool's arguments. An empty body or null means none.
func ToolArgs(body []byte) Args {
	a := Args{Values: map[string]any{}}
	if text := string(bytes.TrimSpace(body)); text != "" && text != "null" {
		a.addJSON(body)
	}
	return a
}

// RequestArgs gathers the arguments of a request from wherever a server would look: the named parts of its path,
// its query, and its body. A name that is given more than once has a list of all its values.
func RequestArgs(named url.Values, query, contentType string, body []byte) Args {
	a := Args{Values: map[string]any{}}
	a.addValues(named)
	a.addForm(query)
	mediaType, params, _ := mime.ParseMediaType(contentType)
	formLike := slices.Contains([]string{"", "text/plain", "application/x-www-form-urlencoded"}, mediaType)
	switch charset := strings.ToLower(params["charset"]); {
	case len(body) == 0:
	case charset != "" && charset != "utf-8" && charset != "utf8":
		a.doubt("its body is in the charset %.40q", charset)
	case strings.HasPrefix(mediaType, "multipart/"):
		a.addMultipart(body, params["boundary"])
	case json.Valid(body) && (formLike || strings.HasSuffix(mediaType, "json")):
		if a.addJSON(body); formLike && bytes.ContainsRune(body, '=') {
			a.doubt("its body could be read as JSON or as a form")
		}
	case formLike:
		a.addForm(string(body))
	default:
		a.doubt("its body is %.80q, which is not JSON or a form", mediaType)
	}
	return a
}

func (a *Args) doubt(format string, args ...any) {
	if a.Unclear == nil {
		a.Unclear = fmt.Errorf(format, args...)
	}
}

// repeated holds the values of a name that was given more than once.
type repeated = []any

func (a *Args) add(name string, value any) {
	switch earlier, given := a.Values[name]; earlier := earlier.(type) {
	case repeated:
		a.Values[name] = append(earlier, value)
	default:
		if a.Values[name] = value; given {
			a.Values[name] = repeated{earlier, value}
		}
	}
}

// numeral is a number that reads the same as text, and loses nothing as a double.
var numeral = regexp.MustCompile(`^-?(0|[1-9][0-9]{0,14})(\.[0-9]{0,8}[1-9])?$`)

func (a *Args) addValues(values url.Values) {
	for name, texts := range values {
		for _, text := range texts {
			switch {
			case !utf8.ValidString(name) || !utf8.ValidString(text):
				a.doubt("the argument %.64q is not text", name)
			case numeral.MatchString(text):
				a.add(name, json.Number(text))
			default:
				a.add(name, text)
			}
		}
	}
}

func (a *Args) addForm(form string) {
	values, err := url.ParseQuery(form)
	if a.addValues(values); err != nil {
		a.doubt("servers differ in how they read its form: %w", err)
	}
}

func (a *Args) addJSON(body []byte) {
	value, err := decodeJSON(body)
	if object, ok := value.(map[string]any); ok {
		for name, value := range object {
			a.add(name, value)
		}
	} else if err != nil {
		a.doubt("servers differ in how they read its JSON: %w", err)
	} else {
		a.add("body", value)
	}
}

// decodeJSON decodes any value that has only one reading.
func decodeJSON(data []byte) (any, error) {
	if !json.Valid(data) {
		return nil, errors.New("it is not valid")
	}
	wrapper, err := strictjson.Object(slices.Concat([]byte(`{"":`), data, []byte(`}`)), strictjson.Refuse)
	return wrapper[""], err
}

func (a *Args) addMultipart(body []byte, boundary string) {
	for reader := multipart.NewReader(bytes.NewReader(body), boundary); ; {
		part, err := reader.NextRawPart()
		var content []byte
		if err == nil {
			content, err = io.ReadAll(part)
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				a.doubt("its multipart body cannot be read: %w", err)
			}
			return
		}
		_, params, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
		if charset := params["charset"]; part.Header.Get("Content-Transfer-Encoding") != "" || charset != "" && !strings.EqualFold(charset, "utf-8") {
			a.doubt("the part %.64q has an encoding of its own", part.FormName())
		}
		a.addValues(url.Values{part.FormName(): {string(content)}})
	}
}

// forRules is the arguments with the numbers that CEL has. It fails if a rule could see one value and the upstream another.
func (a Args) forRules() (any, error) {
	if a.Unclear != nil {
		return nil, a.Unclear
	}
	return plain(a.Values)
}

func plain(value any) (_ any, err error) {
	switch value := value.(type) {
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			return whole, nil
		}
		return value.Float64()
	case []any:
		items := make([]any, len(value))
		for i := 0; i < len(value) && err == nil; i++ {
			items[i], err = plain(value[i])
		}
		return items, err
	case map[string]any:
		fields, spelt := make(map[string]any, len(value)), make(map[toolargs.Field]string, len(value))
		for _, key := range slices.Sorted(maps.Keys(value)) {
			folded := toolargs.NewField(key)
			if other, twice := spelt[folded]; twice && folded != "" {
				return nil, fmt.Errorf("the arguments %.64q and %.64q could be read as one", other, key)
			}
			spelt[folded] = key
			if fields[key], err = plain(value[key]); err != nil {
				return nil, err
			}
		}
		return fields, nil
	}
	return value, nil
}
