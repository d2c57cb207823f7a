package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/vm"
	"github.com/soukhq/souk/invoker"
)

// A benchmark sets its baselines on the very parts that the process uses.

// Driver starts the process's hypervisor.
func (p *Process) Driver() vm.Driver { return p.Hypervisor.driver }

// Images is the host's cache, if the process runs guests.
func (p *Process) Images() *image.Cache { return p.images }

// Invoker is nil unless the process runs that role.
func (p *Process) Invoker() *invoker.Server { return p.invoker }

// Metrics are those that /metrics serves.
func (p *Process) Metrics() prometheus.Gatherer { return p.metrics }
