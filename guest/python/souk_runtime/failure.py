"""Tells the publisher what went wrong, in their own frames only."""

import os
import sys
import traceback

from . import link

_RUNTIME_DIR = os.path.dirname(__file__) + os.sep
_STDLIB_DIR = os.path.dirname(os.__file__) + os.sep


class ContractError(Exception):
    """The agent does not fit its contract. No traceback would help."""


def report(error: BaseException, uncaught: bool = True) -> link.Ending:
    if isinstance(error, SystemExit):
        return _exited(error.code)
    if isinstance(error, ContractError):
        _print(f"{error}\n")
        return link.Ending(1, link.RAISED, str(error))

    details = traceback.TracebackException.from_exception(error)
    _hide_runtime(details)
    if not (uncaught and _call_excepthook(error)):
        _print("".join(details.format()))
    summary = [line for line in details.format_exception_only() if not line.startswith(" ")]
    reason = link.OUT_OF_MEMORY if isinstance(error, MemoryError) else link.RAISED
    return link.Ending(1, reason, "".join(summary).strip())


def _call_excepthook(error: BaseException) -> bool:
    """Error trackers and loggers hear of a crash this way. Returns whether one has."""
    if sys.excepthook is sys.__excepthook__:
        return False
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_RUNTIME_DIR):
        frames = frames.tb_next
    try:
        sys.excepthook(type(error), error.with_traceback(frames), frames)
    except BaseException:
        return False
    return True


def _exited(code: object) -> link.Ending:
    if code is None or isinstance(code, int):
        return link.Ending((code or 0) % 256, link.EXITED, "")
    _print(f"{code}\n")
    return link.Ending(1, link.RAISED, str(code))


def _hide_runtime(details: traceback.TracebackException) -> None:
    """Drop our frames, and the standard library's that only we called."""
    kept = []
    ours = True
    for frame in details.stack:
        if frame.filename.startswith((_RUNTIME_DIR, "<frozen importlib", "<frozen runpy")):
            ours = True
        elif not (ours and frame.filename.startswith(_STDLIB_DIR)):
            ours = False
            kept.append(frame)
    details.stack[:] = kept
    grouped = getattr(details, "exceptions", None) or ()
    for other in (details.__cause__, details.__context__, *grouped):
        if other:
            _hide_runtime(other)


def _print(text: str) -> None:
    # Straight to the descriptor if the agent has closed or dropped the stream.
    try:
        sys.stderr.write(text)
    except (AttributeError, OSError, ValueError):
        os.write(2, text.encode(errors="replace"))
