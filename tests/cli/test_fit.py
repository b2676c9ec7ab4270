"""`fit` and `report`."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.cli.support import refusal, run, write

FIT = "fit in.csv --cost costs.csv --actual y -o policy.toml"


def labelled(rows, seed):
    """The scores are the square roots of the true chances."""
    random = np.random.default_rng(seed)
    chance = random.beta(1, 4, rows)
    truth = np.where(random.random(rows) < chance, "bad", "ok")
    shop = random.integers(2, size=rows)
    return pl.DataFrame({"p_bad": chance**0.5, "y": truth, "shop": shop, "old": "pass"})


@pytest.fixture(autouse=True)
def rows(folder):
    labelled(3000, 0).sort("y").write_csv("in.csv")


def on_new_rows():
    labelled(20_000, 1).write_csv("new.csv")
    run("decide new.csv --policy policy.toml -o out.parquet")
    return pl.read_parquet("out.parquet")


def test_calibration_moves_the_cut_to_where_it_belongs():
    run(FIT)
    cut = on_new_rows().filter(decision="flag")["p_bad"].min()
    assert cut == pytest.approx(0.1**0.5, abs=0.05)


def test_it_is_the_policy_that_python_fits():
    run(f"{FIT} --method platt --target-priors bad=0.02")
    policy = pu.Policy("p_bad", pu.Cost.read("costs.csv"))
    policy = policy.calibrated(pl.read_csv("in.csv"), actual="y", method="platt")
    policy = policy.replace(target_priors={"bad": 0.02})
    assert pu.Policy.read("policy.toml").fingerprint == policy.fingerprint


@pytest.mark.parametrize(
    "options, among, share, least",
    [
        ("--recall bad:flag=0.97", {"y": "bad"}, pl.col("decision") == "flag", 0.97),
        ("--precision bad:flag=35%", {"decision": "flag"}, pl.col("y") == "bad", 0.35),
        (
            "--method none --rate outcome=ok,action=flag,at_most=0.2",
            {"y": "ok"},
            pl.col("decision") == "pass",
            0.8,
        ),
    ],
)
def test_a_promise_holds_on_new_rows_and_the_fit_is_repeatable(options, among, share, least):
    run(f"{FIT} {options}")
    assert least <= on_new_rows().filter(**among).select(share.mean()).item() < least + 0.1
    first = Path("policy.toml").read_text()
    run(f"{FIT} {options}")
    assert Path("policy.toml").read_text() == first


def test_accuracy_is_met_by_abstaining():
    pu.Policy(["p_ok", "p_bad"]).write("plain.toml")
    for name, frame in ("in.csv", labelled(3000, 0)), ("new.csv", labelled(20_000, 1)):
        frame.with_columns(p_ok=1 - pl.col("p_bad")).write_csv(name)
    run("fit in.csv --policy plain.toml --actual y --accuracy 0.88 -o policy.toml")
    run("decide new.csv --policy policy.toml -o out.csv")
    answered = pl.read_csv("out.csv").filter(pl.col("decision") != "abstain")
    assert 2000 < answered.height < 20_000
    assert (answered["decision"] == answered["y"]).mean() >= 0.88


@pytest.mark.parametrize(
    "options, message",
    [
        ("--method none", "nothing to fit"),
        ("--recall bad=0.9", "OUTCOME:ACTION=SHARE"),
        ("--rate outcome=bad,at_most=0.1", "Write --rate"),
        ("--recall bad:hold=0.9", "'hold'"),
        ("--recall bad:flag=0.9999", "rows"),
    ],
)
def test_errors(options, message):
    assert message in refusal(f"{FIT} {options}")


def test_the_policy_does_not_replace_the_rows():
    assert "a file of its own" in refusal(FIT.replace("policy.toml", "in.csv"))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Boolean])
def test_groups_have_the_same_keys_in_csv_as_in_python(dtype):
    rows = labelled(3000, 0).with_columns(pl.col("p_bad") ** (1 + 2 * pl.col("shop")))
    rows = rows.cast({"shop": dtype})
    rows.write_csv("in.csv")
    run(f"{FIT} --method platt --by shop")
    policy = pu.Policy("p_bad", pu.Cost.read("costs.csv"))
    policy = policy.calibrated(rows, actual="y", method="platt", by="shop")
    assert pu.Policy.read("policy.toml").fingerprint == policy.fingerprint
    write("in.csv", Path("in.csv").read_text() + "0.9,ok,,pass\n")
    run("decide in.csv --policy policy.toml -o out.parquet")
    expected = [*rows.select(policy.decide()).to_series(), "flag"]
    assert pl.read_parquet("out.parquet")["decision"].to_list() == expected


def test_a_promise_needs_rows_that_the_calibration_has_not_seen():
    run(f"{FIT} --method platt")
    line = "--policy policy.toml --actual y --method none --recall bad:flag=0.9 -o second.toml"
    assert "Use other rows" in refusal(f"fit in.csv {line}")
    labelled(1000, 2).write_csv("other.csv")
    run(f"fit other.csv {line}")
    assert pu.Policy.read("second.toml").promise.rows == 1000


def test_the_hint_for_too_few_rows_works():
    labelled(100, 0).write_csv("in.csv")
    line = f"{FIT} --method none --recall bad:flag=0.95"
    assert "lower the target or --confidence" in refusal(line)
    run(f"{line} --confidence 0.5")
    assert pu.Policy.read("policy.toml").promise.confidence == 0.5


@pytest.mark.parametrize(
    "options, arguments",
    [
        ("--actual y --against old --by shop", {"actual": "y", "baseline": "old", "by": "shop"}),
        ("--actual y --against-action flag", {"actual": "y", "baseline": "flag"}),
        ("--title March", {"title": "March"}),
    ],
)
def test_the_report_is_the_page_that_python_writes(options, arguments):
    rows = labelled(300, 0).with_columns(pl.col("shop") * 8 + 2)
    policy = pu.Policy("p_bad", pu.Cost.read("costs.csv"))
    run(f"report - --cost costs.csv -o page.html {options}", rows.write_csv())

    def text(page):
        return re.sub(r"(?s)<svg.*?</svg>|<[^>]*>", " ", page).split()

    assert text(Path("page.html").read_text("utf-8")) == text(
        pu.report(rows, policy, **arguments).html
    )


def test_a_policy_whose_actions_change_the_outcome():
    pu.Policy({"pass": "p_bad", "flag": "bad"}, pu.Cost.read("costs.csv")).write("policy.toml")
    write("in.csv", "p_bad,bad,y\n0.05,0.01,ok\n0.5,0.1,bad\n")
    assert "Leave out --actual" in refusal(
        "report in.csv --policy policy.toml --actual y -o a.html"
    )
    assert "No outcomes are known" in run("report in.csv --policy policy.toml -o -")
    assert run("decide in.csv --policy policy.toml -o -").split()[1:] == [
        "0.05,0.01,ok,pass",
        "0.5,0.1,bad,flag",
    ]


def test_a_report_does_not_replace_its_input():
    assert "a file of its own" in refusal("report in.csv --cost costs.csv -o in.csv")


def test_too_many_outcomes_for_a_matrix(monkeypatch):
    monkeypatch.setattr("polars_utility.fitting.maps._MOST_IN_MATRIX", 2)
    write("costs.csv", "outcome,pass,flag\nok,0,1\nodd,1,1\nbad,9,0\n")
    rows = labelled(300, 0).with_columns(p_ok=(1 - pl.col("p_bad")) / 2)
    rows.with_columns(p_odd="p_ok").write_csv("in.csv")
    assert "Pass --method vector" in refusal(f"{FIT} --method matrix")
    assert "Calibration (vector)" in run(f"{FIT} --method vector")


def test_keys_that_pandas_wrote_as_decimals_are_whole_numbers():
    rows = labelled(3000, 0).with_columns(pl.col("p_bad") ** (1 + 2 * pl.col("shop")))
    fingerprints = set()
    for dtype in pl.Int64, pl.Float64:
        rows.cast({"shop": dtype}).write_csv("in.csv")
        run(f"{FIT} --method platt --by shop")
        fingerprints.add(pu.Policy.read("policy.toml").fingerprint)
    assert len(fingerprints) == 1


def test_a_promise_is_judged_by_the_real_costs_and_takes_no_limit():
    run(f"{FIT} --recall bad:flag=0.97")
    assert pu.Policy.read("policy.toml").promise.prices
    rows = on_new_rows()
    cost = 9 * rows.filter(y="bad", decision="pass").height
    cost += rows.filter(y="ok", decision="flag").height
    figures = json.loads(run("evaluate out.parquet --policy policy.toml --actual y --json"))
    assert figures["evaluation"]["mean_utility"] == pytest.approx(-cost / rows.height)
    limited = "decide new.csv --policy policy.toml --capacity flag=5 -o out.csv"
    assert "break the policy's promise" in refusal(limited)


@pytest.mark.parametrize("fitted, later", [(pl.Int64, pl.Boolean), (pl.Boolean, pl.Float64)])
def test_keys_that_are_spelled_another_way_find_their_groups(fitted, later):
    rows = labelled(3000, 0).with_columns(pl.col("p_bad") ** (1 + 2 * pl.col("shop")))
    rows.cast({"shop": fitted}).write_csv("in.csv")
    run(f"{FIT} --method platt --by shop")
    wanted = rows.cast({"shop": fitted}).select(pu.Policy.read("policy.toml").decide()).to_series()
    rows.cast({"shop": later}).write_csv("in.csv")
    run("decide in.csv --policy policy.toml -o out.parquet")
    assert pl.read_parquet("out.parquet")["decision"].to_list() == wanted.to_list()


def test_the_hint_for_csv_beside_typed_partitions_works():
    rows = labelled(300, 0)
    rows.write_parquet("in.parquet")
    rows.filter(shop=1).write_csv("in.csv")
    options = "--cost costs.csv -o out --format delta --partition-by shop --replace partitions"
    run(f"decide in.parquet {options}")
    assert "--infer-types" in refusal(f"decide in.csv {options}")
    run(f"decide in.csv {options} --infer-types")
    assert pl.read_delta("out").height == 300


def test_a_refit_does_not_drop_the_groups():
    run(f"{FIT} --by shop")
    again = "fit in.csv --policy policy.toml --actual y -o new.toml"
    assert "--by shop" in refusal(again)
    run(f"{again} --by shop")
    assert pu.Policy.read("new.toml").calibration.by == ("shop",)


def with_shops(keys):
    rows = labelled(3000, 0).with_columns(pl.col("p_bad") ** (1 + 2 * pl.col("shop")))
    rows = rows.with_columns(pl.col("shop").replace_strict(dict(enumerate(keys))))
    rows.write_csv("in.csv")
    return rows


@pytest.mark.parametrize(
    "fitted, later",
    [
        ([0, 1], ["A", "B"]),
        ([False, True], ["N", "Y"]),
        ([False, True], [1, 2]),
        (["A", "B"], [0, 1]),
        (["007", "010"], [7, 10]),
        (["09", "10"], [9.0, 10.0]),
    ],
)
def test_keys_of_another_sort_do_not_pass_for_new_groups(fitted, later):
    with_shops(fitted)
    run(f"{FIT} --method platt --by shop")
    with_shops(later)
    for command in "decide", "report":
        assert "Write the keys" in refusal(f"{command} in.csv --policy policy.toml -o out.csv")


@pytest.mark.parametrize(
    "fitted, new, options",
    [
        ([0, 1], "2", ""),
        ([0, 1], "", ""),
        (["08", "09"], "10", ""),
        (["A", "B"], "C", ""),
        (["A", "B"], "7", "--types shop=text"),
    ],
)
def test_a_new_group_gets_the_overall_fit(fitted, new, options):
    rows = with_shops(fitted)
    run(f"{FIT} --method platt --by shop")
    overall = pu.Policy("p_bad", pu.Cost.read("costs.csv"))
    overall = overall.calibrated(rows, actual="y", method="platt")
    rows.with_columns(shop=pl.lit(new)).write_csv("in.csv")
    run(f"decide in.csv --policy policy.toml -o out.parquet {options}")
    assert pl.read_parquet("out.parquet")["decision"].equals(rows.select(overall.decide())[:, 0])


@pytest.mark.parametrize(
    "keys, cell", [([36, 60], "shop / 4"), ([False, True], '"IF(shop, 9, 5)"')]
)
def test_a_key_that_a_formula_reads_too(keys, cell):
    rows = with_shops(keys)
    write("costs.csv", f"outcome,pass,flag\nok,0,1\nbad,{cell},0\n")
    run(f"{FIT} --method platt --by shop")
    policy = pu.Policy("p_bad", pu.Cost.read("costs.csv"))
    policy = policy.calibrated(rows, actual="y", method="platt", by="shop")
    assert pu.Policy.read("policy.toml").fingerprint == policy.fingerprint
    run("decide in.csv --policy policy.toml -o out.parquet")
    assert pl.read_parquet("out.parquet")["decision"].equals(rows.select(policy.decide())[:, 0])


@pytest.mark.parametrize(
    "promise",
    [
        "--precision bad:flag=0.4",
        "--accuracy 0.8",
        "--rate outcome=ok,action=flag,among=rows,at_most=0.1",
    ],
)
def test_no_promise_is_made_that_the_target_priors_would_break(promise):
    line = f"{FIT} --method platt --target-priors bad=0.02"
    assert "such as recall" in refusal(f"{line} {promise}")
    run(f"{line} --recall bad:flag=0.9")
    assert (on_new_rows().filter(y="bad")["decision"] == "flag").mean() >= 0.9


def test_a_date_key_may_be_missing_but_not_written_in_another_way():
    labelled(3000, 0).with_columns(day=pl.date(2026, 1, pl.col("shop") + 1)).write_csv("in.csv")
    run(f"{FIT} --method platt --by day")
    line = "decide new.csv --policy policy.toml -o out.parquet"
    write("new.csv", "p_bad,day\n0.9,NA\n0.01,2026-05-01\n")
    run(line)
    assert pl.read_parquet("out.parquet")["decision"].to_list() == ["flag", "pass"]
    write("new.csv", "p_bad,day\n0.9,1/1/2026\n")
    assert "are dates such as" in refusal(line)


def test_a_key_of_whole_floats_is_fitted_as_integers():
    rows = labelled(600, 0).with_columns(pl.when(pl.col("p_bad") < 0.8).then("shop"))
    line = "fit in.parquet --cost costs.csv --actual y --by shop -o policy.toml"
    rows.with_columns(pl.col("shop").cast(pl.Float64).fill_null(np.nan)).write_parquet("in.parquet")
    run(line)
    policy = pu.Policy("p_bad", pu.Cost.read("costs.csv")).calibrated(rows, actual="y", by="shop")
    assert pu.Policy.read("policy.toml").fingerprint == policy.fingerprint
    rows.with_columns(pl.col("shop") / 2).write_parquet("in.parquet")
    assert "has type Float64" in refusal(line)


def test_a_calibrated_key_is_still_checked_against_the_texts_of_a_formula():
    write("costs.csv", "outcome,pass,flag\nok,0,1\nbad,9 * (shop = '1'),0\n")
    run(f"{FIT} --by shop")
    write("new.csv", "p_bad,shop\n0.9,1.0\n")
    assert "it holds 1.0" in refusal("decide new.csv --policy policy.toml -o out.csv")


def test_a_day_in_two_spellings_is_not_two_groups():
    midnight = (
        pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.lit(" 00:00:00")).otherwise(pl.lit(""))
    )
    rows = labelled(3000, 0).with_columns(
        day=pl.format("2026-03-0{}{}", pl.col("shop") + 1, midnight)
    )
    rows.write_csv("in.csv")
    assert "--types day=datetime" in refusal(f"{FIT} --method platt --by day")
    run(f"{FIT} --method platt --by day --types day=datetime")
    days = rows.with_columns(pl.col("day").str.head(10))
    wanted = pu.Policy("p_bad", pu.Cost.read("costs.csv")).calibrated(
        days, actual="y", method="platt", by="day"
    )
    found = days.select(pu.Policy.read("policy.toml").probabilities()).to_series()
    assert found.to_numpy() == pytest.approx(
        days.select(wanted.probabilities()).to_series().to_numpy()
    )
