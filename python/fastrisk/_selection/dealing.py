"""Deals rows at random among folds, and gives each fold its share of each class."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._selection.rows import Copies, Indices, Part


class Splits(ABC):
    """Each fold's training and test rows, made when they are needed."""

    count: int
    scheme: str
    is_partition: bool
    """Whether each row is tested once, and trained on in every other fold."""

    @abstractmethod
    def train(self, fold: int) -> Part: ...

    @abstractmethod
    def test(self, fold: int) -> Part: ...


class Dealt(Splits):
    """`folds` is a count of folds, or the fraction of the rows in a single test fold."""

    def __init__(self, part: Part, folds: float) -> None:
        self.part, self.is_partition = part, folds > 1
        self.count = int(folds) if self.is_partition else 1
        self.scheme = f"{self.count}-fold" if self.is_partition else "hold-out"
        if self.count > part.n:
            raise ValueError(f"there are more folds ({self.count}) than rows ({part.n})")
        if not self.is_partition and not 0 < _held_out(folds, part.n) < part.n:
            raise ValueError(f"holding out {folds} of {part.n} rows leaves the test or the training fold empty")

    @abstractmethod
    def train(self, *folds: int) -> Part:
        """The rows that are in none of these folds."""


def deal(part: Part, strata: NDArray[Any] | None, folds: float, rng: np.random.Generator) -> Dealt:
    """Shuffles the rows, sorts them by stratum, and hands them to the folds in turn."""
    return (_DealtRows if part.counts is None else _DealtCopies)(part, strata, folds, rng)


def _held_out(fraction: float, rows: int) -> int:
    """How many of the first rows go to the test fold."""
    return math.floor(fraction * rows + 0.5)


class _DealtRows(Dealt):
    def __init__(self, part: Part, strata: NDArray[Any] | None, folds: float, rng: np.random.Generator) -> None:
        super().__init__(part, folds)
        order = rng.permutation(part.n)
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
        if self.is_partition:
            turns = np.resize(np.arange(self.count, dtype=np.min_scalar_type(self.count)), part.n)
        else:
            held = np.diff(np.floor(folds * np.arange(part.n + 1) + 0.5)) > 0
            turns = (~held).astype(np.uint8)
        self.labels = np.empty_like(turns)
        self.labels[order] = turns
        self.is_in_order = np.array_equal(part.rows, np.arange(part.n))

    def _where(self, kept: NDArray[np.bool_]) -> Part:
        # If the entries are the rows themselves, looking them up would only cost a second copy.
        entries = np.flatnonzero(kept)
        return Part(entries) if self.is_in_order else self.part.take(entries)

    def train(self, *folds: int) -> Part:
        return self._where(np.logical_and.reduce([self.labels != fold for fold in folds]))

    def test(self, fold: int) -> Part:
        return self._where(self.labels == fold)


class _DealtCopies(Dealt):
    """Has the law of `_DealtRows` on the repeated rows, at a cost that does not grow with the counts."""

    def __init__(self, part: Part, strata: NDArray[Any] | None, folds: float, rng: np.random.Generator) -> None:
        super().__init__(part, folds)
        assert part.counts is not None
        self.counts = part.counts
        strata = np.zeros(len(part.rows), np.uint8) if strata is None else strata
        members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
        ends = np.cumsum([0] + [self.counts[entries].sum() for entries in members]).tolist()
        left = self.counts.copy()
        # For each fold, the entries of which it holds copies, and how many.
        self.hands: list[tuple[Indices, Copies]] = []
        for fold in range(self.count):
            hand = np.zeros_like(left)
            for entries, (start, end) in zip(members, pairwise(ends), strict=True):
                if self.is_partition:
                    size = len(range(fold, end, self.count)) - len(range(fold, start, self.count))
                else:
                    size = _held_out(folds, end) - _held_out(folds, start)
                hand[entries] = hypergeometric(left[entries], size, rng)
            left -= hand
            held = np.flatnonzero(hand)
            self.hands.append((held, hand[held]))

    def train(self, *folds: int) -> Part:
        counts = self.counts.copy()
        for fold in folds:
            held, copies = self.hands[fold]
            counts[held] -= copies
        return self.part.with_counts(counts)

    def test(self, fold: int) -> Part:
        held, copies = self.hands[fold]
        return self.part.take(held).with_counts(copies)


def hypergeometric(counts: Copies, size: int, rng: np.random.Generator) -> Copies:
    """How many copies of each row there are among `size` that are drawn without replacement.

    NumPy's own multivariate hypergeometric sampler stops at 1e9 copies. This one tosses a coin for each copy, which
    gives a uniformly random subset of nearly the right size, and then draws the difference in the same way.
    """
    total = int(counts.sum())
    if size == total:
        return counts
    if size <= len(counts):
        copies = np.sort(rng.choice(total, size, replace=False, shuffle=False))
        return np.bincount(np.cumsum(counts).searchsorted(copies, "right"), minlength=len(counts))
    drawn: Copies = rng.binomial(counts, size / total)
    surplus = int(drawn.sum()) - size
    if surplus > 0:
        return drawn - hypergeometric(drawn, surplus, rng)
    return drawn + hypergeometric(counts - drawn, -surplus, rng)
