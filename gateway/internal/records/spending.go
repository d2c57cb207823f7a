package records

import (
	"context"
	"fmt"
	"time"

	souk "github.com/soukhq/souk/sdk/go"
)

// CapError refuses a run whose price would take its tenant past its spending cap.
type CapError struct {
	Price souk.Micros
	// Spending leaves out the refused run.
	souk.Spending
}

func (e *CapError) Error() string {
	return fmt.Sprintf("this run costs %s, and the spending cap for %s is %s, of which %s is charged and %s is reserved for unfinished runs",
		e.Price, e.Month, *e.Cap, e.Charged, e.Reserved)
}

// checkCap counts a run that was just inserted, and returns how much of the cap is then used.
func checkCap(ctx context.Context, tx transaction, r *Run) (used souk.Micros, err error) {
	spent, err := spending(ctx, tx, r.Tenant, r.CreatedAt)
	if err != nil {
		return 0, err
	}
	if used = spent.Charged + spent.Reserved; spent.Cap == nil || used <= *spent.Cap {
		return used, nil
	}
	spent.Reserved -= r.Price
	return used, &CapError{r.Price, *spent}
}

// Spending says where a tenant stands this month.
func (s Billing) Spending(ctx context.Context, tenant string) (*souk.Spending, error) {
	return spending(ctx, s.reader, tenant, now())
}

// spending is one statement, so that a run which ends meanwhile is counted exactly once.
// Every paid invoke under a cap waits for it, so it reads less than monthOf does.
func spending(ctx context.Context, q querier, tenant string, when time.Time) (*souk.Spending, error) {
	first := firstOfMonth(when)
	return one(ctx, q, func(s *souk.Spending) []any {
		s.Month = first.Format("2006-01")
		return []any{&s.Cap, &s.Charged, &s.Reserved}
	}, `SELECT (SELECT monthly FROM spending_caps WHERE tenant = $1),
		(SELECT `+sumOf("amount")+` FROM usage_days WHERE tenant = $1 AND day >= $2 AND day < $3),
		(SELECT `+sumOf("price + spent_amount + held_amount")+` FROM runs
			WHERE tenant = $1 AND `+isUnfinished+` AND created_at >= $4)`,
		tenant, day(first), day(first.AddDate(0, 1, 0)), at(first))
}

// SetCap sets a tenant's monthly spending cap, or removes it if limit is nil.
func (s Billing) SetCap(ctx context.Context, tenant string, limit *souk.Micros) error {
	// Runs that are admitted side by side must all be judged by one cap.
	return s.writeLocked(ctx, ofTenant(tenant), func(tx transaction) (err error) {
		if limit == nil {
			_, err = tx.ExecContext(ctx, `DELETE FROM spending_caps WHERE tenant = $1`, tenant)
		} else {
			_, err = tx.ExecContext(ctx, `INSERT INTO spending_caps (tenant, monthly) VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET monthly = $2`, tenant, int64(*limit))
		}
		return err
	})
}
