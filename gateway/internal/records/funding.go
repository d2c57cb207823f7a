package records

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// Funds rations the operator's model keys among accounts, by their caps and quotas.
type Funds struct {
	Billing Billing
	// DefaultQuota is the tokens a month of an account that has no quota of its own.
	DefaultQuota int64
}

// Funded is where a run's use of the operator's keys stands.
type Funded struct {
	// Seq is that of the last wire.Funding stored.
	Seq int64 `json:"seq,omitempty"`
	// Owed is what the run is charged if it ends with no more said.
	Owed wire.Cost `json:"owed,omitzero"`
}

// tenantMonth is what counts against a tenant's cap and quota.
type tenantMonth struct {
	cap   *souk.Micros
	quota *int64
	// finished is what finished runs were charged. The rest are of the unfinished ones.
	finished, spent, held wire.Cost
	prices                souk.Micros
}

func firstOfMonth(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC)
}

// monthOf leaves out the model calls of one run, if except names any. It is one statement, so that a run which ends meanwhile is counted exactly once.
func monthOf(ctx context.Context, q querier, tenant string, when time.Time, except string) (*tenantMonth, error) {
	first := firstOfMonth(when)
	next := first.AddDate(0, 1, 0)
	ofOthers := func(column string) string { return `, ` + sumOf(`CASE WHEN id = $6 THEN 0 ELSE `+column+` END`) }
	return one(ctx, q, func(s *tenantMonth) []any {
		return []any{&s.cap, &s.quota, &s.finished.Tokens, &s.finished.Amount, &s.prices, &s.spent.Tokens, &s.spent.Amount, &s.held.Tokens, &s.held.Amount}
	}, `SELECT (SELECT monthly FROM spending_caps WHERE tenant = $1), (SELECT tokens FROM model_quotas WHERE account = $1), finished.*, unfinished.* FROM
		(SELECT `+sumOf("operator_tokens")+`, `+sumOf("amount")+` FROM usage_days WHERE tenant = $1 AND day >= $2 AND day < $3) AS finished,
		(SELECT `+sumOf("price")+ofOthers("spent_tokens")+ofOthers("spent_amount")+ofOthers("held_tokens")+ofOthers("held_amount")+`
			FROM runs WHERE tenant = $1 AND `+isUnfinished+` AND created_at >= $4 AND created_at < $5) AS unfinished`,
		tenant, day(first), day(next), at(first), at(next), except)
}

func (f Funds) quotaOf(s *tenantMonth) int64 {
	if s.quota != nil {
		return *s.quota
	}
	return f.DefaultQuota
}

// Fund stores a run's totals and, if there is room for what it asks, holds that too. It takes turns with all
// else that reserves the tenant's money, on any gateway. The run's end releases what is still held.
func (f Funds) Fund(ctx context.Context, host string, m wire.Funding) (reply wire.FundingReply, err error) {
	for _, cost := range []wire.Cost{m.Spent, m.Held.Most, m.Held.IfLost, m.Ask.Most, m.Ask.IfLost} {
		if !(wire.Cost{}).Within(cost) {
			return reply, fmt.Errorf("%w: it reports a negative cost", ErrNotYours)
		}
	}
	asking := m.Ask != wire.Hold{}
	err = f.Billing.write(ctx, func(tx transaction) error {
		reply = wire.FundingReply{}
		// The tenant's lock comes before any run's, as it does elsewhere.
		r, err := findRun(ctx, tx, m.Run)
		if err == nil && asking {
			err = tx.lock(ctx, "tenant "+r.Tenant)
		}
		if err == nil && tx.postgres {
			r, err = lockRun(ctx, tx, m.Run)
		}
		if errors.Is(err, ErrNotFound) || err == nil && !r.Live(host, m.Epoch) {
			return ErrNotYours
		}
		if err != nil || m.Seq < r.Outcome.Funded.Seq {
			return err
		}
		if asking {
			if reply, err = f.decide(ctx, tx, r, m); err != nil || !reply.Granted {
				return err
			}
		}
		held := m.Held.Plus(m.Ask)
		r.Outcome.Funded = Funded{Seq: m.Seq, Owed: m.Spent.Plus(held.IfLost)}
		_, err = tx.ExecContext(ctx, `UPDATE runs SET outcome = $2, spent_tokens = $3, spent_amount = $4, held_tokens = $5, held_amount = $6 WHERE id = $1`,
			r.ID, document{r.Outcome}, m.Spent.Tokens, int64(m.Spent.Amount), held.Most.Tokens, int64(held.Most.Amount))
		return err
	})
	return reply, err
}

func (f Funds) decide(ctx context.Context, tx transaction, r *Run, m wire.Funding) (wire.FundingReply, error) {
	s, err := monthOf(ctx, tx, r.Tenant, r.CreatedAt, r.ID)
	if err != nil {
		return wire.FundingReply{}, err
	}
	limit := wire.Cost{Tokens: f.quotaOf(s), Amount: math.MaxInt64}
	if s.cap != nil {
		limit.Amount = *s.cap
	}
	less := func(from, taken wire.Cost) wire.Cost {
		rest := from.Minus(taken)
		return wire.Cost{Tokens: max(rest.Tokens, 0), Amount: max(rest.Amount, 0)}
	}
	left := less(limit, s.finished.Plus(s.spent).Plus(m.Spent).Plus(wire.Cost{Amount: s.prices}))
	free := less(left, s.held.Plus(m.Held.Most))
	granted := m.Ask.Most.Within(free) && (left.Amount > 0 || !m.Unpriced)
	if m.Flexible { // One share stays free, for the prices of new runs.
		granted = granted && m.Ask.Most.Within(left.Share()) && m.Ask.Most.Amount <= max(free.Amount-left.Share().Amount, 0)
	}
	return wire.FundingReply{Granted: granted, Left: left}, nil
}

// Quota says where an account stands this month.
func (f Funds) Quota(ctx context.Context, account string) (*souk.Quota, error) {
	when := now()
	s, err := monthOf(ctx, f.Billing.reader, account, when, "")
	if err != nil {
		return nil, err
	}
	return &souk.Quota{
		Account: account, Month: when.Format("2006-01"), Tokens: f.quotaOf(s), Default: s.quota == nil,
		Used: s.finished.Tokens + s.spent.Tokens, Reserved: s.held.Tokens,
	}, nil
}

// SetQuota sets an account's tokens a month, or gives it the default if tokens is nil.
func (f Funds) SetQuota(ctx context.Context, by Actor, account string, tokens *int64) error {
	return f.Billing.write(ctx, func(tx transaction) (err error) {
		shown := "default"
		if tokens == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM model_quotas WHERE account = $1`, account)
		} else {
			shown = fmt.Sprint(*tokens)
			_, err = tx.ExecContext(ctx, `INSERT INTO model_quotas (account, tokens) VALUES ($1, $2) ON CONFLICT (account) DO UPDATE SET tokens = $2`, account, *tokens)
		}
		if err != nil {
			return err
		}
		return tx.act(ctx, by, "account.quota", account, map[string]string{"tokens": shown})
	})
}
