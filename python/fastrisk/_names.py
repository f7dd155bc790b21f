"""Values that are given by the names of terms, columns or features."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastrisk._values import Floats, labels_of, per_feature
from fastrisk.terms import name_of


def listed(names: Iterable[str]) -> str:
    shown = list(map(repr, names))
    return ", ".join(shown[:8]) + (f" and {len(shown) - 8:,} more" if len(shown) > 8 else "")


@dataclass(frozen=True, repr=False)
class ByName(Mapping[str, float]):
    """A dict that is frozen, and so can be hashed."""

    pairs: tuple[tuple[str, float], ...]
    """In the order of the names."""

    @cached_property
    def _dict(self) -> dict[str, float]:
        return dict(self.pairs)

    def __getitem__(self, name: str) -> float:
        return self._dict[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict)

    def __len__(self) -> int:
        return len(self.pairs)

    def __repr__(self) -> str:
        return repr(self._dict)


def by_feature(what: str, value: Any) -> float | tuple[float, ...] | ByName:
    """As `per_feature`, which also takes a dict or a series by name."""
    if not (isinstance(value, Mapping) or labels_of(value)):
        return per_feature(what, value)
    given = list(value.items())
    names, numbers = [name_of(key) for key, _ in given], per_feature(what, [number for _, number in given])
    assert isinstance(numbers, tuple)
    if len(set(names)) < len(names):
        raise ValueError(f"{what} has the name {max(names, key=names.count)!r} more than once")
    return ByName(tuple(sorted(zip(names, numbers, strict=True))))


@dataclass(frozen=True)
class FeatureNames:
    """What the features of a fit are called, in the order of its coefficients."""

    features: Sequence[str]
    terms: Sequence[tuple[str, range]]
    """The name and the features of each term or column. A name may belong to several."""

    @cached_property
    def _of_terms(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for name, span in self.terms:
            places.setdefault(name, []).extend(span)
        return places

    @cached_property
    def _of_features(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.features)}

    def find(self, what: str, name: str) -> list[int]:
        """The features of a term or a column, or else the one feature of this name."""
        if name in self._of_terms:
            return self._of_terms[name]
        if name in self._of_features:
            return [self._of_features[name]]
        raise ValueError(
            f"{what} names {name!r}, which is no term, column or feature of the fit: "
            f"use {listed(self._of_terms)}, or one of its feature_names"
        )

    def spread(self, what: str, given: ByName, default: float) -> Floats:
        """A value for each feature. That of a single feature overrides that of its term."""
        values = np.full(len(self.features), default)
        for name in sorted(given, key=lambda name: name not in self._of_terms):
            values[self.find(what, name)] = given[name]
        return values
