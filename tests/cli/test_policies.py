"""Policies saved and used on the command line."""

import json

import polars as pl
import pytest

import polars_utility as pu
from tests.cli.support import refusal, run, words, write

FLAGS = "--cost per_row.csv --logits --source-priors ok=0.5,bad=0.5 --target-priors bad=0.2"


def apply(options=""):
    run(f"decide in.csv --policy policy.toml -o out.parquet {options}")
    return pl.read_parquet("out.parquet")["decision"].to_list()


@pytest.mark.parametrize("rest", ["in.csv -o first.csv", "in.csv", "--columns logit_bad"])
def test_the_saved_policy_is_the_one_that_the_flags_describe(rest):
    write("in.csv", "logit_bad,amount\n0,1\n0,3\n")
    printed = run(f"decide {rest} {FLAGS} --save-policy policy.toml")
    priors = {"source_priors": {"ok": 0.5, "bad": 0.5}, "target_priors": {"bad": 0.2}}
    policy = pu.Policy("logit_bad", pu.Cost.read("per_row.csv"), logits=True, **priors)
    assert pu.Policy.read("policy.toml").fingerprint == policy.fingerprint
    assert policy.fingerprint in printed
    assert apply() == ["pass", "flag"]
    metadata = pl.read_parquet_metadata("out.parquet")
    assert metadata["polars_utility.fingerprint"] == policy.fingerprint


def test_a_lenient_policy_gives_its_default_unless_rows_are_set_aside():
    pu.Policy("p_bad", pu.Cost.read("costs.csv"), default="hold", strict=False).write("policy.toml")
    write("in.csv", "id,P_BAD\n1,0.5\n2,\n3,7\n4,high\n")
    assert apply() == ["flag", "hold", "hold", "hold"]
    assert apply("--rejects bad.csv") == ["flag", "hold"]


def test_a_policy_with_no_table():
    pu.Policy(["cat", "dog"]).write("policy.toml")
    write("in.csv", "cat,dog\n0.2,0.8\n")
    assert apply() == ["dog"]
    assert "cat" in run("inspect --policy policy.toml")


def test_a_policy_under_a_capacity():
    run("decide in.csv --cost costs.csv --save-policy policy.toml")
    assert apply("--capacity flag=0") == ["pass", "pass", None]


def test_a_policy_whose_actions_change_the_outcome_is_not_judged_by_its_table_alone():
    worth = pu.Utility({0: {"none": 0, "offer": -5}, 1: {"none": 40, "offer": 35}})
    pu.Policy({"none": "p_alone", "offer": "p_helped"}, worth).write("policy.toml")
    write("in.csv", "p_alone,p_helped,y\n0.1,0.5,1\n0.3,0.3,0\n")
    assert apply() == ["offer", "none"]
    assert "Never chosen" not in run("inspect --policy policy.toml")
    assert json.loads(run("inspect --policy policy.toml --json")).keys() == {"fingerprint", "table"}
    assert "logged=" in refusal("evaluate out.parquet --policy policy.toml --actual y")


@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
@pytest.mark.parametrize(("level", "abstained", "missing"), [(0.8, 1 / 3, 0), (None, 0, 1)])
def test_a_null_is_an_abstention_if_the_policy_abstains_so(output, level, abstained, missing):
    costs = pu.Cost.read("costs.csv")
    pu.Policy("p_bad", costs, abstain_below=level, abstain_as=None).write("policy.toml")
    write("in.csv", f"p_bad,y\n0.01,ok\n0.9,bad\n{0.5 if level else ''},ok\n")
    run(f"decide in.csv --policy policy.toml -o {output}")
    printed = run(f"evaluate {output} --policy policy.toml --actual y --json")
    scores = json.loads(printed)["evaluation"]
    assert (scores["abstention_rate"], scores["n_missing"]) == (pytest.approx(abstained), missing)
    assert scores["savings"] == (None if level else 1)


def test_inspect():
    run("decide in.csv --cost costs.csv --abstain-below 0.6 --save-policy policy.toml")
    fingerprint = pu.Policy.read("policy.toml").fingerprint
    printed = run("inspect --policy policy.toml")
    assert fingerprint in printed
    assert "0.6" in printed
    assert ["flag", "0.1", "1"] in words(printed)
    assert json.loads(run("inspect --policy policy.toml --json"))["fingerprint"] == fingerprint


@pytest.mark.parametrize(
    "rest, message",
    [
        ("-o out.csv --cost costs.csv", "--cost cannot go with --policy"),
        ("-o out.csv --abstain-below 0", "--abstain-below cannot go with --policy"),
        ("-o policy.toml --format csv", "is the policy"),
    ],
)
def test_a_policy_is_the_whole_rule(rest, message):
    run("decide in.csv --cost costs.csv --save-policy policy.toml")
    assert message in refusal(f"decide in.csv --policy policy.toml {rest}")


@pytest.mark.parametrize("parameters", [None, {"margin": 8}])
def test_an_explanation_leaves_the_margin_of_a_formula_alone(parameters):
    cells = {"ok": {"pass": 0, "flag": 1}, "bad": {"pass": "margin", "flag": 0}}
    pu.Policy("p_bad", pu.Cost(cells, parameters=parameters)).write("policy.toml")
    write("in.csv", f"p_bad,y,{'other' if parameters else 'margin'}\n0.0625,bad,8\n")
    run("decide in.csv --policy policy.toml --explain --overwrite -o out.csv")
    assert pl.read_csv("out.csv")["margin_"].item() == 0.9375 - 0.5
    figures = json.loads(run("evaluate out.csv --policy policy.toml --actual y --json"))
    assert figures["evaluation"]["mean_utility"] == -8


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "default, expected", [("manual", (2, 1, 0)), ("none", (2, 1, 0)), ("flag", (3, 0, -1 / 3))]
)
def test_a_policy_with_a_default_is_evaluated(default, expected, output):
    pu.Policy("p_bad", pu.Cost.read("costs.csv"), default=default).write("policy.toml")
    run(f"decide in.csv --policy policy.toml -o {output}")
    figures = json.loads(run(f"evaluate {output} --policy policy.toml --actual y --json"))
    found = [figures["evaluation"][name] for name in ("n", "n_missing", "mean_utility")]
    assert found == pytest.approx(expected)


def test_inspect_gives_the_thresholds_of_a_policy_for_one_row():
    run("decide --columns p_bad --cost per_row.csv --save-policy policy.toml")
    assert ["flag", "0.2", "1"] in words(run("inspect --policy policy.toml --set amount=2"))
    assert "not for 'lgd'" in refusal("inspect --policy policy.toml --set lgd=2")
