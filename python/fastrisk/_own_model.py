"""Runs a user's parametric function on the engine's batches, and differentiates it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrisk._errors import warn
from fastrisk._values import Floats

EPSILON = 2.0**-52
FIRST_STEP, LONGEST_STEP = EPSILON ** (1 / 3), 1e-3
"""Of a central difference, relative to the coefficient. The first suits a function that changes on that scale."""
ACCURACY, MOST_TRIES = 1e-9, 4
"""Other steps are tried until the estimated relative error of a derivative is below this."""
JACOBIAN_ERROR = 1e-8, 1e-14
"""The relative error that the engine allows for, in a Jacobian from differences and in the user's own."""
INSPECTED_ROWS, GROSS = 200, 1e-3
"""A fit inspects the code on so many rows, and warns of relative errors above this. A solver of differential
equations makes smaller ones."""


class Slopes(NamedTuple):
    """Difference quotients in one coefficient: the best, and those from each side."""

    best: Floats
    below: Floats
    above: Floats


@dataclass(eq=False)
class Evaluator:
    """What the engine calls. It travels to partitions."""

    function: Callable[[Floats, Floats], Any]
    derivatives: Callable[[Floats, Floats], Any] | None
    start: list[float]
    lower: Floats
    upper: Floats
    is_inspected: bool = False

    @property
    def epsilon(self) -> float:
        return JACOBIAN_ERROR[self.derivatives is not None]

    def scores(self, coef: Floats, X: Floats) -> Floats:
        return _call("function", self.function, coef, X, 1).ravel()

    def jacobian(self, coef: Floats, X: Floats) -> Floats:
        """Column after column."""
        if not self.is_inspected:
            self.is_inspected = True
            if fault := self.fault(coef, X[:INSPECTED_ROWS], GROSS):
                warn(f"{fault}. The fit and its errors may be wrong: see fastrisk.testing.check_model")
        if self.derivatives is not None:
            return _call("jacobian", self.derivatives, coef, X, len(coef)).T.ravel()
        centre = self.scores(coef, X)
        return np.concatenate([self._slopes(coef, X, j, centre).best for j in range(len(coef))])

    def _slopes(self, coef: Floats, X: Floats, j: int, centre: Floats) -> Slopes:
        """With the step that balances rounding against curvature. At the edge of the domain they are one-sided."""

        def side(target: float) -> tuple[Floats, float]:
            moved = coef.copy()
            moved[j] = min(max(target, self.lower[j]), self.upper[j])
            return self.scores(moved, X) - centre, moved[j] - coef[j]

        step, noise, found = FIRST_STEP * (abs(coef[j]) or 1.0), EPSILON * _norm(centre), []
        with np.errstate(all="ignore"):
            for _ in range(MOST_TRIES):
                (fall, back), (rise, ahead) = side(coef[j] - step), side(coef[j] + step)
                slopes = Slopes((rise - fall) / (ahead - back), fall / back, rise / ahead)
                if not (back and ahead and np.isfinite(slopes.best).all()):
                    one_sided = np.where(np.isfinite(slopes.above), slopes.above, slopes.below if back else 0.0)
                    slopes = slopes._replace(best=np.where(np.isfinite(slopes.best), slopes.best, one_sided))
                    found.append((math.inf, slopes))
                    break
                change = _norm(rise - fall)
                rounding = noise / change if change else 1.0
                truncation = (max(_norm(rise + fall) - 4 * noise, 0) / change) ** 2 if change else 0.0
                found.append((rounding + truncation, slopes))
                # Rounding falls as 1/step, and truncation grows as its square.
                factor = min(max((rounding / truncation) ** (1 / 3), 1e-3), 1e3) if truncation else 1e3
                better = min(factor * step, LONGEST_STEP * max(abs(coef[j]), 1.0))
                if rounding + truncation < ACCURACY or 0.5 < better / step < 2:
                    break
                step = better
        return min(found, key=lambda one: one[0])[1]

    def fault(self, coef: Floats, X: Floats, tolerance: float) -> str | None:
        """What is wrong with the code at these coefficients, beyond this share of its largest value."""
        centre, name = self.scores(coef, X), described("function", self.function)
        if len(X) > 1:
            excess = abs(self.scores(coef, X[1::2]) - centre[1::2]) - tolerance * _largest(centre)
            if (excess > 0).any():
                return f"{name} must treat each row on its own, but its value at x={X[1 + 2 * excess.argmax()]} changes"
        if self.derivatives is None:
            return None
        for j, given in enumerate(_call("jacobian", self.derivatives, coef, X, len(coef)).T):
            best, below, above = self._slopes(coef, X, j, centre)
            # At a kink, any slope between the two one-sided ones will do.
            excess = np.maximum(np.fmin(below, above) - given, given - np.fmax(below, above))
            rounding = EPSILON * _largest(centre) / (FIRST_STEP * max(abs(coef[j]), 1.0))
            if (wrong := excess > tolerance * max(_largest(given), _largest(best)) + rounding).any():
                row = np.where(wrong, excess, 0).argmax()
                return (
                    f"{described('jacobian', self.derivatives)} is wrong in column {j} at coef={coef}, x={X[row]}: "
                    f"it is {given[row]:.6g}, but the slope of the function is {best[row]:.6g}"
                )
        return None


def described(role: str, code: Any) -> str:
    return f"the model's {role} {getattr(code, '__name__', type(code).__name__)!r}"


def _norm(values: Floats) -> float:
    return math.sqrt(values @ values)


def _largest(values: Floats) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))


def _call(role: str, code: Callable[[Floats, Floats], Any], coef: Floats, X: Floats, width: int) -> Floats:
    """The result as a matrix of this width."""
    coef.flags.writeable = X.flags.writeable = False
    # A search may try coefficients outside the function's domain, and then steps back.
    with np.errstate(all="ignore"):
        result = np.asanyarray(code(coef, X))
    shapes = [(len(X), width), (len(X),)][: 1 + (width == 1)]
    if result.shape not in shapes or result.dtype.kind not in "biuf":
        raise ValueError(
            f"{described(role, code)} must return real numbers of shape {shapes[-1]} for X of shape {X.shape}, "
            f"not {result.dtype} of shape {result.shape}"
        )
    # The copy is safe from a function that reuses its buffer. A masked entry has a plausible number under it.
    return np.array(np.ma.filled(result.astype(float, copy=False), np.nan), order="F").reshape(len(X), width)
