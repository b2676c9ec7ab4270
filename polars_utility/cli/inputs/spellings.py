"""One spelling for each value that writers of text spell in several ways."""

import polars as pl

DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_SECOND = f"{DAY} [0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}"


def of_times(texts: pl.Expr) -> pl.Expr:
    """ISO 8601 dates and times at their shortest, which sorts by time. Other text is unchanged."""
    return (
        texts.str.replace(f"^({DAY})T", "$1 ")
        .str.replace(rf"^({_SECOND})(?:(\.[0-9]*[1-9])0*|\.0+)([^0-9].*)?$", "$1$2$3")
        .str.replace(f"^({_SECOND}[.0-9]*)Z$", "$1+00")
        .str.replace(f"^({_SECOND}[.0-9]*[+-][0-9]{{2}}):00$", "$1")
        .str.replace(f"^({DAY}) 00:00:00$", "$1")
    )


def of_keys(texts: pl.Expr) -> pl.Expr:
    """As `of_times`, and for whole numbers and Booleans too."""
    whole = of_times(texts).str.replace(r"^(-?[0-9]+)\.0$", "$1")
    return whole.str.replace("(?i)^true$", "true").str.replace("(?i)^false$", "false")


def type_of(key: str) -> str:
    """The name in --types for a result of `of_keys` that had another spelling."""
    if key in ("true", "false"):
        return "bool"
    if key.removeprefix("-").isdigit():
        return "float"
    return "utc" if key.endswith("+00") else "datetime"
