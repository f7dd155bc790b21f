"""What sets the methods or the algorithms of a study apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrisk._models import Finite
from fastrisk._values import Floats
from fastrisk.losses import Loss
from fastrisk.studies._settings import describe

Place = tuple[str, ...]
"""The fields that lead to a setting, such as ("strategy", "lam")."""
LABEL_DIGITS = 3, 6, 17
"""A label has the fewest of these digits that tell the values apart."""


def _leaves(value: Any, place: Place = ()) -> dict[Place, Any]:
    """The settings of a value, and the class of each of its parts."""
    if isinstance(value, Loss) and not is_dataclass(value):
        return {place: describe(value)}  # two objects of a user's class are not equal, even with equal settings
    if isinstance(value, tuple) and any(map(is_dataclass, value)):
        # The terms of a model. One that is a column's number is a name, and no setting.
        terms = [_leaves(term if is_dataclass(term) else repr(term), (*place, str(k))) for k, term in enumerate(value)]
        return {inner: leaf for term in terms for inner, leaf in term.items()}
    if not is_dataclass(value) or isinstance(value, Finite):
        return {place: value}
    parts = [_leaves(getattr(value, field.name), (*place, field.name)) for field in fields(value)]
    return {place: type(value)} | {inner: leaf for part in parts for inner, leaf in part.items()}


def varied(values: Sequence[Any]) -> dict[Place, list[Any]]:
    """Each setting in which the values differ, with None for a value that lacks it."""
    leaves = [_leaves(value) for value in values]
    places = dict.fromkeys(place for each in leaves for place in each)
    columns = {place: [each.get(place) for each in leaves] for place in places}
    return {place: column for place, column in columns.items() if any(leaf != column[0] for leaf in column)}


class Sweep(NamedTuple):
    labels: tuple[str, ...]
    parts: dict[str, Floats]
    """For `Study._parts`: the settings that vary, if all of them are numbers or flags."""


def _texts(column: list[Any]) -> list[str]:
    for digits in LABEL_DIGITS:
        texts = [f"{leaf:.{digits}g}" if isinstance(leaf, float) else str(leaf) for leaf in column]
        if len(set(texts)) >= len(set(column)):
            break
    return texts


def _distinct(labels: list[str]) -> tuple[str, ...]:
    """Equal labels, as of two functions, get their positions."""
    counts = Counter(labels)
    return tuple(label if counts[label] == 1 else f"{label} [{k}]" for k, label in enumerate(labels))


def sweep_of(given: Sequence[Any] | Mapping[Any, Any], values: Sequence[Any]) -> Sweep:
    """The labels are the keys of what was `given`, or else the settings that vary among the `values` made of it."""
    columns = varied(values)
    settings = {place[-1]: column for place, column in columns.items() if place}
    are_numbers = all(isinstance(leaf, int | float) for column in columns.values() for leaf in column)
    if len(settings) < len(columns) or not are_numbers:
        settings = {}
    named = [[f"{name}={text}" for text in _texts(column)] for name, column in settings.items()]
    labels = map(", ".join, zip(*named, strict=True)) if named else map(describe, values)
    parts = {f"setting.{name}": np.array(column, float) for name, column in settings.items()}
    return Sweep(_distinct(list(map(str, given) if isinstance(given, Mapping) else labels)), parts)
