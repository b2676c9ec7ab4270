import io

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.support import COSTS, values

rng = np.random.default_rng(0)
P = rng.random(60_000)
LOG = pl.DataFrame(
    {"p_bad": P, "x.y": rng.normal(size=60_000), "y": np.where(rng.random(60_000) < P, "bad", "ok")}
)
DECIDE = pu.decide("p_bad", COSTS.with_action("hold", pl.col("x.y").abs()))
THREE = pu.Utility.identity(["a", "b", "c"]).with_action("</script>unsure", 0.6)
CURVE = {"probability": "p_bad", "actual": "y"}

CHARTS = {
    "regions": lambda: pu.plot.decision_regions(LOG.lazy(), DECIDE, x="p_bad", y="x.y", actual="y"),
    "lines": lambda: pu.plot.utility_lines(COSTS.with_action("hold", 0.7), "bad"),
    "triangle": lambda: pu.plot.simplex_regions(THREE),
    "confusion": lambda: pu.plot.confusion(
        pu.confusion(LOG, decision=pu.decide("p_bad", COSTS, abstain_below=0.6), actual="y")
    ),
    "money": lambda: pu.plot.confusion(
        pu.confusion(LOG, COSTS, decision=pu.decide("p_bad", COSTS), actual="y", utility=True)
    ),
    "band": lambda: pu.plot.decision_curve(
        pu.decision_curve(
            LOG[:600].with_columns(g=pl.col("x.y") > 0), by="g", confidence=0.95, **CURVE
        )
    ),
    "threshold": lambda: pu.plot.threshold_curve(pu.threshold_curve(LOG, COSTS, **CURVE)),
    "rejection": lambda: pu.plot.rejection_curve(
        pu.rejection_curve(LOG, probabilities="p_bad", outcomes=["ok", "bad"], actual="y", by="y")
    ),
    "net_benefit": lambda: pu.plot.decision_curve(pu.decision_curve(LOG, **CURVE)),
    "budget": lambda: pu.plot.budget_curve(
        pu.budget_curve(LOG, pu.expected("p_bad", COSTS), prices={"flag": 2})
    ),
}


@pytest.mark.parametrize("name", CHARTS)
def test_charts_are_small_and_render(name):
    chart, image = CHARTS[name](), io.BytesIO()
    assert 0 < sum(map(len, chart.to_dict()["datasets"].values())) < 6000
    chart.save(image, format="png")
    assert image.getvalue().startswith(b"\x89PNG")


def test_thinning_keeps_the_best_point():
    best = (
        pu.threshold_curve(LOG, COSTS, **CURVE)
        .filter("best")
        .select("threshold", "mean_utility")
        .rows()
    )
    assert CHARTS["threshold"]().data.filter("best").select("x", "y").rows() == best


def palette(chart):
    scale = chart.to_dict()["layer"][0]["encoding"]["color"]["scale"]
    return dict(zip(scale["domain"], scale["range"], strict=True))


def test_an_action_keeps_its_colour_and_no_two_in_a_chart_share_one():
    other = pu.Cost(
        {"ok": {"wait": 1, "flag": 1, "pass": 0}, "bad": {"wait": 1, "flag": 0, "pass": 9}}
    )
    first, second = palette(CHARTS["lines"]()), palette(pu.plot.utility_lines(other, "bad"))
    assert (first["pass"], first["flag"]) == (second["pass"], second["flag"])
    assert len(set(second.values())) == 3


def test_labels_stay_text_in_charts():
    assert "</script>unsure" not in CHARTS["triangle"]().to_html()


def test_the_region_frames_agree_with_decide():
    cells = pu.decision_regions(LOG, DECIDE, x="p_bad", y="x.y", resolution=30)
    centres = cells.select(
        ((pl.col(c) + pl.col(f"{c}2")) / 2).alias(name)
        for c, name in (("x", "p_bad"), ("y", "x.y"))
    )
    assert values(centres, DECIDE) == cells["decision"].to_list()
    middles = pu.simplex_regions(THREE).unnest("probabilities").group_by("action").mean()
    assert values(middles, pu.decide(["a", "b", "c"], THREE)) == middles["action"].to_list()
    assert middles.height == 4
    assert pu.utility_lines(COSTS, "bad").rows() == [
        ("pass", 0, 0),
        ("pass", 1, -9),
        ("flag", 0, -1),
        ("flag", 1, 0),
    ]


def test_a_rejection_curve_falls_back_on_utility_where_no_action_names_an_outcome():
    curve = pu.rejection_curve(LOG[:50], COSTS, probabilities="p_bad", actual="y")
    assert pu.plot.rejection_curve(curve).data["y"].equals(curve["mean_utility"].drop_nulls())


def test_each_group_has_a_panel_and_each_model_a_colour():
    frame = LOG[:600].with_columns(g=pl.row_index() % 12, tag=pl.lit("</script>"))
    chart = pu.plot.decision_curve(pu.decision_curve(frame, by=["g", "tag"], **CURVE))
    spec = chart.to_dict()
    assert [name.partition(",")[0] for name in spec["facet"]["sort"]] == list(map(str, range(12)))
    scale = spec["spec"]["layer"][0]["encoding"]["color"]["scale"]
    assert (scale["domain"], len(set(scale["range"]))) == (["p_bad", "all", "none"], 3)
    assert ", </script>" not in chart.to_html()
    curve = pu.threshold_curve(frame.with_row_index(), COSTS, by="index", **CURVE)
    with pytest.raises(pu.SpecificationError, match="Filter the curve"):
        pu.plot.threshold_curve(curve)
    assert (
        len(pu.plot.threshold_curve(curve.filter(pl.col("index") < 4)).to_dict()["facet"]["sort"])
        == 4
    )


def test_intervals_are_a_band():
    chart = CHARTS["band"]()
    band = chart.to_dict()["spec"]["layer"][-1]["encoding"]
    assert (band["y"]["field"], band["y2"]["field"]) == ("lower", "upper")
    assert (chart.data["lower"] < chart.data["upper"]).any()


def test_margins_are_drawn_on_their_own_scale():
    frame = pl.DataFrame({"bad": [-10, 0, 10], "y": ["ok", "bad", "bad"]})
    curve = pu.threshold_curve(frame, COSTS, probability="bad", actual="y")
    assert pu.plot.threshold_curve(curve).data["x"].to_list() == [-10, 0, 10, 11]


def test_the_confusion_chart_shades_counts_by_row_and_money_by_size():
    log = pl.DataFrame({"decision": ["pass"] * 4 + ["flag"], "y": ["ok"] * 3 + ["bad", "ok"]})
    counts, money = (
        pu.plot.confusion(pu.confusion(log, COSTS, actual="y", utility=utility)).data
        for utility in (False, True)
    )
    assert counts["decision"].to_list() == money["decision"].to_list() == ["pass", "flag"] * 2
    assert counts["share"].to_list() == [0.75, 0.25, 1, 0]
    assert money["total"].to_list() == ["0", "-1", "-9", "0"]
    assert money["share"].to_list() == pytest.approx([0, -1 / 9, -1, 0])
    assert "abstain" in CHARTS["confusion"]().data["decision"]


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (pl.col("y"), "neither"),
        (pl.col("p_bad") > pl.col("p_bad").quantile(0.9), "other rows"),
        (pu.allocate(pu.expected("p_bad", COSTS), capacity={"flag": 9}), "other rows"),
    ],
)
def test_regions_refuse_a_decision_that_the_grid_cannot_show(decision, message):
    with pytest.raises(pu.BindingError, match=message):
        pu.decision_regions(LOG, decision, x="p_bad", y="x.y")


@pytest.mark.parametrize("kind", ["threshold_curve", "rejection_curve", "decision_curve"])
def test_stacked_curves_are_not_drawn_as_one(kind):
    def curve(rows):
        if kind == "rejection_curve":
            return pu.rejection_curve(rows, COSTS, probabilities="p_bad", actual="y")
        if kind == "threshold_curve":
            return pu.threshold_curve(rows, COSTS, **CURVE)
        return pu.decision_curve(rows, **CURVE).filter(model="p_bad").drop("model")

    def drawn(frame, field):
        (points,) = getattr(pu.plot, kind)(frame).to_dict()["datasets"].values()
        return {point[field] for point in points}

    parts = {"a": LOG[:50], "b": LOG[50:100]}
    both = pl.concat(curve(rows).with_columns(site=pl.lit(k)) for k, rows in parts.items())
    with pytest.raises(pu.SpecificationError, match="several curves"):
        drawn(both, "line")
    assert drawn(both.rename({"site": "model"}), "line") == {"a", "b"}
    assert drawn(both.select("site", pl.exclude("site")), "panel") == {"a", "b"}
