package pid1

import "github.com/soukhq/souk/guest/proto"

// hold stops hearing a run, for its guest is to be paused. If the run is over, its Exit is on
// the way, and is all the answer that the host needs.
func (s *server) hold() {
	if s.held = s.command.assigned && s.command.pid != 0; s.held {
		s.host.send(proto.Held, nil)
	}
}
