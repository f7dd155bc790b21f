"""Scores a level with no training rows as the mean over its column's levels, weighted by their training shares.

Such a row sets none of the column's indicators, and its offset makes up the difference. So the engine needs no
other kind of row, and the hypothesis keeps its parameters.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._bases import Basis
from fastrisk._data.arrays import is_frame
from fastrisk._data.binding import row_offsets
from fastrisk._data.frames import Frame
from fastrisk._data.gather import drawn_from, has_names, matched
from fastrisk._data.live_rows import take
from fastrisk._data.partitions import Partitioned, Reading
from fastrisk._data.schema import Schema
from fastrisk._data.stores import Part
from fastrisk._fastrisk import Data, Design
from fastrisk._values import Floats


@dataclass(frozen=True, eq=False)
class LevelAverages:
    """The parts of a hypothesis whose schema has shares."""

    schema: Schema
    basis: Basis | None
    params: Floats
    """With the intercept as the score at zero."""

    def applied(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, Any, Any]:
        """X matched to the schema, y, and the offsets with what the averages add to them."""
        plain = self.schema.without_shares
        if is_frame(population := drawn_from(X)):
            if not self._averaged_rows(Frame(population)):
                return matched(X, plain), y, offset
            X, y = X.arrays()
        if not has_names(X):
            return matched(X, plain), y, offset
        if isinstance(X, Partitioned):
            fields: dict[str, Any] = vars(X.reading) | {"schema": plain, "averages": self}
            return replace(X, reading=_AveragedReading(**fields)), y, offset
        frame = self.schema.frame(X, sample_weight)
        return plain.design(frame), y, self.offsets(X, frame, sample_weight, offset)

    def offsets(self, X: Any, frame: Frame, sample_weight: Any, offset: Any) -> Any:
        """The offsets of a frame's rows, with what the averages add."""
        averaged = self._averaged_rows(frame)
        if not averaged:
            return offset
        added = self._linear(averaged, frame.rows) if self.basis is None else self._nonlinear(averaged, X, frame)
        given = row_offsets(offset, frame.rows, added.shape[1], sample_weight)
        return added if given is None else added + given.reshape(added.shape)

    def _averaged_rows(self, frame: Frame) -> dict[int, NDArray[np.bool_]]:
        """By the position of each column that has any, the rows that take its average."""
        found = {
            index: column.untrained_rows(frame)
            for index, column in enumerate(self.schema.columns)
            if column.shares is not None and column.name in frame.keys
        }
        return {index: rows for index, rows in found.items() if rows.any()}

    def _shares(self, index: int) -> tuple[slice, Floats]:
        """A column's indicators among the engine's columns, and their means in the training rows."""
        column = self.schema.columns[index]
        return self.schema.spans[index], np.array(column.shares)[int(column.baseline) :]

    def _linear(self, averaged: dict[int, NDArray[np.bool_]], rows: int) -> Floats:
        added = np.zeros((rows, self.params.shape[1]))
        for index, chosen in averaged.items():
            span, shares = self._shares(index)
            added[chosen] += shares @ self.params[span]
        return added

    def _nonlinear(self, averaged: dict[int, NDArray[np.bool_]], X: Any, frame: Frame) -> Floats:
        """Rows that average the same columns are scored together."""
        assert self.basis is not None
        plain = self.schema.without_shares
        unaveraged = self._scores(plain.design(frame), [])
        added = np.zeros_like(unaveraged)
        flags = np.column_stack(list(averaged.values()))
        affected = np.flatnonzero(flags.any(axis=1))
        patterns, pattern_of_row = np.unique(flags[affected], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            rows = affected[pattern_of_row.ravel() == number]
            shares = [self._shares(index) for index, chosen in zip(averaged, pattern, strict=True) if chosen]
            # Rows of zero weight may have levels that nothing accepts.
            design = plain.design(take(X, rows), None if frame.live is None else frame.live[rows])
            added[rows] = self._scores(design, shares) - unaveraged[rows]
        return added

    def _scores(self, design: Design, shares: list[tuple[slice, Floats]]) -> Floats:
        assert self.basis is not None
        rows, inputs = design.shape
        features, factors = self.basis.averaged(inputs, shares)
        params = self.params * np.append(factors, 1)[:, None]
        scores = np.empty(rows * params.shape[1])
        _fastrisk.scores(Data(rows, design, None).mapped(features), params, None, scores)
        return scores.reshape(rows, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class _AveragedReading(Reading):
    """Adds the averages to the offsets of each partition."""

    averages: LevelAverages

    def data(self, part: Part, outputs: int) -> Data:
        frame = self.averages.schema.frame(part.X, part.weight)
        offset = self.averages.offsets(part.X, frame, part.weight, part.offset if self.offset is None else self.offset)
        offset = row_offsets(offset, frame.rows, self.averages.params.shape[1], part.weight)
        return Reading.data(replace(self, offset=None), part._replace(offset=offset), outputs)
