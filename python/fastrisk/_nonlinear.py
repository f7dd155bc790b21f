"""A user's own parametric function as a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._bases import Architecture
from fastrisk._fastrisk import CompiledModel, Data
from fastrisk._hypotheses import Parametric
from fastrisk._models import Bounded, Model
from fastrisk._own_model import Evaluator
from fastrisk._values import Floats, per_feature, spread


@dataclass(frozen=True, repr=False)
class Nonlinear(Model, Bounded):
    """Decision functions function(coef, X), with no intercept. `Auto` fits them by Levenberg-Marquardt.

    Attributes:
        function: Takes p coefficients and an n × d array of any rows, and returns their n scores. It must treat each
            row on its own. Outside its domain it may return NaN.
        start: The p coefficients from which a fit begins. It finds a local minimum near them.
        jacobian: Takes the same, and returns the n × p derivatives. The default is central differences.
        lower: A lower bound on the coefficients: one number, or one for each.
        upper: An upper bound on them.

    Examples:
        >>> decay = fr.Nonlinear(lambda coef, X: coef[0] * np.exp(-coef[1] * X[:, 0]), start=[1, 1])
        >>> fit = fr.Method(decay, fr.ERM("squared")).fit([0, 1, 2], [8, 4, 2])
        >>> fit.status, fit.coef.round(4)
        ('stationary', array([8.    , 0.6931]))
    """

    function: Callable[[Any, Any], Any]
    start: Any
    jacobian: Callable[[Any, Any], Any] | None = None
    _: KW_ONLY
    lower: Any = None
    upper: Any = None

    intercept = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable, as function(coef, X), not {self.function!r}")
        if self.jacobian is not None and not callable(self.jacobian):
            raise TypeError(f"jacobian must be None or callable, as jacobian(coef, X), not {self.jacobian!r}")
        start = np.atleast_1d(per_feature("start", self.start))
        if not (start.size and np.isfinite(start).all()):
            raise ValueError(f"start must hold a finite number for each coefficient, not {self.start!r}")
        self._set(start=tuple(start.tolist()))
        self._check_bounds()
        for side, bound in zip(("lower", "upper"), self._bounds, strict=True):
            if np.ndim(bound) and len(bound) != start.size:
                raise ValueError(f"{side} has {len(bound)} entries, but start has {start.size}")

    def at(self, coef: ArrayLike, intercept: ArrayLike = 0.0) -> Parametric:
        """Picks a hypothesis by its coefficients.

        Args:
            coef: As many as `start` has.
            intercept: Must be 0.

        Returns:
            The hypothesis.

        Examples:
            >>> fr.Nonlinear(lambda coef, X: X[:, 0] ** coef[0], start=[1]).at([2])([3, 4])
            array([ 9., 16.])
        """
        return super().at(coef, intercept)

    def _hypothesis(self, params: Floats) -> Parametric:
        if params.shape != (len(self.start) + 1, 1):
            raise ValueError(f"coef must have shape ({len(self.start)},), like start")
        if params[-1].any():
            raise ValueError("intercept must be 0: a Nonlinear model has none, so make it one of the coefficients")
        return Curve(self, params, None, Architecture(self))

    def _evaluator(self) -> Evaluator:
        lower, upper = (spread("a bound", bound, len(self.start)) for bound in self._bounds)
        return Evaluator(self.function, self.jacobian, np.clip(self.start, lower, upper).tolist(), lower, upper)

    def _compiled(self, inputs: int, outputs: int) -> CompiledModel:
        return CompiledModel.function(self._evaluator())


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Parametric):
    """A member of a `Nonlinear` model."""

    def _features(self, data: Data) -> Data:
        # The engine measures the Jacobian's columns at the start, which for a summary must be these coefficients.
        assert isinstance(self.basis, Architecture)
        here = Architecture(replace(self.basis.model, start=self.coef))
        return Parametric._features(replace(self, basis=here), data)
