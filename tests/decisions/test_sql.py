"""The SQL of a policy, run on real databases, against `decide`."""

import datetime
import itertools
import math
import sqlite3

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from polars_utility.decisions.sql.writer import Writer
from tests.decisions.databases import DATABASES
from tests.support import COSTS, values
from tests.test_real_data import table_of

INF, NAN = math.inf, math.nan
ODD = [None, NAN, INF, -INF, -0.1, -5e-5, 0, 1e-320, 1e-30, 0.1, 0.3, 0.5, 0.7, 0.9, 1, 1.00005, 2]
LOGITS = [None, NAN, INF, -INF, -1e308, -800, -700, -40, -2.5, 0, 0.3, 36, 40, 800, 805, 1e308]
BANS = pu.Cost.from_matrix([[0, INF, 1], [INF, 0, 3]], ["ok", "bad"], ["pass", "flag", "hold"])
PER_ROW = pu.Cost(
    {"ok": {"pass": 0, "flag": "fee"}, "bad": {"pass": "rate * amount", "flag": 0}},
    parameters={"rate": 0.5, "fee": 5},
).with_action("hold", "LEAST(amount / 10, 4)")
THREE = pu.Cost.from_matrix([[0, 5, 5, 2], [5, 0, 1, 2], [6, 1, 0, INF]], list("abc"), list("abcd"))
SHIFT = {"source_priors": {"ok": 0.5, "bad": 0.5}, "target_priors": {"bad": 0.02}}


@pytest.fixture(scope="module", params=list(DATABASES))
def database(request):
    with DATABASES[request.param]() as run:
        run.dialect = request.param
        yield run


def grid(**columns):
    rows = list(itertools.product(*columns.values()))
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.Float64), orient="row")


def random_rows(names, count=300):
    rows = np.random.default_rng(0).dirichlet(np.full(len(names), 0.4), count)
    return pl.DataFrame(rows, list(names))


def decided(frame, policy):
    """What `decide` gives, with null where it would raise."""
    lenient = values(frame, policy.replace(strict=False).decide())
    if not policy.strict or policy.default is None:
        return lenient
    problems = values(frame, policy.diagnose())
    pairs = zip(lenient, problems, strict=True)
    return [label if problem is None or "null" in problem else None for label, problem in pairs]


def check(database, frame, *policies, schema=None):
    rows = database(frame, *(p.to_sql(database.dialect, schema=schema) for p in policies))
    for policy, found in zip(policies, zip(*rows, strict=True), strict=True):
        pairs = zip(frame.rows(), found, decided(frame, policy), strict=True)
        assert [(row, ours, wanted) for row, ours, wanted in pairs if ours != wanted] == [], policy
    return rows


def test_a_threshold_is_one_comparison():
    sql = pu.Policy("logit_bad", COSTS, logits=True, **SHIFT).to_sql()
    assert sql.count("WHEN") == 2
    assert "EXP" not in sql


def test_one_column(database):
    options = [{}, {"default": "none"}, {"default": "pass", "strict": False}, SHIFT]
    policies = [pu.Policy("p_bad", t, **o) for t in (COSTS, BANS, PER_ROW) for o in options]
    policies += [pu.Policy("p_bad", COSTS, abstain_below=0.7), pu.Policy("p_bad")]
    frame = grid(p_bad=ODD, amount=[None, NAN, INF, -INF, 0, 10, 90])
    check(database, frame, *policies)


def test_two_columns(database):
    names = ["p_bad", "p_ok"]
    policies = [pu.Policy(names, t, **o) for t in (COSTS, BANS) for o in ({"default": "x"}, SHIFT)]
    policies += [pu.Policy(names, abstain_below=0.7, abstain_as=None)]
    rows = check(database, grid(p_bad=ODD, p_ok=[*ODD, 0.89, 0.85]), *policies)
    assert {row[0] for row in rows} == {"pass", "flag", "x", None}


def test_extreme_logits(database):
    frame = grid(logit_a=LOGITS, logit_b=LOGITS, logit_c=[-INF, -750, 0, 803])
    names = frame.columns
    shift = {"source_priors": {"a": 0.2, "b": 0.3, "c": 0.5}, "target_priors": {"a": 0.9}}
    check(
        database,
        frame,
        pu.Policy(names, THREE, logits=True),
        pu.Policy(names, THREE, logits=True, temperature=3, abstain_below=0.9, **shift),
        pu.Policy(names, logits=True, default="x"),
    )
    tables = COSTS, BANS, PER_ROW, BANS.with_cell("ok", "hold", INF)
    policies = [pu.Policy("logit_bad", t, logits=True, **o) for t in tables for o in ({}, SHIFT)]
    check(database, grid(logit_bad=LOGITS, amount=[3, 100]), *policies)


def test_ties(database):
    frame = pl.DataFrame({"p_bad": [0.3, 0.5, 0.999, 0.1], "three": 3, "one": 1})
    frame = frame.with_columns(p_ok=1 - pl.col("p_bad"))
    policies = []
    for miss, alarm, row in (7, 3, 0), (1, 1, 1), (1, 999, 2), (7, "three", 0), ("one", 999, 2):
        for step, columns in itertools.product((1, -1), ("p_bad", ["p_ok", "p_bad"])):
            cells = [[0, alarm][::step], [miss, 0][::step]]
            table = pu.Cost.from_matrix(cells, ["ok", "bad"], ["first", "second"])
            policies.append((pu.Policy(columns, table), row))
    rows = check(database, frame, *(policy for policy, _ in policies))
    assert {rows[row][i] for i, (_, row) in enumerate(policies)} == {"first"}


def test_huge_cells_blur_nothing(database):
    deterred = pu.Cost.from_matrix(
        [[0, 1, 1e18, 1e18, 1e18], [9, 0, 0, 0, 0]], ["a", "b"], list("vwxyz")
    )
    shared = pu.Cost.from_matrix([[1e18, 1e18], [1, 0]], ["a", "b"], ["x", "y"])
    largest = pu.Utility.from_matrix([[1.7e308, -1.7e308], [-1e308, 1e308]], ["a", "b"], ["x", "y"])
    policies = [pu.Policy(["a", "b"], table) for table in (deterred, shared, largest)]
    check(database, random_rows("ab"), *policies)


def test_rounding_does_not_revive_a_forbidden_action(database):
    frame = pl.DataFrame({"a": [0.8], "b": [0.2], "c": [1 - 0.8 - 0.2]})
    table = THREE.charge({"d": -2})
    assert check(database, frame, pu.Policy(frame.columns, table)) == [("d",)]


def test_float32_at_the_level_of_abstention(database):
    policies = [
        pu.Policy(columns, COSTS, abstain_below=level)
        for columns in ("p_bad", ["p_ok", "p_bad"])
        for level in (0.7, 0.9)
    ]
    frame = pl.DataFrame({"p_ok": [0.7, 0.3, 0.6, 0.9], "p_bad": [0.3, 0.7, 0.4, 0.1]})
    assert check(database, frame.cast(pl.Float32), *policies)[0][:3:2] == ("flag", "flag")
    check(database, frame.cast(pl.Float32).cast(pl.Float64), *policies)


def test_priors_for_each_row(database):
    shares = [None, NAN, -0.1, 0, 0.05, 0.5, 1, 1.5]
    frame = random_rows("abc", 12).join(grid(old=shares, new=shares), how="cross")
    frame = frame.with_columns(rest=0.7 - pl.col("old").clip(0, 0.7))
    sources = {"a": 0.2, "b": 0.3, "c": 0.5}, {"c": "old", "b": 0.3, "a": "rest"}
    targets = {"c": "new"}, {"a": 0.1, "b": 0.4, "c": "new"}, {"b": 0.5}
    policies = [
        pu.Policy(list("cab"), THREE, source_priors=source, target_priors=target, default="x")
        for source in sources
        for target in targets
    ]
    check(database, frame, *policies)


def calibration(outcomes, logits, **parts):
    curve = {"inputs": [-6, -2, -0.5, 1, 5], "outputs": [-40, -1.5, -1.5, 0.7, 2]}
    priors = [1 / len(outcomes)] * len(outcomes)
    data = {"method": "auto", "columns": ["x"], "rows": 9, "digest": "", "curves": [curve]}
    data |= {"outcomes": outcomes, "logits": logits, "priors": priors}
    return pu.Calibration.from_data(data | parts)


@pytest.mark.parametrize("logits", [False, True])
def test_calibrations(database, logits):
    line = {"inputs": [-9, 9], "outputs": [-3, 8]}
    keys = {"shop": ["It's", "b", None], "day": [datetime.date(2026, 1, d) for d in (1, 1, 2)]}
    rows = random_rows("abc", 60)
    rows = rows.select(pl.all().log() * 2) if logits else rows
    odd = grid(a=LOGITS, b=[0, -INF], c=[1]) if logits else grid(a=ODD, b=[0, 0.5], c=[0])
    frame = pl.concat([rows, odd]).join(pl.DataFrame(keys), how="cross")
    frame = frame.with_columns(bad="a", ok="b" if logits else 1 - pl.col("a"), amount=30)
    groups = {"by": list(keys), "groups": [{"key": ["it's", "2026-01-01"], "curves": [line]}]}
    vector = {"scales": [1, 0.5, 2], "shifts": [0, 1, -1]}
    matrix = {"matrix": [[1, 0.2, 0], [0, 1, -0.3], [0.1, 0, 1]]}
    moved = {
        "by": ["shop"],
        "groups": [{"key": ["b"], "shifts": [2, 0, 0], "curves": [line] * 3, **matrix}],
    }
    binary = [calibration(["ok", "bad"], logits, **parts) for parts in ({}, groups)]
    binary += [calibration(["bad", "ok"], logits)]
    moved["matrix"] = np.eye(3).tolist()
    several = [calibration(list("abc"), logits, **vector, **parts) for parts in ({}, matrix, moved)]
    options = {"logits": logits, "abstain_below": 0.6}
    policies = [pu.Policy(list("cba"), THREE, calibration=c, **options) for c in several]
    policies += [
        pu.Policy(columns, PER_ROW, calibration=c, target_priors={"bad": 0.2}, **options)
        for c in binary
        for columns in ("bad", ["bad", "ok"])
    ]
    if logits:
        fitted = calibration(list("abc"), False, **vector)
        policies += [pu.Policy(list("abc"), THREE, calibration=fitted, temperature=2, **options)]
    check(database, frame, *policies, pu.Policy("bad", COSTS, calibration=binary[0], **options))


def test_lists_and_structs(database):
    lists = [[0.1, 0.2, 0.7], [0.9, 0.1, 0.0], [0.5, 0.5], None, [0.5, None, 0.5], [], [0.25] * 4]
    frame = pl.DataFrame({"p": lists})
    numbered = pu.Cost.ordinal([2, 1, 0])
    policies = [pu.Policy("p", THREE, outcomes=list("cab"), default="x"), pu.Policy("p", numbered)]
    check(database, frame, *policies, pu.Policy("p", COSTS, outcomes=["bad", "ok"]))
    if database.dialect != "postgres":
        frame = random_rows("cab").select(p=pl.when(pl.col("a") < 0.9).then(pl.struct(pl.all())))
        with pytest.raises(pu.BindingError, match="schema="):
            pu.Policy("p", THREE).to_sql()
        check(database, frame, pu.Policy("p", THREE), schema=frame.schema)


def test_probabilities_for_each_action(database):
    table = pu.Utility.from_matrix([[0, -1, -INF], [9, "8 * x", 20]], [0, 1], ["no", "ad", "gift"])
    frame = grid(no=[None, 0, 0.2, 0.6], ad=[0.1, 0.5, 2], gift=[0.5, 1], x=[1, 2])
    check(database, frame, pu.Policy({name: name for name in table.actions}, table, outcomes=1))


def test_names_and_labels_stay_text(database):
    labels = [
        "it's",
        'a"b',
        "\\'); DROP TABLE given; --",
        "${spark.app.name} %s {0}",
        "é\n/* 🙂",
        "",
    ]
    names = ["it's", 'say "x"', "a`b", "select", "_u0", "_u_1"]
    table = pu.Cost.zero_one(labels).charge({"": "IF(note = 'o''k\\', 1, -0.1) * \"_u1\""})
    frame = random_rows(names).with_columns(pl.Series("note", ["o'k\\", "x"] * 150), _u1=1)
    rows = check(database, frame, pu.Policy(names, table, outcomes=labels))
    assert {label for (label,) in rows} == set(labels)


def test_labels_keep_their_type(database):
    tables = [
        pu.Cost.from_matrix([[0, 1], [9, 0]], ["ok", "bad"], actions)
        for actions in ([-1, 2**40], [False, True], [0.1, 2.0], [0, "x"])
    ]
    (row,) = check(database, grid(p_bad=[0.01]), *(pu.Policy("p_bad", t) for t in tables))
    assert repr(row) == repr((-1, False, 0.1, "0"))


def test_a_wide_table(database):
    names = [f"p_{k}" for k in range(120)]
    dense = pu.Cost.from_matrix(np.random.default_rng(0).random((120, 5)), actions=range(5))
    policies = pu.Policy(names, abstain_below=0.06), pu.Policy(names, dense)
    check(database, random_rows(names, 50), *policies)


def test_many_steps_take_no_longer_to_plan_than_to_write(database):
    formula = "a"
    for step in range(30):
        formula = f"LEAST({formula} + b, {30 - step / 2}) - 0.5"
    policy = pu.Policy(list("abc"), THREE.with_action("e", formula), logits=True)
    check(database, random_rows("abc", 20), policy)


def test_real_models(database, table_case):
    priors = table_case["priors"] or {}
    columns = list(table_case["columns"]["scores"].values())
    logits = table_case.get("score_type", "probabilities") != "probabilities"
    table = table_of(table_case)
    options = {f"{side}_priors": shares for side, shares in priors.items()}
    sql = pu.Policy(columns, table, logits=logits, **options).to_sql(database.dialect)
    rows = database(table_case.read().select(*columns, *table.columns), sql)
    assert [label for (label,) in rows] == table_case.answers("decisions").to_list()


FORMULAS = [
    *["x + y", "x - -y", "x * 2.9%", "x / y", "x / 49", "1 / -x", "x % y", "x // 2", "POWER(x, y)"],
    *[f"{name}(x)" for name in ["ABS", "SIGN", "SQRT", "EXP", "LN", "LOG10", "LOG2", "FLOOR"]],
    *["CEIL(x)", "ROUND(x)", "ROUND(x, 1)", "TRUNC(x)", "LEAST(x, y, 3)", "GREATEST(x / y, 1)"],
    *["COALESCE(x, y, 1)", "NULLIF(x, y)", "(x > y) + (x <= y) * 2", "x BETWEEN 0 AND y"],
    *["x = y OR NOT x < 1 AND y IS NULL", "x IN (0, 49) OR x IN (y, 1)", "IF(x > 1, 1, 0.1) / y"],
    *["CASE code WHEN '07' THEN x WHEN 'é' THEN '-inf' END", "(code LIKE '0_') + (code < '1')"],
    "IF(vip, 1, 2) + (day > '2026-01-01') + CAST(x AS DOUBLE)",
]


def test_formulas(database):
    numbers = [None, NAN, INF, -INF, -800, -2.5, -1, -0.0, 0.5, 1, 2, 3.5, 49]
    others = {"code": ["07", "é", None], "vip": [True, None, False]}
    others["day"] = [datetime.date(2026, 1, 1), datetime.date(2026, 1, 2), None]
    frame = grid(x=[*numbers, 1e20], y=numbers[:4] + numbers[5:-1])
    frame = frame.join(pl.DataFrame(others), how="cross")
    tables = [pu.Utility({"o": {"a": formula}}) for formula in FORMULAS]
    writers = [Writer(database.dialect) for _ in tables]
    pairs = zip(writers, tables, strict=True)
    rows = database(frame, *(w.finished(t.utilities.formulas[0].sql(w, "")) for w, t in pairs))
    for formula, table, found in zip(FORMULAS, tables, zip(*rows, strict=True), strict=True):
        triples = zip(frame.rows(), found, values(frame, table["o", "a"]), strict=True)
        assert [t for t in triples if not same(t[1], t[2])] == [], formula


def test_columns_of_other_types_are_compared_as_in_polars(database):
    long = 2**60
    frame = pl.DataFrame({"p_bad": 0.5, "a": [long, long + 1], "b": long, "f": 0.3, "d": "0.30"})
    frame = frame.cast({"f": pl.Float32, "d": pl.Decimal(5, 2)})
    conditions = "a = b", f"a IN (3, {long + 1})", "f > d", "COALESCE(f, 0) > 0.3"
    policies = [
        pu.Policy("p_bad", COSTS.with_cell("bad", "pass", f"9 * ({c})")) for c in conditions
    ]
    rows = check(database, frame, *policies, schema=frame.schema)
    assert rows == [("flag", "pass", "flag", "pass"), ("pass", "flag", "flag", "pass")]


def test_nan_is_neither_null_nor_a_value_in_a_column_of_any_type(database):
    frame = pl.DataFrame({"p_bad": 0.5, "x": [NAN, None, 1], "code": ["NaN", None, "a"]})
    frame = frame.with_columns(
        narrow=pl.col("x").cast(pl.Float32),
        day=pl.when(pl.col("x").is_not_null()).then(datetime.date(2026, 1, 1)),
        tags=pl.Series([[1], None, [2]]),
    )
    tables = [COSTS.with_cell("bad", "pass", f"IF({c} IS NULL, 9, 0.1)") for c in frame.columns[1:]]
    policies = [pu.Policy("p_bad", table, strict=False) for table in tables]
    rows = check(database, frame, *policies)
    assert rows == [(None, "pass", None, "pass", "pass"), ("flag",) * 5, ("pass",) * 5]
    assert [tuple(p.decide_one(row) for p in policies) for row in frame.to_dicts()] == rows


def same(a, b):
    return repr(a) == repr(b) or (None not in (a, b) and math.isclose(a, b, rel_tol=1e-15))


def test_another_dialect_is_marked_as_untested():
    policy = pu.Policy(["ok", "bad"], PER_ROW, abstain_below=0.6)
    for dialect in "snowflake", "bigquery", "trino", "databricks", "sqlite":
        sql = policy.to_sql(dialect)
        assert sql.startswith(f"/* Translated for {dialect} by sqlglot, and not tested")
    frame = random_rows(["ok", "bad"]).with_columns(amount=pl.int_range(300))
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE given (ok, bad, amount)")
    connection.executemany("INSERT INTO given VALUES (?, ?, ?)", frame.rows())
    rows = connection.execute(f"SELECT {sql} FROM given").fetchall()
    connection.close()
    assert [label for (label,) in rows] == values(frame, policy.decide())


WIDE = [f"p_{k}" for k in range(257)]


@pytest.mark.parametrize(
    "policy, dialect, message",
    [
        (pu.Policy("p_bad", COSTS), "oracel", "not a dialect"),
        (pu.Policy("p_bad", COSTS.with_action("x", pl.col("a") * 2)), "duckdb", "as a formula"),
        (pu.Policy("p_bad", COSTS.with_action("x", "SIN(a)")), "duckdb", r"SIN\(a\).*in a column"),
        (pu.Policy("p_bad", COSTS.with_action("x\0", 0.5)), "duckdb", "NUL"),
        (pu.Policy("p_bad", COSTS.with_action("x", "a + A")), "duckdb", "'a' and 'A' are one"),
        (pu.Policy("${a}", COSTS, outcomes="bad"), "spark", "Rename"),
        (pu.Policy("score", COSTS, labels="label"), "duckdb", "column for each outcome"),
        (pu.Policy(WIDE), "duckdb", "at most 256 outcomes"),
        (pu.Policy(WIDE[:200], pu.Cost.ordinal(range(200))), "duckdb", "at most 10,000 cells"),
        (pu.Policy(WIDE[:40], logits=True), "snowflake", "limit for snowflake"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_sql_cannot_do_is_an_error(policy, dialect, message):
    with pytest.raises(pu.UtilityError, match=message):
        policy.to_sql(dialect)


def flagging(condition):
    cells = {"ok": {"pass": 0, "flag": 1}, "bad": {"pass": f"IF({condition}, 9, 0)", "flag": 0}}
    return pu.Policy("p_bad", pu.Cost(cells))


AROUND_MIDNIGHT = pl.DataFrame(
    {
        "p_bad": 0.5,
        "paid": [datetime.datetime(2026, 1, 30, 23), datetime.datetime(2026, 1, 31, 1)],
        "due": datetime.date(2026, 1, 31),
        "grade": pl.Series(["BBB", "BB"], dtype=pl.Enum(["BBB", "BB"])),
    }
).with_columns(pl.col("paid").dt.replace_time_zone("Asia/Tokyo"))


@pytest.mark.parametrize("limit", ["'2026-01-31'", "'2026-01-31 00:00:00'", "due"])
def test_a_time_zone_is_not_left_to_the_session(limit):
    policy, frame = flagging(f"paid >= {limit}"), AROUND_MIDNIGHT
    assert values(frame, policy.decide()) == ["pass", "flag"]
    assert [policy.decide_one(row) for row in frame.to_dicts()] == ["pass", "flag"]
    with pytest.raises(pu.BindingError, match="time zone of its session"):
        policy.to_sql(schema=frame.schema)

    local = frame.with_columns(pl.col("paid").dt.replace_time_zone(None))
    for rule, rows in (policy, local), (flagging("paid >= '2026-01-31 00:00:00+09:00'"), frame):
        with DATABASES["duckdb"]() as run:
            assert run(rows, rule.to_sql(schema=rows.schema)) == [("pass",), ("flag",)]


@pytest.mark.parametrize(
    "condition, message", [("grade <= 'BBB'", "Enum"), ("p_bad > '100'", "as text")]
)
def test_a_schema_refuses_the_types_that_decide_refuses(condition, message):
    with pytest.raises(pu.BindingError, match=message):
        flagging(condition).to_sql(schema=AROUND_MIDNIGHT.schema)


def test_a_schema_shows_a_column_that_would_be_read_in_place_of_another():
    schema = dict.fromkeys(["p_bad", "Amount", "amount"], pl.Float64)
    with pytest.raises(pu.BindingError, match="'Amount' and 'amount' are one"):
        flagging("amount > 5").to_sql(schema=schema)
