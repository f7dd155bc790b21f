"""The features that a model computes from its inputs, and the way back to the user's coefficients."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.polynomial import legendre, polynomial

from fastrisk._fastrisk import FeatureMap
from fastrisk._values import Floats

MOST_TERMS = 1_000_000
"""The largest polynomial expansion. Each thread holds a block of rows of it."""
MOST_CONVERTED = 2048
"""The largest expansion that is solved in another basis than the user's, which takes a square matrix."""


def count_terms(inputs: int, degree: int) -> int:
    count = math.comb(inputs + degree, degree) - 1 if min(inputs, degree) < 1000 else math.inf
    if count > MOST_TERMS:
        size = f"{count:,}" if count < 1e30 else "over 1e30"
        raise ValueError(
            f"a polynomial of degree {degree} in {inputs} columns has {size} terms, too large for memory: "
            f"the limit is {MOST_TERMS:,}"
        )
    return int(count)


@lru_cache(4)
def terms(inputs: int, degree: int) -> list[list[tuple[int, int]]]:
    """Each monomial's (input, power) pairs: by total degree, then in dictionary order."""
    count_terms(inputs, degree)
    if inputs == 1:
        return [[(0, power)] for power in range(1, degree + 1)]
    products = (itertools.combinations_with_replacement(range(inputs), total) for total in range(1, degree + 1))
    return [list(Counter(product).items()) for product in itertools.chain.from_iterable(products)]


@lru_cache(1)
def term_names(names: tuple[str, ...], degree: int, in_legendre: bool) -> tuple[str, ...]:
    """The fits of a path share them."""
    return tuple(
        "*".join(names[j] if k == 1 else f"P{k}({names[j]})" if in_legendre else f"{names[j]}^{k}" for j, k in term)
        for term in terms(len(names), degree)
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

    @classmethod
    def plain(cls, inputs: int, degree: int, in_legendre: bool) -> Self:
        return cls(degree, in_legendre, np.zeros(inputs), np.ones(inputs))

    @classmethod
    def stable(cls, low: Floats, high: Floats, degree: int, in_legendre: bool) -> Self:
        """Legendre polynomials on each input's range. `in_legendre` says what the user's coefficients are."""
        centre, scale = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
        powers = np.zeros((count_terms(len(low), degree) + 1, len(low)), int)
        for row, term in zip(powers[1:], terms(len(low), degree), strict=True):
            row[[j for j, _ in term]] = [power for _, power in term]
        to_user, magnitudes = np.ones((len(powers), len(powers) - 1)), np.ones(len(powers) - 1)
        with np.errstate(all="ignore"):
            for power, middle, half in zip(powers.T, centre, scale, strict=True):
                to_user *= _conversion(middle, half, degree, in_legendre)[np.ix_(power, power[1:])]
                edge = abs(middle) + half
                sizes = legendre.legvander(max(edge, 1), degree)[0] if in_legendre else edge ** np.arange(degree + 1)
                magnitudes *= sizes[power[1:]]
        return cls(degree, True, centre, scale, None, to_user, magnitudes)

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
        return FeatureMap.polynomial(self.centre, self.scale, self.legendre, terms(inputs, self.degree), self.mixing)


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

    def feature_map(self, inputs: int) -> FeatureMap:
        # NumPy promises never to change the streams of RandomState.
        normal, uniform = (np.random.RandomState([self.seed % 2**32, self.seed >> 32, part]) for part in range(2))
        frequencies = normal.standard_normal((self.features, inputs)).T / self.bandwidth
        return FeatureMap.fourier(frequencies, uniform.uniform(0, math.tau, self.features))


Basis = PolynomialBasis | FourierBasis
