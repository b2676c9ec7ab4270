"""Arrow streams and sinks.

A sink's peer is Polars' own sink of the same query, so the ratio is the price of safety: the wait
until the bytes are on the disk, and the swap.
"""

import importlib.util
import itertools
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

import polars_utility as pu
from benchmarks import data
from benchmarks.harness import Case


def problem(rows, outcomes, actions, layout="columns"):
    """Probabilities, a table as a matrix, and the expression that decides."""
    frame = data.as_frame(data.posteriors(rows, outcomes), layout)
    matrix = data.utilities(outcomes, actions)
    table = pu.Utility.from_matrix(matrix, actions=data.action_names(actions))
    return frame, matrix, pu.decide(frame.columns, table)


def best_codes(batch, matrix):
    """What an expert writes in NumPy: a comparison for a 2 x 2 table, and else one product."""
    if "p" in batch.schema.names:
        values = batch["p"].flatten().to_numpy().reshape(len(batch), -1)
    elif matrix.shape == (2, 2):
        gain = matrix[:, 1] - matrix[:, 0]
        return (batch["p_1"].to_numpy() > gain[0] / (gain[0] - gain[1])).view(np.int8)
    else:
        values = np.stack([batch[f"p_{k}"].to_numpy() for k in range(len(matrix))]).T
    return (values @ matrix).argmax(1).astype(np.int8)


def stream_case(rows, outcomes, actions, size, layout="columns", passengers=0):
    frame, matrix, decide = problem(rows, outcomes, actions, layout)
    text = pl.int_range(pl.len()).cast(pl.String)
    frame = frame.with_columns(text.alias(f"note_{i}") for i in range(passengers))
    batches, names = frame.to_arrow().to_batches(size), pa.array(data.action_names(actions))

    def ours():
        reader = pa.RecordBatchReader.from_batches(batches[0].schema, batches)
        return pu.stream(reader, decide).read_all()["decision"]

    def loop():
        results = []
        for batch in batches:
            labels = pa.DictionaryArray.from_arrays(best_codes(batch, matrix), names, safe=False)
            results.append(batch.append_column("decision", labels))
        return pa.Table.from_batches(results)["decision"]

    def agree(ours, theirs):
        return ours.cast(pa.string()).equals(theirs.cast(pa.string()))

    name = f"Arrow {data.short(rows)} x {outcomes} x {actions}, batches of {size:,}"
    name += ", Array" * (layout == "Array") + f", {passengers} text columns" * bool(passengers)
    return Case(name, {"stream": ours}, {"pyarrow and NumPy": loop}, 2, agree=agree)


def streams():
    yield stream_case(4_000_000, 4, 5, 65_536)
    yield stream_case(400_000, 4, 5, 50)
    yield stream_case(4_000_000, 2, 2, 65_536)
    yield stream_case(1_000, 4, 5, 1_000)
    yield stream_case(50_000, 200, 20, 2_048, "Array")
    yield stream_case(1_000_000, 7, 3, 2_048, passengers=6)
    # No code was tuned to this shape.
    yield stream_case(1_500_000, 9, 6, 122_880)


def sink_case(name, query, path, plain, read, **options):
    """`plain` writes the query to a path with the library's own sink."""
    own = path.with_name(f"plain-{path.name}")

    def agree(*paths):
        ours, theirs = (read(p).select("id", "decision").sort("id").collect() for p in paths)
        return ours.height > 0 and ours.equals(theirs)

    ours = {"sink": lambda: (pu.sink(query, path, progress=False, **options), path)[1]}
    return Case(name, ours, {"Polars' sink": lambda: (plain(own), own)[1]}, 0.8, agree=agree)


def sinks(folder):
    frame, _, decide = problem(2_000_000, 4, 5)
    frame = frame.with_row_index("id").with_columns(pl.col("id").cast(pl.Int64))
    frame = frame.with_columns(day=pl.col("id") // 100_000, shop=pl.col("id") % 500)
    frame.write_parquet(folder / "in.parquet")
    rows = pl.scan_parquet(folder / "in.parquet").with_columns(decide)
    few, million = frame.head(1000).lazy().with_columns(decide), rows.head(1_000_000)
    for name, query, ending in [
        ("2M", rows, "parquet"),
        ("1k", few, "parquet"),
        ("1M", million, "csv"),
    ]:
        yield sink_case(
            f"Sink {name} to {ending}",
            query,
            folder / f"{name}.{ending}",
            getattr(query, f"sink_{ending}"),
            getattr(pl, f"scan_{ending}"),
        )
    for name, query, key in (
        ("2M to 20 partitions", rows, "day"),
        ("1M to 500 partitions", million, "shop"),
    ):

        def plain(path, query=query, key=key):
            query.sink_parquet(pl.PartitionBy(path, key=key, include_key=False), mkdir=True)

        yield sink_case(
            f"Sink {name}", query, folder / key, plain, pl.scan_parquet, partition_by=key
        )
    if not importlib.util.find_spec("deltalake"):
        return
    as_text = rows.with_columns(pl.col("decision").cast(pl.String))
    yield sink_case(
        "Sink 2M to Delta",
        rows,
        folder / "table",
        lambda path: as_text.sink_delta(path, mode="overwrite"),
        pl.scan_delta,
        format="delta",
    )
    day = {"partition_by": ["day"], "predicate": "day = 3"}
    yield sink_case(
        "Sink one day of 100k to Delta",
        rows.filter(day=3),
        folder / "days",
        lambda path: as_text.filter(day=3).sink_delta(
            path, mode="overwrite", delta_write_options=day
        ),
        pl.scan_delta,
        format="delta",
        partition_by="day",
        replace="partitions",
    )


def cases(only):
    with tempfile.TemporaryDirectory() as name:
        kinds = {"Arrow": streams(), "Sink": sinks(Path(name))}
        # Naming one kind spares the others their preparation.
        chosen = [made for kind, made in kinds.items() if only and only.startswith(kind)]
        yield from itertools.chain(*(chosen or kinds.values()))
