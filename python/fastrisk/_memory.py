"""What a fit by SGD or Adam keeps, so that it can go on with more rows."""

from typing import Any, NamedTuple

import numpy as np

from fastrisk._specification import Specification
from fastrisk._strategies import MAP
from fastrisk._values import Floats
from fastrisk.algorithms import SGD, Adam


class Memory(NamedTuple):
    """The state of a run. Its arrays are in the engine's order, and empty where the algorithm has no use for them."""

    updates: int = 0
    epochs: int = 0
    rows: float = 0.0
    """Of all data sets so far. With `weight`, their total weight, it gives the mean weight of a row."""
    weight: float = 0.0
    iterate: Floats = np.empty(0)
    """The last one, where the fit is an average."""
    velocity: Floats = np.empty(0)
    """Or Adam's mean of gradients."""
    squares: Floats = np.empty(0)
    total: Floats = np.empty(0)
    """The sum of the iterates."""


def why_no_memory(method: Specification) -> str | None:
    """Why the fits of a method cannot go on with more rows, if they cannot."""
    algorithm, strategy = method.algorithm, method.strategy
    if not isinstance(algorithm, SGD | Adam) or algorithm.step is None:
        return "only SGD and Adam with a given step carry their state on"
    if getattr(algorithm, "average", 0) not in (0, 1):
        return "the tail of an average moves as a run grows, and the old iterates are gone: use average=True"
    if isinstance(strategy, MAP) or callable(getattr(strategy, "lam", None)) or getattr(strategy, "standardize", False):
        return "its penalty would change with each set of rows: use SRM with a number as lam, and without standardize"
    family: Any = getattr(method.model, "family", None)
    if family and family._is_fitted_in_turn:
        return f"the {list(vars(family))[-1]} of {type(family).__name__} is estimated from all rows at once: give it"
    return None
