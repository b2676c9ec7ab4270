"""A policy gives one answer, however it is asked."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.support import COSTS, values

BY_ROW = pu.Cost(
    {"ok": {"pass": 0, "flag": 5}, "bad": {"pass": "lgd * amount", "flag": 0}},
    parameters={"lgd": 0.5},
)
EVEN = {"ok": 0.5, "bad": 0.5}


def both(policy, frame):
    """The decisions, once it is seen that one row at a time gives the same."""
    decided = values(frame, policy.decide())
    one_by_one = [policy.decide_one(row) for row in frame.to_dicts()]
    assert (one_by_one, [*map(type, one_by_one)]) == (decided, [*map(type, decided)])
    return decided


def test_the_steps_apply_in_order():
    policy = pu.Policy(
        "logit_bad",
        BY_ROW,
        logits=True,
        temperature=2,
        source_priors=EVEN,
        target_priors={"bad": "rate"},
    )
    frame = pl.DataFrame({"logit_bad": [2 * math.log(1.5)] * 2, "rate": 0.02, "amount": [300, 400]})
    assert values(frame, policy.probabilities()) == pytest.approx([3 / 101] * 2)
    assert values(frame, policy.expected())[0] == pytest.approx(
        {"pass": -450 / 101, "flag": -490 / 101}
    )
    assert both(policy, frame) == ["pass", "flag"]
    assert [row["decision"] for row in values(frame, policy.explain())] == ["pass", "flag"]


@pytest.mark.parametrize(
    ("columns", "data", "options"),
    [
        ("p", [[0.95, 0.05], [0.5, 0.5], None, [0.5, None]], {"outcomes": ["ok", "bad"]}),
        (
            "p",
            [{"bad": 0.05, "ok": 0.95}, {"bad": 0.5, "ok": 0.5}, None, {"bad": 1.0, "ok": None}],
            {},
        ),
        ("p", [[{"label": "ok", "score": 0.95}], [{"label": "bad", "score": 0.5}], None, []], {}),
        ("p", [0.95, 0.5, None, None], {"labels": "label"}),
        ("p", [Decimal("0.05"), Decimal("0.50"), None, None], {"outcomes": "bad"}),
        ("p", [False, True, None, None], {"outcomes": "bad"}),
    ],
)
@pytest.mark.parametrize("default", [None, "hold"])
def test_every_layout(columns, data, options, default):
    policy = pu.Policy(columns, COSTS, default=default, **options)
    frame = pl.DataFrame({"p": data, "label": "ok"})
    assert both(policy, frame) == ["pass", "flag", default, default]
    again = pu.decide(
        policy.probabilities(), COSTS, outcomes=options.get("outcomes"), default=default
    )
    assert values(frame, again) == ["pass", "flag", default, default]


def test_one_row_takes_numpy_values():
    policy = pu.Policy("p", pu.Cost.zero_one(range(2)), abstain_below=0.7)
    assert policy.decide_one({"p": np.array([0.7, 0.3], np.float32)}) == "0"
    assert policy.decide_one({"p": np.float32(0.7)}) == "1"
    assert policy.decide_one({"p": float(np.float32(0.7))}) == "abstain"


def test_columns_for_each_action():
    profit = {1: {"wait": 50, "offer": 45}, 0: {"wait": 0, "offer": -1}}
    policy = pu.Policy({"offer": "b", "wait": "a"}, profit)
    frame = pl.DataFrame({"a": [0.1, 0.8, None], "b": [0.3, 0.82, 0.5]})
    assert both(policy, frame) == ["offer", "wait", None]
    assert values(frame, policy.probabilities())[0] == {"wait": 0.1, "offer": 0.3}


def test_no_table_and_one_column():
    policy = pu.Policy("x", outcomes=["ok", "bad"], source_priors=EVEN, target_priors={"bad": 0.1})
    assert both(policy, pl.DataFrame({"x": [0.8, 0.95]})) == ["ok", "bad"]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"p_bad": 1.5, "amount": 1.0}, {}),
        ({"p_bad": math.nan, "amount": 1.0}, {"logits": True}),
        ({"p_bad": 0.5, "amount": -math.inf}, {}),
        (
            {"p_bad": 0.5, "amount": 1.0, "r": 1.5},
            {"source_priors": EVEN, "target_priors": {"bad": "r"}},
        ),
        ({"p_bad": [0.5], "amount": 1.0}, {"outcomes": ["ok", "bad"]}),
        ({"p_bad": "0.5", "amount": 1.0}, {}),
        ({"p_bad": 0.5, "amount": 1.0, "lgd": 0.1}, {}),
    ],
)
def test_one_row_raises_what_a_frame_does(row, options):
    policy, frame = pu.Policy("p_bad", BY_ROW, **options), pl.DataFrame([row])
    with pytest.raises(pu.UtilityError) as for_frame:
        frame.select(policy.decide())
    with pytest.raises(type(for_frame.value)) as for_row:
        policy.decide_one(row)
    assert str(for_row.value) == str(for_frame.value)
    if for_row.type is pu.InvalidDataError:
        assert both(policy.replace(strict=False), frame) == [None]
        assert values(frame, policy.diagnose())[0] in str(for_row.value)


def test_one_row_recovers_from_an_invalid_one_and_names_a_missing_column():
    policy = pu.Policy("p_bad", COSTS, strict=False)
    assert [policy.decide_one({"p_bad": p}) for p in (7.0, 0.5, 7.0, 0.0)] == [
        None,
        "flag",
        None,
        "pass",
    ]
    with pytest.raises(pu.BindingError, match=r"no 'p_bad', only \['p'\]"):
        policy.decide_one({"p": 0.5})
    with pytest.raises(pu.SpecificationError, match="mapping"):
        policy.decide_one([0.5])


def test_many_threads_ask_at_once():
    policy = pu.Policy("logit_bad", BY_ROW, logits=True)
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"logit_bad": rng.normal(size=20_000), "amount": rng.random(20_000) * 20})
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(
            lambda part: [*map(policy.decide_one, part.to_dicts())], frame.iter_slices(500)
        )
    assert [label for part in parts for label in part] == values(frame, policy.decide())


def test_a_policy_is_a_value():
    priors = dict(EVEN)
    policy = pu.Policy(
        ["p_ok", "p_bad"], BY_ROW, source_priors=priors, target_priors={"bad": pl.col("r")}
    )
    policy.decide_one({"p_ok": 1, "p_bad": 0, "r": 0.5, "amount": 1})
    priors["ok"] = 0.9
    assert policy.source_priors == EVEN
    assert {policy} == {pickle.loads(pickle.dumps(policy)), copy.deepcopy(policy), policy.replace()}
    assert policy != policy.replace(abstain_below=0.9)
    with pytest.raises(AttributeError):
        policy.logits = True
    with pytest.raises(TypeError):
        policy.source_priors["ok"] = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pu.Policy(pl.col("p"), COSTS), "by name"),
        (lambda: pu.Policy(["p", "p"], COSTS), "distinct"),
        (lambda: pu.Policy("p", COSTS, temperature=2), "only to logits"),
        (lambda: pu.Policy("p", COSTS, logits="no"), "true or false"),
        (lambda: pu.Policy("p", COSTS, abstain_below=70), "abstain_below"),
        (lambda: pu.Policy("p", COSTS, source_priors={"ok": 0.5, "bad": 0.9}), "sum to 1"),
        (lambda: pu.Policy("p", COSTS, source_priors={"ok": 0.5, "worse": 0.5}), "source priors"),
        (lambda: pu.Policy("p", COSTS, target_priors={"bad": 0.1}).decide(), "no source priors"),
        (lambda: pu.Policy("p", COSTS, target_priors={"bad": pl.col("a") / 2}), "in a column"),
        (lambda: pu.Policy("p", COSTS).replace(cut=0.5), "has no"),
        (lambda: pu.Policy("p", COSTS.charge({"flag": pl.col("a") * 2})).fingerprint, "formula"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(pu.SpecificationError, match=message):
        make()


def test_a_promise_is_never_voided_unseen():
    rng = np.random.default_rng(1)
    p = rng.random(4000)
    rows = pl.DataFrame({"p_bad": p, "truth": np.where(rng.random(4000) < p, "bad", "ok")})
    first, second, target = rows[:2000], rows[2000:], pu.Rate("bad", "flag", at_least=0.99)
    calibrated = pu.Policy("p_bad", COSTS, target_priors={"bad": 0.3}).calibrated(
        first, actual="truth"
    )
    assert calibrated.source_priors["bad"] == pytest.approx(
        (first["truth"] == "bad").mean(), abs=1e-3
    )
    with pytest.raises(pu.SpecificationError, match="very rows"):
        calibrated.guarantee(first, target, actual="truth")
    promised = calibrated.guarantee(second, target, actual="truth")
    assert promised.replace(strict=False).promise.targets == (target,)
    for change in {"abstain_below": 0.9}, {"default": "pass"}:
        with pytest.raises(pu.SpecificationError, match="pass for real amounts"):
            promised.replace(**change)
        assert promised.replace(u=promised.table, **change).promise is None
    assert "nobody pays, to (bad, flag)" in repr(promised)
    undone = promised.replace(u=promised.unpriced_table)
    assert both(undone, second[:200]) == both(calibrated, second[:200])
    assert promised.unpriced_table["bad", "flag"] == pytest.approx(0, abs=1e-9)
    assert promised.table["bad", "flag"] < -1
    for again in (
        lambda: promised.guarantee(second, target, actual="truth"),
        lambda: promised.calibrated(second, actual="truth"),
    ):
        with pytest.raises(pu.SpecificationError, match="void the promise"):
            again()


@pytest.mark.parametrize(
    "target", [pu.Rate("bad", "pass", at_most=0.1), pu.Rate("bad", "flag", at_least=0.9)]
)
def test_rows_that_get_the_default_count_toward_a_promise(target):
    rng = np.random.default_rng(2)
    p = rng.random(6000)
    rows = pl.DataFrame({"p_bad": p, "truth": np.where(rng.random(6000) < p, "bad", "ok")})
    policy = pu.Policy(
        "p_bad",
        pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 1, "flag": 0}}),
        default="pass",
    )

    def missing(every):
        return rows.with_columns(pl.when(pl.row_index() % every > 0).then("p_bad"))

    promised = policy.guarantee(missing(20), target, actual="truth")
    decided = missing(20).filter(truth="bad").select(promised.decide()).to_series()
    assert 0.08 < (decided == "pass").mean() < 0.1
    assert promised.promise.evidence[0].total == len(decided)
    with pytest.raises(pu.NoSolutionError):
        policy.guarantee(missing(2), target, actual="truth")


def test_priors_are_shifted_from_the_balance_of_the_calibration_in_use():
    def rows(bad):
        """Scores that tell nothing, so that only the balance is left."""
        return pl.DataFrame({"p_bad": 0.5, "truth": ["bad"] * bad + ["ok"] * (2000 - bad)})

    raw = pu.Policy("p_bad", COSTS, source_priors=EVEN, target_priors={"bad": 0.02})
    old = raw.calibrated(rows(200), actual="truth")
    new = raw.calibrated(rows(600), actual="truth").calibration
    rounded = {"ok": 0.7, "bad": 0.3}
    for policy in (
        old.replace(calibration=new),
        raw.replace(calibration=new, source_priors=None),
        raw.replace(calibration=new, source_priors=rounded),
    ):
        assert rows(0)[:1].select(policy.probabilities()).item() == pytest.approx(0.02, abs=1e-3)
    with pytest.raises(pu.SpecificationError, match="already restated"):
        raw.replace(calibration=new)
    with pytest.raises(pu.SpecificationError, match="no source priors"):
        old.replace(calibration=None).decide()


def test_one_row_may_be_a_pandas_series():
    import pandas as pd

    cells = {"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "fee * amount", "flag": 0}}
    policy = pu.Policy("p_bad", pu.Cost(cells, parameters={"fee": 2}))
    row = {"p_bad": 0.2, "amount": 3, "notes": {"from": "fee"}, "kind": "fee"}
    assert policy.decide_one(pd.Series(row)) == "flag"
    with pytest.raises(pu.BindingError, match="also columns"):
        policy.decide_one(pd.Series(row | {"fee": 0}))


@pytest.mark.parametrize("labels", [[0, 1], [False, True]])
def test_the_probability_of_zero_says_so(labels):
    table, frame = pu.Cost.from_matrix([[0, 1], [5, 0]], labels), pl.DataFrame({"score": [0.99]})
    policy = pu.Policy("score", table, outcomes=labels[0])
    stored = frame.select(policy.probabilities())
    assert stored.select(pu.decide(pl.all(), table)).item() == labels[0]
    assert frame.select(pu.decide(policy.probabilities(), table)).item() == labels[0]


def test_a_policys_calibration_knows_the_column_of_zero_by_its_own_name():
    rows = pl.DataFrame({"score": [0.1] * 100 + [0.9] * 100, "y": [1] * 80 + [0] * 120})
    table = pu.Cost.from_matrix([[0, 1], [5, 0]])
    policy = pu.Policy("score", table, outcomes=0).calibrated(rows, actual="y")
    with pytest.raises(pu.BindingError, match=r"stands for \[0\].*alias\('p_0'\)"):
        rows.select(pu.calibrate("score", policy.calibration))
    alone = rows.select(pu.calibrate(pl.col("score").alias("p_0"), policy.calibration)).to_series()
    assert alone.equals(rows.select(policy.probabilities()).to_series())
    assert alone[0] == pytest.approx(0.2, abs=0.05)


def test_a_temperature_does_not_drop_the_balance_of_training():
    rows = pl.DataFrame({"p_bad": 0.5, "truth": ["bad"] * 200 + ["ok"] * 1800})
    raw = pu.Policy("p_bad", COSTS, source_priors=EVEN, target_priors={"bad": 0.02})
    with pytest.raises(pu.SpecificationError, match="a temperature cannot"):
        raw.calibrated(rows, actual="truth", method="temperature")
    for policy in (
        raw.calibrated(rows, actual="truth"),
        raw.calibrated(rows[:400], actual="truth", method="temperature"),
    ):
        assert rows[:1].select(policy.probabilities()).item() == pytest.approx(0.02, abs=1e-3)


def test_the_balance_of_a_group_is_not_counted_twice():
    truth = ["bad"] * 100 + ["ok"] * 1900 + ["bad"] * 600 + ["ok"] * 1400
    rows = pl.DataFrame({"p_bad": 0.5, "truth": truth, "shop": ["a"] * 2000 + ["b"] * 2000})
    policy = pu.Policy("p_bad", COSTS).calibrated(rows, actual="truth", by="shop")
    with pytest.raises(pu.SpecificationError, match="count that twice"):
        policy.replace(target_priors={"bad": "now"})
    policy = policy.replace(source_priors={"ok": "ok", "bad": "bad"}, target_priors={"bad": "now"})
    new = pl.DataFrame({"shop": ["a", "b"], "ok": [0.95, 0.7], "bad": [0.05, 0.3], "now": 0.2})
    shifted = new.with_columns(p_bad=0.5).select(policy.probabilities()).to_series()
    assert shifted.to_list() == pytest.approx([0.2, 0.2], abs=0.01)


@pytest.mark.parametrize(
    "name, value, outcomes, result",
    [
        ("p_bad", 0.9, None, "probability_bad"),
        ("probability_bad", 0.9, None, "p_bad"),
        ("bad", 0.9, None, "p_bad"),
        ("s", 0.1, "ok", "p_ok"),
        ("p", [0.1, 0.9], ["ok", "bad"], "probabilities"),
        ("probabilities", {"ok": 0.1, "bad": 0.9}, None, "probabilities_"),
    ],
)
def test_stored_probabilities_are_not_shifted_twice(select, name, value, outcomes, result):
    shift = {"source_priors": {"ok": 0.5, "bad": 0.5}, "target_priors": {"bad": 0.1}}
    table = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 2, "flag": 0}})
    policy, rows = pu.Policy(name, table, outcomes=outcomes, **shift), pl.DataFrame({name: [value]})
    assert select(rows, policy.probabilities()).columns == [result]
    # One shift gives 0.5, which is flagged; a second would give 0.1.
    rows = rows.with_columns(policy.probabilities())
    assert values(rows, policy.decide()) == ["flag"]
    assert values(rows, pu.decide(result, table, outcomes=outcomes)) == ["flag"]


@pytest.mark.parametrize("name", ["p_bad", "amount", "share", "shop"])
def test_a_null_from_pandas_is_none(name):
    pandas = pytest.importorskip("pandas")
    rows = pl.DataFrame({"p_bad": [0.1, 0.9] * 40, "shop": [1, 1, 2, 2] * 20})
    rows = rows.with_columns(truth=pl.Series(["ok", "ok", "bad", "bad", "ok"] * 16))
    cell = "CASE WHEN amount IS NULL THEN 0 ELSE amount END"
    policy = pu.Policy("p_bad", COSTS.with_cell("bad", "pass", cell))
    if name == "shop":
        policy = policy.calibrated(rows, actual="truth", by="shop")
    else:
        policy = policy.replace(source_priors=EVEN, target_priors={"bad": "share"})
    row = {"p_bad": 0.5, "amount": 90.0, "share": 0.5, "shop": 1}
    wanted = {"amount": "pass", "shop": "flag"}.get(name)
    for null in None, pandas.NA, pandas.NaT:
        assert policy.decide_one(row | {name: null}) == wanted
    assert policy.decide_one(pandas.Series(row | {name: pandas.NA})) == wanted


def test_a_decimal_key_finds_its_group():
    rows = pl.DataFrame({"p_bad": [0.1, 0.2] * 200, "shop": [1] * 200 + [2] * 200})
    rows = rows.with_columns(truth=pl.Series((["ok"] * 99 + ["bad"]) * 2 + ["ok", "bad"] * 100))
    policy = pu.Policy("p_bad", COSTS).calibrated(rows, actual="truth", by="shop")
    new = pl.DataFrame({"p_bad": 0.15, "shop": [Decimal("1.00"), Decimal("2.00")]})
    assert both(policy, new) == ["pass", "flag"]


def test_one_source_prior_is_enough_for_two_outcomes():
    short = pu.Policy("p_bad", COSTS, source_priors={"bad": 0.7}, target_priors={"bad": 0.1})
    assert short.fingerprint == short.replace(source_priors={"ok": 0.3, "bad": 0.7}).fingerprint
    # The odds shrink 21 times, and pay from 1 in 9.
    assert both(short, pl.DataFrame({"p_bad": [0.69, 0.71]})) == ["pass", "flag"]
    with pytest.raises(pu.SpecificationError, match="sum to 1"):
        short.replace(source_priors={"bad": 30})
    with pytest.raises(pu.BindingError, match="Give a share for each outcome"):
        pl.DataFrame({"p_bad": 0.5}).select(pu.shift_priors("p_bad", {"bad": 0.7}, {"bad": 0.1}))
