"""Standard errors, tests and information criteria."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastrisk import _fastrisk, families, losses
from fastrisk._fastrisk import Kernel
from fastrisk._fit import Fit
from fastrisk._hypotheses import Parametric
from fastrisk._models import Finite
from fastrisk._problem import Problem
from fastrisk._risk import prepare
from fastrisk._selection.curvature import MOST_PARAMETERS, Curvature, free_parameters
from fastrisk._values import Floats, real

_FAMILIES: dict[str, families.Family] = {
    "squared": families.Gaussian(),
    "absolute": families.Laplace(),
    "logistic": families.Bernoulli(),
    "softmax": families.Categorical(),
    "poisson": families.Poisson(),
    "gamma": families.Gamma(),
}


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


def summarize(fit: Fit, X: Any, y: Any, cov: str, sample_weight: Any, offset: Any) -> Summary:
    if cov not in ("model", "sandwich"):
        raise ValueError(f"cov must be 'model' or 'sandwich', not {cov!r}")
    method = fit.method
    if isinstance(method._scores, Finite):
        raise ValueError("a Finite model is chosen, not estimated, so it has no standard errors: use fr.compare")
    f, loss = fit._parametric(), method.strategy.loss
    _, (data, params, shift, outputs) = prepare(loss, fit, X, y, sample_weight, offset)
    params, n = params.reshape(-1, outputs), data.n
    srm = (method.strategy if not method._beta else None) and method.strategy.as_srm(fit.n)
    problem = srm and Problem(method, srm, data, f.basis, f.link or "identity", f.family, f.classes, outputs, f.schema)
    constraints = problem and problem.constraints(data.columns)
    name = {1.0: "poisson", 2.0: "gamma"}.get(getattr(loss, "power", 0.0), getattr(loss, "name", ""))
    declared = getattr(method.model, "family", None) or _FAMILIES.get(name if isinstance(loss, losses._BuiltIn) else "")
    base = f.family._base_kernel() if f.family else loss._kernel()
    has_intercept, estimated = getattr(method._scores, "intercept", True), declared is None or not declared._is_complete

    user = np.roll(f._in_user_units(), 1, axis=0)[0 if has_intercept else 1 :]
    names = ("intercept",) * has_intercept + (fit.feature_names or tuple(f"x{j}" for j in range(data.columns)))
    classes = tuple(fit.classes.tolist()) if outputs > 1 and fit.classes is not None else None
    estimate = user if outputs > 1 else user[:, 0]
    free = free_parameters(params, constraints) if constraints else np.ones((1, 1), bool)
    count = float(free.sum() - (free.all(axis=1).sum() if outputs > 1 else 0))
    if fit.rank is not None and free[:-1].all():
        count = min(count, (fit.rank + has_intercept) * max(outputs - 1, 1))
    summary = Summary(names, classes, estimate, estimate * np.nan, None, cov, math.inf, n, math.nan, count, None)

    reason = _objection(fit, base, constraints, free)
    at = None
    if constraints and not reason:
        # The usual errors of a Tweedie or gamma model come from its expected curvature.
        power = (
            2.0 if isinstance(declared, families.Gamma) else getattr(loss, "power", None) if name == "tweedie" else None
        )
        kernel = Kernel("pearson", power) if power is not None and cov == "model" else base
        at = Curvature.at(
            kernel, data, params, shift, constraints, fit.rank == data.columns or bool(constraints.l2.all())
        )
        count = float(len(at.penalty_share) - at.penalty_share.sum())
        if declared is None and power is None:
            cov = "sandwich"
        step = (at.gradient + at.penalty_gradient) @ at.basis
        if cov == "sandwich":
            size = at.basis.shape[1]
            middle = (
                _fastrisk.scatter((base, data, params, shift), at.columns, at.basis).reshape(size, size) / at.weight**2
            )
        elif estimated and not isinstance(declared, families.StudentT):
            # The squared loss is twice the half deviance that the others are.
            dispersion = at.risk * (2 if power is None else 1) * n / (n - count) if n > count + 1e-6 else math.nan
            middle, summary = np.eye(len(step)) * dispersion / n, replace(summary, df=n - count)
        else:
            middle = np.eye(len(step)) / (n * (f.family._terms()[0] if f.family else 1))
        if at.is_singular:
            reason = "the columns are dependent, so the coefficients are not identified"
        elif np.isnan(middle).any():
            reason = "there are no more rows than parameters"
        elif (
            step @ step
            > 0.1 * np.trace(middle) / max(len(step), 1) + 1e-12 * (abs(at.risk) + fit.gap) + 1e-28 * (params**2).sum()
        ):
            reason = "the fit is not the minimiser on these rows. Pass the training data, with its weights and offset"
        else:
            jacobian = _to_user(replace(f, params=params, shift=shift), at)[0 if has_intercept else outputs :]
            covariance = jacobian @ middle @ jacobian.T
            kind = "posterior" if cov == "model" and constraints.l2.any() else cov
            summary = replace(
                summary, stderr=np.sqrt(np.diag(covariance)).reshape(estimate.shape), covariance=covariance, cov=kind
            )
    log_likelihood = math.nan
    if declared is not None:
        # Only the Poisson and gamma densities need a pass of their own.
        risk = at.risk if at and fit.link != "log" else _fastrisk.risk(base, data, params, shift)[0]
        family = (
            f.family
            if isinstance(declared, families.StudentT)
            else declared._estimated(risk)
            if estimated and risk > 0
            else declared
        )
        if family and family._is_complete:
            factor, constant = family._terms()
            log_likelihood = -n * (
                _fastrisk.risk(family._kernel(), data, params, shift)[0]
                if fit.link == "log"
                else factor * risk + constant
            )
    note = reason and f"No standard errors: {reason}."
    return replace(
        summary, log_likelihood=log_likelihood, parameters=count + (estimated and declared is not None), note=note
    )


def _objection(fit: Fit, kernel: Kernel, constraints: Any, free: Any) -> str | None:
    """Why classical standard errors would mislead."""
    if constraints is None:
        return "under a Beta prior, the posterior is a Beta distribution"
    if fit.status == "no_minimizer":
        return "there is no minimiser, as under separation, so the estimates are arbitrary"
    if constraints.l1.any() or (constraints.groups and constraints.group_weight):
        return "an L1 or group penalty selects and shrinks the coefficients, so they are not normal about the truth"
    if not free[:-1].all():
        return "some coefficients lie on their bounds"
    if kernel.shape == "kinked":
        return "this loss has a kink, and no curvature to invert"
    if fit.rank is not None and fit.rank < len(free) - 1 and not constraints.l2.any():
        return "the columns are dependent, so the coefficients are not identified"
    if free.sum() > MOST_PARAMETERS:
        return f"there are more than {MOST_PARAMETERS:,} parameters"
    return None


def _to_user(f: Parametric, at: Curvature) -> Floats:
    """Each direction of the basis as a change in the flattened estimates, the intercept first."""
    (rows, outputs), size = f.params.shape, at.basis.shape[1]
    directions = np.zeros((rows, outputs, size))
    directions[at.columns] = at.basis.reshape(-1, outputs, size)
    if outputs > 1:
        directions -= directions.mean(axis=1, keepdims=True)
    user = replace(f, params=directions.reshape(rows, -1))._in_user_units()
    return np.roll(user, 1, axis=0).reshape(rows * outputs, size)
