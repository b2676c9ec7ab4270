"""Everything here shares one local Spark."""

import os
import shutil
import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from tests.cli.support import decide, refusal, write
from tests.io.partition_cases import IN_FILES, IN_NAMES, frame_of, spelled
from tests.support import COSTS

sql = pytest.importorskip("pyspark.sql")
pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # It starts sooner.
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "+05:30",  # Polars has no such zone.
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        if os.name == "posix":
            patch.setenv("LC_ALL", "C.UTF-8")  # Java takes the encoding of file names from this.
        builder = sql.SparkSession.builder.master("local[1]").config(map=settings)
        with builder.getOrCreate() as session:
            yield session


def mapped(rows, *expressions, **named):
    mapper = pu.arrow_mapper(*expressions, **named)
    return rows.mapInArrow(mapper, mapper.schema(rows))


def test_spark_gives_the_single_process_answers(spark, tmp_path):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"id": range(25_000), "p_bad": rng.random(25_000), "amount": rng.integers(9, size=25_000)}
    )
    frame = frame.with_columns(
        pl.col("amount").replace(0, None), z=pl.concat_list("p_bad", "amount"), note=pl.lit("x")
    )
    frame.write_parquet(tmp_path / "in.parquet", row_group_size=5000)
    table = COSTS.with_action("hold", "0.1 * amount")
    expressions = pu.decide("p_bad", table), pu.explain("p_bad", table), pu.from_logits("z")
    rows = spark.read.parquet(str(tmp_path / "in.parquet")).repartition(2)
    result = pl.DataFrame(mapped(rows, *expressions).toArrow())
    assert result.sort("id").to_dicts() == frame.with_columns(expressions).to_dicts()


def test_every_type_of_spark_passes_through(spark):
    rows = spark.sql(
        "SELECT 0.5D p_bad, TIMESTAMP'2024-01-01 12:00:00' at, TIMESTAMP_NTZ'2024-01-01' wall,"
        " named_struct('at', array(TIMESTAMP'2024-01-01')) nested, DATE'2024-01-01' day,"
        " 1.50 price, map('a', 1) tags, X'FF' bytes, INTERVAL 2 DAYS wait, NULL nothing"
    )
    result = mapped(rows, pu.decide("p_bad", COSTS))
    assert result.drop("decision").schema == rows.schema
    assert result.first().asDict() == rows.first().asDict() | {"decision": "flag"}


def test_an_expression_may_read_a_timestamp(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    rows = session.sql("SELECT TIMESTAMP'2024-01-01 12:00:00' at")
    later = pl.col("at").dt.cast_time_unit("ns") + pl.duration(hours=1)
    result = mapped(rows, later=later, hour=pl.col("at").dt.hour())
    row = result.first()
    assert row.later.astimezone(UTC) == datetime(2024, 1, 1, 7, 30, tzinfo=UTC)
    assert row.hour == 12


def test_a_saved_policy_runs_on_spark(spark, tmp_path):
    rng = np.random.default_rng(1)
    frame = pl.DataFrame(
        {"id": range(500), "logit_bad": rng.normal(0, 3, 500), "amount": rng.random(500) * 20}
    )
    priors = {"source_priors": {"ok": 0.5, "bad": 0.5}, "target_priors": {"ok": 0.8, "bad": 0.2}}
    table = COSTS.with_action("hold", "0.1 * amount")
    policy = pu.Policy("logit_bad", table, logits=True, abstain_below=0.6, **priors)
    policy.write(tmp_path / "policy.toml")
    policy = pu.Policy.read(tmp_path / "policy.toml")
    methods = "decide", "expected", "explain", "diagnose", "probabilities"
    expressions = {method: getattr(policy, method)() for method in methods}
    result = pl.DataFrame(mapped(spark.createDataFrame(frame.to_arrow()), **expressions).toArrow())
    assert result.sort("id").to_dicts() == frame.with_columns(**expressions).to_dicts()
    assert set(result["decide"]) == {"pass", "flag", "hold", "abstain"}


def test_spark_reads_the_keys_of_partitions_back(spark, tmp_path):
    cases = IN_NAMES | IN_FILES | {"null": ["a", None]}
    del cases["times"]  # Spark has no such type.
    found = {}
    for number, (case, keys) in enumerate(cases.items()):
        pu.sink(frame_of(keys), tmp_path / str(number), partition_by="my key")
        rows = spark.read.parquet(str(tmp_path / str(number)))
        assert set(rows.columns) == {"my key", "n"}, case
        if dict(rows.dtypes)["my key"] == "timestamp":
            # Spark takes a name for a time in the session's zone, and a file's time as an instant.
            shift = "+ INTERVAL 330 MINUTES" if case == "hours" else ""
            rows = rows.selectExpr(f"`my key` {shift} AS `my key`", "n")
        values = pl.DataFrame(rows.toArrow()).sort("n")["my key"]
        found[case] = spelled(values.dt.replace_time_zone(None) if case == "hours" else values)
    assert found == {case: spelled(keys) for case, keys in cases.items()}


def test_spark_reads_times_in_microseconds(spark, tmp_path):
    rows = pl.select(k=1, at=pl.datetime(2024, 1, 1, time_unit="ns"))
    pu.sink(rows, tmp_path, partition_by="k")
    with pytest.raises(Exception, match="NANOS"):
        spark.read.parquet(str(tmp_path)).collect()
    pu.sink(rows.with_columns(pl.col("at").dt.cast_time_unit("us")), tmp_path, partition_by="k")
    assert spark.read.parquet(str(tmp_path)).first().at == datetime(2024, 1, 1)


ROWS = [[0.9, 0.1, 0.0], [0.0, 0.0, 1.0], [0.2, 0.5, 0.3], [0.0, 0.6, 0.4], [1.0, 0.0, 0.0], None]
THREE = pu.Cost.from_matrix([[0, 5, 5], [5, 0, 1], [5, 3, 0]])


@pytest.mark.parametrize("kind", ["dense", "sparse", "mixed"])
def test_the_probability_vector_of_spark_ml(kind, spark, tmp_path):
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql.types import LongType, StructType

    def vector(number, row):
        if kind == "dense" or (kind == "mixed" and number % 2):
            return Vectors.dense(row)
        return Vectors.sparse(3, {slot: p for slot, p in enumerate(row) if p})

    schema = StructType().add("id", LongType()).add("probability", VectorUDT())
    values = [(number, row and vector(number, row)) for number, row in enumerate(ROWS)]
    spark.createDataFrame(values, schema).write.parquet(str(tmp_path / "scores"))
    right = [
        row and int(np.argmax(np.array(row) @ -np.array([[0, 5, 5], [5, 0, 1], [5, 3, 0]])))
        for row in ROWS
    ]
    decide = pu.decide("probability", THREE)
    written = pl.scan_parquet(tmp_path / "scores/*.parquet").sort("id")
    assert written.select(decide).collect().to_series().to_list() == right
    result = sorted(mapped(spark.read.parquet(str(tmp_path / "scores")), decide).collect())
    assert [row.decision for row in result] == right
    assert [row.probability for row in result] == [value for _, value in values]


def test_a_model_of_spark_ml_goes_straight_into_a_decision(spark):
    from pyspark.ml.classification import NaiveBayes
    from pyspark.ml.linalg import Vectors

    examples = [(float(i % 2), Vectors.dense([i % 2 * 3, i % 5])) for i in range(20)]
    rows = spark.createDataFrame(examples, ["label", "features"])
    scored = NaiveBayes().fit(rows).transform(rows)
    result = mapped(scored, pu.decide("probability", COSTS, outcomes=["ok", "bad"])).collect()
    assert [r.decision for r in result] == [
        "flag" if r.probability[1] > 0.1 else "pass" for r in result
    ]
    assert {row.decision for row in result} == {"pass", "flag"}


def test_the_csv_of_spark_is_read_once_it_doubles_its_quotes(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("costs.csv", "outcome,pass,flag\nok,0,1\nbad,9,0\n")
    rows = spark.sql("""SELECT 0.5D p_bad, 'say "hi", twice' note""")
    rows.write.csv(str(tmp_path / "usual"), header=True)
    assert """.option("escape", '"')""" in refusal("decide usual --cost costs.csv -o out.csv")
    rows.write.option("escape", '"').csv(str(tmp_path / "doubled"), header=True)
    assert decide(source="doubled").rows() == [(0.5, 'say "hi", twice', "flag")]
