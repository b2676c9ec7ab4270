import polars as pl
import pytest
from scipy import stats

import polars_utility as pu
from tests.cli.support import refusal, run, write


@pytest.fixture(autouse=True)
def demand(folder):
    write("in.csv", "item;mu;sigma;m-lo-80;m;m-hi-80\n007;100;10,5;10;30;50\n008;NA;1;;;\n")


def predictions(options, source="in.csv"):
    run(f"predict {source} -o out.parquet {options}")
    return pl.read_parquet("out.parquet")["prediction"].to_list()


@pytest.mark.parametrize(
    "options, expected",
    [
        ("normal:mean=mu,sd=sigma --loss linear:under=3,over=1", stats.norm(100, 10.5).ppf(0.75)),
        ("normal:mean=mu,sd=sigma --loss pinball:90%", stats.norm(100, 10.5).ppf(0.9)),
        ("normal:mean=mu,sd=1 --loss linear --lower 0 --upper m", 30),
        ("normal:mean=mu,sd=1 --loss linear --step 12", 96),
        ("normal:mean=mu,sd=1 --loss linear --choices 50,110", 110),
        ("samples:m-lo-80,m,m-hi-80 --loss pinball:0.9", 50),
        ("quantiles:0.1=m-lo-80,0.9=m-hi-80 --loss pinball:0.7", 40),
        ("intervals:m --loss pinball:0.7", 40),
        ("intervals:name=m --loss pinball:0.7", 40),
    ],
)
def test_forecasts_and_losses(options, expected):
    assert predictions(f"--forecast {options}") == [pytest.approx(expected), None]


def test_a_stored_forecast_and_its_rejects():
    rows = pl.DataFrame({"mu": [5, 6, None], "sd": [1, -1, 1]})
    rows.select(demand=pu.forecast.normal(mean="mu", sd="sd")).write_parquet("in.parquet")
    options = "--forecast demand --loss linear"
    assert "--rejects" in refusal(f"predict in.parquet -o out.parquet {options}")
    assert predictions(f"{options} --rejects bad.parquet", "in.parquet") == [5, None]
    assert pl.read_parquet("bad.parquet").height == 1


def test_a_budget_in_groups():
    write("in.csv", "shop,mu,miss\na,5,9\na,5,2\nb,5,2\n")
    options = "--forecast normal:mean=mu,sd=0 --loss linear:under=miss --step 1"
    assert predictions(f"{options} --budget 14 --price 2 --over shop") == [5, 2, 5]
    write("in.csv", "shop,mu,miss,cash\na,5,9,3\nb,5,2,4\n")
    options += " --budget cash --price 1"
    assert "pass --over" in refusal(f"predict in.csv -o out.csv {options}")
    assert predictions(f"{options} --over shop") == [3, 4]


@pytest.mark.parametrize(
    "options, hint, fix, expected",
    [
        ("samples:mu,m", "--loss squared gives", "--loss squared", 65),
        ("normal:mean=mu,sd=1 --loss pinball:1", "--upper", "--upper 110", 110),
        ("mu --loss linear", "--forecast normal:", "--forecast normal:mean=mu,sd=1", 100),
        ("intervals:n --loss linear", "intervals:NAME with one of m", "--forecast intervals:m", 30),
        (
            "normal:mean=mu,sd=0 --step 1 --budget 7 --price 1 --loss outside:1",
            "Use --loss linear",
            "--loss linear",
            7,
        ),
    ],
)
def test_hints(options, hint, fix, expected):
    assert hint in refusal(f"predict in.csv -o out.csv --forecast {options}")
    words = f"--forecast {options} {fix}".split()
    mended = dict(zip(words[::2], words[1::2], strict=True))
    assert predictions(" ".join(map(" ".join, mended.items()))) == [expected, None]


@pytest.mark.parametrize(
    "options, message",
    [
        ("--forecast normal:mean=mu,sd=10%", "the number 0.1,"),
        ("--forecast normal:mean=mu,sd=1 --upper 120%", "the number 1.2,"),
        ("--forecast gauss:mean=mu", "--forecast knows"),
        ("--forecast normal:mean=mu", "Write --forecast normal:mean=...,sd=..."),
        ("--forecast normal:mean=average,sd=1", "needs ['average']"),
        ("--forecast normal:mean=mu,sd=1 --loss linear:3", "linear:under=...,over=..."),
        ("--forecast normal:mean=mu,sd=1 --loss pinball:9", "level from 0 to 1"),
    ],
)
def test_errors(options, message):
    assert message in refusal(f"predict in.csv -o out.csv {options}")


def test_under_a_budget_only_the_invalid_rows_are_rejects():
    write("in.csv", "g,m,price,cash\na,10,1,8\nb,40,2,30\nb,40,-2,30\nb,40,2,lots\n")
    options = "--forecast normal:mean=m,sd=2 --loss linear:under=3,over=0 --budget cash --over g"
    assert predictions(f"{options} --price price --step 2 --rejects bad.csv") == [8, 14]
    assert pl.read_csv("bad.csv")["price"].to_list() == [-2, 2]


def test_choices_with_thousands_separators_are_refused():
    options = "--forecast normal:mean=mu,sd=1 --loss linear --choices"
    assert "thousands" in refusal(f"predict in.csv -o out.parquet {options} 1,000,2,000")
    assert predictions(f"{options} 1000,2000") == [1000, None]
