import datetime
import math
import pickle
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.support import one, values

ROW = {
    "amount": 1000,
    "Unit Price": 1.5,
    "mcc": "0742",
    "other": "0742",
    "vip": True,
    "nothing": None,
    "day": datetime.date(2026, 3, 14),
    "start": datetime.datetime(2026, 3, 14, 9),
    "finish": datetime.datetime(2026, 3, 18, 12),
    "tags": ["new", "gift"],
    "card": {"fee": 3},
}


def table_of(formula, **options):
    return pu.Utility({"x": {"a": formula}}, **options)


def computed(formula, row=ROW):
    """The value in Polars, which the value for one row must equal."""
    table = table_of(formula)
    value = one(table["x", "a"], **row)
    alone = table.utilities.row_values[0](row)
    assert repr(alone) == repr(None if value is None else float(value))
    return value


@pytest.mark.parametrize(
    "formula, wanted",
    [
        ("amount * 2.9% + 0.30", 29.3),
        ("amount * 2.9 % + 0.30", 29.3),
        ("amount * 10% - 2", 98),
        ("LEAST(10%*amount, 5%)", 0.05),
        ("amount % 7", 6),
        ("amount%7", 6),
        ("-amount % 7", -6),
        ("amount % -7", 6),
        ("amount // 7 + DIV(-amount, 300)", 139),
        ("POWER(10, 12) * amount", 1e15),
        ("LOG(10, amount)", 3),
        ("LOG(amount, 10)", 3),
        ("LEAST(nothing, 500)", None),
        ("GREATEST(1, 2, nothing)", None),
        ("LEAST(COALESCE(nothing, 700), 500)", 500),
        ("least(amount*2,500)", 500),
        ("GREATEST(amount-2000,0)", 0),
        ("CASE WHEN mcc = '0742' THEN 100 ELSE 1 END", 100),
        ("CASE mcc WHEN '1' THEN 5 WHEN '0742' THEN '-inf' END", -math.inf),
        ("CASE WHEN amount < 5 THEN 1 END", None),
        ("CASE WHEN vip THEN '-inf' ELSE amount END", -math.inf),
        ("COALESCE(nothing, '7') + (COALESCE(nothing, mcc, 'x') = '0742')", 8),
        ("IF(vip, 1,500)", 1),
        ("(amount IN (100,1000)) + (mcc NOT IN ('1', '2')) + (mcc = other)", 3),
        ("(amount BETWEEN 1 AND 1000) * 5 + vip", 6),
        ("(nothing IS NULL) + (amount IS NOT NULL) + (vip IS NOT TRUE)", 2),
        ("(mcc LIKE '0_4%') + 2 * (mcc NOT LIKE '0.42')", 3),
        ("NULLIF(amount, 1000)", None),
        ("ROUND(amount / 3,2) + ROUND(amount / 400)", 335.33),
        ("FLOOR(amount / 49 * 49 / 1000) + FLOOR((amount - 951) / 49)", 2),
        ("1/2 * amount + .5", 500.5),
        ('=2 * "Unit Price" + `Unit Price`', 4.5),
        ("amount / 0", math.inf),
        ("amount / -(amount - 1000)", math.inf),
        ("LN(amount - 1000)", -math.inf),
        ("CAST(amount AS DOUBLE) + mcc::float", 1742),
        # The rest of Polars SQL.
        ("CAST(amount / 3 AS INT) * 1000000000", 333e9),
        ("CASE WHEN LEFT(mcc, 2) = '07' AND STARTS_WITH(UPPER(mcc), '0') THEN 2 END", 2),
        ("LENGTH(mcc || 'x') + POSITION('7' IN mcc) + LENGTH(SUBSTRING(mcc FROM 2 FOR 2))", 9),
        ("COS(amount * 0%) * PI()", math.pi),
        ("EXTRACT(hour FROM start) + DATE_PART('month', day)", 12),
        ("(day > '2026-03-01') + (day < DATE '2026-04-01') + (start >= '2026-03-14 09:00:00')", 3),
        ("(day IN ('2026-03-14', '2026-03-15')) * 1", 1),
        ("CASE WHEN finish - start > INTERVAL '4 days' THEN 7 END", 7),
        ("ARRAY_LENGTH(tags) + ARRAY_CONTAINS(tags, 'gift') + (tags[1] = 'new')", 4),
        ("card.fee * 2 + (card -> 'fee')", 9),
        (r"(mcc ~ '^\d+$') + (mcc !~* 'x') + (mcc ^@ '07') + (vip XOR FALSE)", 4),
        ("LENGTH(TRIM(LEADING '0' FROM NORMALIZE(mcc, NFC))) + amount::int8", 1003),
        ("ARRAY_CONTAINS(['0742', '1'], mcc) + (nothing <=> amount)", 1),
        ("(nothing IS DISTINCT FROM amount) + (mcc ILIKE '07%')", 2),
    ],
)
def test_values(formula, wanted):
    wanted = wanted and pytest.approx(wanted, rel=1e-15)
    assert computed(formula) == wanted
    respelled = table_of(f"({formula.removeprefix('=')}) + z").at(z=0).to_data()["cells"]["x"]["a"]
    assert computed(respelled) == wanted


@pytest.mark.parametrize("formula", ["LN(-amount)", "LEAST(SQRT(-amount), 5)", "amount % 0"])
def test_what_has_no_value_is_an_invalid_row(formula):
    assert math.isnan(computed(formula))
    with pytest.raises(pu.InvalidDataError):
        one(pu.decide("p_1", pu.Cost.from_matrix([[0, 1], [formula, 0]])), p_1=0.5, amount=1)


@pytest.mark.parametrize(
    "formula, wanted",
    [
        ("IF(a > 5, 9, 1)", math.nan),
        ("(a > 5) * 2", math.nan),
        ("IF(b = 1, 3, IF(a > 5, 9, 1))", 3),
        ("COALESCE(NULLIF(a, 'nan'::float), 4)", 4),
        *[(f"IF({c}, 9, 1)", math.nan) for c in ("a IS NULL", "a IS NOT NULL", "a", "a IS TRUE")],
        *[(f"IF({c}, 9, 1)", math.nan) for c in ("a = b", "COS(a) > 0", "a::float > 0")],
        ("IF(COALESCE(a, b) IS NULL, 9, 1)", math.nan),
        ("IF(NULLIF(b, 0) > a, 9, 1)", math.nan),
        ("IF(IF(a > 5, 1, 0) > 0, 9, 1)", math.nan),
        ("IF(b = 'nan'::float OR a > 5, 9, 1)", math.nan),
        ("CASE WHEN a > 5 THEN 1 WHEN a = 'nan'::float THEN 2 END", math.nan),
        *[(formula, math.nan) for formula in ("COALESCE(a, 4)", "IFNULL(a, 4)", "NULLIF(b, a)")],
        ("LENGTH(IF(a > 5, 'x', 'yy'))", math.nan),
        ("CAST(IF(a > 5, b, b) AS DOUBLE)", math.nan),
        ("a IS DISTINCT FROM b", math.nan),
        ("COALESCE(b, a) + ABS(COS(COALESCE(b, a)) * 0)", 1),
        ("IF(NULLIF(a, 'nan'::float) IS NULL, 9, 1)", 9),
        ("CASE WHEN a IS NULL THEN 1 WHEN a = 'nan'::float THEN 2 END", 2),
        ("IF(iso IS NULL, 9, 1)", 1),
        ("IF(typed >= '2024-06-01', 100, 1)", math.nan),
        ("IF(iso >= '2024-06-01', 100, 1)", 100),
    ],
)
def test_a_condition_does_not_pass_over_an_unusable_value(formula, wanted):
    row = {"a": math.nan, "b": 1, "typed": "12/01/2024", "iso": "2024-12-01"}
    assert computed(formula, row) == pytest.approx(wanted, nan_ok=True)


@pytest.mark.parametrize("limit", [0.3, 0.7, 0.8, 12.1])
@pytest.mark.parametrize(
    "condition, wanted",
    [
        ("x <= {}", [1, 1, 0]),
        ("{} > x", [1, 0, 0]),
        ("x = {}", [0, 1, 0]),
        ("x IN (5, {})", [0, 1, 0]),
        ("x BETWEEN {} AND 99", [0, 1, 1]),
        ("COALESCE(x, 0) > {}", [0, 0, 1]),
        ("ABS(-x) > {}", [0, 0, 1]),
        ("-x >= -{}", [1, 1, 0]),
        ("LEAST(IF(x > 0, x, 0), 99) = {}", [0, 1, 0]),
    ],
)
def test_a_float32_equals_the_number_that_it_shows(condition, wanted, limit):
    formula = f"IF({condition.format(limit)}, 1, 0)"
    for kind in np.float32, np.float64:
        near = [np.nextafter(kind(limit), kind(toward)) for toward in (0, limit, 99)]
        assert values(pl.DataFrame({"x": np.array(near)}), table_of(formula)["x", "a"]) == wanted
        assert [computed(formula, {"x": float(x)}) for x in near] == wanted
    assert computed("IF(x = 16777217, 1, 0)", {"x": 16777216}) == 0


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Decimal(38, 0)])
@pytest.mark.parametrize(
    "condition, wanted",
    [
        ("a = b", [0, 1, 0, 0]),
        ("a > b", [0, 0, 1, 0]),
        ("a = {0}", [0, 1, 0, 0]),
        ("a > -{0}", [1, 1, 1, 1]),
        ("a IN (7, {0})", [0, 1, 0, 1]),
        ("a BETWEEN 8 AND {0}", [1, 1, 0, 0]),
        ("CASE a WHEN {0} THEN TRUE ELSE FALSE END", [0, 1, 0, 0]),
        ("a / {0} > 0.5", [1, 1, 1, 0]),
    ],
)
def test_long_ids_are_compared_digit_for_digit(dtype, condition, wanted):
    long = 1234567890123456789
    frame = pl.DataFrame({"a": [long - 1, long, long + 1, 7], "b": long}).cast(dtype)
    table = table_of(f"IF({condition.format(long)}, 1, 0)")
    assert values(frame, table["x", "a"]) == wanted
    assert list(map(table.utilities.row_values[0], frame.to_dicts())) == wanted
    spelled = table.utilities.formulas[0]
    assert values(frame, table_of(str(spelled.of(spelled.root)))["x", "a"]) == wanted


def test_a_long_id_is_never_rounded_to_its_neighbour():
    long = 2**53 + 1
    assert computed("IF(id % 100 < 95, 1, 0)", {"id": long - 2}) == 1
    assert math.isnan(computed("IF(id % 100 < 95, 1, 0)", {"id": long}))
    with pytest.raises(pu.SpecificationError, match="Write that id in the formula"):
        table_of("id = vip", parameters={"vip": long})
    assert [computed(f"id = {long}", {"id": x}) for x in (long - 1, long)] == [0, 1]


def test_a_row_may_hold_an_array_without_dimensions():
    assert table_of("2 * x").utilities.row_values[0]({"x": np.array(3)}) == 6
    assert table_of("2 * x").utilities.row_values[0]({"x": np.ma.masked}) is None


def test_division_by_a_number_is_exact_in_every_row():
    frame = pl.DataFrame({"x": np.arange(1000.0) * 49})
    assert values(frame, table_of("x / 49")["x", "a"]) == list(range(1000))


@pytest.mark.parametrize(
    "formula, message, mended, wanted",
    [
        ("LEAST(amount, 1,500)", "comma", "LEAST(amount, 1500)", 1000),
        ("LEAST(amount,1,500)", "comma", "LEAST(amount, 1, 500)", 1),
        ("LEAST(amount, 0,5 * amount)", "comma", "LEAST(amount, 0.5 * amount)", 500),
        ("amount IN (1,000, 2,500)", "comma", "amount IN (1000, 2500)", 1),
        ("ROUND(amount / 1,000)", "comma", "ROUND(amount / 1000)", 1),
        ("0,5 * amount", "with a point", "0.5 * amount", 500),
        ("Unit Price * 2", "double quotes", '"Unit Price" * 2', 3),
        ("1.5 million", "neither", "1.5e6 + 0 * amount", 1.5e6),
        ("10% amount", "percentage", "10% * amount", 100),
        ("60%(amount - 200)", "percentage", "60% * (amount - 200)", 480),
        ("60 % LEAST(amount, 500)", "percentage", "60% * LEAST(amount, 500)", 300),
        ("2500%amount", "remainder", "MOD(2500, amount)", 500),
        ("50 * amount % - 3", "percentage", "50 * amount / 100 - 3", 497),
        ("amount * 10 % -7", "remainder", "MOD(amount * 10, -7)", 4),
        ("amount% + 1", "percentage", "amount / 100 + 1", 11),
        ("amount - 10%", "of what", "amount * (1 - 10%)", 900),
        ("2 * amount + 5% - 1", "of what", "2 * amount + 0.05 - 1", 1999.05),
        ("amount --1", "comment", "amount - (-1)", 1001),
        ("LOG(amount)", "base", "LOG10(amount)", 3),
        ("LOG(amount, amount)", "base", "LN(amount) / LN(amount)", 1),
        ("amount ^ 2", "POWER", "POWER(amount, 2)", 1e6),
        ("MIN(amount, 5)", "LEAST", "LEAST(amount, 5)", 5),
        ("amount + 'x'", "'x' where a number", "amount + '1'", 1001),
        ("IF(0 < amount < 500, 1, 9)", "chains", "IF(amount BETWEEN 0 AND 500, 1, 9)", 9),
        ("IF(amount = 1 OR 2, 9, 1)", "IN", "IF(amount IN (1, 2), 9, 1)", 1),
        ("IF(nothing = NULL, 9, 1)", "IS NULL", "IF(nothing IS NULL, 9, 1)", 9),
        ("amount NOT IN (1, NULL)", "IS NULL", "amount <> 1 AND amount IS NOT NULL", 1),
        ("nothing IN (NULL)", "IS NULL", "nothing IS NULL", 1),
        ("amount BETWEEN 1 AND NULL", "IS NULL", "amount >= 1", 1),
        ("CASE nothing WHEN NULL THEN 9 END", "IS NULL", "IF(nothing IS NULL, 9, 1)", 9),
        ("amount*$5", "neither", "amount*5", 5000),
        ("SQRT(amount, 2)", "too many", "SQRT(amount / 10)", 10),
    ],
)
def test_a_formula_with_two_readings_is_refused_with_a_hint_that_works(
    formula, message, mended, wanted
):
    with pytest.raises(pu.SpecificationError, match=f"outcome 'x' and action 'a'.*{message}"):
        table_of(formula)
    assert computed(mended) == wanted


@pytest.mark.parametrize(
    "formula",
    [
        *["", "=", "amount fee", "5k", "2 * 3", "10-15", "amount +", "amount; 1", "(amount", "'a"],
        *["sum(amount)", "amount / max(amount)", "LAG(amount) OVER (ORDER BY day)", "COUNT(*)"],
        *["(SELECT 1) + amount", "__import__('os')", "NOPE(amount)", "LEAST(amount, 1,)", "1e"],
        *["amount\u00d72", "2 * amount\0"],
        pytest.param("(" * 5000 + "x" + ")" * 5000, id="deep"),
        pytest.param("+".join("x" * 200), id="long"),
        pytest.param("MOD(" * 30 + "x" + ", 7)" * 30, id="doubling"),
    ],
)
def test_what_is_no_formula_is_refused(formula):
    with pytest.raises(pu.SpecificationError, match="outcome 'x' and action 'a'"):
        table_of(formula)


@pytest.mark.parametrize(
    "name", ["limit", "values", "date", "interval", "order", "on", "if", "left", "größe", "inf"]
)
def test_words_that_statements_reserve_are_names(name):
    assert computed(f"{name} * 2 + LEAST({name}, 9) - {name}", {name: 4}) == 8


@pytest.mark.parametrize("name", ["*", "^a.*$", 'say "x"', "end", "a.b"])
def test_a_quoted_name_is_one_column(name):
    quoted = '"{}"'.format(name.replace('"', '""'))
    assert computed(f"2 * {quoted}", {name: 4, "ab": 1}) == 8
    assert computed(quoted, {name: 4, "ab": 1}) == 4


@pytest.mark.parametrize("value", [np.uint32(5), np.float32(5), Decimal(5), 5])
def test_any_numeric_type_is_widened_first(value):
    assert computed("-x / 2", {"x": value}) == -2.5


def test_text_may_be_an_enum_unless_its_order_matters():
    frame = pl.DataFrame({"tier": pl.Series(["low"], dtype=pl.Enum(["low", "high"]))})
    assert values(frame, table_of("tier IN ('low', 'unheard of')")["x", "a"]) == [1]
    with pytest.raises(pu.BindingError, match="with IN"):
        values(frame, table_of("tier < 'high'")["x", "a"])


@pytest.mark.parametrize(
    "formula, message",
    [
        ("2 * mcc", "'mcc' as a number.*String"),
        ("amount = '1000'", "'amount' as text.*Int64"),
        ("amount = mcc", "outcome 'x'"),
        ("LENGTH(MAX(tags))", "outcome 'x'"),
    ],
)
def test_a_column_of_the_wrong_type_is_named_on_both_paths(formula, message):
    with pytest.raises(pu.UtilityError, match=message):
        pl.DataFrame([ROW]).lazy().select(table_of(formula)["x", "a"]).collect_schema()
    with pytest.raises(pu.UtilityError, match=message):
        table_of(formula).utilities.row_values[0](ROW)


def test_a_row_that_lacks_a_column():
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="fee"):
        table_of("IF(vip, 1, fee)").utilities.row_values[0](ROW)


def test_the_table_knows_how_it_uses_its_columns():
    table = table_of("IF(mcc = '0742' AND vip OR LEFT(zip, 1) = '0' OR a = b, amount, 0)")
    assert table.column_kinds == {
        "mcc": "text",
        "vip": "flag",
        "zip": "text",
        "a": None,
        "b": None,
        "amount": "number",
    }


@pytest.mark.parametrize(
    "formula",
    [
        "LEAST(amount / 10, amount * amount) / (amount + 1) * 9",
        "IF(day > '2026-01-01' AND mcc IN ('0742'), LOG10(amount), 0)",
        "LENGTH(mcc) * k",
    ],
)
def test_formulas_work_in_groups_filters_and_scores(formula, select):
    table = pu.Cost.from_matrix([[0, 1], [formula, 0]], parameters={"k": 1})
    frame = pl.DataFrame([ROW | {"p_1": p, "y": 1} for p in (0.01, 0.9, 0.9)])
    decision = pu.decide("p_1", table)
    assert select(frame, decision.sum().over("mcc")).to_series().to_list() == [2] * 3
    assert frame.group_by("mcc").agg(decision).rows() == [("0742", [0, 1, 1])]
    assert frame.lazy().filter(decision == 1).collect().height == 2
    earned = select(frame.with_columns(decision), pu.realized("decision", table, actual="y"))
    assert earned.to_series().to_list() == [-table.utilities.row_values[0](ROW), 0, 0]


def test_nesting_does_not_multiply_the_work():
    formula = "x"
    for bound in range(20):
        formula = f"LEAST({formula} + 1, {100 - bound}) / y"
    assert computed(formula, {"x": 1, "y": 1}) == 21


def test_formulas_pickle_and_compare_by_meaning():
    table = table_of("least(amount*0.029,LENGTH(mcc))")
    assert table == table_of('LEAST( ("amount") * 2.9%, LENGTH(mcc))') != table_of("amount")
    assert table_of(pl.col("amount")) == table_of("amount")
    assert one(pickle.loads(pickle.dumps(table["x", "a"])), **ROW) == 4
    assert pickle.loads(pickle.dumps(table)) == table
