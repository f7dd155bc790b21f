"""Wald's test that some coefficients are all zero."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._bases import PolynomialBasis, terms
from fastrisk._hypotheses import Parametric
from fastrisk._inference.variances import Form, Variances
from fastrisk._values import Floats
from fastrisk.terms import name_of

MOST_DENSE = 2000
"""The test of more levels than this forms no matrix of them all."""
LEAST_SINGULAR_VALUE = 1e-6
"""Among directions of unit length, a smaller one is the rounding of a dependence."""
LEAST_EDF = 1e-3
"""With fewer effective degrees of freedom, a test's reference distribution is lost in rounding."""
LEAST_VARIANCE = 1e-10
"""Where the inverse Hessian is the identity, a smaller share of the largest variance is a rounded zero."""
EXACTLY_FLAT = 1e100
"""The entry that the engine gives a flat direction at a level with no curvature."""

_SINGULAR = "their covariance is not positive definite, as with too few clusters, or levels within them"


class Test(NamedTuple):
    statistic: float
    """Chi-squared, or F where a scale was estimated."""
    df: float
    """A whole number, unless the term has a roughness penalty."""
    p: float


def features_of(f: Parametric, term: Any) -> list[int]:
    """The positions of a term in `coef`. A column of a polynomial has every product that it enters."""
    if isinstance(basis := f.basis, PolynomialBasis):
        with suppress(ValueError):
            inputs = set(f._layout._replace(basis=None, size=len(basis.centre)).names().find("term", name_of(term)))
            products = terms(len(basis.centre), basis.degree, basis.blocks)
            return [place for place, product in enumerate(products) if any(j in inputs for j, _ in product)]
    return f._term_features(term)


def _in_stable_basis(variances: Variances, rows: NDArray[np.intp]) -> Variances:
    """Takes a polynomial's estimates as its Legendre coefficients, if these rows then state the same hypothesis.

    They do if they hold every multiple of each of their products. The powers of a far column are so correlated that
    a test of them would lose its digits.
    """
    basis, features = variances.f.basis, rows - variances.has_intercept
    if not isinstance(basis, PolynomialBasis) or basis.to_user is None or features.min() < 0:
        return variances
    products = terms(len(basis.centre), basis.degree, basis.blocks)
    tested = {frozenset(products[feature]) for feature in features}
    for product in set(map(frozenset, products)) - tested:
        for j, power in product:
            lowered = product - {(j, power)} | ({(j, power - 1)} if power > 1 else set())
            if lowered in tested:
                return variances
    to_legendre = np.eye(len(products)) if basis.mixing is None else basis.mixing
    basis = replace(basis, to_user=np.vstack([np.zeros(len(products)), to_legendre]))
    return replace(variances, f=replace(variances.f, basis=basis))


def wald(variances: Variances, rows: NDArray[np.intp], residual_df: float, is_smooth: bool) -> Test:
    """Tests the combinations of these rows of the estimates that have an error. With none, the statistic is NaN.

    `is_smooth` says that the penalty is roughness.
    """
    from scipy.special import chdtrc, fdtrc

    variances = _in_stable_basis(variances, rows)
    estimate = variances.of_terms(variances.f.params.reshape(-1, 1))[:, 0]
    outputs, judged = variances.f.outputs, variances.terms
    chosen = (rows[:, None] * outputs + np.arange(outputs)).ravel()
    chosen = chosen[~(judged.exact | judged.unknown | _has_no_rows(variances))[chosen]]
    square, df = 0.0, 0.0
    if (variances.level_places[chosen] >= 0).sum() > MOST_DENSE:
        square, df = _by_woodbury(variances, estimate[chosen], chosen)
    elif len(chosen):
        square, df = _by_whitening(variances, estimate[chosen], chosen, is_smooth)
    if df == 0:
        return Test(math.nan, 0, math.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        square = float(np.divide(square, variances.factor))
    if math.isinf(residual_df):
        return Test(square, df, float(chdtrc(df, square)))
    return Test(square / df, df, float(fdtrc(df, residual_df, square / df)))


def _has_no_rows(variances: Variances) -> NDArray[np.bool_]:
    """The eliminated levels with no curvature. They share one flat direction, so no contrast of them is identified."""
    if not variances.inverse.of_levels.size:
        return np.zeros(len(variances.level_places), bool)
    flat = np.column_stack([variances.aliased, variances.separated])
    is_empty = (flat == EXACTLY_FLAT).any(axis=1)
    return np.equal(variances.of_terms(is_empty[:, None].astype(float))[:, 0], 1)


def _flat(variances: Variances, directions: Floats, inverse: Form, chosen: NDArray[np.intp]) -> Floats:
    """How far the estimates move along flat directions, with zeros where that is only rounding."""
    if not directions.size:
        return np.empty((len(chosen), 0))
    flat, squares = variances.of_terms(directions)[chosen], inverse.at(variances.of_terms, len(directions))
    return np.where(flat**2 > np.broadcast_to(squares, variances.terms.variance.shape)[chosen, None], flat, 0)


def _contrasts(variances: Variances, chosen: NDArray[np.intp]) -> Floats:
    """Its columns span the identified combinations."""
    from scipy.linalg import null_space

    aliased = _flat(variances, variances.aliased, variances.before_separation or variances.inverse, chosen)
    flat = np.column_stack([aliased, _flat(variances, variances.separated, variances.inverse, chosen)])
    flat = flat[:, flat.any(axis=0)]
    flat /= abs(flat).max(axis=0)
    if (outputs := variances.f.outputs) > 1:
        # Adding a number to all classes of a term changes nothing either.
        flat = np.column_stack([flat, np.kron(np.eye(len(chosen) // outputs), np.ones((outputs, 1)))])
    if not flat.size:
        return np.eye(len(chosen))
    units = np.where(flat.any(axis=1), abs(flat).max(axis=1), 1)[:, None]
    return np.asarray(null_space((flat / units).T, LEAST_SINGULAR_VALUE) / units)


def _satterthwaite(variances: Variances, directions: Floats, errors: Floats) -> tuple[float, float]:
    """If a smooth term has no effect, its sum of squares along `directions` is about the first result times a
    chi-squared with the second as its degrees of freedom.

    The directions are the term's, in the basis, and make the inverse Hessian the identity. `errors` is the covariance
    along them. A sandwich is not inverted, as in Rao and Scott's (1984) second-order correction: the penalty leaves
    it almost no variance along the roughest directions.
    """
    basis = variances.inverse.left
    ridge = np.append(variances.ridge, 0).repeat(variances.f.outputs)
    moves = basis @ directions[: basis.shape[1]]
    penalty, identity = (moves.T * ridge) @ moves, np.eye(len(errors))
    if np.trace(identity - penalty) < LEAST_EDF:
        raise ValueError("these coefficients have no joint test: only the penalty informs them, as under separation")
    # For a given lam, the variance over repeated samples is the sandwich, or under the model F = I − P, where P is the
    # penalty's share of the precision. As in Wood (2013), the factor 2 − F allows for the choice of lam.
    is_sandwich = variances.errors is not variances.inverse
    shares = (errors if is_sandwich else identity - penalty) @ (identity + penalty)
    total, squares = float(np.trace(shares)), float((shares * shares.T).sum())
    return squares / total, total**2 / squares


def _by_whitening(
    variances: Variances, estimate: Floats, chosen: NDArray[np.intp], is_smooth: bool
) -> tuple[float, float]:
    """A QR factorisation makes the inverse Hessian the identity, which keeps the digits of correlated estimates."""
    from scipy.linalg import solve_triangular

    left, right = (variances.of_terms(part)[chosen] for part in variances.errors[:2])
    if (is_level := variances.level_places[chosen] >= 0).any():
        of_levels = np.sqrt(variances.inverse.of_levels[variances.level_places[chosen][is_level]])
        left = np.column_stack([left, np.eye(len(chosen))[:, is_level] * of_levels])
        right = np.column_stack([right, variances.among_levels(chosen).toarray()[:, is_level] / of_levels])
    contrasts = _contrasts(variances, chosen)
    if not contrasts.size:
        return 0.0, 0
    q, r = np.linalg.qr(left.T @ contrasts)
    half = solve_triangular(r, contrasts.T @ right, trans="T") @ q
    values, vectors = np.linalg.eigh((half + half.T) / 2)
    whitened = vectors.T @ solve_triangular(r, contrasts.T @ estimate, trans="T")
    if is_smooth and variances.is_penalised(chosen) and values[-1] > 0:
        # Two-way clusters may give negative variances, which count as zeros (Cameron, Gelbach and Miller 2011).
        scale, df = _satterthwaite(variances, q @ vectors, np.diag(np.maximum(values, 0)))
        return float(whitened @ whitened) / scale, df
    if values[0] <= LEAST_VARIANCE * values[-1]:
        raise ValueError(f"these coefficients have no joint test: {_SINGULAR}")
    return float((whitened**2 / values).sum()), len(values)


def _by_woodbury(variances: Variances, estimate: Floats, chosen: NDArray[np.intp]) -> tuple[float, int]:
    """The covariance of the levels of a large factor is a diagonal plus a matrix of low rank."""
    errors, places = variances.errors, variances.level_places[chosen]
    diagonal, of_inverse = errors.of_levels[places], variances.inverse.of_levels[places]
    shares = diagonal / of_inverse
    is_plain = places.min() >= 0 and np.isfinite(variances.terms.variance[chosen]).all() and not errors.shared
    if not is_plain or shares.min() <= LEAST_VARIANCE * shares.max():
        raise ValueError(
            f"over {MOST_DENSE:,} levels have a joint test only on their own, if all are identified, "
            "and under cov='model', 'HC1' or 'HC3'"
        )
    left, right = (variances.of_terms(part)[chosen] for part in errors[:2])
    # With U = [left, right] and V = [right, left]/2, the low rank is U·Vᵀ.
    u, v, weighted = np.column_stack([left, right]), np.column_stack([right, left]) / 2, estimate / diagonal
    inner = np.eye(u.shape[1]) + v.T @ (u / diagonal[:, None])
    return float(weighted @ estimate - (weighted @ u) @ np.linalg.solve(inner, weighted @ v)), len(chosen)
