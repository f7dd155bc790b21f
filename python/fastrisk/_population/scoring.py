"""Attaches hypotheses to the engine's samplers."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fastrisk._bases import Architecture, PolynomialBasis
from fastrisk._fastrisk import Sampler
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._values import Floats

BLOCK = 1 << 22
"""The most values of X that a Monte Carlo integral holds at a time."""
BLOCK_ROWS = 1 << 16
"""The most rows that it holds at a time."""


class Attached(NamedTuple):
    """A sampler, and the parameters that give a hypothesis's scores on its samples."""

    sampler: Sampler
    params: Floats
    shift: Floats | None


def parametric(f: Hypothesis) -> Parametric | None:
    """What computes the scores of f, if it has coefficients."""
    return inner if isinstance(inner := f._scorer, Parametric) else None


def linear(f: Hypothesis, d: int) -> Floats | None:
    """d rows of coefficients and one of intercepts, if f is linear in the inputs."""
    inner = parametric(f)
    if inner is None or not (inner.basis is None or getattr(inner.basis, "degree", 2) <= 1):
        return None
    params = inner._in_user_units()
    return params if len(params) > 1 else np.vstack([np.zeros((d, params.shape[1])), params])


def with_features(sampler: Sampler, f: Parametric, d: int) -> Sampler:
    basis = PolynomialBasis.plain(d, 0, False) if f.inputs == 0 else f.basis
    return sampler if basis is None else sampler.mapped(basis.feature_map(d))


def _scores_by_output(f: Hypothesis, outputs: int, X: Floats) -> Floats:
    scores = f.decision(X)
    if scores.size != outputs * len(X):
        raise ValueError(f"the callable gave {outputs} scores a row at first, and then {scores.size // len(X)}")
    return scores.T.ravel()


def with_scores_of(sampler: Sampler, f: Hypothesis, outputs: int, keeps_inputs: bool) -> Sampler:
    """The samples, with offsets from the user's code."""
    return sampler.scored_by(partial(_scores_by_output, f, outputs), outputs, keeps_inputs)


def attach(sampler: Sampler, f: Hypothesis, d: int, outputs: int) -> Attached:
    if (inner := parametric(f)) and not isinstance(inner.basis, Architecture):
        return Attached(with_features(sampler, inner, d), inner.params, inner.shift)
    return Attached(with_scores_of(sampler, f, outputs, False), np.zeros(outputs), None)


def generate(sampler: Sampler, d: int, rows: int, seed: int, replicate: int, first: int = 0) -> tuple[Floats, Floats]:
    """X and y. Without a family, y means nothing. X is read-only, since many of the user's functions may see it."""
    x, y = np.empty(rows * d), np.zeros(rows)
    sampler.write(seed, replicate, first, x, y)
    X = x.reshape(d, rows).T
    X.flags.writeable = False
    return X, y


class Draws:
    """The rows of a Monte Carlo integral, a block at a time. `draw` takes the first row and a count."""

    def __init__(self, draw: Callable[[int, int], tuple[Floats, Any]], rows: int, d: int) -> None:
        self.draw, self.rows, self.step = draw, rows, min(rows, BLOCK_ROWS, max(BLOCK // d, 2))

    @cached_property
    def first(self) -> tuple[Floats, Any]:
        """The first block, which is kept, since a study uses it for every fit."""
        return self.draw(0, self.step)

    def __iter__(self) -> Iterator[tuple[Floats, Any]]:
        yield self.first
        for first in range(self.step, self.rows, self.step):
            yield self.draw(first, min(self.step, self.rows - first))
