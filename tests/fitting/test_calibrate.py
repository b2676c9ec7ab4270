"""Applying a calibration, and keeping one."""

import inspect
import json
import pickle
import tomllib

import duckdb
import numpy as np
import polars as pl
import pytest
import tomli_w

import polars_utility as pu
from polars_utility.probabilities import calibration_step
from tests.fitting.cases import METHODS, applied, by_the_book, fit, overconfident
from tests.support import COSTS

HALVING = {
    "method": "platt", "outcomes": ["ok", "bad"], "logits": True, "columns": ["score"],
    "priors": [0.9, 0.1], "rows": 10, "digest": "",
    "curves": [{"inputs": [-8.0, 8.0], "outputs": [-5.0, 3.0]}],
}  # fmt: skip


def grouped(width, seed=0):
    i = pl.row_index()
    return overconfident(150, width, seed)[0].with_columns(a=i % (3 + seed), b=(i % 2).cast(str))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("column", ["p", "logits"])
def test_the_kernel_does_what_the_stored_form_says(method, width, column):
    fitted = fit(
        grouped(width).filter(pl.col("a") + pl.col("b").cast(int) < 3),
        column,
        method=method,
        by=["a", "b"],
    )
    data = tomllib.loads(tomli_w.dumps(fitted.to_data()))
    assert pu.Calibration.from_data(data) == fitted == pickle.loads(pickle.dumps(fitted))
    assert json.loads(json.dumps(data)) == fitted.to_data()
    new = grouped(width, seed=1)
    wanted = [by_the_book(data, np.array(s), [a, b]) for s, a, b in new[column, "a", "b"].rows()]
    assert applied(new, fitted, column) == pytest.approx(np.array(wanted), rel=1e-9)


def test_large_groups_have_matrices_of_their_own():
    frame = overconfident(2_000, 3)[0].with_columns(g=pl.row_index() % 201 // 100)
    data = fit(frame, by="g").to_data()
    assert ["matrix" in group for group in data["groups"]] == [True, True, False]
    new = frame.head(40).with_columns(g=pl.row_index() % 4)
    wanted = [by_the_book(data, np.array(p), [g]) for p, g in new["p", "g"].rows()]
    assert applied(new, pu.Calibration.from_data(data)) == pytest.approx(np.array(wanted))


def test_every_layout_gives_the_same_bits(select):
    frame, _ = overconfident(100, 3)
    fitted = fit(frame)
    wanted, p = applied(frame, fitted), pl.col("p")
    wide = frame.select(p.arr.get(k).alias(f"p_{k}") for k in (2, 0, 1))
    for rows, columns in (wide, pl.all()), (wide.select(s=pl.struct(pl.all())), "s"):
        got = select(rows, pu.calibrate(columns, fitted)).to_series().struct.unnest()
        assert got.columns == wide.columns
        assert (got.select("p_0", "p_1", "p_2").to_numpy() == wanted).all()
    lists = select(frame, p.arr.to_list().utility.calibrate(fitted)).to_series()
    assert lists.to_list() == wanted.tolist()
    one_by_one = [applied(frame[i], fitted)[0] for i in range(5)]
    assert (one_by_one == wanted[:5]).all()


def test_a_lone_column_may_speak_for_either_outcome():
    fitted = pu.Calibration.from_data(HALVING)
    frame = pl.DataFrame({"score": [2.0, 6, None], "logit_ok": [-2.0, -6, None]})
    bad = [0.5, 1 / (1 + np.exp(-2)), None]
    assert frame.select(pu.calibrate("score", fitted))["score"].to_list() == pytest.approx(bad)
    ok = frame.select(pu.calibrate("logit_ok", fitted))["p_ok"]
    assert (1 - ok).to_list() == pytest.approx(bad)
    with pytest.raises(pu.BindingError, match="Is 'other' the probability"):
        frame.select(pu.calibrate(pl.col("score").alias("other"), fitted))
    plain = pu.Calibration.from_data(HALVING | {"logits": False})
    both = pl.DataFrame({"p_bad": [0.25], "p_ok": [0.75]})
    assert applied(both, plain, "p_bad") + applied(both, plain, "p_ok") == pytest.approx(1)


def test_an_array_keeps_the_order_that_it_had_in_the_fit():
    frame, _ = overconfident(300, 3)
    named = frame.with_columns(pl.col("y").replace_strict({0: "z", 1: "a", 2: "m"}))
    fitted = fit(named, outcomes=["z", "a", "m"])
    assert (applied(named, fitted) == applied(frame, fit(frame))).all()
    turned = named.select(q=pl.col("p").arr.reverse())
    with pytest.raises(pu.BindingError, match="outcomes="):
        applied(turned, fitted, "q")
    got = applied(turned, fitted, "q", outcomes=["m", "a", "z"])
    assert (got[:, ::-1] == applied(named, fitted)).all()


def test_a_chain_decides_as_its_steps_do(select):
    fitted = pu.Calibration.from_data(HALVING)
    frame = pl.DataFrame({"logit_bad": np.linspace(-9, 9, 101)})
    chain = pl.col("logit_bad").utility.calibrate(fitted).utility.decide(COSTS)
    wanted = np.where(frame["logit_bad"].to_numpy() / 2 - 1 > np.log(1 / 9), "flag", "pass")
    assert select(frame, chain).to_series().to_list() == wanted.tolist()


def test_invalid_rows_raise_or_are_null():
    fitted = pu.Calibration.from_data(HALVING | {"logits": False})
    frame = pl.DataFrame({"score": [0.5, 1.5, float("nan")]})
    with pytest.raises(pu.InvalidDataError, match=r"outside \[0, 1\]"):
        applied(frame, fitted, "score")
    got = frame.select(pu.calibrate("score", fitted, strict=False)).to_series()
    assert got.is_null().to_list() == [False, True, True]


def by_key(keys):
    """A policy whose decision is the place of the row's group from 1, or else 0."""
    flat = [[{"inputs": [0, 1], "outputs": [z, z]}] for z in (-2, 0, 2)]
    groups = [{"key": [key], "curves": curves} for key, curves in zip(keys, flat[1:], strict=True)]
    fitted = pu.Calibration.from_data(HALVING | {"curves": flat[0], "by": ["k"], "groups": groups})
    costs = pu.Cost({"ok": {0: 0, 1: 3, 2: 10}, "bad": {0: 10, 1: 3, 2: 0}})
    return pu.Policy("score", costs, outcomes="bad", logits=True, calibration=fitted)


@pytest.mark.parametrize(
    "keys, given, wanted",
    [
        (["DE", "Öl"], ["de", "öL", "DE", "fr", None], [1, 2, 1, 0, 0]),
        (["ab", "AB"], ["ab", "AB", "Ac"], [1, 2, 0]),
        (["false", "true"], [False, True], [1, 2]),
        (["False", "True"], ["0", "TRUE", "maybe"], [1, 2, 0]),
        ([False, True], ["false", "True"], [1, 2]),
        ([False, True], [0.0, 1.0], [1, 2]),
        ([1, 2], [1.0, 2.0, 3.0, float("nan")], [1, 2, 0, 0]),
        ([1, 2], ["1", "2.0", "3"], [1, 2, 0]),
        (["1", "2"], [1, 2, 3], [1, 2, 0]),
        (["1", "2.0"], ["1.0", "2", "03"], [1, 2, 0]),
        (["2026-01-01", "2026-02-01"], ["2026-02-01", "2026-03-01", None], [2, 0, 0]),
    ],
)
def test_keys_match_as_labels_do(select, keys, given, wanted):
    policy, frame = by_key(keys), pl.DataFrame({"score": 0.5, "k": given})
    assert select(frame, policy.decide()).to_series().to_list() == wanted
    assert list(map(policy.decide_one, frame.to_dicts())) == wanted
    assert [
        row[0] for row in duckdb.sql(f"SELECT {policy.to_sql()} FROM frame").fetchall()
    ] == wanted


@pytest.mark.parametrize(
    "keys, given",
    [(["01", "02"], "1"), (["1", "2"], "01"), (["DE", "FR"], "de  "), (["ab", "AB"], "Ab")],
)
def test_a_key_that_is_nearly_a_groups_is_not_taken_for_an_unseen_one(keys, given):
    policy, frame = by_key(keys), pl.DataFrame({"score": 0.5, "k": [given, None]})
    with pytest.raises(pu.BindingError, match="may be meant for it"):
        frame.select(policy.decide())
    with pytest.raises(pu.BindingError, match="may be meant for it"):
        policy.decide_one(frame.row(0, named=True))
    assert duckdb.sql(f"SELECT {policy.to_sql()} FROM frame").fetchall() == [(None,), (0,)]


@pytest.mark.parametrize(
    "time, given", [("", "2026-01-01T00:00:00.000"), ("", "1/1/2026"), (" 00:00", "2026-01-01")]
)
def test_a_date_in_another_form_is_not_taken_for_an_unseen_group(time, given):
    policy = by_key([f"2026-01-01{time}", f"2026-02-01{time}"])
    frame = pl.DataFrame({"score": 0.5, "k": [given, None]})
    with pytest.raises(pu.BindingError, match="are dates such as"):
        frame.select(policy.decide())
    assert duckdb.sql(f"SELECT {policy.to_sql()} FROM frame").fetchall() == [(None,), (0,)]


@pytest.mark.parametrize(
    "keys, given",
    [(["DE", "FR"], 1), (["007", "012"], 8), ([1, 2], "DE"), ([1, 2], 1.5), ([False, True], "yes")],
)
def test_a_key_of_another_sort_is_not_taken_for_an_unseen_group(keys, given):
    row = {"score": 0.5, "k": given}
    with pytest.raises(pu.BindingError, match="Cast it to the type"):
        pl.DataFrame([row]).select(by_key(keys).decide())
    with pytest.raises(pu.BindingError, match="Cast it to the type"):
        by_key(keys).decide_one(row)


def test_a_row_from_pandas_has_its_date_as_a_midnight():
    policy = by_key(["2026-01-01", "2026-02-01"])
    days = pl.Series(["2026-01-01", "2026-02-01", "2026-03-01", None]).str.to_date()
    rows = pl.DataFrame({"score": 0.5, "k": days}).to_pandas().to_dict("records")
    assert list(map(policy.decide_one, rows)) == [1, 2, 0, 0]
    for time in rows[0]["k"].replace(hour=1), rows[0]["k"].tz_localize("UTC"):
        with pytest.raises(pu.BindingError, match="Cast it to the type"):
            policy.decide_one({"score": 0.5, "k": time})


def test_it_prints_what_it_does():
    assert repr(pu.Calibration.from_data(HALVING)).splitlines() == [
        "Calibration (platt) of logits for ['ok', 'bad'], fitted on 10 rows",
        "score   -4.000  -2.000  -1.000   0.000   1.000   2.000   4.000",
        "P(bad)   0.047   0.119   0.182   0.269   0.378   0.500   0.731",
    ]
    fitted = fit(overconfident(500, 3)[0])
    printed = float(repr(fitted).splitlines()[2].split()[5])
    row = pl.DataFrame({"p": [[0.7, 0.15, 0.15]]})
    assert printed == pytest.approx(applied(row, fitted)[0][0], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extra": 1}, "unknown keys in the calibration: .'extra'"),
        ({"digest": None}, "'digest' is missing"),
        ({"logits": 1}, "'logits' must be true or false"),
        ({"rows": True}, "'rows' must be a whole number"),
        ({"priors": [1, 0]}, "'priors' must be a share above 0"),
        ({"priors": ["0.9", 0.1]}, "'priors' must be a list in which each item is a number"),
        ({"method": "magic"}, "'method'"),
        ({"curves": []}, "'curves'"),
        ({"curves": [{"inputs": [1, 1], "outputs": [0, 1]}]}, "'inputs'"),
        ({"curves": [{"inputs": [0, 1], "outputs": [0, float("nan")]}]}, "'outputs'"),
        ({"curves": [{"inputs": [0, 1], "outputs": [0, 1], "code": "x"}]}, "'code'"),
        ({"shifts": [0, 1]}, "'shifts'"),
        ({"matrix": [[1, 0], [0, 1]]}, "'matrix'"),
        ({"by": ["g"], "groups": [{"key": [1, 2]}]}, "'groups'"),
        ({"by": ["g"], "groups": [{"key": [1]}, {"key": [1]}]}, "repeats"),
    ],
)
def test_stored_data_is_read_strictly(change, message):
    data = {key: value for key, value in (HALVING | change).items() if value is not None}
    with pytest.raises(pu.SpecificationError, match=message):
        pu.Calibration.from_data(data)


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("column", ["p", "logits"])
def test_the_kernel_gives_the_same_bits_uncompiled(width, column, monkeypatch):
    frame = grouped(width)
    fitted = fit(frame, column, by="a")
    compiled = applied(frame, fitted, column)
    source = np.errstate(all="ignore")(inspect.unwrap(calibration_step.calibrated))
    monkeypatch.setattr(calibration_step, "calibrated", lambda *arguments: source(*arguments))
    assert (applied(frame, fitted, column) == compiled).all()
