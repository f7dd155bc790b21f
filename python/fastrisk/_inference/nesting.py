"""Finds fixed effects that are nested in the clusters."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._additive.margins import Levels
from fastrisk._data.arrays import weights
from fastrisk._data.dataset import Dataset
from fastrisk._data.memory import ArrayData
from fastrisk._hypotheses import Parametric


class Nested(NamedTuple):
    """A factor whose levels each lie within one cluster."""

    name: str
    features: range
    parameters: int
    """Those of its levels that have rows, the intercept included."""
    clusters: int
    """Those that keep a residual, since one of their levels has several rows."""


def _pairs(numbering: Parametric, part: ArrayData) -> NDArray[np.int64]:
    """Each pair of a level and a cluster, as level × clusters + cluster: once for one row, and twice for more."""
    (clusters,) = part.groupings
    live = slice(None) if part.sample_weight is None else weights(part.sample_weight) != 0
    levels = numbering._score(part.inputs_only()).values()[live].astype(np.int64)
    pairs, rows = np.unique(levels * len(clusters.labels) + clusters.codes[live], return_counts=True)
    return np.repeat(pairs, rows.clip(max=2))


def nested_factor(f: Parametric, rows: Dataset) -> Nested | None:
    """The first such term of an additive model, under one-way clusters. Each that has enough levels takes a pass."""
    if not isinstance(f.basis, AdditiveBasis) or len(rows.groupings) != 1:
        return None
    clusters = len(rows.groupings[0].labels)
    for own, span in zip(f.basis.products, f.basis.spans, strict=True):
        factor, *others = own.margins
        if others or not isinstance(factor, Levels) or factor.count < clusters:
            continue
        # Under these coefficients, a row's score is the number of its level.
        numbers = np.zeros((len(f.params), 1))
        numbers[span, 0] = np.arange(1, len(span) + 1)
        found = rows.map(partial(_pairs, replace(f, params=numbers, shift=None)))
        pairs, counts = np.unique(np.concatenate(list(found)), return_counts=True)
        if len(np.unique(pairs // clusters)) == len(pairs):
            with_residuals = len(np.unique(pairs[counts > 1] % clusters))
            return Nested(factor.name, span, len(pairs) * max(f.outputs - 1, 1), with_residuals)
    return None
