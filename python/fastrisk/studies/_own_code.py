"""How a checkpoint knows the user's code inside a method: a schedule, a callback or a non-linear model."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastrisk._method import Method
from fastrisk._nonlinear import Nonlinear
from fastrisk._population.distributions import Population
from fastrisk._values import Floats
from fastrisk.algorithms import Algorithm
from fastrisk.studies._settings import constants_digest, digest, probed_inputs, valid_steps

EVERY_STEP = 2**20
"""A schedule is known by each of so many first steps, which take under a second to compute."""
SPACED_STEPS = 1000
"""Over a whole run, it is known by this many steps on each of two scales."""
MOST_EPOCHS = 10_000
"""No default budget has more epochs or iterations."""
NUDGE = 1e-4
"""A model is also tried this far from its start, where a coefficient of zero may hide a part of it."""


def most_updates(algorithm: Algorithm, n: int) -> int:
    """A bound on the updates of a fit to n rows."""
    budget = algorithm._recipe().budget
    batches = math.ceil(n / getattr(algorithm, "batch_size", n))
    return min(batches * (MOST_EPOCHS if budget is None else budget), 2**53)


def _own_schedule(method: Method) -> Callable[[int], float] | None:
    """The settings describe a number or a built-in schedule."""
    step = getattr(method.algorithm, "step", None)
    return step if callable(step) and type(step).__module__ != "fastrisk.schedules" else None


def spaced_steps(method: Method, updates: int) -> float:
    """A digest of the user's schedule over a whole run."""
    if (schedule := _own_schedule(method)) is None or not updates:
        return 0.0
    probes = np.concatenate([np.geomspace(1, updates, SPACED_STEPS), np.linspace(1, updates, SPACED_STEPS)])
    return digest(valid_steps(schedule, (np.unique(probes.astype(np.int64)) - 1).tolist()))


def _model_scores(model: Nonlinear, X: Any) -> Floats:
    """At its start and near it. A point outside the function's domain is left out."""
    start, scores = np.array(model.start), [np.zeros(1)]
    nudged = start + NUDGE * np.where(start == 0, 1, start) * (2 + np.sin(np.arange(len(start))))
    for coef in start, np.clip(nudged, model.lower, model.upper):
        with suppress(ValueError), np.errstate(all="ignore"):
            scores.append(model.at(coef).decision(X))
    return np.arcsinh(np.concatenate(scores))


def code_digests(runs: Iterable[tuple[Method, int]], P: Population | None) -> list[float]:
    """Of methods that take at most so many updates. A non-linear model is tried on the inputs of P, if there is one."""
    found: list[float] = []
    schedules: dict[tuple[int, int], list[float]] = {}
    for method, updates in runs:
        if (schedule := _own_schedule(method)) is not None:
            if (key := (id(schedule), updates)) not in schedules:
                first = valid_steps(schedule, range(min(updates, EVERY_STEP)))
                schedules[key] = [digest(np.arctan(first)), spaced_steps(method, updates)]
            found += schedules[key]
        if method.algorithm.callback is not None:
            found.append(constants_digest(method.algorithm.callback))
        if isinstance(model := method._scores, Nonlinear):
            found.append(constants_digest((model.function, model.jacobian)))
            found += [] if P is None else [digest(_model_scores(model, probed_inputs(P)))]
    return found
