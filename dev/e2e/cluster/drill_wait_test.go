package cluster_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/soukhq/souk/dev/e2e/harness"
	souk "github.com/soukhq/souk/sdk/go"
)

// A moment is a point in the life of a run that waits.
type moment struct {
	name   string
	errand errand
	reach  func(*scene)
	// stored means that no host has the run, so that no fault may lose it.
	stored bool
	// patient means that the caller decides only once the run is suspended. Any other does not wait for the fleet to mend.
	patient bool
	// services are those whose restart matters here.
	services []string
}

// What a moment watches for in the run's row. Each stays true once it is, so that none can be missed.
const (
	waits       = `EXISTS (SELECT 1 FROM waits WHERE run = r.id)`
	isDecided   = `EXISTS (SELECT 1 FROM waits WHERE run = r.id AND ended_at > 0)`
	isSuspended = `epoch > 0`
	isResumed   = `epoch > 0 AND host <> ''`
	beginsStore = `epoch > 0 OR EXISTS (SELECT 1 FROM machine_objects WHERE holder = r.id)`
	childWaits  = `EXISTS (SELECT 1 FROM waits w JOIN tree_runs t ON t.run = w.run WHERE t.parent = r.id)`
	childEnds   = `EXISTS (SELECT 1 FROM runs c JOIN tree_runs t ON t.run = c.id WHERE t.parent = r.id AND c.ended_at > 0)`
	isCancelled = `cancelling = 1`
)

// bulky takes several objects to store, and to fetch.
var bulky = errand{code: "import os; ballast = os.urandom(6 << 20)\n" + asks, verdict: question.verdict, prints: question.prints}

var moments = []moment{
	{name: "a run is about to ask", errand: question, patient: true, services: []string{"postgres"}, reach: (*scene).startUpToItsWait},
	{name: "a run is being suspended", errand: bulky, patient: true, services: []string{"postgres", "nats", "minio"}, reach: func(s *scene) {
		s.start()
		s.until(beginsStore)
	}},
	{name: "a run lies suspended", errand: question, stored: true, services: []string{"minio"}, reach: (*scene).startUntilSuspended},
	{name: "an answer wakes a run", errand: question, services: []string{"postgres"}, reach: func(s *scene) {
		s.startUntilSuspended()
		s.attend()
		s.until(isDecided)
	}},
	{name: "a run is being resumed", errand: bulky, services: []string{"postgres", "nats", "minio"}, reach: func(s *scene) {
		s.startUntilSuspended()
		s.attend()
		s.until(isResumed)
		s.jitter(100 * time.Millisecond)
	}},
	{name: "a call is held, to be approved", errand: approved, services: []string{"nats"}, reach: (*scene).startUntilItWaits},
	{name: "a call is held, to be denied", errand: denied, reach: (*scene).startUntilItWaits},
	{name: "a call is held, to be left unanswered", errand: abandoned, reach: (*scene).startUntilItWaits},
	{name: "a call is being approved", errand: approved, services: []string{"postgres"}, reach: func(s *scene) {
		s.startUntilItWaits()
		s.attend()
		s.until(isDecided)
	}},
	{name: "an approved call is being sent", errand: approved, services: []string{"postgres", "nats"}, reach: func(s *scene) {
		arrives := s.hold(s.input.Entry + "-pay")
		s.startUntilSuspended()
		s.attend()
		arrives()
	}},
	// If its parent is lost, nobody answers this child.
	{name: "a child is being started", errand: tree(question), patient: true, services: []string{"postgres"}, reach: (*scene).startUntilItWaits},
	{name: "a child works under a suspended parent", errand: tree(errand{}), stored: true, reach: (*scene).startUntilTheChildWorks},
	{name: "a child ends", errand: tree(errand{}), services: []string{"postgres", "nats"}, reach: func(s *scene) {
		s.startUntilTheChildWorks()
		s.release()
		s.until(childEnds)
	}},
	{name: "a tree is being cancelled", errand: tree(abandoned), services: []string{"postgres"}, reach: func(s *scene) {
		s.start()
		s.until(childWaits)
		s.attend()
		s.until(isCancelled)
	}},
}

// A blow breaks a part of the fleet, such as a run's host, and returns what mends it.
type blow struct {
	name   string
	strike func(d *drill, host string) (mend func())
	// strands means that an object may be stored and its row not, which leaves it to the garbage collector.
	strands bool
}

var blows = []blow{
	{"kill gateways", func(d *drill, _ string) func() { return d.kill("gateways", "") }, true},
	{"kill invoker", func(d *drill, host string) func() { return d.kill("invoker", host) }, false},
	{"cut off invoker", (*drill).cutOffWithinItsLease, false},
	{"maroon invoker", (*drill).cutOffPastItsLease, false},
}

// cutOffWithinItsLease outlasts a request's timeout, so that each side repeats itself, and the first try arrives after all.
func (d *drill) cutOffWithinItsLease(host string) func() {
	mend, over := d.cables[host].cut(), time.After(6*time.Second)
	d.t.Cleanup(mend)
	return func() { <-over; mend() }
}

// cutOffPastItsLease lasts until the host's runs have been given up, while it still has their VMs.
func (d *drill) cutOffPastItsLease(host string) func() {
	mend := d.cables[host].cut()
	d.t.Cleanup(mend)
	d.excuse(souk.StatusLost, host)
	return func() {
		harness.Eventually(d.t, 2*time.Minute, func() error {
			time.Sleep(time.Second) // the pace of asking
			for h, err := range d.clients[0].Hosts(d.t.Context()) {
				if must(h, err).Name == host {
					return errors.New("the gateways still count on the host")
				}
			}
			return d.none("runs on the host", `runs WHERE status = 'running' AND host = $1`, host)
		})
		mend()
	}
}

func waitingFaults() (all []fault) {
	for _, m := range moments {
		struck := slices.Clone(blows)
		for _, service := range m.services {
			struck = append(struck, blow{"kill " + service, func(d *drill, _ string) func() { return d.takeAway(service, true) }, true})
		}
		for _, b := range struck {
			all = append(all, fault{name: b.name + " as " + m.name, inflict: func(d *drill) { d.strike(m, b) }, lightLoad: true})
		}
	}
	return all
}

// A scene is one errand on its way through a drill.
type scene struct {
	*drill
	errand errand
	input  task
	// host is the last that was seen to have the run, or its child.
	id, host string
	releases []func()
	caller   sync.WaitGroup
	attended sync.Once
}

func (d *drill) strike(m moment, b blow) {
	strays := d.strayObjects(d.t)
	s := &scene{drill: d, errand: m.errand, input: m.errand.newTask()}
	m.reach(s)
	mend := b.strike(d, s.host)
	if s.release(); !m.patient {
		s.attend()
	}
	d.jitter(2 * suspendAfter)
	if mend(); m.patient {
		s.until(isSuspended)
		s.attend()
	}
	s.caller.Wait()

	run := d.await(s.input, &souk.Run{ID: s.id})
	if m.errand.verdict == souk.WaitAbandoned {
		d.excused = append(d.excused, func(r *souk.Run) bool { return r.ID == run.ID && r.Status == souk.StatusCancelled })
	}
	if m.stored && run.Status != souk.StatusSucceeded {
		d.t.Errorf("a run that no host had ended as %s: %s", run.Status, run.Error)
	}
	d.load.awaitProgress(d.t)
	d.load.stop()
	d.awaitSettled(d.t) // After this, no host has anything left to send.
	if child := d.checkErrand(d.t, m.errand, s.input, run); child != nil {
		d.load.add(s.input.Child.Entry, child)
		d.excused = append(d.excused, func(r *souk.Run) bool {
			return r.ID == child.ID && r.Status == souk.StatusCancelled && run.Status != souk.StatusSucceeded
		})
		d.t.Logf("its child ended as %s", child.Status)
	}
	if now := d.strayObjects(d.t); now > strays && !b.strands {
		d.t.Errorf("%d objects were left with no row", now-strays)
	}
	d.t.Logf("the run ended as %s, after %d resumes", run.Status, max(len(must(d.clients[0].Audit(d.t.Context(), s.id)).Attempts)-1, 0))
}

func (s *scene) start() {
	s.id = must(s.insist(harness.Context(s.t), 0, func(ctx context.Context, c *souk.Client) (*souk.Run, error) {
		return c.Start(ctx, s.errand.listing(), s.input, &souk.InvokeOptions{IdempotencyKey: s.input.Entry})
	})).ID
}

// startUpToItsWait leaves the agent in its last call before the wait, to go on once the fault has struck.
func (s *scene) startUpToItsWait() {
	arrives := s.hold(s.input.Entry)
	s.start()
	arrives()
}

func (s *scene) startUntilItWaits() {
	s.start()
	s.until(waits)
}

func (s *scene) startUntilSuspended() {
	s.start()
	s.until(isSuspended)
}

func (s *scene) startUntilTheChildWorks() {
	arrives := s.hold(s.input.Child.Entry)
	s.startUntilSuspended()
	arrives()
}

// hold has the ledger keep its answer to an entry until release.
func (s *scene) hold(entry string) (arrives func()) {
	arrived, release := s.ledger.hold(s.t, entry)
	s.releases = append(s.releases, release)
	return func() {
		select {
		case <-arrived:
			s.until("TRUE")
		case <-harness.Context(s.t).Done():
			s.t.Fatalf("the run made no entry %s: %+v", entry, must(s.clients[0].Run(s.t.Context(), s.id)))
		}
	}
}

func (s *scene) release() {
	for _, release := range s.releases {
		release()
	}
}

// until watches the database, since the API is too slow to tell of a moment, and hides some.
func (s *scene) until(condition string) {
	ctx := harness.Context(s.t)
	for ; ; time.Sleep(4 * time.Millisecond) { // the pace of asking
		var reached bool
		must(0, s.db.QueryRowContext(ctx, `SELECT ended_at > 0 OR `+condition+`, COALESCE(
			(SELECT c.host FROM runs c JOIN tree_runs t ON t.run = c.id WHERE t.parent = r.id AND c.host <> ''), NULLIF(host, ''), $2)
			FROM runs r WHERE id = $1`, s.id, s.host).Scan(&reached, &s.host))
		if reached {
			return
		}
	}
}

// attend has the caller decide what the run waits for, through whichever gateway answers.
func (s *scene) attend() {
	ctx := harness.Context(s.t)
	s.attended.Do(func() {
		s.caller.Go(func() {
			_, err := s.insist(ctx, 0, func(ctx context.Context, c *souk.Client) (*souk.Run, error) {
				return c.Attend(ctx, s.id, func(ctx context.Context, run string, w souk.Waiting) error { return s.errand.decide(ctx, c, run, w) })
			})
			if err != nil {
				s.t.Errorf("run %s never ended: %v", s.id, err)
			}
		})
	})
}
