"""What theory says about fitted methods, where its conditions can be seen to hold."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastrisk import designs, families, losses
from fastrisk._bases import count_terms
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Constant, Finite, Linear, Polynomial, RandomFeatures
from fastrisk._population import Empirical, Joint
from fastrisk._population.distributions import Population
from fastrisk._population.noise import noise_of
from fastrisk._population.scoring import linear, parametric
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.algorithms import LBFGS, Auto, CoordinateDescent, Newton
from fastrisk.penalties import L2
from fastrisk.studies._first_order import Excess, Expansion, right_model_order, takeuchi
from fastrisk.studies._proportional import MOST_ERROR, ridge_excess, sur_candes_excess
from fastrisk.studies._result import Law

MOST_EIGENVALUES = 4096
"""A larger covariance matrix takes minutes to diagonalise, and gets no law that needs its spectrum."""
CANONICAL = ("logistic", "softmax", "poisson")
"""These losses are log losses, up to terms without the score."""
SLOWNESS, ESTIMATED_SLOWNESS = {"absolute": 25, "student_t": 2}, 4
"""How many times more rows these likelihoods need to reach their limit in simulation, and any with a fitted scale."""

Value = tuple[str, float]
"""A formula, and what it gives."""
NO_LAW: Value = "", math.nan


def tail_note(index: float, values: Floats, is_lopsided: bool = False) -> str | None:
    """A warning if theory or the replicates show heavy tails. `index` is the order of the first infinite moment."""
    advice = "Read medians: means and standard errors are unreliable."
    if index <= 2:
        return f"Heavy tails: the loss has an infinite {'mean' if index <= 1 else 'variance'}. {advice}"
    with np.errstate(all="ignore"):
        # Under light tails the largest replicate is a few times the 90% point.
        extreme = abs(values).max(axis=0) > 25 * np.quantile(abs(values), 0.9, axis=0, method="higher")
        skewed = (abs(values).mean(axis=0) > 10 * np.median(abs(values), axis=0)) & np.median(values, axis=0).astype(
            bool
        )
    if is_lopsided or (len(values) >= 20 and (extreme | skewed).any()):
        return f"Heavy tails: a few replicates are far above the rest. {advice}"
    return None


def _is_exact(learner: Any) -> bool:
    """Whether it finds the minimiser of a convex problem in some features, with no bounds."""
    if not isinstance(learner, Method) or learner._beta or isinstance(learner._scores, Finite):
        return False
    model, algorithm = learner._scores, learner.algorithm
    is_free = isinstance(model, Constant | Polynomial | RandomFeatures) or model in (Linear(), Linear(intercept=False))
    is_solver = isinstance(algorithm, Auto | Newton | LBFGS | CoordinateDescent)
    return is_free and is_solver and algorithm._recipe().budget is None and not algorithm.callback


def _is_least_squares(method: Method) -> bool:
    family = getattr(method.model, "family", None)
    return isinstance(method.strategy.loss, losses.Squared) or isinstance(family, families.Gaussian)


def _minimises(method: Method, loss: losses.Loss) -> bool:
    """Whether the method's loss is this one, up to a factor and to terms without the score."""
    family, trained = getattr(method.model, "family", None), method.strategy.loss
    own, judged = family._base if family else getattr(trained, "name", None), getattr(loss, "name", "")
    if judged == "log":
        return family is not None or own in ("logistic", "softmax")
    return bool(loss == trained or (family is not None and judged == own))


class _Theory:
    """The laws under one distribution."""

    def __init__(self, loss: losses.Loss, P: Any, excess_of: Excess, largest: int) -> None:
        self.loss, self.P, self.excess_of, self.largest = loss, P, excess_of, largest
        self.design = getattr(P, "design", None)
        self.known: list[tuple[Any, Any]] = []

    def _once(self, function: Any, method: Method, *arguments: Any) -> Any:
        """The function's result, which is the same for all methods of this model and loss."""
        key = function, method.model, method.strategy.loss
        if not any(key == other for other, _ in self.known):
            self.known.append((key, function(method, *arguments)))
        return next(result for other, result in self.known if key == other)

    @cached_property
    def truth(self) -> Floats | None:
        """Its coefficients and intercept, if it has one linear score of a Gaussian design."""
        params = linear(self.P.truth, self.design.d) if isinstance(self.design, designs.Gaussian) else None
        return params[:, 0] if params is not None and params.shape[1] == 1 else None

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats] | None:
        """The positive eigenvalues of the covariance, and the truth's coefficients along their vectors."""
        assert isinstance(self.design, designs.Gaussian) and self.truth is not None
        cov, coef = self.design.cov, self.truth[:-1]
        if cov is None or cov.ndim == 1:
            values = np.ones(len(coef)) if cov is None else cov
            return values[values > 0], coef[values > 0]
        if len(cov) > MOST_EIGENVALUES:
            return None
        (values, vectors), null = np.linalg.eigh(cov), len(cov) - self.design._rank
        return values[null:].clip(np.finfo(float).tiny), (coef @ vectors)[null:]

    def _parameters(self, method: Method) -> int | None:
        """How many parameters a score has, if the model holds the truth."""
        model, design = method._scores, self.design
        truth = parametric(self.P.truth) if isinstance(self.P, Joint) else None
        if not truth or not isinstance(model, Linear | Constant | Polynomial) or self.P._family._varies_by_row:
            return None
        if not isinstance(getattr(truth.model, "model", truth.model), Linear | Constant | Polynomial):
            return None
        degree, intercept = getattr(model, "degree", int(isinstance(model, Linear))), getattr(model, "intercept", True)
        true_degree = 0 if truth.inputs == 0 else getattr(truth.basis, "degree", 1)
        if true_degree > degree or (not intercept and truth._in_user_units()[-1].any()):
            return None
        if isinstance(design, designs.Fixed):
            if degree > 1:
                return degree + 1 if design.d == 1 and len(np.unique(design.X)) > degree else None
            columns = np.hstack([design.X[:, : design.d * degree], np.ones((len(design.X), int(intercept)))])
            return int(np.linalg.matrix_rank(columns / abs(columns).max(axis=0).clip(1e-300)))
        normal = getattr(design, "component", design)  # a mixture's means differ only where its classes vary
        rank = normal._rank if isinstance(normal, designs.Gaussian) else self.P._columns
        if normal is not design and rank < self.P._columns and not intercept:
            return None  # a constant column could stand in for the intercept
        return count_terms(rank, degree) + int(intercept)

    def __call__(self, method: Any, n: int) -> dict[str, Value]:
        if not (_is_exact(method) and _minimises(method, self.loss)):
            return {}
        srm, p = method.strategy.as_srm(n), self._once(self._parameters, method)
        is_squared = _is_least_squares(method) and isinstance(self.loss, losses.Squared)
        if p is not None and is_squared and self.P.truth.link == Link.IDENTITY:
            return self._least_squares(method, srm, n, p)
        if srm.lam != 0:
            return {}
        if p is not None and (law := self._likelihood(method, n, p)):
            return {"excess_risk": law}
        found: Expansion | None = self._once(takeuchi, method, self.loss, self.P, self.largest, self.excess_of)
        formula = "Takeuchi's, least + tr(H^-1 G)/(2n) as n grows"
        return {"excess_risk": (formula, found.at(n))} if found else {}

    def _is_large(self, method: Method, n: int, p: int, slowness: float = 1.0) -> bool:
        """Whether n is large enough for a first-order law of a model that holds the truth."""
        if slowness * p > MOST_ERROR * n:
            return False
        return bool(slowness * self._once(right_model_order, method, self.P) <= MOST_ERROR * n)

    def _least_squares(self, method: Method, srm: SRM, n: int, p: int) -> dict[str, Value]:
        noise = float(noise_of(self.P._family).variance(np.zeros(1))[0])
        if noise == math.inf:
            return {}
        excess = NO_LAW
        if self.truth is not None and getattr(method._scores, "degree", 1) <= 1:
            excess = self._gaussian(method, srm, n, p, noise)
        elif srm.lam == 0 and isinstance(self.design, designs.Fixed):
            excess = "sigma²·p/n", noise * p / n if n % len(self.design.X) == 0 else math.nan
        elif srm.lam == 0 and self._is_large(method, n, p):
            excess = "sigma²·p/n as n grows", noise * p / n
        if srm.lam != 0 or n < len(getattr(self.design, "X", ())):
            return {"excess_risk": excess}
        return {"excess_risk": excess, "empirical_risk": ("sigma²·(1 - p/n)", noise * max(1 - p / n, 0))}

    def _gaussian(self, method: Method, srm: SRM, n: int, p: int, noise: float) -> Value:
        """An intercept takes one row's worth of the data, and adds the errors of the means."""
        intercept = int(getattr(method._scores, "intercept", True))
        d, rows, family = p - intercept, n - intercept, getattr(method.model, "family", None)
        assert isinstance(srm.lam, float)
        if d == 0 or (srm.lam == 0 and (rows > d + 1 or (noise == 0 and rows >= d))):
            formula = "sigma²·(1/n + (1 + 1/n)·d/(n - d - 2))" if intercept else "sigma²·d/(n - d - 1)"
            slopes = noise * d / max(rows - d - 1, 1)
        elif rows == 0 or (srm.lam > 0 and (srm.penalty != L2() or srm.standardize)) or self.spectrum is None:
            return NO_LAW
        elif srm.lam == 0 and np.ptp(self.spectrum[0]) == 0:
            # Within one row of the threshold, any noise makes the mean infinite.
            variance = noise * rows / (d - rows - 1) if d > rows + 1 else math.nan if noise else 0.0
            signal = float(self.spectrum[0] @ self.spectrum[1] ** 2)
            formula, slopes = "minimum norm", signal * (1 - rows / d) + variance
        else:
            lam = srm.lam * n / rows / (family._terms()[0] if family and srm.lam else 1)
            formula = f"{'ridge' if lam else 'minimum norm'} as n grows"
            slopes = ridge_excess(*self.spectrum, noise, rows, lam)
        return formula, slopes + intercept * (slopes + noise) / n

    def _likelihood(self, method: Method, n: int, p: int) -> Value | None:
        """The law of maximum likelihood, or None if the method is not that for the truth's family."""
        truth, family = self.P._family, getattr(method.model, "family", None)
        is_canonical = family is None and truth._base in CANONICAL
        is_estimated = type(family) is type(truth) and family is not None and not family._is_complete
        if not (
            family == truth or is_estimated or (is_canonical and method.strategy.loss == losses.as_loss(truth._base))
        ):
            return None
        # Only these losses are in the units of the log loss.
        if not truth._has_likelihood or not (isinstance(self.loss, losses.Log) or truth._base in CANONICAL):
            return None
        if is_estimated and getattr(family, "df", None) != getattr(truth, "df", None):
            return None
        if truth._base == "logistic" and self.truth is not None and method._scores == Linear(intercept=False):
            assert isinstance(self.design, designs.Gaussian)
            signal = float(np.linalg.norm(self.design._whitened(self.truth[:-1])))
            return "Sur and Candes's, as n grows at a fixed d/n", sur_candes_excess(signal, p, n) if p else math.nan
        slowness = SLOWNESS.get(truth._base, 1) * (ESTIMATED_SLOWNESS if is_estimated else 1)
        count = p * max(self.P._outputs_of(self.P.truth) - 1, 1) + is_estimated
        return "p/(2n) as n grows", count / (2 * n) if self._is_large(method, n, p, slowness) else math.nan


def learning_laws(cells: list[tuple[Any, int]], loss: losses.Loss, P: Population, excess_of: Excess) -> dict[str, Law]:
    """The laws of the mean risks, with NaN at the cells where they would not hold."""
    if isinstance(P, Empirical):
        return {}
    theory = _Theory(loss, P, excess_of, max(n for _, n in cells))
    with np.errstate(all="ignore"):
        found = [theory(learner, n) for learner, n in cells]
    laws = {}
    for name in ("excess_risk", "empirical_risk"):
        values = [cell.get(name, NO_LAW) for cell in found]
        if formulas := dict.fromkeys(formula for formula, value in values if not math.isnan(value)):
            laws[name] = Law(" or ".join(formulas), "mean", np.array([value for _, value in values], float))
    return laws
