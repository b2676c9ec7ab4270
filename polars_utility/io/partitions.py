"""Which partitions a run replaces, and which values the name of a folder can carry."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import polars as pl

from polars_utility.errors import Advice, FileError, SpecificationError
from polars_utility.labels import listed

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# A partition is known by the text of its keys' values.
Partition = tuple[str | None, ...]
Replace = str | Sequence[str] | None

REPLACE_ALL = Advice("replace_all", 'Pass replace="all" to remove all the earlier rows.')
_TYPE_TEXT = Advice("type_text", "Cast the columns of text.")
_LONGEST_NAME = 255  # Bytes, on most file systems.
_INTEGER, _DATE = r"0|-?[1-9]\d{0,17}", r"\d{4}-\d\d-\d\d"
_KEY = re.compile(r"[^\W_][\w .()-]*")
# Readers infer a type from a folder's name. They give these texts back with the same spelling...
_SAME_SPELLING = re.compile(rf"{_INTEGER}|{_DATE}|true|false", re.ASCII)
# ...but some reader turns each of these into another number, date, time or truth value, or a null.
_REINTERPRETED = re.compile(
    r"\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?[df]?|[-+]?(inf|infinity|nan)|0x[\da-f]+|0b[01]+"
    r"|\d{1,4}[-/. ]\d{1,2}[-/. ]\d{1,4}([\sTZ+-].*)?|\d{8}[\sT]\d.*|\d\d?:\d\d.*"
    rf"|true|false|null|epoch|{NO_VALUE}|)\s*",
    re.ASCII | re.IGNORECASE | re.DOTALL,
)


def partitions_of(keys: pl.DataFrame) -> list[Partition]:
    """The partition of each row. Values that differ at all have different texts."""
    return list(zip(*map(_texts, keys.get_columns()), strict=True))


def _texts(values: pl.Series) -> list[str | None]:
    if isinstance(values.dtype, pl.Datetime):
        return values.cast(pl.String).str.replace(r"\.0+$", "").to_list()
    if values.dtype.is_float():
        return values.replace(0, 0).cast(pl.String).to_list()  # Minus zero is zero.
    if _spelling(values.dtype):
        return values.cast(pl.String).to_list()
    values = values.to_physical() if values.dtype.is_temporal() else values
    return [None if value is None else str(value) for value in values.to_list()]


def _spelling(dtype: Any) -> str | None:
    """The pattern of the texts that readers give back, or None if they do so for no value."""
    if dtype.is_integer():
        return _INTEGER
    if dtype.is_float():
        return r"-?\d+\.\d+"
    if isinstance(dtype, pl.Datetime):
        return None if dtype.time_zone else rf"{_DATE} \d\d:\d\d:\d\d"
    if dtype == pl.Date:
        return _DATE
    return "(?s).*" if dtype in (pl.String, pl.Enum, pl.Categorical, pl.Boolean) else None


def unnameable(keys: Mapping[str, Any], partitions: Iterable[Partition]) -> str | None:
    """What `key=value` folders could not carry faithfully, or None if they can carry it all."""
    for name, dtype in keys.items():
        if not _KEY.fullmatch(name):
            return f"the key {name!r}"
        if not _spelling(dtype):
            return f"the key {name!r} of type {dtype}"
    for (name, dtype), values in zip(keys.items(), zip(*partitions, strict=True), strict=False):
        is_text = dtype in (pl.String, pl.Enum, pl.Categorical)
        spelling, folded = re.compile(str(_spelling(dtype))), dict[str, str]()
        for value in dict.fromkeys(values):
            if value is None:
                continue
            changed = is_text and _REINTERPRETED.fullmatch(value)
            if (
                not spelling.fullmatch(value)
                or (changed and not _SAME_SPELLING.fullmatch(value))
                or len(folder_of([name], (value,)).encode()) > _LONGEST_NAME
            ):
                return f"{name}={value[:60]!r}"
            # Some disks ignore letter case, and the way in which an accent is encoded.
            twin = folded.setdefault(unicodedata.normalize("NFC", value).casefold(), value)
            if twin != value:
                return f"both {name}={twin!r} and {name}={value!r}"
    return None


def folder_of(keys: Iterable[str], partition: Partition) -> str:
    """The partition's folder. Spark undoes escapes byte by byte, so only ASCII is escaped."""

    def escaped(value: str) -> str:
        value = "".join(quote(letter, safe="") if letter.isascii() else letter for letter in value)
        return re.sub(r"\.$", "%2E", value)  # Windows drops a dot at the end of a name.

    return "/".join(
        f"{key}={NO_VALUE if value is None else escaped(value)}"
        for key, value in zip(keys, partition, strict=True)
    )


def read_folder_names(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.split("=") for folder in folders)
    return {unquote(key): None if value == NO_VALUE else unquote(value) for key, value in pairs}


def replaced_by(keys: Sequence[str], replace: Replace) -> list[str]:
    """The keys whose values in the new rows tell which of the earlier rows go."""
    if replace is None or replace in ("partitions", "all"):
        return list(keys)
    if isinstance(replace, list | tuple) and replace and set(replace) <= set(keys):
        return list(dict.fromkeys(replace))
    raise SpecificationError(
        f'What to replace must be "partitions", "all" or a list of some partition keys '
        f"({listed(keys) or 'there are none'}), not {replace!r}."
    )


def surviving(
    earlier: Collection[Partition],
    new: Iterable[Partition],
    keys: Sequence[str],
    replace: Replace,
    where: object,
) -> set[Partition]:
    """The earlier partitions that stay. Unless told to keep or remove them, there must be none."""
    places = [keys.index(key) for key in replaced_by(keys, replace)]
    rewritten = {tuple(partition[i] for i in places) for partition in new}
    others = {old for old in earlier if tuple(old[i] for i in places) not in rewritten}
    if others and replace is None:
        names = sorted(unquote(folder_of(keys, partition)) for partition in others)
        keep = Advice("replace_partitions", 'Pass replace="partitions" to keep them.')
        if len(keys) > 1:
            # With a decision among the keys, "partitions" would keep the old rows of a rerun.
            keep = Advice(
                "replace_run",
                'Name the keys that tell runs apart, as in replace=["day"], to keep the rows of '
                "other runs.",
            )
        raise FileError(
            f"{where} holds partitions that the new rows lack, and they would be removed: "
            f"{listed(names)}.",
            keep,
            REPLACE_ALL,
        )
    return set() if replace == "all" else others


def check_not_computed(
    keys: Sequence[str], replace: Replace, results: Collection[str] = ("decision", "prediction")
) -> None:
    """A rerun may give a row another result, and so would not replace its old partition."""
    if replace in (None, "all") or len(keys) < 2:
        return
    if made := [key for key in replaced_by(keys, replace) if key in results]:
        others = [key for key in keys if key not in results]
        raise SpecificationError(
            f"The result {listed(made)} cannot say what to replace: after a rerun, a row could be "
            "there with both its old and its new value.",
            Advice("replace_others", f"Pass replace={others!r}.", {"keys": others})
            if others
            else REPLACE_ALL,
        )


def check_not_null(new: Collection[Partition], keys: Sequence[str], replace: Replace) -> None:
    """Refuse a null in a key that says what to replace.

    Any run may have such rows, so nothing tells a rerun from a run that would remove another's.
    """
    if replace in (None, "all"):
        return
    for key in replaced_by(keys, replace):
        if any(partition[keys.index(key)] is None for partition in new):
            raise FileError(
                f"The partition key {key!r} is null in some rows, so the next run that has such "
                "rows could replace them. Nothing was changed. Fill the nulls in, or partition "
                "also by a column that tells runs apart.",
                Advice("replace_keys", 'Then name that column alone, as in replace=["night"].'),
            )


def check_not_stale(
    kept: Iterable[Partition],
    new: Iterable[Partition],
    keys: Sequence[str],
    replace: Replace,
    set_aside: Sequence[pl.DataFrame],
    where: object,
) -> None:
    """Refuse to keep a partition whose new rows were all set aside.

    Its rows would pass for this run's. To remove them would let one stray row erase a day.
    """
    if not set_aside:
        return
    invalid = pl.concat(set_aside)
    known = [key for key in replaced_by(keys, replace) if key in invalid.columns]

    def by_known(partitions: Iterable[Partition]) -> set[Partition]:
        return {tuple(partition[keys.index(key)] for key in known) for partition in partitions}

    rejected = partitions_of(pl.DataFrame([invalid.get_column(key) for key in known]))
    if stale := (by_known(kept) - by_known(new)).intersection(rejected):
        names = sorted(unquote(folder_of(known, partition)) for partition in stale)
        raise FileError(
            f"{where} holds earlier rows for {listed(names)}, where every new row is invalid, so "
            "nothing was changed. Mend the new rows. Or leave them out of the input to keep the "
            "earlier ones, or delete the earlier ones first."
        )


def check_same_columns(earlier: Mapping[str, Any], new: Mapping[str, Any], where: object) -> None:
    """Partitions with different columns could not be read as one table."""
    differences = [
        f"{name!r} is {earlier.get(name, 'absent')} there and {new.get(name, 'absent')} here"
        for name in dict.fromkeys([*earlier, *new])
        if name not in earlier or name not in new or earlier[name] != new[name]
    ]
    if differences:
        raise FileError(
            f"The new rows do not fit the partitions that stay in {where}: "
            f"{'; '.join(differences[:8])}. Give them the same columns and types.",
            *[_TYPE_TEXT] * any(new[n] == pl.String != earlier.get(n, new[n]) for n in new),
            REPLACE_ALL,
        )


def partitioned_otherwise(where: object, earlier: Sequence[str], keys: Sequence[str]) -> FileError:
    same = Advice("partition_by", f"Pass partition_by={list(earlier)}.", {"keys": list(earlier)})
    return FileError(
        f"{where} is not partitioned by {listed(keys)}, so all its rows would be removed.",
        *([same] if earlier else []),
        REPLACE_ALL,
    )
