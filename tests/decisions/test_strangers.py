"""Input whose shape would make a class or a member of something else."""

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.support import values

PETS = pl.DataFrame({"id": [101, 102], "cat": [2.0, 1.0], "dog": [1.0, 3.0]})


def best_of_set(probabilities, **options):
    return pu.decide_set(probabilities, [1], **options).list.first()


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("transform", [pu.from_logits, pu.normalize])
@pytest.mark.parametrize("decide", [pu.decide, pu.classify, best_of_set])
def test_a_transform_does_not_hide_an_id_among_the_scores(decide, transform, strict):
    with pytest.raises(pu.BindingError, match="an id or a key"):
        PETS.select(decide(transform(pl.all()), strict=strict))
    scores, names = transform(pl.exclude("id")), ["cat", "dog"]
    assert values(PETS, decide(scores, outcomes=names, strict=strict)) == names
    assert values(PETS, decide(transform(names), strict=strict)) == names
    even = pu.posterior(scores, {"cat": 0.5, "dog": 0.5})
    assert values(PETS, decide(even, strict=strict)) == names


def test_the_one_slot_of_a_sigmoid_is_not_the_only_class():
    frame = pl.DataFrame({"p": np.array([[0.9], [0.1]])})
    with pytest.raises(pu.BindingError, match="same class"):
        frame.select(pu.classify("p"))
    assert values(frame, pu.classify(pl.col("p").arr.first(), threshold=0.5)) == [True, False]


def test_a_selector_makes_no_sample_of_an_id():
    frame, loss = pl.DataFrame({"id": [1000], "s1": [1], "s2": [5]}), pu.losses.squared()
    with pytest.raises(pu.BindingError, match="an id"):
        frame.select(pu.predict(pu.forecast.samples(pl.all()), loss))
    assert values(frame, pu.predict(pu.forecast.samples(pl.exclude("id")), loss)) == [3]


def test_a_selector_of_models_asks_for_their_names():
    frame = pl.DataFrame({"m1": [0.1, 0.8], "m2": [0.2, 0.7], "y": [0, 1]})
    with pytest.raises(pu.BindingError, match=r"\['m1', 'm2'\]"):
        pu.decision_curve(frame, probability="^m.$", actual="y")
