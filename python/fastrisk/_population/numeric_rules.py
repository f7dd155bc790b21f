"""Rules that integrate y out by quadrature, from a loss's values and slopes alone."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from fastrisk._fastrisk import Kernel
from fastrisk._population.noise import Amounts, Coin, Counts, Location, Noise, evaluate
from fastrisk._population.quadrature import find_kinks, gauss, normal_mean
from fastrisk._population.rules import Rule
from fastrisk._values import Floats

TERMS = 20
"""Of each Chebyshev series in a table of regrets."""


def _residual_kinks(name: str, parameters: tuple[float, ...]) -> tuple[float, ...]:
    return (-parameters[0], parameters[0]) if name in ("huber", "epsilon_insensitive") else (0.0,)


def _own_kinks(kernel: Kernel, y: float, scale: float) -> tuple[float, ...] | None:
    """The scores at which a user's loss of this y has a kink."""
    return find_kinks(lambda z: evaluate(kernel, y, z, slope=True), scale)


class Residual(Rule):
    """A loss of y − z under noise that is added to t. The regret is a function of z − t, which is tabulated."""

    NAMES = ("absolute", "huber", "quantile", "epsilon_insensitive", "student_t")
    is_closed = False
    noise: Location

    def __init__(self, name: str, parameters: tuple[float, ...], kernel: Kernel, noise: Location) -> None:
        super().__init__(name, parameters, kernel, noise)
        self.scale = noise.scale * min(math.sqrt(noise.df), 1)
        own = () if name else _own_kinks(kernel, 0.0, self.scale)
        self._kinks = tuple(-kink for kink in own) if own else _residual_kinks(name, parameters)
        # On each side of the best error: the panels' edges, their series of regret/distance², the last regret.
        self._tables: dict[int, tuple[Floats, Floats, float]] = {
            side: (np.zeros(1), np.empty((TERMS, 0)), 0.0) for side in (-1, 1)
        }

    def _slope(self, error: float) -> float:
        return self.noise.average(self.kernel, error, self._kinks, slope=True)

    @cached_property
    def _is_steep(self) -> bool:
        """Whether the mean slope is infinite, and with it the regret."""
        return not math.isfinite(self._slope(0.0))

    @cached_property
    def _best(self) -> float:
        """The z − t of least risk."""
        from scipy.optimize import brentq

        if (self.name in self.NAMES and self.name != "quantile") or self._is_steep:
            return 0.0
        for reach in self.scale * 16.0 ** np.arange(16):
            if self._slope(-reach) < 0 < self._slope(reach):
                return float(brentq(self._slope, -reach, reach, xtol=1e-17 * self.scale, maxiter=500, disp=False))
        raise ValueError(f"this loss has no Bayes score under {self.noise.family!r}: its mean slope is never zero")

    @cached_property
    def _least(self) -> float:
        return self.noise.average(self.kernel, self._best, self._kinks)

    def bayes(self, t: Floats) -> Floats:
        return np.full(len(t), self._least)

    def _table(self, side: int, reach: float) -> tuple[Floats, Floats]:
        edges, series, total = self._tables[side]
        marks = np.append(side * (-np.array(self._kinks) - self._best), 0.0)
        unit = chebyshev.chebpts1(TERMS)
        while edges[-1] <= reach:
            # Panels halve in width on the way to a kink, end on it, and double after it.
            left = edges[-1]
            right = left + max(self.scale, np.maximum((marks - left) / 2, left - marks).min())
            right = min(right, marks[marks > left].min(initial=math.inf), 2 * left or math.inf)
            u = left + (right - left) * (unit + 1) / 2
            slopes = side * np.array([self._slope(self._best + side * distance) for distance in u])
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
        error = (z - t) - self._best
        regret = np.where(error == 0, 0.0, abs(error) * math.inf)
        if self._is_steep:
            return regret
        for side in (-1, 1):
            chosen = (side * error > 0) & (abs(error) < 1e150)
            if chosen.any():
                u = side * error[chosen]
                edges, series = self._table(side, u.max())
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
            sharp = sd > self.scale
            return normal_mean(regret, switches if sharp else None, max(self.scale / sd, 1e-12) if sharp else 1).value

        return np.array([mean_regret(bias, math.hypot(*spread)) for _, _, bias, *spread in pairs]), "quadrature"


class Searched(Rule):
    """Any loss under any family. The Bayes score is where the mean slope changes its sign."""

    is_closed, is_costly = False, True

    def __init__(self, name: str, parameters: tuple[float, ...], kernel: Kernel, noise: Noise, link: str) -> None:
        super().__init__(name, parameters, kernel, noise)
        self.link = link
        self.knows_kinks = name in Residual.NAMES and not isinstance(noise, Counts)
        self._kinks = np.array(_residual_kinks(name, parameters))
        self._coin_kinks = [*self._kinks, *(self._kinks + 1)] if link == "identity" else [-1.0, 0.0, 1.0]
        if not name and isinstance(noise, Coin):
            failure, success = (_own_kinks(kernel, y, 1.0) for y in (0.0, 1.0))
            if failure is not None and success is not None:
                self.knows_kinks, self._coin_kinks = True, sorted({*np.round([0.0, *failure, *success], 12).tolist()})
        elif not name and link == "identity":
            # They are right for a loss of y − z, and harmless for any other.
            self._kinks = 1 - np.array(_own_kinks(kernel, 1.0, 1.0) or (1.0,))
        self._known: tuple[Floats, Floats, Floats] = np.empty(0), np.empty(0), np.empty(0)

    def risk(self, z: Floats, t: Floats, slope: bool = False) -> Floats:
        if isinstance(self.noise, Amounts) and self.name in ("absolute", "quantile", "epsilon_insensitive"):
            over, under = (self.parameters[0], 1 - self.parameters[0]) if self.name == "quantile" else (1, 1)
            above = self.noise.beyond(z + self._kinks[-1], t, 1, slope)
            return over * above + under * self.noise.beyond(z + self._kinks[0], t, -1, slope)
        kinks = np.add.outer(np.exp(z) if self.link == "log" else z, self._kinks)
        risks = self.noise.expect(self.kernel, z, t, kinks, slope)
        is_infinite = isinstance(self.noise, Location) and not slope and self.noise.tail_index(self.kernel) <= 1
        return np.full(len(z), math.inf) if is_infinite else risks

    def _least(self, t: Floats) -> tuple[Floats, Floats]:
        """The Bayes scores and their risks. A study asks again and again about the same t."""
        known, best, least = self._known
        distinct, places = np.unique(t, return_inverse=True)
        if not np.array_equal(known, distinct):
            best = self._search(distinct)
            least = self.risk(best, distinct)
            self._known = distinct, best, least
        return best[places], least[places]

    def _search(self, t: Floats) -> Floats:
        mean = self.noise.mean(t)
        centre = mean if self.link == "identity" else np.log(mean) if self.link == "log" else t
        reach = np.maximum(abs(centre), 1e-300) + (np.sqrt(abs(mean)) if self.link == "identity" else 1)
        for attempt in range(16):
            short = (self.risk(centre - reach, t, True) > 0) | (self.risk(centre + reach, t, True) < 0)
            if not short.any():
                break
            # A tiny mean is no guide to a score that is its logarithm.
            reach[short] = np.maximum(4 * reach[short], 4.0 ** (attempt - 1))
        else:
            raise ValueError(f"this loss has no Bayes score under {self.noise.family!r}: its mean slope is never zero")
        for _ in range(54):
            reach = reach / 2
            centre = centre - np.where(self.risk(centre, t, True) > 0, reach, -reach)
        return np.asarray(centre)

    def bayes(self, t: Floats) -> Floats:
        return self._least(t)[1]

    def regret(self, z: Floats, t: Floats) -> Floats:
        best, least = self._least(t)
        if np.isinf(least).all():
            return least
        regret = self.risk(z, t) - least
        # Where the difference loses digits, the slope is integrated instead.
        near = (regret < 1e-4 * abs(least)) & (abs(z - best) < 0.1 * (abs(best) + (self.link != "identity")))
        if near.any():
            best, step, t = best[near], (z - best)[near], t[near]
            regret[near] = step * sum(w * self.risk(best + x * step, t, True) for x, w in zip(*gauss(4), strict=True))
        return regret.clip(0)

    def kinks(self, t: Floats) -> list[Any]:
        if not isinstance(self.noise, Coin):
            return [kink for kink in (0.0, *-self._kinks) if kink >= 0] if self.link == "identity" else []
        return list(self._coin_kinks)
