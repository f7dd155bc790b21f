"""Rows in memory, or those of one partition, as cross-validation sees them. Nothing here reads X."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import Counts, vector, weights
from fastrisk._data.dataset import Classes
from fastrisk._data.groups import Groups
from fastrisk._data.labels import coded, encode
from fastrisk._data.memory import ArrayData
from fastrisk._links import BERNOULLI_LINKS, Link
from fastrisk._values import Floats

Indices = NDArray[np.intp]
Copies = NDArray[np.int64]

OUTCOMES = np.array([0, 1])
"""The classes of the single trials that proportions with `Counts` stand for."""


@dataclass(frozen=True)
class Part:
    """Some rows of positive weight, such as the training rows of a fold."""

    rows: Indices
    counts: Copies | None = None
    """Under `Counts`, how many copies of each row it holds. Plain weights stay with their rows."""
    y: Floats | None = None
    """Under proportions with `Counts`, the outcome of the trials. A row is then listed once for each outcome."""

    @property
    def n(self) -> int:
        return len(self.rows) if self.counts is None else int(self.counts.sum())

    def take(self, entries: Indices) -> Self:
        counts = None if self.counts is None else self.counts[entries]
        y = None if self.y is None else self.y[entries]
        return type(self)(self.rows[entries], counts, y)

    def with_counts(self, counts: Copies) -> Self:
        """With other counts, less the rows that have none."""
        return type(self)(self.rows, counts, self.y).take(np.flatnonzero(counts))

    def less_one(self, entry: int) -> Self:
        """Without this entry, or under `Counts` without one of its copies."""
        if self.counts is None:
            return type(self)(np.delete(self.rows, entry))
        counts = self.counts.copy()
        counts[entry] -= 1
        return self.with_counts(counts)


@dataclass(frozen=True)
class Population:
    """What a split needs to know of all the rows."""

    size: int
    weights: NDArray[Any] | None = None
    counts: bool = False
    classes: NDArray[Any] | None = None
    codes: NDArray[Any] | None = None
    """Each row's position in `classes`."""
    proportions: NDArray[Any] | None = None
    """In place of `codes`, each row's share of successes among its `Counts` of trials."""
    groups: Groups | None = None
    """The rows that stay together in a fold."""

    @classmethod
    def of(cls, rows: ArrayData, classes: Classes, link: Link | None) -> Self:
        """For a method that has found these classes."""
        y, sample_weight = rows.y, rows.sample_weight
        weight, counts = None if sample_weight is None else weights(sample_weight), isinstance(sample_weight, Counts)
        if classes is None and link not in BERNOULLI_LINKS:
            return cls(len(y), weight, counts)
        if classes is None:
            targets = coded("y", y, sample_weight).numbers
        else:
            targets = vector("y", np.asarray(encode(y, classes, len(classes) == 2, sample_weight)))
        if classes is None or (targets.dtype.kind == "f" and ((targets > 0) & (targets < 1)).any()):
            return cls(len(targets), weight, True, OUTCOMES, None, targets) if counts else cls(len(targets), weight)
        codes = (targets > 0 if len(classes) == 2 else targets).astype(np.min_scalar_type(len(classes)))
        return cls(len(codes), weight, counts, classes, codes)

    @cached_property
    def whole(self) -> Part:
        return self.part(np.arange(self.size))

    def part(self, rows: Indices) -> Part:
        """Those of the rows that have weight, with all their copies."""
        if self.weights is None:
            return Part(rows)
        rows = rows[self.weights[rows] > 0]
        if not self.counts:
            return Part(rows)
        counts = self.weights[rows].astype(np.int64)
        return Part(rows, counts) if self.proportions is None else _single_trials(rows, counts, self.proportions[rows])

    def weight(self, part: Part) -> float:
        if self.weights is None or self.counts:
            return part.n
        return float(self.weights[part.rows].sum(dtype=float))

    def efficiency(self, part: Part) -> float:
        """Kish's effective sample size under plain weights, as a share of the rows."""
        if self.weights is None or self.counts or not part.n:
            return 1.0
        relative = self.weights[part.rows] / np.float64(self.weights[part.rows].max())
        return float(relative.mean() ** 2 / np.mean(relative**2))

    def strata(self, part: Part) -> NDArray[Any] | None:
        """The code of each entry's class, if there are classes."""
        if part.y is not None:
            return (part.y > 0.5).astype(np.uint8)
        return None if self.codes is None else self.codes[part.rows]

    def present(self, part: Part) -> NDArray[np.bool_] | None:
        """Which of the classes occur in the part."""
        if self.classes is None:
            return None
        if part.y is not None:
            return np.array([(part.y < 1).any(), (part.y > 0).any()])
        assert self.codes is not None
        return np.bincount(self.codes[part.rows], minlength=len(self.classes)) > 0

    def masked(self, rows: ArrayData, part: Part, as_codes: bool) -> ArrayData:
        """All the rows, with the targets and the weights that make them stand for this part."""
        y = self.codes if as_codes and self.codes is not None else rows.y
        times = np.bincount(part.rows, part.counts, self.size)
        if part.counts is None:
            return replace(rows, y=y, sample_weight=times if self.weights is None else times * self.weights)
        if part.y is not None:
            y = np.bincount(part.rows, part.counts * part.y, self.size) / np.maximum(times, 1)
        return replace(rows, y=y, sample_weight=Counts(times))


def _single_trials(rows: Indices, trials: Copies, proportions: NDArray[Any]) -> Part:
    """Each row's failures and successes. Where they are not whole, one trial keeps the fraction that is left."""
    successes = trials * proportions.astype(float)
    nearest = np.round(successes)
    rounding = 2 * np.finfo(proportions.dtype).eps * successes  # of the user's division and of this product
    successes = np.where(abs(successes - nearest) <= rounding, nearest, successes)
    ones = successes.astype(np.int64)
    fractions = successes - ones
    mixed = fractions > 0
    counts = np.column_stack([trials - ones - mixed, mixed, ones])
    outcomes = np.column_stack([np.zeros(len(rows)), fractions, np.ones(len(rows))])
    return Part(rows.repeat(3), None, outcomes.ravel()).with_counts(counts.ravel())
