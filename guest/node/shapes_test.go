package node

import (
	"strings"
	"testing"

	"github.com/soukhq/souk/guest/guesttest"
)

func TestAnEntrypointRunsAsItsAuthorMeantOrIsRefusedBeforeTheSnapshot(t *testing.T) {
	for code, want := range map[string]string{
		`async (event, context, callback) => event.n`:     "1",
		`(event, context, callback) => callback(null, 1)`: "to a callback",
		`function (req, res) { res.end() }`:               "serve:\n",
		`Object.assign(() => {}, { listen() {} })`:        "serve:\n",
		`class Agent {}`: "is a class",
		`{ fetch() {} }`: "not a function",
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			got := onHost.Run(t, manifest("agent.js:default"), guesttest.Files{"agent.js": "module.exports = " + code})
			if !strings.Contains(got.Result, want) || (want == "1") != (got.Output == "parked") {
				t.Errorf("got %+v", got)
			}
		})
	}
}
