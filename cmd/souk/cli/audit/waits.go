package audit

import (
	"fmt"
	"io"

	"github.com/soukhq/souk/cmd/souk/cli/show"
	souk "github.com/soukhq/souk/sdk/go"
)

func showWaits(w io.Writer, audit *souk.Audit) {
	if len(audit.Waits) > 0 {
		fmt.Fprintln(w)
		t := show.NewTable(w, "WAIT", "FOR", "TOOL OR RUN", "BEGAN", "ENDED", "RESULT", "KEY")
		for _, wait := range audit.Waits {
			t.Row(wait.ID, wait.For, show.Clip(wait.Tool+wait.Child, show.MaxCellLength), show.Time(wait.OpenedAt), show.Time(wait.EndedAt), wait.Result, wait.Key)
		}
		t.End()
	}
	if len(audit.Attempts) > 0 {
		fmt.Fprintln(w)
		t := show.NewTable(w, "ATTEMPT", "HOST", "BEGAN", "ENDED")
		for _, attempt := range audit.Attempts {
			t.Row(attempt.Epoch, attempt.Host, show.Time(attempt.StartedAt), show.Time(attempt.EndedAt))
		}
		t.End()
	}
}
