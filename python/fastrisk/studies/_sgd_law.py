"""The exact mean excess risk of one-pass SGD on Gaussian least squares, where its conditions hold."""

import math

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk, designs
from fastrisk._method import Method
from fastrisk._models import Linear
from fastrisk._population.distributions import Joint, Population
from fastrisk._population.noise import AdditiveNoise, NoNoise, noise_of
from fastrisk._population.scoring import linear
from fastrisk._values import Floats
from fastrisk.algorithms import SGD
from fastrisk.losses import Loss, Squared
from fastrisk.studies._laws import MOST_EIGENVALUES
from fastrisk.studies._result import Law

FORMULA = "exact for SGD"


def _spectrum(design: designs.Gaussian, errors: Floats) -> Floats:
    """For each distinct eigenvalue of the covariance, the arrays of the engine's `Spectrum`."""
    if design._factor is None or design._factor.ndim == 1:
        eigenvalues = np.ones(design.d) if design.cov is None else design.cov
    else:
        eigenvalues, basis = np.linalg.eigh(design.cov)
        eigenvalues, errors = eigenvalues.clip(0), errors @ basis
    distinct, places, counts = np.unique(eigenvalues, return_inverse=True, return_counts=True)
    return np.array([distinct, counts * distinct, distinct**2, np.bincount(places, errors**2)])


def _values(methods: list[Method], updates: NDArray[np.int64], start: Floats | None, P: Population) -> Floats | float:
    """Of methods that differ only in their SGD."""
    model, strategy = methods[0].model, methods[0].strategy.as_srm(1)
    if model not in (Linear(), Linear(intercept=False)) or not isinstance(strategy.loss, Squared) or strategy.lam != 0:
        return math.nan
    if not (isinstance(P, Joint) and isinstance(P.design, designs.Gaussian)) or P._family._varies_by_row:
        return math.nan
    truth, noise = linear(P.truth, P.design.d), noise_of(P._family)
    is_too_large = P.design.cov is not None and P.design.cov.ndim == 2 and P.design.d > MOST_EIGENVALUES
    if truth is None or not isinstance(noise, AdditiveNoise | NoNoise) or is_too_large:
        return math.nan
    errors, variance = (-truth if start is None else start - truth)[:, 0], float(noise.variance(np.zeros(1))[0])
    spectrum, missed = _spectrum(P.design, errors[:-1]), errors[-1] ** 2
    if methods[0]._scores.intercept:
        spectrum, missed = np.column_stack([spectrum, [1.0, 1.0, -1.0, missed]]), 0.0
    if not math.isfinite(variance):
        return math.nan
    # An intercept that the model lacks is noise to it.
    runs = [(method._recipe, own) for method, own in zip(methods, updates.tolist(), strict=True)]
    return np.reshape(_fastrisk.sgd_laws(list(spectrum), variance + missed, runs), updates.shape) + float(missed)


def sgd_law(
    methods: list[Method], updates: NDArray[np.int64], start: Floats | None, loss: Loss, P: Population | None
) -> Law:
    """For each method at its ascending counts of updates. P is None unless it gives each row once, and judges too."""
    values = np.full(updates.shape, math.nan)
    places = [k for k, method in enumerate(methods) if isinstance(method.algorithm, SGD) and method.algorithm.step]
    if places and P is not None and isinstance(loss, Squared):
        values[places] = _values([methods[k] for k in places], updates[places], start, P)
    return Law(FORMULA, "mean", values)
