"""`decide_labels`, `decide_set` and `value_of_test`, against brute force and the rules."""

import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from tests.support import COSTS, LAYOUTS, distributions, laid_out, one, problems, utility, values

inf, nan = math.inf, math.nan
SCAN = {"ok": {"clear": 0.9, "shadow": 0.1}, "bad": {"clear": 0.2, "shadow": 0.8}}


def subsets(width):
    """From the smallest, and within one size from the first labels on."""
    return [s for size in range(width + 1) for s in itertools.combinations(range(width), size)]


def expected_f_score(row, chosen, beta):
    total = 0
    for truth in subsets(len(row)):
        chance = math.prod(p if k in truth else 1 - p for k, p in enumerate(row))
        hits, scale = len(set(truth) & set(chosen)), beta**2 * len(truth) + len(chosen)
        total += chance * ((1 + beta**2) * hits / scale if scale else 1)
    return total


tenths = st.integers(0, 10).map(lambda n: Fraction(n, 10))
label_rows = st.integers(1, 5).flatmap(
    lambda width: st.lists(st.lists(tenths, min_size=width, max_size=width), min_size=1, max_size=3)
)


@given(label_rows, st.sampled_from([Fraction(1), Fraction(2), Fraction(1, 2), Fraction(3, 10)]))
def test_labels_have_the_best_expected_f_score_of_all_subsets(rows, beta):
    frame = laid_out(np.array(rows, float), "columns")
    found = values(frame, pu.decide_labels(pl.all(), f_beta=float(beta)))
    for row, labels in zip(rows, found, strict=True):
        best = max(subsets(len(row)), key=lambda chosen: expected_f_score(row, chosen, beta))
        assert labels == list(best)


def f_scores_by_size(row, beta):
    """For the likeliest k labels, from the counts inside and outside them."""
    inside, outside = [np.ones(1)], [np.ones(1)]
    for first, last in zip(np.sort(row)[::-1], np.sort(row), strict=True):
        inside.append(np.convolve(inside[-1], [1 - first, first]))
        outside.append(np.convolve(outside[-1], [1 - last, last]))
    scores = [outside[-1][0]]
    for k in range(1, len(row) + 1):
        hits, misses = np.ogrid[: k + 1, : min(len(row) - k + 1, 200)]
        score = (1 + beta**2) * hits / (beta**2 * (hits + misses) + k)
        scores.append(inside[k] @ score @ outside[len(row) - k][:200])
    return scores


@pytest.mark.parametrize("width, centre, beta", [(1000, -8, 1), (1000, -7, 3), (150, 0, 0.5)])
def test_the_f_score_with_many_labels(width, centre, beta):
    rows = 1 / (1 + np.exp(-np.random.default_rng(0).normal(centre, 2.5, (20, width))))
    found = values(pl.DataFrame({"p": rows}), pu.decide_labels("p", f_beta=beta))
    for row, labels in zip(rows[::7], found[::7], strict=True):
        size = np.argmax(f_scores_by_size(row, beta))
        assert labels == sorted(np.argsort(-row)[:size])


@st.composite
def label_tables(draw):
    cell = st.integers(-9, 9) | st.sampled_from([-inf, "x", "-x"])
    outcomes, actions = (
        draw(st.permutations(draw(st.sampled_from([[0, 1], [False, True]])))) for _ in range(2)
    )
    return pu.Utility({k: {a: draw(cell) for a in actions} for k in outcomes})


@given(label_rows, st.data())
def test_each_label_is_decided_as_decide_would(rows, data):
    frame = laid_out(np.array(rows, float), "columns").with_columns(
        x=pl.int_range(pl.len()) * 4 + 1
    )
    tables = {k: data.draw(label_tables()) for k in range(len(rows[0]))}
    alone = frame.select(
        pu.decide(pl.col(f"p_{k}").alias("p_1"), u, strict=False).alias(str(k))
        for k, u in tables.items()
    )
    wanted = [None if None in row else [k for k in tables if row[k]] for row in alone.rows()]
    assert values(frame, pu.decide_labels("^p_.*$", tables, strict=False)) == wanted


def test_one_table_serves_all_labels_and_a_tie_goes_to_its_first_action():
    row = {"p_a": 0.3, "p_b": 0.31, "p_c": 0.5, "miss": 7}
    costs = {0: {0: 0, 1: 3}, 1: {0: "miss", 1: 0}}
    assert one(pu.decide_labels("^p_.*$", pu.Cost(costs)), **row) == ["b", "c"]
    giving_first = pu.Cost({k: dict(reversed(cells.items())) for k, cells in costs.items()})
    assert one(pu.decide_labels("^p_.*$", giving_first), **row) == ["a", "b", "c"]
    assert one(pu.decide_labels("^p_.*$"), **row) == []
    plain = {0: {0: 0, 1: -1}, 1: {0: -9, 1: 0}}
    by_label = {"c": plain, "b": pu.Cost.zero_one([0, 1]), "a": plain}
    assert one(pu.decide_labels("^p_.*$", by_label), **row) == ["c", "a"]


@given(st.integers(2, 6).flatmap(distributions), st.lists(tenths, min_size=1, max_size=7))
def test_the_set_is_the_best_of_all_subsets(row, worth):
    exact = [Fraction(p).limit_denominator(60) for p in row]
    allowed = [s for s in subsets(len(row)) if 1 <= len(s) <= len(worth)]
    allowed.sort(key=lambda s: (len(s), -sum(exact[k] for k in s)))
    best = max(allowed, key=lambda s: worth[len(s) - 1] * sum(exact[k] for k in s))
    found = values(laid_out([row], "columns"), pu.decide_set(pl.all(), map(float, worth)))
    assert found == [sorted(best, key=lambda k: -exact[k])]


@pytest.mark.parametrize("power", [0.1, 0.5, 1])
def test_sets_among_many_outcomes(power):
    rows = np.random.default_rng(0).dirichlet(np.full(500, 0.1), 50)
    worth, order = np.arange(1, 501) ** -float(power), np.argsort(-rows, axis=1)
    sizes = (np.take_along_axis(rows, order, 1).cumsum(axis=1) * worth).argmax(axis=1) + 1
    wanted = [list(labels[:size]) for labels, size in zip(order, sizes, strict=True)]
    assert values(pl.DataFrame({"p": rows}), pu.decide_set("p", worth)) == wanted


@given(st.integers(17, 60), st.integers(1, 70), st.integers(0, 2**32))
def test_sets_under_any_worth_among_dozens_of_outcomes(width, longest, seed):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.full(width, rng.choice([0.3, 1, 20])), 20)
    worth = 1 / np.cumsum(np.r_[1, rng.uniform(rng.choice([-0.02, 0.05]), 0.2, longest - 1)])
    order = np.argsort(-rows, axis=1)[:, :longest]
    sizes = (np.take_along_axis(rows, order, 1).cumsum(axis=1) * worth[:width]).argmax(axis=1) + 1
    wanted = [list(labels[:size]) for labels, size in zip(order, sizes, strict=True)]
    assert values(pl.DataFrame({"p": rows}), pu.decide_set("p", worth)) == wanted


def as_likelihoods(matrix):
    return {k: dict(enumerate(row)) for k, row in enumerate(np.asarray(matrix).tolist())}


def stochastic(rows, columns):
    return st.lists(distributions(columns), min_size=rows, max_size=rows).map(np.array)


@given(problems(forbid=True), st.data())
def test_the_value_of_a_test_and_its_laws(problem, data):
    width, results = len(problem.table), data.draw(st.integers(1, 3))
    likelihoods, table = data.draw(stochastic(width, results)), utility(problem.table)

    def value(matrix):
        worth = pu.value_of_test(pl.all(), table, as_likelihoods(matrix), strict=False)
        return np.array(values(problem.frame, worth), float)

    def earns(weights, plan):
        cells = itertools.product(range(width), range(results))
        return sum(weights[k, r] * problem.table[k][plan[r]] for k, r in cells if weights[k, r])

    found, actions = value(likelihoods), range(len(problem.table[0]))
    for row, ours in zip(problem.rows[:3], found, strict=False):
        weights = np.array(row)[:, None] * likelihoods
        blind = max(earns(weights, [a] * results) for a in actions)
        seeing = max(earns(weights, plan) for plan in itertools.product(actions, repeat=results))
        assert ours == pytest.approx(nan if blind == -inf else seeing - blind, nan_ok=True)
    perfect = pu.explain(pl.all(), table, strict=False).struct.field("information_value")
    perfect = np.array(values(problem.frame, perfect), float)
    assert value(np.eye(width)) == pytest.approx(perfect, nan_ok=True)
    garbled = value(likelihoods @ data.draw(stochastic(results, 2)))
    assert not ((garbled < 0) | (garbled > found + 1e-12) | (found > perfect + 1e-12)).any()


def test_a_test_that_changes_nothing_is_worth_exactly_nothing():
    coin = {outcome: {"heads": 0.3, "tails": 0.7} for outcome in ("ok", "bad")}
    frame = pl.DataFrame({"p_bad": np.linspace(0, 1, 101)})
    assert set(values(frame, pu.value_of_test("p_bad", COSTS, coin))) == {0}


def test_per_row_cells_and_parameters_in_the_value_of_a_test():
    cells = {"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "share * amount", "flag": 0}}
    worth = pu.value_of_test("p_bad", pu.Cost(cells, parameters={"share": 0.5}), SCAN)
    frame = pl.DataFrame({"p_bad": 0.1, "amount": [18.0, 2, None, inf]})
    assert values(frame, worth) == [pytest.approx(0.63), 0, None, 0]
    with pytest.raises(pu.BindingError, match="share"):
        frame.with_columns(share=1).select(worth)
    with pytest.raises(pu.InvalidDataError, match="per-row cell"):
        frame.with_columns(amount=nan).select(worth)


def test_scarce_scans_go_where_they_are_worth_most():
    patients = pl.DataFrame({"p_bad": [0.01, 0.1, 0.3, 0.12, 0.9]})
    scan = pu.value_of_test("p_bad", COSTS, SCAN) - 0.05
    decision = pl.struct(skip=0, scan=scan).utility.allocate(capacity={"scan": 2})
    assert values(patients, decision) == ["skip", "scan", "skip", "scan", "skip"]


ROWS = [[0.7, 0.2, 0.1], [0.1, 0.42, 0.48], [0.5, None, 0.5], [0.0, 0.0, 1.0]]
METHODS = {
    "costs": (
        pu.decide_labels,
        [pu.Cost({0: {0: 0, 1: 1}, 1: {0: 3, 1: 0}})],
        {},
        [[0], [1, 2], None, [2]],
    ),
    "f_beta": (pu.decide_labels, [], {"f_beta": 1}, [[0], [1, 2], None, [2]]),
    "set": (pu.decide_set, [[1, 0.7]], {}, [[0], [2, 1], None, [2]]),
    "test": (
        pu.value_of_test,
        [pu.Cost.zero_one(range(3)), as_likelihoods(np.eye(3))],
        {},
        pytest.approx([0.3, 0.52, None, 0], abs=1e-6),
    ),
}


@pytest.fixture(params=METHODS)
def method(request):
    function, arguments, options, wanted = METHODS[request.param]
    return lambda columns, **more: function(columns, *arguments, **options, **more), wanted


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_type_and_engine(method, layout, select):
    build, wanted = method
    expression = build(pl.all(), outcomes=[2, 1, 0] if layout == "reversed" else range(3))
    for dtype in (pl.Float64, pl.Float32):
        frame = laid_out(ROWS, layout, dtype)
        found = select(frame, expression).to_series()
        if layout == "reversed" and found.dtype == pl.List:
            assert found.list.sort().equals(pl.Series(wanted).list.sort())
        else:
            assert found.to_list() == wanted
    assert select(frame.clear(), expression).schema == {found.name: found.dtype}


def test_rows_do_not_depend_on_their_neighbours_or_on_threads(method, select):
    build, _ = method
    rows = laid_out(np.random.default_rng(0).dirichlet([1, 1, 1], 37), "columns")
    alone = pl.concat(row.select(build(pl.all())) for row in rows.iter_slices(1))
    together = select(pl.concat([rows] * 4000, rechunk=True), build(pl.all()))
    assert together.equals(pl.concat([alone] * 4000))


@pytest.mark.parametrize("row, message", [([nan, 0, 1], "NaN"), ([2, -1, 0], "outside")])
def test_invalid_rows_raise_unless_skipped_or_masked(method, row, message, select):
    build, _ = method
    frame = laid_out([row, ROWS[0]], "columns")
    with pytest.raises(pu.InvalidDataError, match=message):
        select(frame, build(pl.all()))
    expression = pickle.loads(pickle.dumps(build(pl.all(), strict=False)))
    lenient = select(frame, expression).to_series()
    assert lenient.is_null().to_list() == [True, False]
    masked = pl.when(pl.col("p_0") < 1).then(build(pl.all()))
    assert select(frame, masked).to_series().equals(lenient)


def test_columns_named_as_logits_are_refused(method):
    build, _ = method
    with pytest.raises(pu.BindingError, match="says logits"):
        one(build(pl.all()), logit_0=0.2, logit_1=0.3, logit_2=0.5)


def test_text_labels_come_as_an_enum_also_in_groups():
    frame = pl.DataFrame({"g": [1, 2, 1], "p_cat": [0.9, 0.4, None], "p_dog": [0.1, 0.6, 0.5]})
    columns = pl.col("p_cat", "p_dog").utility
    for decision in (columns.decide_set([1, 0.5]), columns.decide_labels()):
        found = frame.select(decision.over("g")).to_series()
        assert found.dtype == pl.List(pl.Enum(["cat", "dog"]))
        assert found.to_list() == [["cat"], ["dog"], None]


def test_the_hint_for_logits_suits_independent_labels():
    frame, x = pl.DataFrame({"a": [3.0], "b": [2.0], "c": [-1.0]}), pl.all()
    with pytest.raises(pu.InvalidDataError, match="sigmoid") as caught:
        frame.select(pu.decide_labels(x))
    assert "normalize" not in str(caught.value)
    assert values(frame, pu.decide_labels((x.neg().exp() + 1).pow(-1))) == [["a", "b"]]
    each = pl.concat_arr(x).arr.eval((pl.element().neg().exp() + 1).pow(-1))
    assert values(frame, pu.decide_labels(each)) == [[0, 1]]
    renamed = (x.neg().exp() + 1).pow(-1).name.replace("logit_", "p_")
    assert values(frame.select(x.name.prefix("logit_")), pu.decide_labels(renamed)) == [["a", "b"]]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: pu.decide_labels("p_bad", COSTS), "0 and 1"),
        (lambda: pu.decide_labels("p_bad", COSTS, f_beta=1), "not by both"),
        (lambda: pu.decide_labels("p_bad", f_beta=0), "beta"),
        (lambda: pu.decide_labels("p_bad", {"spam": pu.Cost.zero_one([0, 1])}), "only column"),
        (lambda: pu.decide_set("p_bad", [1, -1]), "at least 0"),
        (lambda: pu.decide_set("p_bad", {1: 1, 2: 0.5}), "Pass a list"),
        (lambda: pu.decide_set("p_bad", []), "Pass a list"),
        (
            lambda: pu.value_of_test("p_bad", COSTS, {"clear": {"ok": 1}, "shadow": {"bad": 1}}),
            "outcome first",
        ),
        (
            lambda: pu.value_of_test("p_bad", COSTS, {"ok": {"+": 0.1}, "bad": {"+": 0.8}}),
            "every result",
        ),
        (lambda: pu.value_of_test("p_bad", COSTS, SCAN | {"ok": {"clear": 1}}), "missing"),
    ],
)
def test_arguments_that_make_no_sense(build, message):
    with pytest.raises(pu.UtilityError, match=message):
        one(build(), p_bad=0.5)
