"""Reads the trust store ahead for a run's first clients, each of which would parse all of it."""

import functools
import os
import ssl
from typing import Any

_SPARES = 3


def keep_spare_contexts() -> None:
    """Each is handed out once, unused, to a call that would have made the same."""
    store, create = os.environ.get("SSL_CERT_FILE", ""), ssl.create_default_context
    if not os.path.isfile(store) or _conditions(store)[0]:
        return
    conditions, spares = _conditions(store), [create(cafile=store) for _ in range(_SPARES)]

    @functools.wraps(create)
    def create_default_context(*arguments: Any, **options: Any) -> ssl.SSLContext:
        given = {name: value for name, value in options.items() if value is not None}
        try:
            if not arguments and given == {"cafile": store} and _conditions(store) == conditions:
                return spares.pop()
        except (IndexError, OSError):
            pass
        return create(*arguments, **options)

    ssl.create_default_context = create_default_context


def _conditions(store: str) -> tuple[object, ...]:
    file = os.stat(store)
    return os.environ.get("SSLKEYLOGFILE"), ssl.SSLContext, file.st_size, file.st_ctime_ns
