name: agent
version: 1.0.0
runtime: python
entrypoint: agent.py:handler
scopes: [bench:read, model:bench]
selftest:
  input: {nonce: selftest}
  tools:
    bench.reverse: {text: tsetfles}
  models:
    openai:
      - choices:
          - finish_reason: tool_calls
            message:
              role: assistant
              tool_calls:
                - {id: "1", type: function, function: {name: reverse, arguments: '{"text": "selftest"}'}}
      - tsetfles
limits: {memory: 512MiB, timeout: 30m}
