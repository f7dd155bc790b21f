"""The mean squared difference of two networks without biases, under a Gaussian design."""

import math

import numpy as np

from fastrisk._hypotheses import Hypothesis
from fastrisk._network import NetworkHypothesis
from fastrisk._values import Floats
from fastrisk.designs import Design, Gaussian


def _arc_cosine(products: Floats) -> Floats:
    """The mean product of two ReLU units whose inputs have these covariances (Cho and Saul 2009)."""
    lengths = np.sqrt(np.diag(products))
    sizes = np.outer(lengths, lengths)
    cosines = np.divide(products, sizes, out=np.zeros_like(sizes), where=sizes > 0).clip(-1, 1)
    return np.asarray(sizes * (np.sqrt(1 - cosines**2) + np.arccos(-cosines) * cosines) / math.tau)


def _arc_sine(products: Floats) -> Floats:
    """The same for erf(z/√2) (Saad and Solla 1995)."""
    lengths = np.sqrt(1 + np.diag(products))
    return np.asarray(np.arcsin((products / np.outer(lengths, lengths)).clip(-1, 1)) * 2 / math.pi)


KERNELS = {"relu": _arc_cosine, "erf": _arc_sine}


def mean_squared_difference(f: Hypothesis, truth: Hypothesis, design: Design) -> float | None:
    """None where there is no formula. Its error is the rounding of the networks' own mean squares."""
    student, teacher = f._scorer, truth._scorer
    if not (isinstance(student, NetworkHypothesis) and isinstance(teacher, NetworkHypothesis)):
        return None
    activation, own, true = student.network.activation, student._user_layers(), teacher._user_layers()
    if not isinstance(design, Gaussian) or activation != teacher.network.activation or activation not in KERNELS:
        return None
    if own.biases.any() or true.biases.any() or own.intercepts.any() or true.intercepts.any():
        return None
    units = design._whitened(np.vstack([own.weights.T, true.weights.T]))
    outputs = np.concatenate([own.output[:, 0], -true.output[:, 0]])
    value = float(outputs @ KERNELS[activation](units @ units.T) @ outputs)
    return max(value, 0.0) if math.isfinite(value) else math.inf
