name: clients
version: 1.0.0
description: Drives each kind of brokered call with the standard library alone.
runtime: python
entrypoint: agent.py:handler
scopes: [invoices:read, model:openai, model:anthropic, github:read]
limits: {timeout: 10m, disk: 64MiB, tool_calls: 500}
