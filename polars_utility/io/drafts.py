"""Output that appears whole or not at all.

A query writes into a private, hidden folder, and one step then publishes the result. A lock shows
that the folder is in use, so a later run can clear up after a killed one.
"""

import contextlib
import glob
import os
import shutil
import sys
import tempfile
import threading
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import polars as pl

from polars_utility.text import storage

# Gives a query its sink: the query and where Polars is to write, to the query that writes.
Writer = Callable[[pl.LazyFrame, Any], pl.LazyFrame]


class Draft:
    """The hidden folder of one run. Enter it, run its `plan`, then `seal` and `publish`."""

    # Whether `publish` still has work to do that may well fail, such as an upload.
    publishing_may_fail = False
    # The partition keys with their stored types, known once the draft has been entered.
    key_types: Mapping[str, Any] = {}

    def __init__(self, location: storage.Location, write: Writer) -> None:
        self.write = write
        if storage.is_url(location):
            name = f"polars-utility-{zlib.crc32(os.fsencode(location)):08x}"
            self.target = Path(tempfile.gettempdir(), name)
        else:
            self.target = storage.local_path(location)
        self.run = uuid.uuid4().hex[:12]
        checksum = zlib.crc32(os.fsencode(self.target.name))
        self._prefix = f".{self.target.stem[:40]}-{checksum:08x}-draft-"
        self.home = self.target.with_name(self._prefix + self.run)
        self.path = self.home / "unfinished"
        self.set_aside: list[pl.DataFrame] = []

    def check_target(self) -> None:
        """Refuse a target that could not be replaced, before the query runs."""

    def plan(self, query: pl.LazyFrame) -> pl.LazyFrame:
        """The query with a sink into the draft."""
        return self.write(query, self.path)

    def plan_set_aside(self, rows: pl.LazyFrame) -> list[pl.LazyFrame]:
        """The query, if one is needed, that notes the keys of these rows in `set_aside`."""
        present = rows.collect_schema()
        keys = [
            pl.selectors.by_name(key).as_expr().cast(dtype, strict=False)
            for key, dtype in self.key_types.items()
            if key in present
        ]
        if not keys:
            return []
        return [rows.select(keys).unique().sink_batches(self.set_aside.append, lazy=True)]

    def seal(self) -> None:
        """Make every check, and do all the work, that does not touch the target."""

    def publish(self) -> None:
        raise NotImplementedError

    def stop(self, failed: bool) -> None:
        """End whatever still works in the draft's folder."""

    def rescue(self, home: Path) -> None:
        """Take out of a draft's folder whatever must outlive it."""

    def __enter__(self) -> Self:
        from filelock import FileLock

        self.target.parent.mkdir(parents=True, exist_ok=True)
        list(self.live_drafts())
        self.check_target()
        self.home.mkdir(mode=0o700)
        self._lock = FileLock(self.home / "lock")
        self._lock.acquire()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            self.stop(failed=kind is not None)
            self.rescue(self.home)
        finally:
            self._lock.release()
        # Windows cannot delete a folder while the lock's file is open.
        shutil.rmtree(self.home, ignore_errors=True)

    def live_drafts(self) -> Iterator[Path]:
        """The folders of other runs on this target. Those of dead runs are cleared up."""
        from filelock import FileLock, Timeout

        for home in self.target.parent.glob(glob.escape(self._prefix) + "?" * len(self.run)):
            # Another user's folder cannot be read, and a folder may go at any moment.
            with contextlib.suppress(OSError):
                # A run that has only just begun holds no lock yet, and has written nothing.
                is_new = time.time() - home.stat().st_mtime < 60
                if home == self.home or (is_new and set(os.listdir(home)) <= {"lock"}):
                    continue
                try:
                    with FileLock(home / "lock", timeout=0):
                        self.rescue(home)
                    shutil.rmtree(home, ignore_errors=True)
                except Timeout:
                    yield home


class FileDraft(Draft):
    """One local file, published by a rename."""

    def check_target(self) -> None:
        storage.check_replaceable(self.target)

    def __enter__(self) -> Self:
        super().__enter__()
        self._stopped = threading.Event()
        self._failure: OSError | None = None
        self._flusher = threading.Thread(target=self._flush_meanwhile, daemon=True)
        self._flusher.start()
        return self

    def _flush_meanwhile(self) -> None:
        """Let the disk work beside the query, so that little is left for `seal` to wait for."""
        while not self._stopped.wait(0.1):
            try:
                if self.path.is_file():
                    storage.flush(self.path)
            except OSError as error:
                self._failure = error  # The system may report a lost write only once.

    def stop(self, failed: bool) -> None:
        self._stopped.set()
        self._flusher.join()

    def seal(self) -> None:
        self.stop(failed=False)
        if self._failure:
            raise self._failure
        storage.flush(self.path)
        if self.target.exists():
            storage.copy_access(self.target, self.path)

    def publish(self) -> None:
        os.replace(self.path, self.target)


class ObjectDraft(Draft):
    """One object in a bucket. It is written in the temporary folder, and uploaded when whole."""

    publishing_may_fail = True

    def __init__(self, url: str, write: Writer, storage_options: storage.StorageOptions) -> None:
        super().__init__(url, write)
        self.url, self.storage_options = url, storage_options

    def check_target(self) -> None:
        storage.check_reachable(self.url, self.storage_options)

    def publish(self) -> None:
        storage.upload(self.path, self.url, self.storage_options)


class StandardOutput(Draft):
    """Rows go straight out, since a pipe cannot take them back."""

    def __init__(self, write: Writer) -> None:
        self.write = write

    def __enter__(self) -> Self:
        sys.stdout.flush()
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def plan(self, query: pl.LazyFrame) -> pl.LazyFrame:
        return self.write(query, getattr(sys.stdout, "buffer", sys.stdout))

    def seal(self) -> None:
        sys.stdout.flush()

    def publish(self) -> None:
        pass
