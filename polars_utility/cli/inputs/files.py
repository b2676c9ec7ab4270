"""The data files that a path, glob, folder or URL stands for, and their bytes."""

import contextlib
import fnmatch
import glob
import importlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from polars_utility.errors import FileError
from polars_utility.io.partitions import read_folder_names
from polars_utility.io.sinks import FORMATS
from polars_utility.labels import listed
from polars_utility.text import storage
from polars_utility.text.numbers import Mark

STANDARD_STREAM = "-"
TEXT_FORMATS = ("csv", "ndjson")
# Spark and BigQuery give NDJSON the ending .json.
_ENDINGS = {ending: name for name, group in FORMATS.items() for ending in group} | {
    ".json": "ndjson"
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd"}
# For each kind of table, the folder that says which data files are current, and a file in it.
_TABLE_LOGS = {
    "Delta": ("_delta_log", "*"),
    "Iceberg": ("metadata", "*.metadata.json*"),
    "Hudi": (".hoodie", "hoodie.properties"),
}


@dataclass(frozen=True)
class Reading:
    """What the user has said about the input. None leaves it to the files to show."""

    format: str | None = None
    stream_format: str = "csv"
    separator: str | None = None
    header: bool | None = None
    row_names: bool = False
    decimal: Mark | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    storage_options: dict[str, str] | None = None


@dataclass(frozen=True)
class DataFile:
    """A file or a Delta table, with the partition keys in the names of its folders."""

    path: str
    format: str
    keys: Mapping[str, str | None] = field(default_factory=dict)
    copy_of: str | None = None

    def __str__(self) -> str:
        path = self.copy_of or self.path
        return "standard input" if path == STANDARD_STREAM else storage.shown(path)

    @contextlib.contextmanager
    def open(self, reading: Reading) -> Iterator[IO[bytes]]:
        """The bytes of a text file, unpacked."""
        with contextlib.ExitStack() as stack:
            if self.path == STANDARD_STREAM:
                stream: Any = sys.stdin.buffer
            elif storage.is_url(self.path):
                stream = stack.enter_context(storage.open_bytes(self.path, reading.storage_options))
            else:
                stream = stack.enter_context(open(self.path, "rb"))
            if codec := _COMPRESSIONS.get(_endings(self.path)[-1]):
                stream = stack.enter_context(
                    importlib.import_module(f"compression.{codec}").open(stream)
                )
            yield stream


def _endings(path: str) -> list[str]:
    name = path.partition("?")[0] if storage.is_url(path) else path
    return ["", "", *Path(name.lower()).suffixes]


def format_in_name(path: str) -> str | None:
    """The format that a file's ending says, looking past that of a compressed text file."""
    *_, inner, last = _endings(path)
    if last in _COMPRESSIONS:
        return _ENDINGS[inner] if _ENDINGS.get(inner) in TEXT_FORMATS else None
    return _ENDINGS.get(last)


def find_files(patterns: Sequence[str], reading: Reading) -> list[DataFile]:
    """Every file that the arguments stand for. A file that cannot be read is never passed over."""
    named = dict.fromkeys(map(os.path.expanduser, patterns))
    files = [file for pattern in named for file in _files_of(pattern, reading)]
    _refuse_parts_of_tables(
        [f.path for f in files if f.path in named and f.format != "delta"], reading
    )
    _refuse_uncommitted([file.path for file in files if file.format != "delta"], reading)
    # A shell hands over a glob as single files. Keys that tell them apart must not be lost.
    keys = [_keys_in(file.path) for file in files]
    if all(own.keys() == keys[0].keys() for own in keys) and any(own != keys[0] for own in keys):
        return [replace(file, keys=own) for file, own in zip(files, keys, strict=True)]
    return files


def _files_of(pattern: str, reading: Reading) -> list[DataFile]:
    if pattern == STANDARD_STREAM:
        return [DataFile(pattern, reading.format or reading.stream_format)]
    remote = storage.is_url(pattern)
    if _has_log(pattern, "Delta", reading):
        return [DataFile(pattern, "delta")]
    paths = _objects(pattern, reading) if remote else _local_files(pattern)
    if not paths:
        raise FileError(f"No file matches {storage.shown(pattern)}.")
    alone = paths == [pattern]
    if not alone:
        # A table holds files of other kinds too, but that it is a table is the thing to say.
        _refuse_parts_of_tables(paths, reading)
    return [
        DataFile(path, _format(path, reading, alone), {} if alone else _keys_in(path))
        for path in paths
    ]


def _format(path: str, reading: Reading, alone: bool) -> str:
    if found := reading.format or format_in_name(path):
        return found
    if path.lower().endswith(".zip"):
        raise FileError(f"{storage.shown(path)} is an archive; unpack it first.")
    fix = "" if alone else " If it is no data, name the data with a glob such as 'folder/*.csv'."
    raise FileError(
        f"Cannot tell the format of {storage.shown(path)}, which ends in none of "
        f"{', '.join(_ENDINGS)}. Pass --input-format.{fix}"
    )


def _is_hidden(name: str) -> bool:
    """Writers give such names to markers, checksums and drafts."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _local_files(pattern: str) -> list[str]:
    if os.path.exists(pattern) and not os.path.isdir(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        return sorted(_files_under(pattern, ()))
    found: set[str] = set()
    typed = Path(pattern).parts
    for match in glob.glob(pattern, recursive=True):
        if any(_is_hidden(name) and name not in typed for name in Path(match).parent.parts):
            continue  # Spark keeps the attempts of its tasks in `_temporary`.
        hidden = _is_hidden(os.path.basename(match.rstrip("/")))
        if os.path.isdir(match):
            found.update(() if hidden else _files_under(match, ()))
        elif not hidden or format_in_name(match):
            found.add(match)
    return sorted(found)


def _files_under(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:
        raise FileError(f"The link {folder} leads back to a folder that holds it. Remove the link.")
    for entry in list(os.scandir(folder)):
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _files_under(entry.path, (*above, real))
        elif entry.is_file():
            yield entry.path
        else:
            raise FileError(f"{entry.path} is a broken link, or no ordinary file. Mend or move it.")


def _objects(url: str, reading: Reading) -> list[str]:
    if url.startswith("http"):
        return [url]
    fixed = re.split(r"[*?\[]", url)[0]
    folder = url.rstrip("/") if fixed == url else fixed.rpartition("/")[0]
    if fixed == url and format_in_name(url):
        # Spark gives folders such endings, and a reader of one object may have no right to list.
        inside = _listing(folder, reading)
    else:
        inside = storage.list_objects(f"{folder}/", reading.storage_options)
    names = [path[len(folder) + 1 :] for path in inside if not path.endswith("/")]
    names = [name for name in names if not any(map(_is_hidden, name.split("/")))]
    if fixed != url:
        wanted = url[len(folder) + 1 :]
        if wanted in names:
            return [url]
        names = [name for name in names if _matches(name.split("/"), wanted.split("/"))]
    elif not inside and (reading.format or format_in_name(url)):
        return [url]
    return sorted(f"{folder}/{name}" for name in names)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder that holds it, matches a glob."""
    if not pattern or pattern == [""]:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    first = bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0])
    return first and _matches(parts[1:], pattern[1:])


def _listing(folder: str, reading: Reading) -> list[str]:
    with contextlib.suppress(FileError, OSError):
        if not storage.is_url(folder):
            return os.listdir(folder)
        if not folder.startswith("http"):
            return storage.list_objects(f"{folder}/", reading.storage_options)
    return []


def _has_log(folder: str, kind: str, reading: Reading) -> bool:
    log, entry = _TABLE_LOGS[kind]
    paths = _listing(f"{folder.rstrip('/')}/{log}", reading)
    return any(fnmatch.fnmatchcase(path.rpartition("/")[2], entry) for path in paths)


def _refuse_parts_of_tables(paths: list[str], reading: Reading) -> None:
    """A table's folder keeps the files of its earlier versions, with rows since deleted."""
    stored = (path for path in paths if (reading.format or format_in_name(path)) == "parquet")
    one_in_each = {os.path.dirname(path): path for path in stored}.values()
    folders = {folder for path in one_in_each for folder in storage.folders_above(path)}
    for folder in sorted(folders):
        for kind in _TABLE_LOGS:
            if not _has_log(folder, kind, reading):
                continue
            fix = (
                f"Give the table itself as the input: {storage.shown(folder)}"
                if kind == "Delta"
                else "Export its current rows to Parquet or Delta first."
            )
            raise FileError(
                f"The input lies in the {kind} table {storage.shown(folder)}, whose files also "
                f"hold deleted and outdated rows. {fix}"
            )


def _refuse_uncommitted(paths: list[str], reading: Reading) -> None:
    """A Spark stream leaves the files of a failed batch in place, and writes their rows again."""
    above: dict[str, list[str]] = {}
    inside: dict[str, list[str]] = {}
    for path in paths:
        if path == STANDARD_STREAM:
            continue
        if (parent := os.path.dirname(path)) not in above:
            above[parent] = storage.folders_above(path)
        for folder in above[parent]:
            inside.setdefault(folder, []).append(path)
    for folder, own in inside.items():
        log = f"{folder}/_spark_metadata"
        if not (entries := [os.path.basename(entry) for entry in _listing(log, reading)]):
            continue
        committed: set[bytes] = set()
        for entry in (entry for entry in entries if not _is_hidden(entry)):
            with DataFile(f"{log}/{entry}", "ndjson").open(reading) as stream:
                committed.update(re.findall(rb'"path":"[^"]*/([^"/]*)"', stream.read()))
        if stray := [path for path in own if os.fsencode(os.path.basename(path)) not in committed]:
            raise FileError(
                f"The Spark stream that writes {storage.shown(folder)} has not committed "
                f"{listed(list(map(storage.shown, stray)), 3)}, whose rows may be there twice. "
                "Wait for the stream to finish, and move away what is still not committed."
            )


def _keys_in(path: str) -> dict[str, str | None]:
    folders = path.split("/")[:-1] if storage.is_url(path) else Path(path).parent.parts
    return read_folder_names(name for name in folders if re.fullmatch(r"[^=]+=[^=]*", name))
