"""Which columns are read, and what is decided from them."""

from pathlib import Path

import duckdb
import polars as pl
import pytest

from tests.cli.support import ROWS, decide, decisions, process, refusal, run, write

DECIDE = "decide in.csv --cost costs.csv -o out.csv"


def test_it_runs_as_a_module_keeps_other_columns_and_ends_with_counts():
    printed = process("decide in.csv --cost per_row.csv -o out.csv", text=True).stdout
    assert " ".join(printed.split()) == "Decided 3 rows from p_bad. pass 1 flag 1 (null) 1"
    assert (
        Path("out.csv").read_text()
        == "id,p_bad,amount,y,decision\n007,0.05,1,ok,pass\n008,0.5,1.5,bad,flag\n009,,2,ok,\n"
    )


@pytest.mark.parametrize("name", ["0", "1", "score", "probability"])
def test_a_lone_column_needs_its_outcome(name):
    write("in.csv", f"{name}\n0.01\n0.95\n")
    line = "decide in.csv --cost flags.csv -o out.csv"
    assert "--outcomes" in refusal(line)
    assert "Say which with --outcomes" in refusal(f"{line} --columns {name}")
    assert decisions(f"--columns {name} --outcomes 1", table="flags.csv") == [0, 1]


def test_the_column_that_pandas_calls_0_can_be_either_outcome():
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame([0.01, 0.95]).to_csv("in.csv")
    assert decisions("--columns 0 --outcomes 0", table="flags.csv") == [1, 0]
    assert decisions("--columns 0 --outcomes 1", table="flags.csv") == [0, 1]
    pandas.DataFrame([[0.99, 0.01], [0.05, 0.95]]).to_csv("in.csv")
    assert decisions(table="flags.csv") == [0, 1]


@pytest.mark.parametrize("labels", [("0", "1"), ("0.0", "1.0")])
def test_the_score_of_a_predicted_label(labels):
    write("in.csv", "prediction_label,prediction_score\n{},0.97\n{},0.8\n".format(*labels))
    assert "--labels" in refusal(
        "decide in.csv --cost flags.csv -o o.csv --columns prediction_score"
    )
    result = decide("--columns prediction_score --labels prediction_label", table="flags.csv")
    assert result.rows() == [(labels[0], 0.97, 0), (labels[1], 0.8, 1)]


def test_lists_of_labels_and_scores():
    rows = [
        '{"top": [{"label": "ok", "score": 0.95}]}',
        '{"top": [{"label": "bad", "score": 0.6}, {"label": "ok", "score": 0.4}]}',
        '{"top": [{"label": "odd", "score": 0.6}]}',
    ]
    assert decisions("--rejects bad.jsonl", "\n".join(rows), source="in.jsonl") == ["pass", "flag"]
    assert pl.read_ndjson("bad.jsonl")["reason"].item() == "a label is not one of the outcomes"


def test_a_spark_vector():
    vector = {"type": 1, "size": None, "indices": None}
    rows = [
        vector | {"values": [0.99, 0.01]},
        {"type": 0, "size": 2, "indices": [1], "values": [1.0]},
    ]
    dtype = pl.Struct(
        {"type": pl.Int8, "size": pl.Int32, "indices": pl.List(pl.Int32), "values": pl.List(float)}
    )
    columns = {name: pl.Series(rows, dtype=dtype) for name in ("features", "probability")}
    pl.DataFrame(columns).write_parquet("in.parquet")
    assert decisions(source="in.parquet", table="flags.csv") == [0, 1]


@pytest.mark.parametrize("truth", ["bad\n0", "is_ok,is_bad\n1,0", "pred_bad\n0.0"])
def test_a_column_of_flags_is_not_taken_for_the_scores(truth):
    header, row = truth.split()
    write("in.csv", f"score,{header}\n0.5,{row}\n")
    assert "may hold what happened" in refusal(DECIDE)
    assert decisions("--columns score --outcomes bad") == ["flag"]


@pytest.mark.parametrize("options", ["", "--rejects bad.csv"])
def test_a_column_named_logit_is_no_probability(options):
    write("in.csv", "logit_bad\n0.05\n-3\n2.5\n")
    assert "pass --logits" in refusal(f"{DECIDE} {options}")
    assert decisions(f"--logits {options}") == ["flag", "pass", "flag"]


def test_probabilities_are_not_found_in_the_place_of_logits():
    write("in.csv", "z,p_bad\n-3,0.047\n")
    assert "probabilities and not logits" in refusal(f"{DECIDE} --logits")
    assert decisions("--logits --columns z --outcomes bad") == ["pass"]


def test_logits_priors_abstention_and_named_columns():
    content = "a,b,rate\n0,0.405,0.02\n0,0.405,0.5\n0,9,0.02\n"
    options = (
        "--columns a,b --outcomes ok,bad --logits --source-priors ok=0.5,bad=0.5 "
        "--target-priors bad=rate --abstain-below 0.7"
    )
    assert decisions(options, content) == ["pass", "abstain", "flag"]


def test_priors_as_percentages():
    options = "--source-priors ok=50%,bad=50% --target-priors bad=2%"
    assert decisions(options) == ["pass", "pass", None]


def test_formulas_find_columns_in_another_case_which_keep_their_names():
    result = decide(content=ROWS.replace("p_bad,amount", "P Bad,AMOUNT"), table="per_row.csv")
    assert result.columns == ["id", "P Bad", "AMOUNT", "y", "decision"]
    assert result["decision"].to_list() == ["pass", "flag", None]


def test_formulas_read_codes_as_text_and_flags_as_flags():
    cell = "CASE WHEN mcc = '0742' THEN 100 WHEN vip THEN 50 ELSE 1 END"
    write("codes.csv", f"outcome,pass,flag\nok,0,1000\nbad,{cell},1000\n")
    content = "mcc,vip,p_bad\n0742,false,1\n742,False,1\n742,TRUE,1\n742,1,1\n"
    result = decide("--explain", content, "codes.csv")
    assert result["expected_utility"].to_list() == [-100, -1, -50, -50]
    assert result["mcc"].to_list() == ["0742", "742", "742", "742"]


def test_columns_that_a_formula_only_compares():
    write("t.csv", "outcome,pass,flag\nok,0,1\nbad,CASE WHEN a < b THEN 9 ELSE 0 END,0\n")
    for a, b in ("9", "10"), ("2024-01-09", " 2024-01-10"):
        assert decisions(content=f"p_bad,a,b\n0.5,{a},{b}\n", table="t.csv") == ["flag"]
    write("in.csv", "p_bad,a,b\n0.5,09,010\n")
    assert "--types a=text or --types a=float" in refusal("decide in.csv --cost t.csv -o out.csv")
    assert decisions("--types a=text,b=text", table="t.csv") == ["pass"]
    assert decisions("--types a=float,b=float", table="t.csv") == ["flag"]


def test_a_long_id_after_many_short_ones_is_not_rounded():
    write("t.csv", "outcome,pass,flag\nok,0,1\nbad,9 * (a = b),0\n")
    write("in.csv", "p_bad,a,b\n" + "0.5,1,1\n" * 2500 + f"0.5,{2**60},{2**60 + 1}\n")
    assert "=int to compare" in refusal("decide in.csv --cost t.csv -o out.csv")
    assert decisions("--types a=int,b=int", table="t.csv")[-2:] == ["flag", "pass"]


def test_long_ids_are_compared_digit_for_digit():
    rows = "p_bad,a,b\n" + "".join(f"0.5,{2**60},{b}\n" for b in (2**60, 2**60 + 1, "NA"))
    for condition in "a = b", f"b = {2**60}":
        write("t.csv", f"outcome,pass,flag\nok,0,1\nbad,9 * ({condition}),0\n")
        assert decisions(content=rows, table="t.csv") == ["flag", "pass", None]
    write("in.csv", f"p_bad,a,b\n0.5,1,{2**60}\n0.5,1,0.5\n")
    assert "--types b=float" in refusal("decide in.csv --cost t.csv -o out.csv")
    assert decisions("--types b=float", table="t.csv") == ["flag", "pass"]


def test_parameters_and_columns_can_be_set():
    assert decisions("--set amount=1000", "p_bad\n0.05\n", "per_row.csv") == ["flag"]


@pytest.mark.parametrize("options", ["", "--explain"])
def test_rows_in_equal_rows_out_plus_rejects(options):
    content = (
        "id,p_ok,p_bad,amount\n1,.5,.5,9\n2,.5,.1,9\n3,two,.5,9\n4,NA,.5,9\n5,2,-1,9\n6,.5,.5,nan\n"
    )
    result = decide(f"--rejects bad.csv {options}", content, "per_row.csv")
    assert result.select("id", "decision").rows() == [("1", "flag"), ("4", None)]
    assert pl.read_csv("bad.csv").select("id", "p_ok", "reason").rows() == [
        (2, ".5", "the probabilities do not sum to 1"),
        (3, "two", "p_ok is not a number"),
        (5, "2", "a probability is outside [0, 1]"),
        (6, ".5", "amount is not a number"),
    ]


def test_a_job_whose_rows_are_mostly_invalid_fails():
    write("in.csv", "p_bad\n" + "45\n" * 30 + "0.9\n" * 3)
    write("out.csv", "yesterday")
    assert "30 of 33 rows are invalid" in refusal(f"{DECIDE} --rejects bad.csv")
    assert "45" in refusal(DECIDE)
    run(f"{DECIDE} --rejects bad.csv --most-rejects 1")
    assert [pl.read_csv(name).height for name in ("out.csv", "bad.csv")] == [3, 30]
    assert len(decisions("--rejects bad.csv", "p_bad\n" + "45\n" * 30 + "0.9\n" * 30)) == 30


def test_invalid_logits_in_an_array_are_set_aside():
    logits = [[0.0, 1], [float("nan"), 1], [None, 1], None]
    pl.DataFrame({"z": logits}, {"z": pl.Array(pl.Float32, 2)}).write_parquet("z.parquet")
    options = "--logits --rejects bad.jsonl"
    assert decisions(options, table="flags.csv", source="z.parquet") == [1, None, None]
    assert pl.read_ndjson("bad.jsonl")["reason"].to_list() == [
        "a logit is NaN, or several are +inf"
    ]


def test_a_capacity_for_all_rows_or_in_groups():
    write("in.csv", "day,slots,p_bad\n1,1,0.3\n1,1,0.9\n2,0,0.8\n2,0,0.05\n2,0,9\n")
    flagged = {
        "flag=1": [1],
        "flag=50%": [1, 2],
        "flag=1 --over day": [1, 2],
        "flag=50% --over day": [1, 2],
        "flag=slots --over day": [1],
    }
    for limit, rows in flagged.items():
        made = decisions(f"--rejects bad.csv --capacity {limit}")
        assert made == ["flag" if row in rows else "pass" for row in range(4)], limit


def test_a_budget():
    write("in.csv", "fee,p_bad\n4,0.9\n2,0.8\n2,0.7\n")
    assert decisions("--budget 4 --prices flag=fee") == ["pass", "flag", "flag"]
    assert decisions("--budget 4 --prices flag=3") == ["flag", "pass", "pass"]


@pytest.mark.parametrize(
    "content, options, message",
    [
        ("p_bad\nhigh\n", "--cost costs.csv", "'high' is not a number"),
        ("p_bad,bad\n1,1\n", "--cost costs.csv", "['p_bad'] or ['bad']"),
        ("p_bad,x,x\n1,1,1\n", "--cost costs.csv", "more than once"),
        ("p_bad\n1\n", "--cost per_row.csv", "needs ['amount']"),
        ("", "--cost costs.csv", "empty"),
        (ROWS, "--cost absent.csv", "Cannot read absent.csv"),
        (ROWS, "absent.csv --cost costs.csv", "No file matches"),
        (ROWS, "", "either --utility"),
        (ROWS, "--cost costs.csv --budget 3", "--prices together"),
        (ROWS, "--cost costs.csv --over y", "--over needs"),
        (ROWS, "--cost costs.csv --capacity flag=1,000", "no commas"),
        (ROWS, "--cost costs.csv --capacity hold=1", "'hold'"),
        (ROWS, "--cost costs.csv --capacity flag=1 --abstain-below 0.9", "cannot go with"),
    ],
)
def test_errors_are_a_few_plain_lines_and_write_nothing(content, options, message):
    write("in.csv", content)
    assert message in refusal(f"decide in.csv {options} -o out.csv")


@pytest.mark.parametrize("command", ["decide", "evaluate", "inspect", "fit", "report", "predict"])
def test_help(command):
    assert command in run("--help")
    assert "--storage-option" in run(f"{command} --help")


@pytest.mark.parametrize(
    "other",
    [
        "MAP {'a': 'x'}",
        "MAP {'a': 7}",
        "MAP {'a': 0.5::DOUBLE}",
        "[{'sku': 'a', 'n': 2, 'price': 1.5}]",
    ],
)
def test_a_map_or_list_about_something_else_is_not_taken_for_scores(other):
    duckdb.sql(f"SELECT 0.5::DOUBLE p_bad, {other} other").write_parquet("in.parquet")
    assert decisions(source="in.parquet") == ["flag"]


def test_a_map_of_the_outcomes_is_one_reading():
    duckdb.sql("SELECT 0.5::DOUBLE p_bad, MAP {'ok': 0.99::DOUBLE} m").write_parquet("in.parquet")
    assert "['p_bad'] or ['m']" in refusal("decide in.parquet --cost costs.csv -o out.parquet")


@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        ("2026-03-01", "2026-03-01 00:00:00", "datetime"),
        ("2026-03-01T08:00:10.500", "2026-03-01 08:00:10.5", "datetime"),
        ("2026-03-01T00:00:00.000Z", "2026-03-01 00:00:00+00:00", "utc"),
        ("True", "true", "bool"),
    ],
)
def test_a_key_in_two_spellings_does_not_get_two_capacities(one, other, kind):
    write("in.csv", f"day,p_bad\n{one},0.5\n{other},0.9\n")
    limit = "--capacity flag=1 --over day"
    assert f"--types day={kind} if" in refusal(f"{DECIDE} {limit}")
    assert decisions(f"{limit} --types day=text") == ["flag", "flag"]
    rows = decide(f"{limit} --types day={kind}")
    assert rows["decision"].to_list() == ["pass", "flag"]
    assert rows["day"].n_unique() == 1


def test_a_day_in_two_spellings_in_the_names_of_folders():
    for day, p in ("2026-03-01", 0.5), ("2026-03-01%2000%3A00%3A00.000000000", 0.9):
        Path(f"days/day={day}").mkdir(parents=True)
        pl.DataFrame({"p_bad": [p]}).write_parquet(f"days/day={day}/0.parquet")
    limit = "--capacity flag=1 --over day"
    assert "day=datetime" in refusal(f"decide days --cost costs.csv -o out.csv {limit}")
    rows = decide(f"{limit} --types day=datetime", source="days")
    assert rows.sort("p_bad")["decision"].to_list() == ["pass", "flag"]


def test_two_columns_of_times_are_compared_as_times():
    write("late.csv", "outcome,pass,flag\nok,2 * (paid > due),1\nbad,2 * (paid > due),1\n")
    rows = (
        "p_bad,paid,due\n0.5,2026-03-01 00:00:00,2026-03-01\n"
        "0.5,2026-03-01T01:00:00,2026-03-01 05:00:00\n0.5,2026-03-01 00:00:01,2026-03-01\n"
    )
    assert decisions("", rows, "late.csv") == ["pass", "pass", "flag"]
    write("in.csv", "p_bad,paid,due\n0.5,10/1/2026,9/1/2026\n")
    assert "2026-01-31" in refusal("decide in.csv --cost late.csv -o out.csv")


def test_columns_numbered_from_one_are_not_taken_for_the_outcome_one():
    write("in.csv", "p_1,p_2\n0.99,0.01\n0.2,0.8\n")
    assert "--outcomes" in refusal("decide in.csv --cost flags.csv -o out.csv")
    assert decisions("--columns p_2 --outcomes 1", table="flags.csv") == [0, 1]


def test_a_column_of_percentages_is_no_number_of_rows():
    write("in.csv", "p_bad,slots\n0.5,100%\n0.9,100%\n")
    assert "counts rows" in refusal(f"{DECIDE} --capacity flag=slots")
    assert decisions("--capacity flag=slots", "p_bad,slots\n0.5,2\n0.9,2\n") == ["flag", "flag"]
