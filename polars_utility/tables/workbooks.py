"""The values in the sheets of an xlsx workbook."""

import io
import re
import zipfile
from typing import Any

from polars_utility.errors import FileError
from polars_utility.labels import listed


def worksheets(content: bytes, name: str | None) -> dict[str, tuple[list[list[Any]], str | None]]:
    """The cells of the named sheet, or of every visible one, and why they cannot be used."""
    try:
        import openpyxl
    except ImportError:
        raise FileError('Reading xlsx needs: pip install "polars-utility[excel]"') from None
    found = {}
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
        formulas, stand_ins = openpyxl.load_workbook(io.BytesIO(content)), _stand_ins(content)
        for sheet in book.worksheets:
            if sheet.title == name or (name is None and sheet.sheet_state == "visible"):
                fault = _hidden(sheet) or _uncomputed(sheet, formulas[sheet.title], stand_ins)
                found[sheet.title] = list(map(list, sheet.values)), fault
    except Exception as error:  # A damaged workbook raises whatever zipfile or the XML parser do.
        raise FileError(f"It is not valid xlsx: {error}.") from None
    if name is not None and not found:
        raise FileError(f"It has no sheet {name!r}, only {listed(book.sheetnames)}.")
    return found


def _hidden(sheet: Any) -> str | None:
    rows = {number for number, row in sheet.row_dimensions.items() if row.hidden}
    spans = (column for column in sheet.column_dimensions.values() if column.hidden)
    columns = {number for span in spans for number in range(span.min, span.max + 1)}
    for cell in (cell for row in sheet.rows for cell in row if cell.value is not None):
        if cell.row in rows or cell.column in columns:
            return (
                f"The cell {cell.coordinate} of the sheet {sheet.title!r} is in a hidden row or "
                "column, which may or may not belong to the table. Show it, or delete it."
            )
    return None


def _stand_ins(content: bytes) -> tuple[int | None, ...]:
    """What a formula holds until it is computed.

    XlsxWriter stores 0, and asks for the workbook to be computed when it is opened. openpyxl
    reports that request for every workbook, so it is read from the XML.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = [archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml")]
    return (None, 0) if re.search(rb'fullCalcOnLoad="(1|true)"', b"".join(parts)) else (None,)


def _uncomputed(sheet: Any, formulas: Any, stand_ins: tuple[int | None, ...]) -> str | None:
    for place in (
        cell.coordinate for row in formulas.rows for cell in row if cell.data_type == "f"
    ):
        # A formula that came to empty text has no value either, but another type.
        if sheet[place].data_type == "n" and sheet[place].value in stand_ins:
            return (
                f"The cell {place} of the sheet {sheet.title!r} has a formula that has never been "
                "computed. Recalculate and save the workbook in a spreadsheet program, or write "
                "the value. For a formula over columns, leave out the = sign."
            )
    return None
