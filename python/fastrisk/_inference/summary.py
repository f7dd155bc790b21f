"""The table of estimates, with its tests and information criteria."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrisk._values import Floats, real


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Estimates with their uncertainty. The intercept comes first, and K classes give K columns.

    Attributes:
        names: One for each row of `estimate`.
        estimate: The intercept and the coefficients.
        stderr: Their standard errors. All NaN where classical errors are not valid, and `note` then says why.
        covariance: Of the flattened estimates, or None with no errors.
        cov: `"model"`, `"sandwich"` (HC0) or `"posterior"` (Laplace's approximation, under a ridge).
        df: The degrees of freedom of `z`. Infinite unless a dispersion was estimated.
        log_likelihood: NaN for a loss that is no likelihood.
        parameters: The effective number of parameters, an estimated scale included.
    """

    names: tuple[str, ...]
    classes: tuple[Any, ...] | None
    estimate: Floats
    stderr: Floats
    covariance: Floats | None
    cov: str
    df: float
    n: int
    log_likelihood: float
    parameters: float
    note: str | None

    @property
    def z(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimate / self.stderr

    @property
    def p(self) -> Floats:
        """Two-sided p-values."""
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.df, -abs(self.z)))

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.n) * self.parameters - 2 * self.log_likelihood

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and the upper ends."""
        from scipy.special import stdtrit

        margin = stdtrit(self.df, (1 + real("level", level, "strictly between 0 and 1")) / 2) * self.stderr
        return self.estimate - margin, self.estimate + margin

    def table(self, level: float = 0.95) -> dict[str, Any]:
        """Columns for a data frame."""
        terms = (
            [f"{name} | {label}" for name in self.names for label in self.classes] if self.classes else list(self.names)
        )
        low, high = self.interval(level)
        columns = {"estimate": self.estimate, "stderr": self.stderr, "z": self.z, "p": self.p, "low": low, "high": high}
        return {"term": terms, **{name: values.ravel() for name, values in columns.items()}}

    def __repr__(self) -> str:
        table = self.table()
        terms = [term if term.isprintable() else repr(term) for term in table.pop("term")]
        titles = {"z": "z" if math.isinf(self.df) else "t", "low": "2.5%", "high": "97.5%"}
        shown = table if self.covariance is not None else {"estimate": table["estimate"]}
        width = max(map(len, terms), default=0)
        lines = [" " * width + "".join(f"{titles.get(name, name):>12}" for name in shown)]
        for i, term in enumerate(terms):
            lines.append(
                term.ljust(width)
                + "".join(f"{values[i]:12.{3 if name in 'zp' else 5}g}" for name, values in shown.items())
            )
        facts = [f"n={self.n:,}"] + [f"{self.cov} errors"] * (self.covariance is not None)
        if not math.isnan(self.log_likelihood):
            facts.append(f"log-likelihood={self.log_likelihood:.8g}, AIC={self.aic:.8g}, BIC={self.bic:.8g}")
        return "\n".join([*lines, ", ".join(facts), *([self.note] if self.note else [])])
