"""Delta tables and buckets. What a run replaces is tested with the folders, in test_partitions."""

import os
import sys
import tempfile
import traceback
from datetime import UTC, date, datetime, time
from decimal import Decimal

import deltalake
import numpy as np
import polars as pl
import pytest

import polars_utility as pu
from polars_utility.io.delta import DeltaDraft
from polars_utility.io.sinks import Output, write_all
from tests.io.object_storage import KEY, SECRET, refusing_server
from tests.support import COSTS

OLD = pl.DataFrame({"day": [1, 2], "p_bad": [0.05, 0.5]})
DECIDE = pu.decide("p_bad", COSTS)
FAILS_LATE = pl.LazyFrame({"day": 1, "p_bad": [0.5] * 300_000 + [7.0]}).filter(DECIDE == "flag")


def test_types_that_delta_lacks_read_back_in_polars(tmp_path):
    frame = OLD.with_columns(
        DECIDE,
        pu.explain("p_bad", COSTS),
        small=pl.lit(255, pl.UInt8),
        index=pl.lit(2**32 - 1, pl.UInt32),
        large=pl.lit(2**63 - 1, pl.UInt64),
        both=pl.concat_arr("p_bad", "p_bad"),
        labels=pl.concat_list(DECIDE),
        naive=pl.lit(datetime(2024, 1, 1, 0, 0, 0, 5), pl.Datetime("ns")),
        zoned=pl.lit(datetime(2024, 1, 1, tzinfo=UTC)).dt.convert_time_zone("Asia/Tokyo"),
    )
    pu.sink(frame, tmp_path / "t", format="delta", partition_by="decision")
    pu.sink(frame[1], tmp_path / "t", format="delta", replace="partitions")
    assert pl.read_delta(tmp_path / "t").sort("day").to_dicts() == frame.to_dicts()


@pytest.mark.parametrize(
    "value, message, mended",
    [
        (pl.lit(2**63, pl.UInt64), "would change", pl.col("x").cast(pl.String)),
        (pl.lit(1).cast(pl.Datetime("ns")), "would change", pl.col("x").dt.round("1us")),
        (pl.lit(time(1)), "no type for", pl.col("x").cast(pl.String)),
        (pl.lit(""), "empty partition key", pl.col("x").replace("", "none")),
    ],
)
def test_a_value_that_delta_would_change_is_refused(value, message, mended, tmp_path):
    frame = OLD.with_columns(x=value)
    with pytest.raises(pu.UtilityError, match=message):
        pu.sink(frame, tmp_path / "t", format="delta", partition_by="x")
    assert os.listdir(tmp_path) == []
    pu.sink(frame.with_columns(mended), tmp_path / "t", format="delta", partition_by="x")
    assert pl.read_delta(tmp_path / "t").sort("day").rows() == frame.with_columns(mended).rows()


@pytest.mark.parametrize(
    "keys",
    [
        ["it's", "x' OR '1'='1", "Zürich", "a\\", "a/b %20", "007", "7", "US", "us"],
        [date(2024, 1, 1), date(2024, 1, 2)],
        [datetime(2024, 1, 1, 0, 0, 0, 1), datetime(2024, 1, 1)],
        [datetime(2024, 1, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)],
        [True, False],
        [0.1, 2.0],
        [Decimal("1.50"), Decimal("2.25")],
        [-1, 9007199254740993, 9007199254740992],
    ],
    ids=lambda keys: repr(keys[0]),
)
def test_each_partition_is_replaced_alone(keys, tmp_path):
    frame = pl.DataFrame({"My Key": keys, "n": range(len(keys)), "run": 0})
    pu.sink(frame, tmp_path, format="delta", partition_by="My Key")
    for run, rows in enumerate([frame[::2], frame[1::2]], 1):
        rows = rows.with_columns(pl.col("run") + run)
        pu.sink(rows, tmp_path, format="delta", replace="partitions")
    expected = frame.with_columns(run=1 + pl.col("n") % 2)
    assert pl.read_delta(tmp_path).sort("n").rows() == expected.rows()


def test_many_partitions_are_replaced_in_one_commit(tmp_path):
    frame = pl.DataFrame({"a": np.arange(300) // 20, "b": np.arange(300) % 20, "run": 0})
    pu.sink(frame.head(2), tmp_path, format="delta", partition_by=["a", "b"])
    pu.sink(frame.tail(-1), tmp_path, format="delta", replace="partitions")
    assert pl.read_delta(tmp_path).sort("a", "b").equals(frame)
    assert deltalake.DeltaTable(tmp_path).version() == 1


def test_a_failed_query_leaves_the_table_and_its_folder_as_they_were(tmp_path):
    pu.sink(OLD, tmp_path / "t", format="delta")
    files = set(tmp_path.rglob("*"))
    with pytest.raises(pu.InvalidDataError):
        pu.sink(FAILS_LATE, tmp_path / "t", format="delta")
    assert set(tmp_path.rglob("*")) == files
    pu.sink(pl.scan_delta(tmp_path / "t").with_columns(DECIDE), tmp_path / "t", format="delta")
    assert pl.read_delta(tmp_path / "t").sort("day")["decision"].to_list() == ["pass", "flag"]
    assert pl.read_delta(tmp_path / "t", version=0).sort("day").equals(OLD)


def test_a_table_that_forbids_the_change_stays_and_so_do_the_other_outputs(tmp_path):
    only_add = {"delta.appendOnly": "true"}
    pu.sink(OLD, tmp_path / "t", format="delta", configuration=only_add)
    rows = OLD.lazy().head(1)
    with pytest.raises(pu.FileError, match="was not changed"):
        write_all([Output(rows, tmp_path / "x.csv"), Output(rows, tmp_path / "t", format="delta")])
    assert os.listdir(tmp_path) == ["t"]
    assert pl.read_delta(tmp_path / "t").height == 2


@pytest.mark.parametrize("keys", [[], ["day"]])
@pytest.mark.parametrize("name", ["a b", "50%41", "x=é"])
def test_a_table_may_have_an_odd_name_and_no_rows(name, keys, tmp_path):
    for rows in OLD.clear(), OLD, OLD.head(1), OLD.clear():
        pu.sink(rows, tmp_path / name, format="delta", partition_by=keys, replace="all")
        found = pl.read_delta(tmp_path / name)
        assert found.sort("day").equals(rows)
    assert os.listdir(tmp_path) == [name]


def test_a_table_with_a_constraint_takes_the_rows_that_meet_it(tmp_path):
    """Polars hands such a table to deltalake, and the two must not wait for each other."""
    pu.sink(OLD, tmp_path, format="delta")
    deltalake.DeltaTable(tmp_path).alter.add_constraint({"small": "p_bad < 1"})
    pu.sink(OLD.sample(300_000, with_replacement=True), tmp_path, format="delta")
    with pytest.raises(pu.FileError, match="was not changed"):
        pu.sink(OLD.with_columns(p_bad=2.0), tmp_path, format="delta")
    assert pl.read_delta(tmp_path).height == 300_000


def test_the_commit_carries_the_metadata(tmp_path):
    write_all([Output(OLD.lazy(), tmp_path, format="delta", metadata={"policy": "abc"})])
    assert next(iter(deltalake.DeltaTable(tmp_path).history()))["policy"] == "abc"


def test_folders_and_tables_are_not_mixed(tmp_path):
    pu.sink(OLD, tmp_path / "folder", partition_by="day")
    with pytest.raises(pu.FileError, match="is no Delta table"):
        pu.sink(OLD, tmp_path / "folder", format="delta")
    pu.sink(OLD, tmp_path / "table", partition_by="day", format="delta")
    with pytest.raises(pu.FileError, match=r'is a Delta table\. Pass format="delta"'):
        pu.sink(OLD, tmp_path / "table", partition_by="day", format="parquet")


def test_mistakes(tmp_path, monkeypatch):
    with pytest.raises(pu.SpecificationError, match="no partitions to replace"):
        pu.sink(OLD, tmp_path, format="delta", replace="partitions")
    with pytest.raises(pu.SpecificationError, match="in its path"):
        pu.sink(OLD, tmp_path / "t[1]", format="delta")
    with pytest.raises(pu.SpecificationError, match="replace= says"):
        pu.sink(OLD, tmp_path, format="delta", mode="append")
    pu.sink(OLD, tmp_path, format="delta", partition_by="day", replace="partitions")
    with pytest.raises(pu.FileError, match="which the new rows lack"):
        pu.sink(OLD.drop("day"), tmp_path, format="delta")
    pu.sink(OLD.drop("day"), tmp_path, format="delta", replace="all")
    assert pl.read_delta(tmp_path).columns == ["p_bad"]
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(pu.FileError, match=r"polars-utility\[delta\]"):
        pu.sink(OLD, tmp_path, format="delta")


@pytest.mark.parametrize("name", ["a b/out.parquet", "out.csv"])
def test_a_failed_job_leaves_the_old_object(name, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    url, options = f"{bucket.url}/{name}", {"storage_options": bucket.options}
    scan = pl.scan_csv if name.endswith("csv") else pl.scan_parquet
    pu.sink(OLD, url, **options)
    pu.sink(scan(url, **options).with_columns(DECIDE), url, **options)
    with pytest.raises(pu.InvalidDataError):
        pu.sink(FAILS_LATE, url, **options)
    assert scan(bucket.read(name)).collect().rows() == [(1, 0.05, "pass"), (2, 0.5, "flag")]
    assert bucket.keys() == [name]
    assert not list(tmp_path.glob(".*"))


def test_a_large_object_goes_up_in_parts(bucket):
    frame = pl.DataFrame({"x": np.arange(1_200_000)})
    pu.sink(frame, f"{bucket.url}/out.arrow", storage_options=bucket.options)
    assert pl.read_ipc(bucket.read("out.arrow")).equals(frame)
    assert bucket.client.head_object(Bucket=bucket.name, Key="out.arrow")["ETag"].endswith('-2"')


def test_partitions_in_a_bucket_need_delta(bucket):
    url, options = f"{bucket.url}/t", {"partition_by": "day", "storage_options": bucket.options}
    with pytest.raises(pu.SpecificationError, match='format="delta"'):
        pu.sink(OLD, url, **options)
    for day in OLD.iter_slices(1):
        pu.sink(day, url, format="delta", replace="partitions", **options)
    keys = bucket.keys()
    with pytest.raises(pu.InvalidDataError):
        pu.sink(FAILS_LATE, url, format="delta", replace="partitions", **options)
    assert bucket.keys() == keys
    assert pl.read_delta(url, storage_options=bucket.options).sort("day").equals(OLD)


def test_a_whole_table_in_a_bucket_is_replaced(bucket):
    url, options = f"{bucket.url}/a=1/t", {"storage_options": bucket.options}
    with pytest.raises(pu.SpecificationError, match="cannot have ' '"):
        pu.sink(OLD, f"{bucket.url}/a b", format="delta", **options)
    for rows in OLD, OLD.head(1), OLD.with_columns(DECIDE):
        pu.sink(rows, url, format="delta", **options)
        assert pl.read_delta(url, **options).sort("day").rows() == rows.rows()


@pytest.mark.parametrize("format", ["csv", "delta"])
def test_a_refusal_shows_no_key(format, bucket):
    options = bucket.options | {"aws_endpoint_url": refusing_server("bucket").url}
    with pytest.raises(pu.FileError, match="InvalidAccessKeyId") as caught:
        pu.sink(OLD, f"{bucket.url}/out", format=format, storage_options=options)
    printed = "".join(traceback.format_exception(caught.value))
    printed += repr(Output(OLD.lazy(), "x.csv", storage_options=options))
    assert KEY not in printed
    assert SECRET not in printed


@pytest.mark.parametrize("inside", [{"path": "day=2/rows.parquet"}, {"partition_by": "day"}])
def test_plain_files_are_not_written_inside_a_table(tmp_path, inside):
    first, second = (pl.LazyFrame({"day": [day], "x": [day]}) for day in (1, 2))
    pu.sink(first, tmp_path / "table", format="delta", partition_by="day")
    path = tmp_path / "table" / inside.get("path", "more")
    with pytest.raises(pu.FileError, match="inside the Delta table"):
        pu.sink(second, path, partition_by=inside.get("partition_by", ()))
    pu.sink(second, tmp_path / "table", format="delta", replace="partitions")
    assert sorted(pl.read_delta(str(tmp_path / "table"))["x"]) == [1, 2]


@pytest.mark.parametrize("path", ["x.parquet", "x.parquet/day=3/more.parquet"])
def test_a_file_is_not_put_beside_or_inside_a_table_in_a_bucket(path, bucket):
    table, options = f"{bucket.url}/x.parquet", {"storage_options": bucket.options}
    pu.sink(OLD, table, format="delta", **options)
    before = bucket.keys()
    with pytest.raises(pu.FileError, match='format="delta"'):
        pu.sink(OLD.head(1), f"{bucket.url}/{path}", **options)
    assert bucket.keys() == before
    pu.sink(OLD.head(1), table, format="delta", **options)
    assert pl.read_delta(table, **options).rows() == [(1, 0.05)]


def test_a_whole_table_with_a_null_key_is_written_again(tmp_path):
    for run in 1, 2:
        rows = pl.DataFrame({"day": [None, 1], "run": run})
        pu.sink(rows, tmp_path, format="delta", partition_by="day")
    assert pl.read_delta(tmp_path).sort("day").rows() == [(None, 2), (1, 2)]


APPEND_ONLY = {"configuration": {"delta.appendOnly": "true"}}
BY_DAY = {"format": "delta", "partition_by": "day", "replace": "partitions"}


def test_a_table_that_only_grows_takes_a_new_day_but_no_rerun(tmp_path):
    pu.sink(OLD.head(1), tmp_path / "t", **BY_DAY, **APPEND_ONLY)
    pu.sink(OLD.tail(1), tmp_path / "t", **BY_DAY)
    with pytest.raises(pu.FileError, match="append-only"):
        pu.sink(pl.DataFrame({"day": [2, 3], "p_bad": 0.9}), tmp_path / "t", **BY_DAY)
    assert pl.read_delta(tmp_path / "t").sort("day").equals(OLD)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("day", [2, 3])
def test_a_run_that_another_overtakes_is_told_to_run_again(tmp_path, monkeypatch, exists, day):
    path, publish = tmp_path / "t", DeltaDraft.publish
    if exists:
        pu.sink(OLD.head(1), path, **BY_DAY, **APPEND_ONLY)

    def late(draft):
        monkeypatch.undo()
        pu.sink(OLD.tail(1), path, **BY_DAY)
        publish(draft)

    monkeypatch.setattr(DeltaDraft, "publish", late)
    with pytest.raises(pu.FileError, match=r"Another run.*Run this again"):
        pu.sink(pl.DataFrame({"day": day, "p_bad": 0.9}), path, **BY_DAY)
    pu.sink(pl.DataFrame({"day": 3, "p_bad": 0.9}), path, **BY_DAY)
    assert pl.read_delta(path).sort("day").rows() == [*OLD.rows()[not exists :], (3, 0.9)]
