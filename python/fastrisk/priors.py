"""Priors for `MAP`. The intercept has a flat prior, except under `Beta`.

Here n is the sum of the weights, or without weights the number of rows.
"""

from __future__ import annotations

from dataclasses import dataclass

from fastrisk._values import Value, real
from fastrisk.penalties import L1, L2, Penalty

__all__ = ["Beta", "Gaussian", "Laplace", "Prior"]


class Prior(Value):
    """The base of all priors.

    Examples:
        >>> isinstance(fr.priors.Gaussian(1), fr.priors.Prior)
        True
    """

    def __post_init__(self) -> None:
        self._set(**{name: real(name, value, "finite and positive") for name, value in vars(self).items()})

    def _penalty(self) -> tuple[Penalty, float]:
        """J and c, where the negative log density is c·J plus a constant."""
        raise ValueError(f"{self!r} is no penalty on coefficients: it is for Conditional(Constant(), Bernoulli())")


@dataclass(frozen=True, repr=False)
class Gaussian(Prior):
    """Independent normal coefficients: `l2` with lam = 1/(n·sd²).

    Attributes:
        sd: The standard deviation of each coefficient.

    Examples:
        >>> fr.MAP(fr.priors.Gaussian(sd=0.5)).as_srm(100).lam
        0.04
    """

    sd: float

    def _penalty(self) -> tuple[Penalty, float]:
        return L2(), 1 / self.sd**2


@dataclass(frozen=True, repr=False)
class Laplace(Prior):
    """Independent double exponential coefficients: `l1` with lam = 1/(n·scale).

    Attributes:
        scale: The mean magnitude of each coefficient.

    Examples:
        >>> fr.MAP(fr.priors.Laplace(scale=0.5)).as_srm(100).lam
        0.02
    """

    scale: float

    def _penalty(self) -> tuple[Penalty, float]:
        return L1(), 1 / self.scale


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """For the probability of a constant Bernoulli model.

    Attributes:
        a: It acts as a - 1 more successes.
        b: It acts as b - 1 more failures.

    Examples:
        >>> coin = fr.Conditional(fr.Constant(), "bernoulli")
        >>> fr.Method(coin, fr.MAP(fr.priors.Beta(2, 2))).fit(None, [1, 1]).predict_proba([0]).round(6)
        array([[0.25, 0.75]])
    """

    a: float
    b: float
