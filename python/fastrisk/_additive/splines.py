"""B-splines in piecewise polynomial form, and the combinations of them in which roughness is a sum of squares.

Breaks are the interior knots with the two ends of the range.
"""

import numpy as np

from fastrisk._values import Floats


def _knots(breaks: Floats, degree: int) -> Floats:
    return np.pad(breaks, degree, mode="edge")


def _polynomials(breaks: Floats, degree: int) -> Floats:
    """By the Cox-de Boor recursion. Entry [s, p, k] is the coefficient of tᵖ in B-spline s + k, where t runs from 0 to
    1 over span s."""
    knots, spans = _knots(breaks, degree), np.arange(len(breaks) - 1)
    left, width = breaks[:-1, None], np.diff(breaks)[:, None]
    found = np.zeros((len(spans), degree + 1, degree + 1))
    found[:, 0, 0] = 1
    for order in range(1, degree + 1):
        lower, found = found, np.zeros_like(found)
        for k in range(order):
            start, stop = (knots[spans + degree + k + 1 - back, None] for back in (order, 0))
            share = lower[:, :, k] / (stop - start)
            times_t = width * np.roll(share, 1, axis=1)
            found[:, :, k] += (stop - left) * share - times_t
            found[:, :, k + 1] += (left - start) * share + times_t
    return found


def pieces(breaks: Floats, degree: int) -> Floats:
    """The table of the engine's `Spline`: a row for each span, and one for the tangent beyond each end."""
    spans, scales = _polynomials(breaks, degree), 1 / np.diff(breaks)
    below, above = np.zeros((2, 1, degree + 1, degree + 1))
    below[0, 0, 0], below[0, 1, :2] = 1, (-degree, degree)
    above[0, 0, -1], above[0, 1, -2:] = 1, (-degree, degree)
    coefficients = np.concatenate([below, spans, above]).reshape(len(breaks) + 1, -1)
    return np.column_stack([np.append(breaks[0], breaks), np.pad(scales, 1, mode="edge"), coefficients])


def roughness_root(breaks: Floats, degree: int) -> Floats:
    """R such that ∫ f″(x)² dx = ‖R·a‖² for the B-spline coefficients a of f. Gauss quadrature makes it exact."""
    nodes, weights = np.polynomial.legendre.leggauss(degree - 1)
    powers = np.arange(2, degree + 1)
    second_derivatives = powers * (powers - 1) * ((nodes[:, None] + 1) / 2) ** (powers - 2)
    values = np.sqrt(weights / 2)[:, None] * second_derivatives @ _polynomials(breaks, degree)[:, 2:]
    root = np.zeros((len(breaks) - 1, degree - 1, len(breaks) + degree - 1))
    for span, width in enumerate(np.diff(breaks)):
        root[span, :, span : span + degree + 1] = values[span] / width**1.5
    return root.reshape(-1, root.shape[-1])


def diagonalised(breaks: Floats, degree: int, means: Floats) -> tuple[Floats, Floats]:
    """A column of B-spline coefficients for each component, and each component's ∫ f″(x)² dx.

    The components are the constant, the line, and ever rougher waves, whose second derivatives are orthogonal. All but
    the constant have a mean of zero over rows in which the B-splines have these `means`.
    """
    from scipy.linalg import lapack

    count, extent = len(means), breaks[-1] - breaks[0]
    unit = (breaks - breaks[0]) / extent
    # The coefficients of the line are the Greville abscissae.
    line = np.convolve(_knots(unit, degree)[1:-1], np.ones(degree) / degree, "valid")
    rotation, triangle = np.linalg.qr(np.column_stack([np.ones(count), line]), "complete")
    # Unequal spans scale the rows of the root by many orders of magnitude. Jacobi's method still finds the small
    # singular values to full relative accuracy (Drmač and Veselić 2008). The options ask for that, and for V alone.
    values, _, vectors, work, *_ = lapack.dgejsv(roughness_root(unit, degree) @ rotation[:, 2:], joba=2, jobu=3, jobv=0)
    waves = rotation[:, 2:] @ vectors[:, ::-1]
    waves *= np.where(waves[0] < 0, -1, 1)
    components = np.sqrt(count) * np.column_stack([rotation[:, 1] * np.sign(triangle[1, 1]), waves])
    with np.errstate(over="ignore", divide="ignore"):
        roughness = count * (values[::-1] * work[0] / work[1]) ** 2 / extent**3
    return np.column_stack([np.ones(count), components - means @ components]), np.append([0.0, 0.0], roughness)
