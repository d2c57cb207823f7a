package gateway

import (
	"time"

	"github.com/soukhq/souk/gateway/internal/schedules"
)

// SchedulerAt is the gateway's scheduler, with its clock stopped at a time.
func (s *Server) SchedulerAt(now time.Time) *schedules.Scheduler {
	stopped := *s.scheduler
	stopped.Now = func() time.Time { return now }
	return &stopped
}
