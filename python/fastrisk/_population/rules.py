"""A loss with y integrated out, at a score z and a true score t: the Bayes risk, and the regret above it.

No regret here is a difference of two nearly equal risks.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import Link
from fastrisk._population.noise import BernoulliNoise, GammaNoise, Noise, evaluate, exp_excess, sigmoid
from fastrisk._population.quadrature import find_kinks, gauss, normal_density, weighted
from fastrisk._values import Floats

LARGE_ERROR = 30
"""Beyond this error of a score, its exponential may overflow, and the plain difference no longer cancels."""
HUGE_LOSS = 1e200
"""No power of a number below 1e13 that a loss would use gets this large."""


class Rule:
    """z and t are vectors of one length, or have a column for each class."""

    is_closed = True
    """Whether y is integrated out by a formula."""
    is_costly = False
    """Whether the Bayes score has to be searched for."""
    knows_kinks = True
    is_analytic = False
    """Whether the regret is an analytic function of z."""
    scale = 1.0
    """The distance in z over which the regret bends."""

    def __init__(self, name: str, parameters: tuple[float, ...], kernel: CompiledLoss, noise: Noise) -> None:
        self.name, self.parameters, self.kernel, self.noise = name, parameters, kernel, noise

    @property
    def stated_kinks(self) -> tuple[float, ...]:
        """In y − z. A loss need not be listed: `kinks_at` finds those of any other."""
        if self.name in ("huber", "epsilon_insensitive"):
            return -self.parameters[0], self.parameters[0]
        return (0.0,) if self.name in ("absolute", "quantile", "student_t") else ()

    def kinks_at(self, y: float, scale: float = 1.0) -> tuple[float, ...] | None:
        """The scores at which the loss of this y has a kink. None if it has too many."""
        if self.stated_kinks:
            return tuple(y - kink for kink in self.stated_kinks)
        return find_kinks(lambda z: evaluate(self.kernel, y, z, slope=True), scale)

    @cached_property
    def exponential(self) -> tuple[bool, bool]:
        """Whether the loss grows exponentially in y, and in z. Only finite values count: a formula may overflow."""
        if self.noise.family.link == Link.SOFTMAX:
            return False, False
        sizes = 1.4 ** np.arange(90)
        in_y = evaluate(self.kernel, sizes if self.noise.family.link == Link.LOG else 1.0, 1.0)
        in_z = evaluate(self.kernel, 1.0, np.append(sizes, -sizes))
        return bool(np.isfinite(in_y[in_y > HUGE_LOSS]).any()), bool(np.isfinite(in_z[in_z > HUGE_LOSS]).any())

    def bayes(self, t: Floats) -> Floats:
        raise NotImplementedError

    def regret(self, z: Floats, t: Floats) -> Floats:
        raise NotImplementedError

    def risk(self, z: Floats, t: Floats) -> Floats:
        return self.bayes(t) + self.regret(z, t)

    def kinks(self, t: Floats) -> list[Any]:
        """The values of z at which the regret has a kink or a sharp bend."""
        return []

    def smoothed_regret(self, z: Floats, sd: float, t: Floats) -> Floats | None:
        """The mean regret of z plus normal noise, if it has a formula."""
        return None

    def normal(self, pairs: Floats) -> tuple[Floats, str] | None:
        """The mean regret of each pair of jointly normal scores, and its method, if there is a quick way."""
        return None


def _softmax(t: Floats) -> Floats:
    odds = np.exp(t - t.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _log_losses(t: Floats) -> Floats:
    """−ln p of each class, accurate also where p is near 1."""
    shortfall = t.max(axis=1, keepdims=True) - t
    rest = np.sort(np.exp(-shortfall), axis=1)[:, :-1].sum(axis=1, keepdims=True)
    return np.asarray(shortfall + np.log1p(rest))


class CrossEntropy(Rule):
    """Logistic and softmax loss, whose regret is the Kullback-Leibler divergence."""

    is_analytic = True

    def bayes(self, t: Floats) -> Floats:
        if t.ndim == 1:
            odds = np.exp(-abs(t))
            return np.asarray(np.log1p(odds) + abs(t) * odds / (1 + odds))
        log_losses = _log_losses(np.asfortranarray(t))
        return np.asarray((np.exp(-log_losses) * log_losses).sum(axis=1))

    def regret(self, z: Floats, t: Floats) -> Floats:
        if z.ndim == 1:
            return _fastrisk.logistic_regrets(np.ascontiguousarray(z), np.ascontiguousarray(t))
        # By columns, since NumPy is slow to reduce short rows.
        z, t = np.asfortranarray(z), np.asfortranarray(t)
        p, error = _softmax(t), z - t
        error -= np.take_along_axis(error, t.argmax(axis=1)[:, None], axis=1)
        regret = np.log1p((p * exp_excess(error - (p * error).sum(axis=1, keepdims=True))).sum(axis=1))
        if (far := abs(error).max(axis=1) > LARGE_ERROR).any():
            regret[far] = (p[far] * (_log_losses(z[far]) - _log_losses(t[far]))).sum(axis=1)
        return np.asarray(regret)

    def kinks(self, t: Floats) -> list[Any]:
        return [0.0]

    def normal(self, pairs: Floats) -> tuple[Floats, str]:
        return _fastrisk.logistic_excess(pairs, *(part.tolist() for part in gauss())), "quadrature"


class ClassErrors(Rule):
    def bayes(self, t: Floats) -> Floats:
        return np.asarray(np.sort(_softmax(t), axis=1)[:, :-1].sum(axis=1))

    def regret(self, z: Floats, t: Floats) -> Floats:
        chosen = np.take_along_axis(t, z.argmax(axis=1)[:, None], axis=1)[:, 0]
        return np.asarray(-_softmax(t).max(axis=1) * np.expm1(chosen - t.max(axis=1)))


def _positive_part(mean: Floats, sd: float) -> Floats:
    """E max(0, ·) of a normal variate."""
    from scipy.special import ndtr

    if sd == 0:
        return np.maximum(mean, 0)
    return np.asarray(mean * ndtr(mean / sd) + sd * normal_density(mean / sd))


class Margin(Rule):
    """The margin losses under a Bernoulli truth. m is z signed by the likelier class, and `rare` the other's share."""

    NAMES = ("zero_one", "hinge", "perceptron", "squared_hinge", "exponential")

    @staticmethod
    def _parts(z: Floats, t: Floats) -> tuple[Floats, Floats, Floats]:
        return np.where(t > 0, z, -z), sigmoid(-abs(t)), np.tanh(abs(t) / 2)

    def bayes(self, t: Floats) -> Floats:
        rare = sigmoid(-abs(t))
        if self.name == "exponential":
            return np.asarray(1 / np.cosh(t / 2))
        if self.name == "squared_hinge":
            return 4 * rare * (1 - rare)
        return rare * {"zero_one": 1, "hinge": 2, "perceptron": 0}[self.name]

    def regret(self, z: Floats, t: Floats) -> Floats:
        m, rare, lead = self._parts(z, t)
        if self.name == "zero_one":
            return np.where((z > 0) != (t > 0), lead, 0.0)
        if self.name == "exponential":
            # (√(rare·eᵐ) − √(likely·e⁻ᵐ))², with the larger root taken out.
            gap = m - abs(t) / 2
            return np.asarray(np.exp(abs(gap) - abs(t) / 2) * (1 - rare) * np.expm1(-abs(gap)) ** 2)
        if self.name == "squared_hinge":
            above, below = rare * ((m - 1) * (m + 3) + 4 * rare), (1 - rare) * ((m + 1) * (m - 3) + 4 * (1 - rare))
            return np.where(m > 1, above, np.where(m < -1, below, (m - lead) ** 2))
        return self._kinked(m, 0.0, rare, lead)

    def _kinked(self, m: Floats, sd: float, rare: Floats, lead: Floats) -> Floats:
        if self.name == "perceptron":
            return rare * _positive_part(m, sd) + (1 - rare) * _positive_part(-m, sd)
        return lead * _positive_part(1 - m, sd) + rare * (_positive_part(m - 1, sd) + _positive_part(-1 - m, sd))

    def smoothed_regret(self, z: Floats, sd: float, t: Floats) -> Floats | None:
        from scipy.special import ndtr

        m, rare, lead = self._parts(z, t)
        if self.name == "zero_one":
            return np.asarray(lead * ndtr(-m / sd))
        if self.name == "exponential":
            risk = (1 - rare) * (np.exp(m - abs(t)) + np.exp(-m))
            return np.asarray(self.regret(z, t) + risk * np.expm1(sd * sd / 2))
        return None if self.name == "squared_hinge" else self._kinked(m, sd, rare, lead)

    def kinks(self, t: Floats) -> list[Any]:
        return [-1.0, 1.0] if "hinge" in self.name else [0.0]


class Noiseless(Rule):
    """A loss of y − z that is least at zero, where y is t itself."""

    def bayes(self, t: Floats) -> Floats:
        return np.zeros(len(t))

    def regret(self, z: Floats, t: Floats) -> Floats:
        return evaluate(self.kernel, t, z)

    def kinks(self, t: Floats) -> list[Any]:
        return [t - kink for kink in self.stated_kinks]


class Deviance(Rule):
    """Losses that the mean of y minimises. The regret is the loss against that mean."""

    NAMES = ("squared", "poisson", "gamma", "tweedie", "negative_binomial")
    is_analytic = True

    @property
    def _power(self) -> float:
        return {"poisson": 1.0, "gamma": 2.0}.get(self.name) or self.parameters[0]

    def bayes(self, t: Floats) -> Floats:
        from scipy.special import digamma, poch

        if self.name == "squared":
            return self.noise.variance(t)
        if not isinstance(self.noise, GammaNoise) or self.name == "negative_binomial":
            return self.noise.at_mean(self.kernel, t)
        shape, a = self.noise.family.shape, 2 - self._power
        if a in (0, 1):
            return np.asarray(np.exp(a * t) * abs(digamma(shape + a) - math.log(shape)))
        unit = (poch(shape, a) / shape**a - 1) / (a * (a - 1)) if shape + a > 0 else math.inf
        return np.asarray(np.exp(a * t) * unit)

    def regret(self, z: Floats, t: Floats) -> Floats:
        if self.noise.df <= 1:
            return np.where(z == t, 0.0, math.inf)
        if self.name in ("poisson", "gamma") and not isinstance(self.noise, BernoulliNoise):
            if self.name == "gamma":
                return exp_excess(t - z)
            return np.where(
                z - t < LARGE_ERROR, weighted(np.exp(t), exp_excess(z - t)), np.exp(z) - np.exp(t) * (1 + z - t)
            )
        return evaluate(self.kernel, self.noise.mean(t), z)

    def smoothed_regret(self, z: Floats, sd: float, t: Floats) -> Floats | None:
        return self.regret(z, t) + sd * sd if self.name == "squared" else None

    def normal(self, pairs: Floats) -> tuple[Floats, str] | None:
        mean, sd, bias, along, across = pairs.T
        half, link = (along**2 + across**2) / 2, self.noise.family.link
        if self.name == "squared" and link == Link.IDENTITY and self.noise.df > 1:
            return bias**2 + 2 * half, "closed_form"
        if self.name == "poisson" and link == Link.LOG:
            return np.exp(mean + sd**2 / 2) * (exp_excess(bias + along * sd + half) + half), "closed_form"
        if self.name == "gamma" and link == Link.LOG:
            return exp_excess(half - bias) + half, "closed_form"
        return None
