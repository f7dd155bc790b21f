"""The rule for a loss of y − z under noise that is added to t."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from fastrisk._fastrisk import CompiledLoss
from fastrisk._population.noise import AdditiveNoise
from fastrisk._population.quadrature import gauss, normal_mean
from fastrisk._population.rules import Rule
from fastrisk._values import Floats

TERMS = 20
"""Of each Chebyshev series in a table of regrets."""
SERIES_TOLERANCE = 1e-11
"""A panel is narrow enough once the last terms of its series are this small beside the largest."""
LARGEST_SLOPE, LARGEST_ERROR = 1e290, 1e150
"""Beyond these the regret would overflow, and is taken to be infinite."""


class Residual(Rule):
    """The regret is a function of z − t, which is tabulated from the loss's mean slope."""

    is_closed = False
    noise: AdditiveNoise

    def __init__(self, name: str, parameters: tuple[float, ...], kernel: CompiledLoss, noise: AdditiveNoise) -> None:
        super().__init__(name, parameters, kernel, noise)
        self.scale = noise.scale * min(math.sqrt(noise.df), 1)
        self._kinks = np.unique(self.stated_kinks or [0.0, *(-kink for kink in self.kinks_at(0.0, self.scale) or ())])
        # On each side of the best error: the panels' edges, their series of regret/distance², the last regret.
        self._tables: dict[int, tuple[Floats, Floats, float]] = {
            side: (np.zeros(1), np.empty((TERMS, 0)), 0.0) for side in (-1, 1)
        }

    def _means(self, errors: Any, slope: bool = True) -> Floats:
        """The mean slope, or loss, at each z − t."""
        z = np.array(errors, float)
        return self.noise.expect(self.kernel, z, np.zeros(len(z)), np.add.outer(z, self._kinks), slope)

    @cached_property
    def _has_infinite_slope(self) -> bool:
        """Whether the mean slope is infinite, and with it the regret."""
        return not np.isfinite(self._means([0.0])).all()

    @cached_property
    def best(self) -> float:
        """The z − t of least risk, or NaN if there is none."""
        from scipy.optimize import brentq

        def slope(error: float) -> float:
            return float(self._means([error]).clip(-1e150, 1e150)[0])

        if (self.stated_kinks and self.name != "quantile") or self._has_infinite_slope:
            return 0.0
        for reach in self.scale * 16.0 ** np.arange(16):
            if slope(-reach) < 0 < slope(reach):
                return float(brentq(slope, -reach, reach, xtol=1e-17 * self.scale, maxiter=500, disp=False))
        return math.nan

    @cached_property
    def _least(self) -> float:
        return float(self._means([self.best], slope=False)[0])

    def bayes(self, t: Floats) -> Floats:
        return np.full(len(t), self._least)

    def _table(self, side: int, reach: float) -> tuple[Floats, Floats]:
        edges, series, total = self._tables[side]
        marks = np.append(side * (-self._kinks - self.best), 0.0)
        unit = chebyshev.chebpts1(TERMS)
        basis = chebyshev.chebvander(unit, TERMS - 1).T
        while edges[-1] <= reach:
            # Panels halve in width on the way to a kink, end on it, and double after it.
            left = edges[-1]
            right = left + max(self.scale, np.maximum((marks - left) / 2, left - marks).min())
            right = min(right, marks[marks > left].min(initial=math.inf), 2 * left or math.inf)
            while True:
                u = left + (right - left) * (unit + 1) / 2
                slopes = side * self._means(self.best + side * u)
                # Steep growth, or a kink that was not found, needs narrower panels.
                terms, least = abs(basis @ slopes), total / (right - left)
                is_resolved = terms[-3:].max() <= SERIES_TOLERANCE * max(terms.max(), least) < math.inf
                if is_resolved or right - left <= max(self.scale / 16, 1e-9 * left):
                    break
                right = (left + right) / 2
            if not abs(slopes).max() < LARGEST_SLOPE:
                break  # the loss overflows, and the regret from here on is infinite
            if left == 0:
                (nodes, weights), ratio = gauss(), chebyshev.chebfit(unit, slopes / u, TERMS - 1)
                scaled = chebyshev.chebval(np.outer(unit + 1, nodes) - 1, ratio) @ (nodes * weights)
            else:
                rise = chebyshev.chebint(chebyshev.chebfit(unit, slopes, TERMS - 1), lbnd=-1, scl=(right - left) / 2)
                scaled = (total + chebyshev.chebval(unit, rise)) / u / u
            added = chebyshev.chebfit(unit, scaled, TERMS - 1)
            edges, series, total = np.append(edges, right), np.column_stack([series, added]), added.sum() * right**2
            self._tables[side] = edges, series, total
        return edges, series

    def regret(self, z: Floats, t: Floats) -> Floats:
        error = (z - t) - self.best
        regret = np.where(error == 0, 0.0, abs(error) * math.inf)
        if self._has_infinite_slope:
            return regret
        for side in (-1, 1):
            chosen = (side * error > 0) & (abs(error) < LARGEST_ERROR)
            if chosen.any():
                edges, series = self._table(side, abs(error[chosen]).max())
                chosen &= abs(error) < edges[-1]
                u = side * error[chosen]
                panel = np.searchsorted(edges, u, side="right") - 1
                x = 2 * (u - edges[panel]) / np.diff(edges)[panel] - 1
                regret[chosen] = chebyshev.chebval(x, series[:, panel], tensor=False).clip(0) * u * u
        return regret

    def kinks(self, t: Floats) -> list[Any]:
        return [t - kink for kink in self._kinks]

    def normal(self, pairs: Floats) -> tuple[Floats, str]:
        def mean_regret(bias: float, sd: float) -> float:
            def switches(x: Floats) -> Floats:
                return np.add.outer(bias + sd * x, self._kinks)

            def regret(x: Floats) -> Floats:
                return self.regret(bias + sd * x, np.zeros(1))

            # Unless the noise is narrower than the error, it smooths the kinks enough for halving to find them.
            splits = sd > self.scale
            return normal_mean(regret, switches if splits else None, max(self.scale / sd, 1e-12) if splits else 1).value

        return np.array([mean_regret(bias, math.hypot(*spread)) for _, _, bias, *spread in pairs]), "quadrature"
