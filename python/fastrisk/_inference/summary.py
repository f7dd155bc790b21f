"""The table of estimates, with its tests and information criteria."""

from __future__ import annotations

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
        classes: The label of each column of `estimate`, or None if it is a vector.
        estimate: The intercept and the coefficients.
        stderr: Their standard errors. NaN where classical errors are not valid, and `note` then says why.
        covariance: Of the flattened estimates, or None with no errors.
        cov: `"model"`, `"HC3"`, `"sandwich"` (HC0) or `"posterior"` (Laplace's approximation, under a ridge).
        df: The degrees of freedom of `z`. Infinite unless a dispersion was estimated.
        n: The rows of positive weight, or the sum of the `Counts`.
        log_likelihood: NaN for a loss that is no likelihood.
        parameters: The effective number of parameters, an estimated scale included.
        note: Why errors are missing, or None.
        positive_class: Of two classes, the one that a positive coefficient favours. Otherwise None.
        penalised: Whether the fit had a penalty or a prior. Its intervals are then credible ones, and `p` is NaN.

    Examples:
        >>> x, y = [0, 1, 2, 3, 4, 5], ["no", "no", "yes", "no", "yes", "yes"]
        >>> summary = fr.Method(fr.Linear(), fr.ERM("logistic")).fit(x, y).summary(x, y)
        >>> summary.cov, summary.positive_class, summary.stderr.round(1)
        ('model', 'yes', array([2.5, 0.9]))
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
    positive_class: Any = None
    penalised: bool = False

    @property
    def z(self) -> Floats:
        """Each estimate over its standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimate / self.stderr

    @property
    def p(self) -> Floats:
        """Two-sided p-values. NaN under a penalty, which biases the estimates."""
        from scipy.special import stdtr

        if self.penalised:
            return np.full_like(self.estimate, np.nan)
        return np.asarray(2 * stdtr(self.df, -abs(self.z)))

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return math.log(self.n) * self.parameters - 2 * self.log_likelihood

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Confidence intervals, or credible ones under a penalty.

        Args:
            level: The probability of each interval.

        Returns:
            The lower and the upper ends, each shaped like `estimate`.

        Examples:
            >>> x, y = [0, 1, 2, 3], [0, 2, 1, 3]
            >>> low, high = fr.Method(fr.Linear(), fr.ERM("squared")).fit(x, y).summary(x, y).interval(0.9)
            >>> low.round(2), high.round(2)
            (array([-2.02, -0.44]), array([2.62, 2.04]))
        """
        from scipy.special import stdtrit

        margin = stdtrit(self.df, (1 + real("level", level, "strictly between 0 and 1")) / 2) * self.stderr
        return self.estimate - margin, self.estimate + margin

    def table(self, level: float = 0.95) -> dict[str, Any]:
        """Columns for a data frame.

        Args:
            level: The probability of the intervals from `"low"` to `"high"`.

        Returns:
            A dict from the name of each column to its values.

        Examples:
            >>> x, y = [0, 1, 2, 3], [0, 2, 1, 3]
            >>> list(fr.Method(fr.Linear(), fr.ERM("squared")).fit(x, y).summary(x, y).table())
            ['term', 'estimate', 'stderr', 'z', 'p', 'low', 'high']
        """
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
        if self.penalised:
            del table["z"], table["p"]
        shown = table if self.covariance is not None else {"estimate": table["estimate"]}
        width = max(map(len, terms), default=0)
        lines = [" " * width + "".join(f"{titles.get(name, name):>12}" for name in shown)]
        for i, term in enumerate(terms):
            lines.append(
                term.ljust(width)
                + "".join(f"{values[i]:12.{3 if name in 'zp' else 5}g}" for name, values in shown.items())
            )
        facts = [f"n={self.n:,}"]
        if self.positive_class is not None:
            facts.append(f"positive class {self.positive_class!r}")
        if self.covariance is not None:
            facts.append(f"{self.cov} errors" + (", credible intervals" if self.penalised else ""))
        if not math.isnan(self.log_likelihood):
            facts.append(f"log-likelihood={self.log_likelihood:.8g}, AIC={self.aic:.8g}, BIC={self.bic:.8g}")
        return "\n".join([*lines, ", ".join(facts), *([self.note] if self.note else [])])
