import polars as pl

import polars_utility as pu


def test_an_integer_is_held_at_a_value_that_it_takes():
    frame = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": 1.0, "ward": [3, 1, None, 3, 1]})
    decision = pl.when(pl.col("x") >= 0).then("ward")
    regions = pu.decision_regions(frame, decision, x="x", y="y", resolution=2)
    assert regions["decision"].to_list() == [1, 1]
