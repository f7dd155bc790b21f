"""The covariance of a fit on its training rows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastrisk import _fastrisk, families, losses
from fastrisk._data.adapters import as_dataset
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._inference.curvature import Fitted, free_parameters
from fastrisk._inference.dispersion import is_overdispersed
from fastrisk._inference.likelihood import family_of, has_plain_weights, log_likelihood
from fastrisk._inference.summary import Summary
from fastrisk._models import Finite
from fastrisk._network import Network
from fastrisk._nonlinear import Nonlinear
from fastrisk._risk import prepare
from fastrisk._solution import Constraints
from fastrisk._specification import Specification
from fastrisk._strategies import ERM
from fastrisk._values import Floats

LEAST_DF = 1e-6
"""Fewer residual degrees of freedom are rounding in the effective number of parameters."""
MOST_STEP = 0.1
"""A Newton step whose square is above this share of an estimate's variance shows that a fit is not the minimiser."""
RISK_ROUNDING, SCORE_ROUNDING = 1e-12, 1e-14
"""A step is rounding if it gains less than the first share of the risk, or moves the parameters by the second."""

_DEPENDENT = "the columns are dependent, so the coefficients are not identified"
_REDUNDANT = "the columns of the Jacobian are dependent, so the coefficients are not identified"
_REFUSALS = {"not_identified": _DEPENDENT, "not_a_minimum": "the fit is not at a local minimum on these rows"}
_FULL_LEVERAGE = (
    "Coefficients that rest on a row of leverage 1 have no HC3 error. "
    "If the weights are counts, exposures or precisions, use cov='model'."
)


class Outcome(Protocol):
    """What is needed of a `Fit` beside its hypothesis."""

    @property
    def method(self) -> Specification: ...
    @property
    def n(self) -> int: ...
    @property
    def status(self) -> str: ...
    @property
    def gap(self) -> float: ...
    @property
    def rank(self) -> int | None: ...
    @property
    def feature_names(self) -> tuple[str, ...] | None: ...
    def _parametric(self) -> Parametric: ...


def summarize(fit: Outcome, X: Any, y: Any, cov: str, sample_weight: Any, offset: Any) -> Summary:
    assert isinstance(fit, Hypothesis)
    if cov not in ("auto", "model", "sandwich", "HC3"):
        raise ValueError(f"cov must be 'auto', 'model', 'sandwich' or 'HC3', not {cov!r}")
    if isinstance(fit.method._scores, Finite):
        raise ValueError("a Finite model is chosen, not estimated, so it has no standard errors: use fr.compare")
    if isinstance(fit.method._scores, Network):
        raise ValueError(
            "many weights give a Network the same function, so they have no standard errors: "
            "use fr.cross_validate or fr.compare"
        )
    rows = as_dataset(X, y, sample_weight, offset)
    _, (data, params, shift, outputs) = prepare(fit.method.strategy.loss, fit, rows)
    f = replace(fit._parametric(), params=params.reshape(-1, outputs), shift=shift)
    inference = _Inference(fit, f, data)
    has_intercept = inference.constraints.intercept
    estimate = np.roll(f._in_user_units(), 1, axis=0)[0 if has_intercept else 1 :]
    estimate = estimate if outputs > 1 else estimate[:, 0]

    cov = inference.choose(cov, has_plain_weights(rows, data))
    try:
        covariance, df = inference.covariance(cov)
        stderr = np.sqrt(np.diag(covariance)).reshape(estimate.shape)
        note = _FULL_LEVERAGE if np.isnan(stderr).any() else None
    except _NoErrors as reason:
        covariance, df, stderr = None, math.inf, estimate * np.nan
        note = f"No standard errors: {reason}."

    family = inference.family
    letter = "coef" if isinstance(fit.method._scores, Nonlinear) else "x"
    labels = None if fit.classes is None else tuple(fit.classes.tolist())
    return Summary(
        names=("intercept",) * has_intercept
        + (fit.feature_names or tuple(f"{letter}{j}" for j in range(data.columns))),
        classes=labels if outputs > 1 else None,
        estimate=estimate,
        stderr=stderr,
        covariance=covariance,
        cov=cov,
        df=df,
        n=data.n,
        log_likelihood=log_likelihood(family, f, data, inference.risk(), rows) if family else math.nan,
        parameters=inference.parameters + (family is not None and not family._is_complete),
        note=note,
        positive_class=labels[1] if labels and outputs == 1 else None,
        penalised=inference.is_penalised,
    )


class _NoErrors(Exception):
    """Says why classical standard errors would mislead."""


class _Covariance(NamedTuple):
    """The engine's answer. Unless it is a sandwich, it is the inverse Hessian of the mean objective."""

    matrix: Floats
    has_full_leverage: bool
    risk: float
    parameters: float
    decrement: float
    """The squared length of Newton's step, in coordinates where the Hessian is the identity."""
    mean_variance: float
    """Of those coordinates."""


class _Inference:
    """A fit on its training rows."""

    def __init__(self, fit: Outcome, f: Parametric, data: Data) -> None:
        self.fit, self.f, self.data = fit, f, data
        method, loss, outputs = fit.method, fit.method.strategy.loss, f.params.shape[1]
        srm = (ERM(loss) if method._beta else method.strategy).as_srm(fit.n, data.weight)
        self.is_penalised = bool(srm.lam or method._beta)
        self.kernel = f.family._base_kernel() if f.family else loss._kernel()
        self.constraints = Constraints.of(f._layout, srm, f.family)
        self.family: families.Family | None = getattr(method.model, "family", None) or family_of(loss)
        """The family whose likelihood the loss is, with its estimated parameters left out."""
        self.has_model = self.family is not None or isinstance(loss, losses.Tweedie)
        """Whether the loss implies a variance of y."""
        self.has_free_scale = self.family._has_free_scale if self.family else self.has_model
        self.free = free_parameters(f.params, self.constraints)
        self.parameters = float(self.free.sum() - (self.free.all(axis=1).sum() if outputs > 1 else 0))
        if fit.rank is not None and self.free[:-1].all():
            self.parameters = min(self.parameters, (fit.rank + self.constraints.intercept) * max(outputs - 1, 1))
        self._risk: float | None = None

    def risk(self) -> float:
        """The mean of the base loss, which the pass for the curvature may have found already."""
        if self._risk is None:
            self._risk = _fastrisk.risk(self.kernel, self.data, self.f.params, self.f.shift)[0]
        return self._risk

    def choose(self, cov: str, plain_weights: bool) -> str:
        """The kind of covariance that a request gives."""
        if cov in ("sandwich", "HC3"):
            return cov
        if not self.has_model:
            return "HC3" if cov == "auto" and plain_weights else "sandwich"
        if self.is_penalised:
            return "posterior"
        if cov == "model":
            return cov
        if plain_weights or (self.family and is_overdispersed(self.family, self.f, self.data, self.parameters)):
            return "HC3"
        return "model"

    def covariance(self, cov: str) -> tuple[Floats, float]:
        """The covariance of the flattened estimates, and its degrees of freedom."""
        self._check()
        is_sandwich = cov in ("sandwich", "HC3")
        kernel = self._sandwich_kernel() if is_sandwich else self._fisher_kernel()
        found = self._ask(kernel, cov)
        if kernel is self.kernel:
            self._risk = found.risk
        self.parameters = found.parameters
        if is_sandwich:
            factor, df = 1.0, self._residual_df() if cov == "HC3" and self.has_free_scale else math.inf
        else:
            factor, df = self._model_factor(kernel, found.risk)
        # The unit of the weights has no bearing on how precise the fit is.
        unit = 1.0 if is_sandwich or self.has_free_scale else self.data.weight / self.data.n
        self._require_minimiser(found, unit * factor * found.mean_variance)
        matrix = np.multiply(found.matrix, factor, out=found.matrix)
        return matrix.reshape((math.isqrt(matrix.size),) * 2), df

    def _ask(self, kernel: CompiledLoss, cov: str) -> _Covariance:
        f, constraints, intercept = self.f, self.constraints, self.data.columns
        has_full_rank = self.fit.rank == self.data.columns or bool(constraints.l2.all())
        fitted = Fitted(kernel, self.data, f.params, f.shift, constraints, has_full_rank)
        features = np.arange(intercept) if f.schema is None else f.schema.to_user(np.arange(intercept))
        terms = [intercept] * constraints.intercept + features.tolist()
        surplus = None
        if isinstance(f.family, families.StudentT) and f.family.scale is not None:
            surplus = CompiledLoss("student_t_surplus", f.family.df, f.family.scale)
        try:
            found = _fastrisk.covariance(fitted, cov, terms, None if f.basis is None else f.basis.to_user, surplus)
        except MemoryError as error:
            raise _NoErrors(f"the covariance of {self.free.sum():,} parameters does not fit in memory") from error
        if isinstance(found, str):
            is_redundant = found == "not_identified" and isinstance(self.fit.method._scores, Nonlinear)
            raise _NoErrors(_REDUNDANT if is_redundant else _REFUSALS[found])
        return _Covariance(**found)

    def _check(self) -> None:
        fit, constraints = self.fit, self.constraints
        reasons = {
            "under a Beta prior, the posterior is a Beta distribution": fit.method._beta,
            "there is no minimiser, as under separation, so the estimates are arbitrary": fit.status == "no_minimizer",
            "an L1 or group penalty selects and shrinks the coefficients, so they are not normal about the truth": (
                constraints.l1.any() or (constraints.groups and constraints.group_weight)
            ),
            "some coefficients lie on their bounds": not self.free[:-1].all(),
            "this loss has a kink, and no curvature to invert": self.kernel.shape == "kinked",
            _DEPENDENT: fit.rank is not None and fit.rank < self.data.columns and not constraints.l2.any(),
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise _NoErrors(reason)

    def _require_minimiser(self, found: _Covariance, variance: float) -> None:
        rounding = RISK_ROUNDING * abs(found.risk) + SCORE_ROUNDING**2 * (self.f.params**2).sum()
        # Rows that are fitted exactly show no variance, so only the solver's own tolerance bounds the step.
        tolerance = 4 * self.fit.gap if found.has_full_leverage else 0
        if found.decrement > MOST_STEP * variance + rounding + tolerance:
            raise _NoErrors("the fit is not the minimiser on these rows. Pass the training data, weights and offset")

    def _fisher_kernel(self) -> CompiledLoss:
        """The loss with its expected curvature. For gamma and Tweedie, its value is the squared Pearson residual."""
        loss, family = self.fit.method.strategy.loss, self.f.family
        if isinstance(family, families.StudentT) and family.scale is not None:
            return CompiledLoss("student_t_fisher", family.df, family.scale)
        if isinstance(self.family, families.Gamma) or isinstance(loss, losses.Tweedie):
            return CompiledLoss("pearson", getattr(loss, "power", 2.0))
        return (family and family._pearson_kernel()) or self.kernel

    def _sandwich_kernel(self) -> CompiledLoss:
        """A Tweedie loss that is not convex takes its expected curvature, which is right whatever the variance is."""
        is_tweedie = isinstance(self.fit.method.strategy.loss, losses.Tweedie)
        return self._fisher_kernel() if is_tweedie and self.kernel.shape == "other" else self.kernel

    def _model_factor(self, kernel: CompiledLoss, risk: float) -> tuple[float, float]:
        """What takes the inverse Hessian to the inverse information times a free dispersion, and the latter's df."""
        if not self.has_free_scale:
            return 1 / (self.data.weight * (self.f.family._terms()[0] if self.f.family else 1)), math.inf
        if isinstance(self.family, families.StudentT):
            return 1 / self.data.n, math.inf
        # The squared loss is twice the half deviance that the others are.
        dispersion = 2 * risk if kernel is self.kernel else risk
        df = self._residual_df()
        return dispersion / df, df

    def _residual_df(self) -> float:
        """Rows of no exposure do not count. Of the losses with a free scale, only Tweedie's allows them."""
        n = float(self.data.n)
        if isinstance(self.fit.method.strategy.loss, losses.Tweedie):
            n = _fastrisk.pearson(self.kernel, self.data, self.f.params, self.f.shift)[1]
        if n - self.parameters < LEAST_DF:
            raise _NoErrors("there are no more rows than parameters")
        return n - self.parameters
