"""The features that a model computes from its inputs, and the way back to the user's coefficients."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn, Self

import numpy as np
from numpy.polynomial import legendre, polynomial

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._fastrisk import Data, FeatureMap
from fastrisk._values import Floats

MOST_TERMS = 1_000_000
"""The largest polynomial expansion. Each thread holds a block of rows of it."""
MOST_CONVERTED = 2048
"""The largest expansion that is solved in another basis than the user's, which takes a square matrix."""


Blocks = tuple[tuple[int, int], ...]
"""For each categorical column, the first of its indicators among the inputs, and the input after its last."""
Shares = list[tuple[slice, Floats]]
"""For some categorical columns, their indicators among the inputs, and the means of those."""


def count_terms(inputs: int, degree: int, blocks: Blocks = ()) -> int:
    """How many `terms` there are, if they fit in memory."""
    numbers = inputs - sum(stop - start for start, stop in blocks)
    # Entry k counts the ways to take one indicator from each of k different columns.
    ways = [1]
    for start, stop in blocks:
        ways = [old + (stop - start) * fewer for old, fewer in zip([*ways, 0], [0, *ways], strict=True)][: degree + 1]
    count: float = math.inf
    if min(numbers, degree) < 1000:
        count = sum(found * math.comb(numbers + degree - k, numbers) for k, found in enumerate(ways)) - 1
    if count > MOST_TERMS:
        size = f"{count:,}" if count < 1e30 else "over 1e30"
        raise ValueError(
            f"a polynomial of degree {degree} in {inputs} columns has {size} terms, too large for memory: "
            f"the limit is {MOST_TERMS:,}"
        )
    return int(count)


@lru_cache(4)
def terms(inputs: int, degree: int, blocks: Blocks = ()) -> list[list[tuple[int, int]]]:
    """Each monomial's (input, power) pairs: by total degree, then in dictionary order.

    A term has at most one indicator of a block, since a power of one repeats it and a product of two is zero.
    """
    count_terms(inputs, degree, blocks)
    # For each input, the first that may follow it in a product.
    following = list(range(inputs))
    for start, stop in blocks:
        following[start:stop] = [stop] * (stop - start)
    found: list[list[tuple[int, int]]] = []
    latest = [[(j, 1)] for j in range(inputs)]
    for total in range(1, degree + 1):
        if total > 1:
            latest = [_times(term, j) for term in latest for j in range(following[term[-1][0]], inputs)]
        if not latest:
            break
        found += latest
    return found


def _times(term: list[tuple[int, int]], j: int) -> list[tuple[int, int]]:
    """The monomial times input j, which is its last input or a later one."""
    last, power = term[-1]
    return [*term[:-1], (j, power + 1)] if j == last else [*term, (j, 1)]


@lru_cache(1)
def term_names(names: tuple[str, ...], degree: int, in_legendre: bool, blocks: Blocks) -> tuple[str, ...]:
    """The fits of a path share them."""
    return tuple(
        "*".join(names[j] if k == 1 else f"P{k}({names[j]})" if in_legendre else f"{names[j]}^{k}" for j, k in term)
        for term in terms(len(names), degree, blocks)
    )


@dataclass(frozen=True, eq=False)
class PolynomialBasis:
    """Polynomials in (x − centre)/scale, times `mixing` if it is given."""

    degree: int
    legendre: bool
    centre: Floats
    scale: Floats
    mixing: Floats | None = None
    to_user: Floats | None = None
    """Takes coefficients to the user's intercept (row 0) and coefficients. None if they are the user's already."""
    magnitudes: Floats | None = None
    """The largest size of each of the user's features on the training rows."""
    blocks: Blocks = ()

    @classmethod
    def plain(cls, inputs: int, degree: int, in_legendre: bool, blocks: Blocks = ()) -> Self:
        return cls(degree, in_legendre, np.zeros(inputs), np.ones(inputs), blocks=blocks)

    @classmethod
    def stable(cls, low: Floats, high: Floats, degree: int, in_legendre: bool, blocks: Blocks = ()) -> Self:
        """Legendre polynomials on each input's range. `in_legendre` says what the user's coefficients are."""
        centre, scale = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
        powers = np.zeros((count_terms(len(low), degree, blocks) + 1, len(low)), int)
        for row, term in zip(powers[1:], terms(len(low), degree, blocks), strict=True):
            row[[j for j, _ in term]] = [power for _, power in term]
        to_user, magnitudes = np.ones((len(powers), len(powers) - 1)), np.ones(len(powers) - 1)
        with np.errstate(all="ignore"):
            for power, middle, half in zip(powers.T, centre, scale, strict=True):
                to_user *= _conversion(middle, half, degree, in_legendre)[np.ix_(power, power[1:])]
                edge = abs(middle) + half
                sizes = legendre.legvander(max(edge, 1), degree)[0] if in_legendre else edge ** np.arange(degree + 1)
                magnitudes *= sizes[power[1:]]
        return cls(degree, True, centre, scale, None, to_user, magnitudes, blocks)

    def isometric(self) -> Self:
        """The same span, mixed so that the norm of the coefficients is that of the user's."""
        from scipy import linalg

        assert self.to_user is not None
        # With its rows in order of size, a pivoted QR is accurate even in the smallest.
        order = np.argsort(-np.abs(self.to_user[1:]).max(axis=1))
        q, r, pivots = linalg.qr(self.to_user[1:][order], pivoting=True)
        mixing = linalg.solve_triangular(r, np.eye(len(r)))[np.argsort(pivots)]
        return replace(self, mixing=mixing, to_user=np.vstack([self.to_user[0] @ mixing, q[np.argsort(order)]]))

    def feature_map(self, inputs: int) -> FeatureMap:
        products = terms(inputs, self.degree, self.blocks)
        return FeatureMap.polynomial(self.centre, self.scale, self.legendre, products, self.mixing)

    def averaged(self, inputs: int, shares: Shares) -> tuple[FeatureMap, Floats]:
        """Features, and a factor for each, that give the mean over some columns' levels to rows that set none.

        Every term is linear in a column's indicators, so its mean is its value at their means.
        """
        centre = self.centre.copy()
        for span, means in shares:
            centre[span] -= means
        return replace(self, centre=centre).feature_map(inputs), np.ones(count_terms(inputs, self.degree, self.blocks))


def _conversion(centre: float, scale: float, degree: int, in_legendre: bool) -> Floats:
    """Column k is the Legendre polynomial k of (x − centre)/scale, in powers or Legendre polynomials of x."""
    times_x = legendre.legmulx if in_legendre else polynomial.polymulx
    matrix = np.eye(degree + 1)
    for k in range(degree):
        raised = times_x(matrix[: k + 1, k])
        times_t = (np.pad(raised, (0, degree + 1 - len(raised))) - centre * matrix[:, k]) / scale
        matrix[:, k + 1] = ((2 * k + 1) * times_t - k * matrix[:, k - 1]) / (k + 1)
    return matrix


@dataclass(frozen=True)
class FourierBasis:
    """Random Fourier features. More features extend fewer of the same seed."""

    features: int
    bandwidth: float
    seed: int
    to_user: None = None

    def _waves(self, inputs: int) -> tuple[Floats, Floats]:
        """The frequencies, with a row for each input, and the phases."""
        # NumPy promises never to change the streams of RandomState.
        normal, uniform = (np.random.RandomState([self.seed % 2**32, self.seed >> 32, part]) for part in range(2))
        frequencies = normal.standard_normal((self.features, inputs)).T / self.bandwidth
        return frequencies, uniform.uniform(0, math.tau, self.features)

    def feature_map(self, inputs: int) -> FeatureMap:
        return FeatureMap.fourier(*self._waves(inputs))

    def averaged(self, inputs: int, shares: Shares) -> tuple[FeatureMap, Floats]:
        """As for polynomials. The mean of cos(t + w) over w is |c| cos(t + arg c), where c is the mean of exp(iw)."""
        frequencies, phases = self._waves(inputs)
        mean = np.ones(self.features, complex)
        for span, means in shares:
            mean *= means @ np.exp(1j * frequencies[span])
        return FeatureMap.fourier(frequencies, phases + np.angle(mean)), abs(mean)


@dataclass(frozen=True)
class Architecture:
    """Stands in place of a basis for a model that is not linear in its coefficients, and so has none."""

    model: Any
    """A `Network` or a `Nonlinear`."""
    to_user = None

    def feature_map(self, *_: object) -> NoReturn:
        raise TypeError(f"this needs a model that is linear in its coefficients, which {self.model!r} is not")

    averaged = feature_map


Basis = PolynomialBasis | FourierBasis | AdditiveBasis | Architecture


def under(basis: Basis | None, inputs: Data, outputs: int) -> Data:
    """The rows as the parameters of a model with this basis score them."""
    if isinstance(basis, Architecture):
        return inputs.under(basis.model._compiled(inputs.columns, outputs))
    return inputs if basis is None else inputs.mapped(basis.feature_map(inputs.columns))
