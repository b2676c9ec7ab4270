"""Whether 1.500 in a file is a thousand and a half, or one and a half."""

from collections.abc import Sequence

import polars as pl

from polars_utility.cli.inputs.source import Part
from polars_utility.errors import Advice, FileError
from polars_utility.text import numbers
from polars_utility.text.numbers import Mark

STATE_MARK = Advice("decimal_mark", "Or state the decimal mark.")


class DecimalMarks:
    """Reads the numbers of one file, by the mark that was stated or that its first rows show.

    Attributes:
        shown: The stated mark, or those that the first rows show in these columns.
    """

    def __init__(self, part: Part, names: Sequence[str], stated: Mark | None) -> None:
        self._file, self._is_stated = part.name, stated is not None
        own: dict[str, set[Mark]] = {name: {stated} for name in names} if stated else {}
        if names and not stated:
            first = part.first_rows(names).get_columns()
            own = {n: {*numbers.evidence(texts)} for n, texts in zip(names, first, strict=True)}
        self.shown: set[Mark] = {mark for marks in own.values() for mark in marks}
        mark = next(iter(self.shown)) if len(self.shown) == 1 else None
        # Semicolons go with decimal commas, so there a score's point says nothing of an amount.
        is_shared = mark == "," or part.separator != ";"
        self._marks = {name: mark if is_shared or own[name] else None for name in names}
        # Where the decimal mark is a comma, spreadsheets separate cells by anything but a comma.
        self._dot_is_usual = not self.shown and part.separator in ", "
        self._unclear: str | None = None
        self._contrary: str | None = None

    def read(self, name: str, texts: pl.Series, signs: set[str]) -> pl.Series:
        """One batch of a column, with null for what is no number or has two readings."""
        mark = self._marks[name]
        values = numbers.read_numbers(texts, mark, self._dot_is_usual, signs)
        if not self._is_stated and (mark or self._dot_is_usual):
            self._check(texts.filter(values.is_not_null()), mark or ".")
        return values

    def _check(self, texts: pl.Series, mark: Mark) -> None:
        """Raises once the file has both a number that relied on `mark` and one that belies it."""
        plain = f"^-?[0-9]+([{mark}]([0-9]{{1,2}}|[0-9]{{4,}}))?$"
        # Most scores start so. That is quick to test, and leaves a number one reading.
        texts = texts.filter(~texts.str.starts_with(f"0{mark}"))
        others = texts.filter(~texts.str.contains(plain)).unique(maintain_order=True)
        if others.is_empty():
            return
        if self._unclear is None:
            is_unclear = numbers.tidy(pl.col("text")).str.contains(numbers.AMBIGUOUS)
            if len(found := others.to_frame("text").filter(is_unclear)):
                self._unclear = found.item(0, 0)
        if contrary := numbers.evidence(others).get("," if mark == "." else "."):
            self._contrary = contrary
        if self._unclear and self._contrary:
            raise FileError(
                f"In {self._file}, {self._unclear!r} has two readings: the first rows suggest the "
                f"decimal mark {mark!r}, but a later one has {self._contrary!r}. Write all numbers "
                "in one way.",
                STATE_MARK,
            )
