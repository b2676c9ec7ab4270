import numpy as np
import polars as pl
import pytest

import polars_utility as pu

FIELDS = ["abstention_rate", "accuracy", "mean_utility"]


@pytest.mark.parametrize("stored", ["f8", "f4", "f2", "rounded", "columns", "labelled", "lone"])
@pytest.mark.parametrize("priced", [False, True])
def test_each_level_of_the_curve_is_what_decide_does(stored, priced):
    rng, rows, count = np.random.default_rng(0), 60, 2 if stored == "lone" else 5
    p = np.exp(rng.normal(size=(rows, count)) * rng.choice([1, 5, 25], (rows, 1)))
    p /= p.sum(axis=1, keepdims=True)
    column = {
        "f8": p,
        "f4": p.astype("f4"),
        "f2": p.astype("f2"),
        "rounded": p.round(3).tolist(),
        "columns": pl.DataFrame(p.astype("f4")).to_struct(),
        "labelled": [[{"label": k, "score": v} for k, v in enumerate(r)] for r in p.round(3)],
        "lone": p[:, 1].astype("f4"),
    }[stored]
    frame = pl.DataFrame({"p": column, "y": rng.integers(count, size=rows)})
    frame = frame.with_columns(g=np.arange(rows) % 2, w=rng.integers(3, size=rows))
    u = pu.Cost.zero_one(range(count))
    u = u.with_action("abstain", pl.col("w") / 10 + 0.3) if priced else u
    curve = pu.rejection_curve(frame, u, probabilities="p", actual="y", weights="w", by="g")
    for point in curve.filter(pl.col("threshold") <= 1).iter_rows(named=True):
        decision = pu.decide("p", u, abstain_below=point["threshold"])
        judged = pu.evaluate(decision, u, actual="y", weights="w")
        scores = frame.filter(g=point["g"]).select(judged).item()
        assert [point[k] for k in FIELDS] == pytest.approx([scores[k] for k in FIELDS])


def test_a_probability_stored_as_one_is_answered_at_level_one():
    p = np.array([[1, 0], [1, 1e-9], [0.75, 0.25]], np.float32)
    curve = pu.rejection_curve(
        pl.DataFrame({"p": p, "y": [0, 1, 0]}), probabilities="p", actual="y"
    )
    assert curve.filter(threshold=1).select(FIELDS[:2]).row(0) == pytest.approx((1 / 3, 1 / 2))


@pytest.mark.parametrize("mark, other, free", [("abstain", "yes", "unsure"), (-1, 1, -2)])
def test_a_class_cannot_be_the_usual_mark_of_an_abstention(mark, other, free):
    u, classes = pu.Cost.zero_one([mark, other]), [mark, other]
    frame = pl.DataFrame({"p": [[0.9, 0.1], [0.4, 0.6]], "d": classes, "y": [other, other]})

    def decided(label):
        decision = pu.decide("p", outcomes=classes, abstain_below=0.8, abstain_as=label)
        return frame.select(decision).to_series().to_list()

    def judged(label):
        scores = frame.select(pu.evaluate("d", u, actual="y", abstain_as=label)).item()
        return [scores[k] for k in FIELDS[:2]]

    def swept(label):
        options = {"outcomes": classes, "abstain_as": label}
        curve = pu.rejection_curve(frame, probabilities="p", actual="y", **options)
        return list(curve.select(FIELDS[:2]).row(0))

    for call, right in (decided, [mark, free]), (judged, [0, 0.5]), (swept, [0, 0.5]):
        with pytest.raises(pu.SpecificationError, match=f"such as {free!r}"):
            call(mark)
        assert call(free) == right
