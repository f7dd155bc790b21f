"""Bounds on expected minus empirical risk that hold with probability at least 1 − delta.

All are one-sided; halve `delta` for both sides. They need a bounded loss. `loss` is a loss or its name, or the
length of the interval in which its values lie. The default is 1, as for `"zero_one"`.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from fastrisk._models import Finite
from fastrisk._values import real, whole
from fastrisk.losses import Loss, ZeroOne, as_loss

__all__ = ["empirical_bernstein", "finite_class", "hoeffding", "sample_size", "vc"]

Bounded = Loss | str | float


def _width(loss: Bounded) -> float:
    if not isinstance(loss, Loss | str):
        return real("the range of the loss", loss, "finite and positive")
    if not isinstance(as_loss(loss), ZeroOne):
        raise ValueError(
            f"{as_loss(loss)!r} is unbounded, and these bounds need a bounded loss: use 'zero_one', "
            "or give the length of the loss's range on your data as loss="
        )
    return 1.0


def _surprise(delta: float) -> float:
    return -math.log(real("delta", delta, "strictly between 0 and 1"))


def finite_class(size: int | Finite, n: int, delta: float = 0.05, *, loss: Bounded = 1.0) -> float:
    """For all hypotheses of a finite class at once: √((ln size + ln(1/δ))/(2n)).

    Args:
        size: The number of hypotheses, or a `Finite` model.
        n: The number of rows.
        delta: The probability that the bound fails.
        loss: A bounded loss or its name, or the length of the loss's range.

    Returns:
        The bound on expected minus empirical risk.

    Examples:
        >>> round(fr.bounds.finite_class(size=100, n=1000), 4)
        0.0616
    """
    count = len(size) if isinstance(size, Finite) else size
    # A class of Boolean functions may have more members than any float counts.
    if isinstance(count, bool) or not (isinstance(count, numbers.Real) and 1 <= count < math.inf and count % 1 == 0):
        raise ValueError(f"size must be a whole number of at least 1, or a Finite model, not {size!r}")
    return _width(loss) * math.sqrt((math.log(count) + _surprise(delta)) / (2 * whole("n", n, 1)))


def hoeffding(n: int, delta: float = 0.05, *, loss: Bounded = 1.0) -> float:
    """For one hypothesis, chosen before the data was seen: √(ln(1/δ)/(2n)).

    Args:
        n: The number of rows.
        delta: The probability that the bound fails.
        loss: A bounded loss or its name, or the length of the loss's range.

    Returns:
        The bound on expected minus empirical risk.

    Examples:
        >>> round(fr.bounds.hoeffding(1000), 4)
        0.0387
    """
    return finite_class(1, n, delta, loss=loss)


def empirical_bernstein(variance: float, n: int, delta: float = 0.05, *, loss: Bounded = 1.0) -> float:
    """Maurer and Pontil's bound for one hypothesis: √(2·variance·ln(2/δ)/n) + 7·ln(2/δ)/(3(n − 1)).

    Args:
        variance: The sample variance of the losses, which is `risk.stderr**2 * risk.n`.
        n: The number of rows.
        delta: The probability that the bound fails.
        loss: A bounded loss or its name, or the length of the loss's range.

    Returns:
        The bound on expected minus empirical risk.

    Examples:
        >>> round(fr.bounds.empirical_bernstein(variance=0.01, n=1000), 4)
        0.0172
    """
    variance, n, width = real("variance", variance, "finite and not negative"), whole("n", n, 2), _width(loss)
    if variance > width**2 / 2:
        raise ValueError(f"variance is {variance}, which no loss with a range of {width} can have")
    surprise = _surprise(delta) + math.log(2)
    return math.sqrt(2 * variance * surprise / n) + 7 * width * surprise / (3 * (n - 1))


def vc(dimension: int, n: int, delta: float = 0.05, *, loss: Bounded = 1.0) -> float:
    """For all classifiers of a class of this VC dimension h: √(2h·ln(e·n/h)/n) + √(ln(1/δ)/(2n)).

    Linear classifiers with an intercept on d columns have h = d + 1. Below n = h, the bound is above 1.

    Args:
        dimension: The VC dimension h.
        n: The number of rows.
        delta: The probability that the bound fails.
        loss: A bounded loss or its name, or the length of the loss's range.

    Returns:
        The bound on expected minus empirical risk.

    Examples:
        >>> round(fr.bounds.vc(dimension=3, n=10_000), 4)
        0.0862
    """
    h, n = whole("dimension", dimension, 1), whole("n", n, 1)
    log_growth = h * (1 + math.log(n / h)) if n > h else n
    return _width(loss) * math.sqrt(2 * log_growth / n) + hoeffding(n, delta, loss=loss)


def sample_size(bound: Callable[..., float] | str, epsilon: float, delta: float = 0.05, **settings: Any) -> int:
    """The least n at which a bound is at most `epsilon`.

    Args:
        bound: One of this module's bounds, or its name.
        epsilon: The deviation to guarantee.
        delta: The probability that the guarantee fails.
        settings: The bound's other arguments: `size`, `variance` or `dimension`, and `loss`.

    Returns:
        The number of rows.

    Examples:
        >>> fr.bounds.sample_size("finite_class", epsilon=0.01, size=100)
        38005
    """
    named = {function.__name__: function for function in _BOUNDS}
    if not callable(bound) and bound not in named:
        raise ValueError(f"bound must be one of {', '.join(map(repr, named))}, not {bound!r}")
    function, epsilon = bound if callable(bound) else named[bound], real("epsilon", epsilon, "finite and positive")
    too_few, enough = int(function is empirical_bernstein), 2**53
    if function(n=enough, delta=delta, **settings) > epsilon:
        raise ValueError(f"epsilon is too small: {epsilon} needs more than 2**53 rows")
    while enough - too_few > 1:
        n = (too_few + enough) // 2
        too_few, enough = (too_few, n) if function(n=n, delta=delta, **settings) <= epsilon else (n, enough)
    return enough


_BOUNDS: tuple[Callable[..., float], ...] = (finite_class, hoeffding, empirical_bernstein, vc)
