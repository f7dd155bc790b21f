"""Distributions of y given a score. A parameter left `None` is estimated by the fit."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass, replace
from typing import Any, ClassVar, Self

from fastrisk import _fastrisk
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._links import BERNOULLI_LINKS, OTHER_BERNOULLI_LINKS, PROBABILITY_LINKS, Link
from fastrisk._values import Floats, Value, named, real

__all__ = [
    "Bernoulli",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "Laplace",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
    "Threshold",
]

_STIRLING_SHAPE = 300
"""From this gamma shape, Stirling's series is exact to rounding, and the direct formulas cancel."""


@dataclass(frozen=True, repr=False)
class Family(Value):
    """Its log loss is a factor times a base loss, plus terms that do not depend on the score.

    Examples:
        >>> isinstance(fr.families.Poisson(), fr.families.Family)
        True
    """

    link: ClassVar[Link] = Link.IDENTITY
    _base: ClassVar[str]
    _shapes_base: ClassVar[bool] = False
    """Whether the base loss depends on the parameters, so that the coefficients do."""

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        self._set(**{name: real(name, value, "finite and positive") for name, value in given.items()})

    @property
    def _is_complete(self) -> bool:
        return all(value is not None for value in vars(self).values())

    @property
    def _is_fitted_in_turn(self) -> bool:
        """Whether a fit alternates between the coefficients and the missing parameter, which is always the last."""
        return self._shapes_base and not self._is_complete

    @property
    def _has_free_scale(self) -> bool:
        """Whether the missing parameter multiplies the variance, so that only the ratios of weights have a meaning."""
        return not self._is_complete

    def _pearson_kernel(self) -> CompiledLoss | None:
        """For a link that is not canonical: the squared Pearson residual, the slope and the expected curvature."""
        return None

    @property
    def _parameters(self) -> tuple[Any, ...]:
        return astuple(self)

    @property
    def _base_parameters(self) -> tuple[Any, ...]:
        return self._parameters if self._shapes_base else ()

    def _with_last(self, value: float) -> Self:
        """With this value of the parameter that a fit estimates."""
        return replace(self, **{list(vars(self))[-1]: value})

    @property
    def _has_likelihood(self) -> bool:
        """A family without one serves only as a truth."""
        return True

    @property
    def _varies_by_row(self) -> bool:
        """Whether y depends on the inputs other than through the score."""
        return False

    def _given(self) -> Self:
        """As the family of a truth, or of any hypothesis that is given and not fitted."""
        return self

    def _base_kernel(self) -> CompiledLoss:
        return CompiledLoss(self._base, *self._base_parameters)

    def _terms(self) -> tuple[float, float]:
        """The factor and the constant."""
        return 1.0, 0.0

    def _log_loss(self, base_risk: float, data: Data, params: Floats, shift: Floats | None) -> float:
        """The mean log loss of the parameters that have this base risk."""
        if self.link == Link.LOG:  # these densities have terms in y
            return _fastrisk.risk(self._kernel(), data, params, shift)[0]
        factor, constant = self._terms()
        return factor * base_risk + constant

    def _estimated(self, base_risk: float) -> Self:
        """With the missing parameter at its most likely value."""
        raise NotImplementedError

    def _kernel(self) -> CompiledLoss:
        if not self._has_likelihood:
            raise ValueError(f"{self!r} has no log loss: it serves only as the family of a truth")
        if not self._is_complete:
            raise ValueError(f"{self!r} has no log loss until all its parameters are given or fitted")
        return self._base_kernel() if self.link in PROBABILITY_LINKS else self._likelihood()

    def _likelihood(self) -> CompiledLoss:
        return self._base_kernel().likelihood(*self._terms(), self._base)


@dataclass(frozen=True, repr=False)
class Gaussian(Family):
    """Normal, with the score as its mean.

    Attributes:
        sd: The standard deviation. With None, a fit estimates it. A truth may also have 0, or a function from an
            n × d array to n standard deviations.

    Examples:
        >>> model = fr.Conditional(fr.Constant(), fr.families.Gaussian())
        >>> round(fr.Method(model, fr.MLE()).fit(None, [1, 5]).family.sd, 6)
        2.0
    """

    _base = "squared"
    sd: Any = None

    def __post_init__(self) -> None:
        if self.sd is not None and not callable(self.sd):
            self._set(sd=real("sd", self.sd, "finite and not negative"))

    def __hash__(self) -> int:
        return hash(None if callable(self.sd) else self.sd)  # a user's callable need not have a hash

    @property
    def _has_likelihood(self) -> bool:
        return not (self._varies_by_row or self.sd == 0)

    @property
    def _varies_by_row(self) -> bool:
        return callable(self.sd)

    def _terms(self) -> tuple[float, float]:
        assert self.sd is not None
        return 0.5 / self.sd**2, math.log(self.sd) + 0.5 * math.log(math.tau)

    def _estimated(self, base_risk: float) -> Self:
        return type(self)(math.sqrt(base_risk))


@dataclass(frozen=True, repr=False)
class Laplace(Family):
    """Double exponential, with the score as its median.

    Attributes:
        scale: The mean absolute deviation. With None, a fit estimates it.

    Examples:
        >>> model = fr.Conditional(fr.Constant(), fr.families.Laplace())
        >>> round(fr.Method(model, fr.MLE()).fit(None, [0, 1, 6]).family.scale, 4)
        2.0
    """

    _base = "absolute"
    scale: float | None = None

    def _terms(self) -> tuple[float, float]:
        assert self.scale is not None
        return 1 / self.scale, math.log(2 * self.scale)

    def _estimated(self, base_risk: float) -> Self:
        return type(self)(base_risk)


@dataclass(frozen=True, repr=False)
class StudentT(Family):
    """The score plus `scale` times Student's t. Its log loss is not convex.

    Attributes:
        df: The degrees of freedom.
        scale: With None, a fit estimates it, and a hypothesis that is given, such as a truth, has a scale of 1.

    Examples:
        >>> fr.Conditional(fr.Linear(), fr.families.StudentT(3)).at([1.0]).family.scale
        1.0
    """

    _base, _shapes_base = "student_t", True
    df: float
    scale: float | None = None

    def __post_init__(self) -> None:
        real("df", self.df, "finite and positive")
        super().__post_init__()

    def _given(self) -> Self:
        return type(self)(self.df, 1.0) if self.scale is None else self

    def _terms(self) -> tuple[float, float]:
        from scipy.special import betaln

        assert self.scale is not None
        return 1.0, float(betaln(self.df / 2, 0.5)) + 0.5 * math.log(self.df) + math.log(self.scale)


@dataclass(frozen=True, repr=False)
class Bernoulli(Family):
    """Two classes, where the score z gives the probability of the second.

    Attributes:
        link: That probability is 1/(1 + e⁻ᶻ) under `"logit"`, Φ(z) under `"probit"`, and 1 − exp(−eᶻ) under
            `"cloglog"`.

    Examples:
        >>> fr.Conditional(fr.Linear(), fr.families.Bernoulli("probit")).at([1.0]).predict_proba([0, 1.96]).round(3)
        array([[0.5  , 0.5  ],
               [0.025, 0.975]])
    """

    link: Any = Link.LOGIT  # type: ignore[misc]

    def __post_init__(self) -> None:
        if not isinstance(self.link, str) or self.link not in BERNOULLI_LINKS:
            raise ValueError(f"link must be 'logit', 'probit' or 'cloglog', not {self.link!r}")
        self._set(link=Link(self.link))

    @property
    def _base(self) -> str:  # type: ignore[override]
        return "logistic" if self.link == Link.LOGIT else str(self.link)

    @property
    def _parameters(self) -> tuple[Any, ...]:
        return ()

    def _pearson_kernel(self) -> CompiledLoss | None:
        return None if self.link == Link.LOGIT else CompiledLoss(f"{self.link}_pearson")


@dataclass(frozen=True, repr=False)
class Threshold(Family):
    """For a truth: y is 1 where the score is above 0, and 0 elsewhere, except that some labels are flipped.

    Attributes:
        flip: The probability of each flip.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Threshold(flip=0.1)).at([1.0, 0.0])
        >>> fr.expected_risk("zero_one", fr.Linear().at([1.0, 1.0]), fr.Joint(fr.designs.Gaussian(2), truth))
        0.3 (quadrature)
    """

    _base, link = "threshold", Link.MARGIN
    flip: float = 0.0

    def __post_init__(self) -> None:
        self._set(flip=real("flip", self.flip, "from 0 to 1"))

    @property
    def _has_likelihood(self) -> bool:
        return False


class Categorical(Family):
    """K classes, whose probabilities are the softmax of K scores.

    Examples:
        >>> fr.Conditional(fr.Linear(), fr.families.Categorical()).at([[-1.0, 0.0, 1.0]]).predict([-2, 2])
        array([0, 2])
    """

    _base, link = "softmax", Link.SOFTMAX


class Poisson(Family):
    """Counts, with the score as the log of their mean.

    Examples:
        >>> fr.Conditional(fr.Linear(), fr.families.Poisson()).at([np.log(2)]).predict([3]).round(6)
        array([8.])
    """

    _base, link = "poisson", Link.LOG


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Family):
    """Counts with the variance μ + μ²/shape, and the score as the log of their mean μ.

    Attributes:
        shape: With None, a fit estimates it. Infinity gives the Poisson distribution, and is the estimate for counts
            with no overdispersion.

    Examples:
        >>> model = fr.Conditional(fr.Constant(), fr.families.NegativeBinomial())
        >>> round(fr.Method(model, fr.MLE()).fit(None, [0, 0, 1, 2, 9]).family.shape, 2)
        0.51
    """

    _base, _shapes_base, link = "negative_binomial", True, Link.LOG
    shape: float | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            self._set(shape=real("shape", self.shape, "positive"))

    @property
    def _has_free_scale(self) -> bool:
        return False

    def _pearson_kernel(self) -> CompiledLoss:
        return CompiledLoss("negative_binomial_pearson", *self._parameters)

    def _likelihood(self) -> CompiledLoss:
        assert self.shape is not None
        return self._base_kernel().likelihood(1.0, self.shape, self._base)


@dataclass(frozen=True, repr=False)
class Gamma(Family):
    """Positive amounts, with the score as the log of their mean.

    Attributes:
        shape: The squared mean over the variance. With None, a fit estimates it.

    Examples:
        >>> model = fr.Conditional(fr.Constant(), fr.families.Gamma())
        >>> round(fr.Method(model, fr.MLE()).fit(None, [1, 2, 6]).family.shape, 1)
        2.0
    """

    _base, link = "gamma", Link.LOG
    shape: float | None = None

    def _terms(self) -> tuple[float, float]:
        k = self.shape
        assert k is not None
        stirling = 0.5 * math.log(math.tau / k) + (1 / 12 - 1 / (360 * k * k)) / k
        return k, stirling if k > _STIRLING_SHAPE else k - k * math.log(k) + math.lgamma(k)

    def _estimated(self, base_risk: float) -> Self:
        from scipy import optimize, special

        def excess(k: float) -> float:
            series = (0.5 + (1 / 12 - 1 / (120 * k * k)) / k) / k
            return (series if k > _STIRLING_SHAPE else math.log(k) - float(special.digamma(k))) - base_risk

        # log k − ψ(k) lies between 1/(2k) and 1/k.
        return type(self)(optimize.brentq(excess, 0.4 / base_risk, 1.1 / base_risk, xtol=1e-300))


def as_family(family: Family | str) -> Family:
    """A family, given as one or by name."""
    if isinstance(family, str) and family in OTHER_BERNOULLI_LINKS:
        raise ValueError(f"{family!r} is a link, and not a family: use fr.families.Bernoulli({family!r})")
    names: dict[str, type[Family]] = {
        cls.__name__.lower(): cls for cls in (Gaussian, Laplace, Bernoulli, Categorical, Poisson, Gamma)
    }
    return named("family", family, Family, names | {"negative_binomial": NegativeBinomial})
