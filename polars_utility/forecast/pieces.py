"""A forecast as plain numbers, which is all that integration and the search see of it.

A row's forecast is a few weighted pieces. Each is a list of atoms, which are values that have a
probability of their own, or a density that may be shifted, scaled and clipped. A piece is one row
of a table with the columns below, and its atoms or parameters lie in a shared pool. Families only
write pieces, so the numerical code is compiled once for all of them and for every mixture.
"""

import math

from polars_utility._engine.jit import inlined
from polars_utility._engine.lanes import Array

# `KIND` is `ATOMS`, or which density this is. `START` and `SIZE` are its place in the pool, where
# atoms are sorted pairs of a value and a weight. Those weights need only be in proportion.
WEIGHT, KIND, START, SIZE = range(4)
ATOMS = -1
# The atoms from `FIRST` up to `STOP` hold all but a trace of the mass. `CUT_LOW` and `CUT_HIGH` say
# whether the list leaves out a tail.
FIRST, STOP, CUT_LOW, CUT_HIGH = range(4, 8)
# A density's value is `SHIFT + SCALE * value`, clipped to `LOWER` and `UPPER`.
SHIFT, SCALE, LOWER, UPPER, PANELS = range(8, 13)
# The integrator keeps a density's value and weight at some fixed coordinates from here on.
PROBES, PROBE_WEIGHTS, FIELDS = 13, 34, 55


@inlined
def set_atoms(piece: Array, start: int, size: int) -> int:
    """Declare `size` atoms from `start` in the pool. Returns where its free part now starts."""
    piece[WEIGHT], piece[KIND], piece[START], piece[SIZE] = 1.0, ATOMS, start, size
    piece[FIRST], piece[STOP], piece[CUT_LOW], piece[CUT_HIGH] = 0.0, size, 0.0, 0.0
    return start + 2 * size


@inlined
def set_certain(piece: Array, pool: Array, start: int, value: float) -> int:
    pool[start], pool[start + 1] = value, 1.0
    return set_atoms(piece, start, 1)


@inlined
def set_density(piece: Array, kind: int, start: int, size: int, panels: int) -> int:
    piece[WEIGHT], piece[KIND], piece[START], piece[SIZE] = 1.0, kind, start, size
    piece[SHIFT], piece[SCALE], piece[PANELS] = 0.0, 1.0, panels
    piece[LOWER], piece[UPPER] = -math.inf, math.inf
    return start + size


@inlined
def atoms_of(piece: Array) -> slice:
    """Their part of the pool, in which atom i has the value `[2 * i]` and the weight after it."""
    return slice(int(piece[START]), int(piece[START] + 2 * piece[SIZE]))
