"""Deals rows in memory at random among folds, and gives each fold its share of each class."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._selection.rows import Copies, Indices, Part


class Hands(ABC):
    """The rows that each fold was dealt."""

    @abstractmethod
    def train(self, *folds: int) -> Part:
        """The rows that are in none of these folds."""

    @abstractmethod
    def test(self, fold: int) -> Part: ...

    def pick(self, folds: tuple[int, ...], is_test: bool) -> Part:
        return self.test(*folds) if is_test else self.train(*folds)


def deal(
    part: Part, strata: NDArray[Any] | None, folds: float, rng: np.random.Generator, starts: Copies | None = None
) -> Hands:
    """Shuffles the rows, sorts them by stratum, and hands them to the folds in turn.

    `folds` is a count, or the fraction of the rows in a single test fold. If the rows are one partition of a larger
    deal, `starts` has the turn at which each stratum goes on.
    """
    return (_DealtRows if part.counts is None else _DealtCopies)(part, strata, folds, rng, starts)


def held_out(fraction: float, rows: int) -> int:
    """How many of the first rows go to the test fold."""
    return math.floor(fraction * rows + 0.5)


class Labelled(Hands):
    """Each entry goes to one fold, whole."""

    def __init__(self, part: Part, labels: NDArray[Any]) -> None:
        self.part, self.labels = part, labels
        self.is_in_order = part.counts is None and np.array_equal(part.rows, np.arange(part.n))

    def _where(self, kept: NDArray[np.bool_]) -> Part:
        # If the entries are the rows themselves, looking them up would only cost a second copy.
        entries = np.flatnonzero(kept)
        return Part(entries) if self.is_in_order else self.part.take(entries)

    def train(self, *folds: int) -> Part:
        return self._where(np.logical_and.reduce([self.labels != fold for fold in folds]))

    def test(self, fold: int) -> Part:
        return self._where(self.labels == fold)


class _DealtRows(Labelled):
    def __init__(
        self, part: Part, strata: NDArray[Any] | None, folds: float, rng: np.random.Generator, starts: Copies | None
    ) -> None:
        order, turns = rng.permutation(part.n), np.arange(part.n)
        if strata is not None:
            order = order[np.argsort(strata[order], kind="stable")]
        if starts is not None:
            sizes = np.array([part.n]) if strata is None else np.bincount(strata)
            turns += (starts[: len(sizes)] - (np.cumsum(sizes) - sizes)).repeat(sizes)
        labels = np.empty(part.n, np.min_scalar_type(int(folds)))
        if folds > 1:
            labels[order] = turns % int(folds)
        else:
            labels[order] = np.floor(folds * (turns + 1) + 0.5) == np.floor(folds * turns + 0.5)
        super().__init__(part, labels)


class _DealtCopies(Hands):
    """Has the law of `_DealtRows` on the repeated rows, at a cost that does not grow with the counts."""

    def __init__(
        self, part: Part, strata: NDArray[Any] | None, folds: float, rng: np.random.Generator, starts: Copies | None
    ) -> None:
        assert part.counts is not None
        self.part, self.counts, count = part, part.counts, max(int(folds), 1)
        strata = np.zeros(len(part.rows), np.uint8) if strata is None else strata
        members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
        sizes = np.array([self.counts[entries].sum() for entries in members])
        starts = np.cumsum(sizes) - sizes if starts is None else starts[: len(sizes)]
        turns = list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
        left = self.counts.copy()
        # For each fold, the entries of which it holds copies, and how many.
        self.hands: list[tuple[Indices, Copies]] = []
        for fold in range(count):
            hand = np.zeros_like(left)
            for entries, (start, end) in zip(members, turns, strict=True):
                if folds > 1:
                    size = len(range(fold, end, count)) - len(range(fold, start, count))
                else:
                    size = held_out(folds, end) - held_out(folds, start)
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
