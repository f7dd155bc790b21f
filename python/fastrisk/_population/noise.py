"""The distribution of y given its true score t, as nodes and weights."""

import math
from dataclasses import astuple
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fastrisk import _fastrisk, families
from fastrisk._fastrisk import Kernel
from fastrisk._population.quadrature import NORMAL_EDGES, integrate, panels, weighted
from fastrisk._values import Floats

LOGARITHMIC = 0.05
"""A loss whose far growth is below this power is taken to grow like a logarithm."""


def evaluate(kernel: Kernel, y: Any, z: Any, slope: bool = False) -> Floats:
    """A loss, or its slope, with broadcasting."""
    y, z = np.broadcast_arrays(np.asarray(y, float), np.asarray(z, float))
    return _fastrisk.pointwise(kernel, y.ravel(), z.ravel(), slope).reshape(y.shape)


def exp_excess(x: Any) -> Floats:
    """eˣ − 1 − x, which does not cancel near zero."""
    return evaluate(Kernel("poisson"), 1.0, np.transpose(x)).T


def sigmoid(t: Any) -> Floats:
    return np.asarray(1 / (1 + np.exp(-t)))


class Noise:
    is_discrete = False

    def __init__(self, family: Any) -> None:
        self.family = family

    def mean(self, t: Floats) -> Floats:
        raise NotImplementedError

    def variance(self, t: Floats) -> Floats:
        raise NotImplementedError

    def nodes(self, t: Floats, kinks: Floats | None) -> tuple[Floats, Floats]:
        """A row of values of y and of their weights for each t, given a row of the loss's kinks in y."""
        raise NotImplementedError

    def expect(self, kernel: Kernel, z: Floats, t: Floats, kinks: Floats | None = None, slope: bool = False) -> Floats:
        """The mean loss, or slope, of each z. All are vectors, and `kinks` has a row for each."""
        # In order of t, a block of small means needs few nodes.
        order, means = np.argsort(t), np.empty(len(t))
        for rows in np.array_split(order, len(t) // (1 << 15 if isinstance(self, Coin) else 256) + 1):
            y, weights = self.nodes(t[rows], None if kinks is None else kinks[rows])
            means[rows] = weighted(weights, evaluate(kernel, y, z[rows, None], slope)).sum(axis=1)
        return means


class Coin(Noise):
    is_discrete = True

    def mean(self, t: Floats) -> Floats:
        return sigmoid(t)

    def variance(self, t: Floats) -> Floats:
        return sigmoid(t) * sigmoid(-t)

    def nodes(self, t: Floats, kinks: Floats | None) -> tuple[Floats, Floats]:
        return np.array([[0.0, 1.0]]), sigmoid(np.multiply.outer(t, [-1, 1]))


class Counts(Noise):
    is_discrete = True

    def mean(self, t: Floats) -> Floats:
        return np.exp(t)

    variance = mean

    def nodes(self, t: Floats, kinks: Floats | None) -> tuple[Floats, Floats]:
        mean = np.exp(t)
        low, high = np.floor(np.maximum(mean - 9 * np.sqrt(mean), 0)), mean + 9 * np.sqrt(mean) + 16
        # A smooth sum over a wide range equals one over every few counts, to rounding.
        count = int(min((high - low).max(), 128 if kinks is None else 8192))
        y = low[:, None] + np.ceil((high - low - 1) / count).clip(1)[:, None] * np.arange(count)
        surprise = evaluate(self.family._kernel(), y, t[:, None])
        weights = np.exp(surprise.min(axis=1, keepdims=True) - surprise)
        return y, weights / weights.sum(axis=1, keepdims=True)


class Continuous(Noise):
    """y is a function of t and of a standard variate e."""

    edges: Floats

    def density(self, e: Floats) -> Floats:
        raise NotImplementedError

    def from_standard(self, e: Floats, t: Floats) -> Floats:
        raise NotImplementedError

    def to_standard(self, y: Floats, t: Floats) -> Floats:
        raise NotImplementedError

    def nodes(self, t: Floats, kinks: Floats | None) -> tuple[Floats, Floats]:
        edges = self.edges[None]
        if kinks is not None:
            splits = self.to_standard(kinks, t[:, None]).clip(self.edges[0], self.edges[-1])
            edges = np.sort(np.hstack([np.repeat(edges, len(t), axis=0), splits]))
        e, weights = panels(edges)
        return self.from_standard(e, t[:, None]), weights * self.density(e)


class Amounts(Continuous):
    """Gamma noise, in e = ln(y/mean)."""

    def mean(self, t: Floats) -> Floats:
        return np.exp(t)

    def variance(self, t: Floats) -> Floats:
        return np.asarray(np.exp(2 * t) / self.family.shape)

    @cached_property
    def edges(self) -> Floats:  # type: ignore[override]
        # Where the density has fallen as far as the normal one at these distances.
        drops = np.array([2, 4, 6, 8.5, 11]) ** 2 / (2 * self.family.shape)
        right, left = np.log1p(drops + np.sqrt(2 * drops)), -np.sqrt(2 * drops) - drops
        return np.unique(np.concatenate([left, right, np.clip([-16, -8, -4, -2, 0], left[-1], 0)]))

    def beyond(self, level: Floats, t: Floats, side: int, slope: bool) -> Floats:
        """The mean of max(0, side·(y − level)), or its slope in the level."""
        from scipy.special import gammainc, gammaincc

        shape, tail = self.family.shape, gammaincc if side > 0 else gammainc
        x = shape * np.maximum(level, 0) * np.exp(-t)
        share = tail(shape, x)
        return np.asarray(side * (-share if slope else np.exp(t) * tail(shape + 1, x) - level * share))

    def density(self, e: Floats) -> Floats:
        shape, constant = self.family._terms()
        return np.asarray(np.exp(-shape * exp_excess(e) - constant))

    def from_standard(self, e: Floats, t: Floats) -> Floats:
        return np.maximum(np.exp(t + e), 1e-300)

    def to_standard(self, y: Floats, t: Floats) -> Floats:
        return np.log(np.maximum(y, 1e-300)) - t


class Location(Continuous):
    """y = t + scale·e"""

    def __init__(self, family: Any) -> None:
        self.family, self.df = family, getattr(family, "df", math.inf)
        self.scale: float = astuple(family)[-1]
        self.log_loss = family._kernel()
        if isinstance(family, families.Gaussian):
            self.edges, self.unit_variance = np.concatenate([[-13], NORMAL_EDGES, [13]]), 1.0
            return
        steps = 2.0 ** (np.arange(7) if self.df == math.inf else np.arange(-2, 61))
        self.edges = np.concatenate([-steps[::-1], [0], steps])
        self.unit_variance = 2.0 if self.df == math.inf else self.df / (self.df - 2) if self.df > 2 else math.inf

    def mean(self, t: Floats) -> Floats:
        return t

    def variance(self, t: Floats) -> Floats:
        return np.full(np.shape(t), self.unit_variance * self.scale**2)

    def density(self, e: Floats) -> Floats:
        return self.scale * np.exp(-evaluate(self.log_loss, self.scale * e, 0.0))

    def from_standard(self, e: Floats, t: Floats) -> Floats:
        return t + self.scale * e

    def to_standard(self, y: Floats, t: Floats) -> Floats:
        return (y - t) / self.scale

    def tail_index(self, kernel: Kernel) -> float:
        """The order of the loss's first infinite moment."""
        growth = self.growth(kernel) if self.df < math.inf else 0
        # A loss that grows like a logarithm has every moment.
        return self.df / growth if growth > LOGARITHMIC else math.inf

    def growth(self, kernel: Kernel) -> float:
        """The power of the residual with which a loss grows."""
        near, far = evaluate(kernel, self.scale * np.outer([0.5, 1], [-(2.0**60), 2.0**60]), 0.0).max(axis=1)
        return round(math.log2(far / near), 9) if 0 < near < far < math.inf else 0.0 if far < math.inf else math.inf

    def average(self, kernel: Kernel, error: float, kinks: tuple[float, ...], slope: bool = False) -> float:
        """The mean loss, or slope, of a score that exceeds t by `error`. Unknown kinks are found by halving."""
        from scipy.special import stdtr

        def loss(e: Floats) -> Floats:
            return evaluate(kernel, self.scale * e, error, slope)

        def integrand(e: Floats) -> Floats:
            return weighted(self.density(e), loss(e))

        edges, growth = self.edges, self.growth(kernel)
        if growth == math.inf and isinstance(self.family, families.Gaussian):
            edges = np.arange(-37.0, 38, 2)  # an exponential loss draws the mass outwards
        splits = ((error + np.array(kinks)) / self.scale).clip(edges[0], edges[-1])
        inside = integrate(integrand, np.union1d(edges, splits)).value
        if self.df == math.inf and growth < math.inf:
            return inside
        if self.df == math.inf:
            # Beyond the edges the integrand is an exponential.
            ends = integrand(edges[[0, -1]])
            decay = np.log(abs(integrand(edges[[0, -1]] + [1, -1]) / ends))
            beyond = ends / np.where(decay > 1e-9, decay, 0)
            return inside + float(beyond[abs(ends) > 1e-17 * abs(inside)].sum())
        # Beyond the edges the density is a power, and the loss a power or a logarithm.
        ends, share = loss(edges[[0, -1]]).sum(), stdtr(self.df, edges[0])
        if growth <= LOGARITHMIC and not slope:
            return inside + float(share * (ends + (ends - loss(edges[[1, -2]]).sum()) / (math.log(2) * self.df)))
        power = max(growth - slope, 0)
        if power >= self.df:
            return math.inf
        return inside + float(share * self.df / (self.df - power) * ends)


@lru_cache(64)
def noise_of(family: families.Family) -> Noise:
    kinds = {"logistic": Coin, "softmax": Noise, "poisson": Counts, "gamma": Amounts}
    return kinds.get(family._base, Location)(family)
