from collections import Counter

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.support import COSTS, LOG


def test_confusion():
    assert pu.confusion(LOG.lazy(), COSTS, actual="truth").to_dict(as_series=False) == {
        "actual": ["ok", "bad"], "pass": [1, 1], "flag": [1, 1], "abstain": [0, 1],
    }  # fmt: skip
    frame = LOG.with_columns(g=pl.Series([2, 2, 2, 1, None, 1, 1]), w=0.5)
    assert pu.confusion(frame, actual="truth", by="g", weights="w").rows() == [
        (None, "bad", 0, 0, 0.5), (None, "ok", 0, 0, 0), (1, "bad", 0.5, 0, 0), (1, "ok", 0, 0, 0),
        (2, "bad", 0, 0.5, 0), (2, "ok", 0.5, 0.5, 0),
    ]  # fmt: skip
    numbers = pl.DataFrame({"decision": [10, 2, None], "y": [2, 2, 10]})
    assert pu.confusion(numbers, actual="y", abstain_as=None).rows() == [
        (2, 1, 1, 0),
        (10, 0, 0, 1),
    ]
    with pytest.raises(pu.BindingError, match="'abstain'"):
        pu.confusion(LOG, COSTS, actual="truth", abstain_as="unsure")


def test_what_is_no_polars_frame_is_named():
    with pytest.raises(pu.SpecificationError, match="from_pandas"):
        pu.confusion(LOG.to_pandas(), actual="truth")


def test_confusion_in_money():
    table = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "amount", "flag": 0}})
    frame = pl.concat([LOG, LOG]).with_columns(amount=pl.int_range(14), w=2)
    assert pu.confusion(frame, table, actual="truth", utility=True, weights="w").rows() == [
        ("ok", 0, -4, None),
        ("bad", -18, 0, None),
    ]
    priced = pu.confusion(frame, table.with_action("abstain", 3), actual="truth", utility=True)
    assert priced["abstain"].to_list() == [0, -6]
    with pytest.raises(pu.SpecificationError, match="needs a table"):
        pu.confusion(frame, actual="truth", utility=True)


@pytest.mark.parametrize("labels", [[-1, 2], [False, True], ["a", "b"], [0.1, 2.5], [0, 2**62]])
@pytest.mark.parametrize("narrow", [False, True])
def test_counts_of_many_rows_agree_with_a_loop(labels, narrow):
    rng, dtypes = np.random.default_rng(0), {str: pl.Enum(["a", "b"]), float: pl.Float32}
    pool = pl.Series([*labels, None], dtype=dtypes.get(type(labels[0])) if narrow else None)
    picks = rng.integers(3, size=(3, 2000))
    frame = pl.DataFrame({name: pool[row] for name, row in zip("gyd", picks, strict=True)})
    result = pu.confusion(frame, decision="d", actual="y", by="g", abstain_as=None)
    counts = Counter(map(tuple, picks.T))
    wanted = [[counts[g, y, d] for d in range(3)] for g in (2, 0, 1) for y in range(2)]
    assert result.drop("g", "actual").to_numpy().tolist() == wanted


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Enum(["false", "true"])])
def test_few_closed_labels_are_counted_as_text_is(dtype):
    flags = np.random.default_rng(0).choice([False, True, None], (2, 500)).tolist()
    log = pl.DataFrame(dict(zip(["decision", "y"], flags, strict=True)))
    texts, table = log.cast(pl.String), pu.Utility.identity([False, True])
    typed = log if dtype == pl.Boolean else texts.cast(dtype)
    counts = pu.confusion(typed, table, actual="y", abstain_as=None)
    assert counts.equals(pu.confusion(texts, table, actual="y", abstain_as=None))
    assert counts["abstain"].sum() == log.drop_nulls("y")["decision"].null_count()
    assert pu.confusion(typed.clear(), table, actual="y")["true"].to_list() == [0, 0]
