"""Table files: CSV, TSV, xlsx, JSON and TOML."""

import contextlib
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polars_utility.errors import Advice, FileError, UtilityError
from polars_utility.labels import Lookup, listed
from polars_utility.tables import grids, workbooks
from polars_utility.tables.cells import Cells, cell_name, check_size
from polars_utility.tables.frames import Sheet, could_start_with_row_numbers, from_sheet
from polars_utility.tables.headers import Unit, names_actions
from polars_utility.tables.values import as_text, typed_column
from polars_utility.text import delimited, storage

_MOST_BYTES = 2**30
_SHAPES = "Expected {outcome: {action: value}}, or a list of records."


@contextlib.contextmanager
def blamed(path: str | Path) -> Iterator[None]:
    """Name the file in an error about its content."""
    try:
        yield
    except UtilityError as error:
        name = storage.shown(path)
        named = error.cause.startswith((name, f"Cannot read {name}", f"Cannot use {name}"))
        raise (error if named else error.within(f"Cannot use {name}.")) from None


def read(
    path: str | Path, unit: Unit, sheet: str | None, storage_options: storage.StorageOptions
) -> tuple[Cells, dict[str, Any]]:
    """The cells, and the parameters that the file gives."""
    file = storage.name_of(path)
    kind = file.suffix.lower()
    if kind not in (".csv", ".tsv", ".txt", ".tab", ".json", ".toml", ".xlsx", ".xlsm"):
        raise FileError("Use a file that ends in .csv, .tsv, .xlsx, .json or .toml.")

    def as_table(found: Sheet) -> Cells:
        return from_sheet(replace(found, name=file.name), unit)

    content = storage.read_bytes(path, storage_options, _MOST_BYTES)
    if kind in (".xlsx", ".xlsm"):
        return _from_workbook(content, sheet, as_table), {}
    if sheet is not None:
        raise FileError("Only a workbook has sheets.", Advice("no_sheet", "Leave out sheet=."))
    text = delimited.decode(content, "The file")
    if kind not in (".json", ".toml"):
        return as_table(grids.from_delimited(text)), {}
    try:
        document = tomllib.loads(text) if kind == ".toml" else _json(text)
        document, parameters = _without_parameters(document)
        found = _from_document(document, [])
    except UtilityError:
        raise
    except (ValueError, RecursionError, OverflowError) as error:
        raise FileError(f"It is not valid {kind[1:]}: {error}.") from None
    cells = as_table(found)
    if kind == ".json" and found.is_wide and not found.titles:
        _refuse_pandas_layouts(text, found, cells)
    return cells, parameters


def _refuse_pandas_layouts(text: str, sheet: Sheet, cells: Cells) -> None:
    """`to_json` nests a frame by its columns. With unlike labels, that fails when it is bound."""
    as_pandas_writes = '":{' in text and '": ' not in text
    if as_pandas_writes and Lookup(cells.outcomes).permutation(cells.actions):
        raise FileError(
            "Both sides have the same labels, and the file is spaced as pandas' to_json writes "
            "it, with the columns first. So the first keys could be outcomes or actions. Add the "
            'entry "rows": "outcomes" or "rows": "actions" to say what the first keys are.'
        )
    if as_pandas_writes and could_start_with_row_numbers(sheet):
        raise FileError(
            f"The first keys could be outcomes, or pandas' row numbers before the labels in "
            f'{sheet.headers[1]!r}. If they are outcomes, add the entry "rows": "outcomes". '
            'Otherwise write the file with orient="records".'
        )


def _from_workbook(content: bytes, name: str | None, as_table: Callable[[Sheet], Cells]) -> Cells:
    tables, errors = {}, []
    for title, (cells, fault) in workbooks.worksheets(content, name).items():
        width = max(map(len, cells), default=0)
        rows = [[*map(as_text, row), *[""] * (width - len(row))] for row in cells]
        try:
            if fault:
                raise FileError(fault)
            sheet = grids.from_grid(rows, cells, typed_column)
            tables[title] = as_table(replace(sheet, titles=[title, *sheet.titles]))
        except UtilityError as error:
            errors.append((width > 1 and len(rows) > 1, title, error))
    # A broken table must not let another sheet stand in for it.
    candidates = [*tables, *(title for tabular, title, _ in errors if tabular)]
    if len(candidates) > 1:
        raise FileError(
            f"The sheets {listed(candidates)} could each be the table.",
            Advice("sheet", "Pass sheet= to choose one.", {"sheets": candidates}),
        )
    if not tables:
        raise max(errors, key=lambda error: error[0])[2] if errors else FileError("It is empty.")
    return tables.popitem()[1]


def _json(text: str) -> Any:
    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
            raise FileError(f"The keys {listed(repeated)} appear twice in one object.")
        return found

    return json.loads(text, object_pairs_hook=distinct)


def _without_parameters(document: Any) -> tuple[Any, dict[str, Any]]:
    parameters = document.get("parameters") if isinstance(document, dict) else None
    if not isinstance(parameters, dict):
        return document, {}
    rest = {key: value for key, value in document.items() if key != "parameters"}
    if any(isinstance(row, dict) and row.keys() == parameters.keys() for row in rest.values()):
        return document, {}  # It has the actions, so it is an outcome.
    return rest, parameters


def _from_document(document: Any, titles: list[str]) -> Sheet:
    if isinstance(document, list) and document and all(isinstance(r, dict) for r in document):
        keys = list(dict.fromkeys(key for record in document for key in record))
        columns = [typed_column([record.get(key) for record in document]) for key in keys]
        return Sheet(keys, columns, titles=titles)
    if not isinstance(document, dict):
        raise FileError(_SHAPES)
    nested: dict[str, Any] = {k: v for k, v in document.items() if isinstance(v, dict | list)}
    for key in (key for key in document if key not in nested):
        if not isinstance(document[key], str):
            raise FileError(
                f"Expected {{outcome: {{action: value}}}}, but {key!r} has no actions. A number "
                "for formulas belongs under the key 'parameters'."
            )
        is_axis = re.fullmatch("(?i)rows?|col(umn)?s?", key)
        titles = [*titles, f"{key}: {document[key]}" if is_axis else document[key]]
    if len(nested) == 1:
        ((key, inner),) = nested.items()
        if isinstance(inner, list) or all(isinstance(row, dict) for row in inner.values()):
            if isinstance(inner, dict) and all(k.lstrip("-").isdigit() for k in (key, *inner)):
                raise FileError(
                    f"The table is nested under {key!r}, as TOML reads a label with a decimal "
                    'point. Put such labels in quotes: ["0.5"].'
                )
            is_title = isinstance(inner, list) or re.search(
                "(?i)matrix|table|decision.?(cost|loss|utilit)", key
            )
            if names_actions(key) and not is_title:
                raise FileError(
                    f"Under {key!r} the first keys could be actions. Nest the table as "
                    "{outcome: {action: value}}, under the key 'outcomes' or none."
                )
            return _from_document(inner, [*titles, key])
    if not nested or not all(isinstance(row, dict) for row in nested.values()):
        raise FileError(_SHAPES)
    actions = list(dict.fromkeys(action for row in nested.values() for action in row))
    check_size(len(nested), len(actions))
    columns = [pl.Series(list(nested))]
    for action in actions:
        cells = [row.get(action) for row in nested.values()]
        if set(map(type, cells)) <= {int, float}:
            columns.append(pl.Series(np.array(cells, np.float64)))
            continue
        for outcome, cell in zip(nested, cells, strict=True):
            if type(cell) not in (int, float, str, type(None)):
                raise FileError(f"{cell_name(outcome, action)} must be a number or a formula.")
        columns.append(typed_column(cells))
    return Sheet(["", *actions], columns, titles=titles, is_wide=True)
