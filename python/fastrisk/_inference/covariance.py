"""The covariance of a fit on its training rows."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from fastrisk import _fastrisk, families, losses
from fastrisk._additive.smoothness import Smoothness
from fastrisk._data.groups import Groups, for_gradients
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._hypotheses import Parametric
from fastrisk._inference.curvature import Fitted, free_parameters
from fastrisk._inference.dispersion import Residuals, is_overdispersed
from fastrisk._inference.likelihood import family_of
from fastrisk._inference.quantile import Density, slopes_of
from fastrisk._inference.variances import Flags, Form, Variances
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
SAME_RISK = 1e-7
"""A loss with a kink has no Newton step. Its rows are taken for the training rows if the risks agree to this share."""

SANDWICHES = "sandwich", "HC1", "HC3", "clustered"
_NO_MINIMISER = "there is no minimiser, so the estimates are arbitrary"
_OTHER_ROWS = "the fit is not the minimiser on these rows. Pass the training data, weights and offset"
_REFUSALS = {"not_separated": _NO_MINIMISER, "not_a_minimum": "the fit is not at a local minimum on these rows"}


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
    def empirical_risk(self) -> float: ...
    @property
    def rank(self) -> int | None: ...
    @property
    def feature_names(self) -> tuple[str, ...] | None: ...
    @property
    def _smoothness(self) -> Smoothness | None: ...
    def _parametric(self) -> Parametric: ...


class NoErrors(Exception):
    """Says why classical standard errors would mislead."""


class Errors(NamedTuple):
    cov: str
    df: float = math.inf
    variances: Variances | None = None
    excess: float = math.nan
    """The mean excess risk of a fit to as many rows."""
    understated: Flags | None = None
    """The flattened estimates whose errors are doubtful."""


class _Found(NamedTuple):
    """The engine's answer. See `Covariance` in its `inference` module."""

    basis: Floats
    of_levels: Floats
    has_levels: bool
    sandwich: tuple[Any, ...] | None
    reliance: tuple[Any, ...] | None
    aliased: Floats
    separated: Floats
    before_separation: tuple[Floats, Floats] | None
    risk: float
    parameters: float
    influence: float
    decrement: float
    mean_variance: float
    typical_variance: float


class Inference:
    """A fit on its training rows."""

    def __init__(self, fit: Outcome, f: Parametric, data: Data, groupings: tuple[Groups, ...]) -> None:
        self.fit, self.f, self.data, self.groupings = fit, f, data, groupings
        method, loss, outputs = fit.method, fit.method.strategy.loss, f.params.shape[1]
        srm = (ERM(loss) if method._beta else method.strategy).as_srm(fit.n, data.weight)
        self.is_penalised = bool(srm.lam or method._beta)
        self.kernel = f.family._base_kernel() if f.family else loss._kernel()
        self.constraints = Constraints.of(f._layout, srm, f.family)
        self.family: families.Family | None = getattr(method.model, "family", None) or family_of(loss)
        """The family whose likelihood the loss is, with its estimated parameters left out."""
        self.slopes = slopes_of(loss, isinstance(self.family, families.Laplace))
        """Those of a quantile's loss."""
        self.has_model = not self.slopes and (self.family is not None or isinstance(loss, losses.Tweedie))
        """Whether the loss implies a variance of y, and its errors take that."""
        self.has_free_scale = self.has_model and (self.family is None or self.family._has_free_scale)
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

    @cached_property
    def residuals(self) -> Residuals:
        if self.kernel.shape == "quadratic":
            return Residuals(self.risk(), 0.0, self.data.n)
        return Residuals(*_fastrisk.residuals(self._fisher_kernel(), self.data, self.f.params, self.f.shift))

    def deviance_and_dispersion(self) -> tuple[float, float]:
        """Both take weights at face value."""
        if not self.has_model or isinstance(self.family, families.StudentT):
            return math.nan, math.nan
        # The squared loss is twice the half deviance that the others are.
        deviance = (1 if self.kernel.shape == "quadratic" else 2) * (self.risk() - self.residuals.least_loss)
        df = self.residuals.n * max(self.f.outputs - 1, 1) - self.parameters
        dispersion = self.data.weight * self.residuals.pearson / df if df >= LEAST_DF else math.nan
        return self.data.weight * max(deviance, 0), dispersion

    def choose(self, cov: str, plain_weights: bool) -> str:
        """The kind of covariance that a request gives."""
        if self.groupings:
            return "clustered"
        if cov in SANDWICHES:
            return cov
        if not self.has_model:
            return "HC3" if cov == "auto" and plain_weights and not self.slopes else "sandwich"
        if self.is_penalised:
            return "posterior"
        if cov == "model":
            return cov
        return "HC3" if plain_weights or self.is_overdispersed() else "model"

    def is_overdispersed(self) -> bool:
        """For unweighted or counted rows."""
        return self.family is not None and is_overdispersed(self.family, self.f, self.data, self.parameters)

    def errors(self, cov: str) -> Errors:
        self._check()
        found = self._ask_of_quantile(cov, self.slopes) if self.slopes else self._ask_of_smooth_loss(cov)
        # The engine finds no dependences among the levels of several factors, but the fit may have.
        self.parameters = found.parameters if found.has_levels else min(self.parameters, found.parameters)
        cov = "HC1" if cov == "HC3" and not found.has_levels else cov
        factor, df = self._sandwich_factor(cov) if cov in SANDWICHES else self._model_factor()
        # The unit of the weights has no bearing on how precise the fit is.
        unit = 1.0 if cov in SANDWICHES or self.has_free_scale else self.data.weight / self.data.n
        if not self.slopes:
            self._require_minimiser(found, unit * factor * found.mean_variance)

        inverse = Form.square(found.basis, found.of_levels)
        variances = Variances(
            self.f,
            self.constraints.intercept,
            self.constraints.l2,
            inverse,
            errors=Form(found.basis, *found.sandwich) if found.sandwich else inverse,
            factor=factor,
            reliance=Form(found.basis, *found.reliance) if found.reliance else None,
            aliased=found.aliased,
            separated=found.separated,
            before_separation=Form.square(*found.before_separation) if found.before_separation else None,
            has_levels=found.has_levels,
            is_difference=len(self.groupings) > 1,
        )
        excess = found.influence / 2 * (self.f.family._terms()[0] if self.f.family else 1)
        excess = excess if found.has_levels and not found.separated.size else math.nan
        # The other sandwiches know the rows' leverages, and a penalty lowers the variance for a good reason.
        is_unchecked = cov in ("sandwich", "clustered") and not self.is_penalised
        understated = variances.is_understated(found.typical_variance) if is_unchecked else None
        return Errors(cov, df, variances, excess, understated)

    def _ask_of_smooth_loss(self, cov: str) -> _Found:
        kernel = self._sandwich_kernel() if cov in SANDWICHES else self._fisher_kernel()
        family, surplus = self.f.family, None
        if cov in SANDWICHES and isinstance(family, families.StudentT) and family.scale is not None:
            surplus = CompiledLoss("student_t_surplus", family.df, family.scale)
        found = self._ask(kernel, cov, surplus=surplus)
        if kernel is self.kernel:
            self._risk = found.risk
        return found

    def _ask_of_quantile(self, cov: str, slopes: tuple[float, float]) -> _Found:
        family, risk = self.f.family, self.risk()
        if family and isinstance(self.fit.method.strategy.loss, losses.Log):
            risk = family._log_loss(risk, self.data, self.f.params, self.f.shift)
        if self.fit.status == "stopped" or not math.isclose(risk, self.fit.empirical_risk, rel_tol=SAME_RISK):
            raise NoErrors(_OTHER_ROWS)
        self._residual_df()
        density = Density.at(self.f, self.data, slopes, self.parameters)
        if density is None:
            raise NoErrors("the fit is exact, so its residuals have no density")
        return self._ask(density.kernel(slopes, is_signed=cov == "clustered"), cov, near_share=density.near_share)

    def _ask(
        self, kernel: CompiledLoss, cov: str, surplus: CompiledLoss | None = None, near_share: float | None = None
    ) -> _Found:
        f, constraints = self.f, self.constraints
        has_full_rank = self.fit.rank == self.data.columns or bool(constraints.l2.all())
        separated_under = self.kernel if self.fit.status == "no_minimizer" else None
        fitted = Fitted(kernel, self.data, f.params, f.shift, constraints, has_full_rank, separated_under)
        # Two columns give V₁ + V₂ − V₁₂ (Cameron, Gelbach and Miller 2011).
        counts = [len(groups.labels) for groups in self.groupings]
        factors = [sign * count / (count - 1) for sign, count in zip((1, 1, -1), counts, strict=False)]
        try:
            found = _fastrisk.covariance(fitted, cov, for_gradients(self.groupings), factors, surplus, near_share)
        except MemoryError as error:
            raise NoErrors(f"the covariance of {self.free.sum():,} parameters does not fit in memory") from error
        if isinstance(found, str):
            raise NoErrors(_REFUSALS[found])
        return _Found(**found)

    def _check(self) -> None:
        fit, constraints, is_kinked = self.fit, self.constraints, self.kernel.shape == "kinked"
        reasons = {
            "under a Beta prior, the posterior is a Beta distribution": fit.method._beta,
            "an L1 or group penalty selects and shrinks the coefficients, so they are not normal about the truth": (
                constraints.l1.any() or (constraints.groups and constraints.group_weight)
            ),
            "some coefficients lie on their bounds": not self.free[:-1].all(),
            "this loss has a kink, and no curvature to invert": is_kinked and not self.slopes,
            _NO_MINIMISER: fit.status == "no_minimizer" and self.kernel.shape != "smooth",
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise NoErrors(reason)

    def _require_minimiser(self, found: _Found, variance: float) -> None:
        rounding = RISK_ROUNDING * abs(found.risk) + SCORE_ROUNDING**2 * (self.f.params**2).sum()
        # Rows that are fitted exactly show no variance, so only the solver's own tolerance bounds the step.
        tolerance = 4 * self.fit.gap if found.reliance or found.separated.size else 0
        if found.decrement > MOST_STEP * variance + rounding + tolerance:
            raise NoErrors(_OTHER_ROWS)

    def _fisher_kernel(self) -> CompiledLoss:
        """The loss with its expected curvature."""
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

    def _sandwich_factor(self, cov: str) -> tuple[float, float]:
        """The correction for a small sample, and the degrees of freedom of a free scale."""
        if cov == "sandwich" or (cov == "HC3" and not self.has_free_scale):
            return 1.0, math.inf
        df = self._residual_df()
        n = df + self.parameters
        factor = {"HC1": n / df, "HC3": 1.0, "clustered": (n - 1) / df}[cov]
        if self.groupings:
            df = min(len(groups.labels) for groups in self.groupings) - 1.0
        return factor, df if self.has_free_scale else math.inf

    def _model_factor(self) -> tuple[float, float]:
        """What takes the inverse Hessian to the inverse information times a free dispersion, and the latter's df."""
        if not self.has_free_scale:
            return 1 / (self.data.weight * (self.f.family._terms()[0] if self.f.family else 1)), math.inf
        if isinstance(self.family, families.StudentT):
            return 1 / self.data.n, math.inf
        df = self._residual_df()
        return (2 if self.kernel.shape == "quadratic" else 1) * self.residuals.pearson / df, df

    def _residual_df(self) -> float:
        """Rows of no exposure do not count."""
        n = self.residuals.n if self.has_model else self.data.n
        if n - self.parameters < LEAST_DF:
            raise NoErrors("there are no more rows than parameters")
        return n - self.parameters
