"""Users' own functions: what they read, how they compile, and how far the search can be trusted."""

import copy
import itertools
import math
import pickle
import types

import numba
import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats

import polars_utility as pu
from polars_utility import forecast as f
from polars_utility.losses.loss import callback_of
from tests.support import python, values


def best(forecast, loss, **options):
    return pl.select(pu.predict(forecast, loss, **options)).item()


def two_sided(actual, prediction, over, under):
    error = actual - prediction
    return math.exp(under * error if error >= 0 else -over * error)


TWO_SIDED = pu.LossFunction(two_sided, over="over", under="under")


def log_terms(d, sd, over, under):
    """The logarithms of the two halves of the expected loss, for a normal forecast around 0."""
    return (
        over * d + (over * sd) ** 2 / 2 + special.log_ndtr(d / sd + over * sd),
        -under * d + (under * sd) ** 2 / 2 + special.log_ndtr(under * sd - d / sd),
    )


def closed_form(sd, over, under):
    def balance(d):
        left, right = log_terms(d, sd, over, under)
        return left - right + math.log(over / under)

    reach = 10 * sd + (over + under) * sd**2
    return optimize.brentq(balance, -reach, reach, xtol=1e-13 * sd)


def test_exponential_losses_match_their_closed_form_or_fail():
    rng = np.random.default_rng(11)
    rates = [0.03, 0.1, 0.3, 1.0, 3.0]
    cases = [
        (sd, *pair)
        for pair in itertools.product(rates, rates)
        for sd in 10 ** rng.uniform(-2, 2, 32)
    ]
    frame = pl.DataFrame(cases, ["sd", "over", "under"], orient="row")
    frame = frame.with_columns(
        mean=rng.normal(size=len(frame)) * 30, wanted=np.array([closed_form(*c) for c in cases])
    )
    forecast = f.normal(mean="mean", sd="sd")
    frame = frame.with_columns(
        pu.predict(forecast, TWO_SIDED, bounds=(None, None), strict=False),
        pu.expected_at(forecast, TWO_SIDED, pl.col("mean") + pl.col("wanted"), strict=False),
    )
    assert len(frame) == 800
    for sd, over, under, mean, wanted, found, utility in frame.rows():
        if max(over, under) * sd < 25:  # Further out, the loss overflows where it still counts.
            assert found is not None and utility is not None
        if found is not None:
            assert found - mean == pytest.approx(wanted, abs=2e-6 * sd)
        if utility is not None:
            risk = np.logaddexp(*log_terms(wanted, sd, over, under))
            assert math.log(-utility) == pytest.approx(risk, abs=2e-9)


def test_a_hump_that_lies_far_out_is_found():
    frame = pl.DataFrame({"sd": np.arange(30, 91) / 10, "over": 1, "under": 3})
    found = values(frame, pu.predict(f.normal(mean=0, sd="sd"), TWO_SIDED))
    assert found == pytest.approx(frame["sd"] ** 2 + math.log(3) / 4, abs=1e-5)
    with pytest.raises(pu.NoSolutionError, match="overflows"):
        values(frame, pu.predict(f.normal(mean=0, sd=12), TWO_SIDED))


@pytest.mark.parametrize("mean, under", [(20, 1.5), (200, 0.7), (3, 2.5)])
def test_a_far_hump_among_counts(mean, under):
    counts = np.arange(3000)
    log_masses = stats.poisson(mean).logpmf(counts)
    risks = [
        special.logsumexp(log_masses + np.maximum(under * (counts - d), d - counts))
        for d in range(400)
    ]
    frame = pl.DataFrame({"over": 1, "under": under})
    assert values(frame, pu.predict(f.poisson(mean=mean), TWO_SIDED, step=1)) == [np.argmin(risks)]


def test_a_cautious_order_and_one_whose_utility_underflows():
    cautious = pu.UtilityFunction(
        lambda d, q: -math.exp(-0.03 * (6 * min(d, q) - 2 * max(q - d, 0)))
    )
    assert best(f.normal(mean=3000, sd=100), cautious, bounds=(0, None)) == pytest.approx(
        1804.6, abs=0.05
    )
    for bounds in (0, None), (0, 20_000):
        with pytest.raises(pu.NoSolutionError):
            best(f.normal(mean=9000, sd=10), cautious, bounds=bounds)


def test_a_huge_loss_at_the_mean_hides_no_detail():
    far = pu.LossFunction(lambda y, d: math.cosh(d - y - 60))
    assert best(f.normal(mean=0, sd=1), far) == pytest.approx(60, abs=1e-6)


GAP = 1
SETTINGS = types.ModuleType("settings")
SETTINGS.gap = 1


def helper(error):
    return (error - GAP - SETTINGS.gap) ** 2


def test_functions_keep_the_values_that_they_were_made_with(monkeypatch, tmp_path):
    made = []
    for k in 1, 3, 9:
        made.append(pu.LossFunction(lambda y, d: helper(d - y - k)))  # noqa: B023
    monkeypatch.setitem(globals(), "GAP", 100)
    monkeypatch.setattr(SETTINGS, "gap", 100)
    for losses in made, copy.deepcopy(made), pickle.loads(pickle.dumps(made)):
        assert [best(f.point(0), loss, step=1) for loss in losses] == [3, 5, 11]
    (tmp_path / "loss").write_bytes(pickle.dumps(made[0]))
    code = (
        "import pickle, polars as pl, polars_utility as pu\n"
        f"loss = pickle.load(open({str(tmp_path / 'loss')!r}, 'rb'))\n"
        "print(pl.select(pu.predict(pu.forecast.point(0), loss, step=1)).item())"
    )
    assert python(code).stdout == "3.0\n"


def test_making_the_same_function_again_compiles_nothing():
    made = [pu.LossFunction(lambda y, d, k: abs(y + k - d), k=k) for k in range(20)]
    assert len({callback_of(loss) for loss in made}) == 1
    assert best(f.point(0), made[7]) == pytest.approx(7)


FEES = np.array([0.0, 1.0, 5.0])


@numba.njit
def fee(error):
    return FEES[int(error)]


@pytest.mark.parametrize(
    "function", [lambda a, p: FEES[int(abs(a - p))], lambda a, p: fee(abs(a - p))]
)
def test_an_index_past_the_end_is_an_error_and_bounds_avoid_it(function):
    draws, loss = f.samples(pl.lit([1, 2, 2])), pu.LossFunction(function)
    with pytest.raises(pu.NoSolutionError, match=r"past the end.*bounds="):
        best(draws, loss, step=1)
    with pytest.raises(pu.NoSolutionError, match="past the end"):
        pl.select(pu.expected_at(draws, loss, 1e9))
    assert best(draws, loss, step=1, bounds=(0, 3)) == 2


DIGITS = 2


def test_integers_that_would_differ_from_python_are_refused():
    for wrong in (
        lambda a, p: abs(a + 10**-DIGITS - p),
        lambda a, p: abs(a - p) + (10 ** (DIGITS + 18) if a > 5000 else 0),
    ):
        with pytest.raises(pu.SpecificationError, match=r"in Python.*10\.0 \*\*"):
            pu.LossFunction(wrong)
    mended = pu.LossFunction(lambda a, p: abs(a + 10.0**-DIGITS - p))
    assert best(f.point(0), mended) == pytest.approx(0.01)


@pytest.mark.parametrize("q, step", [(0.5, None), (0.1, None), (0.9, None), (0.5, 0.07)])
def test_a_power_below_one_is_exact_on_many_samples(q, step):
    draws = np.random.default_rng(3).normal([0, 4], size=(1200, 2)).ravel()
    allowed = np.arange(-100, 150) * step if step else np.sort(draws)
    wanted = allowed[np.argmin([(np.abs(draws - x) ** q).sum() for x in allowed])]
    order = pu.predict(f.samples("y"), pu.losses.minkowski(q), step=step)
    assert values(pl.DataFrame({"y": [draws.tolist()]}), order) == [
        pytest.approx(wanted, rel=1e-14)
    ]


def by_the_truck(demand, order, size, fee):
    return 10 * min(demand, order) - order - fee * math.ceil(order / size)


@pytest.mark.parametrize(
    "options", [{"bounds": (0, None)}, {"step": 1}, {"step": 7}, {"bounds": (1600, 1900)}]
)
def test_a_fee_for_each_truck_gives_the_best_of_all_loads(options):
    cases = list(
        itertools.product(
            [(1500, 400), (1010, 300), (4000, 900), (60, 9)], [2, 25, 400], [0.5, 4, 40]
        )
    )
    cases = [(*demand, size, fee) for demand, size, fee in cases if fee < 8 * size]
    frame = pl.DataFrame(cases, ["mean", "sd", "size", "fee"], orient="row")
    profit = pu.UtilityFunction(by_the_truck, size="size", fee="fee")
    orders = values(frame, pu.predict(f.normal(mean="mean", sd="sd"), profit, **options))
    low, high = options.get("bounds", (0, None))
    allowed = np.arange(low, (high or 7000) + 0.01, options.get("step", 1 / 8))
    for (mean, sd, size, fee), order in zip(cases, orders, strict=True):
        q = np.append(allowed, order)
        z = (q - mean) / sd
        sold = q - sd * (z * special.ndtr(z) + stats.norm.pdf(z))
        profits = 10 * sold - q - fee * np.ceil(q / size)
        assert profits[-1] >= profits.max() - 1e-6, (mean, size, fee, order, q[profits.argmax()])


def test_a_full_truck_is_a_round_number():
    profit = pu.UtilityFunction(by_the_truck, size=25, fee=40)
    assert best(f.normal(mean=1500, sd=400), profit, bounds=(0, None)) == 1750
    assert best(f.point(1002), profit, bounds=(0, None)) == 1000
    assert best(f.samples(pl.lit([900, 1002])), profit, bounds=(0, None)) == 900 + 100


def test_arguments_named_in_the_other_order_are_refused():
    for swapped in lambda prediction, actual: 0.0, lambda y_pred, y: 0.0, lambda q, d: 0.0:
        with pytest.raises(pu.SpecificationError, match="actual value first"):
            pu.LossFunction(swapped)
    loss = pu.LossFunction(lambda actual, pred: max(9 * (actual - pred), pred - actual))
    assert best(f.normal(mean=0, sd=1), loss) == pytest.approx(stats.norm.ppf(0.9))


def test_a_function_named_for_the_other_sign_is_refused():
    def profit(demand, order):
        return 5 * min(demand, order) - 2 * order

    def cost(demand, order):
        return -profit(demand, order)

    with pytest.raises(pu.SpecificationError, match=r"Use pu\.UtilityFunction"):
        pu.LossFunction(profit)
    with pytest.raises(pu.SpecificationError, match=r"Use pu\.LossFunction"):
        pu.UtilityFunction(cost)
    for loss in pu.UtilityFunction(profit), pu.LossFunction(cost):
        assert best(f.normal(mean=0, sd=1), loss) == pytest.approx(stats.norm.ppf(0.6), abs=1e-5)


def test_a_fee_that_is_waived_for_full_pallets():
    def by_the_pallet(demand, order, size, fee):
        return max(4 * (demand - order), order - demand) + (fee if order % size else 0)

    rng = np.random.default_rng(0)
    mean, size, fee = rng.uniform(30, 300, 60), rng.integers(2, 150, 60), rng.uniform(5, 200, 60)
    sd, orders = mean * rng.choice([0.03, 0.2], 60), np.arange(600)[:, None]
    z = (orders - mean) / sd
    losses = sd * (z + 5 * (stats.norm.pdf(z) - z * stats.norm.sf(z))) + fee * (orders % size > 0)
    loss = pu.LossFunction(by_the_pallet, size="size", fee="fee")
    found = pu.predict(f.normal(mean="mean", sd="sd"), loss, step=1, bounds=(0, None))
    frame = pl.DataFrame({"mean": mean, "sd": sd, "size": size, "fee": fee})
    assert frame.select(found).to_series().to_list() == losses.argmin(axis=0).tolist()


def test_a_forbidden_shortfall_gives_the_greatest_outcome():
    loss = pu.LossFunction(lambda a, p: math.inf if a > p else p - a)
    normal, count = f.normal(mean=0, sd=1), f.poisson(mean=10)
    for forecast, top in (normal, 3), (normal, 12), (normal, 50), (count, 12), (count, 90):
        assert best(f.clip(forecast, upper=top), loss) == top
    for endless in normal, count:
        with pytest.raises(pu.NoSolutionError):
            best(endless, loss)


def test_an_exponential_loss_is_summed_far_into_a_count_s_tail():
    loss = pu.LossFunction(two_sided, over=1, under=3)
    found = pl.select(pu.expected_at(f.poisson(mean=10), loss, 60)).item()
    counts = np.arange(1000)
    logs = stats.poisson.logpmf(counts, 10) + np.maximum(3 * (counts - 60), 60 - counts)
    assert found == pytest.approx(-np.exp(logs).sum(), rel=1e-8)


def test_small_fees_do_not_hide_large_ones():
    def profit(demand, order):
        return by_the_truck(demand, order, 24, 50) - 3 * math.ceil(order / 7)

    frame = pl.DataFrame({"mean": np.linspace(100, 1500, 30)})
    demand, utility = f.normal(mean="mean", sd=0.3 * pl.col("mean")), pu.UtilityFunction(profit)
    listed = pu.predict(demand, utility, choices=[q for q in range(2000) if q % 7 * (q % 24) == 0])
    assert values(frame, pu.predict(demand, utility, step=1)) == values(frame, listed)


def test_a_fee_for_each_load_left_over_is_followed_for_every_sample():
    def profit(demand, order):
        return 10 * min(demand, order) - order - 30 * math.ceil(max(order - demand, 0.0) / 24)

    draws = np.random.default_rng(0).integers(500, 1500, (60, 7))
    order = pu.predict(f.samples("draws"), pu.UtilityFunction(profit))
    q, demand = np.arange(2000), draws[:, :, None]
    totals = 10 * np.minimum(demand, q) - q - 30 * np.ceil(np.maximum(q - demand, 0) / 24)
    found = values(pl.DataFrame({"draws": draws}), order)
    assert found == pytest.approx(totals.sum(axis=1).argmax(axis=1))


def test_float_of_a_comparison():
    loss = pu.LossFunction(lambda d, q: 10 * float(d > q) + float(int(q)) * float(True))
    worth = pl.select(pu.expected_at(f.normal(mean=3, sd=2), loss, 4.5)).item()
    assert worth == pytest.approx(-10 * stats.norm.sf(4.5, 3, 2) - 4)


@pytest.mark.parametrize(
    "demand",
    [f.normal(mean=9, sd=2), f.poisson(mean=9), f.mixture([f.point(8), f.normal(mean=10, sd=2)])],
)
def test_a_forbidden_quantity_is_worth_minus_infinity_and_is_not_allocated(demand):
    loss = pu.LossFunction(lambda d, q, room: math.inf if q > room else d - q, room="room")
    worth = pl.struct(pu.expected_at(demand, loss, q).alias(f"q{q}") for q in (0, 2, 5))
    shops = pl.DataFrame({"room": [3, 5]}).select(worth=worth)
    wanted = [[-9, -7, -math.inf], [-9, -7, -4]]
    assert shops.unnest("worth").to_numpy() == pytest.approx(np.array(wanted))
    assert values(shops, pu.allocate("worth", budget=99, prices={"q2": 2, "q5": 5})) == ["q2", "q5"]


def test_an_overflow_or_nan_is_not_taken_for_a_ban():
    loss = pu.LossFunction(lambda d, q: math.nan if q < 0 else math.log(1 + math.exp(d - q)))
    for mean, order in (1000, 1000), (1e5, 0), (0, -1):
        with pytest.raises(pu.NoSolutionError, match="overflows"):
            pl.select(pu.expected_at(f.normal(mean=mean, sd=200), loss, order))


@pytest.mark.parametrize("options", [{}, {"step": 25}, {"choices": range(4000, 6000, 25)}])
def test_an_overflow_does_not_pass_for_a_ban(options):
    def plain(demand, order):
        return 5 * math.log(1 + math.exp(demand - order)) + math.log(1 + math.exp(order - demand))

    def steady(demand, order):
        return 5 * np.logaddexp(0, demand - order) + np.logaddexp(0, order - demand)

    def ordered(function, draws):
        forecast = pu.forecast.samples(pl.lit(list(draws)))
        return pl.select(pu.predict(forecast, pu.LossFunction(function), **options)).item()

    def best(draws):
        orders = np.arange(4000, 6000, 25 if options else 0.1)
        return pytest.approx(orders[steady(draws, orders[:, None]).sum(axis=1).argmin()], abs=0.1)

    wide, narrow = np.random.default_rng(0).normal(5000, [[300], [50]], (2, 200))
    with pytest.raises(pu.NoSolutionError, match=r"overflows.*logaddexp"):
        ordered(plain, wide)
    assert (ordered(steady, wide), ordered(plain, narrow)) == (best(wide), best(narrow))
