"""`allocate`, `marginal_value` and `budget_curve` against rankings, greedy sorts and HiGHS."""

import numpy as np
import polars as pl
from scipy import optimize, sparse

import polars_utility as pu
from benchmarks import data
from benchmarks.harness import Case, as_array, reading, through_interfaces

PAIR = ["skip", "review"]
GAIN = pl.col("review") - pl.col("skip")


def offers(rows, groups=1, shuffled=False):
    day = data.rng.integers(groups, size=rows)
    return pl.DataFrame(
        {
            "day": day if shuffled else np.sort(day),
            "skip": data.rng.normal(size=rows),
            "review": data.rng.normal(size=rows) - 1,
            "price": data.rng.lognormal(0, 0.7, rows),
        }
    )


def in_polars(frame, expression):
    return {f"Polars {name}": way for name, way in through_interfaces(frame, expression).items()}


def one_capacity(rows):
    frame, slots = offers(rows), rows // 20
    skip, review = (frame[name].to_numpy() for name in PAIR)

    def by_partition():
        gain = review - skip
        return gain > max(np.partition(gain, -slots - 1)[-slots - 1], 0)

    def price():
        gain = review - skip
        gain.partition(-slots - 1)
        return np.array([[max(gain[-slots - 1], 0)]])

    limits, read = {"capacity": {"review": slots}}, reading(frame.select(PAIR))
    ours = through_interfaces(frame, pu.allocate(PAIR, **limits))
    yield Case(f"one capacity {data.short(rows)}", ours, {"NumPy": by_partition}, 2, read)
    ours = through_interfaces(frame, pu.marginal_value(PAIR, **limits))
    yield Case(f"marginal_value {data.short(rows)}", ours, {"NumPy": price}, 2, read)


def capacity_per_group(rows, groups, shuffled):
    frame, slots = offers(rows, groups, shuffled), max(5, rows // groups // 130)
    ranked = (GAIN > 0) & (GAIN.rank("ordinal", descending=True).over("day") <= slots)
    ours = through_interfaces(frame, pu.allocate(PAIR, capacity={"review": slots}).over("day"))
    limit = pu.Limit("review", at_most=slots, over="day")
    ours["Limit"] = lambda: frame.select(pu.allocate(PAIR, limits=limit))
    order = "shuffled" if shuffled else "sorted"
    name = f"one capacity {data.short(rows)}, {groups:,} {order} groups"
    return Case(name, ours, in_polars(frame, ranked), 2)


def one_budget(rows):
    frame, budget = offers(rows), rows / 10
    skip, review, price = (frame[name].to_numpy() for name in (*PAIR, "price"))

    def best_first():
        gain = review - skip
        useful = np.flatnonzero(gain > 0)
        rates = gain[useful] / price[useful]
        order = np.argsort(-rates)
        return gain, useful[order], rates[order]

    def greedy():
        _, order, _ = best_first()
        taken = np.zeros(rows, bool)
        taken[order[: np.searchsorted(price[order].cumsum(), budget, "right")]] = True
        return taken

    def no_worse(ours, theirs):
        taken = as_array(ours).astype(bool)
        return price[taken].sum() <= budget and taken[theirs].all()

    def curve():
        gain, order, rates = best_first()
        spent, gained = np.r_[0, price[order].cumsum()], np.r_[0, gain[order].cumsum()]
        return spent, gained + skip.sum(), gained, np.r_[rates, 0]

    prices, size = {"review": "price"}, data.short(rows)
    ours = through_interfaces(frame, pu.allocate(PAIR, budget=budget, prices=prices))
    yield Case(f"a budget {size}", ours, {"greedy sort": greedy}, 2, agree=no_worse)
    yield Case(
        f"budget_curve {size}",
        {"eager": lambda: pu.budget_curve(frame, PAIR, prices=prices)},
        {"greedy sort": curve},
        2,
        agree=lambda ours, theirs: np.allclose(ours[:, :4].to_numpy().T, theirs, atol=1e-6),
    )


class Queue:
    """Approve, review or decline. `usage` has a matrix, groups and a bound for each limit."""

    def __init__(self, rows, kind, groups=1):
        p, amount = data.rng.beta(0.5, 4, rows), data.rng.lognormal(4, 1.2, rows)
        team, zero = data.rng.integers(groups, size=rows), np.zeros(rows, int)
        self.worth = -np.column_stack([p * amount, np.full(rows, 3.0), (1 - p) * 10])
        self.frame = data.as_frame(self.worth).with_columns(
            team=team, price=1 + amount / 100, good=1 - p
        )
        slots, money, harm = rows // 7 // groups, rows / 4, 0.03 * (1 - p).sum()
        reviews = pu.Limit(1, at_most=slots, over="team" if groups > 1 else ()), (0, 1, 0), team
        spending = pu.Limit({1: "price", 2: 0.2}, money), (0, 1 + amount / 100, 0.2), zero
        limits = {
            "a budget": [spending],
            "three capacities": [
                reviews,
                (pu.Limit(2, at_most=rows // 10), (0, 0, 1), zero),
                (pu.Limit(0, at_most=rows * 4 // 5), (1, 0, 0), zero),
            ],
            "three limits": [reviews, spending, (pu.Limit({2: "good"}, harm), (0, 0, 1 - p), zero)],
        }[kind]
        self.decision = pu.allocate("^p_.*$", limits=[limit for limit, _, _ in limits])
        self.usage = [
            (np.column_stack([zero + column for column in columns]), group, limit.at_most)
            for limit, columns, group in limits
        ]
        self.name = f"{kind} {data.short(rows)}" + f", {groups:,} groups" * (groups > 1)
        self.exact = kind == "three capacities"

    def holds(self, decisions):
        picks = np.arange(len(self.worth)), as_array(decisions)
        return all(
            np.bincount(g, u[picks]).max() <= most * (1 + 1e-12) for u, g, most in self.usage
        )


def against_highs(rows, kind, groups=1):
    queue = Queue(rows, kind, groups)
    # An expert leaves out the first action, which no limit then needs a variable for.
    gains = (queue.worth[:, 1:] - queue.worth[:, :1]).ravel()
    blocks, bounds = [sparse.kron(sparse.eye(rows), np.ones((1, 2)))], [np.ones(rows)]
    for usage, group, most in queue.usage:
        changes = (usage[:, 1:] - usage[:, :1]).ravel()
        blocks.append(sparse.coo_array((changes, (group.repeat(2), np.arange(2 * rows)))))
        bounds.append(most - np.bincount(group, usage[:, 0]))
    matrix, bounds = sparse.vstack(blocks, "csr"), np.concatenate(bounds)

    def by_highs():
        result = optimize.linprog(-gains, matrix, bounds, method="highs-ipm")
        return queue.worth[:, 0].sum() - result.fun

    def agree(ours, bound):
        gap = bound - queue.worth[np.arange(rows), as_array(ours)].sum()
        return queue.holds(ours) and -1e-4 < gap < (1e-4 if queue.exact else 1e-4 * abs(bound))

    ours = through_interfaces(queue.frame, queue.decision)
    return Case(queue.name, ours, {"HiGHS": by_highs}, 30, agree=agree)


def growth(rows, kind, groups=1):
    """The peer is 13 times our own time for a tenth of the rows and groups."""
    large, small = Queue(rows, kind, groups), Queue(rows // 10, kind, max(groups // 10, 1))
    return Case(
        f"growth to {large.name}",
        {"eager": lambda: large.frame.select(large.decision)},
        {"a tenth, times 13": lambda: small.frame.select(small.decision)},
        1,
        agree=lambda ours, theirs: large.holds(ours) and small.holds(theirs),
        peer_scale=13,
    )


def cases(only):
    for rows in (1_000, 10_000_000):
        yield from one_capacity(rows)
        yield from one_budget(rows)
    yield capacity_per_group(3_000_000, 365, shuffled=False)
    yield capacity_per_group(3_000_000, 30_000, shuffled=True)
    yield against_highs(30_000, "three capacities")
    yield against_highs(100_000, "three limits", groups=100)
    yield growth(3_000_000, "a budget")
    yield growth(3_000_000, "three capacities")
    yield growth(3_000_000, "three limits", groups=10_000)
    # No code was tuned to the shapes from here on.
    yield from one_capacity(3_700_000)
    yield from one_budget(3_700_000)
    yield capacity_per_group(1_900_000, 2_100, shuffled=True)
