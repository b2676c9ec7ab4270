"""Each hint is in the shell's terms, and following it gives the right result."""

import bz2
import gzip
import json
import lzma
import math
import re

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import polars_utility as pu
from polars_utility.cli import main
from polars_utility.cli.messages import WORDING
from tests.cli.support import decide, decisions, refusal, run, write
from tests.io.object_storage import refusing_server

DECIDE = "decide in.csv --cost costs.csv -o out.csv"


def test_every_option_that_a_hint_names_exists():
    commands = (main.get_command(None, name) for name in main.list_commands(None))
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    assert set(re.findall(r"--[a-z][a-z-]*", " ".join(WORDING.values()))) <= flags


@pytest.mark.parametrize(
    "content, options, hint, fix, expected",
    [
        ("p_bad\n-3\n7\n", "", "pass --logits", "--logits", ["pass", "flag"]),
        ("p_bad\n0\n7\n", "", "Pass --rejects FILE", "--rejects bad.csv", ["pass"]),
        ("p_bad\n1\n", "--outcomes ok,bad", "Say which with", "--outcomes bad", ["flag"]),
        ("a,b\n0,1\n", "--columns a,b", "--outcomes A,B,", "--outcomes bad,ok", ["pass"]),
        ("p_bad\n.5\n.6\n", "--capacity flag=0.5", "=7%", "--capacity flag=50%", ["pass", "flag"]),
        (
            "day,n,p_bad\n1,0,0.5\n2,1,0.5\n",
            "--capacity flag=n",
            "pass --over",
            "--over day",
            ["pass", "flag"],
        ),
    ],
)
def test_hints_that_add_an_option(content, options, hint, fix, expected):
    write("in.csv", content)
    message = refusal(f"{DECIDE} {options}")
    assert hint in message
    assert not re.search(r"\w=\W|\w=(True|False)|\.utility|pu\.|pl\.", message)
    # A fix for the same option takes its place.
    kept = "" if options.startswith(fix.split()[0]) else options
    assert decisions(f"{kept} {fix}") == expected


@pytest.mark.parametrize(
    "wrong, hint, mended, expected",
    [
        ("3,1", "divide them by their sum", ".75,.25", "flag"),
        ("nan,1", "an empty cell", ",1", None),
    ],
)
def test_hints_that_change_the_input(wrong, hint, mended, expected):
    write("in.csv", f"p_ok,p_bad\n{wrong}\n")
    assert hint in refusal(DECIDE)
    assert decisions(content=f"p_ok,p_bad\n{mended}\n") == [expected]


def test_costs_given_as_utilities():
    assert "give the file as --cost" in refusal("decide in.csv --utility costs.csv -o out.csv")
    assert decisions() == ["pass", "flag", None]


def test_sheets():
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for sheet, miss in (book.active, 9), (book.create_sheet("strict"), 99):
        for row in ["outcome", "pass", "flag"], ["ok", 0, 1], ["bad", miss, 0]:
            sheet.append(row)
    book.save("t.xlsx")
    assert "--sheet" in refusal("decide in.csv --cost t.xlsx -o out.csv")
    assert decisions("--sheet strict", table="t.xlsx") == ["flag", "flag", None]
    assert "Leave out --sheet" in refusal(f"{DECIDE} --sheet strict")


def test_an_abstention_under_another_label():
    write("in.csv", "y,decision\nok,skip\nok,flag\n")
    line = "evaluate in.csv --cost costs.csv --actual y --json"
    assert "--abstain-as skip" in refusal(line)
    assert json.loads(run(f"{line} --abstain-as skip"))["evaluation"]["abstention_rate"] == 0.5


def test_other_partition_keys_than_before():
    line = "decide in.csv --cost costs.csv -o out --replace partitions --partition-by"
    run(f"{line} y")
    assert "--partition-by y" in refusal(f"{line} id")
    run(f"{line} y")
    assert pl.read_parquet("out").height == 3


def test_scores_and_labels_in_two_lists():
    write("in.jsonl", '{"labels": ["__label__bad"], "scores": [0.6]}')
    line = "decide in.jsonl --cost costs.csv -o out.parquet"
    assert "the scores with --columns" in refusal(f"{line} --columns labels --labels scores")
    assert decide("--columns scores --labels labels", source="in.jsonl")["decision"][0] == "flag"


def test_a_saved_policy_whose_column_is_the_score_of_a_predicted_label():
    write("in.csv", "label,confidence\n0,0.97\n1,0.8\n")
    pu.Policy("confidence", pu.Cost.read("flags.csv")).write("policy.toml")
    assert "with --labels" in refusal("decide in.csv --policy policy.toml -o out.csv")
    assert decisions("--columns confidence --labels label", table="flags.csv") == [0, 1]


def test_one_column_of_log_probabilities():
    write("in.csv", "log_prob_bad\n-2.25\n")
    for options in "", "--logits":
        message = refusal(f"{DECIDE} --columns log_prob_bad --outcomes bad {options}")
        assert "take its exponential" in message
        assert "pass --logits" not in message
    assert decisions(content=f"p_bad\n{math.exp(-2.25)}\n") == ["flag"]


def test_a_forecast_given_to_decide():
    pl.select(demand=pu.forecast.normal(mean=5, sd=1)).write_parquet("in.parquet")
    line = "decide in.parquet --cost costs.csv --columns demand -o out.parquet"
    assert "use the command predict" in refusal(line)
    run("predict in.parquet --forecast demand --loss linear -o out.parquet")
    assert pl.read_parquet("out.parquet")["prediction"].item() == 5


def test_a_lone_score_of_a_predicted_label():
    write("in.csv", "label,score\nok,0.97\nok,0.8\nbad,0.6\n")
    assert "labels with --labels" in refusal(f"{DECIDE} --columns score")
    # P(bad) is 0.03, 0.2 and 0.6, and the cut is at 0.1.
    assert decisions("--columns score --labels label") == ["pass", "flag", "flag"]


def test_empty_cells_that_would_take_all_rows_of_one_outcome():
    def rows(no_loss):
        return "y,amount,decision\n" + f"ok,{no_loss},flag\n" * 30 + "bad,4,pass\n" * 10

    line = "evaluate in.csv --cost per_row.csv --actual y --json"
    write("in.csv", rows(""))
    message = refusal(line)
    assert "Fill the empty cells in, as with 0" in message
    assert "fill_null" not in message
    write("in.csv", rows(0))
    assert json.loads(run(line))["evaluation"]["mean_utility"] == -(30 * 1 + 10 * 2 * 4) / 40


def test_storage_options_that_the_store_refuses(bucket):
    url = f"{bucket.url}/costs.csv"
    bucket.client.put_object(
        Bucket=bucket.name, Key="costs.csv", Body=b"outcome,pass,flag\nok,0,1\nbad,99,0\n"
    )
    wrong = bucket.options | {"aws_endpoint_url": refusing_server("bucket").url}
    with pytest.raises(pu.FileError, match="Check the URL and `storage_options`"):
        pu.Cost.read(url, storage_options=wrong)
    costs = pu.Cost.read(url, storage_options=bucket.options)
    assert pu.Policy("p_bad", costs).decide_one({"p_bad": 0.05}) == "flag"

    def flags(options):
        return " ".join(f"--storage-option {name}={value}" for name, value in options.items())

    assert "each --storage-option" in refusal(f"decide in.csv --cost {url} -o - {flags(wrong)}")
    assert decisions(flags(bucket.options), table=url) == ["flag", "flag", None]


@pytest.mark.parametrize("format, rows", [("csv", b"p_bad\n0.5\n"), ("ndjson", b'{"p_bad": 0.5}')])
@pytest.mark.parametrize(
    "tool, pack",
    [
        ("gzip", gzip.compress),
        ("bzip2", bz2.compress),
        ("xz", lzma.compress),
        ("zstd", lambda rows: pa.compress(rows, "zstd", asbytes=True)),
    ],
)
def test_compressed_standard_input(tool, pack, format, rows):
    line = f"decide - --cost costs.csv --input-format {format} -o out.parquet"
    assert f"Unpack it first, as with {tool} -dc" in refusal(line, pack(rows))
    run(line, rows)
    assert pl.read_parquet("out.parquet").rows() == [(0.5, "flag")]


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_binary_standard_input(format, tmp_path):
    getattr(pl.DataFrame({"p_bad": [0.5]}), f"write_{format}")("rows")
    line, rows = "decide - --cost costs.csv -o out.parquet", (tmp_path / "rows").read_bytes()
    assert f"Pass --input-format {format}" in refusal(line, rows)
    run(f"{line} --input-format {format}", rows)
    assert pl.read_parquet("out.parquet").rows() == [(0.5, "flag")]


@pytest.mark.parametrize(
    "scores, options",
    [
        ({"p_bad": [0.05, 0.5]}, ""),
        ({"p_bad": [0.05, 0.5]}, "--columns p_bad"),
        ({"p_ok": [0.95, 0.5], "p_bad": [0.05, 0.5]}, "--columns p_ok,p_bad"),
        ({"probs": [[0.95, 0.05], [0.5, 0.5]]}, "--columns probs --outcomes ok,bad"),
        ({"probs": [{"ok": 0.95, "bad": 0.05}, {"ok": 0.5, "bad": 0.5}]}, "--columns probs"),
    ],
)
def test_probabilities_given_as_logits(scores, options):
    pl.DataFrame(scores).write_parquet("in.parquet")
    line = f"decide in.parquet --cost costs.csv -o out.parquet {options}"
    assert "Leave out --logits" in refusal(f"{line} --logits")
    assert decisions(options, source="in.parquet") == ["pass", "flag"]


def test_logits_that_look_like_probabilities():
    run("decide --columns p_bad --logits --cost costs.csv --save-policy policy.toml")
    assert "rename them" in refusal("decide in.csv --policy policy.toml -o out.csv")
    assert decisions("--logits", "logit_bad\n0.05\n") == ["flag"]


def test_an_explanation_beside_another_margin():
    write("in.csv", "p_bad,margin\n0.5,7\n")
    assert "--name" not in refusal(f"{DECIDE} --explain")
    assert decide("--explain --overwrite")["margin"].item() == 4.5 - 0.5


def test_a_name_with_a_dot_needs_quotes_in_a_formula():
    write("in.csv", "p_bad,loan.amount\n0.5,9\n0.5,0\n")
    write("costs.csv", "outcome,pass,flag\nok,0,1\nbad,2 * loan.amount,0\n")
    assert 'double quotes: "loan.amount"' in refusal(DECIDE)
    write("costs.csv", 'outcome,pass,flag\nok,0,1\nbad,2 * "loan.amount",0\n')
    assert decisions() == ["flag", "pass"]


@pytest.mark.parametrize("note", ['say "hi" twice', 'a",b', '5"'])
def test_quotes_that_spark_escaped(note):
    write("in.csv", 'p_bad,note\n0.5,"{}"\n'.format(note.replace('"', '\\"')))
    assert """.option("escape", '"')""" in refusal(DECIDE)
    write("in.csv", 'p_bad,note\n0.5,"{}"\n'.format(note.replace('"', '""')))
    assert decide()["note"].to_list() == [note]


@pytest.mark.parametrize("wait", ["INTERVAL 2 DAY", "[INTERVAL 2 DAY]"])
def test_an_interval_of_duckdb(wait):
    duckdb.sql(f"SELECT 0.5::DOUBLE p_bad, {wait} wait").write_parquet("in.parquet")
    message = refusal("decide in.parquet --cost costs.csv -o out.csv")
    assert "in.parquet has a column of intervals" in message
    duckdb.sql("SELECT p_bad, wait::VARCHAR wait FROM 'in.parquet'").write_parquet("text.parquet")
    assert decisions(source="text.parquet") == ["flag"]


@pytest.mark.parametrize("written", ["1,000", "'1 000'", "$1000", "1000,0"])
def test_an_amount_in_another_spelling_is_not_called_a_column(written):
    write("in.csv", "p_bad,2026\n0.5,800\n0.9,900\n")
    deciding = "decide in.csv --cost costs.csv --prices flag=1000 -o -"
    ordering = "predict in.csv --forecast poisson:p_bad --loss squared --price 2000 -o -"
    for line in deciding, ordering:
        assert "as a plain number" in refusal(f"{line} --budget {written}")
    assert decisions("--prices flag=1000 --budget 1000") == ["pass", "flag"]
