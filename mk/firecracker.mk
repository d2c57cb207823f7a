# SUITES picks among firecracker (the driver and its jail), qemu (that driver, on KVM) and e2e. RUN=REGEXP picks tests.
# Without KVM, or with EMULATE=1, they run in the host that mk/kvmhost/run emulates, where e2e is cut to a few tests.
# KVMHOST_KERNEL (a Debian package), KVMHOST_CPU, KVMHOST_CPUS, KVMHOST_MEMORY and KVMHOST_TIMEOUT change that host.
FIRECRACKER ?= $(shell command -v firecracker)
JAILER ?= $(shell command -v jailer)
SUITES ?= firecracker e2e

.PHONY: test-firecracker

# Compiled first, because the emulated host would take hours over it.
test-firecracker: build ## the VM and end-to-end tests on FIRECRACKER=PATH JAILER=PATH
	@scripts/install kvmhost
	$(GO_BUILD) -o bin/test-firecracker/ ./mk/kvmhost/baseimage
	CGO_ENABLED=0 $(GO) test -trimpath -c -o bin/test-firecracker/ ./internal/machine/vm/firecracker ./internal/machine/vm/qemu ./dev/e2e
	$(AS_ROOT) SOUK_FIRECRACKER='$(FIRECRACKER)' SOUK_JAILER='$(JAILER)' RUN='$(value RUN)' EMULATE='$(EMULATE)' \
		mk/test-firecracker $(SUITES)
