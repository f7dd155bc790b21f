"""Splits of the rows into training and test parts."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._values import real, whole

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Population:
    """What a split needs to know of the rows."""

    size: int
    weights: NDArray[Any] | None = None
    counts: bool = False
    classes: NDArray[Any] | None = None
    codes: NDArray[Any] | None = None
    """Each row's position in `classes`."""
    y: NDArray[Any] | None = None
    """The targets as numbers, for a splitter."""

    def used(self, rows: Indices | None = None) -> Indices:
        """Those of the rows, or of all, that have weight."""
        if rows is None:
            return np.arange(self.size) if self.weights is None else np.flatnonzero(self.weights)
        return rows if self.weights is None else rows[self.weights[rows] > 0]

    def n(self, rows: Indices) -> int:
        return int(self.weights[rows].sum(dtype=float)) if self.counts and self.weights is not None else len(rows)

    def require_classes(self, train: Indices, fold: int) -> None:
        if self.classes is not None and self.codes is not None:
            seen = np.bincount(self.codes[train], minlength=len(self.classes))
            if not seen.all():
                label = self.classes.tolist()[seen.argmin()]
                raise ValueError(
                    f"the training rows of fold {fold} lack the class {label!r}: use fewer folds, stratified splits, "
                    "or more rows of that class"
                )


@dataclass(frozen=True)
class Splits:
    """Each fold's (train, test) rows, made when they are needed."""

    count: int
    fold: Callable[[int], tuple[Indices, Indices]]
    is_partition: bool
    """Whether each row is tested once, and trained on in every other fold."""
    scheme: str

    def __iter__(self) -> Iterator[tuple[Indices, Indices]]:
        return map(self.fold, range(self.count))


def is_leave_one_out(folds: Any) -> bool:
    if isinstance(folds, str) and folds != "loo":
        raise ValueError(f"folds must be a count, a fraction, 'loo', a list of splits or a splitter, not {folds!r}")
    return isinstance(folds, str)


def split(folds: Any, population: Population, seed: int, within: Indices | None = None) -> Splits:
    """Splits the rows `within`, or all. Rows of no weight are in no fold."""
    rows = population.used(within)
    if not isinstance(folds, numbers.Number):
        return _given(folds, population, rows, within)
    order = np.random.default_rng(whole("seed", seed, 0)).permutation(len(rows))
    if population.codes is not None:
        # Dealing the classes out in turn gives each fold its share of each.
        order = order[np.argsort(population.codes[rows[order]], kind="stable")]
    if 0 < real("folds", folds, "finite") < 1:
        held = np.diff(np.floor(float(folds) * np.arange(len(rows) + 1) + 0.5)) > 0  # type: ignore[arg-type]
        if not 0 < held.sum() < len(rows):
            raise ValueError(f"holding out {folds} of {len(rows)} rows leaves the test or the training fold empty")
        count, dealt, scheme = 1, (~held).astype(np.uint8), "hold-out"
    else:
        count, scheme = whole("folds", folds, 2), f"{folds:g}-fold"
        if count > len(rows):
            raise ValueError(f"there are more folds ({count}) than rows ({len(rows)})")
        dealt = np.resize(np.arange(count, dtype=np.min_scalar_type(count)), len(rows))
    labels = np.empty_like(dealt)
    labels[order] = dealt
    return _by_label(labels, rows if len(rows) < population.size else None, count, population, scheme)


def _by_label(labels: NDArray[Any], rows: Indices | None, count: int, population: Population, scheme: str) -> Splits:
    def fold(index: int) -> tuple[Indices, Indices]:
        train, test = np.flatnonzero(labels != index), np.flatnonzero(labels == index)
        train, test = (train, test) if rows is None else (rows[train], rows[test])
        population.require_classes(train, index)
        return train, test

    return Splits(count, fold, count > 1, scheme)


def _given(folds: Any, population: Population, rows: Indices, within: Indices | None) -> Splits:
    """The user's splits. Positions count within `within`."""
    size = population.size if within is None else len(within)
    if hasattr(folds, "split"):
        if type(folds).__module__.startswith("sklearn.") and "Group" in type(folds).__name__:
            raise ValueError(f"{type(folds).__name__} needs groups: pass folds=splitter.split(X, y, groups)")
        y = population.y if within is None or population.y is None else population.y[within]
        folds = folds.split(np.empty((size, 0)), y)
    if not np.iterable(folds):
        raise TypeError(f"folds must be a count, a fraction, 'loo', a list of splits or a splitter, not {folds!r}")
    stored, tested, is_partition = [], np.zeros(population.size, np.int32), True
    small = np.min_scalar_type(population.size)
    for index, pair in enumerate(folds):
        if not (isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2):
            raise ValueError(f"fold {index} must be a pair of (train, test) indices")
        parts = [
            _checked(f"the {name} rows of fold {index}", part, size)
            for name, part in zip(("training", "test"), pair, strict=True)
        ]
        train, test = (population.used(part if within is None else within[part]) for part in parts)
        if not len(train) or not len(test):
            raise ValueError(
                f"fold {index} is empty: it has no {'test' if len(train) else 'training'} rows with weight"
            )
        population.require_classes(train, index)
        member = np.zeros(population.size, bool)
        member[train] = True
        if member[test].any():
            raise ValueError(
                f"row {test[member[test].argmax()]} is in both the training and the test rows of fold {index}"
            )
        member[test] = True
        covers = len(train) + len(test) == len(rows) == np.count_nonzero(member)
        is_partition &= covers
        tested[test] += 1
        # Keeping every fold's training rows would take n² values under a leave-one-out splitter.
        is_rest = covers and (np.diff(train) > 0).all() and (np.diff(rows) > 0).all()
        stored.append((None if is_rest else train.astype(small), test.astype(small)))
    if not stored:
        raise ValueError("folds is empty: it has no splits")

    def fold(index: int) -> tuple[Indices, Indices]:
        train, test = stored[index]
        return rows[~np.isin(rows, test)] if train is None else train.astype(np.intp), test.astype(np.intp)

    return Splits(len(stored), fold, bool(is_partition and (tested[rows] == 1).all()), f"{len(stored)} given splits")


def _checked(name: str, given: Any, size: int) -> Indices:
    part = np.asarray(given)
    if part.dtype == bool and part.shape == (size,):
        return np.flatnonzero(part)
    if part.ndim != 1 or (part.size and part.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be whole numbers, or a mask of {size} booleans")
    if part.size and not 0 <= part.min() <= part.max() < size:
        index = part[((part < 0) | (part >= size)).argmax()]
        raise ValueError(f"{name} have the index {index}, which is out of range for {size} rows")
    return part.astype(np.intp, copy=False)
