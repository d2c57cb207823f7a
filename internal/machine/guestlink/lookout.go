package guestlink

import "github.com/soukhq/souk/guest/proto"

// LookOut has init end the next command or task if it turns out to be a server. With only, it ends it anyway once that is known.
func (s *Session) LookOut(only bool) {
	var payload []byte
	if only {
		payload = []byte{1}
	}
	s.queued = proto.Append(s.queued, proto.Lookout, payload)
}
