import csv
import json
import math
import re
import zipfile
from functools import partial

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from polars_utility.text import storage
from tests.support import COSTS, one


@pytest.fixture
def read(tmp_path):
    def read(content, suffix="csv", kind=pu.Cost, name="table"):
        path = tmp_path / f"{name}.{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return kind.read(path)

    return read


NESTED = {"ok": {"pass": 0, "flag": 1}, "bad": {"pass": 9, "flag": 0}}
RECORDS = [
    {"cost": v, "action": a, "outcome": o} for o, row in NESTED.items() for a, v in row.items()
]


@pytest.mark.parametrize(
    "suffix, content",
    [
        ("csv", ",pass,flag\nok,0,1\nbad,9,0\n"),
        ("CSV", "\ufeffoutcome;pass;flag\r\nok;0,0;1,0\r\n\r\nbad;9;0\r\n;;\r\n"),
        ("tsv", "actual \\ predicted\tpass\tflag\nok\t0\t1\nbad\t9\t0"),
        ("csv", "Review table, draft\n\n, pass , flag,\n ok , $0, $1.00,\nbad,9,0,\n"),
        ("csv", "Our table,,\noutcome,pass,flag\nok,0,1\nbad,9,0\n"),
        ("csv", "sep=|\ncost|pass|flag\nok|0|1\nbad|9|0\n"),
        ("csv", '"pass","flag"\n"ok",0,1\n"bad",9,0\n'),
        ("csv", ",outcome,pass,flag\n0,ok,0,1\n1,bad,9,0\n"),
        ("csv", '"","truth","pass","flag"\n"1","ok",0,1\n"2","bad",9,0\n'),
        ("txt", '"pass" "flag"\n"ok" 0 1\n"bad" 9 0\n'),
        ("csv", 'outcome, "pass", "flag"\r\r\nok, "0", 1\r\r\nbad, 9, 0\r\r\n'),
        ("csv", "Rows: decisions. Columns: truth.\n,ok,bad\npass,0,9\nflag,1,0\n"),
        ("csv", "truth,response,x\nok,pass,0\nok,flag,1\nbad,pass,9\nbad,flag,0\n"),
        ("csv", "```csv\noutcome,pass,flag\nok,0,1\nbad,9,0\n```\n"),
        ("csv", "Predicted,ok,bad\npass,0,9\nflag,1,0\n"),
        ("csv", "decision/truth,ok,bad\npass,0,9\nflag,1,0\n"),
        ("csv", ",Actual,\n,ok,bad\npass,0,9\nflag,1,0\n"),
        ("csv", "Cost,Estimate,Truth\n0,pass,ok\n1,flag,ok\n0,flag,bad\n9,pass,bad\n"),
        ("csv", "y_true,y_pred,value,note\nok,pass,0,fine\nok,flag,1,\nbad,pass,9,\nbad,flag,0,\n"),
        ("json", json.dumps(NESTED)),
        ("json", json.dumps({"title": "Review", "costs": NESTED})),
        ("json", json.dumps(RECORDS)),
        ("toml", "[ok]\npass = 0\nflag = 1\n[bad]\npass = '9'\nflag = 0.0\n"),
    ],
)
def test_every_form_reads_as_the_same_table(read, suffix, content):
    assert read(content, suffix) == COSTS


@pytest.mark.parametrize(
    "cells, wanted",
    [
        ("0,5;1.000", [0.5, 1000]),
        ("0.5;1,000", [0.5, 1000]),
        ("1,500;0,25", [1.5, 0.25]),
        ("1.234,5;1 000", [1234.5, 1000]),
        ("(5);\u22122 €", [-5, -2]),
        ("5%;Inf", [0.05, math.inf]),
        ("1,000,000;1e3", [1e6, 1000]),
    ],
)
def test_number_spellings(read, cells, wanted):
    assert list(read(f";a;b\nx;{cells}\n").to_frame().row(0)[1:]) == wanted


@pytest.mark.parametrize(
    "suffix, content, message",
    [
        ("csv", ',a,b\nx,"1,000",0\n', "outcome 'x' and action 'a' is ambiguous"),
        ("csv", ";a;b\nx;1.000;0\n", "ambiguous"),
        ("csv", ";a;b\nx;0,5;0.5\n", "mixes decimal marks"),
        ("csv", "outcome,a,b\nx,0,5,1\n", "'x' has more cells"),
        ("csv", ",a,b\nx,0,1\ny,1\n", "outcome 'y' and action 'b' is empty"),
        ("csv", "outcome,a\nx,0,1\ny,1,0\n", "more cells"),
        ("csv", ",a,b\nx,0,n/a\n", "action 'b' is 'n/a'"),
        ("csv", ",a,b\nx,0,1.5 million\n", "outcome 'x' and action 'b' is '1.5 million'"),
        ("csv", ",a,a\nx,0,1\n", r"\['a'\] appear more than once"),
        ("csv", ",a,b,Total\nx,0,1,1\n", "summary"),
        ("csv", "outcome,action,cost\nx,a,1\nx,a,2\n", "action 'a' is given 2 times"),
        ("csv", "outcome,action,cost\nx,a,1\ny,b,2\n", "outcome 'x' and action 'b' is missing"),
        ("csv", "outcome,action,utility\nx,a,1\n", "pu.Utility"),
        ("csv", "Profit,a,b\nx,0,1\n", "pu.Utility"),
        ("csv", "Predicted vs actual,a,b\nx,0,1\n", "unclear"),
        ("csv", "outcome,a,b\nPredicted a,0,1\nPredicted b,1,0\n", "unclear"),
        ("csv", ",a,b\nx,0,.\n", "action 'b' is '.'"),
        ("csv", ",a,b\nx,0,1€50\n", "action 'b' is '1€50'"),
        ("csv", ",a,b\nx,$1,€1\n", "mixes the currencies"),
        ("csv", "outcome,notes\nx,fine\n", "no column of values"),
        ("toml", "lgd = 0.5\n[x]\na = 1\n", "'parameters'"),
        pytest.param("json", "[" * 100_000, "not valid json", id="deep"),
        ("csv", "pass,flag\n0,1\namount,0\n", "'pass', holds numbers"),
        ("csv", "ok,0,fee\nbad,amount,0\n", "first row"),
        ("csv", "id,outcome,a\n1,x,0\n2,y,1\n", "'id' looks like"),
        ("csv", "outcome,prior,a\nx,0.5,0\ny,0.5,1\n", "'prior' looks like"),
        ("csv", "true → predicted,a,b\na,0,1\nb,5,0\n", "unclear"),
        ("csv", "", "empty"),
        ("csv", ",a\né,1\n".encode("cp1252"), "UTF-8"),
        ("json", '{"x": {"a": 1, "a": 2}}', "twice"),
        ("json", '{"utility": {"x": {"a": 1}}}', "pu.Utility"),
        ("json", '{"x": {"a": true}}', "number or a formula"),
        ("json", "{", "not valid json"),
        ("xlsx", "text", "not valid xlsx"),
        ("yaml", "", "ends in"),
    ],
)
def test_what_cannot_be_read_with_certainty_is_refused(read, suffix, content, message):
    with pytest.raises(pu.UtilityError, match=message):
        read(content, suffix)


def test_costs_are_never_read_as_utilities(read):
    with pytest.raises(pu.FileError, match=r"pu\.Cost"):
        read("cost,a,b\nx,0,1\n", kind=pu.Utility)
    for long in False, True:
        with pytest.raises(pu.FileError, match=r"pu\.Cost"):
            pu.Utility.from_frame(COSTS.to_frame(long=long))
        with pytest.raises(pu.FileError, match=r"pu\.Cost"):
            read(COSTS.to_frame(long=long).write_csv(), kind=pu.Utility)


@pytest.mark.parametrize("name", ["costs", "fraudCostMatrix", "lossmatrix"])
@pytest.mark.parametrize(
    "suffix, content", [("csv", ",pass,flag\nok,0,1\nbad,9,0\n"), ("json", json.dumps(NESTED))]
)
def test_the_name_of_a_file_counts_as_its_title(read, name, suffix, content):
    with pytest.raises(pu.FileError, match=r"is named.*pu\.Cost"):
        read(content, suffix, pu.Utility, name)
    assert read(content, suffix, pu.Cost, name) == COSTS
    assert read(content, suffix, pu.Utility, "cost_benefit")["bad", "pass"] == 9
    assert read("utility,a\nx,1\n", "csv", pu.Utility, name)["x", "a"] == 1


GOOD_BAD = pu.Cost.from_matrix([[0, 1], [5, 0]], ["good", "bad"])


@pytest.mark.parametrize(
    "content",
    [
        ",Actual good,Actual bad\nPredicted good,0,5\nPredicted bad,1,0\n",
        ",pred_good,pred_bad\ntrue_good,0,1\ntrue_bad,5,0\n",
        ",good (actual),bad (actual)\ngood,0,5\nbad,1,0\n",
        ",good,bad\nClassified as good,0,5\nClassified as bad,1,0\n",
        '"Actual: good","Actual: bad"\n"Predicted: good",0,5\n"Predicted: bad",1,0\n',
        "predicted →,good,bad\ngood,0,1\nbad,5,0\n",
        "predicted → / actual ↓,good,bad\ngood,0,1\nbad,5,0\n",
        "→ actual ↓ predicted,good,bad\ngood,0,5\nbad,1,0\n",
        "actual (columns) predicted (rows),good,bad\ngood,0,5\nbad,1,0\n",
        "actual ->,good,bad\ngood,0,5\nbad,1,0\n",
        "y_hat,good,bad\ngood,0,5\nbad,1,0\n",
        "response,good,bad\ngood,0,5\nbad,1,0\n",
        "forecast,good,bad\ngood,0,5\nbad,1,0\n",
        "assigned class,good,bad\ngood,0,5\nbad,1,0\n",
    ],
)
def test_labels_and_corners_that_name_their_side(read, content):
    assert read(content) == GOOD_BAD


@pytest.mark.parametrize(
    "content, outcomes, actions",
    [
        (",Actual 0,Actual 1\n0,0,5\n1,1,0\n", (0, 1), (0, 1)),
        (",class A,class B\n0,0,5\n1,1,0\n", (0, 1), ("class A", "class B")),
        (",true,false\n0,0,5\n1,1,0\n", (0, 1), (True, False)),
        ("outcome,response,ignore\nx,0,5\ny,1,0\n", ("x", "y"), ("response", "ignore")),
        (",a\ntrue alarm,0\ntrue fault,1\n", ("true alarm", "true fault"), ("a",)),
        ("grade,keep,drop\n1,0,5\n2,1,0\n", (1, 2), ("keep", "drop")),
        ("guests,10,20\n10,0,5\n20,1,0\n", (10, 20), (10, 20)),
        ("outcome,pass,comment\nx,0,2 * fee\ny,1,fee\n", ("x", "y"), ("pass", "comment")),
        ("outcome,pass,comment\nx,0,3 days late\ny,1,\n", ("x", "y"), ("pass",)),
    ],
)
def test_labels_that_only_look_like_something_else(read, content, outcomes, actions):
    table = read(content)
    assert (table.outcomes, table.actions) == (outcomes, actions)


@pytest.mark.parametrize(
    "content, message, mended",
    [
        ("0,1,2\n5,0,1\n9,3,0\n", "no labels", "outcome,a,b,c\nx,0,1,2\ny,5,0,1\nz,9,3,0\n"),
        ("a,b,c\n0,1,2\n5,0,1\n9,3,0\n", "'a', holds", ",a,b,c\nx,0,1,2\ny,5,0,1\nz,9,3,0\n"),
        ("x,0,1,2\ny,5,0,1\nz,9,3,0\n", "first row", ",a,b,c\nx,0,1,2\ny,5,0,1\nz,9,3,0\n"),
        (
            ",a,b,total\nx,0,1,2\ny,5,0,1\nz,9,3,0\n",
            "summary",
            "outcome (cost),a,b,total\nx,0,1,2\ny,5,0,1\nz,9,3,0\n",
        ),
    ],
)
def test_values_are_never_taken_for_labels(read, content, message, mended):
    with pytest.raises(pu.FileError, match=message):
        read(content)
    rows = [row[1:] for row in read(mended).to_frame().rows()]
    assert rows == [(0, 1, 2), (5, 0, 1), (9, 3, 0)]


@pytest.mark.parametrize(
    "actions", [["outcome", "b"], ["action", "cost"], ["total", "notes"], ["Actual a", "Actual b"]]
)
@pytest.mark.parametrize("long", [False, True])
def test_a_frame_keeps_labels_that_are_also_headers(actions, long):
    table = pu.Cost.from_matrix([[0, 1], [2, 0]], ["Predicted a", "Predicted b"], actions)
    assert pu.Cost.from_frame(table.to_frame(long=long)) == table


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\r\n").replace(",", " , "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: f"Our table\n{text}\n , , \n# later\n",
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n07,", '\n"07",'),
    ],
)
def test_a_file_of_many_rows_reads_as_a_short_one_does(read, long, change):
    table = pu.Cost.from_function(
        lambda o, a: int(o) + a / 8, [f"{k:02}" for k in range(70)], [1, 2]
    )
    for wanted in table, table.with_cell("69", 2, "2 * x"):
        assert read(change(wanted.to_frame(long=long).write_csv())) == wanted


def test_a_table_in_a_bucket(bucket):
    url = f"{bucket.url}/tables/costs.csv"
    storage.write_bytes(url, b",pass,flag\nok,0,1\nbad,9,0\n", bucket.options)
    assert pu.Cost.read(url, storage_options=bucket.options) == COSTS
    with pytest.raises(pu.FileError, match=r"is named 'costs\.csv'"):
        pu.Utility.read(url, storage_options=bucket.options)


def test_a_field_may_be_long(read):
    limit = csv.field_size_limit()
    assert read(f"outcome,pass,flag,notes\nok,0,1,{'x ' * 100_000}\nbad,9,0,\n") == COSTS
    assert csv.field_size_limit() == limit


def test_numbers_in_a_workbook_are_not_read_as_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in [[None, 0.125, 0.5], [0.125, 1.125, "0,5"], [0.25, 1e-20, "1.000"]]:
        book.active.append(row)
    book.save(path)
    table = pu.Cost.read(path)
    assert table.actions == ("0.125", "0.5")
    assert table.to_frame().rows() == [("0.125", 1.125, 0.5), ("0.25", 1e-20, 1000)]
    with pytest.raises(pu.FileError, match="no sheet 'x'"):
        pu.Cost.read(path, sheet="x")


def test_numeric_labels_and_formulas_bind(read):
    table = read(",0,1\n0,0,5\n1,0.9 * amount,0\n")
    assert table.outcomes == table.actions == (0, 1)
    assert one(pu.decide(["p_0", "p_1"], table), p_0=0.9, p_1=0.1, amount=100) == 1


@pytest.mark.parametrize("side, place", [("column", "D"), ("row", 4)])
def test_hidden_cells_are_neither_read_nor_passed_over(tmp_path, side, place):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in [
        ["outcome", "pass", "flag", "old"],
        ["ok", 0, 1, 2],
        ["bad", 9, 0, 2],
        ["x", 1, 1, 1],
    ]:
        book.active.append(row)
    for hidden in False, True:
        getattr(book.active, f"{side}_dimensions")[place].hidden = hidden
        book.save(path)
        if hidden:
            with pytest.raises(pu.FileError, match=r"(D1|A4) of the sheet 'Sheet' is in a hidden"):
                pu.Cost.read(path)
        else:
            assert pu.Cost.read(path)["x", "old"] == 1


def workbook_with_formula(path, stored, is_computed, kind="n"):
    """A workbook with =3*3 in B3, and the value that a program has stored for it."""
    book = openpyxl.Workbook()
    for row in [["outcome", "pass", "flag"], ["ok", 0, 1], ["bad", 9, 0]]:
        book.active.append(row)
    book.active["B3" if kind == "n" else "B4"] = "=3*3"
    book.calculation.fullCalcOnLoad = None if is_computed else True
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    cell = f' t="{kind}"><f>3*3</f><v>{stored}</v></c>'.encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, re.sub(rb"><f>.*?</c>", cell, part))
    return path


@pytest.mark.parametrize("stored", ["", 0], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_that_was_never_computed_is_refused(tmp_path, stored):
    with pytest.raises(pu.FileError, match=r"B3 of the sheet 'Sheet' .* never been computed"):
        pu.Cost.read(workbook_with_formula(tmp_path / "a.xlsx", stored, False))


def test_a_formula_counts_by_its_computed_value(tmp_path):
    path = tmp_path / "a.xlsx"
    assert pu.Cost.read(workbook_with_formula(path, 9, False)) == COSTS
    assert pu.Cost.read(workbook_with_formula(path, "", True, "str")) == COSTS
    assert pu.Cost.read(workbook_with_formula(path, 0, True))["bad", "pass"] == 0


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    for row in [
        ["Review table"],
        [],
        [None, None, "pass", "flag"],
        [None, "ok", 0, 1.125],
        [None, "bad", "0,5", 0],
    ]:
        book.active.append(row)
    book.active["D4"], book.active["C5"] = 1, 9
    book.create_sheet("Notes").append(["Agreed in March"])
    book.save(path)
    assert pu.Cost.read(path) == COSTS
    other = book.create_sheet("Other")
    for row in [[None, 0, 1], [0, 1.125, "2 * x"], [1, 1, 0]]:
        other.append(row)
    book.save(path)
    with pytest.raises(pu.FileError, match="sheet="):
        pu.Cost.read(path)
    assert pu.Cost.read(path, sheet="Other") == pu.Cost.from_matrix([[1.125, "2 * x"], [1, 0]])


labels = st.lists(
    st.text("abcXYZ,;\"'*<é ", min_size=1, max_size=5).map(lambda s: f"k{s}k"),
    min_size=2,
    max_size=4,
    unique=True,
)
cells = st.floats(-1e300, 1e300) | st.sampled_from([math.inf, "2.5 * x", "greatest(x, 1)"])


@given(labels, labels | st.just([3, 0, 7]), st.data(), st.booleans(), st.sampled_from(",\t"))
def test_a_table_survives_frames_and_files(
    tmp_path_factory, outcomes, actions, data, long, separator
):
    table = pu.Cost.from_function(lambda *_: data.draw(cells), outcomes, actions)
    assert pu.Cost.from_frame(table.to_frame(long=long).lazy()) == table
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    table.to_frame(long=long).write_csv(path, separator=separator)
    assert pu.Cost.read(path) == table


def test_a_separator_inside_every_label_is_not_taken_for_the_real_one(tmp_path):
    table = pu.Cost.from_matrix([[0, 1], [2, 0]], ["a;b", "c;d"], ["e;f", "g"])
    table.to_frame().write_csv(tmp_path / "table.csv")
    assert pu.Cost.read(tmp_path / "table.csv") == table


def test_a_frame_without_labels_is_not_guessed_at():
    with pytest.raises(pu.FileError, match="from_matrix"):
        pu.Cost.from_frame(pl.DataFrame({"a": [0.0, 9.0], "b": [1.0, 0.0]}))
    with pytest.raises(pu.FileError, match="from_matrix"):
        pu.Cost.from_frame(pl.DataFrame({"pass": [0, 9], "flag": [1, 0]}))


def test_a_column_of_notes_is_no_action(read):
    assert read("outcome,pass,flag,Notes\nok,0,1,checked\nbad,9,0,\n") == COSTS
    assert read("outcome,pass,note\nok,0,1\nbad,9,0\n").actions == ("pass", "note")


def test_a_label_may_start_as_a_comment_does(read):
    assert read("outcome,x,y\nb,9,0\n# a,0,1\n# later\nc,3,3\n").outcomes == ("b", "# a", "c")


def test_long_labels_differ_in_case_only_where_that_gives_every_pair(read):
    header = "outcome,action,cost\n"
    assert read(header + "ok,pass,0\nOK,flag,1\nbad,Pass,9\nbad,flag,0\n") == COSTS
    assert read(header + "a,x,0\nA,x,1\n").outcomes == ("a", "A")


def test_accents_bind_however_they_are_composed(read):
    table = read("outcome,pass,flag\nok,0,1\nrate\u0301,9,0\n")
    assert one(pu.decide(pl.all(), table), p_raté=0.2) == "flag"


@pytest.mark.parametrize("key", ["actions", "predicted", "predicted_class", "costs_by_action"])
def test_a_table_under_a_key_that_says_actions_is_refused(read, key):
    cells = {"a": {"a": 0, "b": 9}, "b": {"a": 1, "b": 0}}
    with pytest.raises(pu.FileError, match="could be actions"):
        read(json.dumps({key: cells}), "json")
    for title in "outcomes", "decision_costs", "decision_matrix":
        assert read(json.dumps({title: cells}), "json")["a", "b"] == 9


@pytest.mark.parametrize("indent", [None, 2])
def test_pandas_nests_by_columns_so_its_json_must_say_which_side_is_first(read, indent):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[0, 1], [9, 0]], index=["ok", "bad"], columns=["ok", "bad"])
    for orient, first in ("columns", "actions"), ("index", "outcomes"):
        written = frame.to_json(orient=orient, indent=indent)
        with pytest.raises(pu.FileError, match='"rows": "outcomes" or "rows": "actions"'):
            read(written, "json")
        assert read(f'{{"rows": "{first}",{written[1:]}', "json")["bad", "ok"] == 9


@pytest.mark.parametrize("name", ["is_fraud", "index", "predicted"])
@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [1.0, 2.0], ["ok", "bad"]])
def test_labels_after_row_numbers_are_no_action(read, name, labels):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({name: labels, "pass": [0, 9], "flag": [5, 0]})
    with pytest.raises(pu.FileError, match="row numbers before the labels"):
        read(frame.to_json(orient="index"), "json")
    if (name, labels[0]) != ("predicted", "ok"):
        with pytest.raises(pu.FileError, match="row numbers before the labels"):
            read(frame.to_csv())
    assert read(frame.to_csv(index_label="outcome")).actions == (name, "pass", "flag")


@pytest.mark.parametrize("header", [",0,1,2", ",pred_0,pred_1,pred_2", ",target,skip"])
def test_values_that_count_up_are_not_taken_for_labels(read, header):
    size = header.count(",")
    rows = [",".join(map(str, [i, *(abs(i - j) for j in range(size))])) for i in range(size)]
    table = read("\n".join([header, *rows]))
    assert len(table.actions) == size
    assert table[1, table.actions[0]] == 1


@pytest.mark.parametrize("how", ["sum", "mean"])
@pytest.mark.parametrize("name", ["All", "Gesamt"])
def test_the_margins_of_a_pivot_table_are_no_action(read, how, name):
    pd = pytest.importorskip("pandas")
    long = pd.DataFrame({"outcome": list("aabb"), "action": list("xyxy"), "cost": [0, 1, 9, 2]})
    pivot = partial(long.pivot_table, "cost", "outcome", "action", how, margins_name=name)
    with pytest.raises(pu.FileError, match=f"'{name}' looks like a summary"):
        read(pivot(margins=True).to_csv())
    assert read(pivot().to_csv())["b", "x"] == 9
    assert (
        read(f"outcome,none,some,{name}\nnone,0,1,2\nsome,3,0,1\n{name},7,3,0").actions[-1] == name
    )


@pytest.mark.parametrize("name", ["weight", "Counts", "class_weight", "priors", "Average", "diff"])
def test_a_column_about_the_outcomes_is_no_action(read, name):
    with pytest.raises(pu.FileError, match="looks like a summary or a remark"):
        read(f"outcome,pass,flag,{name}\nok,0,1,0.1\nbad,9,0,0.2")
    assert name in read(f"outcome (cost),pass,flag,{name}\nok,0,1,0.1\nbad,9,0,0.2").actions


@pytest.mark.parametrize("flag", ["2", "2,5"])
def test_a_formula_has_no_number_that_could_hold_thousands(read, flag):
    def cell(formula, flag=flag):
        return read(f"outcome;pass;flag\nok;0;{flag}\nbad;{formula};0").at(x=2000)["bad", "pass"]

    with pytest.raises(pu.FileError, match=r"'1\.500' could have"):
        cell("LEAST(x, 1.500)")
    assert cell("LEAST(x, 1500)") == 1500
    assert cell("0.125 * x") == 250
    assert cell("1.500 * x", flag="2.5") == 3000


@pytest.mark.parametrize("said", ['"rows": "predicted"', '"columns": "actual"'])
def test_a_document_may_say_that_its_rows_are_actions(tmp_path, said):
    path = tmp_path / "table.json"
    path.write_text(f'{{{said}, "costs": {{"a": {{"a": 0, "b": 9}}, "b": {{"a": 1, "b": 0}}}}}}')
    assert pu.Cost.read(path).to_frame().rows() == [("a", 0, 1), ("b", 9, 0)]


def test_a_decimal_label_in_toml_needs_quotes(tmp_path):
    text, path = "[0.5]\na = 1\nb = 0\n[0.7]\na = 0\nb = 1\n", tmp_path / "table.toml"
    path.write_text(text)
    with pytest.raises(pu.FileError, match="in quotes"):
        pu.Cost.read(path)
    path.write_text(text.replace("[", '["').replace("]", '"]'))
    assert list(map(float, pu.Cost.read(path).outcomes)) == [0.5, 0.7]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_comma_before_an_exponent_is_a_decimal_mark(read, separator):
    table = "outcome;pass;flag\nok;0;1,000E+00\nbad;9,000E+00;0\n"
    assert read(table.replace(";", separator)) == COSTS


def test_a_point_between_tabs_may_mark_thousands(read):
    with pytest.raises(pu.UtilityError, match="ambiguous"):
        read("outcome\tpass\tflag\nok\t0\t1\nbad\t9.000\t0\n")


def test_brackets_around_a_formula_may_be_a_minus(read):
    table = "outcome,pass,flag\nok,0,(4)\nbad,{},0\n"
    with pytest.raises(pu.UtilityError, match=r"Write -\(2 \* amount\)"):
        read(table.format("(2 * amount)"))
    for cell, value in ("-(2 * amount)", -10), ("2 * amount", 10), ("(amount) * (2)", 10):
        wanted = pu.Cost({"ok": {"pass": 0, "flag": -4}, "bad": {"pass": value, "flag": 0}})
        assert read(table.format(cell)).at(amount=5) == wanted
