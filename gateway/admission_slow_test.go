//go:build slow

package gateway_test

import (
	"testing"

	"github.com/soukhq/souk/dev/testenv/postgres"
)

// SQLite admits one run at a time, and PostgreSQL many.
func TestAdmissionOnPostgreSQL(t *testing.T) {
	server := postgres.Start(t)
	for name, test := range map[string]func(*testing.T){
		"invoke": TestInvokeReturnsTheRun, "idempotency": TestAnIdempotencyKeyStartsOneRun, "cancel": TestCancel,
		"limits": TestOneTenantOrListingCannotTakeEverything, "shedding": TestRunsStayOnTheHotHostThenSpillThenQueueThenAreShed,
		"storage": TestWhatAnAccountKeepsIsLimitedAndCanBeFreed, "new snapshot": TestAnUpgradedFleetGetsANewSnapshotOfTheSameVersion,
		"statements": TestStatementsSumExactlyToTheRuns, "cap": TestATenantPaysNoMoreThanItAgreedTo,
		"revocation": TestARevocationStopsEveryHostUntilItIsLifted, "disabling": TestDisablingAnAccountEndsAllItsWork,
		"consent": TestAWiderVersionIsHeldBackUntilItIsAccepted, "turns": TestTurnsAreTakenInOrderAndStoredOnlyIfTheySucceed,
	} {
		t.Run(name, func(t *testing.T) {
			databases.Store(t, server.NewDatabase(t))
			test(t)
		})
	}
}
