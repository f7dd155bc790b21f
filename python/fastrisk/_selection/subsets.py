"""Subsets of the rows of a call, such as the training rows of a fold, and splits that are made of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data.dataset import Classes, Dataset
from fastrisk._data.groups import Groups
from fastrisk._fitting.problem import Problem
from fastrisk._selection.dealing import Hands, Labelled, deal, held_out
from fastrisk._selection.groups import GroupTable
from fastrisk._selection.rows import Part, Population

Mask = NDArray[np.bool_]
Picker = Callable[[tuple[int, ...], bool], "Subset"]
"""Gives the rows of one fold if its second argument is true, and otherwise the rows that are in none of the folds."""


class Subset(ABC):
    """Some rows of positive weight. In memory they are listed, and on partitions they are a filter."""

    @property
    @abstractmethod
    def classes(self) -> Classes:
        """Those of all the rows, by which folds are stratified."""

    @property
    @abstractmethod
    def n(self) -> int:
        """The sample size: the rows, or their copies under `Counts`."""

    @property
    @abstractmethod
    def entries(self) -> int:
        """The rows that a pass must visit."""

    @property
    @abstractmethod
    def weight(self) -> float:
        """The sum of the weights."""

    @property
    @abstractmethod
    def efficiency(self) -> float:
        """Kish's effective sample size under plain weights, as a share of the rows."""

    @property
    @abstractmethod
    def present(self) -> Mask | None:
        """Which of the classes occur."""

    @property
    @abstractmethod
    def table(self) -> GroupTable | None:
        """The groups, if the call has any."""

    @property
    def units(self) -> int:
        """How many things a deal hands out: groups, or else rows or their copies."""
        return self.n if self.table is None else len(self.table.codes)

    @abstractmethod
    def deal(self, folds: float, rng: np.random.Generator) -> Picker:
        """Deals the units among a count of folds, or holds out a fraction of them as fold 0."""

    @abstractmethod
    def masked(self, as_codes: bool = False) -> Dataset:
        """All the rows of the call, with no weight outside this subset. `as_codes` gives labels as their positions."""

    @abstractmethod
    def restrict(self, problem: Problem, outputs: Mask | None = None) -> Problem:
        """The problem with these rows as its inputs. Given `outputs`, softmax targets and offsets have those alone."""

    @abstractmethod
    def listed(self, purpose: str) -> "Listed":
        """The rows in memory, or a refusal that names the purpose."""


@dataclass(frozen=True, eq=False)
class Listed(Subset):
    rows: Dataset
    population: Population
    part: Part

    def of(self, part: Part) -> "Listed":
        """Other rows of the same data set."""
        return Listed(self.rows, self.population, part)

    @property
    def classes(self) -> Classes:
        return self.population.classes

    @property
    def n(self) -> int:
        return self.part.n

    @property
    def entries(self) -> int:
        return len(self.part.rows)

    @cached_property
    def weight(self) -> float:
        return self.population.weight(self.part)

    @cached_property
    def efficiency(self) -> float:
        return self.population.efficiency(self.part)

    @cached_property
    def present(self) -> Mask | None:
        return self.population.present(self.part)

    @cached_property
    def groups(self) -> Groups | None:
        """With the code of each entry."""
        groups = self.population.groups
        return groups and groups._replace(codes=groups.codes[self.part.rows])

    @cached_property
    def table(self) -> GroupTable | None:
        return self.population.groups and GroupTable.of(self.population, self.part)

    def deal(self, folds: float, rng: np.random.Generator) -> Picker:
        if self.table and self.groups:
            hands: Hands = Labelled(self.part, self.table.deal(folds, rng)[self.groups.codes])
        else:
            hands = deal(self.part, self.population.strata(self.part), folds, rng)
        return lambda chosen, is_test: self.of(hands.pick(chosen, is_test))

    def masked(self, as_codes: bool = False) -> Dataset:
        return self.population.masked(self.rows.in_memory(), self.part, as_codes)

    def restrict(self, problem: Problem, outputs: Mask | None = None) -> Problem:
        part, y, kept = self.part, self.part.y, None
        if outputs is not None:
            y = (np.cumsum(outputs, dtype=np.float64) - 1)[self.population.strata(part)]
            kept = np.flatnonzero(outputs).tolist()
        inputs = _fastrisk.subset(problem.inputs, part.rows.view(np.uintp), part.n, part.counts, y, kept, self.weight)
        return replace(problem, inputs=inputs)

    def listed(self, purpose: str) -> "Listed":
        return self


class Splits(ABC):
    """Each fold's training and test rows, made when they are needed."""

    count: int
    scheme: str
    is_partition: bool
    """Whether each row is tested once, and trained on in every other fold."""

    @abstractmethod
    def train(self, fold: int, /) -> Subset: ...

    @abstractmethod
    def test(self, fold: int) -> Subset: ...

    @abstractmethod
    def tested(self) -> int:
        """How many distinct rows, or copies of rows, are tested."""


class Dealt(Splits):
    """`folds` is a count of folds, or the fraction of the rows or groups in a single test fold."""

    def __init__(self, rows: Subset, folds: float, rng: np.random.Generator) -> None:
        self.is_partition, self.n, units = folds > 1, rows.n, rows.units
        self.count = math.floor(folds) if self.is_partition else 1
        self.scheme = f"{self.count}-fold" if self.is_partition else "hold-out"
        name, remedy = "rows", ""
        if rows.table:
            self.scheme, name, remedy = f"{self.scheme} by groups", "groups", ": use fewer folds, or finer groups"
        if self.count > units:
            raise ValueError(f"there are more folds ({self.count}) than {name} ({units}){remedy}")
        if not self.is_partition and not 0 < held_out(folds, units) < units:
            raise ValueError(f"holding out {folds} of {units} {name} leaves the test or the training fold empty")
        self._pick = rows.deal(folds, rng)

    def train(self, *folds: int) -> Subset:
        """The rows that are in none of these folds."""
        return self._pick(folds, False)

    def test(self, fold: int) -> Subset:
        return self._pick((fold,), True)

    def tested(self) -> int:
        return self.n if self.is_partition else self.test(0).n
