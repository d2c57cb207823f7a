"""Starts a bundle's server. Unlike -m, this keeps the bundle off the path until it is wanted."""

import os
import sys

sys.path[0] = os.path.dirname(os.path.dirname(__file__))

from souk_runtime.server import main  # noqa: E402

main()
