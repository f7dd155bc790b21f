"""Poses a method and its data to the engine, and reads the answer."""

import math
import re
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._bases import MOST_CONVERTED, MOST_TERMS, Basis, FourierBasis, PolynomialBasis, count_terms
from fastrisk._complaints import complaint
from fastrisk._errors import ConvergenceWarning
from fastrisk._fastrisk import Data, Kernel
from fastrisk._fit import Fit
from fastrisk._gather import gather, settle
from fastrisk._hypotheses import Parametric, without_columns
from fastrisk._inputs import Dataset, bind
from fastrisk._labels import discover
from fastrisk._models import Conditional, Constant, Linear, Polynomial, RandomFeatures
from fastrisk._partitions import Partitioned
from fastrisk._pilot import pilot
from fastrisk._risk import moments
from fastrisk._schema import Schema
from fastrisk._solution import Constraints, Solution
from fastrisk._strategies import SRM
from fastrisk._values import Floats, spread
from fastrisk.algorithms import GD, LBFGS, Auto, State
from fastrisk.families import Family, StudentT
from fastrisk.losses import Link
from fastrisk.penalties import L2, as_penalty

if TYPE_CHECKING:
    from fastrisk._method import Method


@dataclass(frozen=True)
class Problem:
    method: "Method"
    srm: SRM
    inputs: Data
    basis: Basis | None
    link: Link
    family: Family | None
    classes: NDArray[Any] | None
    outputs: int
    schema: Schema | None = None
    """Of a frame. The engine's columns, and so `constraints` and a `Solution`, are in its `order`."""
    partitions: Partitioned | None = None

    @classmethod
    def pose(cls, method: "Method", X: Any, y: Any, sample_weight: Any, offset: Any) -> Self:
        model = method._scores
        family = method.model.family if isinstance(method.model, Conditional) else None
        link: Link = (family or method.strategy.loss).link
        if X is None and not isinstance(model, Constant):
            raise TypeError("X is None, which only a Constant model allows")
        X, y, sample_weight, offset = gather(X, y, sample_weight, offset)
        classes = None
        if link in ("logit", "margin", "softmax") and isinstance(X, Partitioned):
            find = partial(discover, sample_weight=None, binary=link != "softmax", proportions=link == "logit")
            X, classes = X.classified(find, link != "softmax", not isinstance(model, Constant))
        elif link in ("logit", "margin", "softmax") and isinstance(X, Dataset):
            classes = X._classes(link != "softmax")
            X = X._encoded(classes, link != "softmax")
        elif link in ("logit", "margin", "softmax"):
            y, classes = discover(y, sample_weight, link != "softmax", link == "logit")
        outputs = len(classes) if link == "softmax" and classes is not None else 1
        layouts = ("csr", "csc") if isinstance(method.algorithm, GD | LBFGS) and isinstance(model, Linear) else ("csr",)
        X, schema = settle(X, sample_weight, method)
        X = X.counted() if isinstance(X, Partitioned) else X
        inputs = bind(X, y, sample_weight, offset, outputs, layouts)
        srm = method.strategy.as_srm(inputs.n)
        basis, partitions = choose_basis(method, srm, inputs), X if isinstance(X, Partitioned) else None
        return cls(method, srm, inputs, basis, link, family, classes, outputs, schema, partitions)

    @property
    def data(self) -> Data:
        """The rows, with the model's features as their columns."""
        if isinstance(self.method._scores, Constant):
            return without_columns(self.inputs)
        return self.inputs if self.basis is None else self.inputs.mapped(self.basis.feature_map(self.inputs.columns))

    @property
    def kernel(self) -> Kernel:
        return self.family._base_kernel() if self.family else self.method.strategy.loss._kernel()

    def constraints(self, features: int) -> Constraints:
        model = self.method._scores if isinstance(self.method._scores, Linear) else Linear()
        assert isinstance(self.srm.lam, float)
        lam = self.srm.lam / (self.family._terms()[0] if self.family and self.family._is_complete else 1)
        schema = self.schema or Schema(())
        l1, l2, groups = as_penalty(schema.fitted(self.srm.penalty))._parts(features)
        lower, upper = (
            spread(side, schema.per_feature(bound), features)
            for side, bound in zip(("lower", "upper"), model._bounds, strict=True)
        )
        if schema.numbers_first:
            l1, l2, lower, upper = map(schema.to_engine, (l1, l2, lower, upper))
            places = np.argsort(schema.order)
            groups = tuple(tuple(places[list(group)].tolist()) for group in groups)
        return Constraints(lam * l1, lam * l2, lower, upper, groups, lam, self.srm.standardize, bool(model.intercept))

    def hypothesis(self, params: Floats, shift: Floats | None = None) -> Parametric:
        inputs = 0 if isinstance(self.method._scores, Constant) else self.inputs.columns
        shift = shift if shift is not None and shift.size else None
        meaning = self.link, self.family, self.classes, self.schema
        return Parametric(self.method.model, params.reshape(-1, self.outputs), inputs, self.basis, shift, *meaning)

    def _start(self, start: Any, features: int) -> Floats:
        f = start._parametric() if isinstance(start, Fit) else start
        if not isinstance(f, Parametric):
            raise TypeError(f"start must be model.at(coef) or a Fit, not {start!r}")
        params = f._in_user_units()
        if f.schema and self.schema and f.schema.feature_names != self.schema.feature_names:
            params = self.schema.adopt(params, f.schema, f.basis is None)
        if getattr(getattr(f.model, "model", f.model), "basis", None) not in (
            None,
            getattr(self.method._scores, "basis", None),
        ):
            raise ValueError(
                f"start belongs to {f.model!r}, whose coefficients mean something else in {self.method.model!r}"
            )
        if params.shape != (features + 1, self.outputs):
            found, needed = (len(params) - 1, params.shape[1]), (features, self.outputs)
            raise ValueError(
                f"start has {found[0]} × {found[1]} coefficients, but the model has {needed[0]} × {needed[1]}"
            )
        if not getattr(self.method._scores, "intercept", True) and params[-1].any():
            raise ValueError("start has an intercept, but the model has none")
        if self.basis is None or self.basis.to_user is None:
            return params if self.schema is None else self.schema.to_engine(params)
        coef = np.linalg.solve(self.basis.to_user[1:], params[:-1])
        return np.vstack([coef, params[-1] - self.basis.to_user[0] @ coef])

    def run(self, start: Any, progress: bool | None) -> tuple[Solution, bool]:
        """The engine's answer, and whether the callback ended it."""
        algorithm, data, halted = self.method.algorithm, self.data, False
        factor, constant = self.family._terms() if self.family and self.family._is_complete else (1, 0)

        def observe(iteration: int, objective: float, passes: float, seconds: float, params: Floats) -> bool:
            nonlocal halted, constant
            assert algorithm.callback is not None
            f = self.hypothesis(params)
            if iteration == 1 and self.family and self.family._is_complete and self.link == "log":
                # The Poisson and gamma densities have terms in y.
                full, base = (
                    _fastrisk.risk(kernel, data, params)[0] for kernel in (self.family._kernel(), self.kernel)
                )
                constant = full - factor * base
            answer = algorithm.callback(
                State(iteration, factor * objective + constant, passes, seconds, f.coef, f.intercept)
            )
            halted = isinstance(answer, bool | np.bool_) and bool(answer)
            return halted

        first = pilot(self) if start is None else self._start(start, data.columns)
        arguments = self.constraints(data.columns), algorithm._recipe(), first, algorithm.callback and observe, progress
        try:
            return Solution(**_fastrisk.fit(self.kernel, data, self.outputs, *arguments)), halted
        except ValueError as error:
            numbered = re.match(r"column (\d+)( of X is too .*)", str(error))
            if not (numbered and self.schema and self.basis is None):
                raise
            name = self.schema.feature_names[self.schema.order[int(numbered[1])]]
            raise ValueError(f"column {name!r}{numbered[2]}") from None

    def solve(self, start: Any, progress: bool | None) -> Fit:
        if isinstance(self.family, StudentT) and self.family.scale is None:
            return self._solve_with_scale(self.family, start, progress)
        solution, halted = self.run(start, progress)
        basis = self.basis
        deficient = solution.rank is not None and solution.rank < len(solution.params) // self.outputs - 1
        if isinstance(basis, PolynomialBasis) and deficient and self._has_lost_rank(solution):
            solution = solution._replace(status="stalled", gap=solution.objective, certified=True)
        elif isinstance(basis, PolynomialBasis) and basis.to_user is not None and basis.mixing is None and deficient:
            # Many polynomials fit equally well, and the least of them is least in the user's coefficients.
            return replace(self, basis=basis.isometric()).solve(start, progress)
        fit = self.read(solution)
        if message := complaint(fit, solution, halted):
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return fit

    def _has_lost_rank(self, solution: Solution) -> bool:
        """Whether powers of one column are dependent only by rounding, as when a far value crowds the rest together."""
        if self.inputs.columns != 1 or self.srm.lam or self.partitions or self.inputs.n != self.inputs.rows:
            return False
        x = np.empty(self.inputs.rows)
        _fastrisk.scores(self.inputs, np.array([1.0, 0.0]), None, x)
        return len(np.unique(x)) > (solution.rank or 0) + 1 and solution.objective > solution.rounding

    def _solve_with_scale(self, family: StudentT, start: Any, progress: bool | None) -> Fit:
        """Alternates between the coefficients and the scale, which has no closed form."""
        from scipy.optimize import minimize_scalar

        data, spread_of_y = self.data, math.sqrt(moments(self.inputs)[1, -1]) or 1.0
        log_scale = math.log(spread_of_y)
        for _ in range(200):
            problem = replace(self, family=replace(family, scale=math.exp(log_scale)))
            solution, halted = problem.run(start, progress)
            start = problem.hypothesis(solution.params, solution.shift)

            def risk(log_scale: float, f: Parametric = start) -> float:
                return _fastrisk.risk(replace(family, scale=math.exp(log_scale))._kernel(), data, f.params, f.shift)[0]

            previous = log_scale
            log_scale = minimize_scalar(risk, bounds=(previous - 8, previous + 8), options={"xatol": 1e-8}).x
            if math.exp(log_scale) < 1e-13 * spread_of_y:
                solution = solution._replace(status="collapsed")
            if halted or solution.status != "stationary" or risk(previous) - risk(log_scale) < 1e-13:
                break
        else:
            solution = solution._replace(status="stalled")
        fit = problem.read(solution)
        if message := complaint(fit, solution, halted):
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return fit

    def read(self, solution: Solution) -> Fit:
        """The `Fit`, with the objective as a log loss if there is a family."""
        problem, factor, risk = self, 1.0, solution.risk
        status: Any = {"stalled": "stopped", "collapsed": "no_minimizer"}.get(solution.status, solution.status)
        if self.family and not self.family._is_complete:
            if solution.risk <= 100 * solution.rounding:
                status, risk = "no_minimizer", -math.inf
            else:
                problem = replace(self, family=self.family._estimated(solution.risk))
        f = problem.hypothesis(solution.params, solution.shift)
        if problem.family and problem.family._is_complete:
            factor, constant = problem.family._terms()
            varies = problem.link == "log"  # the Poisson and gamma densities have terms in y
            risk = (
                _fastrisk.risk(problem.family._kernel(), self.data, f.params, f.shift)[0]
                if varies
                else factor * risk + constant
            )
        objectives, passes, seconds = solution.history.reshape(-1, 3).T
        objectives = factor * objectives + (risk - factor * solution.risk)
        return Fit(
            self.method,
            f,
            f.link,
            f.family,
            f.classes,
            self.inputs.n,
            float(objectives[-1]),
            risk,
            status,
            factor * solution.gap,
            solution.certified and status != "no_minimizer",
            {"objective": objectives, "passes": passes, "seconds": seconds},
            solution.rank,
            feature_names=f._feature_names,
        )


def choose_basis(method: "Method", srm: SRM, inputs: Data) -> Basis | None:
    model = method._scores
    if isinstance(model, RandomFeatures):
        if model.n_features > MOST_TERMS or model.n_features * inputs.columns > 2**28:
            raise ValueError(
                f"{model.n_features:,} random features of {inputs.columns} columns are too large for memory"
            )
        return FourierBasis(model.n_features, model.bandwidth, model.seed)
    if not isinstance(model, Polynomial):
        return None
    count, legendre = count_terms(inputs.columns, model.degree), model.basis == "legendre"
    plain = PolynomialBasis.plain(inputs.columns, model.degree, legendre)
    # Only a ridge, or no penalty, survives a change of basis. Given steps refer to the user's coefficients.
    invariant = srm.lam == 0 or (srm.penalty == L2() and not srm.standardize)
    if not invariant or not 1 < model.degree <= count <= MOST_CONVERTED or getattr(method.algorithm, "step", None):
        return plain
    _, _, low, high = moments(inputs)[:, :-1]
    stable = PolynomialBasis.stable(low, high, model.degree, legendre)
    if stable.to_user is None or not np.isfinite(stable.to_user).all() or not np.diag(stable.to_user[1:]).all():
        raise ValueError(f"the coefficients of degree {model.degree} overflow on the range of X: rescale X")
    if srm.lam == 0:
        # Only a default fit may be run again in the other basis, should the rank prove deficient.
        return stable if method.algorithm == Auto() else stable.isometric()
    # Mixing costs a matrix product for each row, which a low degree near the origin does not need.
    return plain if model.degree <= 3 and (abs(stable.centre) < 5 * stable.scale).all() else stable.isometric()
