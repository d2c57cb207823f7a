package invoker

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics has no label that a publisher or a tenant chooses, so its size is bounded.
type metrics struct {
	phases      *prometheus.HistogramVec
	readying    prometheus.Histogram
	runs        *prometheus.CounterVec
	forks       *prometheus.CounterVec
	refusals    *prometheus.CounterVec
	calls       *prometheus.CounterVec
	denials     prometheus.Counter
	retries     prometheus.Counter
	suspensions prometheus.Counter
}

func newMetrics(s *Server) *metrics {
	const prefix = "souk_invoker_"
	register := promauto.With(s.cfg.Metrics)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return register.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, read func() int) {
		register.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, func() float64 { return float64(read()) })
	}

	gauge("slots", "How many runs may be live.", func() int { return s.cfg.Slots })
	gauge("slots_used", "Live runs.", func() int { return s.admission.current().SlotsUsed })
	gauge("memory_bytes", "Guest memory that may be promised to live runs.", func() int { return s.cfg.MemoryMiB << 20 })
	gauge("memory_used_bytes", "Guest memory promised to live runs.", func() int { return s.admission.current().MemoryUsedMiB << 20 })
	gauge("queued_runs", "Runs waiting for a slot or for memory.", func() int { return s.admission.current().QueueUsed })
	gauge("ready_forks", "Forks that wait for a run.", func() int {
		waiting, _ := s.ready.count()
		return waiting
	})
	gauge("rehearsing_forks", "Ready forks that are being made.", func() int {
		_, making := s.ready.count()
		return making
	})
	gauge("lease_valid", "1 while the host may serve tool calls and egress.", func() int {
		if s.lease.check() != nil {
			return 0
		}
		return 1
	})
	return &metrics{
		phases: register.NewHistogramVec(prometheus.HistogramOpts{
			Name:    prefix + "phase_seconds",
			Help:    "Time spent in each phase of a run.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 22),
		}, []string{"phase"}),
		readying: register.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "ready_fork_seconds", Help: "Time to make a ready fork.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 16),
		}),
		runs:        counter("runs_total", "Runs that ended on this host.", "status"),
		forks:       counter("forks_total", "Runs that began on this host, by whether a fork was ready.", "ready"),
		refusals:    counter("refused_offers_total", "Runs that this host did not take.", "reason"),
		calls:       counter("broker_calls_total", "Calls to the broker.", "kind", "decision"),
		denials:     counter("egress_denials_total", "Refused attempts to reach the network.").WithLabelValues(),
		suspensions: counter("suspensions_total", "Waiting runs that this host stored.").WithLabelValues(),
		retries:     counter("event_retries_total", "Batches of events that had to be sent again.").WithLabelValues(),
	}
}
