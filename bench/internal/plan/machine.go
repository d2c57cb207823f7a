package plan

import (
	"container/heap"
	"math"
)

// A machine is cores and a clock, in seconds. Jobs share the cores equally, and none uses more than one.
// Idle jobs share what the others leave. Each core in use slows the rest, until with all of them work takes slowest times as long.
type machine struct {
	size, slowest      float64
	now                float64
	timers, busy, idly queue
}

// A queue is jobs that all advance at one speed. It is a heap, with the one that ends first on top.
type queue struct {
	jobs []job
	// served is how far a job that had been there all along would have come.
	served float64
}

type job struct {
	doneAt float64
	then   func()
}

func (m *machine) wait(seconds float64, then func())        { m.timers.add(seconds, then) }
func (m *machine) compute(seconds float64, then func())     { m.busy.add(seconds, then) }
func (m *machine) computeIdly(seconds float64, then func()) { m.idly.add(seconds, then) }

// within returns a function that calls then, and calls it after a time if nobody has. Only the first call counts.
func (m *machine) within(seconds float64, then func()) func() {
	called := false
	once := func() {
		if !called {
			called = true
			then()
		}
	}
	m.wait(seconds, once)
	return once
}

// runUntil returns early if the end is infinite and nothing is left to do.
func (m *machine) runUntil(end float64) {
	for {
		busy := float64(m.busy.Len())
		queues := [...]*queue{&m.timers, &m.busy, &m.idly}
		idly, pace := float64(m.idly.Len()), 1/m.slowest
		if inUse := max(busy+idly, 1); inUse < m.size {
			pace = 1 / (1 + (m.slowest-1)*(inUse-1)/(m.size-1))
		}
		speeds := [...]float64{1, pace * min(1, m.size/max(busy, 1)), pace * min(1, max(m.size-busy, 0)/max(idly, 1))}
		var first *queue
		step := end - m.now
		for i, q := range queues {
			if q.Len() > 0 && speeds[i] > 0 {
				if left := max(q.jobs[0].doneAt-q.served, 0) / speeds[i]; left < step {
					first, step = q, left
				}
			}
		}
		if math.IsInf(step, 1) {
			return
		}
		m.now += step
		for i, q := range queues {
			q.served += step * speeds[i]
		}
		if first == nil {
			return
		}
		heap.Pop(first).(job).then()
	}
}

func (q *queue) add(work float64, then func()) {
	if work > 0 {
		heap.Push(q, job{q.served + work, then})
	} else {
		then()
	}
}

func (q *queue) Len() int           { return len(q.jobs) }
func (q *queue) Less(a, b int) bool { return q.jobs[a].doneAt < q.jobs[b].doneAt }
func (q *queue) Swap(a, b int)      { q.jobs[a], q.jobs[b] = q.jobs[b], q.jobs[a] }
func (q *queue) Push(x any)         { q.jobs = append(q.jobs, x.(job)) }

func (q *queue) Pop() any {
	last := q.jobs[len(q.jobs)-1]
	q.jobs = q.jobs[:len(q.jobs)-1]
	return last
}
