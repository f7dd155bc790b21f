"""The job of `trajectory`: runs algorithms on the samples of many replicates, and judges their iterates."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk, designs, families
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._fitting.start import given_start
from fastrisk._hypotheses import Hypothesis
from fastrisk._method import Method
from fastrisk._models import Conditional, Constant, Finite, Linear
from fastrisk._pairing import kernel_for
from fastrisk._population import Empirical, Joint, Sample, expected_risk
from fastrisk._population.distributions import Population, require_memory
from fastrisk._population.pointwise import check_targets
from fastrisk._population.scoring import linear
from fastrisk._runtime import get_threads
from fastrisk._solution import Constraints
from fastrisk._values import Floats
from fastrisk.algorithms import SGD, SVRG, Adam, Algorithm, Auto, Recipe
from fastrisk.losses import Log, Loss, Perceptron, Squared, as_loss
from fastrisk.studies._evaluators import Evaluator, best_fit, evaluator
from fastrisk.studies._measures import Measures
from fastrisk.studies._own_code import code_digests, spaced_steps
from fastrisk.studies._replicates import DIVERGED, HELD_VALUES, Fitted, Posed, shuffle_seed
from fastrisk.studies._runner import CHUNK_VALUES, Job
from fastrisk.studies._settings import digest, fingerprint, payload_size
from fastrisk.studies._shortcut import GaussianTruth, refusal, require_least_squares

OWN_WIDTH = 4
"""An iterate's expected and excess risk, their standard error, and its empirical risk. Measures follow."""
LARGEST = 1e150
"""The square of a larger parameter may overflow, so its run counts as having done so."""
COPIES = 4
"""How many copies of a replicate's iterates may exist at once."""


class Plan(NamedTuple):
    """What the engine's `trajectories` reads."""

    origin: Any
    rows: int
    gradients: tuple[Any, ...] | None
    kernel: CompiledLoss
    judge: CompiledLoss | None
    data: Data
    outputs: int
    constraints: Constraints
    algorithms: list[tuple[Recipe, list[int]]]
    start: Floats | None


class Course(NamedTuple):
    """The rows that the runs take."""

    P: Population
    checkpoints: NDArray[np.int64]
    """They ascend."""
    n: int | None
    """The rows of an epoch, or None for a stream."""
    seed: int
    shortcut: bool


def _on_stream(algorithm: Algorithm) -> Algorithm:
    if not isinstance(algorithm, SGD | Adam):
        raise ValueError(f"{algorithm!r} needs all its rows at once, so it cannot run on a stream: give n, or use SGD")
    return replace(algorithm, shuffle=False)


def _rows_per_update(method: Method, n: int | None) -> int:
    if isinstance(method.algorithm, SGD | Adam | SVRG):
        return min(method.algorithm.batch_size, n or method.algorithm.batch_size)
    assert n is not None
    return 1 if isinstance(method.algorithm, Auto) and isinstance(method.strategy.loss, Perceptron) else n


def _updates(rows: NDArray[np.int64], batch: NDArray[np.int64], n: int | None) -> NDArray[np.int64]:
    """How many batches so many rows complete. An epoch's last may be short."""
    if n is None:
        return rows // batch
    epochs, rest = np.divmod(rows, n)
    batches_in_epoch = (n + batch - 1) // batch
    return np.asarray(epochs * batches_in_epoch + rest // batch, np.int64)


def _drawn_gradients(methods: list[Method], P: Population) -> tuple[Any, ...]:
    """The fields of the engine's `Gradients`."""
    method = methods[0]
    if not (isinstance(P, Joint) and isinstance(P.design, designs.Gaussian)) or P._family._varies_by_row:
        raise refusal("P must be a Joint with a Gaussian design, and noise that depends only on the score")
    if (truth := linear(P.truth, P.design.d)) is None or truth.shape[1] > 1:
        raise refusal("the truth must be linear, with one score a row")
    if not isinstance(method._scores, Linear) or getattr(method.strategy, "standardize", False):
        raise refusal("the model must be Linear, and the penalty must not standardize")
    if any(getattr(method.algorithm, "step", None) is None for method in methods):
        raise refusal("each algorithm needs a given step")
    family, truth = getattr(method.model, "family", None), truth[:, 0]
    is_squared = isinstance(method.strategy.loss, Squared) or isinstance(family, families.Gaussian)
    if is_squared and isinstance(P._family, families.Gaussian):
        return P.design._factor, truth, P._family.sd
    length = float(np.linalg.norm(P.design._whitened(truth[:-1])))
    plane = Joint(designs.Gaussian(2), Conditional(Linear(), P._family).at(np.array([length, 0.0]), truth[-1]))
    return P.design._factor, truth, plane._sampler()


class Iterates(Job):
    """A unit is a replicate. Its row holds the numbers of each algorithm at each checkpoint."""

    steps = 1

    def __init__(
        self,
        methods: list[Method],
        course: Course,
        start: Any,
        judging: tuple[Loss, Population, int | None],
        measures: Measures,
    ) -> None:
        (self.loss, self.test, self.draws), self.course, self.measures = judging, course, measures
        self._refuse(methods[0])
        if course.n is None:
            methods = [Method(method.model, method.strategy, _on_stream(method.algorithm)) for method in methods]
        batches = np.array([_rows_per_update(method, course.n) for method in methods])
        self.methods, self.updates = methods, _updates(course.checkpoints, batches[:, None], course.n)
        self.size = course.n or int(max(course.checkpoints[-1], batches.max()))
        self.payload_size = payload_size(course.P) + (self.test is not course.P) * payload_size(self.test)

        problem = self.posed.problem
        zeros = np.zeros((problem.data.columns + 1, problem.outputs if problem.is_linear else 1))
        self.parameters, cells = zeros.size, self.updates.size
        require_memory(
            "the iterates", COPIES * get_threads() * cells * zeros.size, "use fewer algorithms or checkpoints"
        )
        self.start = None if start is None else given_start(start, problem.hypothesis(zeros))
        if isinstance(course.P, Joint):
            check_targets(
                as_loss(problem.srm.loss),
                problem.family,
                problem.outputs,
                course.P._family,
                course.P._outputs_of(course.P.truth),
            )
        self.least = math.nan
        if isinstance(self.test, Empirical):
            self.least = expected_risk(self.loss, best_fit(methods[0], self.loss, self.test), self.test).value
        if measures:
            self._probe_measures()
        self.width = cells * (OWN_WIDTH + measures.width)

    def _refuse(self, method: Method) -> None:
        family = getattr(method.model, "family", None)
        if isinstance(method._scores, Finite) or method._beta:
            raise ValueError("this method is solved exactly, so it has no iterates: use learning_curve")
        if family and not family._is_complete and (isinstance(self.loss, Log) or family._shapes_base):
            raise ValueError(f"an iterate has no estimate of what {family!r} lacks: give all of its parameters")

    @cached_property
    def posed(self) -> Posed:
        # Given steps refer to the user's own features, so all the algorithms get those.
        model, strategy = self.methods[0].model, self.methods[0].strategy.as_srm(self.size)
        return Posed.of(Method(model, strategy, SGD(step=1.0)), self.course.P, self.size)

    @cached_property
    def plan(self) -> Plan:
        (P, _, n, _, shortcut), problem = self.course, self.posed.problem
        is_generated = not isinstance(P, Empirical) or (problem.basis is not None and problem.is_linear)
        columns = problem.data.columns if problem.is_linear else problem.inputs.columns
        origin: Any = self.posed.features, is_generated and n is not None and n * (columns + 1) <= HELD_VALUES
        gradients, judge = None, kernel_for(self.loss, problem.link, problem.outputs, problem.family) if n else None
        if shortcut and problem.outputs > 1:
            raise refusal("the model must have one score a row")
        if shortcut and n is None:
            gradients = _drawn_gradients(self.methods, P)
        elif shortcut:
            for method in self.methods:
                require_least_squares(method, self.loss)
            # Only a squared error depends on the rows through their sums alone.
            origin, judge = GaussianTruth.of(P), judge if isinstance(self.loss, Squared | Log) else None
        runs = [(method._recipe, own) for method, own in zip(self.methods, self.updates.tolist(), strict=True)]
        constraints = problem.constraints(problem.data.columns)
        return Plan(
            origin,
            self.size,
            gradients,
            problem.kernel,
            judge,
            problem.data,
            problem.outputs,
            constraints,
            runs,
            self.start,
        )

    @cached_property
    def evaluator(self) -> Evaluator:
        return evaluator(self.loss, self.test, self.draws, self.least)

    def start_risk(self) -> float:
        """The expected risk of `start`, or else of zeros."""
        params = np.zeros(self.parameters) if self.start is None else self.start.ravel()
        f = self.posed.problem.hypothesis(params)
        with np.errstate(all="ignore"):
            return float(self.evaluator(Fitted(np.zeros(1), np.zeros(1), lambda _: f))[0][0])

    def _run(self, plan: Plan, replicates: range) -> Floats:
        """A row of parameters and an empirical risk for each replicate, algorithm and checkpoint."""
        seeded = [(replicate, shuffle_seed(0, self.course.seed, replicate)) for replicate in replicates]
        return _fastrisk.trajectories(plan, self.course.seed, seeded).reshape(-1, self.parameters + 1)

    def _sample(self, replicate: int, checkpoint: int) -> Sample | None:
        P, checkpoints, n, seed, shortcut = self.course
        return None if shortcut else Sample(P, n or int(checkpoints[checkpoint]), seed, replicate)

    def _probe_measures(self) -> None:
        """On the first iterate of the first replicate that has not overflowed."""
        found = self._run(
            self.plan._replace(algorithms=[(recipe, own[:1]) for recipe, own in self.plan.algorithms]), range(1)
        )
        for params in found[(abs(found[:, :-1]) < LARGEST).all(axis=1), :-1][:1]:
            self.measures.probe(self.posed.problem.hypothesis(params), self._sample(0, 0))

    def _judged(self, replicates: range) -> Floats:
        problem, checkpoints, found = self.posed.problem, self.updates.shape[1], self._run(self.plan, replicates)
        params, empirical = found[:, :-1], found[:, -1]
        has_overflowed = ~(abs(params) < LARGEST).all(axis=1)
        is_lost = np.logical_or.accumulate(has_overflowed.reshape(-1, checkpoints), axis=1).ravel()

        def hypothesis(i: int) -> Hypothesis | None:
            return None if is_lost[i] else problem.hypothesis(params[i].copy())

        fitted = Fitted(DIVERGED * is_lost, empirical, hypothesis)
        if problem.outputs == 1 and problem.is_linear and problem.schema is None:
            is_plain = problem.basis is None and not isinstance(problem.method._scores, Constant)
            fitted = (
                fitted._replace(linear=params) if is_plain else fitted._replace(stacked=(params, 0 * params[:, :-1]))
            )
        rows = np.empty((len(found), OWN_WIDTH + self.measures.width))
        with np.errstate(all="ignore"):
            rows[:, :3], rows[:, 3] = self.evaluator(fitted), np.where(is_lost, math.inf, empirical)
        for i, row in enumerate(rows if self.measures else ()):
            sample = self._sample(replicates[i // self.updates.size], i % checkpoints)
            row[OWN_WIDTH:] = self.measures.row(hypothesis(i), sample)
        return rows.reshape(len(replicates), -1)

    def compute(self, units: range) -> Floats:
        at_once = max(CHUNK_VALUES // (self.updates.size * self.parameters), get_threads())
        return np.vstack([self._judged(units[first : first + at_once]) for first in range(0, len(units), at_once)])

    def fingerprint(self) -> Any:
        cells = [(method, self.size) for method in self.methods]
        of_test = fingerprint(self.test, self.loss, [], []) if self.test is not self.course.P else []
        of_start = [0.0 if self.start is None else digest(self.start)]
        of_steps = [spaced_steps(method, int(own[-1])) for method, own in zip(self.methods, self.updates, strict=True)]
        of_study = fingerprint(self.course.P, self.loss, [], cells)
        return of_study + of_test + of_start + of_steps + self.measures.fingerprint

    def code_fingerprint(self) -> list[float]:
        return code_digests(zip(self.methods, self.updates[:, -1].tolist(), strict=True), self.course.P)
