"""A fit as the engine's inference takes it, and the curvature of its objective."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._solution import Constraints
from fastrisk._values import Floats


class Fitted(NamedTuple):
    """A problem with its solution."""

    kernel: CompiledLoss
    data: Data
    params: Floats
    shift: Floats | None
    constraints: Constraints
    has_full_rank: bool
    """Whether the columns are known to be independent, or all have a ridge. That spares a pass."""
    separated_under: CompiledLoss | None = None
    """If the fit found separation, the loss that it minimised."""


class Curvature(NamedTuple):
    """Parameters count a row of `params` for each of `columns`, flattened. Values are means over the rows."""

    columns: list[int]
    basis: Floats
    """Its columns make the objective's Hessian the identity and the penalty's diagonal. Fixed parameters get zeros."""
    penalty_share: Floats
    """That diagonal."""
    penalty_gradient: Floats
    weight: float
    is_singular: bool

    @classmethod
    def at(
        cls,
        kernel: CompiledLoss,
        data: Data,
        params: Floats,
        shift: Floats | None,
        constraints: Constraints,
        has_full_rank: bool,
    ) -> Self:
        return cls(**_fastrisk.curvature(Fitted(kernel, data, params, shift, constraints, has_full_rank)))


def free_parameters(params: Floats, constraints: Constraints) -> NDArray[np.bool_]:
    """Which parameters lie on no kink or bound."""
    return _fastrisk.free_parameters(params, constraints).reshape(params.shape)
