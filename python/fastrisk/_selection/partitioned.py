"""Partitioned data whose rounds are shared by the jobs of a lockstep, and its subsets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, NoReturn

import numpy as np

from fastrisk import _fastrisk
from fastrisk._data.arrays import weights
from fastrisk._data.dataset import Classes, Dataset
from fastrisk._data.groups import Groups
from fastrisk._data.memory import ArrayData
from fastrisk._data.partitions import Census, Partitioned
from fastrisk._data.stores import Part, Store, each
from fastrisk._fitting.problem import Problem
from fastrisk._links import Link
from fastrisk._selection.filters import Deal, Description, Filter, Partition, Question, Request, Strata, serve_partition
from fastrisk._selection.groups import GroupTable
from fastrisk._selection.lockstep import ask
from fastrisk._selection.subsets import Mask, Picker, Subset

WIDTH = 5, 256
"""The least and the most fits that share a round. Each has a thread."""
REPLY_VALUES = 1 << 23
"""Between those, as many share it as have this many values in their Hessians together."""


def width_for(rows: Dataset, parameters: int) -> int:
    """How many fits to have under way at once. Rows in memory are fitted in turn, each fit on every core."""
    return min(max(REPLY_VALUES // max(parameters, 1) ** 2, WIDTH[0]), WIDTH[1]) if rows.is_partitioned else 1


def _serve(store: Store, requests: list[Request]) -> list[Any]:
    """One round. A question gets the sum over the partitions, and any other request a list of their results.

    It always reads all columns, since a file may be cut into other partitions when fewer are read.
    """
    distinct: list[Request] = []
    known: dict[bytes, list[int]] = {}
    places = []
    for request in requests:
        # The chains of a path begin with the same questions.
        alike = known.setdefault(request.message, []) if isinstance(request, Question) else []
        place = next((place for place in alike if distinct[place] == request), len(distinct))
        if place == len(distinct):
            alike.append(place)
            distinct.append(request)
        places.append(place)
    totals: list[list[Any]] = [[] for _ in distinct]
    for results in each(store, partial(serve_partition, distinct), None, True):
        for request, total, result in zip(distinct, totals, results, strict=True):
            is_summed = total and isinstance(request, Question)
            total.append(_fastrisk.merge_answers(total.pop(), result) if is_summed else result)
    return [totals[place] for place in places]


class _SharedStore(Store):
    """Another store, seen through a filter or whole, and read in the rounds of the lockstep."""

    def __init__(self, store: Store, kept: Filter | None = None) -> None:
        self.store, self.kept = store, kept
        self.header, self.name, self.counts = store.header, store.name, store.counts
        self.has_targets, self.has_offset = store.has_targets, store.has_offset
        self.weighted = store.weighted or kept is not None

    def __repr__(self) -> str:
        return repr(self.store)

    def ask(self, requests: list[Request]) -> list[list[Any]]:
        return ask(partial(_serve, self.store), requests)

    def map(self, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
        return iter(self.ask([methodcaller("run", self.kept, job, targets)])[0])

    def stream(self, columns: Sequence[str] | None, rng: np.random.RandomState | None) -> Iterator[Part]:
        if self.kept is None:
            return self.store.stream(columns, rng)
        # A filter knows the partitions as a round cuts and numbers them, so they keep that order.
        return (Partition(part).filtered(self.kept) for part in self.store.stream(None, None) if part.X.shape[0])

    def rowwise(self, function: Any, columns: Sequence[str] | None) -> Any:
        return self.store.rowwise(function, columns)


@dataclass(frozen=True, eq=False, repr=False)
class Shared(Partitioned):
    store: _SharedStore

    lends_rows = False
    """The fits of a lockstep run at once, and would each hold rows of their own."""

    def ask(self, steps: list[tuple[Any, ...]], message: bytes, outputs: int) -> Iterator[bytes]:
        question = Question(self.store.kept, self.reading, outputs, self.reads_targets, steps, message)
        return iter(self.store.ask([question])[0])


def shared(rows: Dataset) -> Dataset:
    """The same rows, whose reads the jobs of a lockstep will share."""
    if not isinstance(rows, Partitioned):
        return rows
    # Fits have no use for the codes of groups, which take time to find in each partition.
    return Shared(_SharedStore(rows.store), replace(rows.reading, groups=()), rows.census, rows.reads_targets)


def _among(outputs: Mask, rows: ArrayData) -> ArrayData:
    """Encoded rows, with the targets and the offsets of these classes alone."""
    y, offset = rows.y, rows.offset
    if y is not None:
        y = (np.cumsum(outputs) - 1)[np.where(weights(rows.sample_weight) > 0, y, 0).astype(np.intp)].clip(0)
    return replace(rows, y=y, offset=np.asarray(offset)[:, outputs] if np.ndim(offset) == 2 else offset)


class Filtered(Subset):
    """It holds a few numbers for each partition, and any of its groups, and nothing for each row."""

    def __init__(self, rows: Shared, kept: Filter) -> None:
        self.rows, self.kept = rows, kept
        self._partitions: list[Description] | None = None

    @classmethod
    def all_of(cls, rows: Shared, classes: Classes, link: Link | None, groups: Groups | None) -> "Filtered":
        return cls(rows, Filter(Strata(classes, link, rows.store.counts, groups)))

    @property
    def partitions(self) -> list[Description]:
        if self._partitions is None:
            self._partitions = self.rows.store.ask([methodcaller("describe", self.kept)])[0]
        return self._partitions

    @property
    def classes(self) -> Classes:
        return self.kept.strata.classes

    @property
    def n(self) -> int:
        return sum(int(one.sizes.sum()) for one in self.partitions)

    @property
    def entries(self) -> int:
        return sum(one.entries for one in self.partitions)

    @property
    def weight(self) -> float:
        return sum(one.weight for one in self.partitions)

    @property
    def efficiency(self) -> float:
        if self.rows.store.counts or not self.rows.is_weighted:
            return 1.0
        live, total = (one for one in self.partitions if one.entries), self.weight
        return 1 / (self.n * sum((one.weight / total) ** 2 / (one.entries * one.efficiency) for one in live))

    @property
    def present(self) -> Mask | None:
        return None if self.classes is None else np.logical_or.reduce([one.present for one in self.partitions])

    @property
    def table(self) -> GroupTable | None:
        return self.kept.strata.groups and GroupTable.united([one.table for one in self.partitions if one.table])

    def _deal_rows(self, folds: float, rng: np.random.Generator) -> Deal:
        seed, sizes = int(rng.integers(2**63)), np.array([one.sizes for one in self.partitions])
        # The turns go through each stratum, and within it through the partitions.
        starts = np.cumsum(sizes.T).reshape(sizes.T.shape).T - sizes
        partitions = {one.place: (one.fingerprint, own) for one, own in zip(self.partitions, starts, strict=True)}
        return Deal(self.kept, folds, seed, partitions)

    def deal(self, folds: float, rng: np.random.Generator) -> Picker:
        table = self.table
        dealt = Deal(self.kept, folds, 0, {}, table.deal(folds, rng)) if table else self._deal_rows(folds, rng)

        def picked(chosen: tuple[int, ...], is_test: bool) -> Filtered:
            return Filtered(self.rows, Filter(self.kept.strata, dealt, chosen, is_test))

        # One round describes all the training and test sets.
        keys: list[tuple[tuple[int, ...], bool]]
        keys = [((fold,), is_test) for fold in range(max(int(folds), 1)) for is_test in (False, True)]
        known = {key: picked(*key) for key in keys}
        found = self.rows.store.ask([methodcaller("describe", subset.kept) for subset in known.values()])
        for subset, descriptions in zip(known.values(), found, strict=True):
            subset._partitions = descriptions
        return lambda chosen, is_test: known.get((chosen, is_test)) or picked(chosen, is_test)

    def _filter(self, rows: Dataset, kept: Filter) -> Shared:
        assert isinstance(rows, Shared)
        census = Census(sum(one.rows for one in self.partitions), self.entries, self.n, self.weight, None)
        return replace(rows, store=_SharedStore(rows.store.store, kept), census=census)

    def masked(self, as_codes: bool = False) -> Dataset:
        rows = self._filter(self.rows, replace(self.kept, as_codes=as_codes))
        return rows.read_as(total_weight=self.weight)

    def restrict(self, problem: Problem, outputs: Mask | None = None) -> Problem:
        rows = self._filter(problem.dataset, self.kept)
        rows = rows if outputs is None else rows.transformed(partial(_among, outputs))
        return replace(problem, dataset=rows, inputs=rows.bind())

    def listed(self, purpose: str) -> NoReturn:
        raise TypeError(
            f"{purpose} needs the rows in memory, and X is read in partitions: "
            "give folds as a count or a fraction, or load the rows"
        )
