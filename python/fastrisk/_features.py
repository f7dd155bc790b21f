"""Matches penalties and bounds to the features of a fit, by name or by position."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import Architecture, Basis, PolynomialBasis, term_names
from fastrisk._data.schema import Schema
from fastrisk._names import ByName, FeatureNames
from fastrisk._values import Floats, spread
from fastrisk.penalties import L2, GroupLasso, Penalty, Roughness


class Features(NamedTuple):
    """The features of a model's scores, or the inputs of a network, in the order of the user's coefficients."""

    model: Any
    schema: Schema | None
    basis: Basis | None
    size: int

    def known_names(self) -> tuple[str, ...] | None:
        """None if they have only positions."""
        model, schema, basis, _ = self
        if isinstance(basis, AdditiveBasis):
            return tuple(basis.names.features)
        if schema is None:
            return None
        if isinstance(basis, PolynomialBasis):
            return term_names(schema.feature_names, basis.degree, model.basis == "legendre", basis.blocks)
        return schema.feature_names if self._are_inputs else None

    @property
    def _are_inputs(self) -> bool:
        return self.basis is None or (isinstance(self.basis, Architecture) and hasattr(self.model, "hidden"))

    def names(self) -> FeatureNames:
        """A feature that belongs to no term or column is a term of its own."""
        if isinstance(self.basis, AdditiveBasis):
            return self.basis.names
        if self.schema is not None and self._are_inputs:
            return self.schema.names
        known = self.known_names()
        terms = [(name, range(j, j + 1)) for j, name in enumerate(known or map(str, range(self.size)))]
        return FeatureNames(known or [f"x{j}" for j in range(self.size)], terms)

    def _positional(self, what: str, values: Any, default: float) -> Any:
        """One number, or one for each feature."""
        if isinstance(values, ByName):
            return tuple(self.names().spread(what, values, default).tolist())
        if not isinstance(self.basis, AdditiveBasis):
            return values if self.schema is None else self.schema.per_feature(values)
        if isinstance(values, tuple) and len(values) == len(self.basis.spans):
            return tuple(np.repeat(values, list(map(len, self.basis.spans))).tolist())
        return values

    def penalty(self, penalty: Penalty, is_chosen: bool = False) -> Penalty:
        """The same penalty by the positions of the features. `is_chosen` says that REML has set its strengths."""
        if isinstance(penalty, Roughness):
            if not isinstance(basis := self.basis, AdditiveBasis):
                raise ValueError(f"roughness is a penalty on the splines of an Additive model, not on {self.model!r}")
            if is_chosen and basis.lams is None:
                raise ValueError("only Method.fit chooses lam='reml': give lam a value here, as from fit.lams")
            return L2(basis.ridge(basis.lams or () if is_chosen else basis.factors(penalty.factors)))
        if isinstance(penalty, GroupLasso):
            return penalty if penalty._is_positional else penalty._by_position(self.names())
        given = getattr(penalty, "factors", None)
        factors = given if given is None else self._positional("factors", given, 1.0)
        return penalty if factors is given else replace(penalty, factors=factors)  # type: ignore[type-var]

    def bounds(self, lower: Any, upper: Any) -> tuple[Floats, Floats]:
        """One of each for each feature."""
        is_named = isinstance(lower, ByName) or isinstance(upper, ByName)
        lower = spread("lower", self._positional("lower", lower, -math.inf), self.size)
        upper = spread("upper", self._positional("upper", upper, math.inf), self.size)
        if isinstance(self.basis, AdditiveBasis):
            self.basis.refuse_bounds(np.isfinite(lower) | np.isfinite(upper))
        if is_named and (lower > upper).any():
            name = self.names().features[int(np.argmax(lower > upper))]
            raise ValueError(f"the bounds cross at {name!r}: lower must not exceed upper")
        return lower, upper
