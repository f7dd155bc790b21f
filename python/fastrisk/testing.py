"""Tests for a user's own loss or model."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk import _fastrisk
from fastrisk._fastrisk import Data
from fastrisk._links import BINARY_LINKS, Link
from fastrisk._nonlinear import Nonlinear
from fastrisk._own_loss import call
from fastrisk._own_model import described
from fastrisk._values import Floats
from fastrisk.losses import Loss, _BuiltIn, as_loss

__all__ = ["check_loss", "check_model"]

MODEL_TOLERANCE = 1e-6
"""The share of its largest entry by which a column of a Jacobian may differ from the function's slope."""


def check_loss(loss: Loss | str, y: ArrayLike | None = None, z: ArrayLike | None = None) -> None:
    """Raises `AssertionError`, naming the worst point, unless the loss's methods agree with each other.

    Values must be finite and depend on their own row alone. The derivative, and the curvature if there is one, must
    match finite differences. At a kink, any slope between the two one-sided ones will do.

    Args:
        loss: A loss with one score a row, or its name.
        y: Targets to try. The default suits the loss's `link`.
        z: Scores to try with each target. The default runs from -30 to 30.

    Examples:
        >>> class Halved(fr.losses.Loss):
        ...     def value(self, y, z):
        ...         return (y - z) ** 2
        ...
        ...     def derivative(self, y, z):
        ...         return z - y
        >>> fr.testing.check_loss(Halved(), y=[0], z=[1])
        Traceback (most recent call last):
        AssertionError: Halved().derivative is wrong at y=0, z=1: it is 1, but the slope of value in z is 2
    """
    loss = as_loss(loss)
    if loss.link == Link.SOFTMAX or getattr(loss, "name", None) in ("zero_one", "log"):
        raise ValueError(f"check_loss needs a loss with one score a row and a slope, not {loss!r}")
    loss._kernel()  # refuses a missing method or an unknown link
    subject = _Compiled(loss) if isinstance(loss, _BuiltIn) else loss
    rng = np.random.default_rng(0)
    sizes = np.exp(rng.uniform(np.log(0.01), np.log(30), 24))
    scores = np.concatenate([[0, 1, -1], sizes, -sizes]) if z is None else np.asarray(z, float).ravel()
    targets = _targets(subject, rng) if y is None else np.asarray(y, float).ravel()
    if not (targets.size and scores.size):
        raise ValueError("y and z must not be empty")
    ys, zs = (grid.ravel() for grid in np.meshgrid(targets, scores))
    ys.flags.writeable = zs.flags.writeable = False
    names = ["value", "derivative", *["curvature"] * hasattr(subject, "curvature")]
    for name in names:
        _check_rows(subject, name, ys, zs)
    for integral, name in pairwise(names):
        _check_slope(subject, integral, name, ys, zs)


def check_model(model: Nonlinear, X: ArrayLike, coef: ArrayLike | None = None) -> None:
    """Raises `AssertionError`, naming the worst point, unless a `Nonlinear` model's function and Jacobian agree.

    Values must be finite and depend on their own row alone. The Jacobian, if there is one, must match finite
    differences. At a kink, any slope between the two one-sided ones will do.

    Args:
        model: The model.
        X: Rows to try. A 1-D array is one column.
        coef: Coefficients to try. The default is the start and a point near it, since a 0 or a 1 can hide an error.

    Examples:
        >>> model = fr.Nonlinear(lambda c, X: c[0] ** 2 * X[:, 0], [3], jacobian=lambda c, X: c[0] * X)
        >>> fr.testing.check_model(model, [1, 2])
        Traceback (most recent call last):
        AssertionError: the model's jacobian '<lambda>' is wrong in column 0 at coef=[3.], x=[2.]: it is 6, but ... 12
    """
    if not isinstance(model, Nonlinear):
        raise TypeError(f"model must be a Nonlinear(function, start), not {model!r}")
    rows, evaluator = np.array(X, float), model._evaluator()
    if rows.ndim not in (1, 2) or not rows.size or not np.isfinite(rows).all():
        raise ValueError("X must be a vector or a matrix of finite numbers, and not be empty")
    rows, first = rows.reshape(len(rows), -1), np.array(evaluator.start) if coef is None else model.at(coef).coef
    near = first + np.where(first, first, 1) * np.random.default_rng(0).uniform(0.01, 0.02, len(first))
    evaluator.is_inspected = True
    try:
        for role, values in [("function", evaluator.scores), ("jacobian", evaluator.jacobian)]:
            if not (finite := np.isfinite(found := values(first, rows))).all():
                at, name = finite.argmin(), described(role, getattr(model, role) or model.function)
                raise AssertionError(f"{name} is {found[at]} at coef={first}, x={rows[at % len(rows)]}")
        points = [first, near.clip(evaluator.lower, evaluator.upper)] if coef is None else [first]
        if fault := next(filter(None, (evaluator.fault(point, rows, MODEL_TOLERANCE) for point in points)), None):
            raise AssertionError(fault)
    except ValueError as error:
        raise AssertionError(f"the model fails on {len(rows)} read-only rows: {error}") from error


def _targets(loss: Loss, rng: np.random.Generator) -> Floats:
    """Those of the widest domain that the loss allows."""
    positive = np.concatenate([[1.0, 2, 7], np.exp(rng.uniform(-3, 3, 3))])
    if loss.link in BINARY_LINKS:
        return np.array([-1.0, 1] if loss.link == Link.MARGIN else [0, 0.3, 1])
    if isinstance(loss, _Compiled) and loss.link == Link.LOG:
        return positive
    for targets in [np.concatenate([[0], positive, -positive]), np.append(0, positive)][loss.link == Link.LOG :]:
        if np.isfinite(_call(loss, "value", targets, np.full(len(targets), 0.5))).all():
            return targets
    return positive


def _fail(loss: Loss, name: str, at: Any, y: Floats, z: Floats, finding: str) -> None:
    raise AssertionError(f"{loss!r}.{name} is wrong at y={y[at]:.6g}, z={z[at]:.6g}: {finding}")


def _call(loss: Loss, name: str, y: Floats, z: Floats) -> Floats:
    try:
        return call(loss, name, y, z)
    except ValueError as error:
        raise AssertionError(f"{loss!r}.{name} fails on read-only vectors of {len(z)} rows: {error}") from error


def _check_rows(loss: Loss, name: str, y: Floats, z: Floats) -> None:
    whole = _call(loss, name, y, z)
    if not (finite := np.isfinite(whole)).all():
        _fail(loss, name, finite.argmin(), y, z, f"it is {whole[finite.argmin()]}. For a narrower domain, give y and z")
    part = call(loss, name, y[::-3].copy(), z[::-3].copy())
    if not (same := np.isclose(part, whole[::-3], rtol=1e-9, atol=1e-12)).all():
        _fail(loss, name, same.argmin(), y[::-3], z[::-3], "it changes with the other rows of the batch")


def _check_slope(loss: Loss, integral: str, name: str, y: Floats, z: Floats) -> None:
    given, here, step = call(loss, name, y, z), call(loss, integral, y, z), 1e-6 * np.maximum(np.abs(z), 1)
    sides = np.array([(call(loss, integral, y, z + h) - here) / ((z + h) - z) for h in (-step, step)])
    # Terms of size 1 may have cancelled in a value near zero.
    rounding = 1e-14 * (np.abs(here) + np.abs(z * given) + np.abs(y) + 1) / step
    excess = np.maximum(sides.min(axis=0) - given, given - sides.max(axis=0)) - rounding - 1e-5 * np.abs(given)
    if (excess > 0).any():
        at = np.argmax(excess / (np.abs(sides).max(axis=0) + np.abs(given) + rounding))
        finding = f"it is {given[at]:.6g}, but the slope of {integral} in z is {sides[:, at].mean():.6g}"
        _fail(loss, name, at, y, z, finding)


class _Compiled(Loss):
    """A built-in loss with the methods of a user's."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        vars(self)["link"] = loss.link

    def __repr__(self) -> str:
        return repr(self.loss)

    def _terms(self, y: Floats, z: Floats) -> Floats:
        kernel, rows = self.loss._kernel(), (Data(1, None, y[i : i + 1]) for i in range(len(y)))
        found = (_fastrisk.gradient(kernel, row, z[i : i + 1], None) for i, row in enumerate(rows))
        return np.array([(value, slope[0]) for value, slope in found])

    def value(self, y: Floats, z: Floats) -> Floats:
        return self._terms(y, z)[:, 0]

    def derivative(self, y: Floats, z: Floats) -> Floats:
        return self._terms(y, z)[:, 1]
