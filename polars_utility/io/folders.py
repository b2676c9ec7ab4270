"""A local folder of partitioned Parquet files.

Readers agree on two layouts. In the usual one, `key=value` folders carry the keys and the files do
not, since pyarrow and pandas refuse a key that is in both. Where a folder's name cannot carry a
value, the files lie side by side and hold their keys.

The partitions that stay are linked into the draft, so that one swap publishes the whole folder.
"""

import contextlib
import os
import random
import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from polars_utility.errors import Advice, FileError
from polars_utility.io import partitions, swaps
from polars_utility.io.drafts import Draft, Writer
from polars_utility.io.partitions import Partition, Replace
from polars_utility.text import storage

_FILE = "\0file"  # A column name that no data has.


@dataclass(frozen=True)
class Part:
    """One Parquet file, whose rows all belong to one partition."""

    path: Path
    partition: Partition
    holds_keys: bool


def _scan(files: Path | list[Path], **options: Any) -> pl.LazyFrame:
    return pl.scan_parquet(files, glob=False, hive_partitioning=False, **options)


class FolderDraft(Draft):
    def __init__(
        self,
        location: storage.Location,
        write: Writer,
        schema: pl.Schema,
        keys: Sequence[str],
        replace: Replace,
    ) -> None:
        super().__init__(location, write)
        self.schema, self.replace = schema, replace
        self.keys = self.key_types = {key: schema[key] for key in keys}
        # A Parquet file needs at least one column.
        self.always_flat = len(keys) == len(schema) or bool(partitions.unnameable(self.keys, []))
        self._written = self.home / "written"
        self._key_rows: list[pl.DataFrame] = []
        self._naming, self._stopped = threading.Lock(), False

    def check_target(self) -> None:
        swaps.check_swappable(self.target)

    def plan(self, query: pl.LazyFrame) -> pl.LazyFrame:
        self._written.mkdir()
        files = pl.PartitionBy(
            self._written,
            key=list(self.keys),
            include_key=self.always_flat,
            file_path_provider=self._name_file,
        )
        return self.write(query, files)

    def _name_file(self, request: Any) -> str:
        """Files are only numbered for now, so that no two can have the same name."""
        with self._naming:
            if self._stopped:
                raise FileError(f"Writing {self.target} has been given up.")
            self._key_rows.append(request.partition_keys)
            return f"{len(self._key_rows) - 1}.unfinished"

    def stop(self, failed: bool) -> None:
        """A failed query returns before its writers end, and they would make the folder again."""
        with self._naming:
            self._stopped = True
        deadline = time.monotonic() + 2
        while failed and self._written.exists() and not self.path.exists():
            if len(os.listdir(self._written)) >= len(self._key_rows) or time.monotonic() > deadline:
                break
            time.sleep(0.01)

    def seal(self) -> None:
        self.path.mkdir()
        values = pl.concat(self._key_rows) if self._key_rows else pl.DataFrame(schema=self.keys)
        new = [
            Part(self._written / f"{number}.unfinished", partition, self.always_flat)
            for number, partition in enumerate(partitions.partitions_of(values))
        ]
        self._wait_for_turn()
        self.check_target()
        ours = self._found = swaps.files_in(self.target)[0]
        earlier = [] if self.replace == "all" else self._earlier_parts(ours)
        kept = self._kept(earlier, new)
        flat = self._is_flat(earlier, kept, new)
        folder_id = swaps.ids_in(self.target)[0] if kept else self.run

        def place(part: Part, name: str) -> Path:
            folder = self.path / ("" if flat else partitions.folder_of(self.keys, part.partition))
            folder.mkdir(parents=True, exist_ok=True)
            return folder / name

        fresh = []
        for number, part in enumerate(kept):
            # A file keeps its name, by which other programs know it, unless the layout changes.
            renamed = f"part-{self.run}_old{number:08}-{folder_id}.parquet"
            if part.holds_keys != flat:
                fresh.append(place(part, renamed))
                self._drop_keys(part.path, fresh[-1])
            else:
                moves = flat and part.path.parent != self.target
                _link(part.path, place(part, renamed if moves else part.path.name))
        for number, part in enumerate(new):
            fresh.append(place(part, f"part-{self.run}_{number:08}-{folder_id}.parquet"))
            if part.holds_keys == flat:
                part.path.rename(fresh[-1])
            else:
                self._add_keys(part.path, values[number], fresh[-1])
        if not (kept or new):
            # Readers need one file, to learn the columns.
            fresh.append(self.path / f"part-empty-{folder_id}.parquet")
            self.write(pl.LazyFrame(schema=self.schema), fresh[-1]).collect()
        for marked in swaps.ids_in(self.target) if kept else [folder_id]:
            (self.path / f"{swaps.MARKER}{marked}").touch()
        with ThreadPoolExecutor(16) as pool:  # The disk serves several requests in one pass.
            list(pool.map(storage.flush, fresh))
        self._copy_access(ours, fresh)

    def publish(self) -> None:
        # The runs of other users cannot be seen, and so do not wait for their turn.
        if swaps.files_in(self.target)[0] != self._found:
            raise FileError(f"Another run changed {self.target} meanwhile. Run this one again.")
        swaps.swap(self.path, self.target)

    def rescue(self, home: Path) -> None:
        swaps.restore(home, self.target)

    def _wait_for_turn(self) -> None:
        """Two runs that published at once would each drop the partitions that the other added."""
        flag = self.home / "publishing"
        while True:
            flag.touch()
            if not any((home / flag.name).exists() for home in self.live_drafts()):
                return
            flag.unlink()
            time.sleep(random.SystemRandom().uniform(0.01, 0.1))

    def _earlier_parts(self, files: list[Path]) -> list[Part]:
        if not files or (len(files) == 1 and _scan(files).head(1).collect().is_empty()):
            return []
        keys, columns = list(self.keys), _scan(files[0]).collect_schema()
        named = [partitions.read_folder_names(f.relative_to(self.target).parts[:-1]) for f in files]
        otherwise = partitions.partitioned_otherwise(self.target, list(named[0]), keys)
        if named[0] and list(named[0]) != keys:
            raise otherwise
        if not set(keys) <= set(columns):
            if not named[0]:
                raise otherwise
            return [Part(f, tuple(n.values()), False) for f, n in zip(files, named, strict=True)]
        # Version 0.1 put the keys in both places, and those in the files are the exact ones.
        rows = _scan(files, include_file_paths=_FILE).select(pl.selectors.by_name(*keys, _FILE))
        values = rows.unique(maintain_order=True).collect()
        paths = values.drop_in_place(_FILE)
        if paths.is_duplicated().any():
            raise otherwise
        found = zip(paths, partitions.partitions_of(values), strict=True)
        return [Part(Path(path), partition, True) for path, partition in found]

    def _kept(self, earlier: list[Part], new: list[Part]) -> list[Part]:
        before, after = ({part.partition for part in parts} for parts in (earlier, new))
        partitions.check_not_null(after, list(self.keys), self.replace)
        staying = partitions.surviving(before, after, list(self.keys), self.replace, self.target)
        partitions.check_not_stale(
            staying, after, list(self.keys), self.replace, self.set_aside, self.target
        )
        kept = [part for part in earlier if part.partition in staying]
        if kept and new:
            old, added = (dict(_scan(parts[0].path).collect_schema()) for parts in (kept, new))
            partitions.check_same_columns(self.keys | old, self.keys | added, self.target)
        return kept

    def _is_flat(self, earlier: list[Part], kept: list[Part], new: list[Part]) -> bool:
        """A folder keeps its layout, since other programs have come to rely on it."""
        if earlier and earlier[0].path.parent == self.target:
            return True
        obstacle = partitions.unnameable(self.keys, [part.partition for part in kept + new])
        if not (obstacle or self.always_flat):
            return False
        if earlier and not earlier[0].holds_keys:
            misfit = partitions.unnameable(self.keys, [part.partition for part in kept])
            if misfit and not self.always_flat:
                raise FileError(
                    f"The keys of the new rows have another type than {misfit} in {self.target}, "
                    "so one partition could be there twice. Cast them to the earlier type.",
                    partitions.REPLACE_ALL,
                )
            raise FileError(
                f"{self.target} keeps its keys in the names of folders, from which readers would "
                f"not get back {obstacle or 'rows that have no other column'}. Change that, or "
                "write the earlier and the new rows together to a new folder.",
                Advice("replace_all", 'With replace="all", that folder may be this one.'),
            )
        return True

    def _add_keys(self, source: Path, keys: pl.DataFrame, target: Path) -> None:
        rows = _scan(source).with_columns(pl.lit(value).first() for value in keys.get_columns())
        self.write(rows.select(pl.selectors.by_name(self.schema.names())), target).collect()
        source.unlink()

    def _drop_keys(self, source: Path, target: Path) -> None:
        with source.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
        metadata.pop("ARROW:schema", None)
        rows = _scan(source).drop(pl.selectors.by_name(list(self.keys)))
        rows.sink_parquet(target, metadata=metadata)

    def _copy_access(self, earlier: list[Path], fresh: list[Path]) -> None:
        if not self.target.exists():
            return
        for file in fresh if earlier else []:
            storage.copy_access(earlier[0], file)
        for folder, _, _ in os.walk(self.path, topdown=False):
            old = self.target / Path(folder).relative_to(self.path)
            storage.copy_access(old if old.is_dir() else self.target, Path(folder))


def _link(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # Some file systems have no hard links.
        os.link(source, target)
        return
    target.touch(exist_ok=False)  # A copy onto another link would change a published file.
    shutil.copyfile(source, target)
    storage.flush(target)
    storage.copy_access(source, target)
