"""The likelihood of a fit on its training rows."""

from __future__ import annotations

import math

import numpy as np

from fastrisk import families, losses
from fastrisk._data.arrays import weights
from fastrisk._data.dataset import Dataset
from fastrisk._data.memory import ArrayData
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


def has_plain_weights(rows: Dataset, data: Data) -> bool:
    return rows.is_weighted and not data.counts


def log_likelihood(family: families.Family, f: Parametric, data: Data, risk: float, rows: Dataset) -> float:
    """`risk` is that of the family's base loss. With a free scale only the ratios of the weights matter."""
    has_free_scale = family._has_free_scale
    if has_free_scale and risk <= 0:
        return math.inf
    if not family._is_complete:
        family = f.family if family._shapes_base and f.family else family._estimated(risk)
    mean = family._log_loss(risk, data, f.params, f.shift)
    total = data.n if has_free_scale else data.weight
    if not (isinstance(family, families.Gaussian) and has_plain_weights(rows, data)):
        return float(-total * mean)
    # A Gaussian's weights are precisions, so each row has one normalising constant, with its own variance.
    logs = sum(rows.inputs_only().map(_sum_of_log_weights, []))
    log_precisions = logs + data.n * math.log(total / data.weight)
    factor, constant = family._terms()
    return float(0.5 * log_precisions - total * factor * risk - data.n * constant)


def _sum_of_log_weights(part: ArrayData) -> float:
    given = weights(part.sample_weight)
    return float(np.log(given[given > 0].astype(float)).sum())
