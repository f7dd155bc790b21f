"""Checks for the parameters of models, losses, penalties, strategies and algorithms."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
T = TypeVar("T")

RULES: dict[str, Callable[[float], bool]] = {
    "finite": math.isfinite,
    "finite and positive": lambda value: 0 < value < math.inf,
    "positive": lambda value: value > 0,
    "finite and not negative": lambda value: 0 <= value < math.inf,
    "strictly between 0 and 1": lambda value: 0 < value < 1,
    "from 0 to 1": lambda value: 0 <= value <= 1,
    "at least 0 and below 1": lambda value: 0 <= value < 1,
}


def real(name: str, value: Any, rule: str) -> float:
    """The value as a float, if it obeys one of `RULES`."""
    if not isinstance(value, (float, numbers.Real)) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not RULES[rule](float(value)):
        raise ValueError(f"{name} must be {rule}, not {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int) -> int:
    """The value as an int. Floats such as 1e6 count."""
    real(name, value, "finite")
    if value != int(value) or not least <= value < 2**63:
        raise ValueError(f"{name} must be a whole number from {least} to 2**63 - 1, not {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def labels_of(value: Any) -> list[str] | None:
    """The names in the index of a pandas series or frame, if it has names and not positions."""
    index = list(value.index) if hasattr(type(value), "iloc") else []
    return list(map(str, index)) if any(isinstance(label, str) for label in index) else None


def per_feature(name: str, value: Any) -> float | tuple[float, ...]:
    """One number, or one for each feature, in a form that can be compared and hashed."""
    if labels_of(value):
        raise TypeError(f"{name} goes by position, not by name: pass {name}[X.columns].to_numpy()")
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > 1:
        raise TypeError(f"{name} must be a number, or one number for each feature")
    if np.isnan(array).any():
        raise ValueError(f"{name} has NaN at position {np.argmax(np.isnan(array))}")
    return float(array) if array.ndim == 0 else tuple(array.astype(float).tolist())


def spread(name: str, value: float | tuple[float, ...], features: int) -> Floats:
    """The result of `per_feature` as an array."""
    if isinstance(value, tuple) and len(value) != features:
        raise ValueError(f"{name} has {len(value)} entries, but there are {features} features")
    array = np.empty(features)
    array[:] = value  # a third of the time of np.full
    return array


def named(kind: str, value: Any, base: type[T], names: Mapping[str, Callable[[], T]]) -> T:
    """An instance of `base`, given as one or by name."""
    if isinstance(value, base):
        return value
    if isinstance(value, str) and value in names:
        return names[value]()
    if isinstance(value, type) and issubclass(value, base):
        raise TypeError(f"the {kind} must be an instance: write {value.__name__}(...)")
    others = sorted(
        {cls.__name__ for cls in _descendants(base) if cls not in names.values() and cls.__name__[0] != "_"}
    )
    choices = [*map(repr, names), *(f"{name}(...)" for name in others)]
    raise (ValueError if isinstance(value, str) else TypeError)(f"{value!r} is not a {kind}: use {', '.join(choices)}")


def _descendants(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [cls for child in children for cls in (child, *_descendants(child))]


class Value:
    """A base for frozen dataclasses, which are declared with `repr=False` to keep this shorter form."""

    def _set(self, **values: object) -> None:
        """Stores checked forms of the fields, from `__post_init__`."""
        self.__dict__.update(values)

    def __repr__(self) -> str:
        given = [(field, getattr(self, field.name)) for field in fields(self)]  # type: ignore[arg-type]
        shown = [
            f"{field.name}={value!r}" for field, value in given if field.default is MISSING or value != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"
