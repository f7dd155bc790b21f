"""Algorithms: how the minimiser is found.

With a number or a schedule as `step`, an algorithm runs its textbook recursion in the user's coordinates. With
`step=None` it chooses its own scaling and steps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from fastrisk._values import Floats, Value, flag, named, real, whole
from fastrisk.schedules import Schedule

__all__ = ["GD", "LBFGS", "SGD", "SVRG", "Adam", "Algorithm", "Auto", "CoordinateDescent", "Newton", "State"]

Step = float | Callable[[int], float] | None


class State(NamedTuple):
    """What a callback sees after each iteration or epoch.

    Attributes:
        iteration: How many iterations or epochs are done.
        objective: The objective at the current iterate.
        passes: The passes over the data so far.
        seconds: The time so far.
        coef: The current coefficients.
        intercept: The current intercept, or one for each class.

    Examples:
        >>> algorithm = fr.algorithms.GD(step=0.375, callback=lambda state: state.coef[0] > 1.2)
        >>> fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3]).coef
        array([1.5])
    """

    iteration: int
    objective: float
    passes: float
    seconds: float
    coef: Floats
    intercept: float | Floats


class Recipe(NamedTuple):
    """An algorithm as the engine reads it."""

    name: str
    tol: float | None
    budget: int | None
    step: float | None
    schedule: Callable[[int, int], Floats] | None
    momentum: float
    average: float
    batch_size: int
    shuffle_seed: int | None
    adam: tuple[float, float, float]
    replaces: bool
    every: int | None


def _share(name: str, value: Any) -> bool | float:
    return flag(name, value) if isinstance(value, bool | np.bool_) else real(name, value, "from 0 to 1")


def _shuffle(name: str, value: Any) -> bool | str:
    if not isinstance(value, str):
        return flag(name, value)
    if value != "replace":
        raise ValueError(f"{name} must be True, False or 'replace', not {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "tol": partial(real, rule="finite and not negative"),
    "average": _share,
    "shuffle": _shuffle,
    "every": partial(whole, least=1),
    "max_iter": partial(whole, least=0),
    "epochs": partial(whole, least=0),
    "batch_size": partial(whole, least=1),
    "seed": partial(whole, least=0),
    "step": lambda name, step: step if callable(step) else real(name, step, "finite and positive"),
    "momentum": partial(real, rule="at least 0 and below 1"),
    "beta1": partial(real, rule="at least 0 and below 1"),
    "beta2": partial(real, rule="at least 0 and below 1"),
    "epsilon": partial(real, rule="finite and positive"),
}


@dataclass(frozen=True, repr=False)
class Algorithm(Value):
    """The base of all algorithms.

    Attributes:
        tol: The gap that counts as converged, relative to the null model's objective. The default is 1e-10, or 1e-7
            for a loss with a kink. With 0, the first-order algorithms use their whole budget.
        callback: Gets a `State` after each iteration or epoch. Returning True stops the fit.

    Examples:
        >>> fr.algorithms.Newton(tol=1e-6)
        Newton(tol=1e-06)
    """

    _: KW_ONLY
    tol: float | None = None
    callback: Callable[[State], object] | None = None

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if name in _CHECKS and not (value is None and name in ("tol", "max_iter", "epochs", "step", "every")):
                self._set(**{name: _CHECKS[name](name, value)})
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {self.callback!r}")

    def _recipe(self) -> Recipe:
        get, step = vars(self).get, vars(self).get("step")
        return Recipe(
            name=next(cls.__name__ for cls in type(self).__mro__ if cls.__module__ == __name__),
            tol=self.tol,
            budget=get("max_iter", get("epochs")),
            step=None if callable(step) else step,
            schedule=partial(_steps, step) if callable(step) else None,
            momentum=get("momentum", 0.0),
            average=float(get("average", 0.0)),
            batch_size=get("batch_size", 1),
            shuffle_seed=get("seed") if get("shuffle") else None,
            adam=(get("beta1", 0.0), get("beta2", 0.0), get("epsilon", 0.0)),
            replaces=get("shuffle") == "replace",
            every=get("every"),
        )


def _steps(schedule: Callable[[Any], Any], first: int, count: int) -> Floats:
    if isinstance(schedule, Schedule):
        steps: Floats = schedule(np.arange(first, first + count))
    else:
        steps = np.fromiter(map(schedule, range(first, first + count)), float, count)
    if not (valid := np.isfinite(steps) & (steps >= 0)).all():
        at = int(np.argmin(valid))
        raise ValueError(
            f"the schedule gave the step {steps[at]} at update {first + at}: it must be finite and not negative"
        )
    return steps


@dataclass(frozen=True, repr=False)
class Auto(Algorithm):
    """The fastest method for the loss, the penalty and the shape of the data.

    Attributes:
        max_iter: The most iterations. The default is 2,000.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each iteration. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.Auto()
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.status, fit.coef.round(3)
        ('converged', array([2.]))
    """

    max_iter: int | None = None


@dataclass(frozen=True, repr=False)
class Newton(Algorithm):
    """Newton's method, with the exact Hessian at every step: proximal under L1, groups and bounds.

    Attributes:
        max_iter: The most iterations. The default is 2,000.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each iteration. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.Newton()
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.status, fit.coef.round(3)
        ('converged', array([2.]))
    """

    max_iter: int | None = None


@dataclass(frozen=True, repr=False)
class CoordinateDescent(Algorithm):
    """Coordinate descent on a quadratic model of the risk, over a working set of features.

    Attributes:
        max_iter: The most iterations. The default is 2,000.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each iteration. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.CoordinateDescent()
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.status, fit.coef.round(3)
        ('converged', array([2.]))
    """

    max_iter: int | None = None


@dataclass(frozen=True, repr=False)
class LBFGS(Algorithm):
    """Limited-memory BFGS on centred, scaled columns: orthant-wise under L1, groups and bounds.

    Attributes:
        max_iter: The most iterations. The default is 10,000.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each iteration. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.LBFGS()
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.status, fit.coef.round(3)
        ('converged', array([2.]))
    """

    max_iter: int | None = None


@dataclass(frozen=True, repr=False)
class GD(Algorithm):
    """Full-batch gradient descent: v ← momentum·v + gradient, w ← prox(w − step·v).

    With `step=None` it is accelerated, with a line search, and chooses its own momentum.

    Attributes:
        step: A number, a schedule, or None.
        momentum: The share of the velocity that each update keeps.
        max_iter: The most iterations. The default is 10,000.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each iteration. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.GD(step=0.375, max_iter=2, tol=0)
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.coef  # each step halves the distance to 2
        array([1.5])
    """

    step: Step = None
    momentum: float = 0.0
    max_iter: int | None = None


@dataclass(frozen=True, repr=False)
class SGD(Algorithm):
    """The recursion of `GD` on mini-batches.

    Attributes:
        batch_size: Rows in a batch. The last of an epoch may be short.
        step: A number, a schedule, or None.
        epochs: Passes over the rows. The default is 10, or more on small data.
        momentum: The share of the velocity that each update keeps.
        average: Whether to return the mean of the iterates. A share, such as 0.5, takes the mean of the last of them.
        shuffle: Whether each epoch takes the rows in a new random order. `"replace"` draws them with replacement.
        seed: The seed of those orders.
        every: Records the history, and calls the callback, after every so many updates in place of every epoch.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each epoch. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.SGD(batch_size=1, step=0.1, epochs=50)
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.coef.round(3)
        array([2.])
    """

    batch_size: int = 64
    step: Step = None
    epochs: int | None = None
    momentum: float = 0.0
    average: bool | float = False
    shuffle: bool | Literal["replace"] = True
    seed: int = 0
    every: int | None = None


@dataclass(frozen=True, repr=False)
class Adam(Algorithm):
    """Kingma and Ba's Adam, with bias correction.

    Attributes:
        batch_size: Rows in a batch. The last of an epoch may be short.
        step: A number, a schedule, or None.
        epochs: Passes over the rows. The default is 10, or more on small data.
        beta1: The decay of the running mean of the gradient.
        beta2: The decay of the running mean of its square.
        epsilon: Added to the root of that mean, by which each step is divided.
        shuffle: Whether each epoch takes the rows in a new random order. `"replace"` draws them with replacement.
        seed: The seed of those orders.
        every: Records the history, and calls the callback, after every so many updates in place of every epoch.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each epoch. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.Adam(step=0.1, epochs=300)
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.coef.round(3)
        array([2.])
    """

    batch_size: int = 64
    step: Step = None
    epochs: int | None = None
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    shuffle: bool | Literal["replace"] = True
    seed: int = 0
    every: int | None = None


@dataclass(frozen=True, repr=False)
class SVRG(Algorithm):
    """SGD whose batches are corrected by the full gradient at the start of each epoch, which costs three passes.

    Attributes:
        batch_size: Rows in a batch. The last of an epoch may be short.
        step: A number, a schedule, or None.
        epochs: The most epochs. The default is 100, or more on small data.
        shuffle: Whether each epoch takes the rows in a new random order. `"replace"` draws them with replacement.
        seed: The seed of those orders.
        every: Records the history, and calls the callback, after every so many updates in place of every epoch.
        tol: The gap that counts as converged: see `Algorithm`.
        callback: Gets a `State` after each epoch. Returning True stops the fit.

    Examples:
        >>> algorithm = fr.algorithms.SVRG(batch_size=1)
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared"), algorithm).fit([-1, 0, 1], [-1, 1, 3])
        >>> fit.status, fit.coef.round(3)
        ('converged', array([2.]))
    """

    batch_size: int = 16
    step: Step = None
    epochs: int | None = None
    shuffle: bool | Literal["replace"] = True
    seed: int = 0
    every: int | None = None


def as_algorithm(algorithm: Algorithm | str) -> Algorithm:
    """An algorithm, given as one or by name."""
    names = {"auto": Auto, "newton": Newton, "coordinate_descent": CoordinateDescent, "lbfgs": LBFGS, "gd": GD}
    return named("algorithm", algorithm, Algorithm, {**names, "sgd": SGD, "adam": Adam, "svrg": SVRG})
