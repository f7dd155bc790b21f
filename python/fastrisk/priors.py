"""Priors for `MAP`. The intercept has a flat prior, except under `Beta`."""

from dataclasses import dataclass

from fastrisk._values import Value, real
from fastrisk.penalties import L1, L2, Penalty


class Prior(Value):
    """The base of all priors."""

    def __post_init__(self) -> None:
        self._set(**{name: real(name, value, "finite and positive") for name, value in vars(self).items()})

    def _penalty(self) -> tuple[Penalty, float]:
        """J and c, where the negative log density is c·J plus a constant."""
        raise ValueError(f"{self!r} is no penalty on coefficients: it is for Conditional(Constant(), Bernoulli())")


@dataclass(frozen=True, repr=False)
class Gaussian(Prior):
    """Independent normal coefficients: `l2` with λ = 1/(n·sd²)."""

    sd: float

    def _penalty(self) -> tuple[Penalty, float]:
        return L2(), 1 / self.sd**2


@dataclass(frozen=True, repr=False)
class Laplace(Prior):
    """Independent double exponential coefficients: `l1` with λ = 1/(n·scale)."""

    scale: float

    def _penalty(self) -> tuple[Penalty, float]:
        return L1(), 1 / self.scale


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """For the probability of a constant Bernoulli model. It acts as a − 1 more successes and b − 1 more failures."""

    a: float
    b: float
