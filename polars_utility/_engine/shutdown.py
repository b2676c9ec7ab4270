"""Lets the process end cleanly after a failed query.

Polars raises as soon as one part of a query fails, while its other threads may still be inside
our functions. If Python shuts down under such a thread, the process aborts.
"""

import atexit
import sys
import time
from types import FrameType

_LONGEST_WAIT = 120  # Seconds. A thread may be compiling a kernel.
_PAUSE = 0.001
_CALM = 0.2  # Seconds without a call, after which no more are expected.
_failed_at = -_CALM


def note_failed_query() -> None:
    """Make an exit that follows at once also wait for calls that have yet to begin."""
    global _failed_at
    _failed_at = time.monotonic()


def _called_by_polars(frame: FrameType) -> bool:
    while frame.f_back is not None:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "")
    return module != __name__ and module.partition(".")[0] in ("polars", "polars_utility")


@atexit.register
def _wait_for_polars() -> None:
    deadline, calm = time.monotonic() + _LONGEST_WAIT, _failed_at + _CALM
    while time.monotonic() < deadline:
        time.sleep(_PAUSE)  # A thread that waits for the interpreter has no frame until it gets in.
        if any(map(_called_by_polars, sys._current_frames().values())):
            calm = time.monotonic() + _CALM
        elif time.monotonic() >= calm:
            return
