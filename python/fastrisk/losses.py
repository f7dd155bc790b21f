"""Losses L(y, z), for a score z, a residual r = y − z and a sign s = ±1."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any, ClassVar

from fastrisk import _own_loss
from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import Link
from fastrisk._values import Value, named, real

__all__ = [
    "Absolute",
    "EpsilonInsensitive",
    "Exponential",
    "Gamma",
    "Hinge",
    "Huber",
    "Log",
    "Logistic",
    "Loss",
    "Perceptron",
    "Poisson",
    "Quantile",
    "Softmax",
    "Squared",
    "SquaredHinge",
    "Tweedie",
    "ZeroOne",
]


class Loss:
    """The base of all losses.

    Your own loss defines `value(y, z)` and `derivative(y, z)`, and may define `curvature(y, z)`. Each takes two
    vectors and returns one. Derivatives are in z. `fastrisk.testing.check_loss` tests them.

    Attributes:
        link: What z is: `"identity"`, `"log"`, `"logit"` (y comes in [0, 1]) or `"margin"` (y comes as ±1). With None,
            the loss gets any hypothesis's scores as they are, and its fits predict scores.

    Examples:
        >>> class Quartic(fr.losses.Loss):
        ...     def value(self, y, z):
        ...         return (y - z) ** 4
        ...
        ...     def derivative(self, y, z):
        ...         return 4 * (z - y) ** 3
        >>> fr.mean_loss(Quartic(), [1, 2], score=[0, 0]).value
        8.5
    """

    name: ClassVar[str]
    link: ClassVar[Any] = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def _kernel(self) -> CompiledLoss:
        for method in ("value", "derivative"):
            if not callable(getattr(self, method, None)):
                raise TypeError(f"{self!r} must define {method}(y, z)")
        return _own_loss.kernel(self)


@dataclass(frozen=True, repr=False)
class _BuiltIn(Value, Loss):
    link: ClassVar[Link] = Link.IDENTITY

    def _kernel(self) -> CompiledLoss:
        return CompiledLoss(self.name, *astuple(self))


class ZeroOne(_BuiltIn):
    """1 if the predicted label differs from y. A score above 0 predicts the positive class.

    Examples:
        >>> fr.mean_loss(fr.losses.ZeroOne(), [0, 1, 1, 1], score=[-2, -1, 1, 2]).value
        0.25
    """

    name, link = "zero_one", Link.MARGIN


class Log(_BuiltIn):
    """−log P(y given x), of a `Conditional` hypothesis or of probabilities.

    Examples:
        >>> round(fr.mean_loss(fr.losses.Log(), [0, 1], proba=[0.5, 0.5]).value, 3)
        0.693
    """

    name = "log"


class Squared(_BuiltIn):
    """r², with no half.

    Examples:
        >>> fr.mean_loss(fr.losses.Squared(), [1, 3], [0, 0]).value
        5.0
    """

    name = "squared"


class Absolute(_BuiltIn):
    """|r|

    Examples:
        >>> fr.mean_loss(fr.losses.Absolute(), [1, 3], [0, 0]).value
        2.0
    """

    name = "absolute"


class Logistic(_BuiltIn):
    """log(1 + eᶻ) − y·z, for y in [0, 1].

    Examples:
        >>> round(fr.mean_loss(fr.losses.Logistic(), [0, 1], score=[0, 0]).value, 3)
        0.693
    """

    name, link = "logistic", Link.LOGIT


class Softmax(_BuiltIn):
    """logsumexp(z) − z[y], with one score for each class.

    Examples:
        >>> round(fr.mean_loss(fr.losses.Softmax(), [0, 1, 2], score=np.zeros((3, 3))).value, 3)
        1.099
    """

    name, link = "softmax", Link.SOFTMAX


class Hinge(_BuiltIn):
    """max(0, 1 − s·z)

    Examples:
        >>> fr.mean_loss(fr.losses.Hinge(), [-1, 1], score=[-2, 0.5]).value
        0.25
    """

    name, link = "hinge", Link.MARGIN


class SquaredHinge(_BuiltIn):
    """max(0, 1 − s·z)²

    Examples:
        >>> fr.mean_loss(fr.losses.SquaredHinge(), [-1, 1], score=[-2, 0.5]).value
        0.125
    """

    name, link = "squared_hinge", Link.MARGIN


class Perceptron(_BuiltIn):
    """max(0, −s·z). Its slope at z = 0 is −s.

    Examples:
        >>> fr.mean_loss(fr.losses.Perceptron(), [-1, 1], score=[1, 0.5]).value
        0.5
    """

    name, link = "perceptron", Link.MARGIN


class Exponential(_BuiltIn):
    """exp(−s·z)

    Examples:
        >>> round(fr.mean_loss(fr.losses.Exponential(), [-1, 1], score=[-1, 1]).value, 3)
        0.368
    """

    name, link = "exponential", Link.MARGIN


class Poisson(_BuiltIn):
    """y·log(y/μ) − y + μ, with μ = eᶻ.

    Examples:
        >>> round(fr.mean_loss(fr.losses.Poisson(), [0, 1], score=[0, 0]).value, 3)
        0.5
    """

    name, link = "poisson", Link.LOG


class Gamma(_BuiltIn):
    """log(μ/y) + y/μ − 1, with μ = eᶻ.

    Examples:
        >>> round(fr.mean_loss(fr.losses.Gamma(), [0.5, 2], score=[0, 0]).value, 3)
        0.25
    """

    name, link = "gamma", Link.LOG


@dataclass(frozen=True, repr=False)
class Huber(_BuiltIn):
    """r²/2 for |r| up to `delta`, and delta·(|r| − delta/2) beyond.

    Attributes:
        delta: The size of residual at which the loss turns from quadratic to linear.

    Examples:
        >>> fr.mean_loss(fr.losses.Huber(delta=1), [1, 3], [0, 0]).value
        1.5
    """

    name = "huber"
    delta: float

    def __post_init__(self) -> None:
        self._set(delta=real("delta", self.delta, "finite and positive"))


@dataclass(frozen=True, repr=False)
class Quantile(_BuiltIn):
    """max(q·r, (q − 1)·r)

    Attributes:
        q: The quantile that minimises the loss, strictly between 0 and 1.

    Examples:
        >>> round(fr.mean_loss(fr.losses.Quantile(q=0.9), [1, 3], [0, 0]).value, 3)
        1.8
    """

    name = "quantile"
    q: float

    def __post_init__(self) -> None:
        self._set(q=real("q", self.q, "strictly between 0 and 1"))


@dataclass(frozen=True, repr=False)
class EpsilonInsensitive(_BuiltIn):
    """max(0, |r| − epsilon)

    Attributes:
        epsilon: The largest residual that costs nothing.

    Examples:
        >>> fr.mean_loss(fr.losses.EpsilonInsensitive(epsilon=1), [1, 3], [0, 0]).value
        1.0
    """

    name = "epsilon_insensitive"
    epsilon: float

    def __post_init__(self) -> None:
        self._set(epsilon=real("epsilon", self.epsilon, "finite and not negative"))


@dataclass(frozen=True, repr=False)
class Tweedie(_BuiltIn):
    """Half the unit deviance, with μ = eᶻ. It is convex for powers from 1 (Poisson) to 2 (gamma).

    Attributes:
        power: The exponent p of the variance μᵖ: at most 0, or at least 1.

    Examples:
        >>> round(fr.mean_loss(fr.losses.Tweedie(power=1.5), [0, 1], score=[0, 0]).value, 3)
        1.0
    """

    name, link = "tweedie", Link.LOG
    power: float

    def __post_init__(self) -> None:
        self._set(power=real("power", self.power, "finite"))
        if 0 < self.power < 1:
            raise ValueError(f"power must be at most 0 or at least 1, not {self.power}: no distribution lies between")


REGISTRY = {cls.name: cls for cls in _BuiltIn.__subclasses__()}
"""Every built-in loss, by name."""
_NAMED = {name: cls for name, cls in REGISTRY.items() if not cls.__match_args__}
_FAMILIES = {
    "negative_binomial": "NegativeBinomial()",
    "probit": "Bernoulli('probit')",
    "cloglog": "Bernoulli('cloglog')",
}
"""The generalised linear models that have a family and no loss of their own."""


def as_loss(loss: Loss | str) -> Loss:
    """A loss, given as one or by name."""
    if isinstance(loss, str) and loss == "auc":
        raise ValueError("AUC is no mean of losses: use fr.auc(y, score), or loss='auc' in cross_validate and select")
    if isinstance(loss, str) and loss in _FAMILIES:
        raise ValueError(f"{loss!r} is not a loss: fit Conditional(model, fr.families.{_FAMILIES[loss]}) by MLE()")
    return named("loss", loss, Loss, _NAMED)
