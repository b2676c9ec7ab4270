"""One answer in every context, from an input that is computed once, in flat memory."""

import functools
import itertools
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_utility as pu
from polars_utility._engine.expressions import is_eager
from tests.support import python, utility

TABLE = utility([[0, -1, 2], [-9, 0, -3]])
PER_ROW = utility([[0, -1, "x"], ["3 * x", 0, -3]])
ENGINES = ["streaming", "in-memory"]
LOGGED = {"logged": "e", "propensity": "p"}
JUDGEMENTS = {
    "counts": lambda d: pu.evaluate(d, TABLE, actual="y", abstain_as=-1),
    "priors": lambda d: pu.evaluate(d, TABLE, actual="y", abstain_as=-1, priors={1: 0.2}),
    "many labels": lambda d: pu.evaluate(
        d, utility(np.eye(30) + np.arange(30)), actual="y", abstain_as=-1
    ),
    "sums": lambda d: pu.evaluate(d, PER_ROW, actual="y", abstain_as=-1, weights="w"),
    "strata": lambda d: pu.evaluate(
        d, PER_ROW, actual="y", abstain_as=-1, weights="w", priors={1: 0.2}
    ),
    "compare": lambda d: pu.compare(d, TABLE, other="e", actual="y", abstain_as=-1),
    "logged": lambda d: pu.evaluate(d, PER_ROW, actual="y", abstain_as=-1, weights="w", **LOGGED),
    "loss": lambda d: pu.compare(d, pu.losses.squared(), other="e", actual=2, weights="w"),
}


def log(rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        name: rng.integers(count, size=rows)
        for name, count in zip("gyde", (3, 2, 4, 3), strict=True)
    }
    frame = pl.DataFrame(columns).with_columns(
        d=pl.col("d") - 1,
        x=rng.normal(size=rows),
        w=rng.integers(3, size=rows),
        p=rng.uniform(0.1, 1, rows),
    )
    return frame.with_columns(pl.when(pl.Series(rng.random(rows) > 0.03)).then(c) for c in "ydxw")


@pytest.mark.parametrize("name", JUDGEMENTS)
def test_every_context_gives_the_same_scores(name):
    frame, judge = log(3000), JUDGEMENTS[name]("d").alias("r")
    wanted = [pytest.approx(frame.filter(g=g).select(judge).item()) for g in range(3)]
    query, key = frame.lazy(), pl.col("g")
    queries = [
        query.group_by("g").agg(judge),
        query.group_by(hidden=key).agg(judge).rename({"hidden": "g"}),
        query.with_columns(one=1).group_by("one", z=key).agg(judge).rename({"z": "g"}),
        query.select("g", judge.over("g")).unique("g"),
        query.sort("g").group_by_dynamic("g", every="1i").agg(judge),
        query.group_by("g").agg(JUDGEMENTS[name](pl.col("d").reverse().reverse()).alias("r")),
        pl.concat([query.filter(g=g).select(judge, g=pl.lit(g)) for g in range(3)]),
    ]
    with pl.Config(streaming_chunk_size=700):
        for query, engine in itertools.product(queries, ENGINES):
            assert query.sort("g").collect(engine=engine)["r"].to_list() == wanted
    assert frame.group_by("g").agg(judge).sort("g")["r"].to_list() == wanted


@pytest.mark.parametrize("name", ["counts", "strata"])
def test_threads_may_cut_a_batch_inside_a_group(name):
    frame, judge = log(400_000), JUDGEMENTS[name]("d").alias("r")
    summed = frame.group_by("g").agg(judge).sort("g")["r"].to_list()
    merged = frame.group_by(z="g").agg(judge).sort("z")["r"].to_list()
    assert merged == [pytest.approx(scores) for scores in summed]


@pytest.mark.parametrize("name", JUDGEMENTS)
@pytest.mark.parametrize("engine", ENGINES)
def test_no_rows(name, engine):
    query, judge = log(50).clear().lazy(), JUDGEMENTS[name]("d").alias("r")
    assert query.select(judge).collect(engine=engine).item()["n"] == 0
    for key in "g", pl.col("g").alias("z"):
        assert query.group_by(key).agg(judge).collect(engine=engine).is_empty()


def test_an_eager_query_is_told_from_a_lazy_one():
    seen, frame = [], pl.DataFrame({"g": [1]})
    probe = pl.col("g").pipe_with_dtype(lambda e, _: seen.append(is_eager()) or e).alias("x")
    frame.group_by("g").agg(probe), frame.select(probe)
    assert set(seen) == {True}
    seen.clear()
    frame.lazy().group_by("g").agg(probe).collect(), frame.lazy().select(probe).collect_schema()
    assert set(seen) == {False}


def test_filtered_inputs_and_lists():
    frame = log(300).drop_nulls().filter(pl.col("d") >= 0)
    wanted = pytest.approx(frame.filter(g=1).select(pu.evaluate("d", TABLE, actual="y")).item())
    d, y = (pl.col(name).filter(g=1) for name in "dy")
    assert frame.select(pu.evaluate(d, TABLE, actual=y)).item() == wanted
    by_group = frame.group_by("g").agg(pu.evaluate(d, TABLE, actual=y)).sort("g")["evaluation"]
    assert (by_group[0]["n"], by_group[1]) == (0, wanted)
    lists = frame.group_by("g").agg(rows=pl.struct("d", "y")).sort("g")
    d, y = (pl.element().struct.field(name) for name in "dy")
    inside = pl.col("rows").list.agg(pu.evaluate(d, TABLE, actual=y))
    assert lists.select(inside).to_series()[1] == wanted


def test_a_function_of_the_whole_group_is_not_run_on_batches():
    frame = log(3000).drop_nulls()
    above = pl.col("x").map_batches(lambda x: (x > x.median()).cast(pl.Int64), pl.Int64)
    judge, stored = (pu.evaluate(d, TABLE, actual="y") for d in (above, "above"))
    with pl.Config(streaming_chunk_size=500):
        result = frame.lazy().group_by("g").agg(judge).sort("g").collect()["evaluation"]
    wanted = frame.with_columns(above=above.over("g")).group_by("g").agg(stored).sort("g")
    assert result.to_list() == list(map(pytest.approx, wanted["evaluation"]))


@pytest.mark.parametrize("name", JUDGEMENTS)
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("engine", ENGINES)
def test_the_input_is_computed_once(name, grouped, engine):
    seen = []
    spy = pl.col("d").map_batches(lambda s: seen.append(len(s)) or s, pl.Int64, is_elementwise=True)
    query, judge = log(2000).lazy(), JUDGEMENTS[name](spy)
    query = query.group_by("g").agg(judge) if grouped else query.select(judge)
    query.collect(engine=engine)
    # A streaming group_by of Polars itself evaluates a few rows twice.
    assert 0 < sum(seen) < 2000 * (1.5 if grouped else 1.001)
    plan = query.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
    assert "in-memory-map" not in plan
    assert "implode" not in plan


MEMORY = """
import re, sys, numpy as np, polars as pl, polars_utility as pu
rng = np.random.default_rng(0)
pl.DataFrame({"p_1": rng.random(10**6), "y": rng.integers(2, size=10**6), "x": rng.random(10**6),
              "g": rng.integers(9, size=10**6)}).write_parquet(sys.argv[1])
table = pu.Cost.from_matrix([[0, 1], [pl.col("x"), 0]])
judge = pu.evaluate(pu.decide("p_1", table), table, actual="y")
counts = pu.evaluate("y", pu.Cost.zero_one([0, 1]), actual="y")
for copies in 14, 54:
    scan = pl.scan_parquet([sys.argv[1]] * copies)
    assert scan.select(judge).collect().item()["n"] == copies * 10**6
    scan.group_by("g").agg(judge, counts=counts).collect()
    scan.select(counts).collect()
    # Unlike getrusage, this peak does not start at that of the parent process.
    print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


@pytest.mark.skipif("sys.platform != 'linux'", reason="reads the peak memory as Linux reports it")
def test_memory_is_flat_on_a_scan(tmp_path):
    result = python(MEMORY, tmp_path / "log.parquet")
    assert not result.stderr
    few, many = map(int, result.stdout.split())
    assert many - few < 250  # In megabytes. The added rows take up 1,280.


def test_a_large_table_of_per_row_cells():
    rng = np.random.default_rng(0)
    y, d = rng.integers(30, size=(2, 1000))
    frame = pl.DataFrame({"y": y, "d": d, "x": rng.random(1000), "g": 1})
    factors = rng.normal(size=(30, 30))
    table = pu.Utility.from_function(lambda k, a: pl.col("x") * factors[k, a], range(30))
    cells = factors[y] * frame["x"].to_numpy()[:, None]
    wanted = [cells[range(1000), d].mean(), cells.mean(axis=0).max(), cells.max(axis=1).mean()]
    judge = pu.evaluate("d", table, actual="y")
    for result in frame.select(judge), frame.lazy().group_by("g").agg(judge).collect():
        scores = result["evaluation"].item()
        assert [scores[f"{k}_utility"] for k in ("mean", "baseline", "perfect")] == pytest.approx(
            wanted
        )


@pytest.mark.parametrize("scale", [None, 1e-300, 1, 1e160])
@pytest.mark.parametrize("key", [None, "g", pl.col("g").alias("z")])
def test_the_standard_error_keeps_its_digits(scale, key):
    """The groups' utilities lie near 1e9 and near 0, and so does the table's other action."""
    rng = np.random.default_rng(0)
    noise, w = rng.integers(-8, 9, 4000) / 8, rng.uniform(1, 2, 4000) if scale else np.ones(4000)
    frame = pl.DataFrame(
        {
            "x": noise + np.repeat([1e9, 0], 2000),
            "g": np.repeat([0, 1], 2000),
            "y": 0,
            "w": w * (scale or 1),
        }
    )
    options = {"u": utility([["x", 0], [0, 0]]), "actual": "y", "weights": scale and "w"}
    w, noise = w.reshape(2, -1), noise.reshape(2, -1)
    deviations = noise - np.average(noise, axis=1, weights=w, keepdims=True)
    wanted = np.sqrt(((w * deviations) ** 2).sum(axis=1) * 2000 / 1999) / w.sum(axis=1)
    assert scale or wanted == pytest.approx(stats.sem(noise, axis=1))
    for judge in pu.evaluate("y", **options), pu.compare("y", other=pl.lit(1), **options):
        error, query = judge.struct.field("standard_error"), frame.lazy()
        query = (
            query.filter(g=0).select(error)
            if key is None
            else query.group_by(key).agg(error).sort(pl.first())
        )
        with pl.Config(streaming_chunk_size=900):
            found = query.collect()["standard_error"].to_list()
        assert found == pytest.approx(wanted[: len(found)], rel=1e-6)


def test_an_evaluation_pickles_and_can_be_used_again():
    judge = pickle.loads(pickle.dumps(JUDGEMENTS["sums"]("d")))
    for seed in 1, 2:
        frame = log(100, seed).with_columns(g=1)
        wanted = pytest.approx(frame.select(judge).item())
        query = frame.lazy().group_by("g").agg(judge)
        assert [query.collect()["evaluation"].item() for _ in range(2)] == [wanted] * 2


def test_columns_named_like_patterns():
    frame = log(50).cast({"d": pl.String})
    odd, judge = frame.rename({"d": "^d$", "y": "*"}).lazy(), JUDGEMENTS["counts"]("d")
    by_place = pu.evaluate(pl.nth(2), TABLE, actual=pl.nth(1), abstain_as=-1)
    assert odd.select(by_place).collect().equals(frame.select(judge))
    assert (
        odd.group_by("g")
        .agg(by_place)
        .sort("g")
        .collect()
        .equals(frame.group_by("g").agg(judge).sort("g"))
    )


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt8, pl.Enum(["5", "0", "spare", "1", "2", "3"])])
@pytest.mark.parametrize("abstain_as", [5, None])
def test_stored_labels_are_counted_as_computed_ones_are(dtype, abstain_as):
    abstained = pl.when(d=-1).then(abstain_as).otherwise("d")
    frame = log(500).with_columns(d=abstained.cast(pl.String).cast(dtype), y=pl.col("y") == 1)
    options = {"u": TABLE, "actual": "y", "abstain_as": abstain_as}
    for judge in pu.evaluate, functools.partial(pu.compare, other=pl.lit("2")):
        stored, computed = (judge(d, **options).alias("r") for d in ("d", pl.col("d").shift(0)))
        for rows in frame, frame.clear():
            assert rows.select(stored).item() == pytest.approx(rows.select(computed).item())
        ours, theirs = (
            frame.lazy().group_by("g").agg(e).sort("g").collect() for e in (stored, computed)
        )
        assert ours["r"].to_list() == list(map(pytest.approx, theirs["r"]))
        odd = frame.with_columns(
            d=pl.when(pl.row_index() == 7).then(pl.lit("3").cast(dtype)).otherwise("d")
        )
        for query in odd.lazy().select(stored), odd.lazy().group_by("g").agg(stored):
            with pytest.raises(pu.BindingError, match=r"label '?3'? is not"):
                query.collect()


@pytest.mark.parametrize("engine", ENGINES)
def test_rolling_windows(engine):
    rows = pl.LazyFrame({"i": range(4), "d": [0, 2, 1, 0], "y": [1, 0, 0, 1], "x": [1, 2, 3, 4]})
    mean = pu.evaluate("d", PER_ROW, actual="y").struct["mean_utility"]
    windows = rows.rolling("i", period="2i").agg(mean).collect(engine=engine)
    assert windows["mean_utility"].to_list() == [3, 2.5, 0.5, 5.5]
