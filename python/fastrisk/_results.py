"""What the risk calls return."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from fastrisk import _intervals
from fastrisk._values import Floats, real


class Shape(NamedTuple):
    """What an interval needs beside the standard error. The engine gives it as a plain tuple."""

    skewness: float = 0.0
    """Of the mean."""
    size: float = math.nan
    """Kish's effective sample size."""
    least: float = -math.inf
    greatest: float = math.inf
    is_discrete: bool = False
    """Whether the values are 0-1 losses, or differences of two."""
    clusters: int | None = None
    """The number of independent units, unless those are the rows."""


@dataclass(frozen=True, slots=True)
class Risk:
    """A mean loss, with its uncertainty.

    Attributes:
        value: The risk. `float(risk)` gives it too.
        n: The rows of positive weight, or the sum of the `Counts`.
        stderr: The standard error. NaN for a single row, or a single cluster.
        method: `"sample"`, `"closed_form"`, `"quadrature"` or `"monte_carlo"`.

    Examples:
        >>> risk = fr.mean_loss("absolute", [1, 2, 3, 6], [0, 0, 0, 0])
        >>> risk.value, risk.n, round(risk.stderr, 2)
        (3.0, 4, 1.08)
    """

    value: float
    n: int
    stderr: float
    method: str = "sample"
    _shape: tuple[Any, ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def _from_tally(
        cls,
        tally: tuple[float, float, tuple[Any, ...]],
        n: int,
        inflation: float = 1.0,
        method: str = "sample",
        **fields: Any,
    ) -> Self:
        """From the engine's tally of n rows. `inflation` multiplies the standard error, as fewer rows would."""
        value, stderr, shape = tally
        if inflation != 1:
            given = Shape(*shape)
            skewness = min(max(given.skewness * inflation, -1), 1)
            shape = given._replace(skewness=skewness, size=given.size / inflation**2)
        return cls(value, n, stderr * inflation, method, shape, **fields)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval, within the range of the loss.

        It is Student's with Hall's correction for skewness. An error rate gets Clopper and Pearson's, at the effective
        sample size if there are weights, and a difference of two gets Tango's.

        Args:
            level: The probability of covering the expected risk.

        Returns:
            The lower and the upper end.

        Examples:
            >>> low, high = fr.mean_loss("zero_one", [1] * 100, [1] * 100).interval()
            >>> low, round(high, 4)
            (0.0, 0.0362)
        """
        tail = (1 - real("level", level, "strictly between 0 and 1")) / 2
        shape = Shape(*self._shape)
        units = shape.clusters or self.n
        if shape.is_discrete:
            # Both methods take the variance without Bessel's correction.
            variance = self.stderr**2 * (units - 1) / units if units > 1 else 0.0
            if 1 < units < self.n:
                variance *= _intervals.few_clusters(units, self.n, tail)
            method = _intervals.tango if shape.least < 0 else _intervals.korn_graubard
            return method(self.value, variance, shape.size, tail)
        if self.stderr == 0 or math.isinf(self.value):
            return self.value, self.value
        low, high = _intervals.hall(self.value, self.stderr, shape.skewness, units - 1, tail)
        return max(low, min(shape.least, self.value)), min(high, max(shape.greatest, self.value))

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        source = f"n={self.n:,}" if self.method == "sample" else self.method.replace("_", " ")
        if math.isnan(self.stderr) and math.isfinite(self.value) and Shape(*self._shape).clusters:
            source += ", too few groups for a standard error"
        if not (0 < self.stderr < math.inf and math.isfinite(self.value)):
            return f"{self.value:.10g} ({source})"
        # The value keeps the digits that two of its error justify.
        size = math.floor(math.log10(max(abs(self.value), self.stderr)))
        if 0 < size < 9 and self.stderr >= 10:
            return f"{self.value:.0f} ± {self.stderr:.0f} ({source})"
        digits = min(size - math.floor(math.log10(self.stderr)) + 2, 16)
        return f"{self.value:#.{digits}g}".rstrip(".") + f" ± {self.stderr:#.2g}".rstrip(".") + f" ({source})"


class Gradient(NamedTuple):
    """A risk, and its gradient in the coefficients and in the intercept.

    Attributes:
        value: The empirical risk.
        coef: Its gradient in the coefficients, shaped like them.
        intercept: Its derivative in the intercept, or in that of each class.

    Examples:
        >>> fr.risk_gradient("squared", fr.Linear().at([1.0]), [1, 2], [0, 0])
        Gradient(value=2.5, coef=array([5.]), intercept=3.0)
    """

    value: float
    coef: Floats
    intercept: float | Floats
