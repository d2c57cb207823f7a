package bench

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/soukhq/souk/bench/internal/arrivals"
	"github.com/soukhq/souk/internal/plumbing/misuse"
	souk "github.com/soukhq/souk/sdk/go"
)

// The sizes for which the targets are set.
const (
	fullSamples = 500
	fullForks   = 100
	fullRecords = 1_000_000
	fullTurns   = 200
	fullHosts   = 1000
	fullIdle    = 1000
)

// Options say what to measure. The zero value runs the quicker suites on the small listing.
type Options struct {
	// Suites chooses among those that `souk bench --help` lists.
	Suites []string
	// Listings are "small", "agent", "openai" or "pandas", paths of bundles, or names already published on Gateway.
	Listings []string
	// Input is sent to listings that are not bundled, and defaults to their self-test's.
	// Their results must contain Expect.
	Input, Expect json.RawMessage
	// Full defaults to every suite and bundled listing, at the sizes for which the targets are set.
	Full bool

	// Samples (50) is how often a hot measure is taken, and SlowSamples (3) a cold one.
	Samples, SlowSamples int
	// Forks (100) is the size of a burst, and how many runs the density suite keeps alive.
	Forks int
	// Duration (20s) is the length of each sustained load.
	Duration time.Duration
	// Rates are those of the sustained loads, in runs a second. They default to parts of the host's capacity.
	Rates []float64
	// Records (1,000,000) sizes the scale suite, with a listing for each thousand.
	Records int
	// Turns (200) is the late turn that the sessions suite times.
	Turns int
	// Idle (100) is how many sessions, and how many waiting runs, are left stored.
	Idle int
	// Hosts (1,000) is how many the fleet suite sets against ten.
	Hosts int
	// Trace is replayed if it names a file.
	Trace Trace

	// Gateway is measured in place of a private Souk.
	Gateway *souk.Config
	// Config is the operator's file for the private Souk.
	Config string
	// Database is an empty PostgreSQL database for the shared and fleet suites, which otherwise use SQLite.
	Database string
	// Dir keeps the private Souk's builds and records for the next run. Unset, nothing is kept.
	Dir string

	// Out is a folder whose report, in every format, takes in each suite as it ends.
	Out string
	// Resume skips the suites that Out already has.
	Resume bool
	// Profile is a file for this process's CPU profile.
	Profile string
	// Progress is told of each long step.
	Progress io.Writer

	trace []arrivals.Arrival
}

// Trace is a part of a file in the Azure Functions 2019 or 2021 format.
type Trace = arrivals.Trace

func (o *Options) complete() (err error) {
	if o.Full {
		o.Samples, o.SlowSamples = cmp.Or(o.Samples, fullSamples), cmp.Or(o.SlowSamples, 5)
		o.Idle = cmp.Or(o.Idle, fullIdle)
	}
	o.Turns, o.Idle = cmp.Or(o.Turns, fullTurns), cmp.Or(o.Idle, 100)
	o.Samples, o.SlowSamples, o.Forks = cmp.Or(o.Samples, 50), cmp.Or(o.SlowSamples, 3), cmp.Or(o.Forks, fullForks)
	o.Duration, o.Records = cmp.Or(o.Duration, 20*time.Second), cmp.Or(o.Records, fullRecords)
	o.Hosts, o.Progress = cmp.Or(o.Hosts, fullHosts), cmp.Or(o.Progress, io.Discard)
	switch {
	case min(o.Samples, o.SlowSamples, o.Forks) < 0 || o.Duration < 0:
		return misuse.Errorf("--samples, --slow-samples, --forks and --duration must be positive")
	case o.Forks > maxInFlight:
		return misuse.Errorf("--forks can be at most %d", maxInFlight)
	case o.Turns < 2:
		return misuse.Errorf("--turns must be at least 2")
	case o.Idle < 0 || o.Idle > maxInFlight/2:
		return misuse.Errorf("--idle must be from 1 to %d", maxInFlight/2)
	case o.Hosts < 0 || o.Hosts > 10*fullHosts:
		return misuse.Errorf("--hosts must be from 1 to %d", 10*fullHosts)
	case o.Records < 1000:
		return misuse.Errorf("--records must be at least 1000")
	case slices.ContainsFunc(o.Rates, func(rate float64) bool { return !(rate > 0 && rate*o.Duration.Seconds() <= 1e7) }):
		return misuse.Errorf("each --rate must be positive, and give at most ten million runs in --duration")
	case o.Resume && o.Out == "":
		return misuse.Errorf("--resume needs --out, the folder of the report to complete")
	case o.Gateway != nil && o.Config+o.Dir+o.Database != "":
		return misuse.Errorf("--config, --dir and --database are for a private Souk, and do not go with --gateway")
	case o.Trace.File != "":
		o.trace, err = o.Trace.Read()
	}
	return err
}
