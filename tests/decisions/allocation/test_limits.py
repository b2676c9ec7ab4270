"""Several limits at once, against SciPy on the whole problem."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import polars_utility as pu
from polars_utility.decisions.allocation.general import relaxation, rounding
from tests.decisions.allocation.test_allocate import offers
from tests.support import LAYOUTS, laid_out, values

inf = math.inf


class Rule(NamedTuple):
    """`usage` is rows x actions, or an action whose rows are counted."""

    usage: object
    least: float | None
    most: float | None
    groups: object = None


class Case:
    def __init__(self, worth, rules, missing=None):
        self.frame = laid_out(worth, "columns")
        self.kept = np.ones(len(worth), bool) if missing is None else ~np.array(missing)
        self.frame = self.frame.with_columns(pl.when(pl.Series(self.kept)).then("p_0"))
        self.worth, self.limits, blocks, lower, upper = worth[self.kept], [], [], [], []
        for i, (usage, least, most, groups) in enumerate(rules):
            if isinstance(usage, int):
                given, usage = usage, np.tile(np.arange(worth.shape[1]) == usage, (len(worth), 1))
            else:
                given = {a: f"use_{i}_{a}" for a in range(worth.shape[1])}
                self.frame = self.frame.hstack(
                    pl.DataFrame(usage, list(given.values()), orient="row")
                )
            over = () if groups is None else f"group_{i}"
            groups = np.zeros(len(worth), int) if groups is None else np.array(groups)
            self.frame = self.frame.with_columns(pl.Series(f"group_{i}", groups))
            self.limits.append(pu.Limit(given, most, least, over, name=f"limit {i}"))
            for group in dict.fromkeys(groups):
                blocks.append(
                    sparse.csr_array(
                        (usage * (groups == group)[:, None])[self.kept].reshape(1, -1), dtype=float
                    )
                )
                lower.append(-inf if least is None else least)
                upper.append(inf if most is None else most)
        self.matrix, self.lower, self.upper = (
            sparse.vstack(blocks),
            np.array(lower),
            np.array(upper),
        )
        self.counts_only = all(isinstance(rule.usage, int) for rule in rules)

    def optimum(self, whole):
        rows, width = self.worth.shape
        result = optimize.milp(
            -np.nan_to_num(self.worth, neginf=0).ravel(),
            constraints=[
                optimize.LinearConstraint(sparse.kron(sparse.eye(rows), np.ones((1, width))), 1, 1),
                optimize.LinearConstraint(self.matrix, self.lower, self.upper),
            ],
            integrality=whole,
            bounds=optimize.Bounds(0, (self.worth > -inf).ravel()),
            options={"mip_rel_gap": 0, "presolve": False},
        )
        return None if result.x is None else -result.fun

    def total(self):
        """What `allocate` earns, having checked that it keeps every limit."""
        decisions = self.frame.select(pu.allocate("^p_.*$", limits=self.limits)).to_series()
        assert decisions.is_not_null().to_list() == self.kept.tolist()
        picks = np.eye(self.worth.shape[1], dtype=bool)[decisions.drop_nulls().to_numpy()]
        used = self.matrix @ picks.ravel()
        assert ((self.lower - 1e-10 <= used) & (used <= self.upper + 1e-10)).all()
        return self.worth[picks].sum()

    def prices(self):
        found = values(self.frame, pu.marginal_value("^p_.*$", limits=self.limits))[0].values()
        lists = ([g["marginal_value"] for g in v] if isinstance(v, list) else [v] for v in found)
        return np.concatenate(list(lists))

    def dual(self, prices):
        """Equal to the linear optimum for the right prices, and above it for all others."""
        net = self.worth - (self.matrix.T @ prices).reshape(self.worth.shape)
        bounds = np.where(prices > 0, self.upper, np.where(prices < 0, self.lower, 0))
        return net.max(axis=1).sum() + prices @ bounds

    @property
    def one_row(self):
        return (
            self.worth.max(axis=1) - np.where(self.worth > -inf, self.worth, inf).min(axis=1)
        ).max()


@st.composite
def cases(draw):
    """The bounds lie near what some decisions use, so that many cases are only just feasible."""
    worth = draw(offers())
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    missing = (rng.random(len(worth)) < draw(st.sampled_from([0, 0.2]))) & (
        np.arange(len(worth)) > 0
    )
    picks, rules = (rng.random(worth.shape) * (worth > -inf)).argmax(axis=1), []
    for _ in range(draw(st.integers(1, 4))):
        groups = rng.integers(3, size=len(worth)) if draw(st.booleans()) else None
        if draw(st.booleans()):
            usage = draw(st.integers(0, worth.shape[1] - 1))
            used = picks == usage
        else:
            usage = rng.integers(draw(st.integers(-3, 0)), 6, worth.shape) / draw(
                st.sampled_from([1, 10])
            )
            used = usage[np.arange(len(worth)), picks]
        totals = np.bincount(
            np.zeros(len(worth), int) if groups is None else groups, used * ~missing
        )
        most = max(totals.max() + draw(st.integers(-1, 1)), 0)
        least = max(min(totals.min() + draw(st.integers(-1, 1)), most), 0)
        bounds = draw(st.sampled_from([(None, most), (None, most), (least, None), (least, most)]))
        rules.append(Rule(usage, *bounds, groups))
    return Case(worth, rules, missing)


@pytest.mark.parametrize("as_if_large", [False, True])
@given(case=cases())
def test_every_limit_holds_and_the_total_is_as_promised(as_if_large, case):
    with pytest.MonkeyPatch.context() as patch:
        if as_if_large:
            patch.setattr(relaxation, "SMALL", 1)
            patch.setattr(rounding, "TINY", 1)
        best, bound = case.optimum(whole=True), case.optimum(whole=False)
        if best is None:
            with pytest.raises(pu.NoSolutionError, match="cannot be met"):
                case.total()
            return
        total = case.total()
        assert total <= best + 1e-6
        least = best if case.counts_only else min(best, bound - len(case.lower) * case.one_row)
        assert total >= least - 1e-6
        assert case.dual(case.prices()) == pytest.approx(bound, abs=1e-3)


def queue(kind, rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    p, amount = rng.beta(0.5, 4, rows), rng.lognormal(4, 1.2, rows)
    if kind == "few distinct rows":
        p, amount = p.round(1), 50.0 * rng.integers(1, 3, rows)
    worth = -np.column_stack([p * amount, np.full(rows, 3.0), (1 - p) * 10])
    spend = np.column_stack([0 * p, 1 + amount / 100, 0 * p + 0.2])
    harm = np.column_stack([0 * p, 0 * p, 1 - p])
    region, day = rng.integers(12, size=rows), rng.integers(9, size=rows)
    three = [
        Rule(1, None, rows // 80, region),
        Rule(spend, None, rows / 4),
        Rule(harm, None, rows * 0.03),
    ]
    if kind == "all rows tie":
        return Case(spend * 2.5, [Rule(spend, None, rows / 3), three[0]])
    if kind == "forbidden":
        worth[rng.random(rows) < 0.02, 0] = -inf
    rules = {
        "exact counts": [Rule(1, rows // 80, rows // 80, region), *three[1:]],
        "budgets per group": [
            Rule(spend, None, rows / 50, region),
            Rule(harm, None, rows / 300, day),
        ],
        "lower bounds": [
            Rule(spend, rows / 15, None, region),
            Rule(2, rows // 20, None, day),
            Rule(0, rows // 6, None),
        ],
        "crossing counts": [
            Rule(1, None, 15, region),
            Rule(1, 5, 19, day),
            Rule(2, None, 60),
            Rule(0, None, 142, day * 0 + np.arange(rows) % 10),
        ],
        "negative usage": [Rule(np.column_stack([p - 0.05, 0 * p, 0 * p]), None, 0), three[0]],
    }.get(kind, three)
    return Case(worth, rules)


KINDS = [
    "plain", "few distinct rows", "all rows tie", "forbidden", "exact counts", "budgets per group",
    "lower bounds", "crossing counts", "negative usage",
]  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_many_rows(kind):
    case = queue(kind)
    bound, prices, total = case.optimum(whole=False), case.prices(), case.total()
    assert case.dual(prices) == pytest.approx(bound, rel=1e-7)
    assert bound - np.count_nonzero(prices) * case.one_row <= total <= bound + 1e-6
    assert total == pytest.approx(
        case.optimum(whole=True) if case.counts_only else bound,
        rel=1e-9 if case.counts_only else 0.03,
    )


def test_rough_prices_that_leave_a_limit_far_exceeded_still_lead_to_the_optimum(monkeypatch):
    def poor_prices(program):
        return np.full(len(program.lower), 1e-9), program.values.argmax(axis=0).astype(np.uint32)

    monkeypatch.setattr(relaxation, "rough_prices", poor_prices)
    case = queue("plain")
    assert case.dual(case.prices()) == pytest.approx(case.optimum(whole=False), rel=1e-7)


def test_equal_rows_are_served_in_order():
    frame = pl.DataFrame({"skip": [0] * 2000, "mail": 1, "call": 3})
    limits = {"capacity": {"call": 300}, "budget": 1100, "prices": {"mail": 1, "call": 2}}
    wanted = ["call"] * 300 + ["mail"] * 500 + ["skip"] * 1200
    assert values(frame, pu.allocate(pl.all(), **limits)) == wanted
    assert values(frame, pu.marginal_value(pl.all(), **limits)) == [
        pytest.approx({"call": 1, "budget": 1})
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_engine(layout, select):
    frame = laid_out([[0, 5, 6], [None, 9, 9], [0, 4, 9], [0, 3, 1], [0, -1, -2]], layout)
    limits = [pu.Limit([1, 2], at_most=2), pu.Limit(2, at_most=1), pu.Limit(0, at_least=1)]
    if layout == "list":
        with pytest.raises(pu.BindingError, match="Pass actions="):
            select(frame, pu.allocate(pl.all(), limits=limits))
    decision = pu.allocate(pl.all(), limits=limits, actions=range(3) if layout == "list" else None)
    assert select(frame, decision).to_series().to_list() == [1, None, 2, 0, 0]
    assert select(frame.clear(), decision).height == 0


WORK = pl.DataFrame(
    {
        "day": [1, 2, 1, 2, 1, 2, 1, 2],
        "team": ["a", "a", "a", None, "b", None, "b", "a"],
        "skip": 0,
        "act": [8, 7, 6, 5, 4, 3, 2, 1],
    }
)
ACTIONS = pl.col("skip", "act")


@pytest.mark.parametrize(
    "limits, acted, prices",
    [
        ([pu.Limit("act", at_most=1, over="team")], [8, 7, 5, 4], [[6, 2], [1, 3]]),
        ([pu.Limit({"act": 2}, at_most=2, over="team")], [8, 7, 5, 4], [[3, 1], [0.5, 1.5]]),
        ([pu.Limit("act", at_most=pl.len() / 2, over="team")], [8, 7, 5, 4], [[6, 2], [1, 3]]),
        ([pu.Limit("act", 1, over="team"), pu.Limit("act", 1)], [8, 7], [[0, 0], [0, 0]]),
    ],
)
def test_limits_per_group_inside_over(limits, acted, prices, select):
    decision = ACTIONS.utility.allocate(limits=limits).over("day")
    assert WORK.filter(select(WORK, decision).to_series() == "act")["act"].to_list() == acted
    daily = WORK.group_by("day").agg(ACTIONS.utility.marginal_value(limits=limits)).sort("day")
    groups = daily["marginal_value"].struct["act"].to_list()
    assert [[g["team"] for g in day] for day in groups] == [["a", "b"], ["a", None]]
    assert np.allclose([[g["marginal_value"] for g in day] for day in groups], prices)


def test_a_lower_bound_has_a_negative_price_and_survives_pickling():
    limits = pickle.loads(pickle.dumps([pu.Limit("skip", at_least=pl.len() * 0.3)]))
    assert values(WORK, ACTIONS.utility.allocate(limits=limits)) == ["act"] * 5 + ["skip"] * 3
    assert values(WORK, ACTIONS.utility.marginal_value(limits=limits)) == [
        pytest.approx({"skip": -4})
    ]


@pytest.mark.parametrize("copies", [1, 500])
def test_a_conflict_names_its_limits_and_no_others(copies):
    limits = [
        pu.Limit("skip", at_most=7 * copies, name="harmless"),
        pu.Limit("act", at_least=2 * copies, over="team", name="quota"),
        pu.Limit({"act": 10}, at_most=60 * copies - 10, name="money"),
    ]
    frame = pl.concat([WORK] * copies)
    with pytest.raises(pu.NoSolutionError, match=r"'quota' .* and 'money' .* together") as caught:
        frame.select(ACTIONS.utility.allocate(limits=limits))
    assert "harmless" not in caught.value.cause
    limits[2] = pu.Limit({"act": 10}, at_most=60 * copies)
    assert values(frame, ACTIONS.utility.allocate(limits=limits)).count("act") == 6 * copies


def test_a_limit_that_one_group_cannot_meet_names_the_group():
    with pytest.raises(pu.NoSolutionError, match=r"'act' \(at least 3 where team = None\) cannot"):
        WORK.select(ACTIONS.utility.allocate(limits=pu.Limit("act", at_least=3, over="team")))


def test_limits_that_only_split_rows_could_meet():
    limit = pu.Limit({"act": 2}, at_least=2.5, at_most=3.5)
    with pytest.raises(pu.NoSolutionError, match="cannot be met"):
        WORK.select(ACTIONS.utility.allocate(limits=limit))


def test_an_exact_total_that_many_rows_cannot_reach_is_refused_without_stray_output(capfd):
    frame = pl.DataFrame({"skip": 0, "act": np.random.default_rng(0).normal(size=20_000)})
    with pytest.raises(pu.NoSolutionError, match="Leave more room"):
        frame.select(ACTIONS.utility.allocate(limits=pu.Limit({"act": 2}, 501, 501)))
    eased = ACTIONS.utility.allocate(limits=pu.Limit({"act": 2}, 502, 501))
    assert values(frame, eased).count("act") == 251
    assert capfd.readouterr() == ("", "")


def test_a_bound_that_varies_works_once_the_hint_is_followed():
    with pytest.raises(pu.InvalidDataError, match=r"both 1 and 2 .* over="):
        WORK.select(ACTIONS.utility.allocate(limits=pu.Limit("act", at_most="day")))
    for decision in (
        ACTIONS.utility.allocate(limits=pu.Limit("act", at_most="day", over="day")),
        ACTIONS.utility.allocate(limits=pu.Limit("act", at_most="day")).over("day"),
    ):
        assert WORK.filter(decision == "act")["act"].to_list() == [8, 7, 5]


def test_invalid_and_null_usage():
    frame = WORK.head(3).with_columns(hours=pl.Series([math.nan, None, 1]))
    limits = [pu.Limit({"act": "hours"}, at_most=1), pu.Limit("act", at_least=1)]
    with pytest.raises(pu.InvalidDataError, match="what 'act' uses of 'act' is nan"):
        frame.select(ACTIONS.utility.allocate(limits=limits))
    assert values(frame, ACTIONS.utility.allocate(limits=limits, strict=False)) == [
        None,
        None,
        "act",
    ]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({}, "no bound"),
        ({"at_most": 1, "at_least": 2}, "Swap"),
        ({"at_most": 0.03}, r"pl.len\(\) \* 0.03"),
        ({"at_most": math.nan}, "NaN"),
        ({"at_most": [1]}, "must be a number"),
        ({"at_most": 1, "over": 3}, "column name"),
    ],
)
def test_a_limit_that_makes_no_sense(arguments, message):
    with pytest.raises(pu.SpecificationError, match=message):
        pu.Limit("act", **arguments)


@pytest.mark.parametrize(
    "limits",
    [
        [pu.Limit("act", pl.lit(1), over="team")],
        [pu.Limit("act", 1, over=pl.col("day") % 2), pu.Limit("skip", 9, over=pl.col("day") % 2)],
        [pu.Limit({"act": "day"}, pl.len(), over=["team", "day"])],
        [pu.Limit("act", "day", over="day"), pu.Limit({"act": "day"}, 9)],
    ],
)
def test_no_rows_and_only_null_rows(limits, select):
    decision, prices = (f(ACTIONS, limits=limits) for f in (pu.allocate, pu.marginal_value))
    for frame in (WORK.clear(), WORK.with_columns(act=pl.lit(None, pl.Float64))):
        assert select(frame, decision).to_series().to_list() == [None] * len(frame)
        assert select(frame, prices).schema == select(WORK, prices).schema
        assert select(frame, prices).height == 1


def test_the_limits_of_the_manual_do_what_it_says():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"p": rng.beta(0.5, 8, 5000), "amount": rng.lognormal(4, 1, 5000)})
    frame = frame.with_columns(approve=(0.2 - pl.col("p")) * pl.col("amount"), block=0)
    limits = [
        pu.Limit({"approve": pl.col("p") - 0.02}, at_most=0),
        pu.Limit({"approve": "amount"}, at_least=3e5),
    ]
    approved = frame.filter(pu.allocate(["block", "approve"], limits=limits) == "approve")
    assert 0.0199 < approved["p"].mean() <= 0.02
    assert approved["amount"].sum() >= 3e5


@pytest.mark.parametrize("least, price", [(0, -1), (2, -3), (8, -8)])
def test_the_price_of_a_lower_bound_is_that_of_the_next_row_if_there_is_one(least, price):
    prices = ACTIONS.utility.marginal_value(limits=pu.Limit("skip", at_least=least))
    assert values(WORK, prices) == [pytest.approx({"skip": price})]


def test_an_aggregation_in_the_usage_is_taken_within_the_group(select):
    share = {"act": 1 / pl.len()}
    for decision in (
        ACTIONS.utility.allocate(limits=pu.Limit(share, at_most=0.3, over="day")),
        ACTIONS.utility.allocate(limits=pu.Limit(share, at_most=0.3)).over("day"),
    ):
        assert select(WORK, decision).to_series().to_list() == ["act"] * 2 + ["skip"] * 6


def test_keys_may_be_made_from_the_same_column() -> None:
    worth = pl.DataFrame({"skip": 0, "review": [5, 9, 4, 3, 7, 8], "t": [0, 2, 1, 3, 10, 12]})
    keys = [pl.col("t") // 10, pl.col("t") % 2]
    half = pu.Limit("review", at_most=pl.len() * 0.5, over=keys)
    decisions = worth.select(pu.allocate(["skip", "review"], limits=half)).to_series()
    assert decisions.to_list() == ["skip", "review", "review", "skip", "skip", "review"]
    assert worth.select(pu.marginal_value(["skip", "review"], limits=half)).item()["review"] == [
        {"t": 0, "t_2": 0, "marginal_value": 5.0},
        {"t": 0, "t_2": 1, "marginal_value": 3.0},
        {"t": 1, "t_2": 0, "marginal_value": 7.0},
    ]
