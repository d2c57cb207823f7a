package invoker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soukhq/souk/internal/image"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/run/ahead"
)

const (
	// reviewEvery is how soon the forks follow what nobody announces: a lull, an eviction, a hypervisor's death.
	reviewEvery    = time.Second
	prepareTimeout = 30 * time.Second
	// After so many failures in a row, an image's runtime is left out of its rehearsals for a while.
	failuresToSpare, sparedFor = 2, 5 * time.Minute
)

var errStillFetching = errors.New("the host does not yet hold all of the image")

// readyForks keeps forks ahead for the images that are being called, in the room that runs leave free.
// Admission knows nothing of them, so they never keep a run out.
type readyForks struct {
	server *Server
	// changed asks for a review.
	changed chan struct{}
	// starting counts the runs that have just begun.
	starting atomic.Int64
	withheld atomic.Bool

	mu     sync.Mutex
	stocks map[string]*stock
	closed bool
}

// A stock is one image's ready forks.
type stock struct {
	ahead.Demand
	digest string
	// targets are the names by which it can be revoked.
	targets []string
	// proven is the files of a run whose guest can rehearse. Older images get no fork, since an agent of theirs might wake in it.
	proven atomic.Pointer[image.Handle]
	// forks are oldest first, and include those being made.
	forks    []*readyFork
	failures int
	failedAt time.Time
	// hangs counts the forks in a row that would not wake.
	hangs int
	// notBefore is when the next may be begun.
	notBefore time.Time
}

type readyFork struct {
	// Ready is nil while it is being made.
	*sandbox.Ready
	// files is closed, so that a ready fork keeps no image in the cache.
	files  *image.Handle
	cancel context.CancelFunc
}

func newReadyForks(s *Server) *readyForks {
	return &readyForks{server: s, changed: make(chan struct{}, 1), stocks: map[string]*stock{}, closed: s.cfg.ReadyForks < 1}
}

// WithholdReadyForks lets a benchmark time runs that have none. Those runs call for none either.
func (s *Server) WithholdReadyForks(on bool) { s.ready.withheld.Store(on) }

// DropReadyForks removes them all, and forgets the calls that they were for.
func (s *Server) DropReadyForks() { s.ready.forget("") }

// forget is DropReadyForks for a revocation's target alone, since any publisher may revoke its own code as often as it likes.
func (r *readyForks) forget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for digest, st := range r.stocks {
		if target == "" || slices.Contains(st.targets, target) {
			r.trim(st, 0)
			delete(r.stocks, digest)
		}
	}
}

// close drops them for good.
func (r *readyForks) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.server.DropReadyForks()
}

// take counts a run's arrival, and returns a ready fork if there is one. The stock is nil if none are kept.
func (r *readyForks) take(digest string, memoryMiB int, of run.Identity) (*stock, *sandbox.Ready) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || r.withheld.Load() {
		return nil, nil
	}
	st := r.stocks[digest]
	if st == nil {
		st = &stock{digest: digest, Demand: ahead.Demand{MemoryMiB: memoryMiB}}
		st.targets = []string{of.Publisher, of.Listing, of.Listing + "@" + of.Version}
		r.stocks[digest] = st
	}
	st.Arrive(time.Now())
	r.dropUnsound(st)
	i := slices.IndexFunc(st.forks, func(f *readyFork) bool { return f.Ready != nil })
	if i < 0 {
		return st, nil
	}
	ready := st.forks[i].Ready
	st.forks = slices.Delete(st.forks, i, i+1)
	return st, ready
}

// tried notes whether a fork woke. One that does not has cost a run its wait, so an image whose forks keep hanging goes without.
func (r *readyForks) tried(st *stock, woke bool, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if woke {
		st.hangs = 0
	} else if st.hangs++; st.hangs > 1 {
		r.trim(st, 0)
		st.postpone(now, time.Second<<min(2*st.hangs, 8))
	}
}

// giveWay keeps a core for a run that is starting, until the end of that or of the run.
func (r *readyForks) giveWay() (end func()) {
	r.starting.Add(1)
	end = sync.OnceFunc(func() {
		r.starting.Add(-1)
		r.poke()
	})
	time.AfterFunc(ahead.StartTime(r.server.cfg.Sandboxes.Identity().Emulated), end)
	return end
}

func (r *readyForks) poke() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// count says how many wait, and how many are being made.
func (r *readyForks) count() (waiting, making int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.countLocked()
}

func (r *readyForks) keep() {
	defer r.close()
	var later <-chan time.Time
	for {
		select {
		case <-r.server.life.Done():
			return
		case <-r.changed:
		case <-later:
		}
		if later = nil; r.review(time.Now()) {
			later = time.After(reviewEvery)
		}
	}
}

// review drops and begins forks until each image has its share. It reports whether any image has been called lately.
func (r *readyForks) review(now time.Time) bool {
	s := r.server
	c := s.admission.current()
	slots := min(s.cfg.ReadyForks, c.Slots-c.SlotsUsed)
	// A host that has no lease would not hear of a revocation.
	if s.lease.check() != nil {
		slots = 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Of equals, one that has forks keeps them.
	stocks := slices.SortedFunc(maps.Values(r.stocks), func(x, y *stock) int { return cmp.Compare(len(y.forks), len(x.forks)) })
	var demands []*ahead.Demand
	for _, st := range stocks {
		r.dropUnsound(st)
		if files := st.proven.Load(); files != nil && files.Current() {
			demands = append(demands, &st.Demand)
		}
	}
	allotted := ahead.Allot(demands, now, slots, c.MemoryMiB-c.MemoryUsedMiB)
	for _, st := range stocks {
		if r.trim(st, allotted[&st.Demand]); st.Lapsed(now) {
			delete(r.stocks, st.digest)
		}
	}

	_, making := r.countLocked()
	spare := ahead.Makers(runtime.GOMAXPROCS(0)) - making - int(r.starting.Load())
	for _, st := range slices.Backward(stocks) {
		for ; spare > 0 && len(st.forks) < allotted[&st.Demand] && !now.Before(st.notBefore) && c.QueueUsed == 0 && s.checkDisk() == nil; spare-- {
			r.begin(st)
		}
	}
	return len(r.stocks) > 0
}

func (st *stock) postpone(now time.Time, by time.Duration) {
	if until := now.Add(by); until.After(st.notBefore) {
		st.notBefore = until
	}
}

// prepare returns a closed handle beside the fork.
func (r *readyForks) prepare(ctx context.Context, digest string, initAlone bool) (*sandbox.Ready, *image.Handle, error) {
	files, err := r.server.cfg.Images.Open(ctx, digest)
	if err != nil {
		return nil, nil, err
	}
	defer files.Close()
	if files.Cold() {
		return nil, nil, errStillFetching
	}
	ready, err := r.server.cfg.Sandboxes.Prepare(ctx, sandbox.ImageOf(files), initAlone)
	return ready, files, err
}

// The methods below need r.mu.

func (r *readyForks) begin(st *stock) {
	s, f, begun := r.server, &readyFork{}, time.Now()
	var ctx context.Context
	ctx, f.cancel = context.WithTimeout(s.life, prepareTimeout)
	st.forks = append(st.forks, f)
	initAlone := st.failures >= failuresToSpare && begun.Sub(st.failedAt) < sparedFor
	s.background.Go(func() {
		defer f.cancel()
		ready, files, err := r.prepare(ctx, st.digest, initAlone)
		r.mu.Lock()
		defer r.mu.Unlock()
		i := slices.Index(st.forks, f)
		f.Ready, f.files = ready, files
		switch {
		case i < 0:
			r.drop(f)
		case err == nil:
			if st.Lead = time.Since(begun); !initAlone {
				st.failures = 0
			}
			s.metrics.readying.Observe(st.Lead.Seconds())
			r.poke()
		case errors.Is(err, errStillFetching):
			// Having the fewest forks, it would otherwise take the others' turn at every review.
			st.forks = slices.Delete(st.forks, i, i+1)
			st.postpone(time.Now(), reviewEvery)
			r.poke()
		default:
			s.log.Info("cannot make a ready fork", "snapshot", st.digest, "error", err)
			st.forks, st.failures, st.failedAt = slices.Delete(st.forks, i, i+1), st.failures+1, time.Now()
			st.postpone(st.failedAt, time.Second<<min(st.failures, 6))
			r.poke()
		}
	})
}

func (r *readyForks) countLocked() (waiting, making int) {
	for _, st := range r.stocks {
		for _, f := range st.forks {
			if f.Ready != nil {
				waiting++
			} else {
				making++
			}
		}
	}
	return waiting, making
}

func (r *readyForks) dropUnsound(st *stock) {
	st.forks = slices.DeleteFunc(st.forks, func(f *readyFork) bool {
		unsound := f.Ready != nil && (!f.Alive() || f.Stale() || !f.files.Current())
		if unsound {
			r.drop(f)
		}
		return unsound
	})
}

// trim leaves the oldest.
func (r *readyForks) trim(st *stock, n int) {
	for len(st.forks) > n {
		last := len(st.forks) - 1
		r.drop(st.forks[last])
		st.forks = slices.Delete(st.forks, last, last+1)
	}
}

func (r *readyForks) drop(f *readyFork) {
	if f.cancel(); f.Ready == nil {
		return
	}
	r.server.background.Go(func() {
		if err := f.Close(); err != nil {
			r.server.log.Error("cannot remove a ready fork", "error", err)
		}
	})
}
