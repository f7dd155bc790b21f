"""How flexible the splines of a fit are, and how uncertain its terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._values import Floats


def _blocks(basis: AdditiveBasis, outputs: int) -> list[NDArray[np.intp]]:
    """For each product, a row of parameters for each of its cells. A dropped one is negative.

    A surface is drawn without bands, and has none.
    """
    blocks = []
    for own, span in zip(basis.products, basis.spans, strict=True):
        cells = own.cells(span.start)
        parameters = (cells[..., None] * outputs + np.arange(outputs)).reshape(len(cells), cells[:1].size * outputs)
        blocks.append(parameters if len(own.curves) < 2 else parameters[:, :0])
    return blocks


def wanted_pairs(basis: AdditiveBasis, outputs: int) -> NDArray[np.intp]:
    """The pairs of parameters whose covariances `Smoothness.of` takes."""
    pairs = [np.stack(np.broadcast_arrays(own[:, :, None], own[:, None, :]), -1) for own in _blocks(basis, outputs)]
    return np.concatenate([own.reshape(-1, 2) for own in pairs]).clip(0)


@dataclass(frozen=True, eq=False)
class Smoothness:
    """From the normal approximation to the posterior, with the penalty as the prior (Wahba 1983)."""

    edf: tuple[float, ...]
    """One for each of the basis's `curves`."""
    covariances: tuple[Floats, ...]
    """For each product, a matrix for each of its cells."""

    @classmethod
    def of(cls, basis: AdditiveBasis, outputs: int, edf: Floats, covariances: Floats) -> Self:
        """From each parameter's degrees of freedom, and the covariances of `wanted_pairs`."""
        by_feature, blocks = edf.reshape(-1, outputs).sum(axis=1), _blocks(basis, outputs)
        parts = np.split(covariances, np.cumsum([own.size * own.shape[1] for own in blocks])[:-1])
        are_kept = [(own >= 0)[:, :, None] & (own >= 0)[:, None, :] for own in blocks]
        return cls(
            tuple(float(by_feature[cell[cell >= 0]].sum()) for *_, cell in basis.curves),
            tuple(np.where(kept, part.reshape(kept.shape), 0.0) for kept, part in zip(are_kept, parts, strict=True)),
        )
