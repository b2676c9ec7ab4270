"""Tells a person who is waiting that a kernel is being compiled."""

import sys
import threading

SECONDS = 2.0
MESSAGE = "polars_utility is compiling. That happens once; the result is kept on disk."


class Notice:
    """Says so once, if compiling goes on for a while, on a terminal or in a notebook only."""

    def __init__(self) -> None:
        self._timer: threading.Timer | None = None
        self._said = False

    def start(self) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if watched and not self._said and self._timer is None:
            self._timer = threading.Timer(SECONDS, self._say)
            self._timer.daemon = True
            self._timer.start()

    def stop(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()

    def _say(self) -> None:
        self._said = True
        print(MESSAGE, file=sys.stderr, flush=True)
