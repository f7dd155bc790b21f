"""The names and levels of a frame's columns, and the features that they give."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.frames import Frame, as_text
from fastrisk._data.levels import Levels
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import Design
from fastrisk.penalties import GroupLasso, Penalty


def listed(names: Iterable[str]) -> str:
    shown = list(map(repr, names))
    return ", ".join(shown[:8]) + (f" and {len(shown) - 8:,} more" if len(shown) > 8 else "")


@dataclass(frozen=True)
class Column:
    name: str
    levels: tuple[str, ...] | None = None
    """None for numbers."""
    baseline: bool = False
    """Whether the first level has no indicator."""

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.levels) - self.baseline

    @property
    def features(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name}[{v}]" for v in self.levels[self.baseline :]]

    @cached_property
    def _places(self) -> dict[str, int | None]:
        return dict(zip(self.levels or (), [None] * self.baseline + list(range(self.width)), strict=False))

    def bound(self, frame: Frame) -> tuple[str, NDArray[Any], list[int | None] | None, int]:
        """As the engine reads it."""
        values = frame[self.name]
        if self.levels is None:
            if values.labels:
                found = f"text or categories, such as {values.labels[0]!r}"
                raise TypeError(f"column {self.name!r} of X must hold numbers, as it did before, not {found}")
            return self.name, values.array, None, 1
        codes, labels = values.array, values.labels
        if labels is None:
            distinct, codes = np.unique(codes, return_inverse=True)
            labels = list(map(as_text, distinct.tolist()))
        unseen = np.array([label not in self._places for label in labels], bool)
        if unseen.any() and (rows := unseen[codes] if frame.live is None else unseen[codes] & frame.live).any():
            row = int(rows.argmax())
            rule = f"the fit knows only the levels {listed(self.levels)}: map it to one of them, or fit again with it"
            raise BadValueError("X", row, self.name, labels[codes[row]], rule)
        return self.name, codes, [self._places.get(label) for label in labels], self.width


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    numbers_first: bool = False
    """Whether the engine gets the numeric columns first, which lets it centre them and keep them dense."""

    @classmethod
    def settle(cls, columns: Mapping[str, Levels | None], rows: int) -> Self:
        """With an indicator for every level."""
        return cls(tuple(Column(name, found.settled(name, rows) if found else None) for name, found in columns.items()))

    @classmethod
    def of(cls, frame: Frame) -> Self:
        rows = frame.rows if frame.live is None else int(frame.live.sum())
        return cls.settle({name: Levels.of(frame, name) for name in frame.keys}, rows)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature for column in self.columns for feature in column.features)

    @property
    def is_numeric(self) -> bool:
        return all(column.levels is None for column in self.columns)

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """For each column of the engine, its position in `feature_names`."""
        late = np.array([self.numbers_first and column.levels is not None for column in self.columns], bool)
        return np.argsort(late.repeat([column.width for column in self.columns]), kind="stable")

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

    def design(self, X: Any, sample_weight: Any = None) -> Design:
        """A frame as the engine reads it. Columns are found by name, and others are ignored."""
        frame = X if isinstance(X, Frame) else Frame(X, sample_weight, self.columns[0].name if self.columns else "x")
        if missing := [column.name for column in self.columns if column.name not in frame.keys]:
            raise ValueError(
                f"X lacks the column{'s' * (len(missing) > 1)} {listed(missing)} of the fit: columns are matched "
                f"by name, so add or rename {'them' if len(missing) > 1 else 'it'}. X has {listed(frame.keys)}"
            )
        columns = sorted(self.columns, key=lambda column: self.numbers_first and column.levels is not None)
        return Design.frame(frame.rows, [column.bound(frame) for column in columns])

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

    def fitted(self, penalty: Any) -> Any:
        """The penalty with a factor for each feature."""
        factors = getattr(penalty, "factors", None)
        return penalty if factors is None else replace(penalty, factors=self.per_feature(factors))
