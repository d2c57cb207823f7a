# docs/verification.md describes these.
SEED ?= 1
SOAK_RUNS ?= 25000

.PHONY: drill soak
drill: ## every fault drill, in the order and timing of SEED
	$(MAKE) test PACKAGES='./dev/e2e/cluster -drill -seed $(SEED)' TESTFLAGS='-v -timeout 3h -run "TestCluster/(drills|overload)/$(RUN)"'

soak: ## SOAK_RUNS runs of every kind, then an honest listing beside hogs
	$(MAKE) test PACKAGES='./dev/e2e/cluster -soak $(SOAK_RUNS) -seed $(SEED)' TESTFLAGS='-v -timeout 6h -run "TestCluster/(soak|hogs)"'
