"""Adaptive Gauss-Legendre quadrature. Panels are split at kinks, and halved until a Gauss-Lobatto rule agrees."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from fastrisk._values import Floats

Function = Callable[[Floats], Floats]
Functions = Callable[[NDArray[np.intp], Floats], Floats]
"""Many functions: it takes a column of their numbers, and a row of arguments for each."""

NORMAL_EDGES = np.array([-9, -6, -4, -2, 0, 2, 4, 6, 9.0])
"""The first panels of a mean over a standard normal variate."""
TOLERANCE = 1e-13
"""The error allowed to a panel or a tail, relative to the integral of the function's size."""
MOST_HALVINGS = 64
"""More halvings than a float64 has bits cannot refine a panel."""
MOST_KINKS = 16
"""A slope with more rough panels than this is taken to be rough everywhere."""
MOST_ROOTS = 100
"""Beyond so many kinks, halving finds them as cheaply as a search for roots."""
HERMITE_NODES = 16, 24
"""The coarser rule checks the finer. Both are exact to rounding for eˣ."""
REFERENCE_DEPTH, POLE_DEPTH, POLE_MARGIN = 12, 26, 10
"""Past `POLE_DEPTH` halvings, unsettled mass marks a pole if it has fallen 2**`POLE_MARGIN` times more slowly
since `REFERENCE_DEPTH` than it would around a jump."""
NEAR_OVERFLOW = 1e200
"""A function that is larger a unit before it becomes infinite has overflowed, and has not met a pole or a barrier."""
EXTRAPOLATION_ERROR = 1e-2
"""If two extrapolations of an overflowing tail differ by more than this share of the mean, the mean is infinite."""
TAIL_SPACING = 2.0
"""Between the heights that a tail is extrapolated from. Closer ones would magnify their rounding."""


class Estimate(NamedTuple):
    value: float
    error: float


@cache
def gauss(count: int = 16) -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def _lobatto() -> tuple[Floats, Floats]:
    """The Gauss-Lobatto rule of the degree of `gauss`. It has nodes at the ends and the middle, which that lacks."""
    legendre = np.polynomial.Legendre.basis(16)
    nodes = np.concatenate([[-1], legendre.deriv().roots().real, [1]])
    nodes[1:-1] -= legendre.deriv()(nodes[1:-1]) / legendre.deriv(2)(nodes[1:-1])
    return ((nodes + 1) / 2).clip(1e-12, 1 - 1e-12), 1 / (17 * 16 * legendre(nodes) ** 2)


@cache
def _hermite(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / math.sqrt(math.tau)


def hermite_means(functions: Functions, count: int, tolerance: float) -> Floats:
    """The means of so many analytic functions of a standard normal, by two Gauss-Hermite rules. NaN if they differ."""
    rows = np.arange(count)[:, None]
    coarse, fine = (
        (functions(rows, np.tile(nodes, (count, 1))) * weights).sum(axis=1)
        for nodes, weights in map(_hermite, HERMITE_NODES)
    )
    return np.where(abs(fine - coarse) <= tolerance * np.fmin(abs(fine), abs(coarse)), fine, math.nan)


def panels(edges: Floats) -> tuple[Floats, Floats]:
    """Nodes and weights between sorted edges, along the last axis."""
    (nodes, weights), width = gauss(), np.diff(edges)[..., None]
    shape = (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + width * nodes).reshape(shape), (width * weights).reshape(shape)


def normal_density(x: Floats) -> Floats:
    return np.exp(-0.5 * x * x) / math.sqrt(math.tau)


def weighted(weights: Floats, values: Any) -> Floats:
    """The product, with 0 wherever the weight is 0, even if the value is infinite."""
    return np.where(weights > 0, weights * values, 0.0)


def graded(finest: float, widest: float, ratio: float) -> Floats:
    """Offsets from a kink, on both sides, for panels that widen away from it."""
    steps = finest * ratio ** np.arange(max(math.ceil(math.log(widest / finest, ratio)), 0))
    return np.concatenate([-steps, [0.0], steps])


def _two_means(function: Function, left: Floats, width: Floats) -> Floats:
    """The mean over each panel, by a rule for the whole of it and by one for each half. `function` gets a row each."""
    (nodes, weights), (checks, check_weights) = gauss(), _lobatto()
    samples = function(left[:, None] + width[:, None] * np.concatenate([checks, nodes / 2, (nodes + 1) / 2]))
    weights = np.concatenate([check_weights, weights / 2, weights / 2])
    return np.asarray(np.add.reduceat(samples * weights, [0, len(checks)], axis=1).T)


def find_kinks(slope: Function, scale: float) -> tuple[float, ...] | None:
    """Where a slope jumps or bends sharply, within 256 × `scale` of zero. None if it does so all over."""
    # The edges avoid round numbers, since a kink exactly on an edge would be missed.
    edges = scale * (np.sinh(np.linspace(-6.25, 6.25, 26)) + 0.0137036)
    left, width = edges[:-1], np.diff(edges)
    size = abs(slope(edges))
    size = np.fmax(size[:-1], size[1:])
    # Halve the rough panels ten times, and then bisect each that is left down to rounding.
    for _ in range(10):
        whole, halves = _two_means(slope, left, width)
        rough = abs(whole - halves) > 1e-12 * size + 1e-15
        if rough.sum() > MOST_KINKS:
            return None
        if not rough.any():
            return ()
        left, width = np.concatenate([left[rough], left[rough] + width[rough] / 2]), np.tile(width[rough] / 2, 2)
        size, parents = np.tile(size[rough], 2), left[: rough.sum()]
    left, width = parents, 2 * width[: len(parents)]
    for _ in range(44):
        width = width / 2
        first, second = (abs(np.subtract(*_two_means(slope, start, width))) for start in (left, left + width))
        left = left + width * (second > first)
    return tuple(np.sort(left + width / 2).tolist())


def integrate_each(
    functions: Functions, edges: Floats, most: int | None = None, tolerance: float = TOLERANCE
) -> Floats:
    """Each function's integral over its row of sorted edges, its error, and the integral of its size.

    It gives up on a function, with that error, when over `most` of its panels still disagree: by default, a few
    more than it began with.
    """
    count, (owner, place) = len(edges), np.nonzero(np.diff(edges))
    left, width = edges[owner, place], edges[owner, place + 1] - edges[owner, place]
    value, error, size = found = np.zeros((3, count))
    earlier, most = np.full(count, math.inf), most or edges.shape[1] + 4

    def totals(values: Any) -> Floats:
        return np.asarray(np.bincount(owner, values, count), float)

    for depth in range(MOST_HALVINGS):
        whole, halves = _two_means(partial(functions, owner[:, None]), left, width) * width
        halves = np.where(np.isfinite(whole), halves, whole + halves)
        errors = abs(halves - whole)
        rough = errors > tolerance * (size + totals(abs(halves)))[owner]
        if rough.any():
            mass = totals(np.where(rough, abs(whole) + abs(halves), 0))
            earlier = mass if depth == REFERENCE_DEPTH else earlier
            # Each halving halves the unsettled mass around a jump. Around a pole it falls more slowly,
            # and not at all if the integral diverges.
            is_pole = (depth > POLE_DEPTH) & (mass > 2.0 ** (REFERENCE_DEPTH + POLE_MARGIN - depth) * earlier)
            is_at_rounding = totals(width < 1e-10 * abs(left)) > 0
            gives_up = (totals(rough) > most) | (depth == MOST_HALVINGS - 1) | (is_pole & is_at_rounding)
            diverges = gives_up & is_pole & (mass > 0.5 * earlier)
            value += np.where(diverges, np.copysign(math.inf, totals(halves)), 0)
            error += totals(np.where(rough & gives_up[owner], errors, 0))
            rough &= ~gives_up[owner]
        settled = np.where(rough, 0, halves)
        value += totals(settled)
        size += totals(abs(settled))
        if not rough.any():
            break
        owner, left, width = np.repeat(owner[rough], 2), np.repeat(left[rough], 2), np.repeat(width[rough] / 2, 2)
        left[1::2] += width[1::2]
    return found


def _alone(function: Function) -> Functions:
    return lambda _, x: function(x.ravel()).reshape(x.shape)


def integrate(function: Function, edges: Floats, most: int) -> Estimate:
    """The integral of a function of a vector."""
    value, error, _ = integrate_each(_alone(function), edges[None], most)[:, 0]
    return Estimate(float(value), float(error))


def interpolated(function: Function, x: Floats) -> Floats:
    """A costly function that is analytic in a wide strip, from its values at 16 nodes in each unit that x visits."""
    (units, places), nodes = np.unique(np.floor(x), return_inverse=True), gauss()[0]
    if len(x) <= len(units) * len(nodes):
        return function(x)
    values = function(np.add.outer(nodes, units).ravel()).reshape(len(nodes), -1)
    if not np.isfinite(values).all():
        return function(x)
    series = np.linalg.solve(chebyshev.chebvander(2 * nodes - 1, len(nodes) - 1), values)
    return np.asarray(chebyshev.chebval(2 * (x - units[places]) - 1, series[:, places], tensor=False))


def remainder(marks: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """The integral beyond the last of three marks, from the heights there, and its error.

    It is exact for a tail that falls exponentially, and infinite for one that falls no faster than 1/x.
    """
    steps, last = abs(np.diff(marks)), heights[..., 2]
    before, decay = (np.log(abs(heights[..., :2] / heights[..., 1:])) / steps).T
    slowing = (1 / decay - 1 / before) / steps.mean()
    beyond = np.where((decay > 1e-9) & ~(slowing > 0.95), last / decay, np.copysign(math.inf, last))
    error = np.where(np.isfinite(beyond), np.nan_to_num(abs(beyond * slowing / (1 - slowing))), 0)
    return np.where(last == 0, 0, beyond), error


def _normal_tail(logs: Floats, spacing: float) -> Floats:
    """The integral beyond the last of three evenly spaced heights, along the parabola through their logarithms."""
    from scipy.special import log_ndtr

    first, middle, last = logs.T
    bend, slope = (2 * middle - first - last) / spacing**2, (first - 4 * middle + 3 * last) / (2 * spacing)
    peak = slope / np.sqrt(bend)
    return np.where(bend > 0, np.exp(last + peak**2 / 2 + log_ndtr(peak) + np.log(math.tau / bend) / 2), math.inf)


def past_overflow(functions: Functions, edges: Floats, most: int | None = None) -> tuple[Floats, Floats]:
    """Each function's mean over a standard normal variate, and its error, where it overflows within its row of edges.

    An exponential times the density is again a normal curve, so that tail has a formula. The mean is infinite unless
    the curves from two sets of points agree.
    """
    rows, spacing = np.arange(len(edges))[:, None], TAIL_SPACING
    marks, ends = np.arange(math.floor(edges.max()) + 1.0), []
    tails, errors = np.zeros((2, len(edges)))
    for side in (-1, 1):
        values = functions(rows, np.tile(side * marks, (len(rows), 1)))
        # The last mark before the first value that is not finite.
        end = (np.logical_and.accumulate(np.isfinite(values), axis=1).sum(axis=1) - 1).clip(0)
        x = end[:, None] - spacing * np.arange(4, -1, -1)
        heights = functions(rows, side * x)
        logs, is_huge = np.log(heights) - (x * x + math.log(math.tau)) / 2, heights[:, -1] > NEAR_OVERFLOW
        tail, check = _normal_tail(logs[:, 2:], spacing), _normal_tail(logs[:, ::2], 2 * spacing)
        is_whole = end == len(marks) - 1
        tails += np.where(is_huge, tail, np.where(is_whole, 0, math.inf))
        errors += np.where(is_huge, abs(check - tail), abs(heights[:, -1]) * normal_density(end))
        ends.append(side * end[:, None])
    found = tails + integrate_each(lambda own, x: normal_density(x) * functions(own, x), edges.clip(*ends), most)[0]
    is_finite = np.isfinite(found) & (errors <= EXTRAPOLATION_ERROR * found)
    return np.where(is_finite, found, math.inf), np.where(is_finite, errors, 0)


def with_kinks(edges: Floats, switches: Function | None, finest: float) -> Floats:
    """The edges, with more around each place where a column of `switches` changes its sign."""
    from scipy.optimize import brentq

    if switches is None:
        return edges
    grid = np.linspace(edges[0], edges[-1], 513)
    positive = switches(grid) > 0

    def root(cell: int, column: int) -> float:
        def switch(x: float) -> float:
            return float(switches(np.array([x]))[0, column])

        low, high = grid[cell : cell + 2]
        if not switch(low) * switch(high) < 0:
            return float(min(low, high, key=lambda x: abs(switch(x))))
        return float(brentq(switch, low, high, xtol=1e-17 * (high - low), disp=False))

    roots = [root(*place) for place in np.argwhere(positive[1:] != positive[:-1])[:MOST_ROOTS]]
    around = np.add.outer(roots, graded(finest, (edges[-1] - edges[0]) / 16, 8)).ravel()
    return np.unique(np.concatenate([edges, around.clip(edges[0], edges[-1])]))


def normal_mean(function: Function, switches: Function | None, finest: float, most: int = 2048) -> Estimate:
    """The mean of a function of one standard normal variate. The range grows until the tails are negligible."""

    def integrand(x: Floats) -> Floats:
        return weighted(normal_density(x), function(x))

    for reach in (9, 13, 21, 37):
        beyond = np.arange(11.0, reach + 1, 2)
        edges = np.concatenate([-beyond[::-1], NORMAL_EDGES, beyond])
        split = with_kinks(edges, switches, finest)
        found, ends = integrate(integrand, split, most), abs(integrand(edges[[0, -1]]))
        if found.value == math.inf:
            return Estimate(*(part.item() for part in past_overflow(_alone(function), split[None], most)))
        if not math.isfinite(found.value) or ends.sum() <= TOLERANCE * abs(found.value) > 0:
            return found
        if found.value == 0 and switches is None:
            return found
    heights = integrand(np.concatenate([edges[2::-1], edges[-3:]])).reshape(2, 3)
    beyond, errors = remainder(edges[-3:], heights[ends > max(TOLERANCE * abs(found.value), 1e-100)])
    return Estimate(found.value + float(beyond.sum()), found.error + float(errors.sum()))
