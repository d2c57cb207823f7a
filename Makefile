# Tools that Debian lacks go here, so that nothing is installed behind its back.
export SOUK_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/souk-tools
export PATH := $(SOUK_TOOLS)/go/bin:$(PATH):$(SOUK_TOOLS)/bin:/usr/sbin:/sbin

# Through env, because make finds a plain command on the PATH that it started with.
GO := env go
GO_BUILD := CGO_ENABLED=0 $(GO) build -trimpath
PACKAGES ?= ./... ./sdk/go/...
# VMs need root. Compiling does not, so only the programs run under sudo.
AS_ROOT := $(if $(filter 0,$(shell id -u)),env,sudo -E -H env PATH=$(PATH))
# Two packages at a time: most of them keep a core busy with an emulated VM.
GO_TEST := $(GO) test -trimpath -exec '$(AS_ROOT)' -count=1 -p 2 -timeout 30m

.PHONY: build demo test-unit test test-race test-slow bench lint install-build install-run install-test install-slow install-lint clean

build: install-build ## bin/souk, and the guest's init beside it
	$(GO_BUILD) -o bin/souk ./cmd/souk
	$(GO_BUILD) -buildvcs=false -ldflags='-s -w' -o bin/souk-init ./cmd/souk-init

demo: install-run build ## deploy and invoke an example agent
	$(GO_BUILD) -o bin/souk-demo ./dev/demo
	$(AS_ROOT) bin/souk-demo

# -short leaves out each test that asks dev/testenv for root, a VM, a server or a program.
test-unit: ## the quick tests, which need only Go
	CGO_ENABLED=0 $(GO) test -trimpath -short -vet=off $(TESTFLAGS) $(PACKAGES)

test: install-test build ## every test, on real VMs and servers
	SOUK_BIN=$(CURDIR)/bin/souk SOUK_INIT=$(CURDIR)/bin/souk-init CGO_ENABLED=0 \
		$(GO_TEST) $(TESTFLAGS) $(PACKAGES)

# The detector needs cgo. A server that it catches exits, and so fails its test.
test-race: install-test build ## the same tests under the race detector
	CGO_ENABLED=1 $(GO) build -trimpath -race -o bin/race/souk ./cmd/souk
	SOUK_BIN=$(CURDIR)/bin/race/souk SOUK_INIT=$(CURDIR)/bin/souk-init CGO_ENABLED=1 GORACE=halt_on_error=1 \
		$(GO_TEST) -race $(TESTFLAGS) $(PACKAGES)

test-slow: install-slow ## the heavy tests as well: real frameworks, every runtime
	$(MAKE) test TESTFLAGS='-tags slow -timeout 3h $(TESTFLAGS)'

bench: install-run build ## how fast runs start on this host
	$(AS_ROOT) bin/souk bench $(BENCHFLAGS)

lint: install-lint ## linters and type checkers
	@scripts/lint

install-build install-run install-test install-slow install-lint:
	@scripts/install $(@:install-%=%)

clean:
	rm -rf bin dist

include $(wildcard mk/*.mk)
