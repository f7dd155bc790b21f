"""Strategies: what "best" means. Each comes down to a structural risk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from fastrisk._values import Value, flag, named, real, whole
from fastrisk.losses import Log, Loss, as_loss
from fastrisk.penalties import L2, Penalty, as_penalty
from fastrisk.priors import Prior


class Strategy(Value):
    """The base of all strategies."""

    loss: Any

    def as_srm(self, n: int, weight: float | None = None) -> "SRM":
        """The equal `SRM` on n rows, with a number as `lam`."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class ERM(Strategy):
    """Minimise the empirical risk."""

    loss: Loss | str

    def __post_init__(self) -> None:
        self._set(loss=as_loss(self.loss))

    def as_srm(self, n: int, weight: float | None = None) -> "SRM":
        return SRM(self.loss, L2(), 0.0)


@dataclass(frozen=True, repr=False)
class SRM(Strategy):
    """Minimise the empirical risk plus lam × a penalty.

    Attributes:
        loss: A loss, or its name.
        penalty: A penalty, or its name.
        lam: A number, or a function of the sample size n.
        standardize: Whether the penalty refers to columns of unit weighted variance.
    """

    loss: Loss | str
    penalty: Penalty | str
    lam: float | Callable[[int], float] | None = None
    standardize: bool = False

    def __post_init__(self) -> None:
        self._set(
            loss=as_loss(self.loss), penalty=as_penalty(self.penalty), standardize=flag("standardize", self.standardize)
        )
        if self.lam is not None and not callable(self.lam):
            self._set(lam=real("lam", self.lam, "finite and not negative"))

    def as_srm(self, n: int, weight: float | None = None) -> "SRM":
        if self.lam is None:
            raise ValueError("lam is missing: write SRM(loss, penalty, lam=...)")
        return SRM(self.loss, self.penalty, self.lam(n), self.standardize) if callable(self.lam) else self


@dataclass(frozen=True, repr=False)
class MLE(Strategy):
    """Maximum likelihood: ERM under log loss, for a `Conditional` model."""

    loss: ClassVar[Loss] = Log()  # type: ignore[misc]

    def as_srm(self, n: int, weight: float | None = None) -> SRM:
        return ERM(self.loss).as_srm(n)


@dataclass(frozen=True, repr=False)
class MAP(Strategy):
    """The posterior mode: SRM under log loss with the prior as the penalty, for a `Conditional` model."""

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
