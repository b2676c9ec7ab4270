"""Peers' answers on real model output, from the folder that POLARS_UTILITY_REFERENCE names."""

import polars as pl
import pytest

import polars_utility as pu
from tests.decisions.continuous.test_predict import lopsided


def table_of(case):
    return (pu.Cost if case["sense"] == "cost" else pu.Utility)(case["matrix"])


def probabilities_of(case):
    probabilities = pl.col(list(case["columns"]["scores"].values()))
    if case.get("score_type", "probabilities") != "probabilities":
        probabilities = probabilities.utility.from_logits()
    return probabilities.utility.shift_priors(**case["priors"]) if case["priors"] else probabilities


def test_decisions(table_case, select):
    decided = select(
        table_case.read(), probabilities_of(table_case).utility.decide(table_of(table_case))
    )
    assert decided.to_series().to_list() == table_case.answers("decisions").to_list()


def loss_of(case):
    loss = case["loss"]
    if case["id"] == "tbill_linex":
        return pu.losses.linex(2)
    if loss["type"] == "formula":
        return pu.UtilityFunction(lopsided)
    return getattr(pu.losses, loss["type"])(loss["under"], loss["over"])


def test_predictions(forecast_case, select):
    columns, loss = forecast_case["columns"], loss_of(forecast_case)
    if "quantiles" in columns:
        forecast = pu.forecast.quantiles(
            {level: name for name, level in columns["quantiles"].items()}
        )
    elif "samples" in columns:
        forecast = pu.forecast.samples("samples")
    else:
        forecast = pu.forecast.normal(mean="mean", sd="sd")
    frame = forecast_case.read()
    frame = frame.hstack(select(frame, forecast.utility.predict(loss)))
    tolerance = forecast_case.get("decision_tolerance", 1e-9)
    assert frame["prediction"].to_list() == pytest.approx(
        forecast_case.answers("decisions").to_list(), rel=1e-12, abs=tolerance
    )
    worth = select(frame, forecast.utility.expected_at(loss, "prediction")).to_series()
    if "expected_loss" in forecast_case["expected"]:
        assert (-worth).to_list() == pytest.approx(
            forecast_case.answers("expected_loss").to_list(), rel=1e-9
        )
    if "mean_expected_loss_of_decision" in forecast_case["expected"]:
        assert -worth.mean() == pytest.approx(
            forecast_case["expected"]["mean_expected_loss_of_decision"], rel=1e-9
        )
    earned = select(frame, pu.realized("prediction", loss, actual="observed").mean()).item()
    assert -earned == pytest.approx(forecast_case["expected"]["mean_realized_loss"], rel=1e-5)


def test_evaluation(table_case, select):
    case, table, wanted = table_case, table_of(table_case), table_case["expected"]
    frame = case.read().with_columns(probabilities_of(case).utility.decide(table))
    priors = case["priors"] and case["priors"]["target"]
    evaluate = pu.evaluate(
        "decision", table, actual="label", weights=case["columns"].get("weight"), priors=priors
    )
    ours, sense = select(frame, evaluate).item(), case["sense"]
    sign = -1 if sense == "cost" else 1
    assert sign * ours["mean_utility"] == pytest.approx(wanted[f"mean_realized_{sense}"], rel=1e-9)
    if case["kind"] == "per_row_costs":
        assert ours["savings"] == pytest.approx(wanted["savings"], rel=1e-9)
        assert -ours["baseline_utility"] * ours["n"] == pytest.approx(
            min(wanted["total_cost_of_constant_action"].values())
        )
    else:
        assert ours["normalized_cost"] == pytest.approx(wanted["normalized_cost"], rel=1e-9)
        assert sign * ours["baseline_utility"] == pytest.approx(
            wanted[f"best_constant_{sense}"], rel=1e-9
        )
        assert ours["baseline_action"] in wanted["best_constant_actions"]
    counts = pu.confusion(frame, table, actual="label").drop("actual").sum().row(0, named=True)
    assert {k: n for k, n in counts.items() if n} == {
        k: n for k, n in wanted["decision_counts"].items() if n
    }


def test_net_benefit(curve_case):
    options = {"harm": curve_case["harm"] or 0, "prevalence": curve_case["prevalence"]}
    ours = pu.decision_curve(
        curve_case.read(), probability=curve_case["columns"]["models"], actual="cancer", **options
    )
    theirs = (
        curve_case.read(curve_case["expected"]["table"]["file"])
        .filter(case=curve_case["id"])
        .drop("case")
    )
    by_key = {(row["model"], round(row["threshold"], 2)): row for row in theirs.to_dicts()}
    # Against its own rule, the peer does not treat a score of 0 at threshold 0.
    by_key["famhistory", 0] = by_key["all", 0] | {"model": "famhistory"}
    assert ours.height == len(by_key)
    for row in ours.drop("n_missing").to_dicts():
        assert row == pytest.approx(by_key[row["model"], row["threshold"]], abs=1e-9)
