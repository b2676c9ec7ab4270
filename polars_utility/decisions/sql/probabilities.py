"""A chain's columns and transforms in SQL. Each step follows the kernel of the same name."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from polars_utility._engine.expressions import is_number
from polars_utility._engine.kernels.rows import RANGE_TOLERANCE, SUM_TOLERANCE
from polars_utility._engine.stages import Stage
from polars_utility.decisions.sql.writer import Writer, first_of, greatest, joined, total
from polars_utility.errors import SpecificationError
from polars_utility.labels import Labels
from polars_utility.probabilities.calibration import DEEPEST, Calibration, Curve, Map
from polars_utility.probabilities.calibration_keys import KeyColumn, key_columns
from polars_utility.probabilities.calibration_step import Calibrate
from polars_utility.probabilities.chain import BoundChain
from polars_utility.probabilities.layout import Layout
from polars_utility.probabilities.priors import PRIOR_TOLERANCE, Priors
from polars_utility.probabilities.steps import Logits, Reweight
from polars_utility.tables.formulas.evaluation import sql_number

Order = Sequence[int | None]

# The exponential of anything less is 0.
_LEAST_EXPONENT = -745
# PostgreSQL stops at a product that rounds to 0, so there a probability above 0 is at least this.
_LEAST_IN_POSTGRES = "1e-250"


class Probabilities:
    """Nothing here raises in the database, whatever a row holds.

    `values` has SQL for each of the layout's columns. A row is null if one of `missing` holds, and
    can be decided only if all of `valid` hold.
    """

    def __init__(self, writer: Writer, chain: BoundChain, width: int) -> None:
        self._writer, self._is_checked = writer, False
        self.missing: list[str] = []
        self.valid: list[str] = []
        # Those of them that are about the length and the sum of the input.
        self.valid_whole: list[str] = []
        layout = chain.first
        self.columns = self._columns(layout, width)
        self.values = [writer.named(writer.as_double(column)) for column in self.columns]
        self.inputs, self._is_lone = self.values, layout.shape == "single"
        for transform, stage in zip(chain.chain.transforms, chain.stages, strict=True):
            if isinstance(transform, Logits):
                self._from_logits(transform.temperature)
            elif isinstance(transform, Calibrate):
                self._calibrate(transform.calibration, transform.binding(layout).columns)
            elif isinstance(transform, Reweight) and transform.source:
                self._shift_priors(transform, stage)
            else:
                raise SpecificationError(f"{type(transform).__name__} has no form in SQL.")
            layout = layout.transformed(transform.takes_logits)

    def _columns(self, layout: Layout, width: int) -> list[str]:
        writer = self._writer
        if layout.names is None:
            whole, spark = writer.column(layout.name), writer.dialect == "spark"
            element = "try_element_at({}, {})" if spark else "{}[{}]"
            columns = [element.format(whole, i + 1) for i in range(width)]
            size = "size({})" if spark else "array_length({}, 1)"
            fits = f"{size.format(whole)} = {width}"
            any_null = joined("OR", (f"{column} IS NULL" for column in columns), "")
            self.valid.append(fits)
            self.valid_whole.append(fits)
            self.missing.append(f"({whole} IS NULL OR ({fits} AND {any_null}))")
            return columns
        if layout.shape == "struct":
            whole = writer.column(layout.name)
            columns = [f"({whole}).{writer.identifier(name)}" for name in layout.names]
        else:
            columns = list(map(writer.column, layout.names))
        self.missing += [f"{column} IS NULL" for column in columns]
        return columns

    def by_outcome(self, order: Order) -> list[str]:
        """Valid probabilities, or amounts in proportion to them, in the outcomes' order."""
        named, values = self._writer.named, self.values
        if not self._is_checked:
            self.valid += [in_range(value) for value in values]
            if not self._is_lone:
                self.valid.append(f"ABS({total(values)} - 1) <= {_number(SUM_TOLERANCE)}")
                self.valid_whole.append(self.valid[-1])
            values = [self._kept_up(f"GREATEST(LEAST({value}, 1), 0)") for value in values]
            self.values, self._is_checked = values, True
        return [named(f"(1 - {values[0]})") if i is None else values[i] for i in order]

    def _kept_up(self, sql: str) -> str:
        value = self._writer.named(sql)
        if self._writer.dialect != "postgres" or not self._writer.is_tested:
            return value
        return self._writer.named(
            f"CASE WHEN {value} > 0 THEN GREATEST({value}, {_LEAST_IN_POSTGRES}) ELSE 0 END"
        )

    def _store(self, amounts: Sequence[str], order: Order) -> None:
        """Keep the amounts over their sum, each in its outcome's column."""
        amounts = [self._kept_up(amount) for amount in amounts]
        mass = self._writer.named(total(amounts))
        self.valid.append(f"{mass} > 0")
        pairs = sorted(
            (i, amount) for i, amount in zip(order, amounts, strict=True) if i is not None
        )
        self.values = [self._writer.named(f"({x} / NULLIF({mass}, 0))") for _, x in pairs]
        self._is_checked = True

    def _below_top(self) -> list[str]:
        """The logits less their largest. A lone one stands beside a logit of 0."""
        writer, logits = self._writer, [*self.values, *["0e0"] * self._is_lone]
        top, infinity = writer.named(greatest(logits)), writer.number(float("inf"))
        self.valid += [f"{value} <= {infinity}" for value in self.values]  # NaN is above it.
        if not self._is_lone:
            certain = total(f"CASE WHEN {x} = {infinity} THEN 1 ELSE 0 END" for x in logits)
            self.valid += [f"{top} > -{infinity}", f"{certain} <= 1"]
        # PostgreSQL stops at a difference that overflows.
        return [
            writer.named(
                f"CASE WHEN {x} = {top} THEN 0 WHEN {x} < -1e307 AND {top} > 0 OR {x} < 0 AND "
                f"{top} > 1e307 THEN -{infinity} ELSE {x} - {top} END"
            )
            for x in logits
        ]

    def _exp(self, value: str, temperature: float = 1) -> str:
        scaled = value if temperature == 1 else f"{value} * {_number(1 / temperature)}"
        least = self._writer.number(_LEAST_EXPONENT * temperature)
        return f"CASE WHEN {value} >= {least} THEN EXP({scaled}) ELSE 0 END"

    def _from_logits(self, temperature: float) -> None:
        amounts = [self._exp(value, temperature) for value in self._below_top()]
        self._store(amounts, [0, None] if self._is_lone else range(len(amounts)))

    def _shift_priors(self, step: Reweight, stage: Stage) -> None:
        assert stage.columns is not None
        if step.extras():
            weights = self._ratios(step)
        else:
            weights = [_number(weight[0]) for weight in stage.per_row([])]
        pairs = zip(self.by_outcome(stage.columns), weights, strict=True)
        self._store([f"({p} * {weight})" for p, weight in pairs], stage.columns)

    def _ratios(self, step: Reweight) -> list[str]:
        assert isinstance(step.source, Priors) and isinstance(step.target, Priors)
        outcomes = step.source.labels
        old = self._shares(step.source, outcomes, [])
        pairs = list(zip(self._shares(step.target, outcomes, old), old, strict=True))
        self.valid += [f"({before} > 0 OR {after} = 0)" for after, before in pairs]
        return [
            f"CASE WHEN {before} > 0 THEN {after} / {before} ELSE 0 END" for after, before in pairs
        ]

    def _shares(self, priors: Priors, outcomes: Labels, rest: Sequence[str]) -> list[str]:
        """Outcomes that are not named share what is left in proportion to `rest`."""
        named = self._writer.named
        shares = dict(zip(priors.positions(outcomes), map(self._prior, priors.values), strict=True))
        if others := [k for k in range(len(outcomes)) if k not in shares]:
            left = named(f"GREATEST(1 - {total(shares.values())}, 0)")
            mass = named(total(rest[k] for k in others))
            for k in others:
                share = (
                    f"CASE WHEN {mass} > 0 THEN {rest[k]} * {left} / NULLIF({mass}, 0) ELSE 0 END"
                )
                shares[k] = named(share)
        self.valid.append(f"ABS({total(shares.values())} - 1) <= {_number(PRIOR_TOLERANCE)}")
        return [shares[k] for k in range(len(outcomes))]

    def _prior(self, value: Any) -> str:
        writer = self._writer
        if is_number(value):
            return writer.as_double(_number(value))
        if not isinstance(value, str):
            raise SpecificationError("SQL takes a prior as a number or as the name of a column.")
        prior = writer.named(writer.as_double(writer.column(value)))
        self.missing.append(f"{prior} IS NULL")
        self.valid.append(f"{prior} >= 0")
        return prior

    def _calibrate(self, calibration: Calibration, order: Order) -> None:
        named, scores = self._writer.named, self._scores(calibration.logits, order)
        by_group, along = self._chooser(calibration), functools.cache(_along)

        def bent(k: int, part: Map) -> str:
            return along(part.curves[k % len(part.curves)], scores[k])

        def mixed(k: int, part: Map) -> str:
            pairs = zip(part.matrix[k] if part.matrix else (), curved, strict=False)
            value = (
                total(f"{_number(c)} * {y}" for c, y in pairs if c) if part.matrix else curved[k]
            )
            return f"{_number(part.scales[k])} * {value} + {_number(part.shifts[k])}"

        curved = [by_group(functools.partial(bent, k)) for k in range(len(scores))]
        logits = ["0e0", *curved]
        if len(order) > 2:
            logits = [by_group(functools.partial(mixed, k)) for k in range(len(order))]
        top = named(greatest(logits))
        self._store([f"EXP(GREATEST({z} - {top}, -{DEEPEST:.0f}))" for z in logits], order)

    def _scores(self, are_logits: bool, order: Order) -> list[str]:
        """The log-probabilities, or for two outcomes the log-odds of the second."""
        writer = self._writer
        if are_logits:
            below = self._below_top()
            logs = [below[-1 if i is None else i] for i in order]
            mass = total(map(self._exp, logs))
        else:
            amounts, bottom = self.by_outcome(order), writer.number(float("-inf"))
            logs = [f"CASE WHEN {p} > 0 THEN LN({p}) ELSE {bottom} END" for p in amounts]
            mass = total(amounts)
        if len(order) == 2:
            return [writer.named(f"({logs[1]} - {logs[0]})")]
        mass = writer.named(f"LN(NULLIF({mass}, 0))")
        return [writer.named(f"({value} - {mass})") for value in logs]

    def _chooser(self, calibration: Calibration) -> Callable[[Callable[..., str]], str]:
        """What gives, from the SQL for one map, the SQL for the map of each row's group."""
        writer, maps = self._writer, [calibration.overall, *calibration.groups.values()]

        columns = [(column, self._key_number(column)) for column in key_columns(calibration)]

        def matches(key: Labels) -> str:
            pairs = zip(columns, key, strict=True)
            return " AND ".join(f"{sql} = {column.find(value)}" for (column, sql), value in pairs)

        cases = [f"WHEN {matches(key)} THEN {i}" for i, key in enumerate(calibration.groups, 1)]
        group = writer.named(f"CASE {' '.join(cases)} ELSE 0 END") if cases else ""

        def by_group(sql_of: Callable[[Map], str]) -> str:
            overall, *own = map(sql_of, maps)
            cases = [f"WHEN {i} THEN {sql}" for i, sql in enumerate(own, 1) if sql != overall]
            return f"CASE {group} {' '.join(cases)} ELSE {overall} END" if cases else overall

        return lambda sql_of: writer.named(writer.as_double(by_group(sql_of)))

    def _key_number(self, keys: KeyColumn) -> str:
        """The database compares numbers and Booleans across types, but text only as it is."""
        writer, numbered = self._writer, list(enumerate(keys.keys, 1))
        column, kind = writer.column(keys.name), "STRING" if writer.dialect == "spark" else "TEXT"
        lowered, respelled = writer.named(f"LOWER(CAST({column} AS {kind}))"), []
        for i, key in numbered:
            for spelling in keys.spellings(key) if isinstance(key, str) else ():
                respelled.append(f"WHEN LOWER({writer.text(spelling)}) THEN {i}")
        otherwise = "0"
        if keys.by_core:
            core, cores = f"TRIM(LEADING '0' FROM TRIM({lowered}))", map(writer.text, keys.by_core)
            otherwise = f"CASE WHEN {core} IN ({', '.join(cores)}) THEN -1 ELSE 0 END"
        if keys.date_shapes:
            unlike = [f"{lowered} NOT LIKE {writer.text(shape)}" for shape in keys.date_shapes]
            otherwise = f"CASE WHEN {' AND '.join(unlike)} THEN -1 ELSE {otherwise} END"
        if respelled:
            otherwise = f"CASE {lowered} {' '.join(respelled)} ELSE {otherwise} END"
        exact = [f"WHEN {column} = {writer.label(key)} THEN {i}" for i, key in numbered]
        number = writer.named(first_of(exact, otherwise))
        self.valid += [f"{number} >= 0"] * bool(keys.by_core)
        return number


def in_range(probability: str) -> str:
    return f"{probability} BETWEEN {_number(-RANGE_TOLERANCE)} AND {_number(1 + RANGE_TOLERANCE)}"


def _number(value: float) -> str:
    return sql_number(float(value), "")


def _along(curve: Curve, score: str) -> str:
    """The curve at a score, found by bisection."""
    points = list(zip(curve.inputs, curve.outputs, strict=True))
    lines = [
        _number(y0)
        if y0 == y1
        else f"{_number(y0)} + ({score} - {_number(x0)}) * {_number((y1 - y0) / (x1 - x0))}"
        for (x0, y0), (x1, y1) in itertools.pairwise(points)
    ]
    pieces = [_number(curve.outputs[0]), *lines, _number(curve.outputs[-1])]

    def between(first: int, last: int) -> str:
        if first == last:
            return pieces[first]
        middle = (first + last) // 2
        below, above = between(first, middle), between(middle + 1, last)
        return f"CASE WHEN {score} < {_number(curve.inputs[middle])} THEN {below} ELSE {above} END"

    return between(0, len(pieces) - 1)
