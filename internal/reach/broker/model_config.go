package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

const (
	defaultMaxOutput = 128_000
	// defaultMaxInput leaves a run with the default limit room for a PDF that its provider cannot count.
	defaultMaxInput = 500_000
)

// Model is one provider of inference.
type Model struct {
	// API is openai, anthropic or gemini. It defaults to the entry's name.
	API string `yaml:"api"`
	// URL is the base URL, as the provider's own SDK takes it.
	URL string `yaml:"url"`
	// Scope defaults to model:NAME.
	Scope string `yaml:"scope"`
	// KeyEnv or KeyFile holds the operator's key, used for tenants that have stored none.
	KeyEnv  string `yaml:"key_env"`
	KeyFile string `yaml:"key_file"`
	Auth    Auth   `yaml:"auth"`
	// Allow lists the models that may be asked for, with * as a wildcard. Empty allows any.
	// A model whose name says that it searches the web needs a pattern that says so too.
	Allow []string `yaml:"allow"`
	// ExtraFields are request fields of this provider's own that may be passed on.
	ExtraFields []string `yaml:"extra_fields"`
	// MaxOutputTokens caps one reply when the agent sets no cap.
	MaxOutputTokens int64 `yaml:"max_output_tokens"`
	// MaxInputTokens is the most that the provider's models read. It bounds an input that cannot be counted.
	MaxInputTokens int64 `yaml:"max_input_tokens"`
	// Prices are what tenants pay for the operator's key, by patterns as in Allow. If there are any, it serves no other model.
	Prices map[string]Price `yaml:"prices"`
	// Premium allows options that raise the price, by name or by name=value, and multiplies the price by so much.
	Premium map[string]Decimal `yaml:"premium"`
	// MarkPrompts keeps tenants' caches apart at a provider that takes no key for that.
	MarkPrompts bool `yaml:"mark_prompts"`
	// WebSearch, if set, offers the provider's search as a scope of its own.
	WebSearch *WebSearch `yaml:"web_search"`
}

// Price is for a million tokens of each kind. Those of the cache default to Input.
type Price struct {
	Input       *Decimal `yaml:"input"`
	Output      *Decimal `yaml:"output"`
	CachedInput *Decimal `yaml:"cached_input"`
	CacheWrite  *Decimal `yaml:"cache_write"`
}

// Decimal is an exact number, in millionths.
type Decimal int64

const one Decimal = 1_000_000

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Decimal) UnmarshalText(text []byte) error {
	millionths, err := manifests.ParseMicros(string(text))
	*d = Decimal(millionths)
	return err
}

func (m Model) validateLimits() error {
	if m.MaxOutputTokens < 0 || m.MaxOutputTokens > 1e9 {
		return errors.New("max_output_tokens: must be positive, and at most 1000000000")
	}
	if m.MaxInputTokens < 0 || m.MaxInputTokens > 1e9 {
		return errors.New("max_input_tokens: must be positive, and at most 1000000000")
	}
	for _, pattern := range slices.Sorted(maps.Keys(m.Prices)) {
		if price := m.Prices[pattern]; price.Input == nil || price.Output == nil {
			return fmt.Errorf("prices.%s: needs input and output, each for a million tokens; 0 is free", pattern)
		}
	}
	for _, option := range slices.Sorted(maps.Keys(m.Premium)) {
		if name, _, _ := strings.Cut(option, "="); !slices.Contains(inference.PremiumNames, name) {
			return fmt.Errorf("premium: %q is not one of %s", name, strings.Join(inference.PremiumNames, ", "))
		}
		if m.Premium[option] < one {
			return fmt.Errorf("premium.%s: multiplies the price, so must be 1 or more", option)
		}
	}
	return m.validateSearch()
}

// A tariff prices one call.
type tariff struct {
	input, cachedInput, cacheWrite, output Decimal
	multipliers                            map[string]Decimal
	// search is for one search, and is not multiplied.
	search Decimal
	// unpriced means that the operator pays for the call, and has not said how much.
	unpriced bool
}

// tariff refuses a request with an option that the operator has not allowed, or that would have the operator's key for nothing.
func (p *provider) tariff(request *inference.Request, betas []string, operators bool) (t tariff, refused *refusal) {
	t.multipliers = map[string]Decimal{}
	for _, option := range request.Premiums(betas) {
		name, _, _ := strings.Cut(option, "=")
		multiplier, allowed := p.Premium[option]
		if !allowed {
			multiplier, allowed = p.Premium[name]
		}
		if !allowed {
			return t, refuse(ReasonFeatureNotAllowed, "%s raises the price, and the operator has not allowed it (models.%s.premium).", option, p.name)
		}
		t.multipliers[name] = max(t.multipliers[name], multiplier)
	}
	if search := p.WebSearch; operators && search != nil && search.Price != nil {
		t.search = *search.Price
	}
	price, priced := inference.Best(p.Prices, request.Model)
	switch {
	case !operators:
	case priced:
		t.input, t.output = *price.Input, *price.Output
		t.cachedInput, t.cacheWrite = *cmp.Or(price.CachedInput, price.Input), *cmp.Or(price.CacheWrite, price.Input)
	case len(p.Prices) > 0:
		return t, refuse(ReasonModelNotAllowed, "The operator has set no price for the model %.128q.", request.Model)
	default:
		t.unpriced = !p.Auth.None
	}
	return t, nil
}

// mostAmount keeps the sum of all of a run's calls from overflowing.
const mostAmount = 1 << 49

// cost is rounded up to a millionth of the currency.
func (t tariff) cost(tokens inference.Tokens) wire.Cost {
	sum, divisor := new(big.Int), big.NewInt(1_000_000)
	for _, kind := range [][2]int64{
		{tokens.Input, int64(t.input)}, {tokens.CachedInput, int64(t.cachedInput)}, {tokens.CacheWrite, int64(t.cacheWrite)}, {tokens.Output, int64(t.output)},
	} {
		sum.Add(sum, new(big.Int).Mul(big.NewInt(kind[0]), big.NewInt(kind[1])))
	}
	for _, multiplier := range t.multipliers {
		sum.Mul(sum, big.NewInt(int64(multiplier)))
		divisor.Mul(divisor, big.NewInt(int64(one)))
	}
	sum.Add(sum, divisor).Sub(sum, big.NewInt(1)).Div(sum, divisor)
	sum.Add(sum, new(big.Int).Mul(big.NewInt(tokens.Searches), big.NewInt(int64(t.search))))
	if sum.Cmp(big.NewInt(mostAmount)) > 0 {
		sum.SetInt64(mostAmount)
	}
	return wire.Cost{Tokens: tokens.Total(), Amount: manifests.Micros(sum.Int64())}
}

// most prices input that could turn out to be of any kind.
func (t tariff) most(tokens inference.Tokens) wire.Cost {
	t.input = max(t.input, t.cachedInput, t.cacheWrite)
	return t.cost(tokens)
}
