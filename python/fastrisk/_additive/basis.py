"""The features of a fitted additive model, and its roughness in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.margins import Curve, Margin, feature_map
from fastrisk._fastrisk import FeatureMap
from fastrisk._names import ByName, FeatureNames, listed
from fastrisk._values import Floats
from fastrisk.terms import Spline, name_of


def _joined(names: Sequence[Sequence[str]]) -> list[str]:
    """The name of each product of one from each list. The first list varies fastest."""
    return ["*".join(reversed(chosen)) for chosen in product(*reversed(names))]


@dataclass(frozen=True)
class Product:
    """A term, as all products of one feature from each margin."""

    term: Any
    margins: tuple[Margin, ...]
    drops_first: bool = False
    """Whether the first product is left out, since the model spans their sum."""

    @property
    def width(self) -> int:
        return math.prod(margin.width for margin in self.margins) - self.drops_first

    @property
    def features(self) -> list[str]:
        return _joined([margin.features for margin in self.margins])[self.drops_first :]

    @property
    def curves(self) -> list[Curve]:
        return [margin for margin in self.margins if isinstance(margin, Curve)]

    def cells(self, start: int) -> NDArray[np.intp]:
        """Its features, counted from `start`, with −1 for a dropped one. There is a row for each product of the
        margins that are no curves, and then an axis for each curve."""
        places = np.append([-1] * self.drops_first, np.arange(start, start + self.width)).astype(np.intp)
        places = places.reshape([margin.width for margin in self.margins], order="F")
        axes = [axis for axis, margin in enumerate(self.margins) if isinstance(margin, Curve)]
        places = np.moveaxis(places, axes, range(-len(axes), 0))
        return places.reshape([-1, *(curve.width for curve in self.curves)], order="F")

    @property
    def cell_names(self) -> list[Any]:
        """A spline on its own has the name or the number of its column."""
        if isinstance(self.term, Spline):
            return [self.term.column]
        return _joined([[margin.name] if isinstance(margin, Curve) else margin.features for margin in self.margins])


class Smooth(NamedTuple):
    """What one lam penalises: Σ weight·coef²/2 over some features."""

    name: str | int
    term: str
    features: NDArray[np.intp]
    weights: Floats


@dataclass(frozen=True)
class AdditiveBasis:
    products: tuple[Product, ...]
    has_names: bool
    """Whether X was a frame."""
    lams: tuple[float, ...] | None = None
    """One for each of `smooths`, once they have been fitted under the roughness penalty."""

    to_user = None

    @cached_property
    def spans(self) -> list[range]:
        """The features of each product."""
        stops = np.cumsum([own.width for own in self.products]).tolist()
        return [range(stop - own.width, stop) for own, stop in zip(self.products, stops, strict=True)]

    @property
    def width(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def names(self) -> FeatureNames:
        terms = [(name_of(own.term), span) for own, span in zip(self.products, self.spans, strict=True)]
        return FeatureNames(tuple(name for own in self.products for name in own.features), terms)

    @cached_property
    def _map(self) -> FeatureMap:
        return feature_map([(own.margins, own.drops_first) for own in self.products], self.has_names)

    def feature_map(self, inputs: int) -> FeatureMap:
        return self._map

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, since a `FeatureMap` cannot be pickled."""
        return {"products": self.products, "has_names": self.has_names, "lams": self.lams}

    @cached_property
    def curves(self) -> list[tuple[Any, Product, NDArray[np.intp]]]:
        """The name, the product and the features of each cell that has a spline."""
        curved = [(own, span) for own, span in zip(self.products, self.spans, strict=True) if own.curves]
        return [
            (name, own, cell)
            for own, span in curved
            for name, cell in zip(own.cell_names, own.cells(span.start), strict=True)
        ]

    @cached_property
    def smooths(self) -> list[Smooth]:
        """One for each curve, and for each direction of a surface."""
        found = []
        for name, own, cell in self.curves:
            for axis, curve in enumerate(own.curves):
                if curve.mixing is None:
                    raise ValueError(
                        "this spline was not fitted under the roughness penalty: fit it with that, at any lam"
                    )
                along = np.moveaxis(cell, axis, -1)
                weights = np.broadcast_to(curve.roughness[curve.baseline :], along.shape)
                label = name if len(own.curves) == 1 else f"{name} along {curve.name}"
                found.append(Smooth(label, name_of(own.term), along[weights > 0], weights[weights > 0]))
        return found

    def refuse_bounds(self, is_bounded: NDArray[np.bool_]) -> None:
        """Bounds on the components of a spline would say nothing of its values."""
        for own, span in zip(self.products, self.spans, strict=True):
            if any(curve.mixing is not None for curve in own.curves) and is_bounded[span].any():
                raise ValueError(
                    f"under roughness the term {own.term!r} takes no bounds: give the others theirs by name"
                )

    def factors(self, given: Any) -> tuple[float, ...]:
        """The factors of a `Roughness`, with one for each of `smooths`."""
        names = [str(smooth.name) for smooth in self.smooths]
        if isinstance(given, ByName):
            if unknown := set(given).difference(names, (smooth.term for smooth in self.smooths)):
                raise ValueError(f"factors names {listed(sorted(unknown))}, but the splines are {listed(names)}")
            return tuple(given.get(str(smooth.name), given.get(smooth.term, 1.0)) for smooth in self.smooths)
        if isinstance(given, tuple) and len(given) != len(names):
            raise ValueError(f"factors has {len(given)} entries, but the splines are {listed(names)}")
        return given if isinstance(given, tuple) else (1.0 if given is None else given,) * len(names)

    def ridge(self, factors: Sequence[float]) -> Floats:
        """The roughness under a factor for each of `smooths`, as each feature's factor on coef²/2."""
        ridge = np.zeros(self.width)
        for smooth, factor in zip(self.smooths, factors, strict=True):
            ridge[smooth.features] += factor * smooth.weights
        return ridge
