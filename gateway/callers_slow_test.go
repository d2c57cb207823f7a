//go:build slow

package gateway_test

import (
	"testing"

	"github.com/soukhq/souk/dev/testenv/postgres"
)

func TestA2AMCPAndTreesOnPostgreSQL(t *testing.T) {
	server := postgres.Start(t)
	for name, test := range map[string]func(*testing.T){
		"a task": TestAnA2ATaskStreamsAsksAndGoesOnAtAnotherGateway, "one run for a message": TestAnA2AMessageMakesOneRun,
		"strangers": TestA2AIsOnlyForWhoMayInvoke, "pushes": TestA2APushNotifications,
		"a dropped call": TestADroppedMCPCallIsNotASecondRun, "calls at once": TestIdenticalMCPCallsMadeAtOnceAreTwoRuns,
		"input requests": TestAQuestionIsAnInputRequestAndAnApprovalIsNotTheClients, "an earlier client": TestAnEarlierMCPClientAnswersAtAnotherGateway,
		"signing in": TestAnMCPClientSignsInAtAnyGatewayForMCPAlone, "refused sign-ins": TestWhatAnMCPSignInRefuses,
		"a child": TestAChildRunsOnceAndItsTreeIsShown, "a budget": TestParallelChildrenCannotOverspendTheirTree, "depth": TestATreeGrowsInATenantsLastPlaceUpToItsDepth,
		"waits beneath": TestWhoeverFollowsARunIsAskedForThoseBeneathIt, "waits beneath a task": TestAnA2ATaskAsksForThoseBeneathIt,
	} {
		t.Run(name, func(t *testing.T) {
			databases.Store(t, server.NewDatabase(t))
			test(t)
		})
	}
}
