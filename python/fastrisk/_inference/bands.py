"""Intervals for the mean of y at given rows. They are Wald's for the score, taken through the link."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastrisk._bases import Architecture
from fastrisk._data.dataset import Dataset
from fastrisk._data.memory import FrameData
from fastrisk._hypotheses import Hypothesis, Parametric, _scores
from fastrisk._inference.variances import Variances
from fastrisk._links import BERNOULLI_LINKS, Link, log_odds
from fastrisk._values import Floats

MOST_VALUES, LEAST_WIDTH = 1 << 22, 8
"""Each product with the rows has about so many values, and at least so many directions."""
DIFFERENCE_STEP = 1e-6
"""The slope of a `Nonlinear` model is a central difference that moves no coefficient by more than this share."""


def bands(variances: Variances | None, quantile: float, f: Hypothesis, rows: Dataset) -> Floats:
    """The mean, and the two ends of its interval, along the last axis. Those are NaN where it has no error."""
    assert isinstance(f, Parametric)
    if isinstance(rows, FrameData) and f.schema is not None:
        rows = replace(rows, frame=f.schema.frame(rows.X))
    scores = _scores(f, rows)
    moves, inputs = partial(_slopes if isinstance(f.basis, Architecture) else _moves, f), rows.inputs_only()
    rivals = None
    if f.outputs > 1:
        scores, rivals = _against_the_rest(scores)

    def of_rows(directions: Floats) -> Floats:
        moved = moves(inputs, directions)
        return moved[:, 0] if rivals is None else moved - rivals @ moved

    margin = np.full_like(scores, np.nan)
    if variances is not None:
        width = max(MOST_VALUES // scores.size, LEAST_WIDTH)
        # A frame's row has one level of a factor. A matrix's may have any values there, such as the columns' means.
        matrix = _as_csr(rows) if variances.inverse.of_levels.size and f.schema is None and f.basis is None else None
        margin = quantile * np.sqrt(variances.judge(of_rows, scores.shape, width, matrix).variance)
    link = Link.LOGIT if f.outputs > 1 else f.link
    return np.stack([_means(link, scores + shift) for shift in (0, -margin, margin)], axis=-1)


def _as_csr(rows: Dataset) -> Any:
    from scipy import sparse

    X = rows.in_memory().X
    return sparse.csr_array(X if sparse.issparse(X) else np.asarray(X, float), dtype=float)


def _moves(f: Parametric, rows: Dataset, directions: Floats) -> Floats:
    """For each row and output, how far its score moves along each direction."""
    moved = _scores(replace(f, params=np.ascontiguousarray(directions.reshape(len(f.params), -1))), rows)
    return moved.reshape(len(moved), f.outputs, -1)


def _slopes(f: Parametric, rows: Dataset, directions: Floats) -> Floats:
    """The same to first order, for a model that is not linear in its coefficients."""
    slopes = []
    for direction in directions.T:
        largest = (abs(direction) / np.where(f.params[:, 0], abs(f.params[:, 0]), 1)).max()
        length = DIFFERENCE_STEP / largest if largest else 1.0
        above, below = (
            _scores(replace(f, params=f.params + step * direction[:, None]), rows) for step in (length, -length)
        )
        slopes.append((above - below) / (2 * length))
    return np.stack(slopes, axis=-1)[:, None]


def _against_the_rest(scores: Floats) -> tuple[Floats, Floats]:
    """Each class's log-odds against all the others, and the share of each of those among them."""
    from scipy.special import logsumexp, softmax

    others = np.where(np.eye(scores.shape[1], dtype=bool), -np.inf, scores[:, None, :])
    return scores - logsumexp(others, axis=2), softmax(others, axis=2)


def _means(link: Link | None, scores: Floats) -> Floats:
    from scipy.special import expit

    if link in BERNOULLI_LINKS:
        return np.where(np.isnan(scores), np.nan, expit(log_odds(link, scores)))
    with np.errstate(over="ignore"):
        return np.exp(scores) if link == Link.LOG else scores
