package public

import (
	"github.com/soukhq/souk/gateway/internal/records"
	souk "github.com/soukhq/souk/sdk/go"
)

// An outline is all that a publisher gets of a run that is not shared. Whatever an agent can vary in it is a way to
// pass its tenant's data to its publisher. Fields are kept by name, so a new one is hidden until it is listed here.
// It is made of the run's row alone, since the time taken to read its events would tell how many there are.
//
// docs/security.md gives the sum of those ways, about 20 bits: keep it true. They are the status (2 bits), the
// verdict (1), the denials (none, or 7 reasons times 3 counts: 4.5) and the time of the end (12.8, from the 6,900
// looks that one gateway allows in the default 10 minutes). Twice the time, or twice the gateways, adds a bit.

// Outline is the run as its publisher sees it.
func Outline(r *records.Run) souk.Run {
	// The agent chooses the moment at which the verdict turns, so that is held back until the end.
	verdict := souk.VerdictClean
	if r.Status.Done() {
		verdict = souk.Verdict(r.Verdict())
	}
	return souk.Run{
		ID: r.ID, Tags: tags(r), Hypervisor: r.Hypervisor, CreatedAt: r.CreatedAt,
		Status: status(r), Verdict: verdict, Charge: PriceOf(r.Charge()), Redacted: true,
	}
}

// OutlineRecord is the run's record as its publisher sees it.
func OutlineRecord(r *records.Run) souk.Audit {
	run := Outline(r)
	return souk.Audit{
		Run: run.ID, Tags: run.Tags, SnapshotDigest: r.Snapshot, Hypervisor: run.Hypervisor, CreatedAt: run.CreatedAt,
		Status: run.Status, Verdict: run.Verdict, Revocation: r.Revocation, Charge: run.Charge,
		ToolCalls: []souk.ToolCall{}, EgressDenials: []souk.EgressDenial{}, Traffic: []souk.HostTraffic{}, Denials: (*souk.DenialSummary)(r.DenialSummary()), Redacted: true,
	}
}

// PriceOf is the part of a charge that the version's price fixes.
func PriceOf(c souk.Charge) souk.Charge {
	return souk.Charge{Amount: c.Commission + c.Payout, Commission: c.Commission, Payout: c.Payout}
}
