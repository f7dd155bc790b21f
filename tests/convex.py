"""The independent judge of fits: the same objective in NumPy, minimised by cvxpy."""

import warnings
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import fastrisk as fr
import numpy as np
from formulas import values
from scipy.special import xlogy


def _loss(loss, y, z):
    """Each row's loss, less any term in y alone, or None if it is not written out here."""
    sign = np.where(y > 0, 1, -1)
    return {
        "squared": lambda: cp.square(y - z),
        "absolute": lambda: cp.abs(y - z),
        "huber": lambda: cp.huber(y - z, loss.delta) / 2,
        "quantile": lambda: cp.maximum(loss.q * (y - z), (loss.q - 1) * (y - z)),
        "epsilon_insensitive": lambda: cp.pos(cp.abs(y - z) - loss.epsilon),
        "logistic": lambda: cp.logistic(z) - cp.multiply(y, z),
        "hinge": lambda: cp.pos(1 - cp.multiply(sign, z)),
        "squared_hinge": lambda: cp.square(cp.pos(1 - cp.multiply(sign, z))),
        "exponential": lambda: cp.exp(-cp.multiply(sign, z)),
        "poisson": lambda: cp.exp(z) - cp.multiply(y, z) + xlogy(y, y) - y,
        "gamma": lambda: z + cp.multiply(y, cp.exp(-z)),
        "softmax": lambda: cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(np.eye(z.shape[1])[y], z), axis=1),
    }.get(loss.name, lambda: None)()


def _parabola(loss, y, z, at, h=1e-4):
    """Each row's loss to second order about the scores `at`, by differences of its formula."""
    low, middle, high = (values(loss, y, at + step) for step in (-h, 0, h))
    curvature = np.maximum((high - 2 * middle + low) / h**2, 1e-6)
    return cp.multiply((high - low) / (2 * h), z - at) + cp.multiply(curvature / 2, cp.square(z - at))


def _penalty(penalty, w):
    """`w` has a row for each feature."""
    if isinstance(penalty, fr.penalties.GroupLasso):
        return sum(cp.norm(w[list(group)], "fro") for group in penalty.groups)
    factors = np.broadcast_to(1.0 if penalty.factors is None else penalty.factors, w.shape[0])
    parts = [(penalty.l1_ratio, cp.abs(w)), ((1 - penalty.l1_ratio) / 2, cp.square(w))]
    return sum(share * cp.sum(factors @ part) for share, part in parts if share)


@dataclass
class Convex:
    """A linear model, a strategy and dense data."""

    model: fr.Linear
    strategy: Any
    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None

    def __post_init__(self):
        self.srm = self.strategy.as_srm(len(self.y))
        weight = np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight
        self.share = weight / weight.sum()
        spread = np.sqrt(self.share @ (self.X - self.share @ self.X) ** 2)
        self.units = np.diag(spread) if self.srm.standardize else np.eye(self.X.shape[1])

    def objective(self, coef, intercept):
        z = self.X @ coef + intercept + (0 if self.offset is None else self.offset)
        penalty = _penalty(self.srm.penalty, cp.Constant(self.units @ coef.reshape(len(coef), -1))).value
        return self.share @ values(self.srm.loss, self.y, z) + self.srm.lam * penalty

    def minimum(self):
        """The objective at cvxpy's feasible answer, and so never below the true minimum."""
        (n, d), several = self.X.shape, self.srm.loss.name == "softmax"
        w = cp.Variable((d, self.y.max() + 1 if several else 1))
        b = cp.Variable((1, w.shape[1]))
        z = self.X @ w + np.full((n, 1), float(self.model.intercept)) @ b
        z = (z if several else z[:, 0]) + (0 if self.offset is None else self.offset)
        lower = np.broadcast_to(-np.inf if self.model.lower is None else self.model.lower, w.shape[::-1]).T
        upper = np.broadcast_to(np.inf if self.model.upper is None else self.model.upper, w.shape[::-1]).T
        bounds = [w[j] >= lower[j] for j in range(d) if lower[j, 0] > -np.inf]
        bounds += [w[j] <= upper[j] for j in range(d) if upper[j, 0] < np.inf]
        penalty = self.srm.lam * _penalty(self.srm.penalty, self.units @ w) if self.srm.lam else 0

        def solve(losses):
            problem = cp.Problem(cp.Minimize(self.share @ losses + penalty), bounds)
            with warnings.catch_warnings(action="ignore"):  # it seldom reaches these tolerances, and says so
                problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12)
            coef, intercept = w.value.clip(lower, upper), b.value[0] * self.model.intercept
            return self.objective(coef if several else coef[:, 0], intercept)

        if (losses := _loss(self.srm.loss, self.y, z)) is not None:
            return solve(losses)
        # Any other loss is taken to be smooth, and minimised by Newton's method with halved steps.
        w.value, b.value, least = np.zeros(w.shape).clip(lower, upper), np.zeros(b.shape), np.inf
        for _ in range(30):
            before, reached = (w.value, b.value), solve(_parabola(self.srm.loss, self.y, z, z.value))
            while reached > least + 1e-11:
                w.value, b.value = (w.value + before[0]) / 2, (b.value + before[1]) / 2
                reached = self.objective(w.value[:, 0], b.value[0] * self.model.intercept)
            if reached > least - 1e-11:
                return reached
            least = reached
        raise AssertionError(f"the judge did not converge under {self.srm.loss}")

    def fit(self, algorithm=None, storage=np.asarray):
        method = fr.Method(self.model, self.strategy, algorithm)
        return method.fit(storage(self.X), self.y, sample_weight=self.sample_weight, offset=self.offset)

    def check(self, fit, minimum):
        """Asserts that the fit is feasible, optimal, and honest about its objective and its gap."""
        kinked = self.srm.loss.name in ("absolute", "quantile", "epsilon_insensitive", "hinge")
        reached = self.objective(fit.coef, fit.intercept)
        assert fit.status == "converged"
        assert abs(fit.objective - reached) <= 1e-11 * max(reached, 1)
        assert reached <= minimum + (1e-6 if kinked else 1e-9) * max(minimum, 1)
        assert fit.gap >= 0 and fit.objective - fit.gap <= minimum + 1e-12 * max(minimum, 1)
        assert self.model.lower is None or (self.model.lower <= fit.coef.T).all()
        assert self.model.upper is None or (self.model.upper >= fit.coef.T).all()
