"""Compiled kernels on disk.

Numba's own cache misses edits to helpers in other files, can mix up entries that two processes
write at once, and crashes on a damaged file. Here each entry is one checksummed file, named by
all that it depends on. A cache that cannot be read or written only costs a compilation.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, config, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

from polars_utility._engine.dependencies import digest_of
from polars_utility._engine.notice import Notice

_DIGEST_SIZE = hashlib.sha256().digest_size
_SECONDS_KEPT = 30 * 24 * 3600
_notice = Notice()


def _folders() -> list[Path]:
    """Where entries may lie, in order of preference."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "polars_utility")]
    user = AppDirs(appname="polars_utility", appauthor=False).user_cache_dir
    return [Path(__file__).parent / "__pycache__", Path(user)]


def _classes_in(kind: Any) -> Iterator[type]:
    """The NamedTuple classes in a Numba type, whose methods a kernel may call."""
    if hasattr(kind, "instance_class"):
        yield kind.instance_class
    if isinstance(kind, tuple | numba.types.BaseTuple):
        for member in kind:
            yield from _classes_in(member)


class Cache:
    """The part of Numba's cache interface that a dispatcher uses."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.cache_path = str(_folders()[0])

    def _name(self, signature: Any, codegen: Any) -> str:
        code = digest_of([self._function, *_classes_in(tuple(signature))])
        setting = sys.version, numba.__version__, config.BOUNDSCHECK, codegen.magic_tuple()
        key = hashlib.sha256(f"{code} {signature} {setting}".encode()).hexdigest()[:32]
        return f"{self._function.__name__}-{key}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # A full refresh of the context would load all of Numba's typing, and scipy.linalg with it.
        rtsys.initialize(context)
        name = self._name(signature, context.codegen())
        for folder in _folders():
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            checksum, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
            if hashlib.sha256(payload).digest() == checksum:
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _notice.start()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        _notice.stop()
        if result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        name = self._name(signature, result.codegen)
        for folder in _folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                draft = folder / f"{name}.{uuid.uuid4().hex}"
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, folder / name)
                self._prune(folder)
                return

    def _prune(self, folder: Path) -> None:
        """Other installations may share the folder, so only old entries are removed."""
        for other in folder.glob(f"{self._function.__name__}-*.kernel*"):
            with contextlib.suppress(OSError):
                if other.stat().st_mtime < time.time() - _SECONDS_KEPT:
                    other.unlink()
