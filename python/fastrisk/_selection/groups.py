"""Deals whole groups of rows at random among folds. The deal is the same in memory and on partitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._selection.dealing import held_out
from fastrisk._selection.rows import Indices, Part, Population


class GroupTable(NamedTuple):
    """The groups that some rows belong to."""

    codes: Indices
    sizes: NDArray[Any]
    """The sample size of each."""
    lowest: NDArray[Any]
    highest: NDArray[Any]
    """The codes of each one's first and last class, or zeros."""

    @classmethod
    def of(cls, population: Population, part: Part) -> Self:
        assert population.groups is not None
        strata = population.strata(part)
        strata = np.zeros(len(part.rows), np.uint8) if strata is None else strata
        sizes = np.ones(len(part.rows)) if part.counts is None else part.counts
        return cls.united([cls(population.groups.codes[part.rows].astype(np.intp), sizes, strata, strata)])

    @classmethod
    def united(cls, tables: Sequence["GroupTable"]) -> Self:
        """With one entry for each group."""
        codes, sizes, lowest, highest = map(np.concatenate, zip(*tables, strict=True))
        totals = np.bincount(codes, sizes)
        low, high = np.full(len(totals), lowest.max(initial=0)), np.zeros(len(totals), highest.dtype)
        np.minimum.at(low, codes, lowest)
        np.maximum.at(high, codes, highest)
        present = np.flatnonzero(totals)
        return cls(present, totals[present], low[present], high[present])

    def deal(self, folds: float, rng: np.random.Generator) -> NDArray[Any]:
        """The fold of each group, by its code. A fraction holds out that share of the groups as fold 0.

        It is a randomised block design. The groups are sorted by their classes and then by size, and each block of
        neighbours gives one group to each fold. So the folds are alike in both.
        """
        count = len(self.codes)
        order = np.lexsort([rng.random(count), -self.sizes, self.highest, self.lowest])
        if folds > 1:
            blocks = np.tile(np.arange(int(folds)), (-(-count // int(folds)), 1))
            turns = rng.permuted(blocks, axis=1).ravel()[:count]
        else:
            held, turns = held_out(folds, count), np.ones(count, int)
            borders = np.arange(held + 1) * count // held
            turns[rng.integers(borders[:-1], borders[1:])] = 0
        labels = np.zeros(self.codes[-1] + 1, np.min_scalar_type(int(folds)))
        labels[self.codes[order]] = turns
        return labels
