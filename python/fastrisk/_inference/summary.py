"""The table of estimates, with its tests and information criteria."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk import _fastrisk
from fastrisk._data.adapters import as_inputs
from fastrisk._hypotheses import Parametric
from fastrisk._inference.bands import bands
from fastrisk._inference.variances import Variances
from fastrisk._inference.wald import Test, features_of, wald
from fastrisk._links import Link
from fastrisk._values import Floats, real

MATRICES = 3
"""Forming the covariance holds so many matrices of its size."""
CLUSTERS_PER_PARAMETER = 10
"""A smooth fit follows its clusters' noise, which their sandwich then misses. With so many clusters, simulated tests at
5% of a spline in a column of the clusters rejected in up to 8% of samples, and with half as many in up to 18%."""
RATIOS: dict[Link | None, str] = {Link.LOG: "rate_ratio", Link.LOGIT: "odds_ratio"}
"""What the exponential of a coefficient is."""


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Estimates with their uncertainty. The intercept comes first, and K classes give K columns.

    Attributes:
        names: One for each row of `estimate`.
        classes: The label of each column of `estimate`, or None if it is a vector.
        estimate: The intercept and the coefficients.
        stderr: Their standard errors. NaN where classical errors are not valid, and `note` then says why.
        cov: `"model"`, `"HC1"`, `"HC3"`, `"sandwich"` (HC0), `"clustered"`, or `"posterior"` (Laplace's approximation,
            under a ridge or a roughness penalty).
        df: The degrees of freedom of `z`. Infinite unless a dispersion was estimated.
        n: The rows of positive weight, or the sum of the `Counts`.
        log_likelihood: NaN for a loss that is no likelihood.
        parameters: The effective number of parameters, an estimated scale included.
        note: Why errors are missing or doubtful, or None.
        positive_class: Of two classes, the one that a positive coefficient favours. Otherwise None.
        penalised: Whether the fit had a penalty or a prior. Its estimates are then biased, and `p` is NaN.
        aliased: The names of the coefficients that are not identified, as when their columns are dependent.
        separated: The names of those that separation leaves infinite or undetermined.
        clusters: The number of clusters in each column of `groups`.
        deviance: Twice the log-likelihood ratio of a perfect fit, at a dispersion of 1. NaN outside the GLM families.
        dispersion: Pearson's statistic over n - p. NaN likewise.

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
    cov: str
    df: float
    n: int
    log_likelihood: float
    parameters: float
    note: str | None
    positive_class: Any
    penalised: bool
    aliased: tuple[str, ...]
    separated: tuple[str, ...]
    clusters: tuple[int, ...]
    deviance: float
    dispersion: float
    _f: Parametric
    _variances: Variances | None
    """None if nothing has an error."""
    _has_roughness: bool
    _excess: float
    """The forecast for the training rows."""

    @cached_property
    def covariance(self) -> Floats | None:
        """Of the flattened estimates, or None if none has an error. It is formed when it is first asked for."""
        if self._variances is None or np.isnan(self.stderr).all():
            return None
        try:
            _fastrisk.afford(MATRICES * float(self.estimate.size) ** 2)
        except MemoryError:
            size = self.estimate.size
            raise MemoryError(
                f"the covariance of {size:,} estimates does not fit: use stderr, test or predict"
            ) from None
        return self._variances.matrix()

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

    def _quantile(self, level: float) -> float:
        """The standard errors on each side of an interval."""
        from scipy.special import stdtrit

        return float(stdtrit(self.df, (1 + real("level", level, "strictly between 0 and 1")) / 2))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Confidence intervals, or credible ones if `cov` is `"posterior"`.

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
        margin = self._quantile(level) * self.stderr
        return self.estimate - margin, self.estimate + margin

    def test(self, term: Any) -> Test:
        """Wald's joint test that a term has no effect. It leaves out the combinations that have no error.

        Args:
            term: A column, by its name or its number in an array; a term of an `Additive` model; one of `names`;
                or a list of these.

        Returns:
            The named tuple `(statistic, df, p)`. The statistic is F where a scale was estimated, with `df` and
            `summary.df` degrees of freedom, and otherwise chi-squared. Under a roughness penalty the test is
            approximate, and a spline's `df` is fractional. Any other penalty biases the estimates, so `p` is NaN.

        Examples:
            >>> import pandas as pd
            >>> X, y = pd.DataFrame({"soil": list("aabbcc")}), [1, 2, 4, 5, 4, 6]
            >>> statistic, df, p = fr.Method(fr.Linear(), fr.ERM("squared")).fit(X, y).summary(X, y).test("soil")
            >>> round(statistic, 2), df, round(p, 3)
            (7.17, 2, 0.072)
        """
        terms = list(term) if isinstance(term, Iterable) and not isinstance(term, str) else [term]
        if not terms:
            raise ValueError("term is empty: name at least one column or coefficient")
        rows = np.unique(np.array([row for one in terms for row in self._rows_of(one)], np.intp))
        if self._variances is None:
            return Test(math.nan, 0, math.nan)
        if self._has_roughness and self.penalised and self.clusters:
            self._require_many_clusters()
        found = wald(self._variances, rows, self.df, self._has_roughness)
        return found._replace(p=math.nan) if self.penalised and not self._has_roughness else found

    def _require_many_clusters(self) -> None:
        needed = math.ceil(CLUSTERS_PER_PARAMETER * self.parameters)
        if min(self.clusters) < needed:
            raise ValueError(
                f"under a roughness penalty, a clustered test needs {CLUSTERS_PER_PARAMETER} clusters for each "
                f"effective parameter, or p is too small. That is {needed:,}, and there are {min(self.clusters):,}: "
                "use splines of fewer knots, with no penalty, or compare fits by cross_validate(groups=...)"
            )

    def _rows_of(self, term: Any) -> list[int]:
        first = len(self.names) - self._f._layout.size
        if first and isinstance(term, str) and term == "intercept":
            return [0]
        return [first + feature for feature in features_of(self._f, term)]

    def predict(self, X: Any, level: float = 0.95, *, offset: ArrayLike | None = None) -> tuple[Floats, Floats, Floats]:
        """The mean of y at some rows, with its confidence interval. That says nothing of the spread of y itself.

        Args:
            X: The rows.
            level: The probability of each interval.
            offset: Added to the scores. It is needed if the fit had one.

        Returns:
            The estimate, and the lower and upper ends, which are NaN where it has no error. For two classes the mean
            is the positive one's probability, and K classes give n × K. A quantile's loss gives that quantile.

        Examples:
            >>> x, y = [0, 1, 2, 3], [0, 2, 1, 3]
            >>> summary = fr.Method(fr.Linear(), fr.ERM("squared")).fit(x, y).summary(x, y)
            >>> np.round(summary.predict([1.5]), 2).ravel()
            array([ 1.5 , -0.54,  3.54])
        """
        found = self._f._for_each_row(partial(bands, self._variances, self._quantile(level)), as_inputs(X, offset))
        return found[..., 0], found[..., 1], found[..., 2]

    def forecast(self, n: ArrayLike) -> Any:
        """The mean excess risk, over the model's best, that a fit to n such rows would have.

        It is tr(H⁻¹G)/(2n), from the loss's mean Hessian H and the covariance G of its gradient. That needs no true
        model, but n well above the number of parameters. It leaves out the bias of a penalty.

        Args:
            n: A number of rows, or an array of them. With `groups`, they come in clusters like these.

        Returns:
            The excess risk in the fit's own loss, shaped like `n`. NaN if there are no errors, or there is separation.

        Examples:
            >>> x, y = [0, 1, 2, 3], [0, 2, 1, 3]
            >>> round(fr.Method(fr.Linear(), fr.ERM("squared")).fit(x, y).summary(x, y).forecast(100), 4)
            0.0061
        """
        sizes = np.asarray(n)
        if sizes.dtype.kind not in "iuf" or not (sizes > 0).all():
            raise ValueError(f"n must be a positive number of rows, not {n!r}")
        excess = self._excess * self.n / sizes
        return excess if sizes.ndim else float(excess)

    def table(self, level: float = 0.95) -> dict[str, Any]:
        """Columns for a data frame.

        Args:
            level: The probability of the intervals from `"low"` to `"high"`.

        Returns:
            A dict from the name of each column to its values. A log link adds `"rate_ratio"` and a logit adds
            `"odds_ratio"`, the exponential of the estimate, with `"ratio_low"` and `"ratio_high"`.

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
        if ratio := RATIOS.get(self._f.link):
            with np.errstate(over="ignore"):
                columns |= {ratio: np.exp(self.estimate), "ratio_low": np.exp(low), "ratio_high": np.exp(high)}
        return {"term": terms, **{name: values.ravel() for name, values in columns.items()}}

    def _table_lines(self) -> list[str]:
        table = self.table()
        terms = table.pop("term")
        hidden = {"ratio_low", "ratio_high", *(("z", "p") if self.penalised else ())}
        names = [name for name in table if name not in hidden] if self._variances else ["estimate"]
        rows = np.flatnonzero(self._variances.level_places < 0) if self._variances else range(len(terms))
        labels = {i: terms[i] if terms[i].isprintable() else repr(terms[i]) for i in rows}
        titles = {"z": "z" if math.isinf(self.df) else "t", "low": "2.5%", "high": "97.5%"}
        width = max(map(len, labels.values()), default=0)
        lines = [" " * width + "".join(f"{titles.get(name, name.replace('_', ' ')):>12}" for name in names)]
        for i, label in labels.items():
            cells = (f"{table[name][i]:12.{3 if name in ('z', 'p') else 5}g}" for name in names)
            lines.append(label.ljust(width) + "".join(cells))
        if left_out := len(terms) - len(labels):
            lines.append(f"and {left_out:,} levels of large factors, which table() lists")
        return lines

    def __repr__(self) -> str:
        facts, measures = [f"n={self.n:,}"], []
        if self.positive_class is not None:
            facts.append(f"positive class {self.positive_class!r}")
        if self._variances:
            facts.append(f"{self.cov} errors")
            if self.penalised:
                facts.append("credible intervals" if self.cov == "posterior" else "intervals ignore the penalty's bias")
        if self.clusters:
            facts.append(" and ".join(f"{count:,}" for count in self.clusters) + " clusters")
        if not math.isnan(self.deviance):
            facts.append(f"deviance={self.deviance:.8g}, dispersion={self.dispersion:.5g}")
        if not math.isnan(self.log_likelihood):
            measures.append(f"log-likelihood={self.log_likelihood:.8g}, AIC={self.aic:.8g}, BIC={self.bic:.8g}")
        return "\n".join([*self._table_lines(), ", ".join(facts), *measures, *([self.note] if self.note else [])])
