import os
import shutil
import threading
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_utility as pu
from polars_utility.io import swaps
from polars_utility.io.folders import FolderDraft
from tests.io.partition_cases import IN_FILES, IN_NAMES, frame_of, spelled

RELEASED = Path(__file__).parent / "written_by_0_1"


def with_duckdb(folder):
    with duckdb.connect() as connection:
        return connection.sql(f"FROM '{folder}/**/*.parquet'").pl()


READERS = {
    "Polars": lambda folder: pl.read_parquet(folder).to_dicts(),
    "pyarrow": lambda folder: pq.read_table(folder).to_pylist(),
    "pandas": lambda folder: pd.read_parquet(folder).to_dict("records"),
    "DuckDB": lambda folder: with_duckdb(folder).to_dicts(),
}


def keys_read(folder):
    for reader, read in READERS.items():
        rows = sorted(read(folder), key=lambda row: row["n"])
        assert set(rows[0]) == {"my key", "n"}, reader
        yield reader, [None if pd.isna(row["my key"]) else row["my key"] for row in rows]


@pytest.mark.parametrize("case", IN_NAMES)
def test_every_reader_gets_the_keys_back_from_the_names(case, tmp_path):
    pu.sink(frame_of(IN_NAMES[case]), tmp_path / "out", partition_by="my key")
    assert len(list(tmp_path.glob("out/my key=*/*.parquet"))) == len(IN_NAMES[case])
    for reader, keys in keys_read(tmp_path / "out"):
        assert spelled(keys) == spelled(IN_NAMES[case]), reader


@pytest.mark.parametrize("case", IN_FILES)
def test_every_reader_gets_the_other_keys_back_from_the_files(case, tmp_path):
    frame = frame_of(IN_FILES[case])
    pu.sink(frame, tmp_path / "out", partition_by="my key")
    pu.sink(frame.tail(1), tmp_path / "out", partition_by="my key", replace="partitions")
    assert len(list(tmp_path.glob("out/*.parquet"))) == len(frame)
    assert pl.read_parquet(tmp_path / "out").sort("n").equals(frame)
    for reader, keys in keys_read(tmp_path / "out"):
        assert keys == IN_FILES[case], reader


@given(st.lists(st.text("01e.-:x aAé/%=", max_size=5), min_size=1, max_size=3))
def test_any_text_comes_back(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("any") / "out"
    pu.sink(frame_of(keys), folder, partition_by="my key")
    for reader, found in keys_read(folder):
        assert spelled(found) == keys, reader


def test_a_null_key_has_its_usual_folder(tmp_path):
    pu.sink(frame_of(["a", None]), tmp_path, partition_by="my key")
    pu.sink(frame_of(["b"]), tmp_path, partition_by="my key", replace="partitions")
    arrow = pl.DataFrame(ds.dataset(tmp_path, partitioning="hive").to_table())
    for rows in pl.read_parquet(tmp_path), with_duckdb(tmp_path), arrow:
        assert rows["my key"].sort().to_list() == [None, "a", "b"]


@pytest.mark.parametrize("key", ["_hidden", "a=b", "50%", "a/b"])
def test_key_names_that_a_folder_cannot_have(key, tmp_path):
    frame = pl.DataFrame({key: [1, 2], "n": [0, 1]})
    pu.sink(frame, tmp_path, partition_by=key)
    for read in READERS.values():
        assert sorted(read(tmp_path), key=lambda row: row["n"]) == frame.to_dicts()


def test_rows_that_are_nothing_but_keys(tmp_path):
    pu.sink(pl.DataFrame({"k": [1, 1, 2]}), tmp_path, partition_by="k")
    assert pl.read_parquet(tmp_path)["k"].sort().to_list() == [1, 1, 2]


def days(*numbers, x=0.5):
    return (
        pl.Series("day", numbers, pl.Int64)
        .to_frame()
        .with_columns(x=pl.lit(pl.Series([x])).first())
    )


@pytest.fixture(params=["parquet", "delta"])
def table(request, tmp_path):
    """Folders and Delta tables follow one rule on what is replaced."""

    class Table:
        path = tmp_path / "out"

        def sink(self, frame, partition_by="day", **options):
            pu.sink(frame, self.path, partition_by=partition_by, format=request.param, **options)

        def rows(self, *columns):
            read = pl.read_delta if request.param == "delta" else pl.read_parquet
            return sorted(read(self.path).select(columns or ("day", "x")).rows())

    return Table()


def test_the_null_keys_of_one_night_do_not_replace_those_of_another(table):
    table.sink(days(1, None))
    with pytest.raises(pu.FileError, match=r"'day' is null.*replace=\[.night.\]"):
        table.sink(days(2, None, x=0.7), replace="partitions")
    assert sorted(table.rows("x")) == [(0.5,), (0.5,)]


def test_null_keys_are_kept_under_a_key_that_tells_runs_apart(table):
    def run(night, x, replace):
        table.sink(
            days(night, None, x=x).with_columns(night=night), ["night", "day"], replace=replace
        )

    with pytest.raises(pu.FileError, match="'day' is null"):
        run(1, 0.1, "partitions")
    assert not table.path.exists()
    for night, x in (1, 0.1), (2, 0.2), (1, 0.3):
        run(night, x, ["night"])
    assert table.rows("night", "x") == [(1, 0.3), (1, 0.3), (2, 0.2), (2, 0.2)]


def test_the_next_day_never_deletes_the_last(table):
    table.sink(days(1))
    for rows in days(2), days():
        with pytest.raises(pu.FileError, match=r"would be removed: \['day=1'\]") as caught:
            table.sink(rows)
    assert [advice.remedy for advice in caught.value.advice] == [
        "replace_partitions",
        "replace_all",
    ]
    assert table.rows() == [(1, 0.5)]
    table.sink(days(2, 2), replace="partitions")
    table.sink(days(), replace="partitions")
    assert table.rows() == [(1, 0.5), (2, 0.5), (2, 0.5)]
    table.sink(days(2, 3, x=0.7), replace="partitions")
    assert table.rows() == [(1, 0.5), (2, 0.7), (3, 0.7)]
    table.sink(days(1, 2, 3, 4, x="other type"))
    assert table.rows() == [(day, "other type") for day in (1, 2, 3, 4)]
    table.sink(days(5), replace="all")
    assert table.rows() == [(5, 0.5)]
    assert os.listdir(table.path.parent) == ["out"]


def test_an_empty_output_can_be_added_to(table):
    table.sink(days())
    assert table.rows() == []
    table.sink(days(1), replace="partitions")
    assert table.rows() == [(1, 0.5)]


def test_a_rerun_of_a_day_removes_the_decisions_that_it_no_longer_makes(table):
    keys = ["day", "x"]
    table.sink(pl.DataFrame({"day": [1, 2, 2], "x": ["pass", "pass", "flag"], "n": 0}), keys)
    table.sink(pl.DataFrame({"day": [2], "x": ["pass"], "n": 1}), keys, replace=["day"])
    assert table.rows(*keys, "n") == [(1, "pass", 0), (2, "pass", 1)]


@pytest.mark.parametrize(
    "new", [days(2, x=1), days(2).with_columns(y=1), days(2).rename({"x": "z"})]
)
def test_other_columns_are_not_mixed_in(table, new):
    table.sink(days(1))
    with pytest.raises(pu.FileError, match="do not fit"):
        table.sink(new, replace="partitions")
    assert table.rows() == [(1, 0.5)]
    table.sink(new, replace="all")
    assert table.rows(*new.columns) == new.rows()


def test_columns_may_come_in_another_order(table):
    table.sink(days(1).with_columns(y=1.0))
    table.sink(days(2).select(pl.lit(2.0).alias("y"), "day", "x"), replace="partitions")
    assert table.rows("day", "x", "y") == [(1, 0.5, 1.0), (2, 0.5, 2.0)]


def test_other_keys_are_not_mixed_in(table):
    table.sink(days(1))
    with pytest.raises(pu.FileError, match=r"not partitioned by.*partition_by=\['day'\]"):
        table.sink(days(2), "x", replace="partitions")
    table.sink(days(2), "x", replace="all")
    assert table.rows() == [(2, 0.5)]


def test_a_key_of_another_type_does_not_repeat_a_partition(table):
    table.sink(days(1))
    floats = days(1, x=0.7).cast({"day": pl.Float64})
    with pytest.raises(pu.FileError, match=r"another type|do not fit"):
        table.sink(floats, replace="partitions")
    table.sink(floats.cast({"day": pl.Int64}), replace="partitions")
    assert table.rows() == [(1, 0.7)]


def test_a_run_that_did_not_wait_its_turn_is_noticed(tmp_path, monkeypatch):
    out, seal = tmp_path / "out", FolderDraft.seal

    def seal_and_be_overtaken(draft):
        seal(draft)
        monkeypatch.setattr(FolderDraft, "seal", seal)
        pu.sink(days(2), out, partition_by="day", replace="partitions")

    monkeypatch.setattr(FolderDraft, "_wait_for_turn", lambda _: None)
    monkeypatch.setattr(FolderDraft, "seal", seal_and_be_overtaken)
    with pytest.raises(pu.FileError, match="Run this one again"):
        pu.sink(days(1), out, partition_by="day", replace="partitions")
    pu.sink(days(1), out, partition_by="day", replace="partitions")
    assert sorted(pl.read_parquet(out)["day"]) == [1, 2]


def test_a_folder_keeps_its_layout(tmp_path):
    pu.sink(frame_of(["a"]), tmp_path, partition_by="my key")
    with pytest.raises(pu.FileError, match="not get back my key='007'"):
        pu.sink(frame_of(["007"]), tmp_path, partition_by="my key", replace="partitions")
    both = pl.concat([pl.scan_parquet(tmp_path), frame_of(["007"]).lazy()], how="diagonal")
    pu.sink(both, tmp_path, partition_by="my key", replace="all")
    assert sorted(pl.read_parquet(tmp_path)["my key"]) == ["007", "a"]


@pytest.mark.parametrize("links", [True, False])
def test_the_files_that_stay_keep_their_names(links, tmp_path, monkeypatch):
    def unsupported(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", unsupported)
    pu.sink(days(1), tmp_path, partition_by="day")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.parquet")}
    pu.sink(days(2), tmp_path, partition_by="day", replace="partitions")
    assert {file: file.read_bytes() for file in tmp_path.glob("day=1/*")} == before
    assert len(swaps.ids_in(tmp_path)) == 1


def test_runs_that_add_days_at_once_lose_none(tmp_path, monkeypatch):
    swap = swaps.swap
    monkeypatch.setattr(swaps, "swap", lambda *paths: (threading.Event().wait(0.1), swap(*paths)))
    options = {"partition_by": "day", "replace": "partitions"}
    runs = [
        threading.Thread(target=pu.sink, args=(days(day), tmp_path / "out"), kwargs=options)
        for day in range(4)
    ]
    for run in runs:
        run.start()
    for run in runs:
        run.join()
    assert sorted(pl.read_parquet(tmp_path / "out")["day"]) == [0, 1, 2, 3]
    assert os.listdir(tmp_path) == ["out"]


def test_a_folder_of_version_0_1_opens_and_grows(tmp_path):
    folder = shutil.copytree(RELEASED / "days", tmp_path / "out")
    old = pl.read_parquet(folder).sort("n")
    assert old.rows() == [
        (1, "Zürich", 0, "pass"),
        (1, "Zürich", 1, "flag"),
        (2, "Bern", 2, "flag"),
    ]
    new = old.tail(1).with_columns(day=pl.lit(3, pl.Int64), n=pl.lit(3, pl.Int64))
    with pytest.raises(pu.FileError, match="day=1/city=Zürich"):
        pu.sink(new, folder, partition_by=["day", "city"])
    pu.sink(new, folder, partition_by=["day", "city"], replace="partitions")
    for read in READERS.values():
        assert sorted(read(folder), key=lambda row: row["n"]) == pl.concat([old, new]).to_dicts()


def test_a_folder_of_version_0_1_with_awkward_keys_grows(tmp_path):
    folder = shutil.copytree(RELEASED / "codes", tmp_path / "out")
    new = pl.DataFrame({"my key": ["7"], "n": [3]})
    pu.sink(new, folder, partition_by="my key", replace="partitions")
    for reader, keys in keys_read(folder):
        assert keys == ["007", "", None, "7"], reader


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_rerun_cannot_leave_a_row_under_its_old_decision(tmp_path, format):
    rows = pl.DataFrame({"id": [1, 2], "day": [1, 2], "decision": "flag"})
    options = {"path": tmp_path / "out", "partition_by": ["day", "decision"], "format": format}
    pu.sink(rows, **options)
    rerun = rows.tail(1).with_columns(decision=pl.lit("pass"))
    with pytest.raises(pu.SpecificationError, match=r"Pass replace=\['day'\]"):
        pu.sink(rerun, replace="partitions", **options)
    pu.sink(rerun, replace=["day"], **options)
    stored = (pl.read_delta if format == "delta" else pl.read_parquet)(tmp_path / "out")
    assert sorted(stored.select("id", "decision").rows()) == [(1, "flag"), (2, "pass")]
