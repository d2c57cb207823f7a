# SUITES picks among firecracker (the driver and its jail), qemu (that driver, on KVM), sandbox, builder, e2e, callers and cluster.
# RUN and SKIP are regular expressions of tests, TESTFLAGS goes to each suite's program, and TAGS=slow adds the heavy tests.
# Without KVM, or with EMULATE=1, they run in the host that mk/kvmhost/run emulates.
# KVMHOST_KERNEL (a Debian package), KVMHOST_CPU, KVMHOST_MEMORY and KVMHOST_TIMEOUT change that host.
FIRECRACKER ?= $(shell command -v firecracker)
JAILER ?= $(shell command -v jailer)
SUITES ?= firecracker e2e callers

.PHONY: test-firecracker

test-firecracker: install-test build ## the VM and end-to-end tests on FIRECRACKER=PATH JAILER=PATH
	$(GO_BUILD) -o bin/test-firecracker/ ./mk/kvmhost/prepare
	CGO_ENABLED=0 $(GO) test -trimpath -vet=off $(if $(TAGS),-tags $(TAGS)) -c -o bin/test-firecracker/ $$(mk/test-firecracker --folders $(SUITES))
	$(AS_ROOT) SOUK_FIRECRACKER='$(FIRECRACKER)' SOUK_JAILER='$(JAILER)' EMULATE='$(EMULATE)' \
		SOUK_TEST_RUN='$(value RUN)' SOUK_TEST_SKIP='$(value SKIP)' SOUK_TEST_FLAGS='$(TESTFLAGS)' mk/test-firecracker $(SUITES)
