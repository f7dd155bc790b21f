"""The variance of any linear function of the estimates, with no matrix of all pairs of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._hypotheses import Parametric
from fastrisk._values import Floats

LEAST_RELIANCE = 1e-6
"""An estimate rests on some rows if they give more than this share of its variance under the model."""
LEAST_DESIGN_EFFECT = 0.1
"""A sandwich is doubted below this share of the variance that independent, equally noisy rows would give."""

Flags = NDArray[np.bool_]
Moves = Callable[[Floats], Floats]
"""From directions in the engine's parameters, one a column, to how far some functions move, along the last axis."""


class Form(NamedTuple):
    """A quadratic form over the engine's parameters: the symmetric part of left·rightᵀ, plus a sparse part.

    That part lies among the levels of a large factor, which the engine has eliminated.
    """

    left: Floats
    right: Floats
    of_levels: Floats = np.empty(0)
    """Its diagonal. Empty if there is no such factor."""
    shared: Any = ()
    """Its other entries, as a sum of terms factor·TᵀT. Each is the factor and the rows, columns and values of T."""

    @classmethod
    def square(cls, root: Floats, of_levels: Floats | None = None) -> Form:
        return cls(root, root) if of_levels is None else cls(root, root, of_levels)

    def shared_terms(self) -> Iterator[tuple[float, Any]]:
        """Each factor with its T, which has an empty last column beyond those of the parameters."""
        from scipy import sparse

        for factor, clusters, columns, values in self.shared:
            yield factor, sparse.csc_array((values, (clusters, columns)), (clusters.max() + 1, len(self.of_levels) + 1))

    def _sparse_part_at(self, inputs: Any) -> Floats:
        """For each row of a CSR matrix, whose columns are the parameters but the intercept."""
        columns = np.flatnonzero(self.of_levels)
        levels = inputs[:, columns]
        total, has_several = levels**2 @ self.of_levels[columns], np.diff(levels.indptr) > 1
        mixed = levels[has_several]
        for factor, sums in self.shared_terms():
            own = sums[:, columns]
            off_diagonal = ((mixed @ own.T) ** 2).sum(axis=1) - mixed**2 @ (own**2).sum(axis=0)
            total[has_several] += factor * off_diagonal
        return np.asarray(total)

    def at(self, moves: Moves, width: int, inputs: Any = None) -> Floats:
        """Its value for each function, from so many directions at a time.

        Each must be at most one of those levels plus other parameters, unless `inputs` has their coefficients as rows.
        """
        total: Any = 0.0
        if self.of_levels.size:
            total = moves(self.of_levels[:, None])[..., 0] if inputs is None else self._sparse_part_at(inputs)
        for first in range(0, self.left.shape[1], width):
            left = moves(self.left[:, first : first + width])
            right = left if self.right is self.left else moves(self.right[:, first : first + width])
            total = total + np.einsum("...c,...c->...", left, right)
        return np.asarray(total)


class Judged(NamedTuple):
    """Some linear functions of the estimates. The flags say why a variance is NaN."""

    variance: Floats
    aliased: Flags
    separated: Flags
    exact: Flags
    """It rests on a row of leverage 1."""
    unknown: Flags
    """It holds a level of one of several large factors."""
    negative: Flags


@dataclass(frozen=True, eq=False)
class Variances:
    f: Parametric
    has_intercept: bool
    ridge: Floats
    """The penalty's part of the mean objective's Hessian, for each column."""
    inverse: Form
    """The inverse Hessian of the mean objective."""
    errors: Form
    factor: float
    """The covariance is `errors` times this."""
    reliance: Form | None
    """The part of `inverse` that rests on rows of leverage 1."""
    aliased: Floats
    separated: Floats
    """Flat directions. A function is identified if it moves less along them than its root of `inverse`."""
    before_separation: Form | None
    """Under separation, this takes the place of `inverse` for `aliased`."""
    has_levels: bool
    """False if several factors were eliminated, whose levels then have no errors."""
    is_difference: bool
    """Whether the covariance is a difference, as two-way clustering gives, and so may be negative."""

    def judge(self, moves: Moves, shape: tuple[int, ...], width: int, inputs: Any = None) -> Judged:
        """`shape` is that of the functions. The others are as in `Form.at`."""

        def at(form: Form) -> Floats:
            return np.broadcast_to(form.at(moves, width, inputs), shape)

        variance, never = self.factor * at(self.errors), np.zeros(shape, bool)
        aliased = separated = exact = unknown = never
        if self.aliased.size or self.separated.size or self.reliance:
            inverse = at(self.inverse)
            if self.aliased.size:
                aliased = at(Form.square(self.aliased)) > at(self.before_separation or self.inverse)
            separated = (at(Form.square(self.separated)) > inverse) & ~aliased
            if self.reliance:
                exact = (at(self.reliance) > LEAST_RELIANCE * inverse) & ~(aliased | separated)
        if not self.has_levels:
            unknown = at(Form.square(self.inverse.of_levels[:, None])) > 0
        is_lost = aliased | separated | exact | unknown
        # Otherwise a negative variance is a rounded zero, as of the mean of equal targets.
        negative = (variance < 0) & ~is_lost if self.is_difference else never
        variance = np.where(is_lost | negative, np.nan, np.maximum(variance, 0))
        return Judged(variance, aliased, separated, exact, unknown, negative)

    def of_terms(self, directions: Floats) -> Floats:
        """How far the flattened estimates move. They are in the user's units, with the intercept first."""
        rows, outputs = self.f.params.shape
        params = directions.reshape(rows, outputs * directions.shape[1])
        moved = np.roll(replace(self.f, params=params)._in_user_units(), 1, axis=0)[0 if self.has_intercept else 1 :]
        return moved.reshape(len(moved) * outputs, directions.shape[1])

    @cached_property
    def terms(self) -> Judged:
        """The flattened estimates."""
        size = self.f.params.size
        return self.judge(self.of_terms, (len(self.of_terms(np.zeros((size, 1)))),), size)

    def is_understated(self, typical_variance: float) -> Flags:
        """Which flattened estimates have far less variance than `inverse` times this, which rows that were
        independent and equally noisy would give. A fit leaves no residual to a unit that alone informs an estimate."""
        plain = typical_variance * self.inverse.at(self.of_terms, self.f.params.size)
        return self.terms.variance < LEAST_DESIGN_EFFECT * plain

    @cached_property
    def level_places(self) -> NDArray[np.intp]:
        """For each of the flattened estimates, its parameter if it is an eliminated level, and otherwise -1."""
        is_level = self.inverse.of_levels > 0
        if not is_level.size:
            return np.full(len(self.terms.variance), -1)
        marks = np.where(is_level, np.arange(1.0, len(is_level) + 1), 0)
        return self.of_terms(marks[:, None])[:, 0].astype(np.intp) - 1

    def is_penalised(self, chosen: NDArray[np.intp]) -> bool:
        """Whether any of these flattened estimates of an additive model has a penalty."""
        return bool(np.append([0] * self.has_intercept, self.ridge)[chosen // self.f.outputs].any())

    def among_levels(self, chosen: NDArray[np.intp]) -> Any:
        """The sparse part of `errors` over some of the flattened estimates, as a sparse matrix."""
        from scipy import sparse

        places = self.level_places[chosen]
        matrix = sparse.csr_array((len(chosen), len(chosen)))
        for factor, sums in self.errors.shared_terms():
            # The empty last column stands for the estimates that are no levels.
            own = sums[:, places]
            matrix = matrix + factor * (own.T @ own)
        diagonal = np.append(self.errors.of_levels, 0)[places]
        return matrix + sparse.diags_array(diagonal - matrix.diagonal())

    def matrix(self) -> Floats:
        """The covariance of the flattened estimates."""
        left, variance = self.of_terms(self.errors.left), self.terms.variance
        matrix = left @ (left if self.errors.right is self.errors.left else self.of_terms(self.errors.right)).T
        if self.errors.right is not self.errors.left:
            matrix = (matrix + matrix.T) / 2
        if self.errors.of_levels.size:
            entries = self.among_levels(np.arange(len(left))).tocoo()
            matrix[entries.row, entries.col] += entries.data
        matrix *= self.factor
        matrix[np.isnan(variance)] = matrix[:, np.isnan(variance)] = np.nan
        np.fill_diagonal(matrix, variance)
        return matrix
