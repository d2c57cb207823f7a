name: probe
version: 1.0.0
description: Runs the Python that it is given, so that one build serves many tests.
runtime: python
entrypoint: agent.py:handler
warm: entrypoint
selftest:
  input: {code: "leave_traces()"}
scopes: [notes:read, listing:dev/probe]
egress:
  allow: [notes.example.test:8080]
limits: {timeout: 10m, memory: 256MiB, disk: 256MiB, tool_calls: 5}
