import itertools
import pickle
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from polars_utility._engine import batch
from tests.support import COSTS, python

rng = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "id": [f"{i:03}" for i in range(200)],
        "p_bad": rng.random(200),
        "x": rng.random(200),
        "y": "ok",
    }
)
FRAME = FRAME.with_columns(p_ok=pl.when(pl.col("x") > 0.1).then(1 - pl.col("p_bad")))
BOTH, EVEN = pl.col("^p_.*$"), {"ok": 0.5, "bad": 0.5}
DECIDE, NORMAL = BOTH.utility.decide(COSTS), pu.forecast.normal(mean="p_bad", sd="x")


class Coin:
    classes_ = (0, 1)

    def predict_proba(self, features):
        return np.column_stack([features[:, 0], 1 - features[:, 0]])


ROWWISE = {
    "decide": DECIDE,
    "per_row": BOTH.utility.decide(COSTS.with_action("hold", "2 * x")),
    "expected": BOTH.utility.expected(COSTS),
    "explain": BOTH.utility.explain(COSTS),
    "diagnose": BOTH.utility.diagnose(COSTS),
    "classify": BOTH.utility.classify(),
    "from_logits": BOTH.utility.from_logits(),
    "normalize": BOTH.utility.normalize(),
    "posterior": BOTH.utility.posterior(EVEN),
    "shift_priors": BOTH.utility.shift_priors(EVEN, {"bad": "x"}),
    "from_model": pu.from_model(Coin(), "x"),
    "predict": NORMAL.utility.predict(pu.losses.linear(3)),
    "expected_at": NORMAL.utility.expected_at(pu.losses.linear(3), "x"),
    "to_probabilities": NORMAL.utility.to_probabilities([0.5], ["ok", "bad"]),
    "realized": DECIDE.utility.realized(COSTS, actual="y"),
    "regret": DECIDE.utility.regret(COSTS, actual="y"),
    "regret_of_prediction": pu.regret("x", pu.losses.squared(), actual="p_bad"),
}


@pytest.mark.parametrize("name", ROWWISE)
def test_every_rowwise_expression_sinks_in_bounded_batches(name, tmp_path, monkeypatch):
    heights, plain = [], batch.Batch.__init__
    monkeypatch.setattr(
        batch.Batch,
        "__init__",
        lambda self, series: (plain(self, series), heights.append(self.height))[0],
    )
    large = FRAME.sample(400_000, with_replacement=True, seed=0)
    large.write_parquet(tmp_path / "in.parquet", row_group_size=50_000)
    query = pl.scan_parquet(tmp_path / "in.parquet").with_columns(result=ROWWISE[name])
    assert "in-memory-map" not in query.show_graph(
        plan_stage="physical", engine="streaming", raw_output=True
    )
    query.sink_parquet(tmp_path / "out.parquet")
    assert 0 < max(heights) <= 125_000
    assert pl.read_parquet(tmp_path / "out.parquet").equals(
        large.with_columns(result=ROWWISE[name])
    )


@given(st.lists(st.integers(0, 200), max_size=6), st.sampled_from([1, 50, None]))
def test_any_split_into_batches_gives_the_eager_result(cuts, batch_size):
    whole = FRAME.to_arrow().to_batches()[0]
    batches = [whole.slice(a, b - a) for a, b in itertools.pairwise([0, *sorted(cuts), 200])]
    reader = pu.stream(
        pa.RecordBatchReader.from_batches(whole.schema, batches), batch_size=batch_size, **ROWWISE
    )
    assert pl.DataFrame(reader.read_all()).equals(FRAME.with_columns(**ROWWISE))


CONNECTION = duckdb.connect()  # A relation does not keep its connection alive in every version.
SOURCES = {
    "table": lambda f: f.to_arrow(),
    "reader": lambda f: f.to_arrow().to_reader(7),
    "dataset": lambda f: ds.dataset(f.to_arrow()),
    "duckdb": lambda f: CONNECTION.from_arrow(f.to_arrow()),
    "eager": lambda f: f,
    "lazy": lambda f: f.lazy().with_columns(
        pl.col("x").map_batches(lambda s: s, pl.Float64, is_elementwise=True)
    ),
    "pandas": lambda f: f.to_pandas(),
    "stream": lambda f: pu.stream(f, x=pl.col("x")),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("frame", [FRAME, FRAME.clear()], ids=["full", "empty"])
def test_every_source(source, frame):
    reader = pu.stream(SOURCES[source](frame), DECIDE)
    assert reader.schema.names == [*frame.columns, "decision"]
    assert pl.DataFrame(reader.read_all()).equals(frame.with_columns(DECIDE))


def test_nothing_is_pulled_until_it_is_needed_and_other_columns_keep_their_types():
    pulled, part = (
        [],
        pa.record_batch({"p_bad": [0.5], "when": pa.array([1], pa.timestamp("s")), "note": ["x"]}),
    )

    def forever():
        while True:
            pulled.append(1)
            yield part

    reader = pu.stream(
        pa.RecordBatchReader.from_batches(part.schema, forever()),
        pu.decide("p_bad", COSTS),
        batch_size=1,
    )
    assert not pulled
    assert reader.read_next_batch().drop_columns("decision").equals(part)
    assert len(pulled) == 1


def test_duckdb_and_polars_can_query_the_result_without_deadlock():
    code = """
import duckdb, polars as pl, polars_utility as pu
decide = pu.decide(["a", "b"]).cast(pl.String)  # Polars' scan takes no Enum, not even its own.
rows = "select 0.2::double a, 0.8::double b from range(300000)"
lazy = pl.LazyFrame({"a": [0.2] * 300000, "b": 0.8}).with_columns(first=decide)
producer, consumer = duckdb.connect(), duckdb.connect()
for connection in producer, consumer, duckdb:
    connection.execute("set enable_progress_bar = false")  # It would print among the counts.
for source in (lambda: lazy), (lambda: producer.sql(rows)), (lambda: duckdb.sql(rows)):
    result = pu.stream(source(), decide)
    print(consumer.sql("select count(*) from result where decision = 'b'").fetchall()[0][0])
    del result
    print(pl.scan_arrow_c_stream(pu.stream(source(), decide)).collect().height)
"""
    assert python(code).stdout.split() == ["300000"] * 6


def test_a_stream_can_be_sunk_with_its_enums(tmp_path):
    pu.sink(
        pu.stream(FRAME.to_arrow().to_reader(7), DECIDE, batch_size=1), tmp_path / "out.parquet"
    )
    assert pl.read_parquet(tmp_path / "out.parquet").equals(FRAME.with_columns(DECIDE))


def test_a_spent_reader_is_not_mistaken_for_an_empty_one():
    reader = FRAME.to_arrow().to_reader()
    pu.stream(reader, DECIDE).read_all()
    with pytest.raises(pu.UtilityError, match="read before"):
        pu.stream(reader, DECIDE).read_all()


def test_errors_keep_their_type():
    with pytest.raises(pu.InvalidDataError, match="from_logits"):
        pu.stream(pa.table({"p_bad": [-3.0]}), pu.decide("p_bad", COSTS)).read_all()


@pytest.mark.parametrize(
    "expression",
    [
        pl.col("x").sum(),
        pl.col("x").drop_nulls(),
        (pl.col("p_bad") / pl.col("p_bad").max()).utility.decide(COSTS),
        pu.decide("p_bad", COSTS.with_action("hold", pl.col("x").mean())),
        BOTH.utility.expected(COSTS).utility.allocate(capacity={"flag": 1}),
        BOTH.utility.shift_priors(EVEN, BOTH.utility.estimate_priors(EVEN)),
        DECIDE.utility.evaluate(COSTS, actual="y"),
    ],
)
def test_what_is_not_rowwise_is_refused(expression):
    with pytest.raises(pu.SpecificationError, match="beyond its own row"):
        pu.stream(FRAME, expression)
    with pytest.raises(pu.SpecificationError, match="beyond its own row"):
        pu.arrow_mapper(expression).schema(FRAME.to_arrow())


def test_the_mapper_pickles_and_gives_types_that_spark_has():
    mapper, table = (
        pickle.loads(pickle.dumps(pu.arrow_mapper(ROWWISE["explain"]))),
        FRAME.to_arrow(),
    )
    result = pa.Table.from_batches(mapper(table.to_batches(64)))
    assert result.schema == mapper.schema(table.schema)
    assert result.schema.field("explanation").type.field("decision").type == pa.string()
    assert result.to_pylist() == FRAME.with_columns(ROWWISE["explain"]).to_dicts()


def test_a_reader_that_was_read_cannot_empty_an_output(tmp_path):
    reader = pu.stream(pa.table({"p_bad": [0.5]}), pu.decide("p_bad", COSTS))
    pl.DataFrame(reader.read_all()).write_parquet(tmp_path / "out.parquet")
    with pytest.raises(Exception, match="read before"):
        pu.sink(reader, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").height == 1


def list_view(rows):
    return pa.array(rows, pa.list_view(pa.float64()))


def tensor(rows):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(rows))


UNUSUAL = {
    "interval": lambda i: pa.array([(1, 2, i)] * 2, pa.month_day_nano_interval()),
    "offset zone": lambda i: pa.array([i, 2], pa.timestamp("us", "+05:30")),
    "decimal256": lambda i: pa.array([Decimal(i), None], pa.decimal256(50, 2)),
    "nested decimal256": lambda i: pa.array([[Decimal(i)], []], pa.list_(pa.decimal256(50, 2))),
    "union": lambda i: pa.UnionArray.from_sparse(
        pa.array([0, 1], pa.int8()), [pa.array([i, 2]), pa.array(["a", "b"])]
    ),
    "run-end": lambda i: pa.RunEndEncodedArray.from_arrays([2], [i]),
    "list view": lambda i: list_view([[i], None]),
    "tensor": lambda i: tensor([[i, 2.0], [3, 4]]),
    "image": lambda i: tensor(np.full((2, 2, 2), i)),
    "dictionaries that differ": lambda i: pa.DictionaryArray.from_arrays(
        pa.array([0, 99], pa.int8()), [f"{i}-{k}" for k in range(100)]
    ),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_unused_columns_of_any_type_pass_through(kind, capfd):
    batches = [pa.record_batch({"odd": UNUSUAL[kind](i), "p_bad": [0.05, 0.5]}) for i in range(3)]
    source = pa.Table.from_batches(batches)
    result = pu.stream(source, pl.col("^p_.*$").utility.decide(COSTS)).read_all()
    assert result["decision"].to_pylist() == ["pass", "flag"] * 3
    assert result.schema.field("odd") == source.schema.field("odd")
    assert result["odd"].to_pylist() == source["odd"].to_pylist()
    assert pu.stream(source, run=pl.lit(7)).read_all()["run"].to_pylist() == [7] * 6
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "column, outcomes",
    [
        (list_view([[9, 9], [0.95, 0.05], [0.5, 0.5], None]).slice(1), ["ok", "bad"]),
        (tensor([[0.95, 0.05], [0.5, 0.5]]), ["ok", "bad"]),
        (pa.RunEndEncodedArray.from_arrays([2, 3, 4], [0.05, 0.5, None]).slice(1), "bad"),
    ],
    ids=["list view", "tensor", "run-end"],
)
def test_probabilities_may_be_stored_in_a_special_way(column, outcomes):
    result = pu.stream(pa.table({"p": column}), pu.decide("p", COSTS, outcomes=outcomes)).read_all()
    assert result["decision"].to_pylist() == ["pass", "flag", None][: len(column)]


def test_a_used_column_that_polars_cannot_hold_is_named(tmp_path):
    source = pa.table({"p_bad": pa.array([Decimal("0.5")], pa.decimal256(50, 2))})
    decide = pl.selectors.numeric().as_expr().utility.decide(COSTS)
    with pytest.raises(pu.BindingError, match=r"'p_bad', of type decimal256.*a double"):
        pu.stream(source, decide)
    with pytest.raises(pu.BindingError, match="cannot hold"):
        pu.sink(source, tmp_path / "out.parquet")
    doubles = source.cast(pa.schema({"p_bad": pa.float64()}))
    assert pu.stream(doubles, decide).read_all()["decision"].to_pylist() == ["flag"]


@pytest.mark.parametrize("source", ["pandas", "duckdb"])
@pytest.mark.parametrize("name", ["scanner", "scan_batches", "schema"])
def test_a_column_may_have_the_name_of_a_method(source, name):
    frame = FRAME.rename({"y": name})
    result = pu.stream(SOURCES[source](frame), DECIDE).read_all()
    assert pl.DataFrame(result).equals(frame.with_columns(DECIDE))


def test_two_columns_of_one_name_are_not_merged():
    with pytest.raises(pu.BindingError, match=r"several columns named \['id'\]"):
        pu.stream(pa.table([[1], [2], [0.5]], ["id", "id", "p_bad"]), pu.decide("p_bad", COSTS))


def test_large_batches_get_their_own_rows_back(tmp_path):
    large = FRAME.sample(70_000, with_replacement=True, seed=0)
    expressions = DECIDE, ROWWISE["explain"], (pl.col("x") + 1)
    reader = pu.stream(large.to_arrow().to_reader(9_001), *expressions, batch_size=20_000)
    pu.sink(reader, tmp_path / "out.arrow")
    assert pl.read_ipc(tmp_path / "out.arrow").equals(large.with_columns(expressions))


def test_a_source_that_breaks_off_is_an_error_and_not_a_short_output(tmp_path):
    def breaking():
        yield from FRAME.to_arrow().to_batches(50)
        raise ConnectionResetError("the feed broke")

    pu.sink(FRAME, tmp_path / "out.csv")
    source = pa.RecordBatchReader.from_batches(FRAME.to_arrow().schema, breaking())
    with pytest.raises(Exception, match="the feed broke"):
        pu.sink(pu.stream(source, DECIDE, batch_size=1), tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv").columns == FRAME.columns


def test_plain_batches_need_a_reader():
    scores = pa.table({"cat": [0.9, 0.2], "dog": [0.1, 0.8]})
    batches, decide = iter(scores.to_batches(1)), pu.decide(["cat", "dog"])
    with pytest.raises(pu.SpecificationError, match=r"from_batches\(schema, batches\)"):
        pu.stream(batches, decide)
    reader = pa.RecordBatchReader.from_batches(scores.schema, batches)
    assert pu.stream(reader, decide).read_all()["decision"].to_pylist() == ["cat", "dog"]
