"""Cost tables that follow from the structure of the labels."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from polars_utility._engine.expressions import is_number
from polars_utility.errors import SpecificationError
from polars_utility.labels import Label, as_label, listed
from polars_utility.tables.cells import Cells, axes


def matches(outcomes: Iterable[Any], right: float, wrong: float) -> Cells:
    labels, _ = axes(outcomes, None)
    values = np.full((len(labels), len(labels)), wrong, np.float64)
    np.fill_diagonal(values, right)
    return Cells(labels, labels, values)


def ordinal(outcomes: Iterable[Any], power: float) -> Cells:
    if not (is_number(power) and 0 < power < math.inf):
        raise SpecificationError(f"power must be a number above 0, not {power!r}.")
    labels, _ = axes(outcomes, None)
    ranks = np.arange(len(labels), dtype=np.float64)
    return Cells(labels, labels, np.abs(ranks[:, None] - ranks) ** float(power))


def tree(parents: Mapping[Any, Any], inner: bool, actions: Iterable[Any] | None) -> Cells:
    from scipy.sparse import coo_array, csgraph

    if not isinstance(parents, Mapping) or not parents:
        raise SpecificationError("Give the tree as a mapping from each node to its parent.")
    edges = {as_label(child): as_label(p) for child, p in parents.items() if p is not None}
    nodes: list[Label] = list(dict.fromkeys([*map(as_label, parents), *edges.values()]))
    index = {node: i for i, node in enumerate(nodes)}
    ends = [index[child] for child in edges], [index[parent] for parent in edges.values()]
    graph = coo_array((np.ones(len(edges)), np.array(ends, np.int32)), shape=(len(nodes),) * 2)
    roots = [node for node in nodes if node not in edges]
    if len(roots) != 1 or csgraph.connected_components(graph, directed=False)[0] != 1:
        cause = f"it has the roots {listed(roots)}" if len(roots) > 1 else "it has a cycle"
        raise SpecificationError(f"The parents must form one tree, but {cause}.")
    branches = set(edges.values())
    leaves = [node for node in nodes if node not in branches]
    if actions is None and inner:
        actions = leaves + [node for node in nodes if node in branches]
    outcomes, answers = axes(leaves, actions)
    if unknown := [answer for answer in answers if answer not in index]:
        raise SpecificationError(f"The actions {listed(unknown)} are not in the tree.")
    paths = csgraph.dijkstra(graph.tocsr(), directed=False, indices=[index[o] for o in outcomes])
    return Cells(outcomes, answers, paths[:, [index[answer] for answer in answers]])
