"""Runs a user's loss on the engine's batches."""

from functools import partial
from typing import Any

import numpy as np

from fastrisk._fastrisk import CompiledLoss
from fastrisk._links import BINARY_LINKS, Link
from fastrisk._values import Floats

LINKS = (None, Link.IDENTITY, Link.LOG, Link.LOGIT, Link.MARGIN)
FAR = 300.0
"""A line search may try scores beyond this, at which the squares of exponentials overflow."""


def kernel(loss: Any) -> CompiledLoss:
    if loss.link not in LINKS:
        raise ValueError(f"the link of {loss!r} must be one of {LINKS}, not {loss.link!r}")
    return CompiledLoss.foreign(partial(_terms, loss), loss.link)


def call(loss: Any, name: str, y: Floats, z: Floats) -> Floats:
    """One of the loss's methods, which must give a real number for each row."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        result = np.asanyarray(getattr(loss, name)(y, z))
    if result.shape != z.shape or result.dtype.kind not in "biuf":
        found = f"{result.dtype} of shape {result.shape}"
        raise ValueError(f"{loss!r}.{name} must return a number for each of the {len(z)} rows, not {found}")
    if type(result) is np.ndarray and result.dtype == np.float64 and result.flags.carray:
        return result
    # numpy.ma hides a result outside a function's domain behind a mask, with a plausible number under it.
    return np.require(np.ma.filled(result.astype(float, copy=False), np.nan), np.float64, ["C", "A", "E"])


def _difference(loss: Any, y: Floats, z: Floats, step: Floats) -> Floats:
    above, below = z + step, z - step
    return (call(loss, "derivative", y, above) - call(loss, "derivative", y, below)) / (above - below)


def _curvature(loss: Any, y: Floats, z: Floats, slope: Floats) -> Floats:
    if hasattr(loss, "curvature"):
        return call(loss, "curvature", y, z)
    size = np.abs(y).max()
    step = 1e-6 * (min(size, 1.0) or 1.0) + 1e-10 * np.abs(z)
    curvature = _difference(loss, y, z, step)
    # Far from y, so short a step is lost in the rounding of the slope.
    if size > 1e3 and (lost := np.abs(curvature) * step < 1e-11 * np.abs(slope)).any():
        curvature[lost] = _difference(loss, y[lost], z[lost], step[lost] + 1e-6 * np.abs(y - z)[lost])
    return curvature


def _convex(curvature: Floats, slope: Floats, value: Floats) -> Floats:
    """The curvature of Newton's model, which must be convex."""
    if np.count_nonzero(curvature > 0) >= 0.02 * len(slope) or not value.sum() > 0:
        return np.fmax(curvature, 0)
    # Far from y a robust loss has none, and steps would be endless. A parabola of like slope and value stands in.
    return np.fmax(curvature, np.where(slope != 0, np.sum(slope**2) / (2 * value.sum()), 0.0))


def _refuse_nan(loss: Any, name: str, bad: Any, y: Floats, z: Floats) -> None:
    if bad.any():
        at = bad.argmax()
        remedy = "outside its domain, value must be infinity"
        raise ValueError(f"{loss!r}.{name} returned NaN at y={float(y[at])!r}, z={float(z[at])!r}: {remedy}")


def _terms(loss: Any, y: Floats, z: Floats, wanted: list[bool], clips: bool) -> list[Floats]:
    """Those wanted of the value, the slope and the curvature. `clips` asks for that of a convex model."""
    if loss.link in BINARY_LINKS:
        y = np.maximum(y, 0) if loss.link == Link.LOGIT else np.where(y > 0, 1.0, -1.0)
    y.flags.writeable = z.flags.writeable = False
    terms = []
    if wanted[0]:
        terms.append(call(loss, "value", y, z))
        if (bad := np.isnan(terms[0])).any():
            _refuse_nan(loss, "value", bad & ((np.abs(z) < FAR) | (loss.link == Link.IDENTITY)), y, z)
            terms[0] = np.where(bad, np.inf, terms[0])
    if wanted[1]:
        terms.append(slope := call(loss, "derivative", y, z))
        if (bad := np.isnan(slope)).any():
            _refuse_nan(loss, "derivative", bad & (np.isfinite(terms[0]) if wanted[0] else np.abs(z) < FAR), y, z)
        if wanted[2]:
            with np.errstate(over="ignore", invalid="ignore"):
                curvature = _curvature(loss, y, z, slope)
                terms.append(_convex(curvature, slope, terms[0]) if clips else np.nan_to_num(curvature))
    return terms
