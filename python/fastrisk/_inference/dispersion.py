"""Pearson's test of whether y varies more than its family allows."""

from __future__ import annotations

from typing import NamedTuple

from fastrisk import _fastrisk, families
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._hypotheses import Parametric

LEVEL = 0.01
"""Of the one-sided test. A false alarm costs little, since the sandwich is valid either way."""


class Residuals(NamedTuple):
    """Weighted means over the training rows."""

    pearson: float
    """Of the squared Pearson residuals."""
    least_loss: float
    """Of the loss of a perfect fit."""
    n: float
    """The sample size, without the rows of no exposure."""


def is_overdispersed(family: families.Family, f: Parametric, data: Data, parameters: float) -> bool:
    """For unweighted or counted rows, under a family with no free scale.

    Single trials cannot be overdispersed, and under Student's t the statistic is not chi-squared.
    """
    from scipy.special import chdtrc

    # A squared Pearson residual has a variance of 2 × this.
    spread = 1.0
    if isinstance(family, families.Poisson):
        excess, n = _fastrisk.pearson(CompiledLoss("poisson_excess"), data, f.params, f.shift)
        statistic = n + data.n * excess
    elif isinstance(family, families.NegativeBinomial) and family.shape is not None:
        excess, n = _fastrisk.pearson(CompiledLoss("negative_binomial_excess", family.shape), data, f.params, f.shift)
        statistic, spread = n + data.n * excess, 1 + 1 / family.shape
    elif isinstance(family, families.Gaussian) and family.sd is not None:
        mean, n = _fastrisk.pearson(CompiledLoss("squared"), data, f.params, f.shift)
        statistic = data.n * mean / family.sd**2
    elif isinstance(family, families.Gamma) and family.shape is not None:
        mean, n = _fastrisk.pearson(CompiledLoss("pearson", 2.0), data, f.params, f.shift)
        statistic, spread = data.n * mean * family.shape, 1 + 3 / family.shape
    else:
        return False
    # Satterthwaite's approximation: a multiple of chi-squared with the statistic's mean and variance.
    df = n - parameters
    return df > 0 and bool(chdtrc(df / spread, max(statistic, 0) / spread) < LEVEL)
