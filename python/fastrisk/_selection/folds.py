"""Turns the `folds` argument into splits: by dealing the rows, or by checking the user's own."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import is_sparse
from fastrisk._data.samples import LazySample
from fastrisk._selection.rows import Indices, Part, Population
from fastrisk._selection.subsets import Dealt, Listed, Splits, Subset
from fastrisk._values import real, whole

MOST_REFITS = 20_000
_KINDS = "folds must be a count, a fraction, 'loo', a list of splits or a splitter"


def is_leave_one_out(folds: Any) -> bool:
    if isinstance(folds, str) and folds != "loo":
        raise ValueError(f"{_KINDS}, not {folds!r}")
    return isinstance(folds, str)


def _each_group(rows: Subset) -> Splits:
    if rows.units > MOST_REFITS:
        raise ValueError(f"leaving out each of {rows.units:,} groups takes too many fits: the limit is {MOST_REFITS:,}")
    splits = Dealt(rows, max(rows.units, 2), np.random.default_rng(0))
    splits.scheme = "leave-one-group-out"
    return splits


def split(folds: Any, rows: Subset, given: tuple[Any, Any], seed: int, is_whole: bool) -> Splits:
    """Splits all the rows of a call, or a subset. Rows of no weight are in no fold.

    Only a splitter reads X and y. `"loo"` is for rows that have groups.
    """
    if isinstance(folds, str):
        return _each_group(rows)
    if isinstance(folds, numbers.Number):
        rng, number = np.random.default_rng(whole("seed", seed, 0)), real("folds", folds, "finite")
        return Dealt(rows, number if 0 < number < 1 else whole("folds", folds, 2), rng)
    if not (hasattr(folds, "split") or np.iterable(folds)):
        raise TypeError(f"{_KINDS}, not {folds!r}")
    listed = rows.listed("a splitter or a list of splits")
    within = None if is_whole else listed.part
    if hasattr(folds, "split"):
        folds = _ask(folds, *given, listed.population, within)
    if not np.iterable(folds):
        raise TypeError(f"{_KINDS}, not {folds!r}")
    return _Given(folds, listed, within)


def _listed(within: Part) -> Indices:
    """The rows that a splitter sees of a part. The trials of one row stay one row."""
    return within.rows if within.y is None else np.unique(within.rows)


def _ask(splitter: Any, X: Any, y: Any, population: Population, within: Part | None) -> Any:
    groups = None if population.groups is None else population.groups.labels[population.groups.codes]
    if groups is None and type(splitter).__module__.startswith("sklearn.") and "Group" in type(splitter).__name__:
        raise ValueError(f"{type(splitter).__name__} needs groups: pass groups=, or folds=splitter.split(X, y, groups)")
    if isinstance(X, LazySample):
        X, y = X.arrays()
    if X is None:
        X = np.empty((population.size, 0))
    if within is not None:
        X, y, groups = (None if one is None else _cut(one, _listed(within)) for one in (X, y, groups))
    return splitter.split(X, y, groups=groups)


def _cut(values: Any, rows: Indices) -> Any:
    """These rows of an array, a sparse matrix, a frame or a column, in the same kind of container."""
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if is_sparse(values):
        return values.tocsr()[rows].asformat(values.format)
    library = type(values).__module__.partition(".")[0]
    if library == "pyarrow":
        return values.take(rows)
    return values[rows] if library == "polars" else np.asarray(values)[rows]


class _Given(Splits):
    """The user's splits. Their positions count within `within`, or within all rows."""

    def __init__(self, pairs: Iterable[Any], listed: Listed, within: Part | None) -> None:
        population = self.population = listed.population
        self.listed, self.within = listed, within
        self.rows = np.arange(population.size) if within is None else _listed(within)
        self.used = np.ones(len(self.rows), bool) if population.weights is None else population.weights[self.rows] > 0
        self.stored: list[tuple[NDArray[Any] | None, NDArray[Any]]] = []
        small, used = np.min_scalar_type(len(self.rows)), np.count_nonzero(self.used)
        tests, all_cover = np.zeros(len(self.rows), np.int32), True
        for fold, pair in enumerate(pairs):
            train, test = self._checked(fold, pair)
            member = np.zeros(len(self.rows), bool)
            member[train] = True
            if member[test].any():
                row = self.rows[test[member[test].argmax()]]
                raise ValueError(f"row {row} is in both the training and the test rows of fold {fold}")
            member[test] = True
            covers = len(train) + len(test) == used == np.count_nonzero(member)
            all_cover &= bool(covers)
            tests[test] += 1
            # Keeping every fold's training rows would take n² values under a leave-one-out splitter.
            is_rest = covers and (np.diff(train) > 0).all()
            self.stored.append((None if is_rest else train.astype(small), test.astype(small)))
        if not self.stored:
            raise ValueError("folds is empty: it has no splits")
        self.count, self.scheme = len(self.stored), f"{len(self.stored)} given splits"
        self.is_partition = all_cover and bool((tests[self.used] == 1).all())
        self.is_tested = tests > 0

    def _checked(self, fold: int, pair: Any) -> tuple[Indices, Indices]:
        """The positions of a fold's training and test rows that have weight."""
        if not (isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2):
            raise ValueError(f"fold {fold} must be a pair of (train, test) indices")
        train = _positions(f"the training rows of fold {fold}", pair[0], len(self.rows))
        test = _positions(f"the test rows of fold {fold}", pair[1], len(self.rows))
        if self.population.weights is not None:
            train, test = train[self.used[train]], test[self.used[test]]
        if not len(train) or not len(test):
            raise ValueError(f"fold {fold} is empty: it has no {'test' if len(train) else 'training'} rows with weight")
        return train, test

    def _part(self, positions: Indices) -> Part:
        if self.within is None:
            return self.population.part(positions)
        if self.within.counts is None or self.within.y is None:
            return self.within.take(positions)
        times = np.bincount(self.rows[positions], minlength=self.population.size)
        return self.within.with_counts(self.within.counts * times[self.within.rows])

    def train(self, fold: int) -> Subset:
        train, test = self.stored[fold]
        if train is not None:
            return self.listed.of(self._part(train.astype(np.intp)))
        rest = self.used.copy()
        rest[test] = False
        return self.listed.of(self._part(np.flatnonzero(rest)))

    def test(self, fold: int) -> Subset:
        return self.listed.of(self._part(self.stored[fold][1].astype(np.intp)))

    def tested(self) -> int:
        return self._part(np.flatnonzero(self.is_tested)).n


def _positions(name: str, given: Any, size: int) -> Indices:
    part = np.asarray(given)
    if part.dtype == bool and part.shape == (size,):
        return np.flatnonzero(part)
    if part.ndim != 1 or (part.size and part.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be whole numbers, or a mask of {size} booleans")
    if part.size and not 0 <= part.min() <= part.max() < size:
        index = part[((part < 0) | (part >= size)).argmax()]
        raise ValueError(f"{name} have the index {index}, which is out of range for {size} rows")
    return part.astype(np.intp, copy=False)
