"""A fold of partitioned data is a filter, which each partition applies to itself. This is what travels to the workers.

A partition deals its own rows as rows in memory are dealt, from a seed and its place. Each class takes its turns up
where the partitions before it left off, so the folds are as balanced as in memory. Groups are dealt once, for all
partitions, since one may lie in several.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data import stores
from fastrisk._data.arrays import Counts, weights
from fastrisk._data.dataset import Classes
from fastrisk._data.groups import Groups
from fastrisk._data.labels import coded
from fastrisk._data.memory import ArrayData
from fastrisk._data.partitions import Reading, compiled_loss
from fastrisk._fastrisk import Data
from fastrisk._links import BERNOULLI_LINKS, Link
from fastrisk._selection.dealing import Hands, Labelled, deal
from fastrisk._selection.groups import GroupTable
from fastrisk._selection.rows import OUTCOMES, Copies, Part, Population


@dataclass(frozen=True, eq=False)
class Strata:
    """How the rows are sorted into classes, and into any groups."""

    found: Classes
    link: Link | None
    counts: bool
    groups: Groups | None = None
    """Those of all partitions."""

    @property
    def classes(self) -> Classes:
        return OUTCOMES if self.found is None and self.link in BERNOULLI_LINKS and self.counts else self.found


@dataclass(frozen=True, eq=False)
class Deal:
    within: "Filter"
    folds: float
    seed: int
    partitions: dict[int, tuple[int, Copies]]
    """By its place, each partition's fingerprint and the turn at which each of its strata starts."""
    labels: NDArray[Any] | None = None
    """If the rows have groups, the fold of each group. The fields above are then not needed."""


@dataclass(frozen=True, eq=False)
class Filter:
    """The rows of one fold of a deal, or those in none of some folds. With no deal, all the rows."""

    strata: Strata
    deal: Deal | None = None
    folds: tuple[int, ...] = ()
    is_test: bool = False
    as_codes: bool = False
    """Whether labels are replaced by their positions among the classes."""


class Description(NamedTuple):
    """What a filter keeps of one partition."""

    place: int
    fingerprint: int
    """A checksum of all its targets, in their order."""
    rows: int
    """All of them, kept or not."""
    entries: int
    weight: float
    efficiency: float
    sizes: Copies
    """The sample size of each stratum."""
    present: NDArray[np.bool_]
    table: GroupTable | None


class Partition:
    """A partition during one round. It keeps what successive requests would each compute again."""

    def __init__(self, part: stores.Part) -> None:
        self.part = part
        self._populations: dict[Strata, tuple[ArrayData, Population, int]] = {}
        self._hands: dict[Deal, Hands] = {}
        # Weights and bound rows are as long as the partition, so only the last are kept.
        self._filtered: tuple[Filter | None, stores.Part] = None, part
        self._bound: tuple[Any, Data] | None = None

    def _population(self, strata: Strata) -> tuple[ArrayData, Population, int]:
        if strata not in self._populations:
            weight = self.part.weight
            rows = ArrayData(None, self.part.y, Counts(weight) if strata.counts else weight)
            population = Population.of(rows, strata.found, strata.link)
            if strata.groups:
                (groups,) = Reading(strata.counts, groups=(strata.groups,)).groups_in(self.part)
                population = replace(population, groups=groups)
            targets = coded("y", rows.y, weight).numbers if population.codes is None else population.codes
            self._populations[strata] = rows, population, zlib.crc32(np.ascontiguousarray(targets).data)
        return self._populations[strata]

    def _kept(self, kept: Filter) -> Part:
        _, population, fingerprint = self._population(kept.strata)
        if (dealt := kept.deal) is None:
            return population.whole
        if dealt not in self._hands and dealt.labels is not None and population.groups:
            within = self._kept(dealt.within)
            self._hands[dealt] = Labelled(within, dealt.labels[population.groups.codes[within.rows]])
        elif dealt not in self._hands:
            expected, starts = dealt.partitions.get(self.part.place, (None, None))
            if fingerprint != expected:
                raise ValueError(
                    "the rows changed, or changed their order, between two reads, so their folds would mix: "
                    "persist the collection, or write it to Parquet"
                )
            within, rng = self._kept(dealt.within), np.random.default_rng([dealt.seed, self.part.place])
            self._hands[dealt] = deal(within, population.strata(within), dealt.folds, rng, starts)
        return self._hands[dealt].pick(kept.folds, kept.is_test)

    def describe(self, kept: Filter) -> Description:
        (_, population, fingerprint), part = self._population(kept.strata), self._kept(kept)
        count = 1 if kept.strata.classes is None else len(kept.strata.classes)
        strata, present = population.strata(part), population.present(part)
        strata = np.zeros(len(part.rows), np.uint8) if strata is None else strata
        return Description(
            self.part.place,
            fingerprint,
            population.size,
            len(part.rows),
            population.weight(part),
            population.efficiency(part),
            np.bincount(strata, part.counts, count).astype(np.int64),
            np.ones(count, bool) if present is None else present,
            population.groups and GroupTable.of(population, part),
        )

    def filtered(self, kept: Filter | None) -> stores.Part:
        """With no weight in the rows that the filter leaves out, so that errors still count all rows."""
        if kept is None:
            return self.part
        if kept is not self._filtered[0]:
            rows, population, _ = self._population(kept.strata)
            masked = population.masked(rows, self._kept(kept), kept.as_codes)
            self._filtered = kept, self.part._replace(y=masked.y, weight=weights(masked.sample_weight))
        return self._filtered[1]

    def run(self, kept: Filter | None, job: Callable[[stores.Part], Any], targets: bool) -> Any:
        part = self.filtered(kept)
        return job(part if targets else part._replace(y=None))

    def answer(self, question: "Question") -> bytes:
        kept, reading, outputs, targets, steps, message = question
        if self._bound is None or self._bound[0] != question[:4]:
            self._bound = question[:4], self.run(kept, lambda part: reading.data(part, outputs), targets)
        return _fastrisk.answer(compiled_loss(steps), self._bound[1], message)


class Question(NamedTuple):
    """A query of the engine to some rows."""

    kept: Filter | None
    reading: Reading
    outputs: int
    targets: bool
    steps: list[tuple[Any, ...]]
    message: bytes


Request = Question | Callable[[Partition], Any]


def serve_partition(requests: list[Request], part: stores.Part) -> list[Any]:
    partition = Partition(part)
    return [partition.answer(one) if isinstance(one, Question) else one(partition) for one in requests]
