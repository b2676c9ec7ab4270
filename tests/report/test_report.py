import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_utility as pu
from polars_utility.report import charts, doubts
from polars_utility.report.markup import amount, share
from tests.support import COSTS

rng, N = np.random.default_rng(0), 2000
P, AMOUNT, MONTH = rng.beta(1, 4, N), rng.lognormal(2, 0.5, N), rng.integers(1, 4, N)
BAD = rng.random(N) < P
ROWS = pl.DataFrame(
    {"p_bad": P, "amount": AMOUNT, "month": MONTH, "truth": np.where(BAD, "bad", "ok")}
)
LOANS = pu.Cost(
    {"ok": {"pass": 0, "flag": 2}, "bad": {"pass": "lgd * amount", "flag": 0}},
    parameters={"lgd": 0.75},
)
POLICY, FLAGGED = pu.Policy("p_bad", LOANS), P * 0.75 * AMOUNT > (1 - P) * 2
EVEN = {"ok": 0.5, "bad": 0.5}


def cost(flagged, bad=BAD):
    return np.where(flagged, 2 * (1 - bad), 0.75 * AMOUNT * bad)


class Page(HTMLParser):
    """What a reader sees: the `text`, and each table as a mapping from row name to cells."""

    def __init__(self, report):
        super().__init__()
        self.tags, self.pieces, self.grids, self.pictures = [], [], [], []
        self.feed(report.html)
        self.text = " ".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "table":
            self.grids.append([])
        elif tag == "tr":
            self.grids[-1].append([])
        elif tag == "img":
            self.pictures.append(base64.b64decode(dict(attributes)["src"].partition(",")[2]))

    def handle_data(self, data):
        self.pieces.append(data)
        if self.tags and self.tags[-1] in ("td", "th"):
            self.grids[-1][-1].append(data)

    def table(self, corner, which=0):
        header, *body = [grid for grid in self.grids if grid[0][0] == corner][which]
        return {row[0]: dict(zip(header[1:], row[1:], strict=False)) for row in body}


@pytest.fixture(autouse=True)
def no_charts(request, monkeypatch):
    if "chart" not in request.node.name:
        monkeypatch.setattr(charts, "available", lambda: False)


def page(frame=ROWS, policy=POLICY, actual="truth", **options):
    return Page(pu.report(frame, policy, actual, **options))


def test_the_figures_are_those_of_a_calculation_by_hand():
    seen = page(ROWS.lazy(), by="month")
    best = min(["pass", "flag"], key=lambda action: cost(action == "flag").mean())
    saved = cost(best == "flag") - cost(FLAGGED)
    low, high = stats.ttest_1samp(saved, 0).confidence_interval()
    assert f"The policy did better than always choosing “{best}”." in seen.text
    assert f"saving of {amount(saved.mean())} per row, or {amount(saved.sum())} in all" in seen.text
    assert f"The 95% interval is {amount(low)} to {amount(high)} per row." in seen.text
    assert POLICY.fingerprint in seen.text

    counts, money = (seen.table("Outcome \\ decision", which) for which in (0, 1))
    assert counts["bad"]["pass"] == f"{(BAD & ~FLAGGED).sum():,}"
    assert counts["All"]["flag"] == f"{FLAGGED.sum():,}"
    assert money["bad"]["pass"] == amount(cost(FLAGGED)[BAD].sum())
    assert money["All"]["All"] == amount(cost(FLAGGED).sum())

    second, rows = seen.table("month")["2"], MONTH == 2
    assert second["flag"] == share(FLAGGED[rows].mean())
    assert second["Expected cost"] == amount(cost(FLAGGED, P)[rows].mean())
    assert second["Realized cost"] == amount(cost(FLAGGED)[rows].mean())
    assert second["Gain"] == amount(saved[rows].mean())

    doubled = seen.table("Number")["lgd"]["If double: changed"]
    assert doubled == share(((P * 1.5 * AMOUNT > (1 - P) * 2) != FLAGGED).mean())
    assert "no clear gain" in seen.text
    assert not re.search("too hopeful|clearly worse|too narrow", seen.text)


def test_a_hopeful_model_and_a_worse_policy_are_said_to_be_so():
    seen = page(ROWS.with_columns(p_bad=P / 10, bad=P), baseline=pu.Policy("bad", LOANS))
    assert "The policy did worse than the baseline policy." in seen.text
    assert "The model is too hopeful" in seen.text
    assert "Calibrating the probabilities would gain" in seen.text
    assert "cannot tell the policy from" in page(ROWS.head(5)).text
    assert "may be too narrow" in page(ROWS.head(50)).text


@pytest.mark.parametrize("kind", ["promise", "abstain"])
def test_no_gain_from_calibrating_is_claimed_for_a_rule_that_the_policy_does_not_follow(kind):
    rows = ROWS.with_columns(p_bad=P**0.2)
    costs = pu.Cost({"ok": {"pass": 0, "flag": 2}, "bad": {"pass": 5, "flag": 0}})
    plain = pu.Policy("p_bad", costs)
    if kind == "promise":
        # The cut is an order statistic, which no rising calibration moves.
        policy = plain.guarantee(rows, pu.Rate("ok", "flag", at_most=0.2), actual="truth")
    else:
        policy = plain.replace(abstain_below=0.8, abstain_as="pass")
    seen = page(rows, policy)
    assert "would gain" in page(rows, plain).text
    assert "would gain" not in seen.text
    assert "its gain is not estimated" in seen.text
    assert seen.table("Stated") == page(rows, plain).table("Stated")
    assert ("where it does not abstain" in seen.text) == (kind == "abstain")


def test_a_period_that_went_wrong_is_named_at_the_top():
    stale = ROWS.with_columns(p_bad=np.where(MONTH == 3, P / 5, P))
    assert re.search("In 1 of 3 groups .* In “3” the cost was", page(stale, by="month").text)


@pytest.mark.parametrize("actual", [None, pl.lit(None, pl.String)])
def test_without_outcomes_it_shows_what_the_model_expects(actual):
    seen = page(actual=actual, by="month")
    saved = min(cost(True, P).mean(), cost(False, P).mean()) - cost(FLAGGED, P).mean()
    assert "the model's own claim" in seen.text
    assert f"saving of {amount(saved)} per row" in seen.text
    assert seen.table("Decision")["flag"]["Rows"] == f"{FLAGGED.sum():,}"
    assert list(seen.table("month")["1"]) == [
        "Rows",
        "pass",
        "flag",
        "Expected cost",
        "Expected gain",
    ]
    assert "lgd" in seen.table("Number")


def test_baselines():
    old = pl.when(pl.col("p_bad") > 0.5).then(pl.lit("flag")).otherwise(pl.lit("pass"))
    frame = ROWS.with_columns(old=old, flag=old)
    even = pu.Cost({"ok": {"flag": 1, "pass": 0}, "bad": {"flag": 0, "pass": 1}})
    for baseline in "old", old, pl.col("flag"), pu.Policy("p_bad", even):
        assert f"against {amount(cost(P > 0.5).mean())}." in page(frame, baseline=baseline).text
    with pytest.raises(pu.BindingError, match=r"both a column and .* pl\.lit\(name\)"):
        page(frame, baseline="flag")
    assert f"against {amount(cost(True).mean())}." in page(frame, baseline=pl.lit("flag")).text
    with pytest.raises(pu.BindingError, match="neither a column nor"):
        page(baseline="olds")


@pytest.mark.parametrize("abstain_as", ["abstain", None])
def test_rows_that_are_left_out_are_owned_up_to(abstain_as):
    row = pl.int_range(N)
    frame = ROWS.with_columns(
        pl.when(row >= 20).then("p_bad").otherwise(7), pl.when(row < N - 100).then("truth")
    )
    policy = POLICY.replace(abstain_below=0.7, abstain_as=abstain_as)
    with pytest.raises(pu.InvalidDataError, match=r"replace\(strict=False\)"):
        page(frame, policy)
    seen, unsure = page(frame, policy.replace(strict=False), by="month"), abs(P - 0.5) < 0.2
    assert "on the rows that it answered" in seen.text
    assert f"no price for what {unsure[20:].sum()} rows" in seen.text
    assert "20 rows (1.0%) got no decision" in seen.text
    assert "The outcome is not known for 100 rows (5.0%)" in seen.text
    assert f"On {(~unsure[20:-100]).sum():,} rows with a known outcome" in seen.text
    assert seen.table("month")["1"]["No outcome"] == share(
        (MONTH[-100:] == 1).sum(), (MONTH == 1).sum()
    )


def test_a_promise_is_checked_and_its_prices_are_not_money():
    policy = POLICY.guarantee(ROWS, pu.Rate("bad", "flag", at_least=0.9), actual="truth")
    flagged = (ROWS.select(policy.decide()).to_series() == "flag").to_numpy()
    seen = page(policy=policy)
    (line,) = seen.table("Target").values()
    assert f"({(BAD & flagged).sum()} of {BAD.sum()})" in line["In these rows"]
    assert line["State"] == "kept"
    assert f"it costs {amount(cost(flagged).mean())} per row" in seen.text
    assert f"expect a cost of {amount(cost(flagged, P).mean())} per row" in seen.text
    assert "A promise is broken" in page(ROWS.with_columns(pl.col("p_bad") / 4), policy).text


@pytest.mark.parametrize(
    "policy",
    [
        POLICY,
        pu.Policy("p_bad", outcomes=["ok", "bad"]),
        pu.Policy("logit_bad", COSTS, logits=True),
        pu.Policy("pairs", COSTS),
        pu.Policy("pairs", outcomes=["bad", "ok"]),
        pu.Policy("pairs", COSTS, outcomes=["bad", "ok"]),
        pu.Policy("top", COSTS, labels="label"),
    ],
    ids=["lone", "no table", "logits", "pairs", "pairs alone", "pairs reordered", "labelled"],
)
def test_rows_that_the_calibration_saw(policy):
    frame = ROWS.with_columns(
        logit_bad=np.log(P / (1 - P)),
        top=np.maximum(P, 1 - P),
        label=pl.Series(np.where(P > 0.5, "bad", "ok")),
    ).with_columns(pairs=pl.concat_list(pl.struct("label", score="top")))
    policy = policy.calibrated(frame.head(1000), actual="truth")
    caught = pu.Rate("bad", "flag" if policy.table else "bad", at_least=0.97)
    promising = policy.guarantee(frame.tail(1000), caught, actual="truth")
    assert promising.promise.prices
    for each in policy, promising:
        assert "calibrated on these very rows" in page(frame.head(1000), each).text
        assert "calibrated on these very rows" not in page(frame.tail(1000), each).text


@pytest.mark.parametrize(
    "table", [COSTS, LOANS.at(lgd=1).with_cell("bad", "pass", pl.col("amount") + 0)]
)
def test_cells_stand_in_for_parameters(table):
    table = pu.Cost({o: {a: table[o, a] for a in table.actions} for o in table.outcomes})
    lines = page(policy=pu.Policy("p_bad", table)).table("Number")
    miss, alarm = (AMOUNT, 2) if table.columns else (9, 1)
    changed = (P * miss > (1 - P) * alarm) != (P * miss / 2 > (1 - P) * alarm)
    assert len(lines) == 2
    assert list(lines.values())[1]["If half: changed"] == share(changed.mean())


@pytest.mark.parametrize(
    "policy",
    [
        pu.Policy(["p_ok", "p_bad"]),
        pu.Policy("p_bad", outcomes=["ok", "bad"]),
        pu.Policy("both", COSTS, outcomes=["bad", "ok"]),
        pu.Policy("logit_bad", COSTS, logits=True, default="later"),
        pu.Policy("score", COSTS, outcomes="ok"),
        pu.Policy("top", COSTS, labels="label"),
        pu.Policy("p_bad", COSTS, source_priors=EVEN, target_priors={"bad": "half"}),
    ],
    ids=["no table", "lone and no table", "array", "logits", "outcomes", "labelled", "priors"],
)
def test_every_kind_of_policy(policy):
    frame = ROWS.with_columns(half=0.5, p_ok=1 - P, score=1 - P, logit_bad=np.log(P / (1 - P)))
    frame = frame.with_columns(both=pl.concat_arr("p_bad", "p_ok"), top=np.maximum(P, 1 - P))
    frame = frame.with_columns(label=pl.Series(np.where(P > 0.5, "bad", "ok")))
    wanted = np.where(P > 0.1, ~BAD, 9 * BAD).mean() if policy.table else ((P > 0.5) == BAD).mean()
    seen = page(frame, policy)
    assert re.search(f"it (costs|earns) {amount(wanted)} per row", seen.text)
    assert "no clear gain" in seen.text


def test_actions_that_change_the_outcome():
    frame = ROWS.select(untreated="p_bad", treated=pl.col("p_bad") / 2, truth="truth")
    table = pu.Cost({"ok": {"wait": 0, "treat": 1}, "bad": {"wait": 10, "treat": 11}})
    policy = pu.Policy({"treat": "treated", "wait": "untreated"}, table, outcomes="bad")
    with pytest.raises(pu.SpecificationError, match="Leave actual out"):
        page(frame, policy)
    response = pu.Policy("untreated", table, outcomes="bad")
    with pytest.raises(pu.SpecificationError, match="baseline's actions change"):
        pu.report(frame, response, actual="truth", baseline=policy)
    seen = page(frame, policy, None)
    assert f"costs {amount(np.minimum(10 * P, 1 + 5 * P).mean())} per row" in seen.text
    doubled = seen.table("Number")["(ok, treat)"]["If double: changed"]
    assert doubled == share(((P > 0.2) != (10 * P > 2 + 4.5 * P)).mean())


def test_many_classes_fit_on_the_page(monkeypatch):
    monkeypatch.setattr(doubts, "_MOST_ROWS", 500)
    p = rng.dirichlet(np.full(40, 0.1), N)
    frame = pl.DataFrame({"p": p, "truth": [rng.choice(40, p=row) for row in p]})
    seen = page(frame, pu.Policy("p", pu.Cost.zero_one(range(40))))
    counts = seen.table("Outcome \\ decision")
    assert len(counts["All"]) == 13
    assert sum(int(n.replace(",", "")) for n in counts["All"].values()) == 2 * N
    assert "use a sample of" in seen.text


def test_text_stays_text_in_the_page_and_in_its_charts(tmp_path):
    evil = '</td><script src="x">&amp;\'\\'
    table = pu.Cost({"ok": {"pass": 0, evil: 1}, evil: {"pass": 9, evil: 0}})
    frame = ROWS.select(
        pl.format("{}{}", pl.lit(evil), "month").alias(evil),
        "p_bad",
        truth=pl.col("truth").replace("bad", evil),
    )
    policy = pu.Policy("p_bad", table, outcomes=evil)
    report = pu.report(frame, policy, "truth", by=evil, title=evil)
    seen = Page(report)
    assert not {"script", "link", "a", "iframe"} & set(seen.tags)
    assert evil in seen.table("Outcome \\ decision")
    assert list(seen.table(evil)) == [f"{evil}{month}" for month in (1, 2, 3)]
    assert len(seen.pictures) == 3
    for picture in seen.pictures:
        assert not [node for node in ElementTree.fromstring(picture).iter() if "script" in node.tag]
    report.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8") == report.html
    assert report._repr_html_() in report.html


def test_the_most_groups_with_their_chart_stay_under_two_megabytes():
    frame = pl.concat([ROWS] * 5).with_columns(day=pl.int_range(5 * N) // 5)
    frame = frame.with_columns(pl.format("{} {}", "day", pl.lit("x" * 200)))
    assert len(pu.report(frame, POLICY, "truth", by="day").html.encode()) < 2_000_000
    with pytest.raises(pu.SpecificationError, match="more than 2,000 groups"):
        page(frame, by=["day", "month"])


def test_what_cannot_be_reported():
    with pytest.raises(pu.SpecificationError, match=r"pu\.Policy"):
        page(policy=COSTS)
    with pytest.raises(pu.InvalidDataError, match="no rows"):
        page(ROWS.clear())
    with pytest.raises(pu.BindingError, match="'good' is not one of the outcomes"):
        page(actual=pl.col("truth").replace("ok", "good"))
    assert "two outcomes need two rows" in page(ROWS.filter(truth="ok")).text


def test_numbers_never_round_to_all_or_nothing():
    assert [share(n, 100_000) for n in (0, 1, 12_340, 99_999)] == [
        "0%",
        "0.001%",
        "12.3%",
        "99.999%",
    ]
    assert [amount(x) for x in (-0.0, 0.012345, 1234567.8)] == ["0", "0.0123", "1,234,568"]


def test_rows_that_got_the_default_or_have_no_cells_are_owned_up_to():
    costs = pu.Cost({"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "amount", "flag": 0}})
    frame = pl.DataFrame({"p_bad": [0.2, None, 0.2, 0.6], "amount": [1, 1, None, 1], "truth": "ok"})
    seen = page(frame, pu.Policy("p_bad", costs, default="flag"))
    assert "2 rows (50.0%) got \u201cflag\u201d by default" in seen.text
    assert "cells are missing for 1 row (25.0%)" in seen.text


def test_a_true_model_of_rare_events_is_not_accused():
    random = np.random.default_rng(5)
    p = random.beta(1, 300, 20_000)
    truth = np.where(random.random(20_000) < p, "bad", "ok")
    frame = pl.DataFrame({"p_bad": p, "truth": truth, "month": np.arange(20_000) % 100})
    seen = page(frame, pu.Policy("p_bad", COSTS), by="month")
    assert sum("*" in str(row) for row in seen.table("month").values()) <= 8
    assert (
        "too gloomy" not in page(frame.filter(truth="ok").head(100), pu.Policy("p_bad", COSTS)).text
    )


@pytest.mark.parametrize(
    "target",
    [
        pu.Rate("bad", "pass", at_most=0.2),
        pu.Rate("ok", "flag", at_most=0.2),
        pu.Rate("bad", "flag", among="action", at_least=0.3),
        pu.Rate("bad", "pass", among="rows", at_most=0.05),
    ],
)
def test_a_promise_is_not_judged_by_the_loans_that_were_granted(target):
    policy = POLICY.guarantee(ROWS, target, actual="truth")

    def state(known):
        seen = page(ROWS.with_columns(truth=pl.when(known).then("truth")), policy)
        assert "A promise is broken" not in seen.text
        return seen.table("Target")[str(target)]["State"]

    assert state(pl.int_range(N) > 0) == "kept"
    # A share of all rows that counts only granted loans is known without the others.
    wanted = "kept" if target.among == "rows" else "depends on the missing outcomes"
    assert state(policy.decide() == "pass").startswith(wanted)


def test_a_groups_realized_value_says_that_it_leaves_out_the_default():
    scored = np.arange(N) % 2 == 0
    rows = ROWS.with_columns(pl.when(pl.Series(scored)).then("p_bad"))
    line = page(rows, POLICY.replace(default="pass"), by="month").table("month")["1"]
    wanted = amount(cost(FLAGGED)[scored & (MONTH == 1)].mean())
    assert line["Realized cost, without the default"].rstrip(" *") == wanted


def test_nulls_that_take_one_outcome_give_no_verdict_and_no_promise():
    holed = ROWS.with_columns(amount=pl.when(truth="bad").then("amount"))
    precision = pu.Rate("bad", "flag", among="action", at_least=0.9)
    with pytest.raises(pu.InvalidDataError, match="with the outcome 'ok' have a null"):
        POLICY.guarantee(holed, precision, actual="truth")
    with pytest.raises(pu.InvalidDataError, match="with the outcome 'ok' have a null"):
        pu.report(holed, POLICY, actual="truth", baseline="pass")
    joined = ROWS.with_columns(truth=pl.when(truth="bad").then("truth"))
    with pytest.raises(pu.InvalidDataError, match="as after a left join"):
        pu.report(joined, POLICY, actual="truth", baseline="pass")
    filled = pu.report(joined, POLICY, actual=pl.col("truth").fill_null("ok"), baseline="pass")
    assert f"costs {amount(cost(FLAGGED).mean())} per row" in filled.html


@pytest.mark.parametrize("baseline", ["old", pl.col("p_bad") > 0.5, pl.lit(True)])
def test_a_baseline_that_holds_no_actions_gets_no_hint_of_another_function(baseline):
    with pytest.raises(
        pu.BindingError, match=r"not one of the actions \['pass', 'flag'\]"
    ) as found:
        pu.report(ROWS.with_columns(old=True), POLICY, "truth", baseline)
    assert "abstain_as" not in str(found.value)
