"""Strategies: what "best" means. Each comes down to a structural risk."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fastrisk._values import Value, flag, named, real, whole
from fastrisk.losses import Log, Loss, as_loss
from fastrisk.penalties import L2, Penalty, Roughness, as_penalty
from fastrisk.priors import Prior


class Strategy(Value):
    """The base of all strategies.

    Examples:
        >>> fr.Method(fr.Linear(), fr.ERM("squared")).strategy
        ERM(loss=Squared())
    """

    loss: Any

    def as_srm(self, n: int, weight: float | None = None) -> SRM:
        """States the strategy as a structural risk.

        Args:
            n: The sample size, which a `lam` that is a function gets.
            weight: The sum of the weights, against which a prior is set. The default is n.

        Returns:
            The equal `SRM`, with a number or `"reml"` as `lam`.

        Examples:
            >>> fr.MAP(fr.priors.Gaussian(1)).as_srm(100, weight=20).lam
            0.05
        """
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class ERM(Strategy):
    """Minimise the empirical risk.

    Attributes:
        loss: A loss, or its name.

    Examples:
        >>> round(fr.Method(fr.Constant(), fr.ERM("squared")).fit(None, [1, 2, 6]).intercept, 6)
        3.0
    """

    loss: Loss | str

    def __post_init__(self) -> None:
        self._set(loss=as_loss(self.loss))

    def as_srm(self, n: int, weight: float | None = None) -> SRM:
        return SRM(self.loss, L2(), 0.0)


@dataclass(frozen=True, repr=False)
class SRM(Strategy):
    """Minimise the empirical risk plus lam × a penalty.

    Attributes:
        loss: A loss, or its name.
        penalty: A penalty, or its name.
        lam: A number, or a function of the sample size n. Under the roughness penalty, `"reml"` chooses one for each
            spline by restricted maximum likelihood.
        standardize: Whether the penalty refers to columns of unit weighted variance.

    Examples:
        >>> fr.Method(fr.Linear(), fr.SRM("squared", "l2", lam=2)).fit([-1, 1], [-1, 1]).coef.round(6)
        array([0.5])
    """

    loss: Loss | str
    penalty: Penalty | str
    lam: float | Callable[[int], float] | Literal["reml"] | None = None
    standardize: bool = False

    def __post_init__(self) -> None:
        self._set(
            loss=as_loss(self.loss), penalty=as_penalty(self.penalty), standardize=flag("standardize", self.standardize)
        )
        if self.standardize and isinstance(self.penalty, Roughness):
            raise ValueError("roughness refers to the columns' own units: leave out standardize, and give it factors")
        if isinstance(self.lam, str):
            if self.lam != "reml":
                raise TypeError(f"lam must be a number, a function of n or 'reml', not {self.lam!r}")
            if not isinstance(self.penalty, Roughness):
                raise ValueError(
                    f"lam='reml' is for the 'roughness' penalty: choose the lam of {self.penalty!r} with select"
                )
        elif self.lam is not None and not callable(self.lam):
            self._set(lam=real("lam", self.lam, "finite and not negative"))

    def as_srm(self, n: int, weight: float | None = None) -> SRM:
        if self.lam is None:
            raise ValueError("lam is missing: write SRM(loss, penalty, lam=...)")
        return SRM(self.loss, self.penalty, self.lam(n), self.standardize) if callable(self.lam) else self


@dataclass(frozen=True, repr=False)
class MLE(Strategy):
    """Maximum likelihood: ERM under log loss, for a `Conditional` model.

    Examples:
        >>> fr.Method(fr.Conditional(fr.Linear(), "poisson"), fr.MLE()).fit([0, 1], [1, 3]).predict([2]).round(2)
        array([9.])
    """

    loss: ClassVar[Loss] = Log()  # type: ignore[misc]

    def as_srm(self, n: int, weight: float | None = None) -> SRM:
        return ERM(self.loss).as_srm(n)


@dataclass(frozen=True, repr=False)
class MAP(Strategy):
    """The posterior mode: SRM under log loss with the prior as the penalty, for a `Conditional` model.

    Weights are taken at face value: the prior is set against their sum.

    Attributes:
        prior: One of `fr.priors`.

    Examples:
        >>> model = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1))
        >>> fr.Method(model, fr.MAP(fr.priors.Gaussian(sd=1))).fit([-1, 1], [-3, 3]).coef.round(6)
        array([2.])
    """

    loss: ClassVar[Loss] = Log()  # type: ignore[misc]
    prior: Prior

    def __post_init__(self) -> None:
        named("prior", self.prior, Prior, {})

    def as_srm(self, n: int, weight: float | None = None) -> SRM:
        penalty, strength = self.prior._penalty()
        total = whole("n", n, 1) if weight is None else real("weight", weight, "finite and positive")
        return SRM(self.loss, penalty, strength / total)


def as_strategy(strategy: Strategy | str) -> Strategy:
    return named("strategy", strategy, Strategy, {"mle": MLE})
