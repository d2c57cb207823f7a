package invoker

import (
	"fmt"
	"sync"
	"time"

	"github.com/soukhq/souk/internal/bundle/inputschema"
	"github.com/soukhq/souk/internal/machine/sandbox"
	"github.com/soukhq/souk/internal/run"
)

// largeResult is the size from which results are checked one at a time, since a check takes many times as much memory.
const largeResult = 128 << 10

var (
	outputSchemas inputschema.Checker
	checkingLarge sync.Mutex
)

// holdToTerms judges how the agent ended by what only the offer tells.
func (a *attempt) holdToTerms(outcome sandbox.Outcome) sandbox.Outcome {
	switch offer := a.offer; {
	case outcome.Status == run.TimedOut && offer.Hurried:
		// Otherwise any tenant could make a listing's runs suspicious.
		outcome.Abnormal = false
		outcome.Error = fmt.Sprintf("the run did not finish within the timeout of %s that it was invoked with", time.Duration(offer.Manifest.Limits.Timeout))
	case outcome.Status == run.Succeeded && offer.OutputSchema != nil:
		if len(outcome.Result) >= largeResult {
			checkingLarge.Lock()
			defer checkingLarge.Unlock()
		}
		if err := outputSchemas.Check(offer.SnapshotDigest, offer.OutputSchema, outcome.Result); err != nil {
			outcome.Status, outcome.Result, outcome.Error = run.Failed, nil, "the result does not pass the listing's output_schema: "+err.Error()
		}
	}
	return outcome
}
