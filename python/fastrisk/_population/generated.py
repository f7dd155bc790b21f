"""A distribution that is known only by the user's sampler, and its risks by Monte Carlo."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import check_rows, numeric, refuse_first, vector
from fastrisk._data.memory import ArrayData
from fastrisk._fastrisk import Pool, Sampler
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._population.distributions import RESERVED_REPLICATE, Synthetic
from fastrisk._population.scoring import BLOCK, Draws, generate
from fastrisk._results import Risk
from fastrisk._risk import prepare
from fastrisk._values import Floats
from fastrisk.losses import Loss

FIRST_ROWS = 16
"""The rows of the call that finds the number of columns."""
INSPECTED = 128, 64
"""The most rows and columns in which an order is looked for."""
IMPLAUSIBLE = 1e-12
"""Rows are not independent if they show a pattern that has less than this probability."""
LABEL_ROWS = 4096
"""The rows in which the classes are looked for."""
X_NAME, Y_NAME = "the sampler's X", "the sampler's y"


@dataclass(frozen=True)
class Generated(Synthetic):
    """Any distribution, given as a function that draws from it. Its risks are found by Monte Carlo.

    A sample is put together from several calls, so the rows must be independent, and all chance must come from `rng`.

    Attributes:
        sampler: `sampler(rng, n)` returns `(X, y)` for a NumPy `Generator`. Classes are 0 to K − 1, or −1 and 1.
        bayes: The best hypothesis, from which excess risks are measured.

    Examples:
        >>> def sampler(rng, n):
        ...     X = rng.exponential(size=(n, 2))
        ...     return X, X[:, 0] + rng.laplace(size=n)
        >>> P = fr.Generated(sampler, bayes=fr.Linear().at([1.0, 0.0]))
        >>> round(fr.excess_risk("squared", fr.Linear().at([0.0, 0.0]), P).value, 1)
        2.0
    """

    sampler: Callable[[np.random.Generator, int], tuple[Any, Any]]
    bayes: Any = None
    _d: int = field(default=0, init=False, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.sampler):
            raise TypeError(f"sampler must be a function (rng, n) -> (X, y), not {self.sampler!r}")
        object.__setattr__(self, "_d", self._draw(0, RESERVED_REPLICATE, 0, FIRST_ROWS)[0].shape[1])
        self._inspect()
        if self.bayes is not None:
            self._outputs_of(as_hypothesis(self.bayes), "bayes")

    def _inspect(self) -> None:
        """Refuses a sampler whose calls cannot be put together into samples."""
        rows = min(max(BLOCK // self._d, FIRST_ROWS), INSPECTED[0])
        first, again, other = (np.column_stack(self._draw(seed, RESERVED_REPLICATE, 0, rows)) for seed in (0, 0, 1))
        if not np.allclose(first, again, 1e-5, 1e-5 * abs(first.astype(float)).max(axis=0)):
            raise ValueError("the sampler gave other rows for the same rng: all its chance must come from rng")
        for j in [self._d, *range(min(self._d, INSPECTED[1]))]:
            name = Y_NAME if j == self._d else f"column {j} of {X_NAME}"
            if _chance_of_runs(first[:, j]) < IMPLAUSIBLE:
                raise ValueError(
                    f"the sampler's rows must be independent, but {name} follows an order. "
                    "Draw each row's class and inputs at random, or use designs.Fixed for a grid"
                )
            if np.array_equal(first[:, j], other[:, j]) and _chance_of_repeat(first[:, j]) < IMPLAUSIBLE:
                raise ValueError(f"{name} is the same for every rng: all its chance must come from rng")

    @property
    def _columns(self) -> int:
        return self._d

    def _draw(self, seed: int, replicate: int, first: int, rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
        sequence = np.random.SeedSequence(seed, spawn_key=(replicate, first))
        found = self.sampler(np.random.Generator(np.random.PCG64(sequence)), rows)
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise TypeError(f"the sampler must return (X, y), not {type(found).__name__}")
        X, y = numeric(X_NAME, found[0]), vector(Y_NAME, numeric(Y_NAME, found[1]))
        X = X[:, None] if X.ndim == 1 else X
        if len(X) != rows or not X.shape[1] or self._d not in (0, X.shape[1]):
            raise ValueError(f"{X_NAME} has shape {X.shape}, but ({rows}, {self._d or 'd'}) was asked for")
        check_rows(X_NAME, rows, **{Y_NAME: y})
        for name, values in [(X_NAME, X), (Y_NAME, y)]:
            refuse_first(name, ~np.isfinite(values), values, "values must be finite")
        return X, y

    def _chunk(self, seed: int, replicate: int, first: int, rows: int) -> Floats:
        X, y = self._draw(seed, replicate, first, rows)
        columns = np.empty((self._d + 1, rows))
        columns[:-1], columns[-1] = X.T, y
        return columns.ravel()

    def _sampler(self) -> Sampler:
        return Sampler.drawn(self._d, self._chunk)

    def _draws(self, rows: int, seed: int) -> Draws:
        sampler, d = self._sampler(), self._d
        return Draws(lambda first, count: generate(sampler, d, count, seed, RESERVED_REPLICATE, first), rows, d)

    def _typical_inputs(self, rows: int) -> Floats:
        return self._draws(rows, 0).first[0]

    @cached_property
    def _labels(self) -> Floats:
        """The distinct values of y in some rows."""
        return np.unique(self._draws(LABEL_ROWS, 0).first[1])

    def _classes(self, binary: bool) -> NDArray[Any]:
        labels = self._labels
        if binary and labels[0] == -1 and set(labels) <= {-1, 1}:
            return np.array([-1, 1])
        if labels[0] < 0 or labels[-1] > BLOCK or (labels != labels.round()).any():
            raise ValueError(f"a classifier needs the classes 0 to K - 1, but {Y_NAME} has {labels[0]} to {labels[-1]}")
        if binary and labels[-1] > 1:
            raise ValueError(f"{Y_NAME} has the classes 0 to {labels[-1]:.0f}, and this loss takes two: use 'softmax'")
        return np.arange(max(int(labels[-1]), 1) + 1)


def _chance_of_runs(values: Floats) -> float:
    """That of so many runs above and below the median, in a random order (Wald and Wolfowitz)."""
    is_high = values > np.median(values)
    is_high = is_high if is_high.any() else values == values.max()
    high, low, runs = int(is_high.sum()), int((~is_high).sum()), 1 + int(np.diff(is_high).sum())
    if runs == 1:
        return 1.0
    splits = [(runs // 2, runs - runs // 2), (runs - runs // 2, runs // 2)]
    return sum(math.comb(high - 1, a - 1) * math.comb(low - 1, b - 1) for a, b in splits) / math.comb(high + low, high)


def _chance_of_repeat(values: Floats) -> float:
    """That of this very order, among those of the same values."""
    counts = np.unique(values, return_counts=True)[1].tolist()
    return math.prod(map(math.factorial, counts)) / math.factorial(len(values))


def sampled_risks(loss: Loss | str, hypotheses: Sequence[Hypothesis], draws: Draws, less: Any = None) -> list[Risk]:
    """Each one's mean loss. The losses of the hypothesis `less` are taken off row by row, which lowers the error."""

    def bound(f: Hypothesis, rows: ArrayData) -> Any:
        kernel, (data, params, shift, _) = prepare(loss, f, rows)
        return kernel, data, params, shift

    pools = [Pool() for _ in hypotheses]
    for X, y in draws:
        rows = ArrayData(X, y)
        baseline = None if less is None else bound(as_hypothesis(less, loss), rows)
        for pool, f in zip(pools, hypotheses, strict=True):
            if baseline is None:
                pool.add(bound(f, rows))
            else:
                pool.add_difference(bound(f, rows), baseline)
    return [Risk._from_tally(pool.tally(), draws.rows, method="monte_carlo") for pool in pools]
