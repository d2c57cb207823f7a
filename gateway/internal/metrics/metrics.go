// Package metrics is what a gateway counts. No label holds a name that a stranger chose.
package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics are one gateway's. Each run and build is counted by the one gateway that stored its end.
type Metrics struct {
	Requests   *prometheus.HistogramVec // method, route, status
	Placements *prometheus.CounterVec   // outcome
	QueueWait  prometheus.Histogram
	Runs       *prometheus.CounterVec   // status
	RunPhases  *prometheus.HistogramVec // phase
	Builds     *prometheus.CounterVec   // status
	Webhooks   *prometheus.CounterVec   // outcome
	Hosts      prometheus.Gauge
	LogAppends prometheus.Histogram
}

// New registers the metrics, unless registerer is nil.
func New(registerer prometheus.Registerer) (*Metrics, error) {
	const prefix = "souk_gateway_"
	counter := func(name, help, label string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{label})
	}
	seconds := func(name, help string) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 18)}
	}
	m := &Metrics{
		Requests:   prometheus.NewHistogramVec(seconds("request_seconds", "Time to answer an HTTP request."), []string{"method", "route", "status"}),
		Placements: counter("placements_total", "Attempts to place a run, by outcome.", "outcome"),
		QueueWait:  prometheus.NewHistogram(seconds("queue_wait_seconds", "Time from accepting a run to its claim by a host.")),
		Runs:       counter("runs_total", "Runs that ended, by status.", "status"),
		RunPhases:  prometheus.NewHistogramVec(seconds("run_phase_seconds", "Each phase of a run, as its host measured it."), []string{"phase"}),
		Builds:     counter("builds_total", "Builds that ended, by status.", "status"),
		Webhooks:   counter("webhook_attempts_total", "Attempts to deliver a webhook, by outcome.", "outcome"),
		Hosts:      prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + "hosts", Help: "Invokers heard from lately."}),
		LogAppends: prometheus.NewHistogram(seconds("log_append_seconds", "Time for which one batch held the audit log's lock, which gateways take in turn.")),
	}
	if registerer == nil {
		return m, nil
	}
	var err error
	for _, c := range []prometheus.Collector{m.Requests, m.Placements, m.QueueWait, m.Runs, m.RunPhases, m.Builds, m.Webhooks, m.Hosts, m.LogAppends} {
		err = errors.Join(err, registerer.Register(c))
	}
	return m, err
}
