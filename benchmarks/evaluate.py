"""Judging decisions, against NumPy doing the same sums on the same labels."""

import numpy as np
import polars as pl

import polars_utility as pu
from benchmarks import data
from benchmarks.harness import Case, same, through_interfaces

ROWS = 10_000_000
SCORES = "mean_utility", "standard_error", "baseline_utility", "perfect_utility"


def on_frame(frame, function):
    return {"eager": lambda: function(frame), "lazy": lambda: function(frame.lazy())}


def fields(*names):
    def agree(ours, theirs):
        ours = ours.unnest(pl.selectors.struct()).select(names).to_numpy()
        return same(ours.ravel(), np.transpose(theirs[: len(names)]).ravel())

    return agree


def from_counts(counts, table):
    """All scores follow from the counts, as groups x outcomes x actions."""
    n, by_outcome = counts.sum(axis=(1, 2)), counts.sum(axis=2)
    mean = (counts * table).sum(axis=(1, 2)) / n
    variance = ((counts * table**2).sum(axis=(1, 2)) - n * mean**2) / (n - 1)
    best, perfect = (by_outcome @ table).max(axis=1), by_outcome @ table.max(axis=1)
    return np.array([mean, np.sqrt(variance / n), best / n, perfect / n])


def constant_cells(rows, width, dtype, others):
    table, names = data.utilities(width, width), data.action_names(width)
    labels = pl.Series(
        range(width) if dtype == "integers" else names,
        dtype=pl.Enum(names) if dtype == "Enum" else None,
    )
    y, d = data.rng.integers(width, size=(2, rows))
    frame = pl.DataFrame(
        {"y": labels[y], "decision": labels[d], "g": data.rng.integers(50, size=rows)}
    )
    u, shape = (
        pu.Utility.from_matrix(table, labels.to_list()),
        f"{data.short(rows)} x {width} {dtype}",
    )

    def codes():
        coded = frame.select("y", "decision")
        if dtype == "String":
            coded = coded.lazy().cast(pl.Enum(names)).collect()
        return [column.to_physical().to_numpy() for column in coded]

    def counted(grouped=False):
        y, d = codes()
        pairs = (
            y.astype(np.promote_types(y.dtype, np.min_scalar_type(width**2)), copy=False) * width
            + d
        )
        pairs = frame["g"].to_numpy() * width**2 + pairs if grouped else pairs
        return np.bincount(pairs, minlength=(50 if grouped else 1) * width**2).reshape(
            -1, width, width
        )

    evaluate = pu.evaluate("decision", u, actual="y")
    peer = {"NumPy bincount": lambda: from_counts(counted(), table)}
    yield Case(
        f"evaluate {shape}", through_interfaces(frame, evaluate), peer, 2, agree=fields(*SCORES)
    )
    if "groups" in others:
        ours = on_frame(frame, lambda f: f.group_by("g").agg(evaluate).sort("g").lazy().collect())
        peer = {"NumPy bincount": lambda: from_counts(counted(True), table)}
        yield Case(f"evaluate {shape}, 50 groups", ours, peer, 2, agree=fields(*SCORES))
    if "realized" in others:
        ours = through_interfaces(frame, pu.realized("decision", u, actual="y"))
        yield Case(f"realized {shape}", ours, {"NumPy": lambda: table[tuple(codes())]}, 2)
    for by in [None] * ("confusion" in others) + ["g"] * ("groups" in others):
        yield Case(
            f"confusion {shape}{', 50 groups' if by else ''}",
            on_frame(frame, lambda f, by=by: pu.confusion(f, u, actual="y", by=by)),
            {"NumPy bincount": lambda by=by: counted(by)},
            2,
            agree=lambda ours, theirs: same(
                ours[:, -1 - width : -1].to_numpy().ravel(), theirs.ravel()
            ),
        )


def per_row_cells():
    p, amount = data.rng.random(ROWS) / 4, data.rng.lognormal(3, 1, ROWS)
    y, d, other = data.rng.random((3, ROWS)) < [p, 2 * p, 3 * p]
    coin = data.rng.random(ROWS) < 0.5
    frame = pl.DataFrame({"y": y, "d": d, "other": other, "coin": coin, "amount": amount, "p": p})
    costs = pu.Cost.from_matrix([[0, 4], [pl.col("amount"), 4]], [False, True])

    def cost(decisions, loss):
        return np.where(decisions, 4, loss)

    def error(values):
        return values.std(ddof=1) / ROWS**0.5

    def scored(decisions):
        loss = y * amount
        paid, accuracy = cost(decisions, loss), np.count_nonzero(y == decisions) / ROWS
        return [
            -paid.mean(),
            error(paid),
            -min(4, loss.mean()),
            -np.minimum(loss, 4).mean(),
            accuracy,
        ]

    def paired():
        loss = y * amount
        ours, theirs = cost(d, loss), cost(other, loss)
        return [-ours.mean(), -theirs.mean(), error(ours - theirs)]

    def logged():
        seen = cost(coin, y * amount) / -0.5
        ours, total = seen * (d == coin), seen @ coin
        return [ours.mean(), error(ours), max(total, seen.sum() - total) / ROWS]

    def regret():
        loss = y * amount
        return cost(d, loss) - np.minimum(loss, 4)

    def promises():
        risk = p * amount
        acts = risk > 4
        kept = ~acts
        paid, promised = (y * amount)[kept], risk[kept]
        implied = np.sqrt((promised * (amount[kept] - promised)).sum()) / len(paid)
        return [
            [-paid.mean(), -4],
            [-promised.mean(), -4],
            [max((paid - promised).std(ddof=1) / len(paid) ** 0.5, implied), 0],
        ]

    options = {"u": costs, "actual": "y"}
    for name, expression, peer, agree in [
        ("evaluate", pu.evaluate("d", **options), lambda: scored(d), fields(*SCORES, "accuracy")),
        (
            "evaluate of decide",
            pu.evaluate(pu.decide("p", costs), **options),
            lambda: scored(p * amount > 4),
            fields(*SCORES),
        ),
        (
            "evaluate logged",
            pu.evaluate("d", logged="coin", propensity=0.5, **options),
            logged,
            fields(*SCORES[:3]),
        ),
        (
            "compare",
            pu.compare("d", other="other", **options),
            paired,
            fields("mean_utility", "other_utility", "standard_error"),
        ),
        ("regret", pu.regret("d", **options), regret, same),
    ]:
        ours = through_interfaces(frame, expression)
        yield Case(f"{name} 10M x 2 per-row", ours, {"NumPy": peer}, 2, agree=agree)
    ours = on_frame(frame, lambda f: pu.reliability(f, probabilities="p", **options))
    agree = fields("realized_utility", "expected_utility", "standard_error")
    yield Case("reliability 10M x 2 per-row", ours, {"NumPy": promises}, 2, agree=agree)


def weighted(rows, width):
    y, d = data.rng.integers(width, size=(2, rows), dtype=np.int16)
    w, table = data.rng.exponential(size=rows), data.utilities(width, width)

    def scored():
        pairs = y * width + d
        sums, squares = (np.bincount(pairs, v).reshape(width, width) for v in (w, w * w))
        mean = (sums * table).sum() / sums.sum()
        error = np.sqrt((squares * (table - mean) ** 2).sum() * rows / (rows - 1)) / sums.sum()
        return [mean, error, (sums.sum(axis=1) @ table).max() / sums.sum()]

    evaluate = pu.evaluate("d", pu.Utility.from_matrix(table), actual="y", weights="w")
    ours = through_interfaces(pl.DataFrame({"y": y, "d": d, "w": w}), evaluate)
    name = f"evaluate {data.short(rows)} x {width} Int16, weighted"
    yield Case(name, ours, {"NumPy bincount": scored}, 2, agree=fields(*SCORES[:3]))


def under_a_loss(rows):
    y, d = data.rng.lognormal(3, 1, (2, rows))

    def pinball(errors):
        return np.maximum(0.9 * errors, -0.1 * errors)

    def scored():
        losses, best = pinball(y - d), np.quantile(y, 0.9, method="inverted_cdf")
        return [-losses.mean(), losses.std(ddof=1) / rows**0.5, -pinball(y - best).mean()]

    evaluate = pu.evaluate("d", pu.losses.pinball(0.9), actual="y")
    ours = through_interfaces(pl.DataFrame({"y": y, "d": d}), evaluate)
    yield Case(
        f"evaluate {data.short(rows)} pinball",
        ours,
        {"NumPy": scored},
        2,
        agree=fields(*SCORES[:3]),
    )


def cases(only):
    yield from constant_cells(ROWS, 2, "Enum", ["confusion"])
    yield from constant_cells(ROWS, 3, "integers", ["groups"])
    yield from constant_cells(ROWS, 2, "String", ["confusion"])
    yield from constant_cells(ROWS, 40, "Enum", ["realized"])
    yield from constant_cells(1000, 3, "Enum", [])
    yield from per_row_cells()
    yield from weighted(4_000_000, 7)
    yield from under_a_loss(ROWS // 2)
    # No code was tuned to the shapes from here on.
    yield from constant_cells(6_000_000, 5, "Enum", ["confusion", "groups"])
    yield from weighted(7_000_000, 2)
