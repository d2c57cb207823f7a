package pyproject

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// Decoding costs the square of a table's size, and recurses as deep as a document goes.
// Both limits are far past any real file's.
const (
	maxKeyNames = 2000
	maxDepth    = 64
)

type table = map[string]any

func parse(name string, data []byte) (table, error) {
	if err := checkShape(data); err != nil {
		return nil, fmt.Errorf("%s %w", name, err)
	}
	document := table{}
	err := toml.Unmarshal(data, &document)
	if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := fault.Position()
		return nil, fmt.Errorf("%s:%d:%d: %.200s", name, line, column, strings.TrimPrefix(fault.Error(), "toml: "))
	} else if err != nil {
		return nil, fmt.Errorf("%s: %.200s", name, err.Error())
	}
	return document, nil
}

// checkShape takes linear time. It leaves faults of syntax to the decoder.
func checkShape(data []byte) error {
	// The keys under one header belong to no other table, and a lock has thousands of small ones.
	headers, keys := map[string]bool{}, map[string]bool{}
	var visit func(node *unstable.Node, depth int) error
	visit = func(node *unstable.Node, depth int) error {
		if node.Kind == unstable.Table || node.Kind == unstable.ArrayTable || node.Kind == unstable.KeyValue {
			names := keys
			if node.Kind != unstable.KeyValue {
				names, keys = headers, map[string]bool{}
			}
			for key := node.Key(); key.Next(); depth++ {
				names[string(key.Node().Data)] = true
			}
		}
		if depth > maxDepth {
			return fmt.Errorf("is nested more than %d levels deep", maxDepth)
		}
		if len(headers)+len(keys) > maxKeyNames {
			return fmt.Errorf("has more than %d different keys", maxKeyNames)
		}
		for child := node.Children(); child.Next(); {
			if err := visit(child.Node(), depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	var parser unstable.Parser
	for parser.Reset(data); parser.NextExpression(); {
		if err := visit(parser.Expression(), 0); err != nil {
			return err
		}
	}
	return nil
}

// at returns the table under the keys, or nil.
func at(value any, keys ...string) table {
	t, _ := value.(table)
	for _, key := range keys {
		t, _ = t[key].(table)
	}
	return t
}

func list(value any) []any {
	items, _ := value.([]any)
	return items
}

func only(t table, keys ...string) table {
	kept := table{}
	for _, key := range keys {
		if value, ok := t[key]; ok {
			kept[key] = value
		}
	}
	return kept
}
