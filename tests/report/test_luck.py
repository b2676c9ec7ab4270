"""Rules that differ on few rows are not told apart by a costly outcome that missed those rows."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_utility as pu

PROFIT = pu.Utility(
    {"ok": {"lend": "amount", "stop": 0}, "bad": {"lend": "-5 * amount", "stop": 0}}
)


def test_a_lucky_dozen_does_not_win_the_verdict() -> None:
    rows = pl.DataFrame(
        {
            "p_bad": [0.16] * 12 + [0.5] * 88,
            "truth": ["ok"] * 12 + ["ok", "bad"] * 44,
            "amount": 100,
        }
    )
    page = pu.report(rows, pu.Policy("p_bad", PROFIT), actual="truth", baseline="stop").html
    half = stats.t.ppf(0.975, 99) * 600 * math.sqrt(12 * 0.16 * 0.84) / 100
    assert "These rows cannot tell the policy from" in page
    assert f"{half - 12:.2f} to {12 + half:.1f} per row" in page


@pytest.mark.parametrize("weight", [1.0, 1e-200, 1e200])
def test_calibration_loss_allows_for_the_luck_that_the_scores_imply(weight: float) -> None:
    rows = pl.DataFrame(
        {
            "p_bad": [0.17] * 100 + [0.9] * 100 + [None],
            "truth": ["ok"] * 100 + ["bad"] * 101,
            "amount": 100,
            "w": np.array([2] * 100 + [1] * 101) * weight,
        }
    )
    loss = pu.calibration_loss(rows, PROFIT, probabilities="p_bad", actual="truth", weights="w")
    assert loss["difference"].item() == pytest.approx(200 / 3)
    implied = 600 * math.sqrt(100 * 2**2 * 0.17 * 0.83) / 300
    assert loss["standard_error"].item() == pytest.approx(implied)


def test_the_steps_name_the_groups_of_a_calibration() -> None:
    rows = pl.DataFrame(
        {"p_bad": [0.1, 0.6] * 20, "truth": ["ok", "bad"] * 20, "amount": 1, "shop": "a"}
    )
    policy = pu.Policy("p_bad", PROFIT).calibrated(rows, actual="truth", by="shop")
    assert "Calibrate them for each “shop”" in pu.report(rows, policy).html
