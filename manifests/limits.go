package manifests

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

var (
	bareNumber  = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?$`)
	looseSize   = regexp.MustCompile(`(?i)^([0-9]+(?:\.[0-9]+)?) *([kmgt])i?b?$`)
	looseLength = regexp.MustCompile(`(?i)^([0-9]+(?:\.[0-9]+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)$`)
)

func (d *decoder) limitFields(l *Limits) fields {
	return fields{
		"timeout":            func(n *yaml.Node) { l.Timeout = d.duration(n, "limits.timeout", 100*time.Millisecond, 24*time.Hour) },
		"wait":               func(n *yaml.Node) { l.Wait = d.duration(n, "limits.wait", 0, 30*24*time.Hour) },
		"memory":             func(n *yaml.Node) { l.Memory = d.mebibytes(n, "limits.memory", 128*MiB, 32*GiB) },
		"disk":               func(n *yaml.Node) { l.Disk = d.mebibytes(n, "limits.disk", 16*MiB, 64*GiB) },
		"cpus":               func(n *yaml.Node) { l.CPUs = int(d.count(n, "limits.cpus", 1, 16)) },
		"tool_calls":         func(n *yaml.Node) { l.ToolCalls = int(d.count(n, "limits.tool_calls", 0, 10_000)) },
		"model_tokens":       func(n *yaml.Node) { l.ModelTokens = d.count(n, "limits.model_tokens", 0, 1_000_000_000) },
		"spend":              func(n *yaml.Node) { l.Spend = d.money(n, "limits.spend") },
		"egress_bytes":       func(n *yaml.Node) { l.EgressBytes, _ = d.size(n, "limits.egress_bytes", KiB, TiB) },
		"egress_connections": func(n *yaml.Node) { l.EgressConnections = int(d.count(n, "limits.egress_connections", 1, 100_000)) },
	}
}

// UnmarshalJSON gives a limit its default in a manifest that was stored before there was such a limit.
func (l *Limits) UnmarshalJSON(data []byte) error {
	type plain Limits
	*l = DefaultLimits()
	return json.Unmarshal(data, (*plain)(l))
}

func (d *decoder) duration(node *yaml.Node, name string, low, high time.Duration) Duration {
	value, ok := d.scalar(node, name)
	if !ok {
		return 0
	}
	var length Duration
	err := length.UnmarshalText([]byte(value))
	switch loose := looseLength.FindStringSubmatch(value); {
	case bareNumber.MatchString(value):
		d.Fail(node, "%s has no unit: write %ss for seconds, or %sm for minutes", name, value, value)
	case err != nil && loose != nil:
		d.Fail(node, "%s: %v: write %s%s", name, err, loose[1], strings.ToLower(loose[2][:1]))
	case err != nil:
		d.Fail(node, "%s: %v", name, err)
	default:
		inRange(d, node, name, length, Duration(low), Duration(high))
	}
	return length
}

func (d *decoder) size(node *yaml.Node, name string, low, high Size) (Size, bool) {
	value, ok := d.scalar(node, name)
	if !ok {
		return 0, false
	}
	var size Size
	err := size.UnmarshalText([]byte(value))
	switch loose := looseSize.FindStringSubmatch(value); {
	case bareNumber.MatchString(value):
		d.Fail(node, "%s has no unit: write %s", name, likelySize(value))
	case err != nil && loose != nil:
		d.Fail(node, "%s: %v: write %s%siB", name, err, loose[1], strings.ToUpper(loose[2]))
	case err != nil:
		d.Fail(node, "%s: %v", name, err)
	default:
		return size, inRange(d, node, name, size, low, high)
	}
	return 0, false
}

// likelySize gives a bare number the unit that people tend to mean by one so large.
func likelySize(number string) string {
	switch whole, _, _ := strings.Cut(number, "."); {
	case len(whole) <= 2:
		return number + "GiB"
	case len(whole) <= 5:
		return number + "MiB"
	default:
		return number + "B"
	}
}

// mebibytes reads a size for a hypervisor, which counts in MiB.
func (d *decoder) mebibytes(node *yaml.Node, name string, low, high Size) Size {
	size, ok := d.size(node, name, low, high)
	if ok && size%MiB != 0 {
		d.Fail(node, "%s must be a whole number of MiB: write %s", name, (size/MiB+1)*MiB)
	}
	return size
}

func (d *decoder) count(node *yaml.Node, name string, low, high int64) int64 {
	value, ok := d.scalar(node, name)
	if !ok {
		return 0
	}
	count, err := strconv.ParseInt(strings.ReplaceAll(value, "_", ""), 10, 64)
	if err != nil {
		d.Fail(node, "%s is %.80q: it must be a whole number from %d to %d", name, value, low, high)
		return 0
	}
	inRange(d, node, name, count, low, high)
	return count
}

func inRange[T ~int64](d *decoder, node *yaml.Node, name string, value, low, high T) bool {
	if value < low || value > high {
		d.Fail(node, "%s is %v: it must be from %v to %v", name, value, low, high)
		return false
	}
	return true
}
