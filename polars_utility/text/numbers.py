"""Numbers written as text, in either decimal convention, without guessing."""

from typing import Literal

import polars as pl

type Mark = Literal[".", ","]

# 1,000 or 1.000: a thousand in one convention and one in the other.
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}%?$"
# From here on, Float64 no longer holds every integer.
EXACT_BELOW = 2**53
_CURRENCY = "[$€£¥₹]"
_SPACES = r"\s\u{a0}\u{202f}\u{2009}'’"  # noqa: RUF001


def tidy(texts: pl.Expr) -> pl.Expr:
    """Undo spellings that mean the same everywhere: currency, minus signs, spaced thousands."""
    texts = texts.str.strip_chars().str.strip_prefix("'")
    # Excel's accounting format shows zero as a dash beside the currency.
    texts = texts.str.replace(rf"^({_CURRENCY}\s*-|-\s*{_CURRENCY})$", "0")
    # A sign between digits stays, as 1€50 is not 150.
    texts = texts.str.replace(rf"^([^0-9]*?)\s*{_CURRENCY}\s*|\s*{_CURRENCY}\s*([^0-9]*)$", "$1$2")
    texts = texts.str.replace(r"^[−–]", "-")  # noqa: RUF001
    # A dash after the decimal mark stands for no cents, as in 50,-. After a digit it is a minus.
    texts = texts.str.replace(r"([0-9][.,])(--?|[–—])(\)?)$", "${1}00$3")  # noqa: RUF001
    texts = texts.str.replace(r"^\(([0-9][^()]*)\)$", "-$1")
    texts = texts.str.replace(r"^([0-9.,]*[0-9])-$", "-$1")
    grouped = texts.str.contains(rf"^[+-]?[0-9]{{1,3}}([{_SPACES}][0-9]{{3}})+([.,][0-9]+)?$")
    texts = pl.when(grouped).then(texts.str.replace_all(f"[{_SPACES}]", "")).otherwise(texts)
    return texts.str.replace(r"\s+%$", "%").str.replace(r"∞$", "inf")


def _reads_with(tidied: pl.Expr, mark: Mark) -> pl.Expr:
    group = "," if mark == "." else "."
    grouped = f"[1-9][0-9]{{0,2}}([{group}][0-9]{{2,3}})*[{group}][0-9]{{3}}([{mark}][0-9]*)?"
    # No thousands are marked before an exponent, so 4,374e-05 has a decimal comma.
    plain = f"([0-9]+([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?"
    return tidied.str.contains(f"(?i)^[+-]?(({grouped}|{plain})%?|inf|infinity|nan)$")


def parse(tidied: pl.Expr, mark: Mark | None) -> pl.Expr:
    """Float64, or null for what is no number. With no `mark`, only what has a single reading."""
    if mark is None:
        either = pl.coalesce(parse(tidied, "."), parse(tidied, ","))
        return pl.when(~tidied.str.contains(AMBIGUOUS)).then(either)
    plain = tidied.str.replace_all("," if mark == "." else ".", "", literal=True)
    plain = plain.str.replace(",", ".", literal=True).str.replace("%", "e-2", literal=True)
    return pl.when(_reads_with(tidied, mark)).then(plain.cast(pl.Float64, strict=False))


def evidence(texts: pl.Series) -> dict[Mark, str]:
    """For each decimal mark, a text that can be read with that mark only."""
    column = pl.col("text")
    frame = texts.to_frame("text").lazy().filter(column.str.contains("[.,]"))
    # Most files hold only plain decimals, which one cheap pattern settles.
    plain = column.str.contains(r"^-?(0|[0-9]{4,})\.[0-9]+$|^-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})$")
    others = frame.filter(~plain).unique(maintain_order=True).with_columns(tidy(column))
    dot, comma = _reads_with(column, "."), _reads_with(column, ",")
    queries = frame.filter(plain), others.filter(dot & ~comma), others.filter(comma & ~dot)
    found = pl.collect_all(query.head(1) for query in queries)
    marks: tuple[Mark, ...] = (".", ".", ",")
    return {mark: row.item() for mark, row in zip(marks, found, strict=True) if row.height}


def read_numbers(
    texts: pl.Series, mark: Mark | None, dot_is_usual: bool, signs: set[str] | None = None
) -> pl.Series:
    """Parse a column. `dot_is_usual` says that 1.000 is one unless `mark` says otherwise.

    The currency signs that the numbers were written with are added to `signs`.
    """
    numbers = texts.cast(pl.Float64, strict=False)
    if mark == "," or (mark is None and not dot_is_usual):
        numbers = pl.select(pl.when(~texts.str.contains(AMBIGUOUS)).then(numbers)).to_series()
    if numbers.null_count() == texts.null_count():
        return numbers
    rest = (numbers.is_null() & texts.is_not_null()).arg_true()
    column = pl.col("text")
    tidied = texts.gather(rest).to_frame("text").select(tidy(column))
    value = parse(column, None)
    if mark is not None:
        value = pl.coalesce(value, parse(column, mark))
    elif dot_is_usual:
        value = pl.when(column.str.contains(",")).then(value).otherwise(parse(column, "."))
    values = tidied.lazy().select(value).collect().to_series()
    if signs is not None:
        written = texts.gather(rest.filter(values.is_not_null()))
        signs.update(written.str.extract(_CURRENCY, 0).drop_nulls().unique())
    return numbers.scatter(rest, values)


def same_digits(texts: pl.Expr, values: pl.Expr) -> pl.Expr:
    """Whether each float prints with the significant digits that its text has."""

    def digits(written: pl.Expr) -> pl.Expr:
        return written.str.replace_all(r"[eE].*|[^0-9]", "").str.strip_chars("0")

    return digits(values.cast(pl.String)) == digits(texts)


def ambiguity(text: str) -> str | None:
    """Why a text was refused, if that is because it has two readings."""
    if not pl.select(tidy(pl.lit(text)).str.contains(AMBIGUOUS)).item():
        return None
    return (
        f"{text!r} could have a decimal mark or a thousands separator. Write it without a "
        "separator, or with other than three decimals."
    )
