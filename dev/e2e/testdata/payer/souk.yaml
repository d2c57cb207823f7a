name: python
version: 1.0.0
description: Makes calls that are held, with clients that have short timeouts.
runtime: python
entrypoint: agent.py:handler
scopes: [stripe:refunds]
limits: {timeout: 2m}
