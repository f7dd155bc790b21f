"""Risks of subgroups, and standard errors that take clusters of rows as the independent units."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from fastrisk._data.clusters import clustered, columns_of, label_columns, require_clusters
from fastrisk._data.dataset import Dataset
from fastrisk._fastrisk import CompiledLoss, Data, Pool
from fastrisk._results import Risk, Shape
from fastrisk._values import Floats

Bound = tuple[CompiledLoss, Data, Floats, Floats | None]
"""A loss, some rows, and the parameters and the shift that score them."""
Binder = Callable[[Any], Sequence[Bound]]
"""Binds rows in memory to one hypothesis, or to two whose losses are subtracted."""
Sized = tuple[int, tuple[float, float, tuple[Any, ...]]]
"""A sample size and the engine's tally."""


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Rows whose first grouping is that of the subgroups, if they have any. The others cluster them."""

    rows: Dataset
    has_subgroups: bool

    @classmethod
    def of(cls, rows: Dataset, groups: Any, by: Any) -> Self:
        if by is None:
            return cls(rows if groups is None else clustered(rows, groups), False)
        subgroups = label_columns(by, rows)
        if len(subgroups) != 1:
            raise ValueError(f"by has {len(subgroups):,} columns of labels: combine them into one label for each row")
        by = subgroups[0]
        if groups is None:
            return cls(rows.grouped("by", by), True)
        columns = columns_of(groups, rows)
        if len(columns) > 1:
            raise ValueError("with by=, groups must be one column")
        rows = rows.grouped("by or groups", by, *columns)
        require_clusters(len(rows.groupings[1].labels), columns[0])
        return cls(rows, True)

    def pooled(self, bind: Binder, columns: Sequence[str] | None = None) -> tuple[Pool, int]:
        """The losses of all rows, and the sample size."""
        pool, n = Pool(), 0
        for part, size in self.rows.map(partial(_pooled, bind, self.has_subgroups), columns):
            pool.merge(part)
            n += size
        return pool, n

    def risks(self, bind: Binder, columns: Sequence[str] | None = None) -> Any:
        """A `Risk`, or a dict of them by subgroup. `columns` names those of X that `bind` reads, and None means all."""
        pool, n = self.pooled(bind, columns)
        groupings = self.rows.groupings
        if not self.has_subgroups:
            none = np.empty(0, np.uint32)
            return _risk((n, pool.tally()), [pool.clusters(place, none)[0] for place in range(len(groupings))])
        clusters = []
        if len(groupings) > 1:
            # The clusters are those of the crossing, whose labels count the second grouping within the first.
            clusters = [pool.clusters(0, (groupings[2].labels // len(groupings[1].labels)).astype(np.uint32))]
        labels, found = groupings[0].labels, pool.subgroups()
        keys = list(labels) if labels.dtype.kind in "mM" else labels.tolist()
        return {key: _risk(found[code], [own[code] for own in clusters]) for code, key in enumerate(keys)}


def clustered_tally(pool: Pool) -> tuple[float, float, tuple[Any, ...]]:
    """The pool's tally, by its clusters if it has any."""
    risk = _risk((0, pool.tally()), list(pool.clusters(0, np.empty(0, np.uint32)).values()))
    return risk.value, risk.stderr, risk._shape


def _pooled(bind: Binder, has_subgroups: bool, rows: Dataset) -> tuple[Pool, int]:
    """The pooled losses of rows in one place, and their sample size."""
    given = [(groups.codes, len(groups.labels)) for groups in rows.groupings]
    subgroups, clusters = (given[0], given[2:]) if has_subgroups else (None, given)
    pool, (first, *second) = Pool(), bind(rows)
    pool.add_grouped(first, second[0] if second else None, subgroups, clusters)
    return pool, first[1].n


def _risk(of_rows: Sized, of_clusters: Sequence[Sized]) -> Risk:
    """`of_clusters` has the means of the clusters of no grouping, of one, or of two and of their crossing."""
    n, (value, stderr, shape) = of_rows
    if not of_clusters:
        return Risk._from_tally((value, stderr, shape), n)
    count, (_, stderr, of_means) = min(of_clusters[:2], key=lambda own: own[0])
    if len(of_clusters) == 3:
        first, second, both = (own[1][1] ** 2 for own in of_clusters)
        # Where the difference is not positive, the larger of the one-way variances stands in for it.
        stderr = math.sqrt(first + second - both if first + second > both else max(first, second))
    means, rows = Shape(*of_means), Shape(*shape)
    # If no cluster differs from the others, nothing shows that its rows are worth more than one.
    size = rows.size if stderr > 0 else means.size
    return Risk._from_tally((value, stderr, rows._replace(skewness=means.skewness, size=size, clusters=count)), n)
