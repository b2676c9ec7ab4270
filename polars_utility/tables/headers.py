"""What the words in headers, labels and titles say about a table."""

import functools
import re
from collections.abc import Sequence
from typing import Literal

from polars_utility.errors import Advice, FileError

Side = Literal["outcome", "action"]
Unit = Literal["utility", "cost"]

_OUTCOME = {"outcome", "truth", "true", "actual", "observed", "reference", "state", "reality"}
_PREDICTED = {"predicted", "estimated", "pred"}
_ACTION = {"action", "decision", "estimate", "prediction", "choice", *_PREDICTED}
# These count only where no word above does, and those of actions first, as in "assigned class".
_WEAK_ACTION = {
    "response",
    "forecast",
    "assigned",
    "classified",
    "alternative",
    "strategy",
    "hat",
    "yhat",
    "says",
}
_WEAK_OUTCOME = {"class", "label", "target", "y"}
# These head a column of labels and could hardly be the name of an action.
_LABELS = {
    "category", "code", "demand", "digit", "event", "grade", "group", "id", "index", "level",
    "rating", "scenario", "severity", "stage", "star", "status", "tier", "type",
}  # fmt: skip
_UNITS: dict[Unit, set[str]] = {
    "cost": {"cost", "loss", "losses", "penalty", "penalties"},
    "utility": {"utility", "utilities", "profit", "gain", "payoff", "reward", "benefit"},
}
_MARKS: dict[Side, str] = {
    "outcome": "actually|actual|true|truth|observed|real",
    "action": "predicted|prediction|predict|pred|forecast|estimated|classified|decided",
}
_DOWN = r"[↓⬇▼⇓]|(?i:\((?:rows?|down)\))"
_ACROSS = r"[→➡►▶⇒]|->|(?i:\((?:col(?:umn)?s?|across)\))"
_SUMMARIES = ("total", "totals", "grand total", "sum")
_DERIVED = ("average", "avg", "mean", "difference", "diff")
_ABOUT_ROWS = (
    "id",
    "#",
    "no.",
    "row",
    "prior",
    "probability",
    "prevalence",
    "frequency",
    "base rate",
    "weight",
    "class weight",
    "count",
    "freq",
    "prob",
)
_CORNER_HINT = "Write the corner cell as 'outcome \\ action' or 'action \\ outcome', rows first."


@functools.lru_cache(maxsize=256)
def _words(header: str) -> set[str]:
    """The words in lower case, each also in the singular, and "costmatrix" also as "cost"."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", header)}
    return words | {re.sub(r"(s|matrix|table)$", "", word) for word in words}


def _sides(header: str) -> set[Side]:
    words = _words(header)
    found: dict[Side, set[str]] = {"outcome": words & _OUTCOME, "action": words & _ACTION}
    if found["outcome"] == {"outcome"} and found["action"] & _PREDICTED:
        return {"action"}  # "predicted outcome"
    if sides := {side for side, hits in found.items() if hits}:
        return sides
    return {"action"} if words & _WEAK_ACTION else {"outcome"} if words & _WEAK_OUTCOME else set()


def own_corner(unit: Unit) -> str:
    """The corner that `to_frame` writes. Under it, every label is taken as it stands."""
    return f"outcome ({unit})"


def is_own_corner(header: str) -> bool:
    return header.strip() in map(own_corner, _UNITS)


def is_corner(header: str) -> bool:
    """Whether a first header surely stands above labels, and is no label or value itself."""
    plain = not header.strip() or "\\" in header or _words(header) & _LABELS
    return bool(plain or _sides(header) or is_value(header))


def side_of(header: str) -> Side | None:
    """Whether a column holds outcomes or actions, if its header says."""
    sides = _sides(header)
    return sides.pop() if len(sides) == 1 and not is_value(header) else None


def names_actions(key: str) -> bool:
    return _sides(key) == {"action"}


def could_be_an_action(header: str) -> bool:
    """Whether a header that names the actions could also be one, as "response" could."""
    return not _words(header) & _ACTION


def is_value(header: str) -> bool:
    return bool(units_in(header)) or ("value" in _words(header) and not _sides(header))


def is_note(header: str) -> bool:
    return header.strip().lower().removesuffix("s") in ("note", "remark", "comment", "description")


def _singular(label: str) -> str:
    return label.lower().replace("_", " ").removesuffix("s")


def check_labels(rows: Sequence[str], columns: Sequence[str]) -> None:
    """Refuse a row or a column that would pass for an outcome or an action, and get chosen."""
    found = [label for label in [*rows, *columns] if label.lower() in _SUMMARIES]
    found += [label for label in columns if _singular(label) in _ABOUT_ROWS]
    # "Average" can be a grade, which then stands on both sides.
    found += [label for label in columns if label.lower() in _DERIVED and label not in rows]
    if found:
        raise FileError(not_a_label(found[0]))


def not_a_label(label: str) -> str:
    return (
        f"{label!r} looks like a summary or a remark, not a label; remove it. If it is a label, "
        "make the rows outcomes, and write the corner cell as 'outcome (cost)' or "
        "'outcome (utility)'."
    )


def marked(labels: Sequence[str]) -> tuple[Side, list[str]] | None:
    """For labels such as "Predicted good" and "Predicted bad": their side, and good and bad."""
    for side, mark in _MARKS.items():
        before = rf"(?i:{mark})(?:[\s:=_.]+(?:(?i:as|class|label)[\s:=]+)?|(?=[A-Z0-9]))(.+)"
        for pattern in before, rf"(.+?)[\s_(]+(?i:{mark})\)?":
            if re.fullmatch(pattern, labels[0]):
                found = [re.fullmatch(pattern, label) for label in labels]
                cores = [match[1] for match in found if match]
                if len(cores) == len(labels):
                    return side, cores
    return None


def _halves(corner: str) -> tuple[list[str], list[str]]:
    """What a corner says of the rows and of the columns: as it points, or else in that order."""
    arrow = f"(?:{_DOWN}|{_ACROSS})"
    if len(re.findall(arrow, corner)) == 1 and re.search(rf"\w *{arrow} *\w", corner):
        return [corner], []  # In "true → predicted", the arrow may mean "to".
    leads = re.match(rf"\s*{arrow}", corner)
    parts = re.split(r"[\\/|\n]", re.sub(arrow, r"/\g<0>" if leads else r"\g<0>/", corner))
    rows, columns = ([p for p in parts if re.search(way, p)] for way in (_DOWN, _ACROSS))
    if not rows and not columns:
        return parts[:1], parts[1:]
    rest = [part for part in parts if part not in rows + columns]
    return rows or rest, columns or rest


def rows_are_actions(
    corner: str, banner: str, titles: Sequence[str], down: Side | None, across: Side | None
) -> bool:
    """Read the corner as "rows \\ columns", with all else that tells the two sides apart.

    The `banner` stands above the column labels. `down` and `across` are what the labels say.
    """
    rows, columns = _halves(corner)
    rows, columns = [*rows, down or ""], [*columns, banner, across or ""]
    for said, axis in (rows, "rows?"), (columns, "col(?:umn)?s?"):
        pattern = rf"(?i)\b{axis}(?:\s*[:=]\s*|\s+(?:are|is)\s+)(?:the\s+)?(\w+)|(\w+) in {axis}\b"
        said += ["".join(found) for title in titles for found in re.findall(pattern, title)]
    votes = {side == "action" for part in rows for side in _sides(part)}
    votes |= {side == "outcome" for part in columns for side in _sides(part)}
    if len(votes) > 1:
        raise FileError(
            f"The header {' '.join([corner, banner]).strip()!r}, with the labels and any title, "
            f"leaves it unclear whether the rows are outcomes or actions. {_CORNER_HINT}"
        )
    return votes == {True}


def units_in(header: str) -> set[Unit]:
    words = _words(header)
    return {unit for unit, names in _UNITS.items() if words & names}


def check_unit(wording: str, unit: Unit, source: str = "The table says") -> None:
    """Refuse a wording that names only the opposite unit."""
    if (said := units_in(wording)) and unit not in said:
        other = said.pop()
        raise FileError(
            f"{source} {wording.strip()!r}, but it is being read as {unit} values, where the sign "
            "is the opposite. If that wording misleads, change it.",
            Advice("other_unit", f"Otherwise use pu.{other.title()}.", {"unit": other}),
        )
