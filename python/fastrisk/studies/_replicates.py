"""Fits learners to the samples of many replicates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._bases import PolynomialBasis
from fastrisk._data.adapters import as_dataset
from fastrisk._data.memory import ArrayData
from fastrisk._errors import DivergenceError
from fastrisk._fastrisk import Sampler
from fastrisk._fitting.features import choose_basis
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import solve
from fastrisk._hypotheses import Hypothesis
from fastrisk._links import Link
from fastrisk._method import Method
from fastrisk._models import Additive, Constant, Finite, Polynomial
from fastrisk._pairing import kernel_for
from fastrisk._population import Empirical, Sample
from fastrisk._population.distributions import RESERVED_REPLICATE, Population
from fastrisk._population.scoring import BLOCK, with_features
from fastrisk._risk import empirical_risk
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.algorithms import Algorithm
from fastrisk.families import Laplace
from fastrisk.losses import Log, Loss, Squared
from fastrisk.studies._learners import learn
from fastrisk.studies._result import STATUSES
from fastrisk.studies._shortcut import GaussianTruth
from fastrisk.studies._tallies import Tallies, members

NO_MINIMIZER, DIVERGED = 3, 4
"""Places in `STATUSES`."""
ERROR_SHARE = 1e-3
"""A fit's tolerance is at most this share of 1/n, which is the order of its excess risk."""
POSING_ROWS = 32, 4096
"""The fewest and the most rows of the sample from which the replicates' shared basis is chosen."""
SEARCHED_RISKS = 2**20
"""How many risks of a finite class are held at a time."""
HELD_VALUES = 2**23
"""The most values of a sample that a thread keeps in memory, to spare generating them again."""

Cell = tuple[Any, int]
"""A learner and a sample size."""


class Fitted(NamedTuple):
    """Some fits of one kind."""

    status: NDArray[Any]
    """Places in `STATUSES`."""
    risk: Floats
    """On each one's own sample, under the study's loss."""
    hypothesis: Callable[[int], Hypothesis | None]
    """None for a fit that has no finite risk."""
    linear: Floats | None = None
    """A row of coefficients and an intercept for each, if all are linear in the inputs and share a family."""
    stacked: tuple[Floats, Floats] | None = None
    """A row of `params` and of `shift` for each, if all have one score of the same features, and share a family."""
    results: Sequence[Any] | None = None
    """What each learner returned, if the fits were made one by one."""
    is_opaque: bool = False
    """Whether the hypotheses come from the user's own learner, and may have any number of jumps."""

    def scores(self, places: Sequence[int], X: Any) -> Iterator[Floats]:
        """Those of the fits at these places, which must have hypotheses."""
        params, shifts = self.stacked or (self.linear, None)
        if params is None or type(X) is not np.ndarray or not len(places):
            yield from (cast(Hypothesis, self.hypothesis(i)).decision(X) for i in places)
            return
        data, step = cast(Hypothesis, self.hypothesis(places[0]))._score(ArrayData(X)).data, BLOCK // len(X) + 1
        for first in range(0, len(places), step):
            part = places[first : first + step]
            own = None if shifts is None else shifts[part]
            yield from _fastrisk.scores_of_many(data, params[part], own).reshape(len(part), len(X))


Fitter = Callable[[list[int]], Fitted]
"""From replicates to their fits: by replicate, and then by cell."""


class Outcome(NamedTuple):
    status: str
    risk: float = np.inf
    hypothesis: Hypothesis | None = None
    result: Any = None


class Setting(NamedTuple):
    """What all the fits of a study have in common."""

    loss: Loss
    P: Population
    seed: int
    shares_shuffles: bool = False
    """Whether every replicate takes the algorithm's own seed, as those of an old checkpoint did."""
    keeps_results: bool = False
    """Whether each `Fit` is needed whole."""
    shortcut: GaussianTruth | None = None


class Posed(NamedTuple):
    """A method's problem under a distribution, with one basis for all samples."""

    problem: Problem
    inputs: Sampler
    features: Sampler

    @classmethod
    def of(cls, method: Method, P: Population, n: int) -> Self:
        if isinstance(P, Empirical):
            problem = Problem.pose(method, as_dataset(P.X, P.y))
            inputs = Sampler.picks(problem.inputs, True)
        else:
            rows = min(max(n, POSING_ROWS[0]), POSING_ROWS[1])
            problem, inputs = Problem.pose(method, as_dataset(Sample(P, rows, 0, RESERVED_REPLICATE))), P._sampler()
        if not problem.is_linear:
            return cls(problem, inputs, inputs)
        like = problem.hypothesis(np.zeros(problem.outputs))
        return cls(problem, inputs, with_features(inputs, like, problem.inputs.columns))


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
    return replace(algorithm, seed=shuffle_seed(algorithm.seed, seed, replicate))  # type: ignore[call-arg]


def shuffle_seed(own: int, seed: int, replicate: int) -> int:
    """Replicates are numbered below 2**32, and the engine hashes the sum."""
    return (own + (seed << 32) + replicate) % 2**63


def is_batched(learner: Any, setting: Setting) -> bool:
    """Whether the engine can fit all the replicates in one call."""
    if not isinstance(learner, Method) or learner._beta or learner.algorithm.callback:
        return False
    family = getattr(learner.model, "family", None)
    estimates = family and not family._is_complete and (isinstance(setting.loss, Log) or family._shapes_base)
    needs_fit = setting.keeps_results and setting.shortcut is None
    return not (estimates or needs_fit or isinstance(learner._scores, Finite | Additive))


def _is_held(n: int, P: Population) -> bool:
    return n * ((0 if isinstance(P, Empirical) else P._columns) + 1) <= HELD_VALUES


def grouped(cells: list[Cell], setting: Setting) -> list[list[int]]:
    """The places of the cells, in groups that share their work: those of one method, whatever their n and lam."""
    keys: list[Any] = []
    groups: list[list[int]] = []
    for place, (learner, n) in enumerate(cells):
        key: Any = place
        if is_batched(learner, setting):
            srm = learner.strategy.as_srm(n)
            # Real rows share a basis and a schema, which may depend on n and on whether there is a penalty.
            is_alone = isinstance(learner._scores, Polynomial) or not _is_held(n, setting.P)
            of_rows = None if setting.shortcut else (srm.lam == 0, n if is_alone else None)
            key = learner.model, learner.algorithm, srm.loss, srm.penalty, srm.standardize, of_rows
        if key not in keys:
            keys.append(key)
            groups.append([])
        groups[keys.index(key)].append(place)
    return groups


def fitter(cells: list[Cell], setting: Setting) -> Fitter:
    """For the cells of one group."""
    learner, n = cells[0]
    if is_batched(learner, setting):
        return _Engine(cells, setting)
    if not isinstance(learner, Method):
        return _Foreign(learner, n, setting)
    if isinstance(learner._scores, Finite) and not setting.keeps_results:
        return _Search(learner, n, setting)
    if isinstance(learner._scores, Finite) or learner._beta:
        return _OneByOne(learner, n, setting)
    return _Solved(learner, n, setting)


class _OneByOne:
    """Through Python, for what the engine cannot do alone."""

    def __init__(self, method: Any, n: int, setting: Setting) -> None:
        self.method, self.n, self.setting = method, n, setting

    def alone(self, replicate: int) -> Outcome:
        sample = Sample(self.setting.P, self.n, self.setting.seed, replicate)
        fit = self.method.fit(sample, progress=False)
        return Outcome(fit.status, empirical_risk(self.setting.loss, fit, sample).value, fit, fit)

    def __call__(self, replicates: list[int]) -> Fitted:
        statuses, risks, hypotheses, results = zip(*map(self.alone, replicates), strict=True)
        status = np.array(list(map(STATUSES.tolist().index, statuses)))
        is_opaque = not isinstance(self.method, Method)
        return Fitted(status, np.array(risks), hypotheses.__getitem__, results=results, is_opaque=is_opaque)


class _Foreign(_OneByOne):
    """An estimator or a function of the user's."""

    def alone(self, replicate: int) -> Outcome:
        loss, P, seed, *_ = self.setting
        sample = Sample(P, self.n, seed, replicate)
        try:
            result, f = learn(self.method, sample, loss)
        except DivergenceError:
            return Outcome("diverged")
        # The rows are drawn again, since the learner may have changed its copy.
        return Outcome(getattr(f, "status", "unknown"), empirical_risk(loss, f, *sample.arrays()).value, f, result)


class _Solved(_OneByOne):
    """Each replicate is posed on its own rows."""

    def __init__(self, method: Method, n: int, setting: Setting) -> None:
        super().__init__(tightened(method, n), n, setting)
        self.posed = Posed.of(self.method, setting.P, n)

    def alone(self, replicate: int) -> Outcome:
        (loss, _, seed, shares_shuffles, *_), posed, method = self.setting, self.posed, self.method
        inputs = posed.inputs.sample(self.n, seed, replicate).as_replicate(replicate)
        if not shares_shuffles:
            method = replace(method, algorithm=reseeded(method.algorithm, seed, replicate))
        basis = choose_basis(method, posed.problem.srm, inputs, posed.problem.schema)
        problem = replace(posed.problem, method=method, inputs=inputs, basis=basis)
        try:
            fit = solve(problem, None, False)
        except DivergenceError:
            return Outcome("diverged")
        f = fit._parametric()
        if isinstance(loss, Log) and f.family and not f.family._is_complete:
            return Outcome("no_minimizer", fit.empirical_risk, None, fit)
        risk = _fastrisk.risk(kernel_for(loss, f.link, problem.outputs, f.family), problem.data, f.params, f.shift)[0]
        return Outcome(fit.status, risk, f, fit)


class _Search:
    """A finite class, searched in the engine."""

    def __init__(self, method: Method, n: int, setting: Setting) -> None:
        (loss, P, seed, *_), trained = setting, method.strategy.loss
        self.n, self.hypotheses = n, members(method.model)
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


class _Engine:
    """All the replicates of a group in one call, in parallel. They share one basis."""

    def __init__(self, cells: list[Cell], setting: Setting) -> None:
        self.cells, self.setting = cells, setting
        self.solvers: dict[int, _Solved] = {}
        wanted = [(n, method.strategy.as_srm(n).lam) for method, n in cells]
        distinct = sorted(set(wanted), key=lambda fit: (fit[0], -fit[1]))
        self.order, self.count = [distinct.index(fit) for fit in wanted], len(distinct)
        methods = {n: tightened(cells[0][0], n) for n in dict.fromkeys(n for n, _ in distinct)}
        self.sizes = [(n, own.algorithm.tol, [lam for m, lam in distinct if m == n]) for n, own in methods.items()]
        largest = distinct[-1][0]
        self.posed = Posed.of(methods[largest], setting.P, 1 if setting.shortcut else largest)
        problem, self.data = self.posed.problem, self.posed.problem.data
        self.size = (self.data.columns + 1) * (problem.outputs if problem.is_linear else 1)
        features = self.data.columns if problem.is_linear else problem.inputs.columns
        unit = SRM(problem.srm.loss, problem.srm.penalty, 1.0, problem.srm.standardize)
        self.constraints = replace(problem, srm=unit).constraints(self.data.columns)
        is_generated = not isinstance(setting.P, Empirical) or (problem.basis is not None and problem.is_linear)
        self.origin = setting.shortcut or (
            self.posed.features,
            is_generated and largest * (features + 1) <= HELD_VALUES,
        )
        is_base_loss = not (problem.family and problem.link in (Link.IDENTITY, Link.LOG))
        self.judge = None
        if setting.loss != problem.srm.loss or not is_base_loss:
            self.judge = kernel_for(setting.loss, problem.link, problem.outputs, problem.family)

    def _lacks_levels(self, replicate: int, n: int) -> bool:
        """Whether its sample misses a level of a frame's column, and so needs a rule of its own for that level."""
        inputs = self.posed.inputs.sample(n, self.setting.seed, replicate)
        return replace(self.posed.problem, inputs=inputs).lacks_levels()

    def _alone(self, replicate: int, place: int) -> Outcome:
        if place not in self.solvers:
            self.solvers[place] = _Solved(*self.cells[place], self.setting)
        return self.solvers[place].alone(replicate)

    def _fits(self, replicates: list[int]) -> Floats:
        """A row of the engine's numbers for each replicate and cell."""
        problem, seed, recipe = self.posed.problem, self.setting.seed, self.cells[0][0].algorithm._recipe()
        own, is_shared = recipe.shuffle_seed, self.setting.shares_shuffles
        seeded = [(r, own if own is None or is_shared else shuffle_seed(own, seed, r)) for r in replicates]
        arguments = self.sizes, problem.kernel, self.judge, self.data, problem.outputs, self.constraints, recipe
        found = _fastrisk.replicate_fits(self.origin, seed, seeded, *arguments).reshape(len(replicates), self.count, -1)
        is_in_order = self.order == list(range(self.count))
        return (found if is_in_order else found[:, self.order]).reshape(-1, found.shape[2])

    def __call__(self, replicates: list[int]) -> Fitted:
        problem, basis = self.posed.problem, self.posed.problem.basis
        status, risks, ranks, params, shifts = np.split(self._fits(replicates), [1, 2, 3, 3 + self.size], axis=1)
        status, risks = status[:, 0].astype(int), risks[:, 0]
        if self.setting.shortcut and not isinstance(self.setting.loss, Squared | Log):
            risks[:] = np.nan  # only a squared error depends on the rows through their sums alone
        redone: dict[int, Hypothesis | None] = dict.fromkeys(np.flatnonzero(status == DIVERGED).tolist())
        again = np.zeros(len(status), bool)
        if problem.schema is not None and not problem.schema.is_numeric:
            again[:] = [self._lacks_levels(replicate, n) for replicate in replicates for _, n in self.cells]
        if isinstance(basis, PolynomialBasis) and basis.to_user is not None and problem.srm.lam == 0:
            # The shared basis does not give the least norm on dependent terms, so such a sample is posed on its own.
            again |= ranks[:, 0] < shifts.shape[1]
        for i in np.flatnonzero(again).tolist():
            name, risks[i], redone[i], _ = self._alone(replicates[i // len(self.cells)], i % len(self.cells))
            status[i] = STATUSES.tolist().index(name)

        def hypothesis(i: int) -> Hypothesis | None:
            return redone[i] if i in redone else problem.hypothesis(params[i], shifts[i] if shifts[i].any() else None)

        if problem.outputs > 1 or not problem.is_linear or problem.schema is not None or again.any():
            return Fitted(status, risks, hypothesis)
        linear = None
        if basis is None and not isinstance(problem.method._scores, Constant):
            linear = np.column_stack([params[:, :-1], params[:, -1] - (params[:, :-1] * shifts).sum(axis=1)])
        return Fitted(status, risks, hypothesis, linear, (params, shifts))
