"""The laws of decision theory, one test each."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from tests import reference
from tests.support import LAYOUTS, distributions, laid_out, problems, utility, values

# Quarters from -10 to 10 stay distinct under each of these maps.
scores = st.integers(-40, 40).map(lambda n: n / 4)
score_rows = st.integers(2, 6).flatmap(
    lambda width: st.lists(
        st.lists(scores, min_size=width, max_size=width), min_size=1, max_size=20
    )
)
random_monotone = st.lists(st.floats(0.01, 100), min_size=8, max_size=8).map(
    lambda steps: lambda x: np.interp(x, np.linspace(-10, 10, 8), np.cumsum(steps))
)
increasing = st.one_of(
    st.floats(-1e6, 1e6).map(lambda shift: lambda x: x + shift),
    st.floats(1e-6, 1e6).map(lambda scale: lambda x: x * scale),
    st.just(lambda x: x**3),
    st.just(np.exp),
    random_monotone,
)


def classified(rows):
    return values(laid_out(rows, "columns"), pu.classify(pl.all()))


@given(score_rows, increasing)
def test_classify_is_unchanged_by_any_increasing_transform(rows, transform):
    assert (
        classified(transform(np.array(rows))) == classified(rows) == [r.index(max(r)) for r in rows]
    )


@given(st.lists(scores, min_size=1))
def test_the_sign_rule_is_classify_on_zero_and_the_score(column):
    by_sign = values(
        pl.DataFrame({"score": column}), pu.classify("score", outcomes=[0, 1], threshold=0)
    )
    assert by_sign == classified([[0, score] for score in column])


@given(problems(), increasing)
def test_decide_is_classify_on_any_increasing_transform_of_expected_utilities(problem, transform):
    worth = problem.frame.select(pu.expected(pl.all(), utility(problem.table)).struct.unnest())
    # Rounding makes ties exact; the last column, never best, keeps one score from being a sign.
    worth = np.column_stack([worth.to_numpy().round(6), np.full(worth.height, -9)])
    assert problem.decisions() == classified(worth) == classified(transform(worth))


@given(problems(), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_decide_is_unchanged_by_a_positive_affine_transform(problem, scale, shift):
    assert (
        problem.decisions((np.array(problem.table) * scale + shift).tolist()) == problem.decisions()
    )


@given(problems(), st.sampled_from([0.1, -7, 1e6, -1e12]), st.integers(0, 1))
def test_decide_is_unchanged_by_adding_a_constant_to_one_outcome(problem, shift, outcome):
    table = np.array(problem.table)
    table[outcome] += shift
    assert problem.decisions(table.tolist()) == problem.decisions()


def test_a_nonlinear_transform_of_the_utilities_can_change_the_decision():
    gamble_or_sure_thing = np.array([[0, 4], [9, 4]])
    even = laid_out([[0.5, 0.5]], "columns")
    assert values(even, pu.decide(pl.all(), utility(gamble_or_sure_thing))) == [0]
    assert values(even, pu.decide(pl.all(), utility(np.sqrt(gamble_or_sure_thing)))) == [1]


@given(problems())
def test_no_action_beats_the_decision(problem):
    for row, decision in zip(problem.rows, problem.decisions(), strict=True):
        worth = reference.expected_utilities(row, problem.table)
        assert max(worth) - worth[decision] < 1e-13


@given(problems(), st.randoms())
def test_the_order_of_columns_and_of_outcomes_changes_nothing(problem, random):
    outcomes = random.sample(range(len(problem.table)), len(problem.table))
    columns = random.sample(problem.frame.columns, len(outcomes))
    table = pu.Utility({k: dict(enumerate(problem.table[k])) for k in outcomes})
    assert values(problem.frame, pu.decide(columns, table)) == problem.decisions()


@given(problems(), st.floats(1e-6, 10))
def test_a_strictly_dominated_action_changes_nothing(problem, gap):
    with_worse_first = [[row[0] - gap, *row] for row in problem.table]
    assert [a - 1 for a in problem.decisions(with_worse_first)] == problem.decisions()


@given(problems(forbid=True))
def test_a_cost_is_a_negated_utility(problem):
    costs = pu.Cost.from_matrix(-np.array(problem.table), actions=range(len(problem.table[0])))
    for method in pu.explain, pu.expected:
        as_cost, as_utility = (
            method(pl.all(), u, strict=False) for u in (costs, utility(problem.table))
        )
        assert values(problem.frame, as_cost) == values(problem.frame, as_utility)


@given(problems())
def test_identity_and_no_table_give_the_likeliest_class(problem):
    likeliest = [row.index(max(row)) for row in problem.rows]
    outcomes = range(len(problem.table))
    for table in pu.Utility.identity(outcomes), pu.Cost.zero_one(outcomes), None:
        assert values(problem.frame, pu.decide(pl.all(), table)) == likeliest


@given(problems(), st.integers(0, 20).map(lambda n: n / 20))
def test_a_priced_reject_under_zero_one_loss_is_a_threshold_on_the_top_probability(problem, price):
    priced = pu.Cost.zero_one(range(len(problem.table))).with_action(-1, price)
    threshold = pu.decide(pl.all(), abstain_below=round(1 - price, 2), abstain_as=-1)
    assert values(problem.frame, pu.decide(pl.all(), priced)) == values(problem.frame, threshold)


@given(problems(), st.integers(1, 9))
def test_decision_regions_are_convex(problem, tenths):
    rows, decisions = np.array(problem.rows), problem.decisions()
    partners = [decisions.index(decision) for decision in decisions]
    between = (rows * tenths + rows[partners] * (10 - tenths)) / 10
    assert problem._replace(rows=between).decisions() == decisions


@given(problems(forbid=True))
def test_information_value_is_never_negative(problem):
    explained = values(problem.frame, pu.explain(pl.all(), utility(problem.table), strict=False))
    for row, result in zip(problem.rows, explained, strict=True):
        if result is not None:
            assert result["information_value"] >= 0
            truth = reference.information_value(row, problem.table)
            assert result["information_value"] == pytest.approx(float(truth))


@given(
    problems(forbid=True, widths=(2, 14)),
    st.sampled_from(LAYOUTS),
    st.sampled_from(["streaming", "in-memory"]),
)
def test_every_layout_and_engine_agrees_with_the_slow_reference(problem, layout, engine):
    u, frame = utility(problem.table), laid_out(problem.rows, layout).lazy()
    methods = pu.decide, pu.expected, pu.explain
    results = frame.select(m(pl.all(), u, strict=False) for m in methods).collect(engine=engine)
    for row, (decision, expected, explained) in zip(problem.rows, results.rows(), strict=True):
        order = reference.ranking(row, problem.table)
        if not order:
            assert decision is expected is explained is None
            continue
        worth = [float(value) for value in reference.expected_utilities(row, problem.table)]
        assert decision == explained["decision"] == order[0]
        assert list(expected.values()) == pytest.approx(worth)
        assert explained["expected_utility"] == pytest.approx(worth[decision])
        assert explained["runner_up"] == (order[1] if order[1:] else None)
        assert explained["margin"] == pytest.approx(
            worth[decision] - worth[order[1]] if order[1:] else math.inf
        )


@given(problems(forbid=True), st.randoms())
def test_a_per_row_cell_acts_as_the_same_number_would(problem, random):
    cells = {
        f"c{k}_{a}": u
        for k, row in enumerate(problem.table)
        for a, u in enumerate(row)
        if random.random() < 0.4
    }
    mixed = [
        [pl.col(f"c{k}_{a}") if f"c{k}_{a}" in cells else u for a, u in enumerate(row)]
        for k, row in enumerate(problem.table)
    ]
    frame = problem.frame.with_columns(**cells)
    for method in pu.decide, pu.explain, pu.expected:
        per_row, constant = (
            method("^p_.*$", utility(t), strict=False) for t in (mixed, problem.table)
        )
        for ours, theirs in zip(values(frame, per_row), values(frame, constant), strict=True):
            assert ours == pytest.approx(theirs)


@given(problems(), st.data())
def test_shifting_priors_there_and_back_is_the_identity(problem, data):
    old, new = (
        dict(enumerate(data.draw(distributions(len(problem.table), least=1)))) for _ in "12"
    )
    back = pl.all().utility.shift_priors(old, new).utility.shift_priors(new, old).struct.unnest()
    assert problem.frame.select(back).to_numpy() == pytest.approx(np.array(problem.rows))


@given(problems(), st.data())
def test_shifting_priors_decides_as_reweighting_the_table_does(problem, data):
    old, new = (data.draw(distributions(len(problem.table), least=1)) for _ in "12")
    shifted = pl.all().utility.shift_priors(dict(enumerate(old)), dict(enumerate(new)))
    reweighted = np.array(problem.table) * (np.array(new) / old)[:, None]
    decided = values(problem.frame, shifted.utility.decide(utility(problem.table)))
    assert decided == problem.decisions(reweighted.tolist())


@given(score_rows, st.integers(-(10**9), 10**9), st.sampled_from(LAYOUTS))
def test_adding_a_constant_to_a_rows_logits_changes_nothing(rows, shift, layout):
    plain, shifted = (
        values(laid_out(r, layout), pu.from_logits(pl.all()))
        for r in (rows, np.array(rows) + shift)
    )
    assert plain == shifted
    for row, result in zip(rows, plain, strict=True):
        ordered = (
            [result[f"p_{k}"] for k in range(len(row))] if isinstance(result, dict) else result
        )
        assert ordered == pytest.approx(reference.softmax(row), rel=1e-14)
