"""The density of the residuals at a fitted quantile, which stands in for the curvature that its loss lacks."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from fastrisk import _fastrisk, losses
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._hypotheses import Parametric

EXACT_SHARE, TYPICAL_LEVEL = 1e-4, 0.75
"""The fit passes through a row if its residual is below this share of that quantile of the residuals' sizes."""
ROWS_A_PARAMETER = 3
"""The bandwidth takes in at least so many, since each parameter draws the nearest rows to the fit."""


def slopes_of(loss: losses.Loss, has_laplace_family: bool) -> tuple[float, float] | None:
    """The slopes in the score on either side of the kink, if the loss is a quantile's."""
    if isinstance(loss, losses.Quantile):
        return -loss.q, 1 - loss.q
    return (-1.0, 1.0) if has_laplace_family else None


def _hall_sheather(q: float, n: float) -> float:
    """Hall and Sheather's (1988) bandwidth for a 95% interval, as a share of the rows on each side."""
    from scipy.special import ndtri

    z = ndtri(q)
    shape = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
    return float(min((ndtri(0.975) ** 2 * shape / n) ** (1 / 3), q, 1 - q))


class Density(NamedTuple):
    """Powell's (1991) kernel estimate."""

    mean: float
    width: float
    """Half that of Epanechnikov's kernel."""
    exact: float
    """Residuals up to this size count as zero."""
    near_share: float
    """The share of the rows that the bandwidth takes in."""

    @classmethod
    def at(cls, f: Parametric, data: Data, slopes: tuple[float, float], parameters: float) -> Self | None:
        """The width comes from a histogram of the residuals, so it suits any units and tails. None for an exact fit."""
        bins = _fastrisk.histogram(CompiledLoss("absolute"), data, f.params, f.shift)
        low, high, weights = np.transpose(bins)
        # The fit passes through at least one row for each parameter.
        through = min(parameters / data.n, 1)
        typical = np.interp(through + TYPICAL_LEVEL * (1 - through), weights.cumsum() / weights.sum(), high)
        is_free = low > EXACT_SHARE * typical
        if not is_free.any():
            return None
        low, high, shares = low[is_free], high[is_free], weights[is_free] / weights[is_free].sum()
        q = slopes[0] / (slopes[0] - slopes[1])
        near_share = max(2 * _hall_sheather(q, data.n), min(ROWS_A_PARAMETER * through, q, 1 - q))
        edges, below = np.column_stack([low, high]).ravel(), np.append(0, shares.cumsum()).repeat(2)[1:-1]
        width = 2 * float(np.interp(near_share, below, edges))
        kernel = 0.75 / width * np.maximum(1 - ((low + high) / (2 * width)) ** 2, 0)
        return cls(float(kernel @ shares), width, EXACT_SHARE * float(typical), near_share)

    def kernel(self, slopes: tuple[float, float], is_signed: bool) -> CompiledLoss:
        """Clusters need each row's own slope. Otherwise its square is known, which spares small levels the noise."""
        return CompiledLoss("quantile_density", *slopes, self.mean, self.width, self.exact, float(is_signed))
