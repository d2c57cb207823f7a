package bench

import (
	"errors"

	"github.com/soukhq/souk/bench/internal/hollow"
	"github.com/soukhq/souk/bench/internal/report"
)

// A cost is milliseconds of CPU: this process's, and PostgreSQL's if that is on this machine.
type cost struct{ own, database float64 }

// add does some work, and takes in what it cost.
func (c *cost) add(postgres *hollow.Postgres, work func() error) error {
	before, beforeErr := postgres.CPU()
	own := ownCPU()
	err := work()
	c.own += milliseconds(ownCPU() - own)
	after, afterErr := postgres.CPU()
	c.database += milliseconds(after - before)
	return errors.Join(err, beforeErr, afterErr)
}

func (c cost) total() float64 { return c.own + c.database }

func (c cost) over(n float64) cost { return cost{c.own / n, c.database / n} }

func (c cost) less(other cost) cost {
	return cost{max(c.own-other.own, 0), max(c.database-other.database, 0)}
}

func (t *trial) costFigures(c cost, postgres *hollow.Postgres, gatewayName, databaseName, label string) {
	t.figure(report.Figure{Name: gatewayName, Label: label + ", on gateways", Value: c.own, Unit: "ms", Basis: "with clients, hosts and NATS, on " + t.engine()})
	if postgres.Local() {
		t.figure(report.Figure{Name: databaseName, Label: label + ", in PostgreSQL", Value: c.database, Unit: "ms", Basis: "all its processes"})
	}
}
