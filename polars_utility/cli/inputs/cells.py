"""Numbers and labels from the text columns of a source."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from polars_utility._engine.expressions import Step, per_batch
from polars_utility.cli.inputs import spellings
from polars_utility.cli.inputs.decimal_marks import STATE_MARK, DecimalMarks
from polars_utility.cli.inputs.source import Part, Source, joined
from polars_utility.errors import BindingError, FileError, InvalidDataError
from polars_utility.labels import Labels, Lookup, listed, text
from polars_utility.probabilities.calibration_keys import KeyColumn
from polars_utility.probabilities.complaints import SKIP_INVALID
from polars_utility.tables.table import Table
from polars_utility.text import numbers

# How R, Excel, databases, SAS and Stata write a missing value, in lower case.
MISSING = ["", "na", "<na>", "n/a", "#n/a", "null", "none", "nil", "\\n", "-", "."]
# The start of the name under which a column's text is kept beside its numbers.
TEXT_OF = "\0text of "
_BOOLEANS = {"true": "1", "false": "0"}
_FLAGS = _BOOLEANS | {"t": "1", "yes": "1", "f": "0", "no": "0"}
_LONG_ID = r"^\s*-?[0-9]{16,}\s*$"
# A date as a spreadsheet writes it, with the year last.
_YEAR_LAST = r"^\s*[0-9]{1,2}([/.-][0-9]{1,2}[/.-][0-9]{4}|/[0-9]{1,2}/[0-9]{2})\b"
# A whole number, or a pattern of LIKE for one.
_CODE = re.compile(r"-?[%_]*[0-9][0-9%_]*")


@dataclass(frozen=True)
class Tested:
    """A column that formulas use as `kind`, which is no number, and compare with `texts`.

    If they test it for null, `beside_null` has the constants that it meets.
    """

    kind: str | KeyColumn | None
    texts: frozenset[str]
    beside_null: frozenset[str] | None


# How a column is read: as a "number", an "id" that keeps all its digits, a "flag" or "text"; as the
# "int" or "bool" key of a group, any "group" key, or a "key" of a stated type; as a "time"; as a
# key of these groups, which have names; as these labels; or, with None, as its values show.
type Kind = str | KeyColumn | Tested | Labels | None
NUMERIC = ("number", "flag")


def kinds_in(table: Table) -> dict[str, Kind]:
    """The columns that a table reads, each with its kind."""
    texts, null_tests = table.compared_texts, table.null_tests
    return {
        name: kind if kind in NUMERIC else Tested(kind, texts[name], null_tests.get(name))
        for name, kind in table.column_kinds.items()
    }


def column(name: str) -> pl.Expr:
    """The column of exactly this name, even if it looks like a pattern."""
    is_pattern = name == "*" or name.startswith("^")
    return pl.selectors.by_name(name).as_expr() if is_pattern else pl.col(name)


def present(texts: pl.Expr, missing: Sequence[str] = MISSING) -> pl.Expr:
    """The texts, with null for each spelling of a missing value."""
    return pl.when(~texts.str.strip_chars().str.to_lowercase().is_in(missing)).then(texts)


class Cells:
    """A source in which the columns that a command reads have the kind of value that it needs.

    What is no number raises, or with `strict` off becomes NaN. Each file's decimal mark is the one
    that was stated, or else is judged from its first rows and checked against the others.

    Attributes:
        query: The rows. Each column that has changed keeps its text under TEXT_OF and its name.
        kinds: The kind of each column that has changed.
        decimal_comma: Whether every file writes its numbers with a decimal comma.
    """

    def __init__(self, source: Source, kinds: Mapping[str, Kind], strict: bool = True) -> None:
        self.kinds: dict[str, Kind] = {}
        guessed, groups = set(), []
        for name, wanted in kinds.items():
            kind: Kind = wanted.kind if isinstance(wanted, Tested) else wanted
            if kind == "group" and (stated := source.reading.types.get(name)):
                as_float = "number" if source.format == "csv" else "text"
                kind = {"float": as_float, "text": "text"}.get(stated, "key")
            if source.schema[name] != pl.String:
                continue
            if kind == "group":
                groups.append(name)
            if source.format == "csv" or kind in (*NUMERIC, "key"):
                self.kinds[name] = _kind_shown(source, name) if kind is None else kind
                if kind is None and name not in source.reading.types:
                    guessed.add(name)
        if "time" in self.kinds.values() and any(
            kind == "text" and isinstance(kinds[name], Tested) and _shows_times(source, name)
            for name, kind in self.kinds.items()
        ):
            # A column that is used as text keeps its spelling, so those that meet it must too.
            self.kinds = {n: "text" if kind == "time" else kind for n, kind in self.kinds.items()}
        numeric = [name for name, kind in self.kinds.items() if kind in NUMERIC]
        signs: dict[str, set[str]] = {name: set() for name in numeric}
        queries = []
        self.decimal_comma = source.format == "csv"
        for part in source.parts:
            marks = DecimalMarks(part, numeric, source.reading.decimal)
            self.decimal_comma &= marks.shown == {","}
            changes = []
            for name, kind in self.kinds.items():
                if kind in NUMERIC:
                    values = _numbers(name, kind == "flag", marks, part, strict, signs[name])
                    if name in guessed:
                        values = _never_long_ids(values, name)
                elif isinstance(kind, tuple):
                    values = _labels(name, kind)
                elif kind == "id":
                    values = _ids(name)
                elif kind == "key":
                    values = spellings.of_keys(_labels(name, ()))
                elif kind == "time":
                    values = spellings.of_times(_labels(name, ()))
                elif kind in ("int", "bool"):
                    values = _typed_keys(name, kind == "bool")
                elif isinstance(kind, KeyColumn) and kind.date_shapes:
                    values = _labels(name, ())  # "NA" can name a region, but not a day.
                else:
                    values = column(name).str.strip_chars().replace("", None)
                    if source.reading.types.get(name) != "text":
                        if isinstance(kind, KeyColumn):
                            values = _named_keys(values, kind)
                        if isinstance(wanted := kinds[name], Tested):
                            values = _never_nearly_whole(values, name, wanted.texts)
                            if wanted.beside_null is not None:
                                values = _never_nearly_null(values, name, wanted.beside_null)
                changes += [values, column(name).alias(TEXT_OF + name)]
            queries.append(part.query.with_columns(changes))
        # Other formats have types for numbers and Booleans, but NDJSON and folders none for times.
        usual = spellings.of_keys if source.format == "csv" else spellings.of_times
        self.query = joined(queries).with_columns(_spelled_one_way(n, usual) for n in groups)

    def as_written(self, name: str) -> pl.Expr:
        return column(TEXT_OF + name if name in self.kinds else name)


def _as_digits(flags: pl.Expr) -> pl.Expr:
    return flags.str.strip_chars().str.to_lowercase().replace(_FLAGS)


def _ids(name: str) -> pl.Expr:
    def run(series: Sequence[pl.Series]) -> pl.Series:
        ids = series[0].cast(pl.Int128, strict=False)
        if len(others := series[0].filter(ids.is_null()).drop_nulls()):
            raise BindingError(
                f"The column {name!r} holds whole numbers, and also {others[0][:100]!r}. Pass "
                f"--types {name}=text or --types {name}=float."
            )
        return ids

    return per_batch([_labels(name, ())], Step(run, pl.Int128()))


def _typed_keys(name: str, is_bool: bool) -> pl.Expr:
    """A key of another sort raises, as in Parquet. As a null it would get the overall fit."""
    dtype = pl.Boolean() if is_bool else pl.Int64()

    def run(series: Sequence[pl.Series]) -> pl.Series:
        digits = series[0].str.to_lowercase().replace(_FLAGS if is_bool else _BOOLEANS)
        keys = digits.cast(pl.Int64, strict=False)
        fits = keys.is_between(0, 1).fill_null(False) if is_bool else keys.is_not_null()
        if len(others := series[0].filter(~fits).drop_nulls()):
            raise BindingError(
                f"The groups in {name!r} are {'true and false' if is_bool else 'whole numbers'}, "
                f"but here it has {others[0][:100]!r}. Write the keys in that way, or leave a key "
                "empty for the overall fit."
            )
        return keys.cast(dtype)

    return per_batch([_labels(name, ())], Step(run, dtype))


def _checked(texts: pl.Expr, check: Callable[[pl.Series], None]) -> pl.Expr:
    """The same texts, once `check` has seen the distinct values of each batch."""

    def run(series: Sequence[pl.Series]) -> pl.Series:
        check(series[0].unique())
        return series[0]

    return per_batch([texts], Step(run, pl.String()))


def _named_keys(texts: pl.Expr, groups: KeyColumn) -> pl.Expr:
    """Raises for a number that may be the code of a group which has a name."""
    if any(text(key).isdigit() for key in groups.keys):
        return texts

    def check(seen: pl.Series) -> None:
        for key in seen.filter(seen.str.contains(r"^[0-9]+(\.0)?$")).sort():
            if not groups.find(key):
                raise BindingError(
                    f"The calibration's groups have keys such as {listed(groups.keys[:3])} in "
                    f"{groups.name!r}, but here it has {key}. Write the keys as in the fit. If "
                    f"that is a new group, pass --types {groups.name}=text."
                )

    return _checked(texts, check)


def _spelled_one_way(name: str, usual: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """Raises for 1 beside 1.0, or a day beside its midnight, as files of two writers have them."""
    first: dict[str, str] = {}

    def check(seen: pl.Series) -> None:
        keys = seen.drop_nulls().to_frame("key").with_columns(value=usual(pl.col("key")))
        for key, value in keys.iter_rows():
            if first.setdefault(value, key) != key:
                both = " and ".join(sorted([first[value], key]))
                raise BindingError(
                    f"The column {name!r} holds both {both}. Pass --types "
                    f"{name}={spellings.type_of(value)} if they are one group, or --types "
                    f"{name}=text if they are two."
                )

    return _checked(column(name), check).alias(name)


def never_with_point_zero(texts: pl.Expr, name: str) -> pl.Expr:
    """Raises for the partition key 1.0, which would not replace the 1 of another run."""

    def check(seen: pl.Series) -> None:
        if len(unclear := seen.filter(seen.str.contains(r"^-?[0-9]+\.0$"))):
            raise BindingError(
                f"The partition key {name!r} holds {unclear[0]}, which would not replace the rows "
                f"under {unclear[0][:-2]}. pandas writes whole numbers so if one is missing; "
                f'astype("Int64") prevents that. If the key is text, pass --types {name}=text.'
            )

    return _checked(texts, check)


def _never_nearly_whole(texts: pl.Expr, name: str, compared: frozenset[str]) -> pl.Expr:
    """Raises for 742.0, which may be the '742' of a formula, and as text would not match it."""
    codes = sorted(c for c in compared if _CODE.fullmatch(c) and f"{c}.0" not in compared)
    if not codes:
        return texts

    def check(seen: pl.Series) -> None:
        if unclear := sorted({*seen.filter(seen.str.contains(r"^-?[0-9]+\.0$"))} - compared):
            raise BindingError(
                f"A formula compares {name!r} with the text {codes[0]!r}, and it holds "
                f"{unclear[0]}. pandas writes whole numbers so if one is missing; "
                'astype("Int64") prevents that. Or write the numbers in the formula without '
                f"quotes. If it is text like any other, pass --types {name}=text."
            )

    return _checked(texts, check)


def _never_nearly_null(texts: pl.Expr, name: str, named: frozenset[str]) -> pl.Expr:
    """Raises for text such as NA, which is a null from R and also the code of a region."""

    def check(seen: pl.Series) -> None:
        if unclear := sorted({*seen.filter(seen.str.to_lowercase().is_in(MISSING))} - named):
            raise BindingError(
                f"A formula asks whether {name!r} is null, and it holds {unclear[0]!r}. If that is "
                f"a missing value, write NULLIF({name}, '{unclear[0]}') in the formula. If it is "
                f"text like any other, pass --types {name}=text."
            )

    return _checked(texts, check)


def _first_texts(source: Source, name: str) -> pl.Series:
    return source.parts[0].first_rows([name]).select(present(column(name))).to_series().drop_nulls()


def _shows_times(source: Source, name: str) -> bool:
    texts = _first_texts(source, name)
    return len(texts) > 0 and texts.str.contains(rf"^\s*{spellings.DAY}").all()


def _kind_shown(source: Source, name: str) -> Kind:
    """For a column whose use leaves its kind open, as in `a < b`, where 9 and '9' differ."""
    if stated := source.reading.types.get(name):
        times = dict.fromkeys(["date", "datetime", "utc"], "time")
        return {"int": "id", "float": "number", **times}.get(stated, "text")
    if _shows_times(source, name):
        return "time"
    texts = _first_texts(source, name)
    if len(texts) and texts.str.contains(_YEAR_LAST).all():
        raise BindingError(
            f"The column {name!r} holds {texts[0][:100]!r}, and such dates have no order "
            f"as text. Write them as 2026-01-31. If it is only tested for equality or "
            f"null, pass --types {name}=text."
        )
    is_number = numbers.read_numbers(texts, ".", True).is_not_null()
    if is_number.all() and not texts.str.contains(r"^\s*0[0-9]").any():
        return "id" if texts.str.contains(_LONG_ID).any() else "number"
    if not is_number.any():
        return "text"
    raise BindingError(
        f"The column {name!r} holds values that could be numbers or codes, and the table's "
        f"formulas do not show which. Pass --types {name}=text or --types {name}=float."
    )


def _never_long_ids(values: pl.Expr, name: str) -> pl.Expr:
    """Raises for a long id after first rows that showed none. As floats, ids would merge."""

    def run(series: Sequence[pl.Series]) -> pl.Series:
        long = series[1].filter(series[0].abs() >= numbers.EXACT_BELOW)
        if len(ids := long.filter(long.str.contains(_LONG_ID))):
            raise BindingError(
                f"The column {name!r} holds {ids[0][:100]}, which has more digits than a float. "
                f"Pass --types {name}=int to compare them all, or --types {name}=float."
            )
        return series[0]

    return per_batch([values, column(name)], Step(run, pl.Float64()))


def _numbers(
    name: str, is_flag: bool, marks: DecimalMarks, part: Part, strict: bool, signs: set[str]
) -> pl.Expr:
    """`signs` gathers the currencies that the column has shown, in any batch or file."""

    def run(series: Sequence[pl.Series]) -> pl.Series:
        texts = series[0]
        if is_flag:
            texts = pl.select(_as_digits(pl.lit(texts))).to_series()
        values = marks.read(name, texts, signs)
        if len(signs) > 1:
            raise FileError(
                f"The column {name!r} mixes the currencies {' and '.join(sorted(signs))}. Convert "
                "its amounts to one."
            )
        if values.null_count() == texts.null_count():
            return values
        written = texts.to_frame("text").select(present(pl.col("text"))).to_series()
        unread = (values.is_null() & written.is_not_null()).arg_true()
        if strict and len(unread):
            cell = texts[unread[0]]
            reason = numbers.ambiguity(cell)
            advice = [STATE_MARK] * bool(reason)
            reason = reason or f"{cell[:100]!r} is not a number."
            raise InvalidDataError(
                f"In column {name!r} of {part.name}, {reason}", *advice, SKIP_INVALID
            )
        return values.scatter(unread, float("nan"))

    return per_batch([column(name)], Step(run, pl.Float64()))


def _labels(name: str, labels: Labels) -> pl.Expr:
    """CSV has no types, so there `1.0` is the number 1, and `NA` is null unless it is a label."""
    lookup = Lookup(list(dict.fromkeys(labels)))
    missing = [spelling for spelling in MISSING if lookup.find(spelling) is None]
    # pandas writes NaN so on request, and NumPy always.
    missing += ["nan"] * (lookup.find("nan") is None)
    cleaned = present(pl.col("text").str.strip_chars(), missing)
    if not any(
        isinstance(label, str) and label[-1:].isdigit() and "." in label for label in labels
    ):
        cleaned = cleaned.str.replace(r"^(-?[0-9]+)[.,]0{1,2}$", "$1")
    if any(isinstance(label, float) for label in labels):
        cleaned = cleaned.str.replace(r"^(-?[0-9]+),([0-9]+)$", "$1.$2")
    plain = list(map(text, labels))

    def run(series: Sequence[pl.Series]) -> pl.Series:
        if series[0].is_in(pl.Series(plain, dtype=pl.String).implode()).all():
            return series[0]
        return series[0].to_frame("text").select(cleaned).to_series()

    return per_batch([column(name)], Step(run, pl.String()))
