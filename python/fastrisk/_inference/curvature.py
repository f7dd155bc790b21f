"""The curvature of a fit's objective, which standard errors and leave-one-out both invert."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data.binding import moments
from fastrisk._fastrisk import Data, Kernel
from fastrisk._solution import Constraints
from fastrisk._values import Floats

MOST_PARAMETERS = 4096
"""The most free parameters, as the work takes a square matrix of them."""
LEAST_EIGENVALUE = 1e-5
"""Of the Hessian with a unit diagonal. Below it, the inverse has fewer than eleven digits."""


@dataclass(frozen=True)
class Curvature:
    """Parameters count a row of `params` for each of `columns`, flattened. Values are means over the rows."""

    columns: list[int]
    basis: Floats
    """Its columns make the objective's Hessian the identity and the penalty's diagonal. Fixed parameters get zeros."""
    penalty_share: Floats
    """That diagonal."""
    gradient: Floats
    """Of the risk."""
    penalty_gradient: Floats
    risk: float
    weight: float
    is_singular: bool
    is_well_conditioned: bool
    """Whether products of the columns as they are kept enough digits."""

    @classmethod
    def at(
        cls,
        kernel: Kernel,
        data: Data,
        params: Floats,
        shift: Floats | None,
        constraints: Constraints,
        independent: bool,
    ) -> Self:
        """`independent` vouches for the columns, so that a tiny curvature is resolved, and not taken for zero."""
        free = free_parameters(params, constraints)
        columns, outputs = np.flatnonzero(free.any(axis=1)).tolist(), params.shape[1]
        kept, size = free[columns].ravel(), len(columns) * outputs
        ridge, slope = _penalty_terms(data, params, constraints, columns)
        weight, total, gradient, hessian = _fastrisk.hessian((kernel, data, params, shift), columns, None)
        basis = np.eye(size)[:, kept]
        matrix = (hessian.reshape(size, size) / weight + ridge)[np.ix_(kept, kept)]
        for refinements in range(3):
            spread = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
            values, vectors = np.linalg.eigh(matrix / np.outer(spread, spread))
            is_well_conditioned = refinements == 0 and bool(values.min(initial=1) > LEAST_EIGENVALUE)
            last = values.min(initial=1) > LEAST_EIGENVALUE or not independent or outputs > 1 or refinements == 2
            chosen = values > 1e-12 if last else slice(None)
            basis = basis @ (vectors / spread[:, None])[:, chosen] / np.sqrt(values[chosen].clip(1e-15))
            if last:
                break
            # Products formed in the new basis keep the digits that the first ones lost.
            whitened = _fastrisk.hessian((kernel, data, params, shift), columns, basis)[3]
            matrix = whitened.reshape(basis.shape[1], -1) / weight + basis.T @ ridge @ basis
        shares, turn = np.linalg.eigh(basis.T @ ridge @ basis) if ridge.any() else (np.zeros(basis.shape[1]), None)
        # Shifting all of a column's classes changes nothing, unless the penalty sees it.
        redundant = np.count_nonzero(free[columns].all(axis=1) & (np.diag(ridge)[::outputs] == 0)) if outputs > 1 else 0
        gradient = gradient.reshape(-1, outputs)[columns].ravel() / weight
        basis = basis if turn is None else basis @ turn
        is_singular = basis.shape[1] < kept.sum() - redundant
        return cls(columns, basis, shares, gradient, slope, total / weight, weight, is_singular, is_well_conditioned)


def free_parameters(params: Floats, constraints: Constraints) -> NDArray[np.bool_]:
    """Which parameters lie on no kink or bound."""
    coef = params[:-1]
    free = (
        (coef > constraints.lower[:, None])
        & (coef < constraints.upper[:, None])
        & ((coef != 0) | (constraints.l1[:, None] == 0))
    )
    for group in map(list, constraints.groups if constraints.group_weight else ()):
        free[group] &= coef[group].any()
    return np.vstack([free, np.full(params.shape[1], constraints.intercept)])


def _penalty_terms(data: Data, params: Floats, constraints: Constraints, columns: list[int]) -> tuple[Floats, Floats]:
    """The penalty's Hessian and gradient in the parameters of these columns."""
    outputs, spread = params.shape[1], np.ones(len(params))
    if constraints.standardize:
        variance = moments(data)[1, :-1]
        spread[:-1] = np.sqrt(np.where(variance > 0, variance, 1))
    l1, l2 = np.append(constraints.l1, 0) * spread, np.append(constraints.l2, 0) * spread**2
    w, spread = params[columns].ravel(), spread[columns].repeat(outputs)
    hessian = np.diag(l2[columns].repeat(outputs))
    gradient = np.diag(hessian) * w + l1[columns].repeat(outputs) * np.sign(w)
    for group in constraints.groups if constraints.group_weight else ():
        members = np.flatnonzero(np.isin(columns, group).repeat(outputs))
        if norm := np.linalg.norm(spread[members] * w[members]):
            slope = spread[members] ** 2 * w[members] / norm
            gradient[members] += constraints.group_weight * slope
            hessian[np.ix_(members, members)] += (
                constraints.group_weight / norm * (np.diag(spread[members] ** 2) - np.outer(slope, slope))
            )
    return hessian, gradient
