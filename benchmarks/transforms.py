"""Transforms followed by `decide`, and the other expressions on probabilities."""

import numpy as np
import polars as pl
from scipy import special

import polars_utility as pu
from benchmarks import data
from benchmarks.harness import Case, reading, same, through_interfaces


def chains(rows, width, layout):
    shape, target = (
        f"{data.short(rows)} x {width} {layout}",
        1 if rows < 10_000 else 3 if width <= 10 else 2,
    )
    logits, table = data.logits(rows, width), data.utilities(width, width)
    p, u = (
        special.softmax(logits, axis=1),
        pu.Utility.from_matrix(table, actions=data.action_names(width)),
    )
    old, new = data.rng.dirichlet(np.full(width, 5), 2)
    scores, frame, every = data.as_frame(logits, layout), data.as_frame(p, layout), pl.all().utility

    def case(name, source, expression, peer, target=2, **options):
        return Case(
            f"{name} {shape}",
            through_interfaces(source, expression),
            peer,
            target,
            reading(source),
            **options,
        )

    def reweighted(values, weights):
        values = values * weights
        values /= values.sum(axis=1, keepdims=True)
        return values

    def explained():
        worth = p @ table
        top = np.partition(worth, -2, axis=1)
        best = top[:, -1]
        first = worth.argmax(1)
        worth[np.arange(rows), first] = -np.inf
        return np.column_stack(
            [first, best, worth.argmax(1), best - top[:, -2], p @ table.max(1) - best]
        )

    def from_logits():
        # Dividing by the sum would change no decision.
        amounts = logits - logits.max(axis=1, keepdims=True)
        return (np.exp(amounts, out=amounts) @ table).argmax(1)

    def diagnosed():
        valid = (p.min(axis=1) >= 0) & (np.abs(p @ np.ones(width) - 1) <= 0.02)
        return np.where(valid, np.nan, 0)

    softmax = {"NumPy": from_logits}
    yield case(
        "from_logits, decide", scores, every.from_logits().utility.decide(u), softmax, target
    )
    shifted = every.shift_priors(dict(enumerate(old)), dict(enumerate(new))).utility.decide(u)
    yield case(
        "shift_priors, decide",
        frame,
        shifted,
        {"NumPy": lambda: (p @ ((new / old)[:, None] * table)).argmax(1)},
        target,
    )
    if rows < 10_000:
        return
    yield case(
        "normalize", frame, every.normalize(), {"NumPy": lambda: p / p.sum(axis=1, keepdims=True)}
    )
    yield case(
        "posterior",
        frame,
        every.posterior(dict(enumerate(new))),
        {"NumPy": lambda: reweighted(p, new)},
    )
    yield case("classify", scores, every.classify(), {"NumPy": lambda: logits.argmax(1)})
    yield case("expected", frame, every.expected(u), {"NumPy": lambda: p @ table})
    yield case("diagnose", frame, every.diagnose(u), {"NumPy": diagnosed})
    yield case("explain", frame, every.explain(u), {"NumPy": explained})


def estimation():
    p = data.posteriors(1_000_000, 4) * [4, 2, 1, 1]
    p /= p.sum(axis=1, keepdims=True)

    def by_em():
        shares, previous = np.full(4, 0.25), 0
        while np.abs(shares - previous).max() > 1e-10:
            shares, previous = shares * (p.T @ (1 / (p @ shares))) / len(p), shares
        return shares[None]

    ours = through_interfaces(
        data.as_frame(p), pu.estimate_priors(pl.all(), dict.fromkeys(range(4), 0.25))
    )
    return Case(
        "estimate_priors 1M x 4", ours, {"NumPy": by_em}, 2, agree=lambda a, b: same(a, b, 1e-7)
    )


def cases(only):
    for shape in (
        (1000, 10, "columns"),
        (2_000_000, 10, "columns"),
        (3_000_000, 4, "Array"),
        (200_000, 100, "Array"),
    ):
        yield from chains(*shape)
    yield estimation()
    # No code was tuned to the shapes from here on.
    yield from chains(600_000, 27, "Array")
