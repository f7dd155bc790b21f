"""Classes whose inputs are normal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._fastrisk import Sampler
from fastrisk._models import Conditional, Linear
from fastrisk._population.distributions import Joint
from fastrisk._values import Floats
from fastrisk.designs import Design, Gaussian, _frozen_copy
from fastrisk.families import Bernoulli, Categorical

SPANNED = 1e-8
"""A difference of means lies in the span of a singular cov if it leaves it by less than this share."""


@dataclass(frozen=True, repr=False, eq=False)
class Gaussians(Design):
    """The inputs of a `Mixture`: those of `component`, plus one of the `means`."""

    d: int
    component: Gaussian
    means: Floats
    shares: Floats

    def _sampler(self) -> Sampler:
        return Sampler.mixture(self.d, self.component._factor, self.means, self.shares.cumsum()[:-1].tolist())


class Mixture(Joint):
    """Class k has normal inputs with the mean `means[k]`. All classes share one covariance.

    The log-odds of the classes are then linear in x, so it is a `Joint` whose `truth` is the Bayes classifier.

    Args:
        means: A row for each class. Plain numbers are the means of one column.
        cov: A d × d covariance matrix, or the d variances. The default is the identity.
        weights: The classes' probabilities, of which only the ratios matter. By default they are equal.

    Examples:
        >>> P = fr.Mixture([[-1, 0], [1, 0]])
        >>> P.truth.coef, round(fr.expected_risk("zero_one", P.truth, P).value, 4)
        (array([2., 0.]), 0.1587)
    """

    design: Gaussians

    def __init__(self, means: ArrayLike, cov: Any = None, weights: ArrayLike | None = None) -> None:
        centres = _frozen_copy("means", means)
        if len(centres) < 2 or not centres.size:
            raise ValueError(f"means needs a row for each of at least two classes, but its shape is {centres.shape}")
        centres = centres.reshape(len(centres), -1)
        shares = np.ones(len(centres)) if weights is None else _frozen_copy("weights", weights)
        if shares.shape != (len(centres),) or shares.min() <= 0:
            raise ValueError(f"weights must be {len(centres)} positive numbers, one for each class, not {weights!r}")
        component = Gaussian(centres.shape[1], cov)
        design = Gaussians(component.d, component, centres, shares / shares.sum())
        # Linear discriminant analysis, with each class's log-odds against the first.
        coef = _solved(component, centres - centres[0])
        intercept = np.log(shares / shares[0]) - (coef * (centres + centres[0]) / 2).sum(axis=1)
        if len(centres) == 2:
            super().__init__(design, Conditional(Linear(), Bernoulli()).at(coef[1], intercept[1]))
        else:
            super().__init__(design, Conditional(Linear(), Categorical()).at(coef.T, intercept))

    def __repr__(self) -> str:
        parts = {"means": self.design.means, "cov": self.design.component.cov, "weights": self.design.shares}
        shown = (f"{name}={a.tolist() if a.size <= 12 else '...'}" for name, a in parts.items() if a is not None)
        return f"Mixture({', '.join(shown)})"


def _solved(component: Gaussian, gaps: Floats) -> Floats:
    """The rows of `gaps` times the inverse covariance."""
    if (cov := component.cov) is None:
        return gaps
    variances = np.diag(cov) if cov.ndim == 2 else cov
    scale = np.sqrt(np.where(variances > 0, variances, 1.0))
    scaled = gaps / scale
    if cov.ndim == 1:
        solved = spanned = scaled * (variances > 0)
    else:
        correlation = cov / scale / scale[:, None]
        solved = np.linalg.lstsq(correlation, scaled.T, rcond=None)[0].T
        spanned = solved @ correlation
    if abs(spanned - scaled).max() > SPANNED * max(abs(scaled).max(), abs(solved).max()):
        raise ValueError("the means differ along a direction in which cov has no variance, so no log-odds are finite")
    return np.asarray(solved / scale)
