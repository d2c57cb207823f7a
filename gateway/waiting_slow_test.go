//go:build slow

package gateway_test

import (
	"testing"

	"github.com/soukhq/souk/dev/testenv/postgres"
)

func TestWaitingOnPostgreSQL(t *testing.T) {
	server := postgres.Start(t)
	for name, test := range map[string]func(*testing.T){
		"resumed once": TestASuspendedRunOutlastsItsHostAndIsResumedOnce, "ahead of new runs": TestAResumedRunGoesAheadOfNewOnes,
		"ends where it lies": TestAWaitingRunEndsWhereItLies, "ends on a host": TestAWaitOnAHostEndsLikewise,
		"answers": TestAnAnswerGoesToTheQuestionThatIsMeant, "storage": TestAMachineCountsAgainstItsTenantAndIsItsRunsAlone,
		"decided once": TestAHeldCallIsDecidedOnceAndOnlyByItsTenant, "expiry": TestAnApprovalThatExpiresIsARefusal,
		"floods": TestARunCannotFloodItsTenant, "evidence": TestASuspiciousRunThatEndsSuspendedLeavesItsMachine,
		"history": TestATurnThatEndsSuspendedCountsInItsSessionsHistory, "cut off": TestAHostThatComesBackCannotActOnAnApproval,
	} {
		t.Run(name, func(t *testing.T) {
			databases.Store(t, server.NewDatabase(t))
			test(t)
		})
	}
}
