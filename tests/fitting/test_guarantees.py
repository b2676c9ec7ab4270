"""Guarantees: met, no more cautious than they must be, and kept."""

import math
import tomllib

import numpy as np
import polars as pl
import pytest
import tomli_w
from scipy.stats import binom

import polars_utility as pu
from polars_utility.fitting.rows import split
from tests.fitting.worlds import ALARMS, EVEN, MISSES, PRECISION, RECALL, REVIEW, World


@pytest.mark.parametrize("kinds", [10**5, 12], ids=["distinct", "tied"])
@pytest.mark.parametrize("rows", [100, 500, 5_000])
def test_one_recall_target_takes_the_exact_order_statistic(kinds, rows):
    world = World(kinds)
    frame = world.sample(rows)
    scores = np.sort(frame.filter(y="bad")["p"].arr.last())[::-1]
    needed = next(k for k in range(len(scores) + 1) if binom.sf(k - 1, len(scores), 0.9) <= 0.05)
    result = world.promise(frame, [RECALL], EVEN)
    cut = result.table.thresholds("bad")["upper"][0]
    assert cut == pytest.approx(scores[needed - 1], rel=1e-8)
    flagged = world.decisions(result) == "flag"
    assert (flagged == (world.kinds["p"].arr.last() >= scores[needed - 1]).to_numpy()).all()
    assert result.promise.evidence == ((RECALL, (scores >= scores[needed - 1]).sum(), len(scores)),)


@pytest.mark.parametrize("among", ["outcome", "action", "rows"])
@pytest.mark.parametrize("bound", ["at_least", "at_most"])
def test_every_kind_of_rate_is_met_closely_with_cells_for_each_row(among, bound):
    world = World()
    before = world.decisions(
        world.promise(world.sample(99), [pu.Rate("ok", "flag", at_most=0.9)], REVIEW)
    )
    share = world.margin(pu.Rate("bad", "flag", among, at_least=0.5), before) + 0.5
    level = share + (0.03 if bound == "at_least" else -0.06)
    target = pu.Rate("bad", "flag", among, **{bound: level})
    result = world.surely(60_000, [target], REVIEW)
    assert 0 <= world.margin(target, world.decisions(result)) < 0.025, result.promise
    assert result.table.columns == ["amount"]


def test_a_rate_and_an_accuracy_hold_together():
    world = World(outcomes="abc")
    targets = [pu.Accuracy(0.9), pu.Rate("a", "b", at_most=0.01)]
    result = world.surely(60_000, targets, None)
    assert all(0 <= world.margin(target, world.decisions(result)) < 0.02 for target in targets)
    assert result.promise.targets == tuple(targets)


def test_a_policy_that_already_meets_its_targets_is_left_alone():
    world = World()
    for targets in (
        [pu.Rate("bad", "flag", at_least=0.5)],
        [pu.Rate("bad", "flag", "action", at_least=0.5)],
    ):
        result = world.promise(world.sample(1_000), targets, EVEN)
        assert (result.table, result.abstain_below, result.promise.prices) == (EVEN, None, ())


def test_abstentions_count_as_the_action_that_they_are_labelled():
    world = World()
    options = {"abstain_as": "review"}
    target = pu.Rate("bad", "review", at_least=0.3)
    result = world.surely(60_000, [target], REVIEW, abstain_below=0.8, **options)
    assert result.abstain_below == 0.8
    assert 0 <= world.margin(target, world.decisions(result)) < 0.02


def test_precision_is_reached_where_amounts_vary_more_than_scores():
    world = World()
    world.kinds = world.kinds.with_columns(pl.col("amount").exp())
    table = pu.Cost({"ok": {"pass": 0, "flag": 5}, "bad": {"pass": "amount", "flag": 0}})
    result = world.surely(60_000, [PRECISION], table)
    assert 0 <= world.margin(PRECISION, world.decisions(result)) < 0.02


def test_rows_sorted_by_outcome_or_with_nulls_do_no_harm():
    world = World()
    frame = world.sample(6_000).sort("y")
    holes = [frame.head(3).with_columns(pl.lit(None, t).alias(c)) for c, t in frame.schema.items()]
    result = world.promise(pl.concat([*holes, frame]).lazy(), [MISSES, ALARMS], REVIEW)
    assert result == world.promise(frame, [MISSES, ALARMS], REVIEW)
    assert min(world.margin(t, world.decisions(result)) for t in (MISSES, ALARMS)) > 0


def test_the_promise_records_the_prices_and_can_be_stored():
    world = World()
    result = world.promise(world.sample(3_000), [MISSES, ALARMS], REVIEW)
    promise = result.promise
    assert result.table == REVIEW.add({(o, a): -utility for o, a, utility in promise.prices})
    assert all(count < target.at_most * total for target, count, total in promise.evidence)
    assert pu.Promise.from_data(tomllib.loads(tomli_w.dumps(promise.to_data()))) == promise
    data = promise.to_data()
    data["targets"][0]["at_mots"] = 0.1
    with pytest.raises(pu.SpecificationError, match="at_mots"):
        pu.Promise.from_data(data)


def test_too_few_rows_is_an_error_that_says_how_many_will_do():
    world = World()
    frame = world.sample(200)
    bad, ok = frame.filter(y="bad"), frame.filter(y="ok")
    assert math.ceil(math.log(0.05) / math.log(0.9)) == 29
    with pytest.raises(
        pu.NoSolutionError, match="29 rows with the outcome 'bad', and there are 28"
    ):
        world.promise(pl.concat([bad.head(28), ok]), [RECALL], EVEN)
    assert (
        world.promise(pl.concat([bad.head(29), ok]), [RECALL], EVEN).promise.evidence[0].count == 29
    )

    with pytest.raises(pu.NoSolutionError, match="too few") as error:
        world.promise(world.sample(90), [PRECISION], EVEN)
    enough = world.sample(error.value.advice[0].details["rows"])
    assert world.margin(PRECISION, world.decisions(world.promise(enough, [PRECISION], EVEN))) > 0


def test_targets_that_conflict_can_be_met_with_a_third_action():
    world = World()
    frame, targets = world.sample(5_000), [pu.Rate("bad", "pass", at_most=0.02), ALARMS]
    with pytest.raises(pu.NoSolutionError, match=r"no way to promise .* add an action"):
        world.promise(frame, targets, EVEN)
    decisions = world.decisions(world.promise(frame, targets, EVEN.with_action("review", 0.6)))
    assert min(world.margin(target, decisions) for target in targets) > 0


def test_no_price_overrules_a_forbidden_action():
    world = World()
    table = EVEN.with_cell("ok", "flag", pl.when(pl.col("amount") > 5).then(math.inf).otherwise(1))
    with pytest.raises(pu.NoSolutionError, match="no way to promise"):
        world.promise(world.sample(1_000), [RECALL], table)


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ([], {}, "one or more targets"),
        ([0.9], {}, "a Rate or an Accuracy"),
        ([pu.Rate("flag", "bad", at_least=0.9)], {}, "'flag' is not one of the outcomes"),
        ([pu.Accuracy(0.9)], {}, "Set a rate instead"),
        ([RECALL], {"confidence": 95}, "between 0 and 1"),
    ],
)
def test_mistakes(targets, options, message):
    with pytest.raises(pu.UtilityError, match=message):
        World().promise(World().sample(200), targets, EVEN, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"at_least": 0.1, "at_most": 0.9}, {"at_least": 90}, {"at_most": 0},
     {"among": "all", "at_least": 0.9}],
)  # fmt: skip
def test_a_rate_has_one_bound_that_is_a_share(options):
    with pytest.raises(pu.SpecificationError):
        pu.Rate("bad", "flag", **options)


def test_the_rows_of_a_calibration_are_known_again_in_any_order():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"s": rng.normal(size=400), "y": rng.choice(["ok", "bad"], 400)})
    first, second = split(frame.sort("y"))
    assert pl.concat([first, second]).sort("s").equals(frame.sort("s"))
    assert abs((first["y"] == "ok").mean() - (second["y"] == "ok").mean()) < 0.1
    policy = pu.Policy("s", EVEN, outcomes="bad", logits=True).calibrated(first, actual="y")
    for same in first, first.sort("s").with_columns(more=1).lazy():
        with pytest.raises(pu.SpecificationError, match="these very rows"):
            policy.guarantee(same, RECALL, actual="y")
    assert policy.guarantee(second, RECALL, actual="y").promise.rows == 200


def test_other_rows_with_the_same_few_values_are_not_mistaken_for_them():
    frame = pl.DataFrame({"p_bad": [0.2, 0.8] * 20, "y": ["ok", "bad", "bad", "bad"] * 10})
    policy = pu.Policy("p_bad", EVEN).calibrated(frame, actual="y")
    with pytest.raises(pu.SpecificationError, match="these very rows"):
        policy.guarantee(frame, RECALL, actual="y")
    assert policy.guarantee(frame.reverse(), RECALL, actual="y").promise.rows == 40


@pytest.mark.parametrize("table", [REVIEW, None], ids=["table", "no table"])
@pytest.mark.parametrize("method", ["auto", "isotonic"])
@pytest.mark.parametrize("by", [[], ["shop", "day"]], ids=["overall", "by"])
def test_a_calibrated_and_guaranteed_policy_is_one_rule_on_every_path(table, method, by, tmp_path):
    world, i = World(), pl.row_index()
    first, second = (
        world.sample(1_500, seed).with_columns(
            logit_bad=pl.col("p").arr.last().log() - pl.col("p").arr.first().log(),
            shop=pl.when(i % 50 > 0).then(i % (3 + seed)),
            day=pl.date(2026, 1, 1 + i % 2),
        )
        for seed in (0, 1)
    )
    policy = pu.Policy("logit_bad", table, outcomes=None if table else ["ok", "bad"], logits=True)
    target = pu.Rate("bad", "flag" if table else "bad", at_least=0.9)
    policy = policy.calibrated(first, actual="y", method=method, by=by)
    policy = policy.guarantee(second, target, actual="y")
    policy.write(tmp_path / "policy.toml")
    stored = pu.Policy.read(tmp_path / "policy.toml")
    assert stored.promise == policy.promise
    decided = second.with_columns(stored.decide())
    assert (
        decided.filter(y="bad", decision=target.action).height == policy.promise.evidence[0].count
    )
    some = decided.head(120)
    assert [stored.decide_one(row) for row in some.to_dicts()] == some["decision"].to_list()


def test_no_promise_rests_on_a_balance_that_the_policy_says_will_not_hold():
    rng = np.random.default_rng(0)
    p = rng.random(4000)
    rows = pl.DataFrame({"p_bad": p, "y": np.where(rng.random(4000) < p, "bad", "ok")})
    precision = pu.Rate("bad", "bad", among="action", at_least=0.6)

    def policy(share):
        priors = {"source_priors": {"ok": 0.5, "bad": 0.5}, "target_priors": {"bad": share}}
        return pu.Policy("p_bad", pu.Cost.zero_one(["ok", "bad"]), **priors)

    for target in precision, pu.Accuracy(at_least=0.6):
        with pytest.raises(pu.SpecificationError, match=r"2\.00% of new rows are 'bad'"):
            policy(0.02).guarantee(rows, target, actual="y")
    assert policy(0.02).guarantee(rows, pu.Rate("bad", "bad", at_least=0.9), actual="y").promise
    assert policy(0.5).guarantee(rows, precision, actual="y").promise


def test_an_accuracy_counts_every_class_that_is_answered():
    rng = np.random.default_rng(0)
    p = rng.random(3000)
    frame = pl.DataFrame({"p_ill": p, "y": np.where(rng.random(3000) < p, "ill", "well")})
    policy = pu.Policy("p_ill", pu.Utility.identity(["well", "ill"]), abstain_as="ill")
    with pytest.raises(pu.SpecificationError, match="label that is not in use"):
        policy.guarantee(frame, pu.Accuracy(at_least=0.9), actual="y")
    policy = policy.replace(abstain_as="ask").guarantee(
        frame, pu.Accuracy(at_least=0.9), actual="y"
    )
    answered = frame.with_columns(policy.decide().cast(pl.String)).filter(
        pl.col("decision") != "ask"
    )
    assert (answered["decision"] == answered["y"]).mean() >= 0.9
