"""CSV input as people and programs save it."""

import contextlib
import csv
import io
import re
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from polars_utility.cli.inputs.csv_counts import separators_between_cells
from polars_utility.cli.inputs.csv_files import MALFORMED
from polars_utility.cli.inputs.files import Reading
from polars_utility.cli.inputs.source import Source
from tests.cli.support import decide, decisions, refusal, run, write

DECIDE = "decide in.csv --cost costs.csv -o out.csv"


@pytest.mark.parametrize(
    "content",
    [
        "p_bad;amount\n0,05;1.000\n0,5;1\n",
        "\ufeffScores for March\r\n\r\np_bad\tamount\r\n5%\t1,000.0\r\n\t\r\n50 %\t$1\r\n",
        ' P_Bad , amount\n 0.05 ,"1,000"\n\n.5,1\n',
        "p_bad,amount\n5e-2,1000,\n0.5,1,\n",
        "p_bad,amount,\n5e-2,1000\n0.5,1\n",
        '"Scores\nfor March",,\nP(ok),P(bad),amount\n.95,.05,1000\n.5,.5,1',
        'p_bad, "amount"\n0.05, "1,000.0"\n"0.5" , "1" \n',
        "p_bad,amount\r\r\n0.05,1000\r\r\n0.5,1\r\r\n",
        "p_bad,amount\r0.05,1000\r0.5,1\r",
        "sep=;\np_bad;amount\n0,05;1000\n0,5;1\n\n\n",
        '"p_bad","amount"\n"1",0.05,1000\n"2",0.5,1\n',
        '"p_bad" "amount"\n"first" 0.05 1000\n"second one" 0.5 1\n',
        '"p_bad" "amount"\n0.05 1000\n0.5 1\n',
        '"p_bad"\t"amount"\n"7"\t0.05\t1000\n"3"\t0.5\t1\n',
    ],
)
def test_files_as_people_save_them(content):
    result = decide("--explain", content, "per_row.csv")
    assert result.select("decision", "expected_utility").rows() == [("flag", -0.95), ("flag", -0.5)]


@pytest.mark.parametrize(
    "content",
    [
        "Scores\nMarch 2024\n\np_bad\n0.05\n\n0.5\n",
        'Scores\n""\np_bad\n0.05\n""\n0.5\n',
        "p_bad\n0,05\nNA\n0,5\n",
        "p_bad\r\r\n0.05\r\r\n\r\r\n0.5\r\r\n",
        'p_bad\n0.05\n""\n0.5',
        "p_bad\n0.05\n.\n0.5\n",
        '"p_bad"\n"1" 0.05\n"2" NA\n"3" 0.5\n',
        '"p_bad"\n"1",0.05\n"2",NA\n"3",0.5\n',
    ],
)
def test_one_column_with_a_missing_value(content):
    assert decisions(content=content) == ["pass", None, "flag"]


def test_a_long_cell_passes_through():
    note = "x" * 600_000 + ',"\n'
    pl.DataFrame({"p_bad": [0.05, 0.5], "note": [note, note]}).write_csv("in.csv")
    assert decide()["note"].to_list() == [note, note]
    write("in.csv", Path("in.csv").read_text() + '0.5, "a"\n')
    assert decide()["note"].to_list() == [note, note, "a"]


def test_a_row_beyond_the_limit_is_refused(monkeypatch, small_blocks):
    for module in "text_files", "csv_files":
        monkeypatch.setattr(f"polars_utility.cli.inputs.{module}.LONGEST_ROW", 200)
    for rest in "x" * 900, '"open\n' + "0.5,b\n" * 900:
        write("in.csv", "p_bad,note\n" + "0.5,a\n" * 20 + f"0.5,{rest}")
        assert "is longer than" in refusal(DECIDE)


@pytest.mark.parametrize("content", ["0.1\n0.7\n0.05\n", "0.1,a\n0.7,b\n0.05,c\n", "1e-1\n.7\n5%"])
def test_a_file_with_no_header(content):
    write("in.csv", content)
    for options in "", "--columns 0.1 --outcomes bad":
        assert "header of in.csv seems to be missing" in refusal(f"{DECIDE} {options}")
    assert "Pass --no-header" in refusal(DECIDE)
    assert decisions("--no-header --columns column_1 --outcomes bad") == ["pass", "flag", "pass"]


def test_a_first_row_of_whole_numbers_raises_the_doubt():
    write("in.csv", "1\n0.7\n")
    assert "--no-header" in refusal(DECIDE)
    assert "--no-header" in refusal(f"{DECIDE} --columns 1")


def test_a_header_of_numbers_can_be_stated():
    write("in.csv", "0.5,p_bad\nx,0.7\n")
    assert "--header if" in refusal(DECIDE)
    assert decide("--header").rows() == [("x", 0.7, "flag")]


@pytest.mark.parametrize(
    "line, reason, kept",
    [
        ("4,0.", "fewer cells than the header (2, not 3)", ("4", "0.", None)),
        ("```", "fewer cells than the header (1, not 3)", ("```", None, None)),
        ("4,0,5,a", "more cells than the header (4, not 3)", ("4", "0", "5,a")),
        ("4,0.5,a,", "more cells than the header (4, not 3)", ("4", "0.5", "a,")),
    ],
)
def test_a_row_of_the_wrong_length_is_invalid(line, reason, kept):
    write("in.csv", f'id,p_bad,note\n1,0.05,"two\nlines"\n2,0.5,\n{line}')
    reason = f"row at line 5 of in.csv has {reason}"
    assert reason in refusal(DECIDE)
    assert "Pass --rejects FILE" in refusal(DECIDE)
    assert decisions("--rejects bad.parquet") == ["pass", "flag"]
    assert pl.read_parquet("bad.parquet").rows() == [(*kept, reason)]


def test_a_short_and_a_long_row_do_not_cancel():
    write("in.csv", "id,p_bad\n1,0.5\n2\n3,0,5\n4,0.5\n")
    assert decide("--rejects bad.csv")["id"].to_list() == ["1", "4"]


def test_row_names_that_have_no_header():
    write("in.csv", "y,p_bad\n1,ok,0.05\n2,bad,0.5\n")
    assert "--row-names" in refusal(DECIDE)
    assert decide("--row-names").rows() == [("1", "ok", 0.05, "pass"), ("2", "bad", 0.5, "flag")]


@pytest.mark.parametrize("rest", ['"open\n0.5,b\n0.5,"c"\n', '"open\n0.5,b\n', '"a "b" c"\n'])
def test_a_stray_quote_swallows_no_rows(rest):
    write("in.csv", f"p_bad,note\n0.5,a\n0.5,{rest}")
    assert "row at line 3 of in.csv has a quote" in refusal(f"{DECIDE} --rejects bad.csv")
    write("in.csv", 'p_bad,note\n0.5,"a ""b"" c"\n0.5,5" disk\n0.5,3" disk\n')
    assert decide()["note"].to_list() == ['a "b" c', '5" disk', '3" disk']


def test_text_that_is_not_utf8_is_named_by_its_line(small_blocks):
    write("in.csv", b"p_bad,note\n" + b"0.5,a\n" * 20 + b"0.5,caf\xe9\n")
    assert "not UTF-8 text (line 22)" in refusal(DECIDE)


def test_an_unclear_decimal_mark_is_asked_for():
    write("in.csv", 'p_bad,amount\n5e-2,"1,000"\n')
    assert "--decimal ." in refusal("decide in.csv --cost per_row.csv -o out.csv")
    assert decisions("--decimal .", table="per_row.csv") == ["flag"]
    assert decisions("--decimal ,", table="per_row.csv") == ["pass"]


def test_a_stated_separator():
    assert decisions("--separator :", "id:p_bad\n1:0.5\n") == ["flag"]


def test_skipped_rows_are_counted():
    write("in.csv", "id,p_bad\n1,0.5\n,\n , \n2,0.5\n")
    assert "Skipped 2 empty rows." in run(DECIDE)


def test_a_header_whose_last_cell_is_empty_is_no_title():
    assert decide(content="p_bad,note,\n0.05,a,x\n0.5,b,y\n").height == 2


def test_a_header_alone_gives_no_rows():
    assert decide(content="id,p_bad").shape == (0, 3)


@given(
    st.lists(st.sampled_from(['"a,""b"', '""', "a", "", '"\n"', "a" * 57]), max_size=60), st.data()
)
def test_separators_are_counted_as_a_grammar_counts_them(parts, data):
    text = "".join(part + data.draw(st.sampled_from(",,\n")) for part in parts)[:-1]
    at = data.draw(st.integers(0, len(text)))
    text = text[:at] + data.draw(st.sampled_from(["", "", '"', '""', " "])) + text[at:]
    quoted = r'"(?:[^"]|"")*+"'
    cell = f'(?:{quoted}|[^",\n]*)'
    strict = re.fullmatch(f"{cell}(?:[,\n]{cell})*", text)
    expected = re.sub(quoted, "", text).count(",") if strict else None
    assert separators_between_cells(text.encode(), b",", b"\n") == expected


cells = st.text('a1 ,"\né\r\uffff', max_size=5).filter(lambda cell: "\r\r" not in cell)


@pytest.mark.usefixtures("small_blocks")
@given(
    st.lists(st.lists(cells, min_size=1, max_size=3), max_size=25).map(
        lambda rows: [["first", "row"], *rows]
    ),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_rows_come_back_as_the_csv_module_wrote_them(rows, quoting):
    # Each row starts with the two bytes that mark a zlib stream.
    rows = [["x^", *row] for row in rows]
    content = io.StringIO()
    csv.writer(content, quoting=quoting).writerows([["a", "b", "c"], *rows])
    write("in.csv", content.getvalue())
    with contextlib.ExitStack() as stack:
        source = Source(["in.csv"], Reading(separator=",", header=True), stack, keep_malformed=True)
        frame = source.query.collect()
    assert frame[MALFORMED].is_null().to_list() == [len(row) == 3 for row in rows]
    regular = frame.filter(pl.col(MALFORMED).is_null()).drop(MALFORMED)
    nothing = "" if quoting == csv.QUOTE_ALL else None
    assert regular.rows() == [tuple(c or nothing for c in row) for row in rows if len(row) == 3]


@pytest.mark.parametrize(
    "content",
    [
        "p_bad\tamount\n1%\t1.500\n",
        'p_bad,amount\n0.01,1.500\n0.01,"2,5"\n',
        "p_bad|amount\n1%|1.500\n" + "0|1\n" * 3000 + "0,01|2\n",
    ],
    ids=["no mark", "both marks", "a late mark"],
)
def test_a_dot_that_may_group_thousands_is_asked_about(content):
    write("in.csv", content)
    assert "--decimal ." in refusal("decide in.csv --cost per_row.csv -o out.csv")
    assert decisions("--decimal .", table="per_row.csv")[0] == "pass"
    assert decisions("--decimal ,", table="per_row.csv")[0] == "flag"


def test_a_column_has_one_currency():
    write("days/1.csv", "p_bad,amount\n0.01,$1500\n0.01,2\n")
    assert decisions(table="per_row.csv", source="days") == ["flag", "pass"]
    write("days/2.csv", "p_bad,amount\n0.01,1500 ¥\n")
    assert "$ and ¥" in refusal("decide days --cost per_row.csv -o out.csv --rejects rejects.csv")


@pytest.mark.parametrize("test", ["{} IS NULL", "COALESCE({}, 'x') = 'x'"])
def test_text_that_may_be_null_is_not_guessed(test):
    def table(name):
        write("t.csv", f'outcome,pass,flag\nok,0,1\nbad,"IF({test.format(name)}, 9, 0)",0\n')
        return "t.csv"

    write("in.csv", "p_bad,pledge\n0.5,car\n0.5,\n0.5,NA\n")
    assert "NULLIF(pledge, 'NA')" in refusal(f"decide in.csv --cost {table('pledge')} -o out.csv")
    assert decisions("--types pledge=text", table="t.csv") == ["pass", "flag", "pass"]
    assert decisions(table=table("NULLIF(pledge, 'NA')")) == ["pass", "flag", "flag"]
    write("in.csv", "p_bad,pledge\n0.5,7\n0.5,NA\n")
    write("t.csv", 'outcome,pass,flag\nok,0,1\nbad,"IF(pledge IS NULL, 9, 0)",0\n')
    assert decisions(table="t.csv") == ["pass", "flag"]


@pytest.mark.parametrize("zero, five", [(" $ -   ", "$5"), ("$-", "$5"), (" -\u00a0€ ", "5 €")])
def test_the_dash_of_an_accounting_format_is_zero(zero, five):
    content = f"p_bad,amount\n0.5,{zero}\n0.5,{five}\n0.5,-\n"
    result = decide("", content, table="per_row.csv")
    assert result["amount"].to_list() == [0, 5, None]
    assert result["decision"].to_list() == ["pass", "flag", None]
    write("t.csv", f"outcome,pass,flag\nok,{zero},1\nbad,{five},{zero}\n")
    assert decisions("", "p_bad\n0.16\n0.17\n", table="t.csv") == ["pass", "flag"]


@pytest.mark.parametrize("options", ["", "--infer-types", "--rejects r.csv"])
def test_a_long_integer_that_a_formula_reads_keeps_its_digits(options):
    write("in.csv", "p_bad,amount\n0.5,-9007199254740993\n0.5,3\n")
    line = f"decide in.csv --cost per_row.csv -o out.parquet {options}"
    assert "--types amount=int or --types amount=text" in refusal(line)
    rows = decide("--types amount=int", table="per_row.csv").select("amount", "decision").rows()
    assert rows == [(-9007199254740993, "pass"), (3, "flag")]
    assert decide("--types amount=text", table="per_row.csv")["amount"][0] == "-9007199254740993"


def test_large_floats_that_a_formula_reads_are_written_as_floats():
    content = f"p_bad,amount\n0.5,{10**20}\n0.5,{1e23:.18e}\n0.5,33.33333333333333333333\n"
    assert decide("", content, "per_row.csv")["amount"].to_list() == [1e20, 1e23, 100 / 3]


@pytest.mark.parametrize("options", ["", "--decimal ,"])
def test_a_small_score_with_a_decimal_comma_and_an_exponent(options):
    rows = decide(options, "id;p_bad\na;0,25\nb;4,374e-03\nc;1,000E-01\n")
    assert rows["p_bad"].to_list() == [0.25, 0.004374, 0.1]
    assert rows["decision"].to_list() == ["flag", "pass", "pass"]


def test_a_dash_for_no_cents_is_no_minus():
    cells = ["1.500,-", "€ 1.500,--", "1'500.-", "1.500,\u2013 €", "-50,-", "(50,-)", "50,00-"]
    content = "p_bad;amount\n" + "".join(f"0,01;{cell}\n" for cell in cells)
    assert decide("", content, "per_row.csv")["amount"].to_list() == [1500] * 4 + [-50] * 3
    write("dash.csv", "outcome;pass;flag\nok;0;1,-\nbad;9,-;0\n")
    assert decisions("", "p_bad\n0.09\n0.11\n", table="dash.csv") == ["pass", "flag"]


@pytest.mark.parametrize(
    ("first", "late"),
    [
        ("0.01|1.500", "0.01|1.200.000"),
        ("0.01|1.500", "0,01|2"),
        ("0,01|1.500", "0,01|2.5"),
        ("0,01|2", "0,01|2.5\n0,01|1.500"),
    ],
)
def test_a_late_row_that_belies_the_decimal_mark(first, late):
    write("in.csv", f"p_bad|amount\n{first}\n" + "0|1\n" * 30_000 + f"{late}\n")
    assert "--decimal ." in refusal("decide in.csv --cost per_row.csv -o out.csv --rejects r.csv")
    assert 1500.0 in decide("--decimal ,", table="per_row.csv")["amount"]
    assert 1.5 in decide("--decimal .", table="per_row.csv")["amount"]


def test_between_semicolons_a_point_counts_only_for_its_column():
    write("in.csv", "p_bad;amount\n0.01;1.500 €\n")
    assert "--decimal ." in refusal("decide in.csv --cost per_row.csv -o out.csv")
    assert decisions("--decimal ,", table="per_row.csv") == ["flag"]
    rows = decide("", "p_bad;amount\n0.01;1.500\n0.01;2.5\n", "per_row.csv")
    assert rows["amount"].to_list() == [1.5, 2.5]


def test_csv_output_keeps_a_decimal_comma():
    write("in.csv", "p_bad;truth\n0,125;ok\n")
    costs = pu.Cost({"ok": {0.5: 0, 1.5: 1}, "bad": {0.5: 9, 1.5: 0}})
    pu.Policy("p_bad", costs).write("rates.toml")
    run("decide in.csv --policy rates.toml --explain -o out.csv")
    row = pl.read_csv("out.csv", separator=";", infer_schema=False).row(0)
    assert row[:4] == ("0,125", "ok", "1,5", "-0,875")
    judged = run("evaluate out.csv --policy rates.toml --actual truth --json")
    assert '"mean_utility": -1.0' in judged
