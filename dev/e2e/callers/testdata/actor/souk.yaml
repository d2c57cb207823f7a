name: actor
version: 1.0.0
runtime: python
entrypoint: agent.py:handler
output_schema: output.json
scopes: [payments:write]
limits: {memory: 256MiB, timeout: 5m}
