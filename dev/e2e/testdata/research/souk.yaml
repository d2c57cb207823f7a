name: research
version: 1.0.0
description: Uses APIs that it declares itself, one through its vendor's own client.
runtime: python
entrypoint: agent.py:handler
scopes: [model:anthropic, model:anthropic:search]
connections:
  tavily: {hosts: [api.tavily.com], env: TAVILY_API_KEY, key_from: publisher}
  crm: {hosts: [crm.example.test, inside.example.test], key_from: tenant, auth: {header: X-Api-Key}}
limits: {timeout: 10m, disk: 64MiB}
selftest:
  input: {step: search}
  connections:
    tavily: {results: [{title: canned}]}
