"""What CSV and NDJSON input share: reading in blocks, which serves pipes and compressed files."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from polars_utility.cli.inputs.files import DataFile
from polars_utility.errors import FileError, UtilityError

BLOCK_BYTES = 2**22
LONGEST_ROW = 2**26
# How each kind of file starts. A pipe has no ending to tell it by.
_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ)|(?P<zstd>\x28\xb5\x2f\xfd)"
    rb"|(?P<parquet>PAR1\x15)|(?P<ipc>ARROW1\0)"
)


def read_lines(file: DataFile, stream: IO[bytes], size: int) -> bytes:
    """At least `size` bytes, up to the end of a line; fewer only at the end of the file."""
    try:
        block = stream.read(size)
        _require_text(file, block)
        if len(block) < size or block.endswith(b"\n"):
            return block
        if b"\n" in block or b"\r" not in block:
            rest = stream.readline(LONGEST_ROW)
        else:
            up_to_return = iter(lambda: stream.read(1).strip(b"\r"), b"")
            rest = b"".join(itertools.islice(up_to_return, LONGEST_ROW)) + b"\r"
    except UtilityError:
        raise
    except Exception as error:  # Each codec has an exception of its own for damaged data.
        raise FileError(f"Cannot read {file}: {error}.") from None
    if len(rest) >= LONGEST_ROW:
        raise too_long(file)
    return block + rest


def _require_text(file: DataFile, block: bytes) -> None:
    if not (found := _SIGNATURES.match(block)):
        return
    kind = found.lastgroup
    if kind in ("parquet", "ipc"):
        raise FileError(f"{file} is {kind}, not {file.format}. Pass --input-format {kind}.")
    raise FileError(f"{file} is compressed with {kind}. Unpack it first, as with {kind} -dc.")


def too_long(file: DataFile) -> FileError:
    return FileError(
        f"A row of {file} is longer than {LONGEST_ROW >> 20} MiB. Is a quote left open, or is it "
        "no file of rows?"
    )


def scan_blocks(frames: Callable[[], Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """A query over the frames that a function yields."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # Polars leaves it to a source to do what was pushed down to it.
        for frame in frames():
            if most is not None:
                frame, most = frame.head(most), most - frame.height
            if predicate is not None:
                frame = frame.filter(predicate)
            yield frame if columns is None else frame[columns]
            if most is not None and most <= 0:
                return

    return register_io_source(source, schema=schema, is_pure=True)
