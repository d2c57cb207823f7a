package policy

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/soukhq/souk/internal/run"
)

// Limits on one list of rules.
const (
	MaxRules      = 50
	maxRuleLength = 1000
	// maxRuleCost is in CEL's units: about one for each step, and one for ten characters searched.
	maxRuleCost = 20_000
)

// Rules are ready to evaluate.
type Rules []rule

type rule struct {
	run.Rule
	// author is "operator" or "tenant".
	author  string
	program cel.Program
}

// Compile checks a list of rules. Its error begins with the key at fault.
func Compile(author string, rules []run.Rule) (Rules, error) {
	if len(rules) > MaxRules {
		return nil, fmt.Errorf("rules: there are %d, and the limit is %d", len(rules), MaxRules)
	}
	compiled := make(Rules, len(rules))
	for i, r := range rules {
		program, err := compile(r.When)
		if err != nil {
			return nil, fmt.Errorf("rules[%d].when: %w", i, err)
		}
		if r.Then != run.Hold && r.Then != run.Forbid {
			return nil, fmt.Errorf("rules[%d].then: must be ask or deny", i)
		}
		compiled[i] = rule{r, author, program}
	}
	return compiled, nil
}

// programs spares each of a tenant's runs the compiling of its rules.
var programs, _ = lru.New[string, cel.Program](4096)

func compile(expression string) (cel.Program, error) {
	if program, ok := programs.Get(expression); ok {
		return program, nil
	}
	if strings.TrimSpace(expression) == "" {
		return nil, errors.New(`is required, such as "args.amount > 500"`)
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(expression)
	if faults := issues.Errors(); len(faults) > 0 {
		message := strings.TrimSuffix(faults[0].Message, " (in container '')")
		return nil, fmt.Errorf("%s, at column %d", message, max(faults[0].Location.Column(), 0)+1)
	}
	if kind := checked.OutputType(); !kind.IsExactType(cel.BoolType) && !kind.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("must be true or false, and this is of the type %s", kind)
	}
	program, err := env.Program(checked, cel.CostLimit(maxRuleCost), cel.EvalOptions(cel.OptOptimize))
	if err == nil {
		programs.Add(expression, program)
	}
	return program, err
}

var pastType = cel.OpaqueType("history")

var environment = sync.OnceValues(func() (*cel.Env, error) {
	method := func(name string, args int, result *cel.Type, of func(past, []string) ref.Val) cel.EnvOption {
		params := []*cel.Type{pastType, cel.StringType, cel.StringType}[:1+args]
		return cel.Function(name, cel.MemberOverload("history_"+name, params, result, cel.FunctionBinding(func(values ...ref.Val) ref.Val {
			texts := make([]string, args)
			for i := range texts {
				texts[i], _ = values[1+i].Value().(string)
			}
			p, _ := values[0].(past)
			return of(p, texts)
		})))
	}
	return cel.NewEnv(
		cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)), cel.Variable("history", pastType),
		cel.Variable("tool", cel.StringType), cel.Variable("scope", cel.StringType), cel.Variable("effect", cel.StringType),
		cel.Variable("method", cel.StringType), cel.Variable("path", cel.StringType), cel.Variable("listing", cel.StringType),
		method("count", 1, cel.IntType, func(p past, args []string) ref.Val { return types.Int(p.count(args[0])) }),
		method("read", 1, cel.BoolType, func(p past, args []string) ref.Val { return types.Bool(p.tally(args[0]).Calls > 0) }),
		method("readPrivate", 0, cel.BoolType, func(p past, _ []string) ref.Val { return types.Bool(p.history.Private) }),
		method("sum", 2, cel.DoubleType, func(p past, args []string) ref.Val {
			total, err := p.sum(args[0], args[1])
			if err != nil {
				return types.WrapErr(err)
			}
			return types.Double(total)
		}),
		cel.CrossTypeNumericComparisons(true), cel.ParserExpressionSizeLimit(maxRuleLength), cel.RegexProgramSizeLimit(maxRuleLength),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateComprehensionNestingLimit(2)),
	)
})

// These make a past a CEL value, with nothing to it but its methods.

func (p past) ConvertToNative(reflect.Type) (any, error) { return nil, errors.ErrUnsupported }
func (p past) ConvertToType(ref.Type) ref.Val            { return types.WrapErr(errors.ErrUnsupported) }
func (p past) Equal(ref.Val) ref.Val                     { return types.False }
func (p past) Type() ref.Type                            { return pastType }
func (p past) Value() any                                { return p }

// variables are a rule's view of a call under one of its scopes.
func (p past) variables(listing, scope string) map[string]any {
	c := p.call
	return map[string]any{
		"tool": c.Tool, "scope": scope, "effect": string(c.Effect), "method": c.Method, "path": c.Path, "listing": listing, "history": p,
		"args": func() any {
			args, err := c.ruleArgs()
			if err != nil {
				return types.WrapErr(err)
			}
			return args
		},
	}
}

func (r rule) holds(variables map[string]any) (bool, error) {
	result, _, err := r.program.Eval(variables)
	if err != nil {
		return false, err
	}
	holds, ok := result.(types.Bool)
	if !ok {
		return false, errors.New("it is neither true nor false")
	}
	return bool(holds), nil
}
