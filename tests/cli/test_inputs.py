"""Which files are read: folders, globs, tables, compressed files and pipes."""

import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import polars_utility as pu
from tests.cli.support import (
    ROWS,
    decide,
    decisions,
    invoke,
    process,
    refusal,
    run,
    storage_flags,
    write,
)

REST = "--cost costs.csv -o out.csv"
SCORES = pl.DataFrame({"id": [1, 2], "p_bad": [0.05, 0.5]})


@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv", "ndjson"])
def test_folders_and_globs_keep_their_partition_keys(ending):
    writer = {"arrow": "ipc"}.get(ending, ending)
    for shop, p in ("007", 0.05), ("010", 0.5):
        Path(f"data/shop={shop}").mkdir(parents=True)
        getattr(pl.DataFrame({"p_bad": [p]}), f"write_{writer}")(f"data/shop={shop}/part.{ending}")
    write("data/_SUCCESS", "done")
    expanded = " ".join(sorted(map(str, Path("data").glob("*/*"))))
    for pattern in "data", f"data/*/*.{ending}", "data/*", expanded:
        assert decide(source=pattern).rows() == [(0.05, "007", "pass"), (0.5, "010", "flag")]


def test_a_folder_that_the_package_wrote_keeps_its_keys_and_their_types():
    keys = {"day": dt.date(2024, 2, 29), "vip": True, "n": -7, "my key": "Zürich"}
    rows = pl.DataFrame([{"p_bad": 0.5, **keys}, {"p_bad": 0.5, **dict.fromkeys(keys)}])
    for key in keys:
        pu.sink(rows, "data", partition_by=key, replace="all")
        result = decide(source="data").select(rows.columns).sort("n", nulls_last=True)
        assert result.schema == rows.schema
        assert result.equals(rows)


def test_linked_folders_and_txt_files_are_read():
    write("data/a.csv", "id,p_bad\n1,0.05\n")
    write("data/b.txt", "id,p_bad\n2,0.5\n")
    write("elsewhere/c.csv", "p_bad;id\n0,5;3\n")
    os.symlink("../elsewhere", "data/more")
    os.symlink("a.csv", "data/same.csv")
    assert decide(source="data")["id"].to_list() == ["1", "2", "3"]


@pytest.mark.parametrize(
    "name, message",
    [("notes.txt", "mixes formats"), ("README.md", "name the data with a glob")],
)
def test_no_file_in_a_folder_is_passed_over(name, message):
    write(f"data/{name}", "About these files")
    SCORES.write_parquet("data/a.parquet")
    assert message in refusal(f"decide data {REST}")
    assert decisions(source="data/*.parquet") == ["pass", "flag"]


@pytest.mark.parametrize("target, message", [("gone", "broken link"), (".", "leads back")])
def test_links_that_lead_nowhere_are_refused(target, message):
    write("data/a.csv", ROWS)
    os.symlink(target, "data/link")
    assert message in invoke(f"decide data {REST}").stderr


def test_files_with_no_ending():
    write("data/part-00000", ROWS)
    assert "Pass --input-format" in refusal(f"decide data {REST}")
    assert decisions("--input-format csv", source="data") == ["pass", "flag", None]


@pytest.mark.parametrize("ending", ["ndjson", "csv", "parquet"])
def test_a_name_that_looks_like_a_glob_is_that_file(ending):
    for name, row in ("s[1]", 1), ("s1", 0):
        getattr(SCORES[row], f"write_{ending}")(f"{name}.{ending}")
    assert decisions(source=f"s[1].{ending}") == ["flag"]


def test_a_file_named_twice_is_read_once():
    assert decide(str(Path("in.csv").absolute())).height == 3


def test_a_delta_table_is_read_as_its_current_version():
    deltalake = pytest.importorskip("deltalake")
    pl.DataFrame({"id": [1, 2, 3], "p_bad": 0.05}).write_delta("lake/scores")
    table = deltalake.DeltaTable("lake/scores")
    table.update({"p_bad": "0.5"}, predicate="id = 2")
    table.delete("id = 3")
    for part in "lake", "lake/scores/*.parquet", next(Path("lake/scores").glob("*.parquet")):
        assert "Give the table itself" in refusal(f"decide {part} {REST}")
    assert sorted(decide(source="lake/scores").rows()) == [(1, 0.05, "pass"), (2, 0.5, "flag")]


@pytest.mark.parametrize(
    "kind, log", [("Iceberg", "metadata/v2.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")]
)
def test_other_tables_are_refused(kind, log):
    write(f"table/{log}", "{}")
    write("table/metadata/snap-1.avro", "")
    Path("table/data").mkdir()
    SCORES.write_parquet("table/data/a.parquet")
    for pattern in "table", "table/data", "table/data/*.parquet":
        assert f"in the {kind} table" in refusal(f"decide {pattern} {REST}")


@pytest.mark.parametrize("format", ["csv", "ndjson"])
@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst"])
def test_compressed_input(format, ending):
    def zstd(content):
        return pa.compress(content, "zstd", asbytes=True)

    pack = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd}[ending]
    name, content = f"data/a.{format}.{ending}", pack(getattr(SCORES, f"write_{format}")().encode())
    write(name, content)
    assert decisions(source="data") == ["pass", "flag"]
    write(name, content[:-9])
    assert f"Cannot read {name}" in refusal(f"decide {name} {REST}")


def test_pipes_carry_rows_and_nothing_else():
    done = process("decide - --cost costs.csv -o -", input=b"id;p_bad\n007;0,5\n")
    assert done.stdout == b"id;p_bad;decision\n007;0,5;flag\n"
    assert done.stderr.startswith(b"Decided 1 rows")


def test_a_reader_that_stops_early_is_no_error_to_show():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "polars_utility", "decide", "in.csv", "--cost", "costs.csv"]
    done = subprocess.run([*command, "-o", "-"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_standard_input_is_read_once_for_rows_and_rejects(small_blocks):
    content = "id,p_bad\n" + "1,0.5\n2,7\n3\n" * 20
    run(f"decide - {REST} --rejects bad.csv --most-rejects 1", content)
    assert [pl.read_csv(name).height for name in ("out.csv", "bad.csv")] == [20, 40]


def test_standard_input_in_other_formats():
    content = io.BytesIO()
    SCORES.write_parquet(content)
    run(f"decide - --format parquet {REST}", content.getvalue())
    assert pl.read_csv("out.csv")["decision"].to_list() == ["pass", "flag"]
    run("decide - --format ndjson --cost costs.csv -o out.parquet", SCORES.write_ndjson())
    assert pl.read_parquet("out.parquet")["decision"].to_list() == ["pass", "flag"]
    assert "standard input must hold" in refusal(f"decide - --format ndjson {REST}", ROWS)


def test_a_late_row_has_a_say_in_the_types(small_blocks):
    rows = ['{"p_bad":0,"x":1}'] * 30 + ['{"p_bad":0.5,"x":1.5,"late":{"a":[1]}}']
    result = decide(content="\ufeff" + "\r\n".join(rows) + "\n\n", source="in.jsonl")
    assert result.row(-1) == (0.5, 1.5, {"a": [1]}, "flag")


@pytest.mark.parametrize("wrap", ["{}", "[{}]", '{{"n": {}}}'])
def test_no_integer_changes_in_ndjson(wrap):
    values = [wrap.format(number) for number in (9007199254740993, 1.5)]
    write("data/a.ndjson", f'{{"p_bad": 0.5, "id": {values[1]}}}')
    write("data/b.ndjson", f'\n{{"p_bad": 0.5, "id": {values[0]}}}')
    message = refusal("decide data --cost costs.csv -o out.parquet")
    assert "line 2 of data/b.ndjson the integer 9007199254740993" in message
    assert "--types id=text" in message
    assert decide("--types id=text", source="data")["id"].to_list() == values[::-1]


@pytest.mark.parametrize(
    "number", ["12345678901234.567891", "-99999999999999.99", "1.0000000000000000001e-5"]
)
@pytest.mark.parametrize("wrap", ["{}", "[0.5, {}]", '{{"é": {}, "b": "x"}}'])
def test_no_decimal_changes_in_ndjson(number, wrap):
    values = [wrap.format(1.5), wrap.format(number)]
    write("in.ndjson", "\r\n \r\n".join(f'{{"p_bad": 0.5, "x": {value}}}' for value in values))
    message = refusal("decide in.ndjson --cost costs.csv -o out.ndjson")
    assert f"line 3 of in.ndjson the number {number}" in message
    assert "--types x=text" in message
    assert decide("--types x=text", source="in.ndjson")["x"].to_list() == values


@pytest.mark.parametrize("number", ["1e400", "-2.5E+308", str(2**127), str(-(2**130))])
def test_a_number_that_is_too_large_in_ndjson_is_named(number):
    for value in number, f'[{{"a": {number}}}]':
        write("in.ndjson", f'{{"p_bad": 0.5}}\n{{"p_bad": 0.5, "x": {value}}}')
        message = refusal(f"decide in.ndjson {REST}")
        assert f"line 2 of in.ndjson, the key 'x' holds the number {number}," in message
    write("in.ndjson", f'{{"p_bad": 0.5, "x": 1}}\n{{"p_bad": 0.5, "x": "{number}"}}')
    assert decide(source="in.ndjson")["x"].to_list() == ["1", number]


def test_a_long_decimal_beside_text_keeps_its_digits_in_ndjson():
    write("in.ndjson", '{"p_bad":0.5,"x":"none"}\n{"p_bad":0.5,"x":12345678901234.567891}')
    assert decide(source="in.ndjson")["x"].to_list() == ["none", "12345678901234.567891"]


def test_long_scores_and_floats_that_are_printed_long_pass_in_ndjson():
    row = f'{{"p_bad": 0.33333333333333333333, "a": {0.1:.17g}, "b": {0.7:.18e}, "c": {2**-44}}}'
    write("in.ndjson", row)
    assert decide(source="in.ndjson").rows() == [(1 / 3, 0.1, 0.7, 2**-44, "flag")]


def test_large_numbers_of_one_kind_pass_through_ndjson():
    rows = [{"p_bad": 0.5, "id": 2**63 + i, "x": 1e300} for i in range(2)]
    write("in.ndjson", "\n".join(map(json.dumps, rows)))
    run("decide in.ndjson --cost costs.csv -o out.ndjson")
    written = map(json.loads, Path("out.ndjson").read_text().splitlines())
    assert list(written) == [row | {"decision": "flag"} for row in rows]


@pytest.mark.parametrize(
    "line, message",
    [
        ('{"p_bad": 0.', "line 3 does not: Expecting"),
        ('{"p_bad": NaN}', "line 3 does not: NaN is no JSON"),
        ("[0.5]", "line 3 does not: it is a list"),
        ('{"p_bad": true}', "a number in line 1 and true or false in line 3"),
        ('{"p_bad": [1]}', "a number in line 1 and a list in line 3"),
    ],
)
def test_errors_in_ndjson_name_the_line(line, message):
    write("in.ndjson", f'{{"p_bad": 0.5}}\n\n{line}\n')
    assert message in refusal(f"decide in.ndjson {REST}")


def test_ndjson_with_no_objects_is_refused():
    write("in.json", '[{"p_bad": 0.5}]')
    assert "one JSON object on each line" in refusal(f"decide in.json {REST}")


@pytest.mark.parametrize(
    "later, message",
    [
        (SCORES.with_columns(extra=1), "data/b.parquet has the columns ['id', 'p_bad', 'extra']"),
        (SCORES.cast({"id": pl.String}), "'id' is String in data/b.parquet"),
    ],
)
def test_a_file_with_another_schema_is_named(later, message):
    Path("data").mkdir()
    SCORES.write_parquet("data/a.parquet")
    later.write_parquet("data/b.parquet")
    assert message in refusal(f"decide data {REST}")


def test_a_damaged_file_ends_the_process_with_its_name():
    Path("data").mkdir()
    rows = pl.DataFrame({"p_bad": pl.repeat(0.5, 400_000, eager=True), "amount": 3})
    rows.write_parquet("data/a.parquet", row_group_size=2000)
    write("data/b.parquet", Path("data/a.parquet").read_bytes()[:-20])
    done = process("decide data --cost per_row.csv -o out.csv")
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: Cannot read data/b.parquet")
    assert done.stderr.count(b"\n") == 1
    assert not list(Path().glob("*out*"))


def test_ids_that_pandas_stored_as_a_range_are_kept():
    import pandas as pd

    Path("days").mkdir()
    for day, index in enumerate([pd.RangeIndex(101, 107, 2), pd.Index([7, 3, 20])]):
        rows = pd.DataFrame({"p_bad": [0.05, 0.5, 0.9]}, index=index.rename("id"))
        rows.to_parquet(f"days/{day}.parquet")
    assert decide(source="days/0.parquet")["id"].to_list() == [101, 103, 105]
    assert decide(source="days")["id"].to_list() == [101, 103, 105, 7, 3, 20]


@pytest.mark.parametrize("ending", ["parquet", "feather"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_range_of_ids_is_kept_in_any_file_and_any_place(bucket, remote, ending):
    import pandas as pd

    def put(name, index):
        name = f"{name}.{ending}"
        write(name, "")
        getattr(pd.DataFrame({"p_bad": [0.05, 0.5]}, index=index), f"to_{ending}")(name)
        content = Path(name).read_bytes()
        bucket.client.put_object(Bucket=bucket.name, Key=name, Body=content)

    root, keys = f"{bucket.url}/" * remote, storage_flags(bucket)
    put("days/day=1/a", pd.Index([7, 3], name="id"))
    put("days/day=2/a [1]", pd.RangeIndex(101, 105, 2, name="id"))
    rows = decide(keys, source=f"{root}days").select("id", "day").rows()
    assert rows == [(7, 1), (3, 1), (101, 2), (103, 2)]
    assert decide(keys, source=f"{root}days/day=2")["id"].to_list() == [101, 103]
    put("days/day=1/a", None)
    assert "has the columns ['id'," in refusal(f"decide {root}days {REST} {keys}")


@pytest.mark.parametrize("ending", ["parquet", "ipc"])
@pytest.mark.parametrize("types", [(pl.Float32, pl.Float64), (pl.Float64, pl.Float32)])
def test_files_may_differ_in_the_width_of_their_floats(types, ending):
    for day, dtype in enumerate(types):
        rows = pl.DataFrame(
            {"p_bad": [0.05, 0.7, 0.6, None], "pair": [[0.3, 0.7]] * 4},
            {"p_bad": dtype, "pair": pl.Array(dtype, 2)},
        )
        Path(f"data/day={day}").mkdir(parents=True)
        getattr(rows, f"write_{ending}")(f"data/day={day}/a.{ending}")
    # As a Float32, 0.7 is a little less than 0.7, and still meets that limit.
    result = decide("--columns p_bad --abstain-below 0.7", source="data")
    assert result["decision"].to_list() == ["pass", "flag", "abstain", None] * 2
    assert result["p_bad"].to_list() == [0.05, 0.7, 0.6, None] * 2
    assert result["pair"].to_list() == [[0.3, 0.7]] * 8
    assert result["day"].to_list() == [0] * 4 + [1] * 4


ENDS_OF_TIME = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1, 0, 0, 0, 1)]


def write_int96(path, times, mapped=dt.datetime(2026, 1, 1), **metadata):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"p_bad": [0.5, 0.5], "end": times, "ends": [[{"t": t}] for t in times]})
    maps = pa.array([[("a", mapped)]] * 2, pa.map_(pa.string(), pa.timestamp("us")))
    table = table.append_column("by", maps)
    settings = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(path, table.schema, **settings) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)


def test_the_times_that_spark_wrote_keep_their_years():
    spark = {"org.apache.spark.version": "4.0.0"}
    write_int96("data/day=1/a.parquet", ENDS_OF_TIME, **spark)
    rows = decide("--columns p_bad", source="data").select("day", "end", "ends", "by").rows()
    assert rows == [(1, t, [{"t": t}], {"a": dt.datetime(2026, 1, 1)}) for t in ENDS_OF_TIME]
    write_int96("data/day=1/a.parquet", ENDS_OF_TIME, ENDS_OF_TIME[0], **spark)
    assert "['by'] holds times outside" in refusal(f"decide data --columns p_bad {REST}")


def test_int96_times_of_other_writers_are_kept_or_refused():
    usual = [dt.datetime(2026, 1, 1)] * 2
    write_int96("in.parquet", usual)
    assert decide("--columns p_bad", source="in.parquet")["end"].to_list() == usual
    write_int96("in.parquet", ENDS_OF_TIME)
    assert "in microseconds" in refusal(f"decide in.parquet --columns p_bad {REST}")
    pq.write_table(pq.read_table("in.parquet", coerce_int96_timestamp_unit="us"), "in.parquet")
    assert decide("--columns p_bad", source="in.parquet")["end"].to_list() == ENDS_OF_TIME


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: [{"t": t}]], ids=["plain", "nested"])
def test_a_delta_table_of_int96_times_keeps_their_years(wrap):
    deltalake = pytest.importorskip("deltalake")
    times = [wrap(time.replace(tzinfo=dt.UTC)) for time in ENDS_OF_TIME]
    rows = pa.table({"p_bad": [0.5, 0.5], "end": times})
    deltalake.write_deltalake("table", rows)
    (file,), (log,) = Path("table").glob("*.parquet"), Path("table").glob("_delta_log/*.json")
    size = file.stat().st_size
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, store_schema=False)
    log.write_text(log.read_text().replace(f'"size":{size}', f'"size":{file.stat().st_size}'))
    assert decide(source="table")["end"].to_list() == times


def test_times_with_no_zone_are_not_taken_for_utc():
    for name, zone in ("a", None), ("b", "UTC"):
        time = pl.datetime(2026, 1, 1, time_zone=zone)
        SCORES.with_columns(time=time).write_parquet(f"{name}.parquet")
    assert "UTC" in refusal(f"decide a.parquet b.parquet {REST}")


def test_what_a_spark_stream_has_not_committed_is_refused():
    for name in "abc":
        write(f"data/day=1/{name}.csv", f"id,p_bad\n{name},0.5\n")
    for log, name in ("9.compact", "a"), ("10", "b"):
        write(f"data/_spark_metadata/{log}", f'v1\n{{"path":"file:///x/day=1/{name}.csv"}}')
    for pattern in "data", "data/day=1", "data/*/*.csv":
        assert "not committed ['data/day=1/c.csv']" in refusal(f"decide {pattern} {REST}")
    os.rename("data/day=1/c.csv", "c.csv")
    assert decide(source="data")["id"].to_list() == ["a", "b"]


def test_a_wildcard_leaves_out_the_attempts_of_tasks():
    write("data/a.csv", "id,p_bad\n1,0.5\n")
    write("data/_temporary/0/a.csv", "id,p_bad\n2,0.5\n")
    assert decide(source="data/**/*.csv")["id"].to_list() == ["1"]
    assert decide(source="data/_temporary/*/*.csv")["id"].to_list() == ["2"]
