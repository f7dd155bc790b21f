"""What a fit sends to the engine, and what comes back."""

from typing import NamedTuple

from fastrisk._values import Floats


class Constraints(NamedTuple):
    """The penalty, times lam, and the bounds, with an entry for each feature."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    groups: tuple[tuple[int, ...], ...]
    group_weight: float
    standardize: bool
    intercept: bool


class Solution(NamedTuple):
    """The engine's answer, under the family's base loss if there is a family."""

    params: Floats
    shift: Floats
    objective: float
    risk: float
    status: str
    columns: list[int]
    """Those along which the objective falls for ever."""
    gap: float
    certified: bool
    rounding: float
    rank: int | None
    history: Floats
