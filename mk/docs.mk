.PHONY: docs
docs: install-build ## generate the manual's tables of commands and routes again
	CGO_ENABLED=0 $(GO) test -trimpath -vet=off ./cmd/souk/cli -run TestTheManualsTables -update-docs
