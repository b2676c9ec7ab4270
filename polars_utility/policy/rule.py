"""What a policy holds: named columns and options, checked, and the plan that they describe."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from types import MappingProxyType
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.expressions import Parameter
from polars_utility.errors import Advice, SpecificationError
from polars_utility.labels import Label, Labels, Lookup, listed, text
from polars_utility.policy.plan import Plan, by_action
from polars_utility.policy.targets import Promise
from polars_utility.probabilities.calibration import Calibration
from polars_utility.probabilities.calibration_step import Calibrate
from polars_utility.probabilities.chain import Chain, Transform
from polars_utility.probabilities.priors import Priors, check_shift
from polars_utility.probabilities.steps import Logits, Reweight
from polars_utility.tables.table import Table

type Names = str | tuple[str, ...]

# How a calibration came about is kept with it, but changes no decision.
_PROVENANCE = ("method", "rows", "digest")
# How far a share that was written to two digits can be from the true one.
_ROUNDED = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """The fields are the arguments of `Policy`, which adds the methods that users call."""

    columns: Names | Mapping[Label, Names]
    table: Table | None
    outcomes: Labels | None
    labels: str | None
    logits: bool
    temperature: float
    calibration: Calibration | None
    source_priors: Mapping[Label, float | str] | None
    target_priors: Mapping[Label, float | str] | None
    abstain_below: float | None
    abstain_as: Label | None
    default: Label | None
    strict: bool
    promise: Promise | None = None

    def __post_init__(self) -> None:
        for name in "logits", "strict":
            if not isinstance(getattr(self, name), bool):
                raise SpecificationError(
                    f"{name} must be true or false, not {getattr(self, name)!r}."
                )
        if self.temperature != 1 and not self.logits:
            raise SpecificationError(
                "A temperature applies only to logits.",
                Advice("say_logits", "If the columns hold logits, pass logits=True."),
            )
        if self.labels is not None and not (
            isinstance(self.labels, str) and len(self.inputs[0]) == 2 and len(self.inputs) == 1
        ):
            raise SpecificationError("labels names the column that goes with one column of scores.")
        self._check_calibration()
        # Building the plan checks the rest. Source priors may still come from a calibration.
        self._plan()

    def _check_calibration(self) -> None:
        calibration = self.calibration
        if calibration is None:
            return
        if not isinstance(calibration, Calibration):
            raise SpecificationError(f"calibration must be a Calibration, not {calibration!r}.")
        if calibration.logits and (not self.logits or self.temperature != 1):
            raise SpecificationError(
                "The calibration was fitted on raw logits, so the policy must take logits, and "
                "have no temperature of its own.",
                Advice("say_logits", "If the columns hold those logits, pass logits=True."),
            )

    @property
    def inputs(self) -> list[tuple[str, ...]]:
        """The columns of each chain."""
        each = (
            by_action(self.columns, self.table)
            if isinstance(self.columns, Mapping)
            else [self.columns]
        )
        labels = () if self.labels is None else (self.labels,)
        return [(*((names,) if isinstance(names, str) else names), *labels) for names in each]

    @functools.cached_property
    def plan(self) -> Plan:
        check_complete(self)
        return self._plan()

    def _plan(self) -> Plan:
        transforms = tuple(self._transforms())
        chains = tuple(
            Chain(
                pl.struct(pl.selectors.by_name(names)), transforms, names, self.labels is not None
            )
            for names in self.inputs
        )
        outcomes = self.outcomes
        if outcomes is None and self.table is None and self.calibration:
            outcomes = self.calibration.outcomes
        return Plan(
            chains,
            self.table,
            isinstance(self.columns, Mapping),
            outcomes,
            self.abstain_below,
            self.abstain_as,
            self.default,
            self.strict,
        )

    def _transforms(self) -> list[Transform]:
        transforms: list[Transform] = []
        calibration = self.calibration
        outcomes = self.outcomes
        if self.logits and not (calibration and calibration.logits):
            transforms.append(Logits(self.temperature))
        if calibration:
            transforms.append(Calibrate(calibration, outcomes, lists_both=self.table is None))
        shares = self.source_priors or (calibration and calibration.priors)
        source = Priors(shares, "source priors") if shares else None
        target = Priors(self.target_priors, "target priors") if self.target_priors else None
        if source and self.table and not Lookup(self.table.outcomes).permutation(source.labels):
            raise SpecificationError(
                f"The source priors are for {listed(source.labels)}, but the table's outcomes are "
                f"{listed(self.table.outcomes)}. Give a share for each outcome."
            )
        if source:
            source.check_constants(source.labels, None)
        if source and target:
            check_shift(source, target)
            if calibration:
                _require_balance_of(calibration, source, target)
            transforms.append(Reweight(source, target, outcomes, lists_both=self.table is None))
        return transforms

    @functools.cached_property
    def fingerprint(self) -> str:
        """Sixteen hex digits that stand for the rule, however its file is laid out.

        Any change to a column, a cell, the calibration or an option changes them.

        Raises:
            SpecificationError: A cell is an expression other than a bare column.

        Examples:
            >>> policy = pu.Policy(["p_cat", "p_dog"])
            >>> policy.fingerprint == policy.replace(abstain_below=0.9).fingerprint
            False
        """
        parts = settings_of(self) | {"table": self.table and self.table.digest}
        parts["columns"] = self.inputs
        if self.calibration:
            data = self.calibration.to_data()
            parts["calibration"] = {k: v for k, v in data.items() if k not in _PROVENANCE}
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def has_balance_of(calibration: Calibration, source: Priors) -> bool:
    """Whether constant priors are those of the calibration's rows, but for rounding."""
    stated = source.shares(calibration.outcomes, None)[:, 0]
    return np.allclose(stated, list(calibration.priors.values()), rtol=_ROUNDED, atol=0)


def _require_balance_of(calibration: Calibration, source: Priors, target: Priors) -> None:
    """A calibration undoes the balance of training, and a shift from that would undo it twice."""
    # A temperature moves no balance, and a column may give that of each row's group.
    if calibration.method == "temperature" or source.per_row:
        return
    if calibration.groups and target.per_row:
        raise SpecificationError(
            f"The calibration has restated each group of {listed(calibration.by)} for its own "
            "balance, so target priors that differ by group would count that twice. After "
            "calibrating, give the source priors as columns too: the balance that each group had, "
            "or that of all rows if the target is for all groups together."
        )
    if not has_balance_of(calibration, source):
        raise SpecificationError(
            f"The source priors are {source.show()}, but the calibration has already restated the "
            f"probabilities for the balance of its rows, {Priors(calibration.priors, '').show()}. "
            "Leave the source priors out, or set them to None."
        )


def check_complete(rule: Rule) -> None:
    if rule.target_priors and not (rule.source_priors or rule.calibration):
        raise SpecificationError(
            "The policy has target priors, but no source priors to shift from. Give the class "
            "balance that the model was trained on, or calibrate the policy."
        )


def settings_of(rule: Rule) -> dict[str, Any]:
    """The options that differ from their defaults, as plain data."""
    columns: Any = rule.columns
    if isinstance(columns, Mapping):
        columns = {text(action): names for action, names in columns.items()}
    settings = {
        "columns": columns,
        "labels": rule.labels,
        "outcomes": rule.outcomes,
        "logits": rule.logits or None,
        "temperature": None if rule.temperature == 1 else float(rule.temperature),
        "abstain_below": None if rule.abstain_below is None else float(rule.abstain_below),
        "abstain_as": None if rule.abstain_as == "abstain" else rule.abstain_as,
        "abstain_as_null": rule.abstain_as is None or None,
        "default": rule.default,
        "strict": None if rule.strict else False,
        "source_priors": _by_text(rule.source_priors),
        "target_priors": _by_text(rule.target_priors),
    }
    return {key: value for key, value in settings.items() if value is not None}


def as_names(columns: object) -> Names:
    if isinstance(columns, str):
        return columns
    usable = isinstance(columns, Sequence) or getattr(columns, "ndim", 0) == 1
    names: tuple[Any, ...] = tuple(columns) if usable else ()  # type: ignore[arg-type]
    if not names or not all(isinstance(name, str) for name in names):
        raise SpecificationError(
            "A policy takes its columns by name, so that it can be saved: give a name or a list "
            f"of names, not {columns!r}."
        )
    if len(set(names)) < len(names):
        raise SpecificationError(f"The columns {listed(names)} must be distinct.")
    return tuple(map(str, names))


def as_shares(
    priors: Mapping[Any, Parameter] | None, what: str
) -> Mapping[Label, float | str] | None:
    """Priors whose shares are numbers or column names, and that cannot be changed."""

    def share(value: Parameter) -> float | str:
        if isinstance(value, str) and re.fullmatch(r"[\s0-9.,%]+", value):
            raise SpecificationError(
                f"In the {what}, text names a column, but {value!r} looks like a number. Write it "
                "as one, such as 0.02, with no quotes."
            )
        if not isinstance(value, pl.Expr):
            return value if isinstance(value, str) else float(value)
        if not value.meta.is_column():
            raise SpecificationError(
                f"The prior {value} is an expression, which a policy cannot hold. Compute it in a "
                "column, and give that column's name."
            )
        return value.meta.output_name()

    if priors is None:
        return None
    checked = Priors(priors, what)
    return MappingProxyType(dict(zip(checked.labels, map(share, checked.values), strict=True)))


def with_other_share(
    shares: Mapping[Label, float | str] | None, outcomes: Labels
) -> Mapping[Label, float | str] | None:
    """Of two outcomes, a number for one says that of the other."""
    if shares is None or len(shares) != 1 or len(outcomes) != 2:
        return shares
    ((label, share),) = shares.items()
    named = Lookup(outcomes).find(label)
    if named is None or isinstance(share, str):
        return shares
    # In decimals, so that the policy equals one with both written out.
    rest = float(1 - Decimal(repr(share)))
    return MappingProxyType({x: share if k == named else rest for k, x in enumerate(outcomes)})


def _by_text(shares: Mapping[Label, float | str] | None) -> dict[str, float | str] | None:
    return None if shares is None else {text(label): share for label, share in shares.items()}
