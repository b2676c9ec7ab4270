"""One list of forecasts and one of losses, each beside a plain SciPy or Python twin."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import integrate, stats

import polars_utility as pu


class Density(NamedTuple):
    pdf: Any
    edges: list

    def expect(self, function, kinks):
        inner = (k for k in kinks if self.edges[0] < k < self.edges[-1])
        pieces = itertools.pairwise(sorted({*self.edges, *inner}))

        def integrand(y):
            density = self.pdf(y)
            return density * function(y) if density else 0

        return sum(
            integrate.quad(integrand, *piece, epsabs=1e-13, epsrel=1e-11)[0] for piece in pieces
        )


class Masses(NamedTuple):
    values: Any
    weights: Any

    def expect(self, function, _):
        return np.average([function(float(y)) for y in self.values], weights=self.weights)


class Blend(NamedTuple):
    """Pairs of a weight and a twin."""

    parts: list

    def expect(self, function, kinks):
        return sum(weight * twin.expect(function, kinks) for weight, twin in self.parts)


def bell(mean, sd, low=-math.inf, high=math.inf):
    """A normal density, and the atoms that clipping it leaves at the bounds."""

    def pdf(y):
        return math.exp(-0.5 * ((y - mean) / sd) ** 2) / (sd * math.sqrt(2 * math.pi))

    tails = [(stats.norm.cdf(low, mean, sd), low), (stats.norm.sf(high, mean, sd), high)]
    atoms = [(mass, Masses([bound], None)) for mass, bound in tails if mass]
    return Blend([(1, Density(pdf, [low, min(max(mean, low), high), high])), *atoms])


def grid_pdf(y):
    """The quantiles 2, 5, 6, 12 at levels 0.1, 0.5, 0.6, 0.8, written out."""
    left, right = 3 / math.log(5), 6 / math.log(2)
    if y < 2:
        return 0.1 / left * math.exp((y - 2) / left)
    if y > 12:
        return 0.2 / right * math.exp((12 - y) / right)
    return 0.4 / 3 if y < 5 else 0.1 if y < 6 else 0.2 / 6


def lognormal_pdf(y):
    return math.exp(-2 * (math.log(y) - 1.5) ** 2) / (y * 0.5 * math.sqrt(2 * math.pi))


DRAWS = [0.3, 1.1, 1.2, 2.9, 3.0, 8.7, 9.0, 9.1, 9.6, 15.2]
WEIGHTS = [1, 2, 0, 1, 3, 1, 2, 2, 0.5, 1]
COUNTS, inf, f = np.arange(400), math.inf, pu.forecast

# Name: the forecast, shifted where the family allows, and its twin.
FORECASTS = {
    "normal": (
        lambda shift=0: f.normal(mean=5 + shift, sd=2),
        bell(5, 2),
    ),
    "student_t": (
        lambda shift=0: f.student_t(df=4, loc=5 + shift, scale=2),
        Density(lambda y: 3 / 16 * (1 + (y - 5) ** 2 / 16) ** -2.5, [-inf, 5, inf]),
    ),
    "quantiles": (
        lambda shift=0: f.quantiles(
            {0.1: 2 + shift, 0.5: 6 + shift, 0.6: 5 + shift, 0.8: 12 + shift}
        ),
        Density(grid_pdf, [-inf, 2, 5, 6, 12, inf]),
    ),
    "samples": (
        lambda shift=0: f.samples(pl.lit([y + shift for y in DRAWS[::-1]])),
        Masses(DRAWS, None),
    ),
    "weighted": (
        lambda shift=0: f.samples(pl.lit([y + shift for y in DRAWS]), WEIGHTS),
        Masses(DRAWS, WEIGHTS),
    ),
    "lognormal": (lambda: f.lognormal(mu=1.5, sigma=0.5), Density(lognormal_pdf, [0, 5, inf])),
    "gamma": (
        lambda: f.gamma(shape=2.5, scale=2),
        Density(lambda y: y**1.5 * math.exp(-y / 2) / (math.gamma(2.5) * 2**2.5), [0, 5, inf]),
    ),
    "poisson": (
        lambda: f.poisson(mean=5.3),
        Masses(COUNTS[:80], stats.poisson(5.3).pmf(COUNTS[:80])),
    ),
    "negative_binomial": (
        lambda: f.negative_binomial(n=3, p=0.35),
        Masses(COUNTS, stats.nbinom(3, 0.35).pmf(COUNTS)),
    ),
    "clipped": (
        lambda: f.clip(f.affine(f.normal(mean=1, sd=2), 5, -2), 0.7, 9),
        bell(3, 4, 0.7, 9),
    ),
    # These three mix the same two families, and so share their compiled code.
    "zero_inflated": (
        lambda: f.mixture([f.point(0), f.poisson(mean=7.3)], [0.17, 0.83]),
        Blend(
            [
                (0.17, Masses([0], None)),
                (0.83, Masses(COUNTS[:80], stats.poisson(7.3).pmf(COUNTS[:80]))),
            ]
        ),
    ),
    "pooled": (
        lambda: f.mixture(
            [f.normal(mean=2, sd=0.5), f.normal(mean=9, sd=2), f.poisson(mean=0)], [6, 4, 0]
        ),
        Blend([(0.6, bell(2, 0.5)), (0.4, bell(9, 2))]),
    ),
    "nested": (
        lambda: f.clip(
            f.affine(
                f.mixture(
                    [f.poisson(mean=4), f.mixture([f.normal(mean=5, sd=3), f.point(2)], [4, 1])]
                ),
                12,
                -1.25,
            ),
            lower=0.5,
        ),
        Blend(
            [
                (
                    0.5,
                    Masses(
                        np.maximum(12 - 1.25 * COUNTS[:80], 0.5), stats.poisson(4).pmf(COUNTS[:80])
                    ),
                ),
                (0.4, bell(5.75, 3.75, 0.5)),
                (0.1, Masses([9.5], None)),
            ]
        ),
    ),
}
SHIFTABLE = list(FORECASTS)[:5]

# Name: the loss, and the same formula in plain Python.
LOSSES = {
    "linear": (pu.losses.linear(3, 1), lambda y, d: 3 * (y - d) if d < y else d - y),
    "pinball": (pu.losses.pinball(0.2), lambda y, d: max(0.2 * (y - d), 0.8 * (d - y))),
    "squared": (pu.losses.squared(), lambda y, d: (y - d) ** 2),
    "lopsided": (pu.losses.squared(1, 6), lambda y, d: (y - d) ** 2 * (1 if d < y else 6)),
    "huber": (
        pu.losses.huber(1.5),
        lambda y, d: 0.5 * (y - d) ** 2 if abs(y - d) < 1.5 else 1.5 * (abs(y - d) - 0.75),
    ),
    "linex": (pu.losses.linex(-0.2), lambda y, d: math.exp(0.2 * (d - y)) + 0.2 * (y - d) - 1),
    "power": (pu.losses.minkowski(1.5), lambda y, d: abs(y - d) ** 1.5),
    "root": (pu.losses.minkowski(0.5), lambda y, d: math.sqrt(abs(y - d))),
    # 2.2 is within 1.5 of 0.7, though not in Float64.
    "outside": (pu.losses.outside(1.5), lambda y, d: 1.0 if abs(y - d) > 2.2 - 0.7 else 0.0),
}

PAIRS = [pair for pair in itertools.product(FORECASTS, LOSSES) if pair != ("student_t", "linex")]


def true_risk(forecast, loss, prediction):
    formula = LOSSES[loss][1]
    kinks = [prediction - 1.5, prediction, prediction + 1.5]
    return FORECASTS[forecast][1].expect(lambda y: formula(y, prediction), kinks)
