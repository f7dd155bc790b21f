"""Fits one method to the samples of many replicates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._bases import PolynomialBasis
from fastrisk._data.adapters import as_dataset
from fastrisk._errors import DivergenceError
from fastrisk._fastrisk import Sampler
from fastrisk._fitting.features import choose_basis
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import solve
from fastrisk._hypotheses import Hypothesis
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Constant, Finite
from fastrisk._pairing import kernel_for
from fastrisk._population import Empirical, Joint, Sample
from fastrisk._population.distributions import RESERVED_REPLICATE
from fastrisk._population.scoring import with_features
from fastrisk._risk import empirical_risk
from fastrisk._values import Floats
from fastrisk.algorithms import Algorithm
from fastrisk.families import Laplace, StudentT
from fastrisk.losses import Log, Loss
from fastrisk.studies._result import STATUSES
from fastrisk.studies._tallies import Tallies, members

NO_MINIMIZER, DIVERGED = 3, 4
"""Places in `STATUSES`."""
ERROR_SHARE = 1e-3
"""A fit's tolerance is at most this share of 1/n, which is the order of its excess risk."""
POSING_ROWS = 32, 4096
"""The fewest and the most rows of the sample from which the replicates' shared basis is chosen."""
SEARCHED_RISKS = 2**20
"""How many risks of a finite class are held at a time."""


class Fitted(NamedTuple):
    """The fits of some replicates."""

    status: NDArray[Any]
    """Places in `STATUSES`."""
    risk: Floats
    """On each one's own sample, under the study's loss."""
    hypothesis: Callable[[int], Hypothesis | None]
    """None for a fit that has no finite risk."""
    linear: Floats | None = None
    """A row of coefficients and an intercept for each, if all are linear in the inputs and share a family."""


def tightened(method: Method, n: int) -> Method:
    """With a tolerance below the statistical error, and a number as lam."""
    algorithm, family = method.algorithm, getattr(method.model, "family", None)
    is_kinked = isinstance(family, Laplace) if family else method.strategy.loss._kernel().shape == "kinked"
    default = 1e-7 if is_kinked else 1e-10
    if (default if algorithm.tol is None else algorithm.tol) > ERROR_SHARE / n:
        algorithm = replace(algorithm, tol=ERROR_SHARE / n)
    return Method(method.model, method.strategy.as_srm(n), algorithm)


def reseeded(algorithm: Algorithm, seed: int, replicate: int) -> Algorithm:
    """The algorithm with shuffles of this replicate's own, in a study of this seed."""
    if not hasattr(algorithm, "seed"):
        return algorithm
    return replace(algorithm, seed=_shuffle_seed(algorithm.seed, seed, replicate))  # type: ignore[call-arg]


def _shuffle_seed(own: int, seed: int, replicate: int) -> int:
    """Replicates are numbered below 2**32, and the engine hashes the sum."""
    return (own + (seed << 32) + replicate) % 2**63


def fitter(
    method: Method, n: int, loss: Loss, P: Joint | Empirical, seed: int, shares_shuffles: bool
) -> Callable[[list[int]], Fitted]:
    """With `shares_shuffles`, every replicate takes the algorithm's own seed, as those of an old checkpoint did."""
    if isinstance(method._scores, Finite):
        return _Search(method, n, loss, P, seed)
    if method._beta:
        return _OneByOne(method, n, loss, P, seed)
    return _Engine(method, n, loss, P, seed, shares_shuffles)


class _OneByOne:
    """Through Python, for what the engine cannot do alone."""

    def __init__(self, method: Method, n: int, loss: Loss, P: Joint | Empirical, seed: int) -> None:
        self.method, self.n, self.loss, self.P, self.seed = method, n, loss, P, seed

    def alone(self, replicate: int) -> tuple[int, float, Hypothesis | None]:
        sample = Sample(self.P, self.n, self.seed, replicate)
        fit = self.method.fit(sample, progress=False)
        return 0, empirical_risk(self.loss, fit, sample).value, fit

    def __call__(self, replicates: list[int]) -> Fitted:
        status, risks, hypotheses = zip(*map(self.alone, replicates), strict=True)
        return Fitted(np.array(status), np.array(risks), hypotheses.__getitem__)


class _Search:
    """A finite class, searched in the engine."""

    def __init__(self, method: Method, n: int, loss: Loss, P: Joint | Empirical, seed: int) -> None:
        self.n, self.hypotheses, trained = n, members(method.model), method.strategy.loss
        self.tallies = [Tallies(each, self.hypotheses, P, seed) for each in (trained, loss)[: 1 + (loss != trained)]]

    def __call__(self, replicates: list[int]) -> Fitted:
        winners, risks = [], []
        for group in np.array_split(
            replicates, min(len(replicates) * len(self.hypotheses) // SEARCHED_RISKS + 1, len(replicates))
        ):
            found = [tallies([(r, 0, self.n) for r in group.tolist()])[..., 0] for tallies in self.tallies]
            winners.extend(best := found[0].argmin(axis=1))
            risks.extend(found[-1][np.arange(len(best)), best])
        return Fitted(np.zeros(len(replicates), int), np.array(risks), lambda i: self.hypotheses[winners[i]])


class _Engine(_OneByOne):
    """All replicates in one call, in parallel. They share one basis."""

    def __init__(
        self, method: Method, n: int, loss: Loss, P: Joint | Empirical, seed: int, shares_shuffles: bool
    ) -> None:
        super().__init__(tightened(method, n), n, loss, P, seed)
        self.shares_shuffles = shares_shuffles
        if isinstance(P, Empirical):
            posed = Problem.pose(self.method, as_dataset(P.X, P.y))
            self.inputs = Sampler.picks(posed.inputs, True)
        else:
            posed = Problem.pose(
                self.method, as_dataset(Sample(P, min(max(n, POSING_ROWS[0]), POSING_ROWS[1]), 0, RESERVED_REPLICATE))
            )
            self.inputs = P._sampler()
        self.problem, features = posed, posed.data.columns
        self.sampler = with_features(self.inputs, posed.hypothesis(np.zeros(posed.outputs)), posed.inputs.columns)
        self.constraints, self.size = posed.constraints(features), (features + 1) * posed.outputs

    def alone(self, replicate: int) -> tuple[int, float, Hypothesis | None]:
        inputs = self.inputs.sample(self.n, self.seed, replicate)
        method = self.method
        if not self.shares_shuffles:
            method = replace(method, algorithm=reseeded(method.algorithm, self.seed, replicate))
        basis = choose_basis(method, self.problem.srm, inputs, self.problem.schema)
        problem = replace(self.problem, method=method, inputs=inputs, basis=basis)
        try:
            fit = solve(problem, None, False)
        except DivergenceError:
            return DIVERGED, np.inf, None
        f = fit._parametric()
        if isinstance(self.loss, Log) and f.family and not f.family._is_complete:
            return NO_MINIMIZER, fit.empirical_risk, None
        data = with_features(self.inputs, f, inputs.columns).sample(self.n, self.seed, replicate)
        risk = _fastrisk.risk(kernel_for(self.loss, f.link, problem.outputs, f.family), data, f.params, f.shift)[0]
        return STATUSES.tolist().index(fit.status), risk, f

    def _lacks_levels(self, replicate: int) -> bool:
        """Whether its sample misses a level of a frame's column, and so needs a rule of its own for that level."""
        schema = self.problem.schema
        if schema is None or schema.is_numeric:
            return False
        return replace(self.problem, inputs=self.inputs.sample(self.n, self.seed, replicate)).lacks_levels()

    def __call__(self, replicates: list[int]) -> Fitted:
        problem, family, basis = self.problem, self.problem.family, self.problem.basis
        estimates = family and not family._is_complete and (isinstance(self.loss, Log) or isinstance(family, StudentT))
        if estimates or self.method.algorithm.callback:
            return super().__call__(replicates)
        generated = isinstance(self.P, Joint) or basis is not None
        recipe = self.method.algorithm._recipe()
        own = recipe.shuffle_seed
        seeded = [
            (r, own if own is None or self.shares_shuffles else _shuffle_seed(own, self.seed, r)) for r in replicates
        ]
        arguments = generated, problem.kernel, problem.outputs, self.constraints, recipe
        found = _fastrisk.replicate_fits(self.sampler, (self.n, self.seed, seeded), *arguments)
        status, risks, ranks, params, shifts = np.split(found.reshape(len(replicates), -1), [1, 2, 3, 3 + self.size], 1)
        status, risks = status[:, 0].astype(int), risks[:, 0]
        if self.loss != self.method.strategy.loss or (family and problem.link in (Link.IDENTITY, Link.LOG)):
            kernel = kernel_for(self.loss, problem.link, problem.outputs, family)
            for i in np.flatnonzero(status != DIVERGED).tolist():
                data = self.sampler.sample(self.n, self.seed, replicates[i])
                risks[i] = _fastrisk.risk(kernel, data, params[i], shifts[i])[0]
        redone: dict[int, Hypothesis | None] = dict.fromkeys(np.flatnonzero(status == DIVERGED).tolist())
        again = np.array([self._lacks_levels(replicate) for replicate in replicates])
        if isinstance(basis, PolynomialBasis) and basis.to_user is not None and problem.srm.lam == 0:
            # The shared basis does not give the least norm on dependent terms, so such a sample is posed on its own.
            again |= ranks[:, 0] < shifts.shape[1]
        for i in np.flatnonzero(again).tolist():
            status[i], risks[i], redone[i] = self.alone(replicates[i])
        linear = None
        is_linear = basis is None and problem.outputs == 1 and not isinstance(self.method._scores, Constant)
        if is_linear and not again.any():
            linear = np.column_stack([params[:, :-1], params[:, -1] - (params[:, :-1] * shifts).sum(axis=1)])
        return Fitted(status, risks, lambda i: redone.get(i, problem.hypothesis(params[i], shifts[i])), linear)
