.PHONY: clients dist-clients
clients: install-lint ## generate the Python and TypeScript clients' types again
	scripts/clients generate

dist-clients: ## a wheel and an npm package, in dist/
	@scripts/install clients
	scripts/clients pack '$(or $(DIST),dist)'
