"""Has any Python that a server's command starts become a member. See package serving."""

import contextlib
import os
import sys

_HERE = os.path.dirname(__file__)


def _join() -> None:
    folder = os.environ.get("SOUK_SERVING", "")
    if not folder or not os.path.exists(f"{folder}/options"):
        return
    sys.path.insert(0, os.path.dirname(_HERE))
    try:
        from souk_runtime import member
    except (ImportError, SyntaxError, TypeError):
        return  # This Python is too old, so the server will start in each run.
    finally:
        sys.path.remove(os.path.dirname(_HERE))
    member.join(folder)


sys.path[:] = [path for path in sys.path if path != _HERE]
_join()

# The one that this has hidden.
_this = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    __import__(__name__)
sys.modules.setdefault(__name__, _this)
