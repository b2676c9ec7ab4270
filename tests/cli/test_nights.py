"""Files that differ from night to night, and runs that are repeated."""

import datetime as dt

import pandas as pd
import polars as pl
import pytest

from tests.cli.support import decide, decisions, refusal, run, words, write


@pytest.mark.parametrize("ending", ["parquet", "ipc"])
def test_a_folder_does_not_change_a_column_that_the_file_holds(ending):
    path = f"data/amount=0/day=2026-01-02/new=true/shop=7/code=007/a.{ending}"
    write(path, "")
    getattr(pl.DataFrame({"amount": [100], "p_bad": [0.5]}), f"write_{ending}")(path)
    rows = decide(table="per_row.csv", source="data").rows()
    assert rows == [(100, 0.5, dt.date(2026, 1, 2), True, 7, "007", "flag")]


def test_a_group_spelled_in_two_ways_needs_a_type():
    write("data/a.csv", "shop,p_bad,decision,y\n1,0.5,flag,ok\n")
    write("data/b.csv", "shop,p_bad,decision,y\n1.0,0.6,flag,bad\n")
    limit = "--capacity flag=1 --over shop --overwrite"
    evaluate = "evaluate data --cost costs.csv --actual y --by shop"
    predict = (
        "predict data --forecast normal:mean=10,sd=1 --loss squared --budget 4 --over shop "
        "--step 1 --lower 0 -o out.csv"
    )
    for line in f"decide data --cost costs.csv {limit} -o out.csv", evaluate, predict:
        assert "--types shop=float" in refusal(line)
    assert decisions(f"{limit} --types shop=float", source="data") == ["pass", "flag"]
    assert decisions(f"{limit} --types shop=text", source="data") == ["flag", "flag"]
    assert [row[1:3] for row in words(run(f"{evaluate} --types shop=float"))[1:]] == [["2", "-0.5"]]
    run(f"{predict} --types shop=float")
    assert pl.read_csv("out.csv")["prediction"].sum() == 4


@pytest.mark.parametrize("keys", ["", "--partition-by day"])
def test_a_rerun_does_not_store_a_day_under_a_second_spelling(keys):
    line = "decide in.csv --cost costs.csv -o table --replace partitions"
    write("in.csv", "day,p_bad\n1,0.05\n")
    run(f"{line} --format delta --partition-by day")
    rows = pd.DataFrame({"day": [1, None], "p_bad": [0.5, 0.05]})
    rows.to_csv("in.csv", index=False)
    assert "Int64" in refusal(f"{line} {keys}")
    rows.astype({"day": "Int64"}).to_csv("in.csv", index=False)
    assert "--replace night" in refusal(f"{line} {keys}")
    rows.astype({"day": "Int64"}).dropna().to_csv("in.csv", index=False)
    run(f"{line} {keys}")
    assert pl.read_delta("table").rows() == [("1", 0.5, "flag")]
    rows.dropna().to_csv("in.csv", index=False)
    run(f"{line} {keys} --types day=text")
    assert set(pl.read_delta("table")["day"]) == {"1", "1.0"}


def test_new_decisions_do_not_keep_the_old_explanation():
    write("in.csv", "p_bad\n0.5\n")
    run("decide in.csv --cost costs.csv --explain -o old.parquet")
    write("dear.csv", "outcome,pass,flag\nok,0,5\nbad,1,0\n")
    assert "--explain" in refusal("decide old.parquet --cost dear.csv --overwrite -o new.parquet")
    new = decide("--overwrite --explain", table="dear.csv", source="old.parquet")
    assert new.select("decision", "runner_up", "margin").row(0) == ("pass", "flag", 2)
    both = decide("--name new", table="dear.csv", source="old.parquet")
    assert both.select("decision", "new").row(0) == ("flag", "pass")


def test_a_column_with_no_values_can_be_given_a_type():
    pd.DataFrame({"p_bad": [0.5], "note": [None], "n": [None]}).to_parquet("in.parquet")
    run("decide in.parquet --cost costs.csv -o table --format delta --types note=text,n=int")
    assert pl.read_delta("table").dtypes == [pl.Float64, pl.String, pl.Int64, pl.String]


def charge_if(condition):
    write("mcc.csv", f'outcome,pass,flag\nok,0,1\nbad,"100 * ({condition})",0\n')


@pytest.mark.parametrize(
    "condition",
    [
        "mcc = '742'",
        "mcc IN ('742', 'x')",
        "COALESCE(mcc, '') = '742'",
        "mcc LIKE '%42'",
        "RIGHT(mcc, 2) = '42'",
    ],
)
def test_a_code_that_pandas_wrote_as_a_float_does_not_miss_its_text(condition):
    charge_if(condition)
    rows = pd.DataFrame({"mcc": [742, 5, None], "p_bad": 0.5})
    rows.to_csv("in.csv", index=False)
    assert "--types mcc=text" in refusal("decide in.csv --cost mcc.csv -o out.csv")
    assert decisions("--types mcc=text", table="mcc.csv")[:2] == ["pass", "pass"]
    rows.astype({"mcc": "Int64"}).to_csv("in.csv", index=False)
    assert decisions(table="mcc.csv")[:2] == ["flag", "pass"]


@pytest.mark.parametrize("condition", ["mcc = 742", "mcc = '742.0'", "mcc IN ('742', '742.0')"])
def test_a_formula_may_say_what_a_code_with_a_point_means(condition):
    charge_if(condition)
    assert decisions("", "mcc,p_bad\n742.0,0.5\n5.0,0.5\n", "mcc.csv") == ["flag", "pass"]


@pytest.mark.parametrize("ending", ["parquet", "feather"])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_column_with_no_values_in_one_file_takes_the_type_of_the_others(ending, order):
    files = {"a": (None, [], {"x": None}, None), "b": ("x", ["y"], {"x": 1}, 2.5)}
    for name, row in files.items():
        frame = pd.DataFrame([row], columns=["note", "tags", "more", "n"]).assign(p_bad=0.5)
        getattr(frame, f"to_{ending}")(f"{name}.{ending}")
    rows = decide(source=" ".join(f"{name}.{ending}" for name in order)).rows()
    assert rows == [(*files[name], 0.5, "flag") for name in order]


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_rerun_does_not_keep_a_row_under_its_old_decision(format):
    line = f"decide in.csv --cost costs.csv -o out --format {format}"
    keys = "--partition-by day,decision"
    write("in.csv", "day,p_bad\nmon,0.5\ntue,0.5\n")
    run(f"{line} {keys}")
    write("in.csv", "day,p_bad\ntue,0.05\n")
    assert "as in --replace day," in refusal(f"{line} {keys}")
    for replace in "partitions", "day,decision":
        assert "Pass --replace day." in refusal(f"{line} {keys} --replace {replace}")
    assert "Pass --replace day." in refusal(f"{line} {keys} --replace decision")
    if format == "delta":
        assert "Pass --replace day." in refusal(f"{line} --replace partitions")
    run(f"{line} {keys} --replace day")
    rows = pl.read_delta("out") if format == "delta" else pl.read_parquet("out")
    assert sorted(rows.select("day", "decision").rows()) == [("mon", "flag"), ("tue", "pass")]


def test_labels_of_only_one_outcome_are_refused_by_day_too():
    line = "evaluate in.parquet --cost costs.csv --actual y --by day"
    rows = pl.DataFrame({"day": [1, 2] * 50, "decision": "pass", "y": ["bad"] * 20 + [None] * 80})
    rows.write_parquet("in.parquet")
    assert "only one outcome" in refusal(line)
    rows.fill_null("ok").write_parquet("in.parquet")
    assert [row[1:3] for row in words(run(line))[1:]] == [["50", "-1.8"]] * 2

    # A day whose labels are yet to come is no such case.
    rows.with_columns(y=pl.when(day=1).then(pl.col("y").fill_null("ok"))).write_parquet(
        "in.parquet"
    )
    assert [row[1:3] for row in words(run(line))[1:]] == [["50", "-1.8"], ["0", "-"]]


def test_the_innermost_folder_gives_a_key_that_is_twice_in_a_path():
    for day in 1, 2:
        write(path := f"day=9/scores/day={day}/a.parquet", "")
        pl.DataFrame({"p_bad": [0.5]}).write_parquet(path)
    assert decide(source="day=9/scores")["day"].to_list() == [1, 2]
