"""Times that arrive as text, as they do from CSV and NDJSON."""

import datetime as dt
import operator

import duckdb
import polars as pl
import pytest

import polars_utility as pu

SPELLINGS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%F %T+00:00"]
TIMES = [dt.datetime(2026, 1, day, hour) for day in (9, 10, 11) for hour in (0, 1, 10, 13)]
SIGNS = {">=": operator.ge, ">": operator.gt, "=": operator.eq, "IN": operator.eq}


def policy_of(condition):
    cells = {"pass": f"IF({condition}, 100, 1)", "flag": 0}
    return pu.Policy("p_bad", pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": cells}))


@pytest.mark.parametrize("sign", SIGNS)
@pytest.mark.parametrize("limit", ["2026-01-10", "2026-01-10 10:00:00", "2026-01-10T10:00"])
def test_text_compares_as_the_time_that_it_spells(sign, limit):
    policy = policy_of(f"t {sign} ('{limit}')")
    rows = [{"p_bad": 0.2, "t": t.strftime(form)} for form in SPELLINGS for t in TIMES]
    holds = [SIGNS[sign](t, dt.datetime.fromisoformat(limit)) for t in TIMES] * len(SPELLINGS)
    right = ["flag" if x else "pass" for x in holds]
    assert pl.DataFrame(rows).select(policy.decide()).to_series().to_list() == right
    assert list(map(policy.decide_one, rows)) == right


@pytest.mark.parametrize("limit", ["2026-01-10 10:00:00", "2026-01-10T10:00:00"])
def test_sql_needs_to_know_that_they_are_times(limit):
    policy, scores = policy_of(f"'{limit}' <= t"), pl.DataFrame({"p_bad": 0.2, "t": TIMES})
    with pytest.raises(pu.BindingError, match="Pass schema="):
        policy.to_sql()
    with pytest.raises(pu.BindingError, match="Store it as a date or a timestamp"):
        policy.to_sql(schema=scores.cast({"t": pl.String}).schema)
    right = [("flag" if t >= dt.datetime(2026, 1, 10, 10) else "pass",) for t in TIMES]
    sql = policy.to_sql(schema=scores.schema)
    assert duckdb.connect().sql(f"SELECT {sql} FROM scores").fetchall() == right


@pytest.mark.parametrize("paid", ["paid", "COALESCE(paid, paid)", "IF(p_bad > 0, paid, paid)"])
def test_a_day_starts_on_the_times_own_clock(paid):
    times = pl.Series([dt.datetime(2026, 1, 30, 23), dt.datetime(2026, 1, 31, 1)])
    rows = pl.DataFrame({"p_bad": 0.2, "paid": times.dt.replace_time_zone("Asia/Tokyo")})
    rows, policy = rows.with_columns(due=dt.date(2026, 1, 31)), policy_of(f"{paid} >= due")
    assert rows.select(policy.decide()).to_series().to_list() == ["pass", "flag"]
    for schema, message in (None, "Pass schema="), (rows.schema, "time zone of its session"):
        with pytest.raises(pu.BindingError, match=message):
            policy.to_sql(schema=schema)
