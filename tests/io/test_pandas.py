"""What only pandas has: an index, and periods."""

import pandas as pd
import polars as pl
import pytest

import polars_utility as pu


def test_an_index_of_evenly_spaced_ids_reaches_the_output(tmp_path):
    rows = pd.DataFrame({"p": [0.5, 0.1]}, index=pd.RangeIndex(5, 9, 2, name="id"))
    for source in rows, pu.stream(rows, twice=2 * pl.col("p")):
        pu.sink(source, tmp_path / "out.csv")
        assert pl.read_csv(tmp_path / "out.csv").select("id", "p").rows() == [(5, 0.5), (7, 0.1)]


def test_periods_never_become_counts(tmp_path):
    rows = pd.DataFrame({"p": [0.5], "month": pd.period_range("2026-01", periods=1, freq="M")})
    pu.sink(rows, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").equals(rows)
    for options in {"format": "delta"}, {"partition_by": "month"}, {"format": "ndjson"}:
        with pytest.raises(pu.SpecificationError, match=r"astype\(str\)"):
            pu.sink(rows, tmp_path / "out", **options)
    pu.sink(rows.astype({"month": str}), tmp_path / "out", format="ndjson")
    assert pl.read_ndjson(tmp_path / "out").rows() == [(0.5, "2026-01")]
