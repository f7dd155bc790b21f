"""A class that is missing from a fold's training rows is fitted without, and never predicted."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._fitting.problem import Problem
from fastrisk._hypotheses import Parametric
from fastrisk._links import NEVER, Link
from fastrisk._network import NetworkHypothesis
from fastrisk.losses import Hinge, Loss, Perceptron, SquaredHinge, ZeroOne


def only_class(problem: Problem) -> Parametric | None:
    """If the rows have a single class, there is nothing to fit, and this is the hypothesis that knows only it."""
    if problem.classes is None or len(problem.classes) > 1:
        return None
    return problem.hypothesis(np.zeros(problem.data.columns + 1))


def margin(trained: Loss, validation: Loss) -> float:
    """The size of the score of a fit to a single class. A hinge is least from 1 on, and other losses at infinity."""
    is_hinge = isinstance(trained, Hinge | SquaredHinge | Perceptron)
    return 1.0 if is_hinge and not isinstance(validation, ZeroOne) else NEVER


def widened(f: Parametric, classes: NDArray[Any], size: float) -> Parametric:
    """A hypothesis about some of the classes, as one about all that puts the others behind by a score of `size`."""
    assert f.classes is not None
    present = np.isin(classes, f.classes)
    if f.link != Link.SOFTMAX:
        params = np.zeros_like(f.params)
        params[-1] = size if present[1] else -size
        return replace(f, params=params, classes=classes)
    if isinstance(f, NetworkHypothesis):
        return replace(f._with_classes(present, size), classes=classes)
    params = np.zeros((len(f.params), len(classes)))
    params[:, present] = f.params
    params[-1, ~present] = -size
    return replace(f, params=params, classes=classes)


class InfiniteLossError(ValueError):
    """The test rows of a fold have a class that its fit rules out, under a loss that has no bound."""

    def __init__(self, labels: list[Any], loss: Loss, fold: int | None = None) -> None:
        super().__init__(labels, loss, fold)
        self.labels, self.loss, self.fold = labels, loss, fold

    def __str__(self) -> str:
        fold = "a fold" if self.fold is None else f"fold {self.fold}"
        return (
            f"the training rows of {fold} lack the class {' and '.join(map(repr, self.labels))}, so {self.loss!r} is "
            "infinite on its test rows: use loss='zero_one', stratified splits, or more rows of that class"
        )


@contextmanager
def naming_fold(fold: int) -> Iterator[None]:
    """Makes that error say in which fold it arose."""
    try:
        yield
    except InfiniteLossError as error:
        raise InfiniteLossError(error.labels, error.loss, fold) from None
