"""Where rows go, and in which types."""

import datetime as dt
import gzip
import shutil
from pathlib import Path

import polars as pl
import pytest

from tests.cli.support import ROWS, decide, refusal, run, storage_flags, write
from tests.io.object_storage import bucket  # noqa: F401


@pytest.mark.parametrize(
    "line, message",
    [
        ("in.csv -o costs.csv", "is the table"),
        ("in.csv -o out.csv --rejects costs.csv", "is the table"),
        ("in.csv -o out.csv --save-policy costs.csv", "is the table"),
        ("in.csv -o out.csv --rejects in.csv", "a file of its own"),
        ("in.csv -o out.csv --save-policy in.csv", "a file of its own"),
        ("in.csv -o - --rejects -", "a file of its own"),
        ("in.csv -o out --partition-by y --rejects out/bad.csv", "a file of its own"),
        ("parts -o parts/out.csv", "among the inputs"),
        ("parts/*.csv -o parts/a.csv", "among the inputs"),
        ("in.csv -o out.csv --explain --name margin", "another --name"),
        ("in.csv -o out.xlsx", "Cannot tell the format of out.xlsx"),
        ("in.csv --save-policy -", "cannot be -"),
        ("in.csv", "-o PATH"),
    ],
)
def test_jobs_that_would_lose_or_repeat_data_are_refused(line, message):
    for name in "parts/a.csv", "parts/b.csv":
        write(name, ROWS)
    assert message in refusal(f"decide --cost costs.csv {line}")


def test_a_format_for_a_name_that_does_not_say():
    assert "--format" in refusal("decide in.csv --cost costs.csv -o out.dat")
    run("decide in.csv --cost costs.csv -o out.dat --format ndjson")
    assert pl.read_ndjson("out.dat")["decision"].to_list() == ["pass", "flag", None]


def test_compressed_output_keeps_the_separator():
    write("in.csv", "id;p_bad\n007;0,50\n")
    run("decide in.csv --cost costs.csv -o out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == b"id;p_bad;decision\n007;0,50;flag\n"


def test_an_existing_decision_is_not_silently_overwritten():
    run("decide in.csv --cost costs.csv -o in.csv")
    assert "--overwrite" in refusal("decide in.csv --cost costs.csv -o in.csv")
    assert decide("--name again").columns[-2:] == ["decision", "again"]
    result = decide("--overwrite --abstain-below 1")
    assert result["decision"].to_list() == ["abstain", "abstain", None]


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_a_day_is_added_to_an_output(format):
    if format == "delta":
        pytest.importorskip("deltalake")
    line = f"decide in.csv --cost costs.csv -o out --partition-by day --format {format}"

    def days():
        rows = pl.read_delta("out") if format == "delta" else pl.read_parquet("out")
        return sorted(rows.select("day", pl.col("decision").cast(pl.String)).rows())

    write("in.csv", "day,p_bad\nmon,0.05\n")
    run(line)
    write("in.csv", "day,p_bad\ntue,0.5\n")
    message = refusal(line)
    assert "--replace partitions" in message
    assert "--replace all" in message
    run(f"{line} --replace partitions")
    assert days() == [("mon", "pass"), ("tue", "flag")]
    assert decide("--name again", source="out").height == 2
    run(f"{line} --replace all")
    assert days() == [("tue", "flag")]


def test_a_rerun_replaces_everything_under_its_day():
    line = "decide in.csv --cost costs.csv -o out --partition-by day,decision --replace day"
    for rows in "mon,0.05\ntue,0.05\n", "tue,0.5\n":
        write("in.csv", f"day,p_bad\n{rows}")
        run(line)
    rows = pl.read_parquet("out").select("day", pl.col("decision").cast(pl.String)).rows()
    assert sorted(rows) == [("mon", "pass"), ("tue", "flag")]


@pytest.mark.parametrize(
    "texts, values",
    [
        (["7", "-12", ""], [7, -12, None]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1.5", "2", "1e-05"], [1.5, 2.0, 1e-05]),
        (["12.50", "3.25"], [12.5, 3.25]),
        (["TRUE", "false"], [True, False]),
        (["2024-02-29", ""], [dt.date(2024, 2, 29), None]),
        (["2024-02-29 08:00:01.5"], [dt.datetime(2024, 2, 29, 8, 0, 1, 500_000)]),
        (["2024-02-29T08:00:01Z"], [dt.datetime(2024, 2, 29, 8, 0, 1, tzinfo=dt.UTC)]),
        (["", ""], [None, None]),
        (["7"] * 1500 + ["007"], None),
        (["9007199254740993", "1.5"], None),
        (["100000000000000000000", "1"], None),
        (["0.12345678901234567890123"], None),
        (["1.1", "1.10"], None),
        (["12E3", "1"], None),
        (["+4930123", "1"], None),
        (["7", "NA"], None),
        (["2023-02-29"], None),
        (["2024-02-29T08:00:01+02:00"], None),
        (["2024-02-29T08:00:01.1234567"], None),
    ],
)
def test_inferred_types_change_no_value(texts, values):
    content = "p_bad,x\n" + "".join(f"0.5,{text}\n" for text in texts)
    result = decide("--infer-types", content)["x"].to_list()
    expected = texts if values is None else values
    assert (result, list(map(type, result))) == (expected, list(map(type, expected)))


def test_stated_types():
    write("in.csv", "id,code,p_bad,amount\n1,007,0.50,3\nNA,8,0.05,4\n")
    result = decide("--types ID=int,amount=int,p_bad=text", table="per_row.csv")
    assert result.rows() == [(1, "007", "0.50", 3, "flag"), (None, "8", "0.05", 4, "pass")]
    assert result.schema["amount"] == pl.Int64
    line = "decide in.csv --cost costs.csv -o out.parquet --types"
    assert "'007', which is no plain int" in refusal(f"{line} code=int")
    assert decide("--types code=text")["code"].to_list() == ["007", "8"]
    assert "--types knows" in refusal(f"{line} code=number")
    assert decide("--infer-types --types id=text")["id"].to_list() == ["1", "NA"]


def test_rejected_rows_need_not_fit_the_types():
    write("in.csv", "id,p_bad\n1,0.5\nTotal\n")
    assert decide("--infer-types --rejects bad.csv")["id"].to_list() == [1]


class TestObjectStorage:
    @pytest.fixture
    def keys(self, bucket):  # noqa: F811
        self.url, self.options = bucket.url, bucket.options
        name = bucket.url.removeprefix("s3://")
        self.put = lambda key, body: bucket.client.put_object(Bucket=name, Key=key, Body=body)
        self.get = lambda key: bucket.client.get_object(Bucket=name, Key=key)["Body"].read()
        self.put("costs.csv", Path("costs.csv").read_bytes())
        return storage_flags(bucket)

    def test_input_table_policy_and_output(self, keys):
        url = self.url
        self.put("in/day=1/a.csv.gz", gzip.compress(b'p_bad,x\n0.05,"a\r\nb"\n'))
        self.put("in/day=2/a.csv", b"p_bad,x\n0.5,c\n")
        self.put("in/_SUCCESS", b"")
        rule = f"--cost {url}/costs.csv --save-policy {url}/policy.toml"
        run(f"decide {url}/in {rule} -o {url}/out.csv {keys}")
        written = b'p_bad,x,day,decision\n0.05,"a\r\nb",1,pass\n0.5,c,2,flag\n'
        assert self.get("out.csv") == written
        assert b"made" not in self.get("policy.toml")
        run(f"decide {url}/in/*=2/*.csv --policy {url}/policy.toml -o {url}/p/a.parquet {keys}")
        printed = run(f"decide {url}/p --cost costs.csv --name again -o - {keys}")
        assert printed == "p_bad,x,day,decision,again\n0.5,c,2,flag,flag\n"

        write("in.csv", "p_bad\n7\n")
        refusal(f"decide in.csv --cost costs.csv -o {url}/out.csv {keys}")
        assert self.get("out.csv") == written
        assert "among the inputs" in refusal(f"decide {url}/in {rule} -o {url}/in/b.csv {keys}")

    def test_partitions_in_a_bucket_need_delta(self, keys):
        pytest.importorskip("deltalake")
        line = f"decide in.csv --cost costs.csv -o {self.url}/out --partition-by y {keys}"
        assert "--format delta" in refusal(line)
        for _ in range(2):
            run(f"{line} --format delta")
        rest = f"--cost costs.csv --name again -o - {keys}"
        assert len(run(f"decide {self.url}/out {rest}").splitlines()) == 1 + 3
        assert "Give the table itself" in refusal(f"decide {self.url}/out/y=ok {rest}")

    @pytest.mark.parametrize("name", ["absent.parquet", "absent.csv", "absent"])
    def test_errors_name_the_object_and_no_key(self, keys, name):
        message = refusal(f"decide {self.url}/{name} --cost costs.csv -o out.csv {keys}")
        assert f"{self.url}/{name}" in message
        assert not any(v in message for k, v in self.options.items() if "key" in k)


def test_a_rerun_in_place_keeps_the_only_copy_of_the_rejects():
    write("in.csv", "id,p_bad\n1,0.5\n2,1.5\n")
    line = "decide in.csv --cost costs.csv -o in.csv --overwrite --rejects"
    run(f"{line} first.csv")
    assert "only copy" in refusal(f"{line} first.csv")
    run(f"{line} second.csv")
    assert [pl.read_csv(name)["id"].to_list() for name in ("in.csv", "first.csv")] == [[1], [2]]


def test_a_rerun_in_a_bucket_keeps_the_only_copy_of_the_rejects(bucket):  # noqa: F811
    bucket.client.put_object(Bucket=bucket.name, Key="in.csv", Body=b"id,p_bad\n1,0.5\n2,1.5\n")
    url, keys = bucket.url, storage_flags(bucket)
    line = f"decide {url}/in.csv --cost costs.csv -o {url}/in.csv --overwrite {keys} --rejects"
    run(f"{line} {url}/first.csv")
    assert "only copy" in refusal(f"{line} {url}/first.csv")
    run(f"{line} {url}/second.csv")
    assert pl.read_csv(bucket.read("first.csv"))["id"].to_list() == [2]


@pytest.mark.parametrize(
    "options",
    [
        "--partition-by day --replace partitions",
        "--partition-by day --replace partitions --types day=int",
        "--partition-by day,decision --replace day --infer-types",
        "--partition-by day --replace partitions --format delta --types day=int",
    ],
)
def test_a_day_of_nothing_but_rejects_does_not_keep_its_old_decisions(options):
    is_delta = "delta" in options and pytest.importorskip("deltalake")
    line = f"decide in.csv --cost costs.csv -o out --rejects r.csv {options}"

    def days():
        rows = pl.read_delta("out") if is_delta else pl.read_parquet("out")
        return sorted(rows.select("day", "p_bad").rows())

    write("in.csv", "day,p_bad\n1,0.5\n2,0.5\n")
    run(line)
    for rows in "2,7\n", "1,0.6\n2,7\n":
        write("in.csv", f"day,p_bad\n{rows}")
        assert "earlier rows for ['day=2']" in refusal(line)
    if is_delta:
        assert "day=2" in refusal(line.replace("--partition-by day", ""))

    # Rejects are no obstacle beside a valid row, or on a day that has no earlier rows.
    write("in.csv", "day,p_bad\n1,0.7\n1,7\n3,7\nTotal\n")
    run(line)
    assert days() == [(1, 0.7), (2, 0.5)]

    write("in.csv", "day,p_bad\n1,0.6\n2,7\n")
    is_delta.DeltaTable("out").delete("day = 2") if is_delta else shutil.rmtree("out/day=2")
    run(line)
    assert days() == [(1, 0.6)]
    assert pl.read_csv("r.csv")["day"].to_list() == [2]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("options", ["", "--partition-by y --replace partitions"])
def test_a_delta_table_that_exists_needs_no_format(bucket, remote, options):  # noqa: F811
    pytest.importorskip("deltalake")
    table = f"{bucket.url}/out" if remote else "out"
    line = f"decide in.csv --cost costs.csv -o {table} {options} {storage_flags(bucket)}"
    run(f"{line} --format delta")
    write("in.csv", ROWS.replace("0.05", "0.95"))
    run(line)
    rows = pl.read_delta(table, storage_options=bucket.options if remote else None)
    assert rows.sort("id")["decision"].to_list() == ["flag", "flag", None]


def test_a_delta_table_with_the_name_of_a_file_needs_its_format():
    pytest.importorskip("deltalake")
    line = "decide in.csv --cost costs.csv -o out.parquet"
    run(f"{line} --format delta")
    assert "is a Delta table. Pass --format delta." in refusal(line)
    run(f"{line} --format delta")
    assert pl.read_delta("out.parquet").height == 3
