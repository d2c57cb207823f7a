package invoker

import "time"

// A clock counts a run's time against limits.timeout. While the run waits, only the CPU time that it uses counts,
// so waiting is free and computing beside a wait is not. While its guest is paused, nothing does.
type clock struct {
	used time.Duration
	// cpu returns the guest's CPU time so far.
	cpu func() (time.Duration, error)

	// since is zero while the clock is stopped.
	since    time.Time
	waiting  bool
	cpuSince time.Duration
}

// run counts the time up to now, and goes on as told.
func (c *clock) run(waiting bool) {
	now := time.Now()
	var cpu time.Duration
	var err error
	if c.waiting || waiting {
		cpu, err = c.cpu()
	}
	if elapsed := now.Sub(c.since); !c.since.IsZero() {
		if c.waiting && err == nil {
			elapsed = min(elapsed, cpu-c.cpuSince)
		}
		c.used += elapsed
	}
	c.since, c.waiting, c.cpuSince = now, waiting && err == nil, cpu
}

func (c *clock) stop() {
	c.run(false)
	c.since = time.Time{}
}
