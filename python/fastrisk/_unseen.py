"""Scores a level with no training rows as the mean over its column's levels, weighted by their training shares.

Such a row sets none of the column's indicators, and its offset makes up the difference. So the engine needs no
other kind of row, and the hypothesis keeps its parameters.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import Basis
from fastrisk._data.binding import row_offsets
from fastrisk._data.dataset import Dataset
from fastrisk._data.frames import FrameReader
from fastrisk._data.live_rows import take
from fastrisk._data.memory import FrameData
from fastrisk._data.schema import Schema
from fastrisk._fastrisk import Data, Design
from fastrisk._values import Floats


@dataclass(frozen=True, eq=False)
class LevelAverages:
    """The parts of a hypothesis whose schema has shares."""

    schema: Schema
    basis: Basis | None
    params: Floats
    """With the intercept as the score at zero."""

    def applied(self, data: Dataset) -> Dataset:
        """The rows matched to the schema, with the averages added to their offsets."""
        if data.has_names:
            data = data.transformed(self._with_offsets)
        return data.matched(self.schema.without_shares)

    def _with_offsets(self, rows: FrameData) -> FrameData:
        frame = self.schema.frame(rows.X, rows.sample_weight)
        averaged = self._averaged_rows(frame)
        if not averaged:
            return replace(rows, frame=frame)
        added = self._linear(averaged, frame.rows) if self.basis is None else self._nonlinear(averaged, rows.X, frame)
        given = row_offsets(rows.offset, frame.rows, added.shape[1], rows.sample_weight)
        return replace(rows, frame=frame, offset=added if given is None else added + given.reshape(added.shape))

    def _averaged_rows(self, frame: FrameReader) -> dict[int, NDArray[np.bool_]]:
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

    def _nonlinear(self, averaged: dict[int, NDArray[np.bool_]], X: Any, frame: FrameReader) -> Floats:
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
        assert self.basis is not None and not isinstance(self.basis, AdditiveBasis)
        rows, inputs = design.shape
        features, factors = self.basis.averaged(inputs, shares)
        params = self.params * np.append(factors, 1)[:, None]
        scores = np.empty(rows * params.shape[1])
        _fastrisk.scores(Data(rows, design, None).mapped(features), params, None, scores)
        return scores.reshape(rows, -1)
