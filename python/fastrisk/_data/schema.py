"""The names and levels of a frame's columns, and the features that they give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.frames import FrameReader
from fastrisk._data.levels import Levels, found_in
from fastrisk._data.refusals import each_column
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import Design
from fastrisk._names import ByName, FeatureNames, listed
from fastrisk.penalties import GroupLasso, Penalty


@dataclass(frozen=True)
class Column:
    name: str
    levels: tuple[str, ...] | None = None
    """None for numbers."""
    baseline: bool = False
    """Whether the first level has no indicator."""
    unused: tuple[str, ...] = ()
    """Levels with no training rows: declared by the column's type, or held only by rows of zero weight."""
    open: bool = False
    """Whether any new level is taken as one with no training rows."""
    shares: tuple[float, ...] | None = None
    """Each level's share of the training weight, if a level with no rows scores as their mean. Else it scores 0."""
    size: int | None = None
    """The length of its vectors, if it holds vectors."""

    @classmethod
    def of(cls, name: str, found: Levels | int | None, rows: int) -> Self:
        """From what its rows hold: levels, vectors of this length, or else numbers."""
        if not isinstance(found, Levels):
            return cls(name, size=found)
        return cls(name, found.settled(name, rows), unused=tuple(sorted(found.named - found.used)))

    @cached_property
    def width(self) -> int:
        return (self.size or 1) if self.levels is None else len(self.levels) - self.baseline

    @property
    def features(self) -> list[str]:
        if self.levels is not None:
            return [f"{self.name}[{level}]" for level in self.levels[self.baseline :]]
        return [self.name] if self.size is None else [f"{self.name}[{entry}]" for entry in range(self.size)]

    @cached_property
    def _places(self) -> dict[str, int | None]:
        """The indicator of each level that has training rows. The baseline has None."""
        places = zip(self.levels or (), [None] * self.baseline + list(range(self.width)), strict=False)
        return {level: place for level, place in places if level not in self._unused}

    @cached_property
    def _unused(self) -> frozenset[str]:
        return frozenset(self.unused)

    def _accepts(self, label: str) -> bool:
        """Whether a level with no training rows may go without an indicator. With shares, that would be wrong."""
        return self.shares is None and (self.open or label in self._unused)

    def untrained_rows(self, frame: FrameReader) -> NDArray[np.bool_]:
        """Which rows have a level with no training rows."""
        codes, labels = frame.coded(self.name)
        return np.take(np.array([label not in self._places for label in labels], bool), codes)

    def bound(self, frame: FrameReader) -> tuple[str, Any, list[int | None] | None, int]:
        """As the engine reads it."""
        if self.levels is None:
            return self.name, frame.numbers(self.name, self.size), None, self.width
        codes, labels = frame.coded(self.name)
        unseen = np.array([label not in self._places and not self._accepts(label) for label in labels], bool)
        if unseen.any() and (rows := unseen[codes] if frame.live is None else unseen[codes] & frame.live).any():
            row = int(rows.argmax())
            rule = (
                f"the fit knows only the levels {listed(self.levels)}. To score a new level as the column's average, "
                "declare it in the categorical type of the fitted column or, for a Linear or Additive model, set "
                "unseen='average'"
            )
            raise BadValueError("X", row, self.name, labels[codes[row]], rule)
        return self.name, codes, [self._places.get(label) for label in labels], self.width


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    numbers_first: bool = False
    """Whether the engine gets the numeric columns first, which lets it centre them and keep them dense."""

    @classmethod
    def settle(cls, columns: Mapping[str, Levels | int | None], rows: int) -> Self:
        """With an indicator for every level."""
        return cls(tuple(each_column(columns, lambda name: Column.of(name, columns[name], rows)).values()))

    @classmethod
    def of(cls, frame: FrameReader, names: Sequence[str] | None = None) -> Self:
        """Of these columns, or of all."""
        rows = frame.rows if frame.live is None else int(frame.live.sum())
        columns = frame.each(
            frame.inputs if names is None else names, lambda name: Column.of(name, found_in(frame, name), rows)
        )
        return cls(tuple(columns.values()))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature for column in self.columns for feature in column.features)

    @cached_property
    def names(self) -> FeatureNames:
        stops = np.cumsum([column.width for column in self.columns]).tolist()
        spans = [
            (column.name, range(stop - column.width, stop)) for column, stop in zip(self.columns, stops, strict=True)
        ]
        return FeatureNames(self.feature_names, spans)

    @cached_property
    def is_numeric(self) -> bool:
        return all(column.levels is None for column in self.columns)

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """For each column of the engine, its position in `feature_names`."""
        late = np.array([self.numbers_first and column.levels is not None for column in self.columns], bool)
        return np.argsort(late.repeat([column.width for column in self.columns]), kind="stable")

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """For each column, its features among the engine's columns."""
        late = [self.numbers_first and column.levels is not None for column in self.columns]
        spans, start = {}, 0
        for index in sorted(range(len(late)), key=late.__getitem__):
            spans[index] = slice(start, start + self.columns[index].width)
            start = spans[index].stop
        return tuple(spans[index] for index in range(len(late)))

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The start and the stop of each categorical column's span."""
        pairs = zip(self.columns, self.spans, strict=True)
        return tuple((span.start, span.stop) for column, span in pairs if column.levels is not None)

    @cached_property
    def has_shares(self) -> bool:
        return any(column.shares is not None for column in self.columns)

    @cached_property
    def without_shares(self) -> Self:
        """For a caller that adds the mean effects itself: a level with no training rows sets no indicator."""
        return replace(self, columns=tuple(replace(column, shares=None) for column in self.columns))

    def opened(self) -> Self:
        """With every categorical column taking new levels."""
        columns = (
            column if column.levels is None else replace(column, open=True, unused=()) for column in self.columns
        )
        return replace(self, columns=tuple(columns))

    def to_engine(self, values: NDArray[Any]) -> NDArray[Any]:
        """Reorders an entry or a row for each feature. What follows them, such as the intercept, stays last."""
        return np.concatenate([values[self.order], values[len(self.order) :]]) if self.numbers_first else values

    def to_user(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undoes `to_engine`."""
        if not self.numbers_first:
            return values
        return np.concatenate([values[np.argsort(self.order)], values[len(self.order) :]])

    def adopt(self, params: NDArray[Any], other: "Schema", linear: bool) -> NDArray[Any]:
        """The parameters of a start that was fitted to another frame, in the order of these features."""
        theirs, ours = other.feature_names, self.feature_names
        if set(theirs) != set(ours) or not linear:
            raise ValueError(f"start has the features {listed(theirs)}, but X gives {listed(ours)}")
        places = {name: place for place, name in enumerate(theirs)}
        return params[[*(places[name] for name in ours), -1]]

    def frame(self, X: Any, sample_weight: Any = None) -> FrameReader:
        """A series with no name is taken for the first column."""
        return (
            X
            if isinstance(X, FrameReader)
            else FrameReader(X, sample_weight, self.columns[0].name if self.columns else "x")
        )

    def design(self, X: Any, sample_weight: Any = None) -> Design:
        """A frame as the engine reads it. Columns are found by name, and others are ignored."""
        frame = self.frame(X, sample_weight)
        if missing := [column.name for column in self.columns if column.name not in frame.keys]:
            raise ValueError(
                f"X lacks the column{'s' * (len(missing) > 1)} {listed(missing)} of the fit: columns are matched "
                f"by name, so add or rename {'them' if len(missing) > 1 else 'it'}. X has {listed(frame.keys)}"
            )
        columns = self._in_engine_order
        return Design.frame(frame.rows, list(frame.each(columns, lambda name: columns[name].bound(frame)).values()))

    @cached_property
    def _in_engine_order(self) -> dict[str, Column]:
        columns = sorted(self.columns, key=lambda column: self.numbers_first and column.levels is not None)
        return {column.name: column for column in columns}

    def with_baselines(self, spanned: bool, is_free: Callable[[int, int, int, int], bool]) -> Self:
        """Drops the first level of each unpenalised block once the constant is `spanned`.

        `is_free` gets a block's column, its start among all levels, its start among the features, and its levels.
        """
        columns, among_all, start = [], 0, 0
        for index, column in enumerate(self.columns):
            free = bool(column.levels) and is_free(index, among_all, start, column.width)
            columns.append(replace(column, baseline=free and spanned))
            among_all, start, spanned = among_all + column.width, start + columns[-1].width, spanned or free
        return replace(self, columns=tuple(columns))

    def unpenalised(self, penalty: Penalty) -> Callable[[int, int, int, int], bool]:
        """The test of `with_baselines` under a penalty."""
        weights = getattr(penalty, "factors", None)
        if isinstance(weights, ByName):
            return lambda index, *_: weights.get(self.columns[index].name) == 0
        if isinstance(penalty, GroupLasso) and not penalty._is_positional:
            return lambda index, *_: not penalty._may_cover([self.columns[index].name, *self.columns[index].features])
        if isinstance(penalty, GroupLasso):
            members = {member for group in penalty.groups for member in group}
            return lambda _, __, start, levels: members.isdisjoint(range(start, start + max(levels - 1, 1)))
        if not isinstance(weights, tuple):
            return lambda *_: weights == 0
        if len(weights) == len(self.columns):
            return lambda index, *_: weights[index] == 0
        if len(weights) == len(self.feature_names):
            return lambda _, start, __, levels: not any(weights[start : start + levels])
        return lambda _, __, start, levels: not any(weights[start : start + levels - 1])

    def per_feature(self, values: Any) -> Any:
        """Factors or bounds with an entry for each feature, if they had one for each column or for every level."""
        if not isinstance(values, tuple) or not self.numbers_first:
            return values
        if len(values) == len(self.columns):
            return tuple(np.repeat(values, [column.width for column in self.columns]).tolist())
        kept = [keep for column in self.columns for keep in [False] * column.baseline + [True] * column.width]
        return tuple(np.compress(kept, values).tolist()) if len(values) == len(kept) else values
