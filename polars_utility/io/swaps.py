"""Swapping one of our folders for another, while keeping the files that are not ours.

Each folder holds an empty marker with its id, and the names of our files end in that id.
"""

import ctypes
import errno
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from polars_utility.errors import FileError

MARKER = "_polars-utility-"
_MARKER = re.compile(MARKER + "([0-9a-f]{12})")


def ids_in(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [found[1] for name in names if (found := _MARKER.fullmatch(name))]


def files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Our Parquet files in a folder, and the files that we did not write."""
    ids = "|".join(ids_in(folder))
    pattern = re.compile(rf"([^/=]+=[^/]*/)*part-\w+-({ids})\.parquet")
    ours, foreign = [], []
    for name in _names_under(folder) if folder.is_dir() else []:
        if ids and pattern.fullmatch(name):
            ours.append(name)
        elif not _MARKER.fullmatch(name):
            foreign.append(name)
    return [folder / name for name in sorted(ours)], [folder / name for name in foreign]


def _names_under(folder: Path | str, prefix: str = "") -> Iterator[str]:
    """A link counts as a file. A folder that cannot be read is an error, as it may hold rows."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _names_under(entry.path, f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def check_swappable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise FileError(
            f"{folder} exists and is not a folder, as partitions need. Choose another path."
        )
    if not os.access(folder, os.W_OK):
        raise FileError(f"{folder} is read-only.")
    if Path.cwd().is_relative_to(folder) or os.path.ismount(folder):
        raise FileError(f"{folder} cannot be replaced while in use. Write to a folder inside it.")
    is_ours = bool(ids_in(folder))
    for path in files_in(folder)[1]:
        if path.suffix.lower() in (".parquet", ".pq") or not (is_ours or path.parent == folder):
            raise FileError(
                f"{folder} holds {path.relative_to(folder)}, which this package did not write "
                "and will not delete or mix with its output. Move it, or choose another folder."
            )


def swap(new: Path, target: Path) -> None:
    """Put a folder in the target's place. The old one ends up beside `new`, for `restore`."""
    if not target.exists():
        new.rename(target)
        return
    waiting = new.rename(new.with_name("swap"))
    if not _exchange(waiting, target):
        target.rename(new.with_name("earlier"))
        waiting.rename(target)


def restore(home: Path, target: Path) -> None:
    """Undo a swap that stopped halfway, and put back the files that belong to someone else."""
    if (home / "earlier").exists() and not target.exists():
        (home / "earlier").rename(target)
    for retired in (home / "swap", home / "earlier"):
        if not retired.exists():
            continue
        for path in files_in(retired)[1]:
            kept = target / path.relative_to(retired)
            kept.parent.mkdir(parents=True, exist_ok=True)
            path.rename(kept.with_name(f"{kept.name}.earlier") if kept.exists() else kept)
        # Half a deletion would leave our files without their marker, to be taken for foreign.
        retired.rename(home / f"spent-{retired.name}")


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    if sys.platform != "linux" or not hasattr(
        libc := ctypes.CDLL(None, use_errno=True), "renameat2"
    ):
        return False
    here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    if libc.renameat2(here, os.fsencode(a), here, os.fsencode(b), exchange) == 0:
        return True
    if (code := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.EPERM):
        return False
    raise OSError(code, os.strerror(code), str(b))
