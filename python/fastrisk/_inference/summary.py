"""The table of estimates, with its tests and information criteria."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._data.adapters import as_inputs
from fastrisk._html import Rows, as_html
from fastrisk._hypotheses import Parametric
from fastrisk._inference.bands import bands
from fastrisk._inference.nesting import Nested
from fastrisk._inference.smooths import SmoothTerm, smooth_table, smooth_terms
from fastrisk._inference.variances import Variances
from fastrisk._inference.wald import Test, features_of, wald
from fastrisk._links import Link
from fastrisk._names import listed
from fastrisk._values import Floats, real

MATRICES = 3
"""Forming the covariance holds so many matrices of its size."""
CLUSTERS_PER_PARAMETER = 10
"""A smooth fit follows its clusters' noise, which their sandwich then misses. So does a factor that groups the
clusters, but not one nested in them. benches/summary_coverage.py simulates tests on both sides of this rule."""
MOST_PRINTING_WORK = 1e9
"""The smooth terms share this. A test costs the size of the covariance's root times the coefficients that it tests."""
RATIOS: dict[Link | None, str] = {Link.LOG: "rate_ratio", Link.LOGIT: "odds_ratio"}
"""What the exponential of a coefficient is."""


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Estimates with their uncertainty. The intercept comes first, and K classes give K columns.

    Printed, each term with a spline has one row, with its edf and its `test`. The arrays hold every coefficient.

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
    _nested: Nested | None
    _edf: tuple[float, ...] | None
    """Of each curve of an additive model."""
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
        return self._test(rows)

    def _test(self, rows: NDArray[np.intp]) -> Test:
        if self._variances is None:
            return Test(math.nan, 0, math.nan)
        if self._has_roughness and self.penalised and self.clusters:
            self._require_many_clusters(self._variances, rows - self._variances.has_intercept)
        found = wald(self._variances, rows, self.df, self._has_roughness)
        return found._replace(p=math.nan) if self.penalised and not self._has_roughness else found

    def _require_many_clusters(self, variances: Variances, features: NDArray[np.intp]) -> None:
        counted, clusters, nested = self.parameters, min(self.clusters), self._nested
        # The clusters say nothing of the error of a nested level, or of the intercept, which is the first level's.
        if nested and not np.isin(features, [-1, *nested.features]).any():
            counted -= nested.parameters
            # A separated level leaves no residual either.
            separated = variances.terms.separated.reshape(len(self.names), -1)[variances.has_intercept :]
            clusters = max(nested.clusters - int(separated[nested.features].any(axis=1).sum()), 0)
        needed = math.ceil(CLUSTERS_PER_PARAMETER * counted)
        if clusters < needed:
            raise ValueError(
                f"under a roughness penalty, a clustered test needs {CLUSTERS_PER_PARAMETER} clusters for each "
                f"effective parameter, or p is too small. That is {needed:,}, and there are {clusters:,} that count: "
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

    def _coefficient_table(self, rows: NDArray[np.intp]) -> Rows:
        table = self.table()
        terms = table.pop("term")
        hidden = {"ratio_low", "ratio_high", *(("z", "p") if self.penalised else ())}
        names = [name for name in table if name not in hidden] if self._variances else ["estimate"]
        titles = {"z": "z" if math.isinf(self.df) else "t", "low": "2.5%", "high": "97.5%"}
        cells = [["", *(titles.get(name, name.replace("_", " ")) for name in names)]]
        for i in rows:
            cells.append([terms[i], *(f"{table[name][i]:.{3 if name in ('z', 'p') else 5}g}" for name in names)])
        return cells

    def _smooth_table(self, terms: list[SmoothTerm]) -> tuple[Rows, list[str]]:
        statistic = "chi-squared" if math.isinf(self.df) else "F"
        if self._variances is None:
            return smooth_table(terms, statistic, {}), []
        tests, refused = {}, defaultdict(list)
        for term in terms:
            if self.penalised and not self._has_roughness:
                refused["a penalty other than roughness biases the estimates"].append(term.name)
            elif self._variances.errors.left.size * term.coefficients * len(terms) > MOST_PRINTING_WORK:
                refused["it is too much work for printing, so call test(term)"].append(term.name)
            else:
                try:
                    tests[term] = self._test(np.array(term.features) + self._variances.has_intercept)
                except ValueError as refusal:
                    refused[str(refusal)].append(term.name)
        notes = [f"No test of {listed(names)}: {reason}." for reason, names in refused.items()]
        return smooth_table(terms, statistic, tests), notes

    @cached_property
    def _shown(self) -> tuple[list[Rows], list[str]]:
        """The tables that are printed, and the lines below them."""
        smooths, first = smooth_terms(self._f, self._edf), len(self.names) - self._f._layout.size
        is_parametric = np.ones(self.estimate.shape, bool)
        for term in smooths:
            is_parametric[np.array(term.features) + first] = False
        rows, notes = np.flatnonzero(is_parametric), []
        if self._variances and (is_level := self._variances.level_places[rows] >= 0).any():
            rows = rows[~is_level]
            notes.append(f"Not shown: {is_level.sum():,} levels of large factors, which table() lists.")
        tables = [self._coefficient_table(rows)] if len(rows) else []
        if smooths:
            table, refusals = self._smooth_table(smooths)
            tables, notes = [*tables, table], notes + refusals
        return tables, notes + self._facts()

    def _facts(self) -> list[str]:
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
        return [", ".join(facts), *measures, *(self.note.split("\n") if self.note else [])]

    def __repr__(self) -> str:
        tables, notes = self._shown
        return "\n".join(["\n\n".join(map(_as_text, tables)), *notes])

    def _repr_html_(self) -> str:
        tables, notes = self._shown
        return as_html([("", rows) for rows in tables], notes)


def _as_text(rows: Rows) -> str:
    labels = [label if label.isprintable() else repr(label) for label, *_ in rows]
    width = max(map(len, labels))
    cells = ("".join(f"{cell:>12}" for cell in row[1:]) for row in rows)
    return "\n".join((label.ljust(width) + own).rstrip() for label, own in zip(labels, cells, strict=True))
