package broker

import (
	"cmp"
	"errors"

	"github.com/soukhq/souk/internal/reach/broker/inference"
	"github.com/soukhq/souk/internal/run"
)

const defaultSearches, mostSearches = 5, 100

// WebSearch lets a provider search the web for the runs that also have the scope model:NAME:search.
type WebSearch struct {
	// Price is what tenants pay for one search under the operator's key.
	Price *Decimal `yaml:"price"`
	// MaxPerCall caps the searches of one model call.
	MaxPerCall int64 `yaml:"max_per_call"`
}

func (m Model) validateSearch() error {
	switch search := m.WebSearch; {
	case search == nil:
	case search.Price == nil && len(m.Prices) > 0:
		return errors.New("web_search.price: is required where there are prices; it is for one search, and 0 is free")
	case search.MaxPerCall < 0 || search.MaxPerCall > mostSearches:
		return errors.New("web_search.max_per_call: must be from 1 to 100")
	}
	return nil
}

func (p *provider) searchScope() string { return "model:" + p.name + ":search" }

func (c *modelCall) maySearch() bool {
	return c.provider.WebSearch != nil && c.session.granted(c.provider.searchScope())
}

// searchRefused is not scope_not_declared, which is suspicious: some frameworks offer the model a search unasked.
func (c *modelCall) searchRefused() *refusal {
	if p := c.provider; p.WebSearch == nil {
		return refuse(ReasonFeatureNotAllowed, "The operator does not offer this provider's web search (models.%s.web_search).", p.name)
	}
	return refuse(ReasonFeatureNotAllowed, "The provider's web search needs the scope %s, which a listing declares in souk.yaml.", c.provider.searchScope())
}

// holdSearches caps the call's searches, and takes them from the run's budget of tool calls until settleSearches.
func (c *modelCall) holdSearches() *refusal {
	request := c.request
	if !c.maySearch() {
		request.MaxSearches = 0 // Any that it has are among the operator's extra_fields.
	}
	if request.MaxSearches == 0 {
		return nil
	}
	if refused := c.mayReach("the web search of " + c.provider.name); refused != nil {
		return refused
	}
	c.call.Scope = c.provider.searchScope()
	shared, refused := c.session.tree.holdCalls(c.session.ctx, min(request.MaxSearches, cmp.Or(c.provider.WebSearch.MaxPerCall, defaultSearches)))
	if refused != nil {
		return refused
	}
	l := &c.session.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	c.searches = min(shared.Calls, max(0, int64(l.toolBudget-l.usage.ToolCalls)))
	c.session.tree.settle(shared, run.Budget{Calls: c.searches})
	if request.MaxSearches = c.searches; c.searches == 0 {
		return refuse(ReasonBudgetExhausted, "The run has made its %d calls (limits.tool_calls), of which each web search is one.", l.toolBudget)
	}
	l.usage.ToolCalls += int(c.searches)
	return nil
}

func (c *modelCall) settleSearches(used inference.Tokens) {
	c.outcome.Searches = used.Searches
	c.session.tree.settle(run.Budget{Calls: c.searches}, run.Budget{Calls: used.Searches})
	l := &c.session.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	l.usage.ToolCalls += int(used.Searches - c.searches)
}

// hold holds a demand with fewer searches, if that leaves room for an ordinary reply.
func (c *modelCall) hold(d demand) (reservation, *refusal) {
	for ; ; c.request.MaxSearches /= 2 {
		held, refused := c.holdExactly(d)
		if c.request.MaxSearches <= 1 || refused == nil && held.reply >= min(d.reply, ordinaryReply) {
			return held, refused
		}
		if refused == nil {
			c.settle(held, inference.Tokens{})
		}
	}
}
