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
def test_sql_takes_either_separator(limit):
    sql = policy_of(f"'{limit}' <= t").to_sql("duckdb")
    right = [("flag" if t >= dt.datetime(2026, 1, 10, 10) else "pass",) for t in TIMES]
    for times in TIMES, *([t.strftime(form) for t in TIMES] for form in SPELLINGS):
        connection = duckdb.connect()
        connection.register("scores", pl.DataFrame({"p_bad": 0.2, "t": times}))
        assert connection.sql(f"SELECT {sql} FROM scores").fetchall() == right
