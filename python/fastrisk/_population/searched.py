"""Rules whose Bayes score has to be searched for."""

import math
from typing import Any

import numpy as np

from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import Link
from fastrisk._population.noise import BernoulliNoise, GammaNoise, Noise
from fastrisk._population.quadrature import gauss
from fastrisk._population.rules import Rule
from fastrisk._values import Floats

CANCELLING = 1e-4
"""A regret below this share of the Bayes risk has lost four digits as a difference of risks."""
NARROW = 0.05
"""Below this relative width or height of Huber's quadratic piece, moments about the mean cancel."""
BISECTIONS = 54
"""One more than the bits of a float64."""


class Searched(Rule):
    """Any loss under any family, from its values and slopes alone. The Bayes score is where the mean slope is zero."""

    is_closed, is_costly = False, True

    def __init__(
        self, name: str, parameters: tuple[float, ...], kernel: CompiledLoss, noise: Noise, link: Link
    ) -> None:
        super().__init__(name, parameters, kernel, noise)
        self.link, success = link, self.kinks_at(1.0)
        failure = self.kinks_at(0.0) if isinstance(noise, BernoulliNoise) else ()
        self.knows_kinks = isinstance(noise, BernoulliNoise) and failure is not None and success is not None
        self._has_jumps = noise.is_discrete and not failure == success == ()
        self._bernoulli_kinks = sorted({*np.round([0.0, *(failure or ()), *(success or ())], 12).tolist()})
        # The kinks in y − z, or in ln y − z. For a loss of another form they only add panel edges.
        self._kinks = np.sort(self.stated_kinks or [(link != Link.LOG) - kink for kink in success or ()] or [0.0])
        self._known: tuple[Floats, Floats, Floats] = np.empty(0), np.empty(0), np.empty(0)

    def risk(self, z: Floats, t: Floats, slope: bool = False) -> Floats:
        kinks = np.add.outer(z, self._kinks)
        return self.noise.expect(self.kernel, z, t, np.exp(kinks) if self.link == Link.LOG else kinks, slope)

    def _least(self, t: Floats) -> tuple[Floats, Floats]:
        """The Bayes scores and their risks. The last are cached, since a study repeats its t."""
        known, best, least = self._known
        places = np.searchsorted(known, t)
        if places.max(initial=0) >= len(known) or (known[places] != t).any():
            known, places = np.unique(t, return_inverse=True)
            best = self._search(known)
            least = self.risk(best, known)
            self._known = known, best, least
        return best[places], least[places]

    def _search(self, t: Floats) -> Floats:
        from scipy.optimize.elementwise import find_root

        def slope(x: Any, centre: Floats, reach: Floats, places: Any) -> Floats:
            return self.risk(centre + x * reach, t[places.astype(np.intp)], True).clip(-1e150, 1e150)

        mean = self.noise.mean(t)
        centre = mean if self.link == Link.IDENTITY else np.log(mean) if self.link == Link.LOG else t
        reach = np.maximum(abs(centre), 1e-300) + (np.sqrt(abs(mean)) if self.link == Link.IDENTITY else 1)
        short = np.arange(len(t))
        for attempt in range(16):
            rows = centre[short], reach[short], short
            if not len(short := short[(slope(-1, *rows) > 0) | (slope(1, *rows) < 0)]):
                break
            # Widen the bracket, at least to a fixed width: the score may be the logarithm of a tiny mean.
            reach[short] = np.maximum(4 * reach[short], 4.0 ** (attempt - 1))
        if np.isfinite(self.risk(centre[short], t[short])).any():
            raise ValueError(f"this loss has no Bayes score under {self.noise.family!r}: its mean slope is never zero")
        if self._has_jumps and self.kernel.shape == "kinked":
            # The mean slope is a step function, so bisect.
            for _ in range(BISECTIONS):
                reach = reach / 2
                centre = centre - np.where(self.risk(centre, t, True) > 0, reach, -reach)
            return np.asarray(centre)
        rows = centre, reach, np.arange(len(t))
        root = find_root(slope, (-1.0, 1.0), args=rows, tolerances={"xatol": 2e-16, "fatol": 0}).x
        # There is no root where every score has an infinite risk.
        return np.asarray(centre + np.nan_to_num(root) * reach)

    def bayes(self, t: Floats) -> Floats:
        return self._least(t)[1]

    def regret(self, z: Floats, t: Floats) -> Floats:
        if np.isinf(risk := self.risk(z, t)).any():
            return risk  # the mean regret is infinite, whatever the other rows hold
        best, least = self._least(t)
        regret = risk - least
        # Where the difference loses digits, the slope is integrated instead.
        near = (regret < CANCELLING * abs(least)) & (abs(z - best) < 0.1 * (abs(best) + (self.link != Link.IDENTITY)))
        if near.any():
            best, step, t = best[near], (z - best)[near], t[near]
            area = step * sum(w * self.risk(best + x * step, t, True) for x, w in zip(*gauss(4), strict=True))
            # Under discrete noise, the slope of a kinked loss may jump on the way.
            jumps = self._has_jumps and abs(area - regret[near]) > 1e-13 * abs(least[near])
            regret[near] = np.where(jumps, regret[near], area)
        return regret.clip(0)

    def kinks(self, t: Floats) -> list[Any]:
        if isinstance(self.noise, BernoulliNoise):
            return list(self._bernoulli_kinks)
        return [kink for kink in (0.0, *-self._kinks) if kink >= 0] if self.link == Link.IDENTITY else []


class GammaMoments(Searched):
    """Losses in linear and quadratic pieces under gamma noise, by incomplete gamma functions."""

    NAMES = ("absolute", "quantile", "epsilon_insensitive", "huber")
    noise: GammaNoise

    def __init__(self, name: str, parameters: tuple[float, ...], kernel: CompiledLoss, noise: Noise) -> None:
        super().__init__(name, parameters, kernel, noise, Link.IDENTITY)
        self.knows_kinks, self.shape = True, noise.family.shape

    def _beyond(self, level: Floats, t: Floats, side: int) -> tuple[Floats, Floats]:
        """On one side of a level: the probability, and the integral of side·(y − mean)."""
        from scipy.special import gammainc, gammaincc

        k, ratio = self.shape, np.maximum(level, 0) * np.exp(-t)
        step = np.where(ratio > 0, self.noise.density(np.log(ratio)), 0) / k
        # One step of their recurrence keeps these functions from their slow series for small shapes.
        return (gammaincc if side > 0 else gammainc)(k + 1, k * ratio) - side * step, step * np.exp(t)

    def risk(self, z: Floats, t: Floats, slope: bool = False) -> Floats:
        mean, low, high = np.exp(t), z + self._kinks[0], z + self._kinks[-1]
        (below, low_lead), (above, high_lead) = self._beyond(low, t, -1), self._beyond(high, t, 1)
        under, over = (below, -above) if slope else (low_lead + (low - mean) * below, high_lead + (mean - high) * above)
        if self.name == "quantile":
            return np.asarray((1 - self.parameters[0]) * under + self.parameters[0] * over)
        if self.name != "huber":
            return under + over
        (delta,), lead, error, within = self.parameters, low_lead - high_lead, z - mean, 1 - above - below
        ends = (low - mean) * low_lead - (high - mean) * high_lead + (mean / self.shape - 2 * error) * lead
        middle = error * within - lead if slope else ((mean**2 / self.shape + error**2) * within + ends) / 2
        is_narrow = delta * math.sqrt(self.shape + 1) < NARROW * z
        for rows, window in [(~is_narrow & (high < NARROW * mean), self._low_window), (is_narrow, self._narrow_window)]:
            middle[rows] = window(z[rows], t[rows], slope)
        return np.asarray(delta * (under + over) + middle + (0 if slope else delta**2 / 2 * (below + above)))

    def _low_window(self, z: Floats, t: Floats, slope: bool) -> Floats:
        from scipy.special import gammainc, poch

        k, unit = self.shape, np.exp(t) / self.shape
        ends = np.add.outer(self._kinks, z).clip(0) / unit
        share, first, second = (unit**j * poch(k, j) * np.diff(gammainc(k + j, ends), axis=0)[0] for j in range(3))
        return np.asarray(z * share - first if slope else (z * z * share - 2 * z * first + second) / 2)

    def _narrow_window(self, z: Floats, t: Floats, slope: bool) -> Floats:
        (delta,), (nodes, weights) = self.parameters, gauss(6)
        r = delta * (2 * nodes - 1)
        density = self.noise.density(np.log(z[:, None] + r) - t[:, None]) / (z[:, None] + r)
        return np.asarray((density * (2 * delta * weights * (-r if slope else r * r / 2))).sum(axis=1))
