"""`decide_labels`, `decide_set` and `value_of_test` against vectorised NumPy."""

import numpy as np
import polars as pl
from scipy import special

import polars_utility as pu
from benchmarks import data
from benchmarks.harness import Case, reading, through_interfaces


def same_lists(ours, theirs):
    """The peer gives each list's length, and all of the lists end to end."""
    lists, (sizes, codes) = ours.to_series(), theirs
    flat = lists.explode(empty_as_null=False).to_physical()
    return np.array_equal(lists.list.len(), sizes) and np.array_equal(flat, codes)


def marked(mask):
    return np.count_nonzero(mask, axis=1), np.flatnonzero(mask) % mask.shape[1]


def label_probabilities(rows, width):
    """A few labels of each row are likely."""
    return special.expit(data.rng.normal(-np.log(width) * 1.3, 2.5, (rows, width)))


def labels_by_costs(rows, width, layout):
    p, misses = label_probabilities(rows, width), data.rng.uniform(1, 5, width)
    tables = {k: pu.Cost({0: {0: 0, 1: 1}, 1: {0: miss, 1: 0}}) for k, miss in enumerate(misses)}
    frame, cuts = data.as_frame(p, layout), 1 / (1 + misses)
    return Case(
        f"decide_labels, costs, {data.short(rows)} x {width:,} {layout}",
        through_interfaces(frame, pu.decide_labels(pl.all(), tables)),
        {"NumPy": lambda: marked(p > cuts)},
        2,
        reading(frame),
        agree=same_lists,
    )


def labels_by_f_score(rows, width, layout):
    p = label_probabilities(rows, width)
    frame = data.as_frame(p, layout)

    def by_numpy():
        """The same method on blocks of rows, told in advance how many labels can matter."""
        most, masks = min(width, 40), []
        for block in np.array_split(p, max(1, rows // (300 if width < 100 else 1000))):
            counts = np.zeros((most + 1, len(block)))
            counts[0] = 1
            for column in np.ascontiguousarray(block.T):
                moved = counts * column
                counts -= moved
                counts[1:] += moved[:-1]
            top = np.sort(block, axis=1)[:, ::-1][:, : min(width, 25)].T.copy()
            low, high = np.minimum(top, 0.5), np.maximum(top, 0.5)
            up, down = np.zeros((2, most + 1, *top.shape))
            for s in range(most):
                up[s] = (counts[s] - low * up[s - 1]) / (1 - low)
                down[most - s - 1] = (counts[most - s] - (1 - high) * down[most - s]) / high
            hits = (top * np.where(top > 0.5, down, up)[:most]).cumsum(axis=1)
            shares = 2 / np.add.outer(np.arange(1, most + 1), np.arange(1, len(top) + 1))
            sizes = np.vstack([counts[0], np.einsum("skn,sk->kn", hits, shares)]).argmax(axis=0)
            cuts = np.where(sizes > 0, top[sizes - 1, np.arange(len(block))], 2)
            masks.append(block >= cuts[:, None])
        return marked(np.concatenate(masks))

    ours = through_interfaces(frame, pu.decide_labels(pl.all(), f_beta=1))
    name = f"decide_labels, F1, {data.short(rows)} x {width:,} {layout}"
    return Case(name, ours, {"NumPy": by_numpy}, 2, agree=same_lists)


def sets(rows, width, longest, layout, peaked=True):
    p, worth = data.posteriors(rows, width, peaked), np.arange(1, longest + 1) ** -0.6
    frame = data.as_frame(p, layout)

    def by_numpy():
        if longest < width / 4:
            top = np.argpartition(p, -longest, axis=1)[:, -longest:]
            order = np.take_along_axis(top, np.argsort(-np.take_along_axis(p, top, 1)), 1)
        else:
            order = np.argsort(-p, axis=1)[:, :longest]
        sizes = (np.take_along_axis(p, order, 1).cumsum(axis=1) * worth).argmax(axis=1) + 1
        return sizes, order[np.arange(longest) < sizes[:, None]]

    name = f"decide_set {data.short(rows)} x {width:,} {layout}, {'peaked' if peaked else 'flat'}"
    ours = through_interfaces(frame, pu.decide_set(pl.all(), worth))
    return Case(name, ours, {"NumPy": by_numpy}, 2, reading(frame), agree=same_lists)


def value_of_test(rows, width, actions, results):
    p, table = data.posteriors(rows, width, peaked=False), data.utilities(width, actions)
    likelihoods = data.rng.dirichlet(np.ones(results), width)
    frame = data.as_frame(p[:, 1:]).rename({"p_0": "p_1"}) if width == 2 else data.as_frame(p)
    by_result = np.stack([table.T, *(table.T * column for column in likelihoods.T)])

    def by_numpy():
        value = np.empty(rows)
        for start in range(0, rows, 8192):
            products = by_result.reshape(-1, width) @ p[start : start + 8192].T
            best = products.reshape(results + 1, actions, -1).max(axis=1)
            value[start : start + 8192] = best[1:].sum(axis=0) - best[0]
        return value

    u = pu.Utility.from_matrix(table, actions=range(actions))
    given = {k: dict(enumerate(row)) for k, row in enumerate(likelihoods)}
    return Case(
        f"value_of_test {data.short(rows)}, {width} x {actions}, {results} results",
        through_interfaces(frame, pu.value_of_test(pl.all(), u, given)),
        {"NumPy": by_numpy},
        2,
        reading(frame),
    )


def cases(only):
    yield labels_by_costs(1_000, 12, "columns")
    yield labels_by_costs(1_000_000, 12, "columns")
    yield labels_by_costs(20_000, 1000, "Array")
    yield labels_by_f_score(1_000, 12, "columns")
    yield labels_by_f_score(100_000, 12, "columns")
    yield labels_by_f_score(4_000, 1000, "Array")
    yield sets(1_000, 10, 10, "columns")
    yield sets(1_000_000, 10, 10, "columns")
    yield sets(20_000, 1000, 10, "Array")
    yield sets(20_000, 300, 300, "Array", peaked=False)
    yield value_of_test(1_000, 2, 2, 2)
    yield value_of_test(5_000_000, 2, 2, 2)
    yield value_of_test(1_000_000, 6, 5, 4)
    # No code was tuned to the shapes from here on.
    yield labels_by_costs(300_000, 45, "Array")
    yield sets(250_000, 33, 5, "Array")
    yield value_of_test(2_000_000, 3, 4, 3)
