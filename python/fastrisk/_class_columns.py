"""Matches the columns of a model's probabilities or scores to the labels in y."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import as_array, check_rows, is_frame, vector, weights
from fastrisk._data.columns import as_text
from fastrisk._data.frames import FrameReader
from fastrisk._data.labels import coded
from fastrisk._data.live_rows import live_numbers
from fastrisk._names import listed


@dataclass(frozen=True)
class ClassColumns:
    """The class of each column, as text. For a single column, the negative class and then the positive one."""

    names: tuple[str, ...]
    is_given: bool
    """Whether they come from `classes=`. A frame's own names may be no classes at all."""

    @classmethod
    def of(cls, form: str, outputs: Any, columns: int, classes: Any) -> ClassColumns:
        """Columns that nothing names are for the classes 0 to K - 1."""
        own = tuple(FrameReader(outputs).inputs) if columns > 1 and is_frame(outputs) else ()
        if classes is None:
            return cls(own or tuple(map(str, range(max(columns, 2)))), False)
        given = tuple(map(as_text, as_array("classes", classes).tolist()))
        if len(given) != max(columns, 2) or len(set(given)) != len(given):
            each = f"one for each column of {form}" if columns > 1 else "the negative and then the positive one"
            raise ValueError(f"classes must hold {max(columns, 2)} distinct labels, {each}, not {listed(given)}")
        return cls(own if set(own) == set(given) else given, True)

    def positions(self, y: Any, sample_weight: Any) -> NDArray[Any]:
        """The column of each row's label."""
        labels = coded("y", y, sample_weight)
        if labels.names is not None:
            places = {name: place for place, name in enumerate(self.names)}
            found = np.array([places.get(as_text(label), -1) for label in labels.names.tolist()])[labels.numbers]
        else:
            numbers = list(map(_as_number, self.names))
            if numbers == list(range(len(numbers))) or (not self.is_given and None in numbers):
                return labels.numbers  # they are positions already, and the pass checks them
            found = np.full(len(labels.numbers), -1)
            for place, number in enumerate(numbers):
                found[labels.numbers == number] = place
        unknown = found < 0
        if sample_weight is not None:
            check_rows("y", len(found), sample_weight=weights(sample_weight))
            unknown &= weights(sample_weight) != 0
        remedy = "" if self.is_given else ": name the columns after the classes, or give classes="
        labels.refuse_first("y", unknown, f"the columns are for the classes {listed(self.names)}{remedy}")
        return np.asarray(found)


def _as_number(name: str) -> float | None:
    """Polars and Arrow name columns only by text, so "2" and "true" stand for the labels 2 and True."""
    if name.lower() in ("false", "true"):
        return int(name.lower() == "true")
    try:
        return int(name) if name.lstrip("-").isdigit() else float(name)
    except ValueError:
        return None


def targets(y: Any, columns: ClassColumns | None, sample_weight: Any) -> NDArray[Any]:
    """y as the engine reads it."""
    return vector("y", live_numbers("y", y, sample_weight)) if columns is None else columns.positions(y, sample_weight)
