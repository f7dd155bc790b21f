"""The distribution of y given its true score t, as nodes and weights."""

import math
from dataclasses import astuple
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastrisk import _fastrisk, families
from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import log_odds
from fastrisk._population.quadrature import Functions, integrate_each, interpolated, normal_density, remainder, weighted
from fastrisk._values import Floats

NEGLIGIBLE = 1e-15
"""The share of a mean that a tail may hold and be left out."""
TAIL_ERROR = 1e-9
"""A mean is refused if extrapolating its tail may be wrong by more than this share of it."""
TINY = 1e-300
"""Stands for zero under a logarithm."""
LARGE_SHAPE = 1e4
"""From this gamma shape, the plain formula of the density loses digits."""
MOST_COUNTS = 8192
"""The most values of a count that a sum visits, if the loss has kinks."""
WINDOW = 32
"""A smooth step over so many counts has the same sum and integral, to rounding."""
NORMAL_PANELS = np.array([-13, -6, -2, 2, 6, 13.0]), np.outer([-1, 1], np.linspace(13, 37, 7))
"""The `edges` and the `far` edges of normal noise."""


def evaluate(kernel: CompiledLoss, y: Any, z: Any, slope: bool = False) -> Floats:
    """A loss, or its slope, with broadcasting."""
    y, z = np.broadcast_arrays(np.asarray(y, float), np.asarray(z, float))
    return _fastrisk.pointwise(kernel, y.ravel(), z.ravel(), slope).reshape(y.shape)


def exp_excess(x: Any) -> Floats:
    """eˣ − 1 − x, which does not cancel near zero."""
    return evaluate(CompiledLoss("poisson"), 1.0, np.transpose(x)).T


def sigmoid(t: Any) -> Floats:
    return np.asarray(1 / (1 + np.exp(-t)))


class SlowTailError(ValueError):
    """A tail still matters where its density underflows."""


class Noise:
    is_discrete = False
    df = math.inf
    """The order of the first infinite moment of y."""
    block = 64
    """How many scores are averaged at a time."""

    def __init__(self, family: Any) -> None:
        self.family = family

    def mean(self, t: Floats) -> Floats:
        raise NotImplementedError

    def variance(self, t: Floats) -> Floats:
        raise NotImplementedError

    def information(self, t: Floats) -> Floats:
        """Fisher's, about t. Where y is t plus noise it is constant, and is given as 1."""
        return np.ones(len(t))

    def at_mean(self, kernel: CompiledLoss, t: Floats) -> Floats:
        """The mean of a smooth loss with a log link, at the log of the mean of y."""
        return self.expect(kernel, t, t)

    def tail_index(self, kernel: CompiledLoss) -> float:
        """The order of the loss's first infinite moment, where the noise has power tails."""
        return math.inf

    def expect(
        self, kernel: CompiledLoss, z: Floats, t: Floats, kinks: Floats | None = None, slope: bool = False
    ) -> Floats:
        """The mean loss, or slope, of each z. z and t are vectors, and `kinks` has a row of values of y for each."""
        # In order of t, a block of small means needs few nodes.
        order, means, refusal = np.argsort(t), np.zeros(len(t)), None
        for rows in np.array_split(order, len(t) // self.block + 1) if len(t) else ():
            loss = partial(_losses, kernel, z[rows], slope)
            try:
                means[rows] = self._means(loss, t[rows], None if kinks is None else kinks[rows])
            except SlowTailError as error:
                refusal = error
        # If one mean is infinite, so is the risk, and the refused ones are not needed.
        if refusal and not np.isinf(means).any():
            raise refusal
        return means

    def _means(self, loss: Functions, t: Floats, kinks: Floats | None) -> Floats:
        raise NotImplementedError


def _losses(kernel: CompiledLoss, z: Floats, slope: bool, rows: Any, y: Floats) -> Floats:
    return evaluate(kernel, y, z[rows], slope)


class BernoulliNoise(Noise):
    is_discrete, block = True, 1 << 15

    def mean(self, t: Floats) -> Floats:
        return sigmoid(log_odds(self.family.link, t))

    def variance(self, t: Floats) -> Floats:
        odds = log_odds(self.family.link, t)
        return sigmoid(odds) * sigmoid(-odds)

    def information(self, t: Floats) -> Floats:
        failure, success = (evaluate(self.family._kernel(), y, t, slope=True) for y in (0.0, 1.0))
        return weighted(-success, failure)

    def at_mean(self, kernel: CompiledLoss, t: Floats) -> Floats:
        return self.expect(kernel, -np.logaddexp(0, -log_odds(self.family.link, t)), t)

    def _means(self, loss: Functions, t: Floats, kinks: Floats | None) -> Floats:
        losses = loss(np.arange(len(t))[:, None], np.array([[0.0, 1.0]]))
        return np.asarray(
            weighted(sigmoid(np.multiply.outer(log_odds(self.family.link, t), [-1, 1])), losses).sum(axis=1)
        )


class NoNoise(Noise):
    """y = t"""

    is_discrete, block = True, 1 << 15

    def mean(self, t: Floats) -> Floats:
        return t

    def variance(self, t: Floats) -> Floats:
        return np.zeros(np.shape(t))

    def _means(self, loss: Functions, t: Floats, kinks: Floats | None) -> Floats:
        return loss(np.arange(len(t))[:, None], t[:, None])[:, 0]


class PoissonNoise(Noise):
    is_discrete, block = True, 256

    def mean(self, t: Floats) -> Floats:
        return np.exp(t)

    variance = information = mean

    def _means(self, loss: Functions, t: Floats, kinks: Floats | None) -> Floats:
        rows, means = np.arange(len(t)), np.empty(len(t))
        # The range, in standard deviations, doubles while its ends matter. At the last, the probabilities underflow.
        for reach in (9, 18, 36, 72):
            mean = np.exp(t[rows])
            low, high = np.floor(mean - reach * np.sqrt(mean)).clip(0), mean + reach * np.sqrt(mean) + reach**2 // 5
            # Where the terms are smooth and many, a sum over evenly spaced counts is exact to rounding.
            count = int(np.fmin((high - low).max(), 14 * reach if kinks is None else MOST_COUNTS).clip(1))
            y = low[:, None] + np.ceil((high - low - 1) / count).clip(1)[:, None] * np.arange(count)
            log_loss = evaluate(self.family._kernel(), y, t[rows, None])
            weights = np.exp(log_loss.min(axis=1, keepdims=True) - log_loss)
            terms = weighted(weights / weights.sum(axis=1, keepdims=True), loss(rows[:, None], y))
            means[rows], sizes = terms.sum(axis=1), abs(terms)
            rows = rows[sizes[:, -1] + sizes[:, 0] * (low > 0) > NEGLIGIBLE * sizes.sum(axis=1)]
            if not len(rows):
                break
        return means


class NegativeBinomialNoise(PoissonNoise):
    """Its counts are too many to visit, however small the mean is.

    Smooth windows split the sum in two. Near zero and near each kink it is taken count by count. The rest is smooth, so
    by Poisson's summation formula it equals its integral.
    """

    block = 64

    def variance(self, t: Floats) -> Floats:
        return np.asarray(np.exp(t) + np.exp(2 * t) / self.family.shape)

    def information(self, t: Floats) -> Floats:
        return np.asarray(1 / (np.exp(-t) + 1 / self.family.shape))

    def at_mean(self, kernel: CompiledLoss, t: Floats) -> Floats:
        return interpolated(partial(super().at_mean, kernel), t)

    def _means(self, loss: Functions, t: Floats, kinks: Floats | None) -> Floats:
        log_loss, every = self.family._kernel(), np.arange(len(t))[:, None]
        centres = np.zeros((len(t), 1)) if kinks is None else np.column_stack([np.zeros(len(t)), kinks.clip(0).round()])

        def terms(rows: Any, y: Floats, windows: int) -> Floats:
            """The part of each count's term that the first windows leave."""
            weights = np.exp(-evaluate(log_loss, y, t[rows]))
            for centre in centres.T[:windows]:
                weights *= _outside_window(y - centre[rows])
            return weighted(weights, loss(rows, y))

        def integrand(rows: Any, logs: Floats) -> Floats:
            return np.exp(logs) * terms(rows, np.exp(logs), centres.shape[1])

        steps, total = np.arange(-WINDOW, WINDOW + 1.0), np.zeros(len(t))
        for place, centre in enumerate(centres.T):
            y = centre[:, None] + steps
            total += weighted((y >= 0) * (1 - _outside_window(steps)), terms(every, y.clip(0), place)).sum(axis=1)
        # The gamma distribution of this mean and variance shows where the mass lies.
        bulk = t[:, None] + np.hstack(_gamma_edges(self.information(t)[:, None]))
        borders = (centres[:, :, None] + WINDOW * np.array([-1, -0.5, 0.5, 1])).reshape(len(t), -1)
        top = np.fmax(bulk.max(axis=1, keepdims=True), 0)
        rest, _, size = integrate_each(integrand, np.sort(np.hstack([bulk, np.log(borders.clip(1))]).clip(0, top)))
        if np.isfinite(rest).all() and (abs(integrand(every, top)[:, 0]) > TAIL_ERROR * (size + abs(total))).any():
            raise SlowTailError(f"the mean of this loss under {self.family!r} is too nearly infinite to be integrated")
        return np.asarray(total + rest)


def _outside_window(distance: Floats) -> Floats:
    """It rises from 0 at the centre to 1 at `WINDOW`, over eight standard deviations of a normal step each way."""
    from scipy.special import ndtr

    return np.asarray(ndtr(16 * (abs(distance) / WINDOW - 0.5)))


def _gamma_edges(shape: Any) -> tuple[Floats, Floats]:
    """The logs of y/mean, below and above, at which a gamma density has fallen as a normal one has at set distances."""
    drops = np.array([2.5, 6, 11, 15, 20, 25, 29, 33]) ** 2 / (2 * shape)
    return -np.sqrt(2 * drops) - drops, np.log1p(drops + np.sqrt(2 * drops))


class ContinuousNoise(Noise):
    """y is a function of t and of a standard variate e."""

    edges: Floats
    """Of the panels that hold the integral of a slowly growing loss."""
    far: Floats
    """On each side, edges from there outwards, nearly to where the density underflows."""

    def density(self, e: Floats) -> Floats:
        raise NotImplementedError

    def from_standard(self, e: Floats, t: Floats) -> Floats:
        raise NotImplementedError

    def to_standard(self, y: Floats, t: Floats) -> Floats:
        raise NotImplementedError

    def _means(self, loss: Functions, t: Floats, kinks: Floats | None) -> Floats:
        """Kinks that are not given are found by halving."""

        def standard_loss(rows: Any, e: Floats) -> Floats:
            return loss(rows, self.from_standard(e, t[rows]))

        edges = np.tile(self.edges, (len(t), 1))
        if kinks is not None:
            edges = np.sort(np.hstack([edges, self.to_standard(kinks, t[:, None]).clip(*self.edges[[0, -1]])]))
        inside, _, size = integrate_each(partial(self._integrand, standard_loss), edges)
        return np.asarray(inside + self._tails(standard_loss, size))

    def _integrand(self, loss: Functions, rows: Any, e: Floats) -> Floats:
        return weighted(self.density(e), loss(rows, e))

    def _tails(self, loss: Functions, size: Floats) -> Floats:
        """What lies beyond the edges, for losses of this mean size within them."""
        tails, errors = np.zeros((2, len(size)))
        both = self._integrand(loss, np.arange(len(size))[:, None], self.far.ravel()).reshape(len(size), 2, -1)
        for marks, heights in zip(self.far, both.swapaxes(0, 1), strict=True):
            # Infinite heights are ignored here: a formula such as log(cosh(r)) overflows where its value is small.
            matters = np.isfinite(heights) & (abs(heights * (marks[1] - marks[0])) > NEGLIGIBLE * size[:, None])
            if len(rows := np.flatnonzero(matters.any(axis=1))):
                edges = np.tile(np.sort(marks), (len(rows), 1))
                near = integrate_each(lambda own, e: self._integrand(loss, rows[own], e), edges)[0]
                beyond, error = remainder(marks[-3:], heights[rows, -3:])
                is_open = matters[rows, -1]
                tails[rows] += near + np.where(is_open, beyond, 0)
                errors[rows] += np.where(is_open, error, 0)
        if np.isfinite(tails + size).all() and (errors > TAIL_ERROR * (size + abs(tails))).any():
            raise SlowTailError(f"the mean of this loss under {self.family!r} is too nearly infinite to be integrated")
        return tails


class GammaNoise(ContinuousNoise):
    """Gamma noise, in e = ln(y/mean)."""

    def __init__(self, family: Any) -> None:
        super().__init__(family)
        left, right = _gamma_edges(family.shape)
        end = max(left[2], -300)  # before y underflows
        self.edges = np.unique(np.concatenate([left[:3].clip(end), right[:3], [max(-4, left[0])]]))
        self.far = np.array([np.linspace(end, max(left[-1], -600), 6), right[2:]])

    def mean(self, t: Floats) -> Floats:
        return np.exp(t)

    def variance(self, t: Floats) -> Floats:
        return np.asarray(np.exp(2 * t) / self.family.shape)

    def information(self, t: Floats) -> Floats:
        return np.full(len(t), self.family.shape)

    def density(self, e: Floats) -> Floats:
        shape, constant = self.family._terms()
        return np.asarray(np.exp(-shape * (np.expm1(e) - e if shape < LARGE_SHAPE else exp_excess(e)) - constant))

    def from_standard(self, e: Floats, t: Floats) -> Floats:
        return np.maximum(np.exp(t + e), TINY)

    def to_standard(self, y: Floats, t: Floats) -> Floats:
        return np.log(np.maximum(y, TINY)) - t


class AdditiveNoise(ContinuousNoise):
    """y = t + scale·e"""

    def __init__(self, family: Any) -> None:
        super().__init__(family)
        self.scale: float = astuple(family)[-1]
        self.log_loss = family._kernel()
        if isinstance(family, families.Gaussian):
            (self.edges, self.far), self.unit_variance = NORMAL_PANELS, 1.0
        else:
            self.edges, self.unit_variance = np.array([-64, -16, 0, 16, 64.0]), 2.0
            self.far = np.outer([-1, 1], np.linspace(64, 640, 10))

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


class RowNoise(ContinuousNoise):
    """Normal noise whose standard deviation depends on the row.

    That is the imaginary part of t, so that both can be sorted and indexed as one vector.
    """

    edges, far = NORMAL_PANELS

    def mean(self, t: Floats) -> Floats:
        return t.real

    def variance(self, t: Floats) -> Floats:
        return t.imag**2

    def density(self, e: Floats) -> Floats:
        return normal_density(e)

    def from_standard(self, e: Floats, t: Floats) -> Floats:
        return t.real + t.imag * e

    def to_standard(self, y: Floats, t: Floats) -> Floats:
        return (y - t.real) / np.maximum(t.imag, TINY)


class StudentNoise(AdditiveNoise):
    """Student's t."""

    block = 32

    def __init__(self, family: Any) -> None:
        super().__init__(family)
        self.df = family.df
        self.unit_variance = self.df / (self.df - 2) if self.df > 2 else math.inf
        steps = np.concatenate([4.0 ** np.arange(7), 2.0 ** np.arange(15, 61, 3 if self.df < 3.5 else 15)])
        self.edges = np.concatenate([-steps[::-1], [0], steps])
        self.far = np.outer([-1, 1], [2.0**58, 2.0**59, 2.0**60])

    def _growth(self, loss: Functions, count: int) -> tuple[Floats, Floats, Floats]:
        """On each side: the loss at the last edge, its rise over the last doubling, and its power of the residual."""
        losses = loss(np.arange(count)[:, None], self.far.ravel()).reshape(count, 2, 3)
        with np.errstate(all="ignore"):
            last, (before, rise) = losses[..., 2], np.moveaxis(np.diff(losses), 2, 0)
            power = np.where(abs(rise) > 1e-9 * abs(last), np.log2(abs(rise / before)), 0)
        return last, rise, np.where(np.isfinite(last), power, math.inf)

    def _tails(self, loss: Functions, size: Floats) -> Floats:
        """In closed form: beyond the edges the density is a power, and the loss a constant plus a power or a log."""
        from scipy.special import exprel, stdtr

        last, rise, power = self._growth(loss, len(size))
        means = last + rise / (math.log(2) * exprel(-math.log(2) * power) * (self.df - power))
        tails = np.where(power < self.df - 1e-9, stdtr(self.df, self.edges[0]) * means, np.copysign(math.inf, last))
        return np.asarray(tails.sum(axis=1))

    def tail_index(self, kernel: CompiledLoss) -> float:
        power = round(float(self._growth(lambda _, e: evaluate(kernel, self.scale * e, 0.0), 1)[2].max()), 9)
        return self.df / power if power > 0 else math.inf


@lru_cache(64)
def noise_of(family: families.Family) -> Noise:
    if isinstance(family, families.Gaussian) and not family._has_likelihood:
        return RowNoise(family) if family._varies_by_row else NoNoise(family)
    kinds = {
        "threshold": Noise,
        **dict.fromkeys(["logistic", "probit", "cloglog"], BernoulliNoise),
        "negative_binomial": NegativeBinomialNoise,
        "softmax": Noise,
        "poisson": PoissonNoise,
        "gamma": GammaNoise,
        "student_t": StudentNoise,
    }
    return kinds.get(family._base, AdditiveNoise)(family)
