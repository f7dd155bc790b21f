"""Tests for a user's own loss."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk import _fastrisk
from fastrisk._fastrisk import Data
from fastrisk._links import BINARY_LINKS, Link
from fastrisk._own_loss import call
from fastrisk._values import Floats
from fastrisk.losses import Loss, _BuiltIn, as_loss

__all__ = ["check_loss"]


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
