package sandbox

import (
	"fmt"
	"strconv"

	"github.com/soukhq/souk/guest/proto"
)

// LookOut is for a build: the next Run fails, and does not hang, if the agent turns out to be a server.
// With only, Run ends as soon as the agent is seen to be none.
func (s *Sandbox) LookOut(only bool) { s.session.LookOut(only) }

// listensOn returns zero unless the lookout ended the command.
func listensOn(ending proto.Ending) int {
	if ending.Code != proto.ExitListens || ending.Reason != proto.Exited {
		return 0
	}
	port, _ := strconv.Atoi(ending.Message) // An agent's own exit has no message.
	return port
}

// serverAdvice has the lines that a server's manifest lacks.
func serverAdvice(port int) string {
	return fmt.Sprintf(`the agent is a server: it listens on port %d, and would wait there until its timeout. Add these lines to souk.yaml, with the path that takes the input:
serve:
  port: %d
  path: /invocations`, port, port)
}
