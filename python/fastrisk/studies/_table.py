"""A table for a terminal, a notebook or a data frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._html import as_html


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


class Table(dict[str, NDArray[Any]]):
    """Columns by name. `pandas.DataFrame(table)` and `polars.DataFrame(table)` take it as it is.

    Args:
        columns: Sequences of equal length, by name.
        title: The line above the table.
        notes: The lines below it.

    Examples:
        >>> table = fr.studies.Table({"n": [10, 1000], "gap": [0.5, 0.05]})
        >>> table
            n   gap
           10   0.5
        1,000  0.05
    """

    def __init__(self, columns: Mapping[str, Any], title: str = "", notes: Sequence[str] = ()) -> None:
        super().__init__({name: np.array(values) for name, values in columns.items()})
        self.title, self.notes = title, tuple(notes)

    def to_pandas(self) -> Any:
        """Converts the table. pandas must be installed.

        Returns:
            A pandas data frame, without the title and the notes.

        Examples:
            >>> table = fr.studies.Table({"n": [10, 1000], "gap": [0.5, 0.05]})
            >>> table.to_pandas().shape
            (2, 2)
        """
        return import_module("pandas").DataFrame(dict(self))

    def _rows(self) -> list[tuple[str, ...]]:
        return list(zip(*([name, *map(_cell, values.tolist())] for name, values in self.items()), strict=True))

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
        return "\n".join([self.title, *lines, *self.notes]).strip("\n")

    def _repr_html_(self) -> str:
        return as_html([(self.title, self._rows())], self.notes)
