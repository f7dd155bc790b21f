"""The features of one column, as a fit has settled them. A term is a product of such margins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._additive import splines
from fastrisk._data.columns import as_text
from fastrisk._fastrisk import Data, FeatureMap
from fastrisk._values import Floats
from fastrisk.terms import HIGHEST_DEGREE

Reader = Callable[[int, int | None], int]
"""Gives the engine's input for a column of X, or for so many indicators from that column on."""


@dataclass(frozen=True)
class Numbers:
    """A numeric column as it is."""

    name: str
    position: int
    """Of the column among the engine's."""
    size: int | None = None
    """The length of its vectors, if it holds vectors."""
    extremes: tuple[float, ...] = ()
    mean: float = 0.0
    """These two are of the training rows."""

    baseline = False

    @property
    def width(self) -> int:
        return self.size or 1

    @property
    def features(self) -> list[str]:
        return [self.name] if self.size is None else [f"{self.name}[{entry}]" for entry in range(self.size)]

    def compiled(self, reader: Reader) -> tuple[Any, ...]:
        inputs = [reader(self.position + entry, None) for entry in range(self.width)]
        return inputs[0], self.width


@dataclass(frozen=True)
class Levels:
    """Indicators of the `labels` of a categorical column, or of the `values` or the intervals of a numeric one."""

    name: str
    position: int
    labels: tuple[str, ...] = ()
    values: tuple[float, ...] = ()
    edges: tuple[float, ...] = ()
    baseline: bool = False
    """Whether the first level has no indicator."""
    open: bool = False
    """Whether rows may come with none of the levels."""
    shares: tuple[float, ...] = ()
    """Each level's share of the training weight, if a row with no trained level scores as their mean, not 0."""

    def __post_init__(self) -> None:
        if len(self.shares) not in (0, self.count):
            raise ValueError(f"the shares of {self.name!r} do not match its levels")

    @property
    def count(self) -> int:
        return len(self.labels) or len(self.values) or len(self.edges) + 1

    @property
    def width(self) -> int:
        return self.count - self.baseline

    @property
    def levels(self) -> Sequence[str]:
        if self.labels or self.values:
            return self.labels or list(map(as_text, self.values))
        ends = ["-inf", *map(as_text, self.edges)]
        return [*(f"({low}, {high}]" for low, high in pairwise(ends)), f"({ends[-1]}, inf)"]

    @property
    def features(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[self.baseline :]]

    def compiled(self, reader: Reader) -> tuple[Any, ...]:
        coding = len(self.labels) or ((self.values, self.open) if self.values else self.edges)
        return reader(self.position, len(self.labels) or None), coding, self.baseline, self.shares


@dataclass(frozen=True)
class Curve:
    """The B-splines of a numeric column or, given a `mixing`, their components from the smoothest to the roughest."""

    name: str
    position: int
    breaks: tuple[float, ...]
    degree: int
    baseline: bool = False
    """Whether the first B-spline, or the constant component, is left out."""
    means: tuple[float, ...] = ()
    """Of all the B-splines in the training rows."""
    mixing: Floats | None = field(default=None, compare=False)
    roughness: tuple[float, ...] = ()
    """These two are from `splines.diagonalised`."""

    def __post_init__(self) -> None:
        is_square = self.mixing is None or self.mixing.shape == (self.count, self.count) == (len(self.roughness),) * 2
        if not (is_square and len(self.breaks) > 1 and 1 <= self.degree <= HIGHEST_DEGREE):
            raise ValueError(f"the parts of the spline of {self.name!r} do not match")

    @property
    def count(self) -> int:
        return len(self.breaks) + self.degree - 1

    @property
    def width(self) -> int:
        return self.count - self.baseline

    @property
    def extremes(self) -> tuple[float, ...]:
        return self.breaks[0], self.breaks[-1]

    @property
    def features(self) -> list[str]:
        return [f"{self.name}[{'B' if self.mixing is None else 'S'}{k}]" for k in range(self.baseline, self.count)]

    @cached_property
    def _pieces(self) -> Floats:
        return splines.pieces(np.array(self.breaks), self.degree)

    def compiled(self, reader: Reader) -> tuple[Any, ...]:
        mixing = None if self.mixing is None else self.mixing[:, self.baseline :]
        shape = self.degree + 1, self.breaks, self._pieces
        return reader(self.position, None), *shape, self.baseline and mixing is None, mixing

    def at(self, x: Floats) -> Floats:
        """The features of some values, with a row for each."""
        alone = FeatureMap.additive([(0, None, None)], [([self.compiled(lambda *_: 0)], False)])
        features = np.empty((len(x), self.width))
        _fastrisk.scores(
            Data(len(x), x[:, None], None).mapped(alone), np.eye(self.width + 1, self.width), None, features
        )
        return features


Margin = Numbers | Levels | Curve


def feature_map(products: Sequence[tuple[Sequence[Margin], bool]], has_names: bool) -> FeatureMap:
    """For some products, each as its margins and whether it drops its first feature."""
    inputs: dict[tuple[int, int | None, str | None], int] = {}

    def compiled(margin: Margin) -> tuple[Any, ...]:
        name = margin.name if has_names else None
        return margin.compiled(lambda column, indicators: inputs.setdefault((column, indicators, name), len(inputs)))

    terms = [(list(map(compiled, margins)), drops_first) for margins, drops_first in products]
    return FeatureMap.additive(list(inputs), terms)
