"""The covariance of a fit on its training rows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk, families, losses
from fastrisk._data.adapters import as_dataset
from fastrisk._fastrisk import Data, Kernel
from fastrisk._hypotheses import Parametric
from fastrisk._inference.curvature import MOST_PARAMETERS, Curvature, free_parameters
from fastrisk._inference.dispersion import is_overdispersed
from fastrisk._inference.likelihood import family_of, has_plain_weights, log_likelihood
from fastrisk._inference.summary import Summary
from fastrisk._models import Finite
from fastrisk._risk import prepare
from fastrisk._solution import Constraints
from fastrisk._strategies import ERM
from fastrisk._values import Floats

if TYPE_CHECKING:
    from fastrisk._fit import Fit

LEAST_DF = 1e-6
"""Fewer residual degrees of freedom are rounding in the effective number of parameters."""
MOST_STEP = 0.1
"""A Newton step whose square is above this share of an estimate's variance shows that a fit is not the minimiser."""
LEAST_RELIANCE = 1e-6
"""A coefficient rests on some rows if they give more than this share of its variance under the model."""

_DEPENDENT = "the columns are dependent, so the coefficients are not identified"
_FULL_LEVERAGE = (
    "Coefficients that rest on a row of leverage 1 have no HC3 error. "
    "If the weights are counts, exposures or precisions, use cov='model'."
)


def summarize(fit: Fit, X: Any, y: Any, cov: str, sample_weight: Any, offset: Any) -> Summary:
    if cov not in ("auto", "model", "sandwich", "HC3"):
        raise ValueError(f"cov must be 'auto', 'model', 'sandwich' or 'HC3', not {cov!r}")
    if isinstance(fit.method._scores, Finite):
        raise ValueError("a Finite model is chosen, not estimated, so it has no standard errors: use fr.compare")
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
    labels = None if fit.classes is None else tuple(fit.classes.tolist())
    return Summary(
        names=("intercept",) * has_intercept + (fit.feature_names or tuple(f"x{j}" for j in range(data.columns))),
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


class _Spread(NamedTuple):
    """The covariance of the estimates in the basis of a `Curvature`."""

    matrix: Floats
    df: float
    full_leverage: Floats | None = None
    """Σ x·xᵀ over the rows of leverage 1."""


class _Inference:
    """A fit on its training rows."""

    def __init__(self, fit: Fit, f: Parametric, data: Data) -> None:
        self.fit, self.f, self.data = fit, f, data
        method, loss, outputs = fit.method, fit.method.strategy.loss, f.params.shape[1]
        srm = (ERM(loss) if method._beta else method.strategy).as_srm(fit.n, data.weight)
        self.is_penalised = bool(srm.lam or method._beta)
        self.kernel = f.family._base_kernel() if f.family else loss._kernel()
        self.constraints = Constraints.of(method._scores, srm, f.family, f.schema, data.columns)
        self.family: families.Family | None = getattr(method.model, "family", None) or family_of(loss)
        """The family whose likelihood the loss is, with its estimated parameters left out."""
        self.has_model = self.family is not None or isinstance(loss, losses.Tweedie)
        """Whether the loss implies a variance of y."""
        self.has_free_scale = self.has_model and not (self.family and self.family._is_complete)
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
        f, data, constraints = self.f, self.data, self.constraints
        is_sandwich = cov in ("sandwich", "HC3")
        kernel = self._sandwich_kernel() if is_sandwich else self._fisher_kernel()
        independent = self.fit.rank == data.columns or bool(constraints.l2.all())
        at = Curvature.at(kernel, data, f.params, f.shift, constraints, independent)
        if at.is_singular:
            raise _NoErrors(_DEPENDENT)
        if kernel is self.kernel:
            self._risk = at.risk
        self.parameters = float(at.basis.shape[1] - at.penalty_share.sum())
        spread = self._sandwich(kernel, at, cov == "HC3") if is_sandwich else self._model(kernel, at)
        # The unit of the weights has no bearing on how precise the fit is.
        unit = 1.0 if is_sandwich or self.has_free_scale else data.weight / data.n
        self._require_minimiser(at, unit * spread.matrix, spread.full_leverage is not None)

        jacobian = _to_user(f, at)[0 if constraints.intercept else f.params.shape[1] :]
        covariance = jacobian @ spread.matrix @ jacobian.T
        if spread.full_leverage is not None:
            unknown = _resting_on(spread.full_leverage, jacobian)
            covariance[unknown] = covariance[:, unknown] = np.nan
        return covariance, spread.df

    def _check(self) -> None:
        fit, constraints = self.fit, self.constraints
        most = min(MOST_PARAMETERS, max(fit.n, 512))
        reasons = {
            "under a Beta prior, the posterior is a Beta distribution": fit.method._beta,
            "there is no minimiser, as under separation, so the estimates are arbitrary": fit.status == "no_minimizer",
            "an L1 or group penalty selects and shrinks the coefficients, so they are not normal about the truth": (
                constraints.l1.any() or (constraints.groups and constraints.group_weight)
            ),
            "some coefficients lie on their bounds": not self.free[:-1].all(),
            "this loss has a kink, and no curvature to invert": self.kernel.shape == "kinked",
            _DEPENDENT: fit.rank is not None and fit.rank < self.data.columns and not constraints.l2.any(),
            f"there are more than {most:,} parameters": self.free.sum() > most,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise _NoErrors(reason)

    def _require_minimiser(self, at: Curvature, spread: Floats, has_exact_rows: bool) -> None:
        step = (at.gradient + at.penalty_gradient) @ at.basis
        rounding = 1e-12 * abs(at.risk) + 1e-28 * (self.f.params**2).sum()
        # Rows that are fitted exactly show no variance, so the solver's own tolerance is all that there is to go by.
        tolerance = 4 * self.fit.gap if has_exact_rows else 0
        if step @ step > MOST_STEP * np.trace(spread) / max(len(spread), 1) + rounding + tolerance:
            raise _NoErrors("the fit is not the minimiser on these rows. Pass the training data, weights and offset")

    def _fisher_kernel(self) -> Kernel:
        """The loss with its expected curvature. For gamma and Tweedie, its value is the squared Pearson residual."""
        loss, family = self.fit.method.strategy.loss, self.f.family
        if isinstance(family, families.StudentT) and family.scale is not None:
            return Kernel("student_t_fisher", family.df, family.scale)
        if isinstance(self.family, families.Gamma) or isinstance(loss, losses.Tweedie):
            return Kernel("pearson", getattr(loss, "power", 2.0))
        return self.kernel

    def _sandwich_kernel(self) -> Kernel:
        """A Tweedie loss that is not convex takes its expected curvature, which is right whatever the variance is."""
        is_tweedie = isinstance(self.fit.method.strategy.loss, losses.Tweedie)
        return self._fisher_kernel() if is_tweedie and self.kernel.shape == "other" else self.kernel

    def _model(self, kernel: Kernel, at: Curvature) -> _Spread:
        """The inverse information, times the estimate of a free dispersion."""
        f, data, identity = self.f, self.data, np.eye(at.basis.shape[1])
        if not self.has_free_scale:
            return _Spread(identity / (data.weight * (f.family._terms()[0] if f.family else 1)), math.inf)
        if isinstance(self.family, families.StudentT):
            return _Spread(identity / data.n, math.inf)
        # The squared loss is twice the half deviance that the others are.
        dispersion = 2 * at.risk if kernel is self.kernel else at.risk
        df = self._residual_df()
        return _Spread(identity * dispersion / df, df)

    def _residual_df(self) -> float:
        """Rows of no exposure do not count. Of the losses with a free scale, only Tweedie's allows them."""
        n = float(self.data.n)
        if isinstance(self.fit.method.strategy.loss, losses.Tweedie):
            n = _fastrisk.pearson(self.kernel, self.data, self.f.params, self.f.shift)[1]
        if n - self.parameters < LEAST_DF:
            raise _NoErrors("there are no more rows than parameters")
        return n - self.parameters

    def _sandwich(self, kernel: Kernel, at: Curvature, is_hc3: bool) -> _Spread:
        """HC0, or HC3, which divides each row's gradient by 1 − its leverage (MacKinnon and White 1985)."""
        f, data, size = self.f, self.data, at.basis.shape[1]
        scored = kernel, data, f.params, f.shift
        total_weight = at.weight if is_hc3 else None
        products, full = _fastrisk.scatter(scored, at.columns, at.basis, total_weight, at.is_well_conditioned)
        matrix = products.reshape(size, size) / at.weight**2
        if isinstance(f.family, families.StudentT) and f.family.scale is not None:
            # The basis is that of a curvature which was kept positive, and the sandwich needs the true one.
            scored = Kernel("student_t_surplus", f.family.df, f.family.scale), data, f.params, f.shift
            surplus = _fastrisk.hessian(scored, at.columns, at.basis)[3].reshape(size, size)
            hessian = np.eye(size) - surplus / at.weight
            if np.linalg.eigvalsh(hessian).min(initial=1) <= 0:
                raise _NoErrors("the fit is not at a local minimum on these rows")
            matrix = np.linalg.solve(hessian, np.linalg.solve(hessian, matrix).T)
        df = self._residual_df() if is_hc3 and self.has_free_scale else math.inf
        return _Spread(matrix, df, None if full is None else full.reshape(size, size))


def _resting_on(rows: Floats, jacobian: Floats) -> NDArray[np.bool_]:
    """Which estimates depend on the y of some rows, given their Σ x·xᵀ in the basis of the Jacobian."""
    from scipy.linalg import orth

    theirs = ((jacobian @ orth(rows)) ** 2).sum(axis=1)
    return np.asarray(theirs > LEAST_RELIANCE * (jacobian**2).sum(axis=1))


def _to_user(f: Parametric, at: Curvature) -> Floats:
    """Each direction of the basis as a change in the flattened estimates, the intercept first."""
    (rows, outputs), size = f.params.shape, at.basis.shape[1]
    directions = np.zeros((rows, outputs, size))
    directions[at.columns] = at.basis.reshape(-1, outputs, size)
    if outputs > 1:
        directions -= directions.mean(axis=1, keepdims=True)
    user = replace(f, params=directions.reshape(rows, -1))._in_user_units()
    return np.roll(user, 1, axis=0).reshape(rows * outputs, size)
