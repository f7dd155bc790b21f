"""The likelihood of a fit on its training rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastrisk import families, losses
from fastrisk._data.arrays import weights
from fastrisk._data.partitions import Partitioned
from fastrisk._data.stores import Part, each
from fastrisk._fastrisk import Data
from fastrisk._hypotheses import Parametric


def family_of(loss: losses.Loss) -> families.Family | None:
    """The family whose likelihood a loss is. `Tweedie(1)` has a free dispersion, and so is only a quasi-likelihood."""
    pairs = [
        (losses.Squared(), families.Gaussian()),
        (losses.Absolute(), families.Laplace()),
        (losses.Logistic(), families.Bernoulli()),
        (losses.Softmax(), families.Categorical()),
        (losses.Poisson(), families.Poisson()),
        (losses.Gamma(), families.Gamma()),
        (losses.Tweedie(2), families.Gamma()),
    ]
    return next((family for one, family in pairs if one == loss), None)


def has_plain_weights(X: Any, sample_weight: Any, data: Data) -> bool:
    weighted = X.store.weighted if isinstance(X, Partitioned) else sample_weight is not None
    return weighted and not data.counts


def log_likelihood(
    family: families.Family, f: Parametric, data: Data, risk: float, X: Any, sample_weight: Any
) -> float:
    """`risk` is that of the family's base loss. With a free scale only the ratios of the weights matter."""
    has_free_scale = not family._is_complete
    if has_free_scale:
        if risk <= 0:
            return math.inf
        family = f.family if isinstance(family, families.StudentT) and f.family else family._estimated(risk)
    mean = family._log_loss(risk, data, f.params, f.shift)
    total = data.n if has_free_scale else data.weight
    if not (isinstance(family, families.Gaussian) and has_plain_weights(X, sample_weight, data)):
        return float(-total * mean)
    # A Gaussian's weights are precisions, so each row has one normalising constant, with its own variance.
    if isinstance(X, Partitioned):
        logs = sum(each(X.store, _sum_of_log_weights, [], False))
    else:
        logs = _sum_of_log_weights(Part(X, weight=sample_weight))
    log_precisions = logs + data.n * math.log(total / data.weight)
    factor, constant = family._terms()
    return float(0.5 * log_precisions - total * factor * risk - data.n * constant)


def _sum_of_log_weights(part: Part) -> float:
    given = weights(part.weight)
    return float(np.log(given[given > 0].astype(float)).sum())
