"""The covariance and the likelihood of a fit on its training rows."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrisk import _fastrisk, families, losses
from fastrisk._data.arrays import weights
from fastrisk._data.gather import gather
from fastrisk._data.partitions import Partitioned
from fastrisk._data.stores import Part, each
from fastrisk._fastrisk import Data, Kernel
from fastrisk._hypotheses import Parametric
from fastrisk._inference.curvature import MOST_PARAMETERS, Curvature, free_parameters
from fastrisk._inference.summary import Summary
from fastrisk._models import Finite
from fastrisk._risk import prepare
from fastrisk._solution import Constraints
from fastrisk._strategies import ERM
from fastrisk._values import Floats

if TYPE_CHECKING:
    from fastrisk._fit import Fit

_DEPENDENT = "the columns are dependent, so the coefficients are not identified"


def _family_of(loss: losses.Loss) -> families.Family | None:
    """The family whose likelihood a loss is."""
    pairs = [
        (losses.Squared(), families.Gaussian()),
        (losses.Absolute(), families.Laplace()),
        (losses.Logistic(), families.Bernoulli()),
        (losses.Softmax(), families.Categorical()),
        *((one, families.Poisson()) for one in (losses.Poisson(), losses.Tweedie(1))),
        *((one, families.Gamma()) for one in (losses.Gamma(), losses.Tweedie(2))),
    ]
    return next((family for one, family in pairs if one == loss), None)


def summarize(fit: "Fit", X: Any, y: Any, cov: str, sample_weight: Any, offset: Any) -> Summary:
    if cov not in ("model", "sandwich"):
        raise ValueError(f"cov must be 'model' or 'sandwich', not {cov!r}")
    if isinstance(fit.method._scores, Finite):
        raise ValueError("a Finite model is chosen, not estimated, so it has no standard errors: use fr.compare")
    X, y, sample_weight, offset = gather(X, y, sample_weight, offset)
    _, (data, params, shift, outputs) = prepare(fit.method.strategy.loss, fit, X, y, sample_weight, offset)
    f = replace(fit._parametric(), params=params.reshape(-1, outputs), shift=shift)
    inference = _Inference(fit, f, data)
    has_intercept = inference.constraints.intercept
    estimate = np.roll(f._in_user_units(), 1, axis=0)[0 if has_intercept else 1 :]
    estimate = estimate if outputs > 1 else estimate[:, 0]
    covariance, stderr, df, note = None, estimate * np.nan, math.inf, None
    try:
        covariance, cov, df = inference.covariance(cov)
        stderr = np.sqrt(np.diag(covariance)).reshape(estimate.shape)
    except _NoErrors as reason:
        note = f"No standard errors: {reason}."
    names = ("intercept",) * has_intercept + (fit.feature_names or tuple(f"x{j}" for j in range(data.columns)))
    classes = tuple(fit.classes.tolist()) if outputs > 1 and fit.classes is not None else None
    parameters = inference.parameters + (inference.family is not None and not inference.family._is_complete)
    likelihood = inference.log_likelihood(X, sample_weight)
    return Summary(names, classes, estimate, stderr, covariance, cov, df, data.n, likelihood, parameters, note)


class _NoErrors(Exception):
    """Says why classical standard errors would mislead."""


class _Inference:
    """A fit on its training rows."""

    def __init__(self, fit: "Fit", f: Parametric, data: Data) -> None:
        self.fit, self.f, self.data = fit, f, data
        method, loss, outputs = fit.method, fit.method.strategy.loss, f.params.shape[1]
        srm = (ERM(loss) if method._beta else method.strategy).as_srm(fit.n)
        self.kernel = f.family._base_kernel() if f.family else loss._kernel()
        self.constraints = Constraints.of(method._scores, srm, f.family, f.schema, data.columns)
        self.family: families.Family | None = getattr(method.model, "family", None) or _family_of(loss)
        """The family whose likelihood the loss is, with its estimated parameters left out."""
        self.free = free_parameters(f.params, self.constraints)
        self.parameters = float(self.free.sum() - (self.free.all(axis=1).sum() if outputs > 1 else 0))
        if fit.rank is not None and self.free[:-1].all():
            self.parameters = min(self.parameters, (fit.rank + self.constraints.intercept) * max(outputs - 1, 1))
        self.risk: float | None = None

    def _check(self, cov: str) -> None:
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
            "the sandwich needs a convex loss": self.kernel.shape == "other" and cov == "sandwich",
            _DEPENDENT: fit.rank is not None and fit.rank < self.data.columns and not constraints.l2.any(),
            f"there are more than {most:,} parameters": self.free.sum() > most,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise _NoErrors(reason)

    def _expected_kernel(self) -> Kernel | None:
        """The loss with Fisher's curvature in place of its own, where the two differ."""
        loss, family = self.fit.method.strategy.loss, self.f.family
        if isinstance(family, families.StudentT) and family.scale is not None:
            return Kernel("student_t_fisher", family.df, family.scale)
        if isinstance(self.family, families.Gamma) or (self.family is None and isinstance(loss, losses.Tweedie)):
            return Kernel("pearson", getattr(loss, "power", 2.0))
        return None

    def covariance(self, cov: str) -> tuple[Floats, str, float]:
        """The covariance of the flattened estimates, its kind, and its degrees of freedom."""
        self._check(cov)
        f, data, constraints, n, df = self.f, self.data, self.constraints, self.data.n, math.inf
        expected = self._expected_kernel() if cov == "model" else None
        independent = self.fit.rank == data.columns or bool(constraints.l2.all())
        at = Curvature.at(expected or self.kernel, data, f.params, f.shift, constraints, independent)
        if at.is_singular:
            raise _NoErrors(_DEPENDENT)
        size, self.risk = at.basis.shape[1], None if expected else at.risk
        self.parameters = float(size - at.penalty_share.sum())
        if cov == "sandwich" or (self.family is None and expected is None):
            meat = _fastrisk.scatter((self.kernel, data, f.params, f.shift), at.columns, at.basis, None)[0]
            middle, cov = meat.reshape(size, size) / at.weight**2, "sandwich"
        elif (self.family is None or not self.family._is_complete) and not isinstance(self.family, families.StudentT):
            if (df := n - self.parameters) < 1e-6:
                raise _NoErrors("there are no more rows than parameters")
            # The squared loss is twice the half deviance that the others are.
            middle = np.eye(size) * at.risk * (1 if expected else 2) / df
        else:
            middle = np.eye(size) / (n * (f.family._terms()[0] if f.family else 1))
        step = (at.gradient + at.penalty_gradient) @ at.basis
        rounding = 1e-12 * abs(at.risk) + 1e-28 * (f.params**2).sum()
        if step @ step > 0.1 * np.trace(middle) / max(size, 1) + rounding:
            raise _NoErrors("the fit is not the minimiser on these rows. Pass the training data, weights and offset")
        jacobian = _to_user(f, at)[0 if constraints.intercept else f.params.shape[1] :]
        return jacobian @ middle @ jacobian.T, "posterior" if cov == "model" and constraints.l2.any() else cov, df

    def log_likelihood(self, X: Any, sample_weight: Any) -> float:
        f, data, family = self.f, self.data, self.family
        if family is None:
            return math.nan
        risk = _fastrisk.risk(self.kernel, data, f.params, f.shift)[0] if self.risk is None else self.risk
        if not family._is_complete:
            if risk <= 0:
                return math.inf
            family = f.family if isinstance(family, families.StudentT) and f.family else family._estimated(risk)
        mean = family._log_loss(risk, data, f.params, f.shift)
        weighted = X.store.weighted if isinstance(X, Partitioned) else sample_weight is not None
        if isinstance(family, families.Gaussian) and weighted and not data.counts:
            # Weights are precisions, relative to their mean.
            whole = Part(X, weight=sample_weight)
            sums = each(X.store, _precisions, [], False) if isinstance(X, Partitioned) else [_precisions(whole)]
            total, logs = np.sum(list(sums), axis=0) / data.n
            mean -= 0.5 * (logs - math.log(total))
        return float(-data.n * mean)


def _precisions(part: Part) -> tuple[float, float]:
    """The sum of the positive weights, and of their logs."""
    positive = (given := weights(part.weight))[given > 0].astype(float)
    return positive.sum(), np.log(positive).sum()


def _to_user(f: Parametric, at: Curvature) -> Floats:
    """Each direction of the basis as a change in the flattened estimates, the intercept first."""
    (rows, outputs), size = f.params.shape, at.basis.shape[1]
    directions = np.zeros((rows, outputs, size))
    directions[at.columns] = at.basis.reshape(-1, outputs, size)
    if outputs > 1:
        directions -= directions.mean(axis=1, keepdims=True)
    user = replace(f, params=directions.reshape(rows, -1))._in_user_units()
    return np.roll(user, 1, axis=0).reshape(rows * outputs, size)
