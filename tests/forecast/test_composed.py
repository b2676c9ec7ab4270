"""Forecasts from forecasts, and forecasts as stored columns."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import polars_utility as pu
from polars_utility import forecast as f
from polars_utility import losses
from polars_utility.forecast.family import is_forecast
from tests.support import values

MEDIAN, HIGH = losses.linear(), losses.pinball(0.95)


def best(forecast, loss=None, **options):
    return pl.select(pu.predict(forecast, loss, **options)).item()


@pytest.mark.parametrize(
    "forecast, arithmetic, move, wanted",
    [
        (f.normal(mean=100, sd=20), lambda x: x - 15, {"shift": -15}, 117.9),
        (f.lognormal(mu=3, sigma=0.5), lambda x: x * 2, {"scale": 2}, 91.4),
        (f.poisson(mean=20), lambda x: x - pl.lit(15), {"shift": -15}, 13),
        (f.poisson(mean=20), lambda x: x + x, {"scale": 2}, 56),
        (f.normal(mean=100, sd=20), lambda x: x / 2, {"scale": 0.5}, 66.45),
    ],
)
def test_arithmetic_is_refused_and_affine_does_it_right(
    forecast, arithmetic, move, wanted, tmp_path
):
    pl.select(forecast).write_parquet(tmp_path / "f")
    frame = pl.read_parquet(tmp_path / "f")
    for altered in (
        arithmetic(forecast),
        arithmetic(pl.col("forecast")),
        f.clip(arithmetic(forecast)),
    ):
        with pytest.raises(pu.BindingError, match=r"Arithmetic.*\.affine"):
            frame.select(pu.predict(altered, HIGH))
    assert values(frame, pu.predict(f.affine("forecast", **move), HIGH)) == [
        pytest.approx(wanted, abs=0.05)
    ]


def test_columns_stored_by_the_first_release_open():
    frame = pl.read_parquet(Path(__file__).parent / "stored" / "format_1.parquet")
    medians = {
        "normal": 10,
        "lognormal": math.e,
        "student_t": 10,
        "gamma": 10 * math.log(2),
        "poisson": 10,
        "negative_binomial": stats.nbinom(2, 1 / 6).median(),
        "quantiles": 15,
        "samples": 2,
        "weighted": 9,
        "members": 10,
        "single": 10,
    }
    assert frame.columns == list(medians)
    for name, wanted in medians.items():
        assert is_forecast(frame.schema[name])
        assert values(frame, pu.predict(name, MEDIAN)) == [pytest.approx(wanted), None]
    assert values(frame, pu.predict(f.affine("normal", 1), MEDIAN)) == [11, None]
    old = frame.select(forecast=pl.col("normal").struct.with_fields(unaltered=True))
    both = pl.concat([old, pl.select(f.normal(mean=3, sd=1))])
    assert values(both, pu.predict("forecast", MEDIAN)) == [10, None, 3]
    assert not is_forecast(pl.Struct({"normal": pl.Float64, "fraud": pl.Float64}))


def test_each_row_picks_its_family_and_the_others_may_be_null(select, tmp_path):
    frame = pl.DataFrame(
        {
            "rate": [20, None, None, 20, math.nan, 20],
            "mean": [None, 100, None, None, 100, None],
            "slow": [True, False, True, None, False, True],
            "stock": [0, 10, 0, 0, 0, None],
        },
        strict=False,
    )
    parts = [f.poisson(mean="rate"), f.normal(mean="mean", sd=20)]
    net = f.affine(f.mixture(parts, ["slow", ~pl.col("slow")]), -pl.col("stock"))
    wanted = pytest.approx([28, 122.897, None, None, 132.897, None], abs=1e-3)
    assert select(frame, pu.predict(net, HIGH)).to_series().to_list() == wanted
    frame.select(net).write_parquet(tmp_path / "f")
    assert values(pl.read_parquet(tmp_path / "f"), pu.predict("forecast", HIGH)) == wanted
    assert select(frame.clear(), pu.predict(net, HIGH)).height == 0


@pytest.mark.parametrize(
    "forecast, bad, message",
    [
        (f.affine(f.normal(mean=0, sd=1), "x"), math.nan, "finite shift"),
        (f.affine(f.normal(mean=0, sd=1), scale="x"), math.inf, "finite shift"),
        (f.clip(f.normal(mean=0, sd=1), "x", 2), 3.0, "not above"),
        (f.clip(f.clip(f.normal(mean=0, sd=1), "x", 2), 0, 1), 3.0, "not above"),
        (f.clip(f.normal(mean=0, sd="x"), 0), -1.0, "sd of at least 0"),
        (f.mixture([f.point(0), f.poisson(mean=1)], ["x", 2]), -1.0, "weights of at least 0"),
        (f.mixture([f.point(0), f.poisson(mean=1)], ["x", 0]), 0.0, "not all 0"),
        (f.mixture([f.point(0), f.poisson(mean="x")]), -1.0, "mean from 0"),
    ],
)
def test_an_invalid_row_raises_or_is_null(forecast, bad, message):
    frame = pl.DataFrame({"x": [1.0, None, bad]})
    with pytest.raises(pu.InvalidDataError, match=message):
        frame.select(pu.predict(forecast, MEDIAN))
    result = frame.select(pu.predict(forecast, MEDIAN, strict=False)).to_series()
    assert result.is_null().to_list() == [False, True, True]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: f.mixture([]), "at least one"),
        (lambda: f.mixture(f.point(0)), "must be a list"),
        (lambda: f.mixture([f.point(0)], [1, 2]), "one each"),
        (lambda: f.mixture([f.point(0), f.point(1)], [2, -1]), "at least 0"),
        (lambda: f.clip(f.point(0), 2, 1), "lower <= upper"),
        (lambda: f.affine(f.point(0), math.nan), "finite"),
        (lambda: best(f.affine(pl.lit(3)), MEDIAN), r"not a forecast.*forecast\.point"),
        (lambda: best(f.clip(f.point(0))), "needs a loss"),
    ],
)
def test_mistakes_that_need_no_data(build, message):
    with pytest.raises(pu.UtilityError, match=message):
        build()


def nested(inner):
    """Pairs of a forecast and its atoms, with small numbers so that all sums are exact."""
    numbers = st.integers(-6, 6)

    def stretch(pair, shift, scale):
        return f.affine(pair[0], shift, scale), [(shift + scale * v, w) for v, w in pair[1]]

    def hold(pair, a, b):
        low, high = sorted((a, b))
        return f.clip(pair[0], low, high), [(min(max(v, low), high), w) for v, w in pair[1]]

    def blend(first, second, share):
        atoms = [
            (v, w * s / 4) for pair, s in ((first, share), (second, 4 - share)) for v, w in pair[1]
        ]
        return f.mixture([first[0], second[0]], [share, 4 - share]), atoms

    return (
        st.builds(stretch, inner, numbers, st.sampled_from([-2, -0.5, 0, 1, 3]))
        | st.builds(hold, inner, numbers, numbers)
        | st.builds(blend, inner, inner, st.integers(0, 4))
    )


DRAWS = st.lists(st.integers(-5, 5), min_size=4, max_size=4).map(
    lambda draws: (f.samples(pl.lit(draws)), [(v, 0.25) for v in draws])
)


@given(nested(st.recursive(DRAWS, nested, max_leaves=4)))
def test_any_nesting_of_samples_matches_its_atoms(pair):
    forecast, atoms = pair
    points, masses = np.array(sorted(atom for atom in atoms if atom[1])).T
    levels = np.arange(1, 17) / 16
    wanted = points[np.searchsorted(masses.cumsum(), levels)]
    frame = pl.DataFrame({"level": levels, "x": np.arange(-8.0, 8)})
    loss = losses.pinball("level")
    assert values(frame, pu.predict(forecast, loss)) == wanted.tolist()
    risks = [masses @ np.maximum(a * (points - x), (1 - a) * (x - points)) for a, x in frame.rows()]
    assert values(frame, -pu.expected_at(forecast, loss, "x")) == pytest.approx(risks, abs=1e-12)
    below = pu.to_probabilities(forecast, ["x"], ["low", "high"]).struct.field("low")
    assert values(frame, below) == [masses[points <= x].sum() for x in frame["x"]]
    assert best(forecast, HUBER) == pytest.approx(
        best(f.samples(pl.lit(points.tolist()), masses), HUBER), abs=1e-4
    )


HUBER = losses.huber(100)


def test_a_scaled_count_meets_a_break_that_rounding_would_miss():
    tenths = pu.to_probabilities(f.affine(f.poisson(mean=3), scale=0.1), [0.3], ["a", "b"])
    assert pl.select(tenths).item()["a"] == pytest.approx(stats.poisson(3).cdf(3))


def test_clipping_tames_a_heavy_tail_only_on_both_sides():
    wild = f.student_t(df=1)
    assert best(f.clip(wild, -1, 3), losses.squared()) == pytest.approx(
        stats.cauchy.expect(lb=-1, ub=3) - stats.cauchy.cdf(-1) + 3 * stats.cauchy.sf(3), abs=1e-5
    )
    with pytest.raises(pu.NoSolutionError, match="too heavy"):
        best(f.clip(wild, 0), losses.squared())


def test_an_infinite_size_is_poisson():
    frame = pl.DataFrame({"n": [math.inf, 1e300]})
    for build in (
        pu.predict,
        lambda x: pu.predict(x, HIGH),
        lambda x: pu.predict(x, losses.linex(0.3)),
        lambda x: pu.predict(x, losses.huber(2)),
        lambda x: pu.expected_at(x, HIGH, 9),
    ):
        wanted = pl.select(build(f.poisson(mean=7.5))).item()
        assert values(frame, build(f.negative_binomial(mean=7.5, n="n"))) == pytest.approx(
            [wanted] * 2
        )


def test_compiled_code_does_not_depend_on_the_number_of_components():
    from polars_utility.forecast.column import Forecast

    few = f.mixture([f.point(0), f.poisson(mean=1)])
    many = f.mixture(
        [*(f.poisson(mean=i) for i in range(20)), *(f.normal(mean=i, sd=1) for i in range(20))]
    )
    prototypes = [repr(Forecast(pl.Struct(pl.select(x).schema)).prototype) for x in (few, many)]
    assert prototypes[0] == prototypes[1]
    assert best(many, losses.squared()) == pytest.approx(9.5)


def test_weights_in_a_dict_are_refused():
    with pytest.raises(pu.SpecificationError, match="must be a list, not a dict"):
        f.mixture([f.point(0), f.point(10)], {0: 0.9, 1: 0.1})


def test_a_float32_value_on_a_break_falls_below_it():
    frame = pl.DataFrame({"x": [0.1, 0.7, 0.10001]}, {"x": pl.Float32})
    point = f.point("x")
    for forecast in point, f.samples(pl.concat_list("x")), f.mixture([point, point]):
        chances = pu.to_probabilities(forecast, [0.1, 0.7], ["a", "b", "c"])
        assert frame.select(chances).unnest("probabilities").rows() == [
            (1, 0, 0),
            (0, 1, 0),
            (0, 1, 0),
        ]


def test_pooled_normals_give_the_same_on_lanes_as_row_by_row():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "a": rng.normal(0, 30, 999), "s": rng.lognormal(0, 2, 999) * (rng.random(999) > 0.05),
            "w": rng.choice([0, 0.01, 1, 1, 5], 999),
            "level": rng.choice([1e-12, 1e-6, 0.1, 0.5, 0.5, 0.73, 0.999], 999),
        }
    )  # fmt: skip
    pool = f.mixture([f.normal(mean="a", sd="s"), f.affine(f.normal(mean=1, sd=1), 2, 3)], ["w", 1])
    loss = losses.pinball("level")
    row_by_row = values(frame, pu.predict(pool, loss, bounds=(None, None)))
    assert values(frame, pu.predict(pool, loss)) == pytest.approx(row_by_row, rel=1e-9, abs=1e-9)


def test_a_choice_between_families_points_to_mixture():
    rows, smooth = pl.DataFrame({"smooth": [True, False]}), pl.col("smooth")
    first, second = f.normal(mean=1.5, sd=1), f.poisson(mean=3)
    with pytest.raises(pu.BindingError, match=r"'normal', 'poisson'.*forecast\.mixture"):
        rows.select(pu.predict(pl.when(smooth).then(first).otherwise(second), MEDIAN))
    picked = f.mixture([first, second], weights=[smooth, ~smooth])
    assert values(rows, pu.predict(picked, MEDIAN)) == pytest.approx([1.5, 3])
