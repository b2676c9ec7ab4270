"""Wide and long frames as tables."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_utility.errors import Advice, FileError
from polars_utility.labels import Labels, as_label, from_texts, listed
from polars_utility.tables import headers as wording
from polars_utility.tables.cells import Cells, axes, cell_name, check_size
from polars_utility.tables.headers import Unit, check_unit, is_value, side_of
from polars_utility.tables.values import are_numbers, as_cells, could_be_values, holds_values, plain

_LONG_HINT = "A long table needs the headers outcome, action and value."
_MOST_LONG_COLUMNS = 12


@dataclass(frozen=True)
class Sheet:
    """Columns under their headers, with what the file around them said.

    `banner` stands right above the column labels, and `name` is the file's name.
    """

    headers: Sequence[str]
    columns: Sequence[pl.Series]
    banner: str = ""
    titles: Sequence[str] = ()
    name: str = ""
    dot_is_usual: bool = True
    # Nested JSON and TOML leave no doubt that the first column holds the labels.
    is_wide: bool = False

    def only(self, positions: Sequence[int]) -> Sheet:
        headers = [self.headers[i] for i in positions]
        return replace(self, headers=headers, columns=[self.columns[i] for i in positions])

    def check_unit(self, header: str, unit: Unit) -> None:
        inside = [*self.titles, header]
        for words in inside:
            check_unit(words, unit)
        # A name such as loss_prevention.csv says less than the table itself does.
        if not any(map(wording.units_in, inside)):
            check_unit(self.name, unit, "The file is named")


def from_sheet(sheet: Sheet, unit: Unit) -> Cells:
    if len(sheet.headers) < 2 or not len(sheet.columns[0]):
        raise FileError(
            f"A table needs a column of outcomes, a column for each action, and at least one row; "
            f"found the headers {listed(sheet.headers)}."
        )
    for header, column in zip(sheet.headers, sheet.columns, strict=True):
        dtype = column.dtype
        if (dtype.is_nested() and plain(column) is column) or dtype in (pl.Object, pl.Binary):
            raise FileError(f"The column {header!r} has type {dtype}, not numbers or text.")
    if sheet.is_wide:
        return _from_wide(_without_notes(sheet), unit)
    long = _long_columns(sheet)
    if long is not None:
        return _from_long(sheet, unit, *long)
    return _from_wide(_without_notes(_labels_first(sheet)), unit)


def _long_columns(sheet: Sheet) -> tuple[int, int, int] | None:
    """The positions of the outcomes, the actions and the values, if the sheet is long."""
    headers = sheet.headers
    if len(headers) > _MOST_LONG_COLUMNS or any(map(wording.is_own_corner, headers)):
        return None
    sides = [side_of(header) for header in headers]
    named = [i for i, side in enumerate(sides) if side == "action"]
    named = [i for i in named if not wording.could_be_an_action(headers[i])] or named
    if sides.count("outcome") != 1 or len(named) != 1:
        return None
    outcome, (action,) = sides.index("outcome"), named
    if wording.could_be_an_action(headers[action]) and sheet.columns[outcome].is_unique().all():
        return None
    others = [i for i in range(len(headers)) if i not in (outcome, action)]
    values = [i for i in others if is_value(headers[i])]
    if len(values) > 1:
        raise FileError(f"Keep one column of values, not {listed(headers[i] for i in values)}.")
    # Without a telling name, only the last of three columns passes for values.
    if values or (others == [2] and len(headers[action].split()) == 1):
        return outcome, action, (values or others)[0]
    return None


def _labels_first(sheet: Sheet) -> Sheet:
    """Records may have their labels anywhere, and pandas and R put row numbers before them."""
    headers, everything = sheet.headers, range(len(sheet.headers))
    if side_of(headers[0]) or "\\" in headers[0] or wording.is_own_corner(headers[0]):
        return sheet
    exact = [i for i, h in enumerate(headers) if h.strip().lower() == "outcome"]
    exact += [i for i, h in enumerate(headers) if wording.is_own_corner(h)]
    numbered = len(headers) > 2 and not headers[0].strip() and _counts_rows(sheet.columns[0])
    if numbered and (exact or _heads_labels(sheet)):
        return _labels_first(sheet.only(everything[1:]))
    if could_start_with_row_numbers(sheet):
        raise FileError(
            f"The first column could be outcomes, or row numbers before the labels in "
            f"{headers[1]!r}. If it holds the outcomes, head it 'outcome'. Otherwise remove it, "
            "as index=False does in pandas."
        )
    return sheet.only([exact[0], *(i for i in everything if i != exact[0])]) if exact else sheet


def could_start_with_row_numbers(sheet: Sheet) -> bool:
    """Whether the second column could be the labels, with two actions or more after it."""
    if len(sheet.headers) < 4 or sheet.headers[0].strip() or not _counts_rows(sheet.columns[0]):
        return False
    tops, second = sheet.headers[1:], sheet.columns[1]
    if are_numbers(pl.Series(tops[:1])).all() or wording.marked(tops):
        return False
    numbers = plain(second).cast(pl.String).cast(pl.Float64, strict=False)
    return _counts_rows(numbers.sort()) or not holds_values(second)


def _heads_labels(sheet: Sheet) -> bool:
    """Whether the second header alone names a side, unlike "class A" beside "class B"."""
    sides = [side_of(header) for header in sheet.headers[1:_MOST_LONG_COLUMNS]]
    if sides[0] is None or sides.count(sides[0]) > 1:
        return False
    one_word = sheet.headers[1].strip().isalpha() and sheet.headers[1].lower() != "true"
    # Before a single other column, a word such as "target" is one of two actions.
    is_outcome = sides[0] == "outcome" and one_word and len(sides) > 2
    return is_outcome or not holds_values(sheet.columns[1])


def _counts_rows(column: pl.Series) -> bool:
    found = plain(column).cast(pl.String).cast(pl.Float64, strict=False).to_list()
    return found in (list(range(len(found))), list(range(1, len(found) + 1)))


def _without_notes(sheet: Sheet) -> Sheet:
    pairs = enumerate(zip(sheet.headers, sheet.columns, strict=True))
    return sheet.only(
        [i for i, (h, c) in pairs if not (i and wording.is_note(h)) or holds_values(c)]
    )


def _texts(column: pl.Series, what: str) -> list[str] | None:
    """The labels as text, unless the column gives them a type."""
    texts = [item and item.strip() for item in column] if column.dtype == pl.String else None
    if column.null_count() or (texts and not all(texts)):
        raise FileError(f"One of the {what} has no name; fill it in, or remove its cells.")
    return texts


def _labels(column: pl.Series, what: str) -> Labels:
    texts = _texts(column, what)
    if texts is None:
        return tuple(map(as_label, column))
    if all(re.fullmatch(r"-?[0-9]+\.0+", item) for item in texts):
        texts = [item.partition(".")[0] for item in texts]
    return from_texts(texts)


def _check_labelled(sheet: Sheet) -> None:
    """Refuse a sheet whose first row or first column could as well hold values."""
    corner = sheet.headers[0]
    if wording.is_corner(corner):
        return
    no_labels = Advice("from_matrix", "For bare numbers, use from_matrix.")
    top_row = are_numbers(pl.Series(sheet.headers, dtype=pl.String))
    if top_row[0]:
        raise FileError(
            f"The table has no labels: its first row is {listed(sheet.headers)}. Put the actions "
            "in a row above it and the outcomes in a column before it, under the header 'outcome'.",
            no_labels,
        )
    if not top_row[1:].all() and could_be_values(sheet.columns[0]):
        raise FileError(
            f"The first column, {corner!r}, holds numbers, which could be outcomes or the values "
            "of an action. Head it 'outcome', or add a column of outcomes before it.",
            no_labels,
        )
    if top_row.any() and (len(sheet.columns[0]) == 1 or _has_zero_diagonal(sheet)):
        raise FileError(
            f"The first row, {listed(sheet.headers)}, could hold actions or the values of an "
            f"outcome. Write 'outcome' in the place of {corner!r}, or add a header above it."
        )


def _has_zero_diagonal(sheet: Sheet) -> bool:
    """Whether the header, taken for the first row, gives a square of the usual kind."""
    if len(sheet.columns[0]) + 2 != len(sheet.headers):
        return False
    diagonal = [sheet.headers[1], *(plain(c)[i] for i, c in enumerate(sheet.columns[2:]))]
    return all(re.fullmatch(r"0([.,]0*)?", str(cell).strip()) for cell in diagonal)


def _oriented(sheet: Sheet) -> tuple[pl.Series, pl.Series, bool]:
    """The labels of the rows and of the columns, and whether the rows are actions."""
    corner, *tops = sheet.headers
    sides = [plain(sheet.columns[0]), pl.Series(tops, dtype=pl.String)]
    if wording.is_own_corner(corner):
        return sides[0], sides[1], False
    texts = [_texts(sides[0], "rows"), _texts(sides[1], "columns")]
    wording.check_labels(texts[0] or (), texts[1] or ())
    marks = [wording.marked(side) if side else None for side in texts]
    cores = [
        mark[1] if mark else side.cast(pl.String).to_list()
        for mark, side in zip(marks, sides, strict=True)
    ]
    # On one side alone, "true" or "real" may just be how the labels begin.
    if all(marks) or (any(marks) and set(cores[0]) == set(cores[1])):
        sides = [pl.Series(labels, dtype=pl.String) for labels in cores]
    down, across = (mark[0] if mark else None for mark in marks)
    transposed = wording.rows_are_actions(corner, sheet.banner, sheet.titles, down, across)
    return sides[0], sides[1], transposed


def _from_wide(sheet: Sheet, unit: Unit) -> Cells:
    sheet.check_unit(sheet.headers[0], unit)
    check_size(len(sheet.columns[0]), len(sheet.headers) - 1)
    if len(sheet.headers) < 2:
        raise FileError("The table has notes, but no column of values.")
    _check_labelled(sheet)
    left, top, transposed = _oriented(sheet)
    across, down = ("outcomes", "actions") if transposed else ("actions", "outcomes")
    rows, tops = _labels(left, down), _labels(top, across)
    for labels, what, hint in (rows, down, f" {_LONG_HINT}"), (tops, across, ""):
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise FileError(f"The {what} {listed(repeated)} appear more than once.{hint}")
    outcomes, actions = axes(tops, rows) if transposed else axes(rows, tops)
    places = np.arange(len(outcomes) * len(actions)).reshape(len(outcomes), len(actions))
    order = (places if transposed else places.T).reshape(-1)
    cells = as_cells(outcomes, actions, sheet.columns[1:], order, sheet.dot_is_usual)
    if not wording.is_own_corner(sheet.headers[0]):
        _refuse_margins(cells)
    return cells


@np.errstate(all="ignore")
def _refuse_margins(cells: Cells) -> None:
    """A pivot table's last row and column have one name, in any language, and sum up the rest."""
    values, last = cells.values, cells.actions[-1]
    if min(values.shape) < 3 or not isinstance(last, str) or last != cells.outcomes[-1]:
        return
    for summary in np.sum, np.mean:
        margins = (
            np.allclose(summary(v[:, :-1], 1), v[:, -1], 1e-3, 0) for v in (values, values.T)
        )
        if all(margins) and values[-1].any():
            raise FileError(wording.not_a_label(last))


def _from_long(sheet: Sheet, unit: Unit, outcome: int, action: int, value: int) -> Cells:
    sheet.check_unit(sheet.headers[value], unit)
    sides, codes = [], []
    pair = _spelled_alike(plain(sheet.columns[outcome]), plain(sheet.columns[action]))
    for column, what in zip(pair, ("outcomes", "actions"), strict=True):
        distinct = column.unique(maintain_order=True)
        check_size(len(distinct), 1)
        sides.append(_labels(distinct, what))
        positions = pl.int_range(len(distinct), eager=True)
        codes.append(column.replace_strict(distinct, positions).to_numpy())
    outcomes, actions = axes(*sides)
    places = codes[0] * len(actions) + codes[1]
    counts = np.bincount(places, minlength=len(outcomes) * len(actions))
    for place in [*np.flatnonzero(counts > 1)[:1], *np.flatnonzero(counts == 0)[:1]]:
        where = cell_name(outcomes[place // len(actions)], actions[place % len(actions)])
        problem = f"is given {counts[place]} times" if counts[place] else "is missing"
        raise FileError(f"{where} {problem}; give every pair once.")
    return as_cells(outcomes, actions, [sheet.columns[value]], places, sheet.dot_is_usual)


def _tidied(labels: pl.Series) -> pl.Series:
    if labels.dtype != pl.String:
        return labels
    distinct = labels.unique()
    tidy = distinct.str.strip_chars().str.normalize("NFC")
    return labels if tidy.equals(distinct) else labels.replace(distinct, tidy)


def _spelled_alike(*pair: pl.Series) -> list[pl.Series]:
    """Labels that differ in case are one, unless telling them apart gives every pair."""
    tidy = list(map(_tidied, pair))
    if tidy[0].n_unique() * tidy[1].n_unique() == len(tidy[0]):
        return tidy
    first = pl.nth(0).first().over(pl.nth(0).str.to_lowercase())
    return [c.to_frame().select(first).to_series() if c.dtype == pl.String else c for c in tidy]
