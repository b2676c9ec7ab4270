"""Outcome and action labels: their types, their text, and how names bind to them."""

import enum
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_utility.errors import BindingError, SpecificationError

type Label = str | int | bool | float
type Labels = tuple[Label, ...]

PREFIXES = ("p_", "prob_", "proba_", "probability_", "pred_", ".pred_", "logit_", "score_")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NEGATING = re.compile(r"(?i:(?<![a-z])no[nt](?![a-z]))|No[nt]\b")


def as_label(value: Any) -> Label:
    """`value` as a plain Python label. A whole float is an integer, as in `classes_` of 0., 1."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise SpecificationError(f"A label must be text, a number or a Boolean, not {value!r}.")


def as_labels(values: Iterable[Any], what: str) -> Labels:
    """A non-empty tuple of distinct labels."""
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise SpecificationError(f"Give the {what} as a list, in order, not as {values!r}.")
    labels = tuple(as_label(value) for value in values)
    if not labels:
        raise SpecificationError(f"The {what} are empty; give at least one.")
    if len(set(labels)) < len(labels) or len(set(map(text, labels))) < len(labels):
        values_seen, texts_seen = Counter(labels), Counter(map(text, labels))
        twins = [x for x in labels if values_seen[x] > 1 or texts_seen[text(x)] > 1]
        raise SpecificationError(f"The {what} must be distinct, but these repeat: {listed(twins)}.")
    return labels


def text(label: Label) -> str:
    """The label as Polars would cast it to String."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def listed(items: Iterable[object], most: int = 12) -> str:
    """A list for a message, shortened when long."""
    everything = list(items)
    rest = f", ... ({len(everything):,} in all)" if len(everything) > most else ""
    return f"[{', '.join(map(repr, everything[:most]))}{rest}]"


def as_series(labels: Sequence[Label]) -> pl.Series:
    """The labels in the type that results have: their own if they share one, else an Enum."""
    kinds = {type(label) for label in labels}
    if kinds == {bool}:
        return pl.Series(labels, dtype=pl.Boolean)
    if kinds == {int}:
        return pl.Series(labels, dtype=pl.Int64)
    if kinds <= {int, float}:
        return pl.Series([float(label) for label in labels], dtype=pl.Float64)
    texts = [text(label) for label in labels]
    return pl.Series(texts, dtype=pl.Enum(texts))


def from_texts(texts: Sequence[str]) -> Labels:
    """Labels read from text: integers or Booleans if all of them are."""
    if all(_PLAIN_INTEGER.fullmatch(item) for item in texts):
        return tuple(int(item) for item in texts)
    if all(item.lower() in ("true", "false") for item in texts):
        return tuple(item.lower() == "true" for item in texts)
    return tuple(texts)


def from_names(names: Sequence[str]) -> Labels:
    """The labels that column names stand for when nothing else says."""
    for prefix in PREFIXES:
        if all(name.lower().startswith(prefix) and name[len(prefix) :] for name in names):
            names = [name[len(prefix) :] for name in names]
            break
    return as_labels(from_texts(names), "labels in the column names")


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


class Lookup:
    """Finds labels by their text; letter case may differ where that leaves one reading."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._exact = {text(label): index for index, label in enumerate(labels)}
        folds = Counter(_fold(key) for key in self._exact)
        self._folded = {_fold(k): i for k, i in self._exact.items() if folds[_fold(k)] == 1}
        self._flags: dict[str, int] = {}
        # Polars, pandas and files pass the same flags around as either type.
        digits, words = ("0", "1"), ("false", "true")
        for ours, others in (digits, words), (words, digits):
            if set(ours) <= set(self._folded):
                self._flags |= {b: self._folded[a] for a, b in zip(ours, others, strict=True)}

    def find(self, label: Label) -> int | None:
        key = text(label)
        if key in self._exact:
            return self._exact[key]
        return self._folded.get(_fold(key), self._flags.get(_fold(key)))

    def permutation(self, labels: Sequence[Label]) -> list[int] | None:
        """The index of each of `labels`, if they are all of ours, each once."""
        found = [index for index in map(self.find, labels) if index is not None]
        return found if len(labels) == len(set(found)) == len(self._exact) else None


def index_of(label: Any, labels: Sequence[Label], what: str) -> int:
    """The position of one label, or an error that lists the choices."""
    index = Lookup(labels).find(as_label(label))
    if index is None:
        raise BindingError(f"{label!r} is not one of the {what} {listed(labels)}.")
    return index


def bind_names(names: Sequence[str], labels: Sequence[Label]) -> list[int] | None:
    """The label that each name stands for, once an affix shared by all of them is removed."""
    if len(names) != len(labels):
        return None
    lookup = Lookup(labels)
    if (exact := lookup.permutation(names)) is not None:
        return exact
    shortest = min(names, key=len)
    readings = set()
    for start, trail in _shared_affixes(names):
        if lookup.find(shortest[start : len(shortest) - trail]) is None:
            continue
        if any(_splits_number(n, start) or _splits_number(n, len(n) - trail) for n in names):
            continue
        if _NEGATING.search(f"{shortest[:start]} {shortest[len(shortest) - trail :]}"):
            continue
        reading = lookup.permutation([name[start : len(name) - trail] for name in names])
        if reading is not None:
            readings.add(tuple(reading))
    return list(readings.pop()) if len(readings) == 1 else None


def _shared_affixes(names: Sequence[str]) -> list[tuple[int, int]]:
    def shared(words: Iterable[Iterable[str]]) -> int:
        same = [len({c.casefold() for c in column}) == 1 for column in zip(*words, strict=False)]
        return [*same, False].index(False)

    lead, trail = shared(names), shared(map(reversed, names))
    return [(i, j) for i in range(lead + 1) for j in range(trail + 1)]


def _splits_number(name: str, at: int) -> bool:
    return 0 < at < len(name) and name[at - 1 : at + 1].isdigit()


def named_by(name: str, labels: Sequence[Label]) -> int | None:
    """The label that a lone column names: as it is, or after one of `PREFIXES`.

    A bare number names nothing, since pandas numbers columns by their position.
    """
    if name.isdigit():
        return None
    lookup = Lookup(labels)
    cores = name, without_prefix(name)
    return next((index for index in map(lookup.find, cores) if index is not None), None)


def without_prefix(name: str) -> str:
    plain = name.lower().replace(" ", "_")
    return next((name[len(p) :] for p in PREFIXES if plain.startswith(p)), name)


def positive(labels: Sequence[Label]) -> int | None:
    """The position of 1 or True, if the labels are 0 and 1 or the Booleans."""
    flags = Lookup(labels).permutation([False, True])
    return flags[1] if flags else None
