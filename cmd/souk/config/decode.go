package config

import (
	"cmp"
	"encoding"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/soukhq/souk/internal/plumbing/text"
	"github.com/soukhq/souk/internal/plumbing/yamldoc"
)

var variable = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)\}$`)

// decoder fills a struct from YAML by its tags.
type decoder struct {
	yamldoc.Decoder
	// places holds the node of each key, by its dotted path.
	places map[string]*yaml.Node
}

func (d *decoder) value(node *yaml.Node, path string, into reflect.Value) {
	_, isText := into.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := into.Kind(); {
	case yamldoc.IsNull(node):
	case isText && (node.Kind != yaml.MappingNode || kind != reflect.Struct):
		d.scalar(node, path, into)
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		d.value(node, path, into.Elem())
	case kind == reflect.Struct:
		d.section(node, path, into)
	case kind == reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		d.entries(node, path, func(key, value *yaml.Node, path string) {
			item := reflect.New(into.Type().Elem()).Elem()
			d.value(value, path, item)
			into.SetMapIndex(reflect.ValueOf(key.Value), item)
		})
	case kind == reflect.Slice && node.Kind != yaml.SequenceNode:
		d.Fail(node, "%s must be a list, such as [a, b]", path)
	case kind == reflect.Slice:
		into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			d.value(yamldoc.Resolve(item), path, into.Index(i))
		}
	case kind == reflect.Interface:
		if err := node.Decode(into.Addr().Interface()); err != nil {
			d.Fail(node, "%s: %v", path, err)
		}
	default:
		d.scalar(node, path, into)
	}
}

func (d *decoder) section(node *yaml.Node, section string, into reflect.Value) {
	known := fields(into)
	d.entries(node, section, func(key, value *yaml.Node, path string) {
		field, ok := known[key.Value]
		if !ok {
			names := slices.Sorted(maps.Keys(known))
			if meant := text.Closest(key.Value, names); meant != "" {
				d.Fail(key, "unknown key %.200q: did you mean %q?", path, meant)
			} else {
				d.Fail(key, "unknown key %.200q: the keys here are %s", path, strings.Join(names, ", "))
			}
			return
		}
		d.value(value, path, field)
		// A service's working directory is not where its operator wrote the file.
		if strings.HasSuffix(key.Value, "_file") && field.String() != "" && !filepath.IsAbs(field.String()) {
			field.SetString(filepath.Join(filepath.Dir(d.File), field.String()))
		}
	})
}

// fields maps a struct's keys to its fields, those of inlined structs included.
func fields(of reflect.Value) map[string]reflect.Value {
	known := map[string]reflect.Value{}
	for i := range of.NumField() {
		switch name, option, _ := strings.Cut(of.Type().Field(i).Tag.Get("yaml"), ","); {
		case option == "inline":
			maps.Copy(known, fields(of.Field(i)))
		case name != "" && name != "-":
			known[name] = of.Field(i)
		}
	}
	return known
}

func (d *decoder) entries(node *yaml.Node, section string, visit func(key, value *yaml.Node, path string)) {
	d.Entries(node, cmp.Or(text.Line(section), "the file"), func(key, value *yaml.Node) {
		path := strings.TrimPrefix(section+"."+key.Value, ".")
		d.places[path] = key
		visit(key, value, path)
	})
}

// scalar never quotes a value that it refuses as a number or a flag: it may be a misplaced secret.
func (d *decoder) scalar(node *yaml.Node, path string, into reflect.Value) {
	if node.Kind != yaml.ScalarNode {
		d.Fail(node, "%s must be a single value, not a list or a mapping", path)
		return
	}
	value := node.Value
	if match := variable.FindStringSubmatch(value); match != nil {
		if value = os.Getenv(match[1]); value == "" {
			d.Fail(node, "%s: the environment variable %s is not set", path, match[1])
			return
		}
	}
	switch target := into.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		if err := target.UnmarshalText([]byte(value)); err != nil {
			d.Fail(node, "%s: %v", path, err)
		}
	case *string:
		*target = value
	case *time.Duration:
		var err error
		if *target, err = parseDuration(value); err != nil {
			d.Fail(node, "%s must be a duration with its unit, such as 30s, 10m or 7d", path)
		}
	case *bool:
		if *target = value == "true"; !*target && value != "false" {
			d.Fail(node, "%s must be true or false", path)
		}
	default:
		number := yaml.Node{Kind: yaml.ScalarNode, Value: value}
		if number.Decode(target) != nil || into.CanInt() && (number.ShortTag() != "!!int" || into.Int() < 0) {
			d.Fail(node, "%s must be a whole number, 0 or more", path)
		}
	}
}

// parseDuration also takes whole days.
func parseDuration(value string) (time.Duration, error) {
	if number, ok := strings.CutSuffix(value, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err
	}
	return time.ParseDuration(value)
}

// locate gives each of the joined errors the place of the key that it begins with.
func (d *decoder) locate(section string, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			d.locate(section, err)
		}
		return
	}
	if err == nil {
		return
	}
	message := section + strings.TrimPrefix(err.Error(), section)
	dotted := strings.ReplaceAll(message, ": ", ".")
	longest, at := "", yamldoc.At(0, 0)
	for path, key := range d.places {
		if rest, ok := strings.CutPrefix(dotted, path); ok && len(path) > len(longest) && strings.IndexAny(rest, ". [") == 0 {
			longest, at = path, key
		}
	}
	d.Fail(at, "%s", message)
}
