"""Limits as the user states them."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from polars_utility._engine.decimals import as_decimal
from polars_utility._engine.expressions import Parameter, as_expression, is_number, single
from polars_utility._engine.lanes import Array
from polars_utility.errors import Advice, SpecificationError
from polars_utility.labels import Label, Labels, as_labels, listed, text

MOST_LIMITS = 256


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Limit:
    """A bound on what the decisions of many rows may use between them, for `allocate`.

    Args:
        usage: An action or a list of actions, whose rows are counted. Or a mapping from action to
            what a row uses if it gets that action: a number, a column or an expression, which may
            be negative. Other actions use nothing.
        at_most: The largest total: a number, or a column or expression that is constant in each
            group. A count is rounded down.
        at_least: The smallest total, in the same forms. A count is rounded up.
        over: Columns or expressions. The limit holds in each of their groups, and an aggregation
            in the usage or in a bound, such as `pl.len() * 0.05`, is taken within the group.
            A key whose name repeats gets `_2`, `_3` and so on.
        name: What `marginal_value` and error messages call the limit. By default it is named
            after its actions.

    Raises:
        SpecificationError: There is no bound, the bounds cross, or a count lies between 0 and 1,
            where it might be meant as a share.

    Examples:
        >>> pu.Limit("review", at_most=200, over=["region", "day"])
        Limit('review', at_most=200, over=['region', 'day'])
        >>> good = 1 - pl.col("p_bad")
        >>> harm = pu.Limit({"decline": good}, at_most=0.03 * good.sum(), name="good declined")
    """

    actions: Labels
    # What a row uses under each of `actions`.
    amounts: tuple[float | pl.Expr, ...]
    counts_rows: bool
    at_most: float | pl.Expr | None
    at_least: float | pl.Expr | None
    over: tuple[pl.Expr, ...]
    name: str

    def __init__(
        self,
        usage: Label | Sequence[Label] | Mapping[Any, Parameter],
        at_most: Parameter | None = None,
        at_least: Parameter | None = None,
        over: str | pl.Expr | Sequence[str | pl.Expr] | None = (),
        *,
        name: str | None = None,
    ) -> None:
        many = isinstance(usage, Iterable) and not isinstance(usage, str)
        actions = as_labels(usage if many else [usage], "actions of a limit")  # type: ignore[arg-type]
        if not isinstance(name, str | None):
            raise SpecificationError(f"The name of a limit must be text, not {name!r}.")
        name = "+".join(map(text, actions)) if name is None else name
        amounts = usage.values() if isinstance(usage, Mapping) else [1.0] * len(actions)
        keys = [] if over is None else over if isinstance(over, list | tuple) else [over]
        bound = f"The bound of {name!r}"
        self.__dict__.update(
            actions=actions,
            amounts=tuple(
                _parameter(amount, f"What {action!r} uses of {name!r}")
                for action, amount in zip(actions, amounts, strict=True)
            ),
            counts_rows=not isinstance(usage, Mapping),
            at_most=None if at_most is None else _parameter(at_most, bound),
            at_least=None if at_least is None else _parameter(at_least, bound),
            over=_named_apart([single(key, "Each key in over=") for key in keys]),
            name=name,
        )
        self._check_numbers()

    def _check_numbers(self) -> None:
        if self.at_most is None and self.at_least is None:
            raise SpecificationError(
                f"The limit {self.name!r} has no bound.",
                Advice("give_bound", "Pass at_most=, at_least= or both."),
            )
        for action, amount in zip(self.actions, self.amounts, strict=True):
            if isinstance(amount, float) and not math.isfinite(amount):
                raise SpecificationError(
                    f"What {action!r} uses of {self.name!r} is {amount}; give a finite number."
                )
        bounds = [bound for bound in (self.at_least, self.at_most) if isinstance(bound, float)]
        check_bounds(self, np.array(bounds), computed=False)
        if bounds != sorted(bounds):
            raise SpecificationError(
                f"The limit {self.name!r} asks for at least {bounds[0]:g} and at most "
                f"{bounds[1]:g}. Swap the bounds."
            )

    def __repr__(self) -> str:
        usage = ", ".join(
            f"{a!r}: {_shown(v)}" for a, v in zip(self.actions, self.amounts, strict=True)
        )
        counted = repr(self.actions[0]) if len(self.actions) == 1 else listed(self.actions)
        parts = [counted if self.counts_rows else f"{{{usage}}}"]
        bounds = {"at_most": self.at_most, "at_least": self.at_least}
        parts += [f"{side}={_shown(bound)}" for side, bound in bounds.items() if bound is not None]
        if self.over:
            parts.append(f"over=[{', '.join(map(_shown, self.over))}]")
        if self.name != "+".join(map(text, self.actions)):
            parts.append(f"name={self.name!r}")
        return f"Limit({', '.join(parts)})"


def _unused(name: str, taken: Container[str | None]) -> str:
    """The name, or else the first of name_2, name_3 and so on that is free."""
    if name not in taken:
        return name
    return next(f"{name}_{n}" for n in count(2) if f"{name}_{n}" not in taken)


def _named_apart(keys: list[pl.Expr]) -> tuple[pl.Expr, ...]:
    """Keys made from one column, such as its date and its hour, would share its name."""
    names = [key.meta.output_name(raise_if_undetermined=False) for key in keys]
    for i, name in enumerate(names):
        if name is not None and name in names[:i]:
            free = _unused(name, names)
            names[i], keys[i] = free, keys[i].alias(free)
    return tuple(keys)


def _parameter(value: Parameter, what: str) -> float | pl.Expr:
    return float(as_decimal(value)) if is_number(value) else as_expression(value, what)


def check_bounds(limit: Limit, bounds: Array, computed: bool) -> None:
    """A `computed` count may well come to less than one row in a small group."""
    if np.isnan(bounds).any():
        raise SpecificationError(f"The bound of {limit.name!r} is NaN; give a number.")
    if not limit.counts_rows:
        return
    for bound in bounds[bounds < 0][:1]:
        raise SpecificationError(
            f"The bound of {limit.name!r} is {bound:g}; a number of rows must be at least 0."
        )
    for bound in () if computed else bounds[(bounds > 0) & (bounds < 1)][:1]:
        raise SpecificationError(
            f"The bound of {limit.name!r} is {bound:g}, but it counts rows.",
            Advice("share_of_rows", f"For a share of the rows, give pl.len() * {bound:g}."),
        )


def _shown(value: float | pl.Expr) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return repr(value.meta.output_name()) if value.meta.is_column() else str(value)


def all_limits(
    limits: Limit | Iterable[Limit] | None,
    capacity: Mapping[Any, Parameter] | None,
    budget: Parameter | None,
    prices: Mapping[Any, Parameter] | None,
) -> dict[str, Limit]:
    """The limits that the arguments of `allocate` state, under names that differ."""
    found = []
    if capacity is not None:
        found += [Limit(a, at_most=n) for a, n in _by_action(capacity, "capacity").items()]
    if (budget is None) != (prices is None):
        raise SpecificationError(
            "A budget and its prices go together.",
            Advice("give_prices", "Pass both budget= and prices={action: price}."),
        )
    if prices is not None:
        found.append(Limit(_by_action(prices, "prices"), at_most=budget, name="budget"))
    if limits is not None:
        found += list(limits) if isinstance(limits, Iterable) else [limits]
    if not found or not all(isinstance(limit, Limit) for limit in found):
        raise SpecificationError(
            f"Expected a list of limits, not {limits!r}." if found else "No limit is given.",
            Advice(
                "give_limit",
                "Pass capacity={action: slots}, budget= with prices={action: price}, "
                "or limits=[pu.Limit(...)].",
            ),
        )
    if len(found) > MOST_LIMITS:
        raise SpecificationError(
            f"There are {len(found):,} limits, and at most {MOST_LIMITS} are allowed.",
            Advice("limit_per_group", "One pu.Limit with over= serves any number of groups."),
        )
    named: dict[str, Limit] = {}
    for limit in found:
        named[_unused(limit.name, named)] = limit
    return named


def _by_action(value: Any, what: str) -> Mapping[Any, Parameter]:
    if not isinstance(value, Mapping) or not value:
        raise SpecificationError(
            f"The {what} must be a mapping by action, such as {{'review': 200}}, not {value!r}."
        )
    return value
