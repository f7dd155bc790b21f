"""What the risk calls return."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from fastrisk._values import Floats, real


@dataclass(frozen=True, slots=True)
class Risk:
    """A mean loss, with its uncertainty.

    Attributes:
        value: The risk. `float(risk)` gives it too.
        n: The rows of positive weight, or the sum of the `Counts`.
        stderr: The standard error. NaN for a single row.
        method: `"sample"`, `"closed_form"`, `"quadrature"` or `"monte_carlo"`.
    """

    value: float
    n: int
    stderr: float
    method: str = "sample"
    _binomial: bool = field(default=False, repr=False)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval: Clopper-Pearson's for an unweighted error rate, and otherwise Student's."""
        from scipy import special

        tail = (1 - real("level", level, "strictly between 0 and 1")) / 2
        if self._binomial:
            errors = round(self.value * self.n)
            low = special.betaincinv(errors, self.n - errors + 1, tail) if errors else 0
            high = special.betainccinv(errors + 1, self.n - errors, tail) if errors < self.n else 1
            return float(low), float(high)
        if self.stderr == 0 or math.isinf(self.value):
            return self.value, self.value
        margin = -float(special.stdtrit(self.n - 1, tail)) * self.stderr
        return self.value - margin, self.value + margin

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        source = f"n={self.n:,}" if self.method == "sample" else self.method.replace("_", " ")
        if not (0 < self.stderr < math.inf and math.isfinite(self.value)):
            return f"{self.value:.10g} ({source})"
        # The value keeps the digits that two of its error justify.
        size = math.floor(math.log10(max(abs(self.value), self.stderr)))
        if 0 < size < 9 and self.stderr >= 10:
            return f"{self.value:.0f} ± {self.stderr:.0f} ({source})"
        digits = min(size - math.floor(math.log10(self.stderr)) + 2, 16)
        return f"{self.value:#.{digits}g}".rstrip(".") + f" ± {self.stderr:#.2g}".rstrip(".") + f" ({source})"


class Gradient(NamedTuple):
    """A risk, and its gradient in the coefficients and in the intercept."""

    value: float
    coef: Floats
    intercept: float | Floats
