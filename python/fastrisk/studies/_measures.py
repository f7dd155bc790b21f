"""The user's own statistics of each fit."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastrisk._values import Floats
from fastrisk.studies._settings import constants_digest, digest

Measure = Mapping[str, Callable[[Any, Any], Any]]
TAKEN = ("excess_risk", "expected_risk", "empirical_risk", "status")


class Measures:
    """Packs the values of `measure` into a row of numbers, whose layout `probe` must find first."""

    def __init__(self, measure: Measure | None) -> None:
        if not isinstance(measure, Mapping | None):
            raise TypeError(f"measure must be a dict of functions (fit, sample) by name, not {measure!r}")
        self.functions = dict(measure or {})
        for name, function in self.functions.items():
            if not isinstance(name, str) or name in TAKEN:
                raise ValueError(f"a measure's name must be text, and none of {', '.join(TAKEN)}, but one is {name!r}")
            if not callable(function):
                raise TypeError(f"the measure {name!r} must be a function (fit, sample), not {function!r}")
        self.shapes: dict[str, tuple[int, ...]] = dict.fromkeys(self.functions, ())
        self.fingerprint: list[float] = []

    def __bool__(self) -> bool:
        return bool(self.functions)

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def probe(self, fit: Any, sample: Any) -> None:
        """Takes the shapes of the values, and the fingerprint, from one fit."""
        values = {name: self._value(name, fit, sample) for name in self.functions}
        self.shapes = {name: value.shape for name, value in values.items()}
        self.fingerprint = [number for value in values.values() for number in (value.size, digest(np.arctan(value)))]
        self.fingerprint += map(constants_digest, self.functions.values())

    def _value(self, name: str, fit: Any, sample: Any) -> Floats:
        result = self.functions[name](fit, sample)
        try:
            value = np.asarray(float(result) if hasattr(result, "stderr") and hasattr(result, "__float__") else result)
        except ValueError:  # parts of unequal shapes
            value = np.asarray(None)
        if value.dtype.kind not in "biuf":
            raise TypeError(f"the measure {name!r} must return a number or an array of numbers, not {result!r}")
        if np.isnan(value).any():
            raise ValueError(f"the measure {name!r} returned NaN{_where(sample)}")
        return value.astype(float)

    def row(self, fit: Any, sample: Any) -> Floats:
        """It is NaN for a fit of None, which stands for one that diverged."""
        if fit is None or not self:
            return np.full(self.width, math.nan)
        values = {name: self._value(name, fit, sample) for name in self.functions}
        for name, value in values.items():
            if value.shape != self.shapes[name]:
                shapes = f"{self.shapes[name]} at first, and then {value.shape}"
                raise ValueError(f"the measure {name!r} returned the shape {shapes}{_where(sample)}")
        return np.concatenate([value.ravel() for value in values.values()])

    def quantities(self, rows: Floats) -> dict[str, Floats]:
        """From an array whose last axis holds such rows."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()], dtype=int)
        parts = zip(self.shapes.items(), np.split(rows, ends, axis=-1), strict=False)
        return {name: part.reshape(*rows.shape[:-1], *shape).copy() for (name, shape), part in parts}


def _where(sample: Any) -> str:
    return "" if sample is None else f", in replicate {sample.replicate} at n = {sample.n:,}"
