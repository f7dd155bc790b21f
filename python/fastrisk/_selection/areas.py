"""AUC as a validation score. It is no mean of losses, so each fold has an area of its own, and these are averaged."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from fastrisk._auc import Area
from fastrisk._results import Shape
from fastrisk._selection.subsets import Listed
from fastrisk._values import Floats
from fastrisk.losses import Loss


@dataclass(frozen=True, repr=False)
class _Auc(Loss):
    def __repr__(self) -> str:
        return "AUC"


AUC = _Auc()
"""Stands in the place of the validation loss."""


@dataclass
class Areas:
    """The areas of some folds, with their weights. It stands in the place of a pool of losses."""

    folds: list[tuple[float, Area]] = field(default_factory=list)

    @classmethod
    def of(cls, scores: Floats, rows: Listed) -> Areas:
        """`scores` are those of the entries."""
        population, part = rows.population, rows.part
        strata, present = population.strata(part), rows.present
        if strata is None or present is None or len(present) != 2:
            raise ValueError(
                "loss='auc' needs arrays or a frame, labels of two classes, and a method that is fitted to classes, "
                "as under 'logistic' loss"
            )
        if not present.all():
            raise ValueError("the test rows of a fold have only one class, and so no AUC: use fewer folds")
        weights = part.counts if population.counts or population.weights is None else population.weights[part.rows]
        margins = scores if scores.ndim == 1 else scores[:, 1] - scores[:, 0]
        return cls([(rows.weight, Area.of(strata > 0, margins, weights, population.counts, rows.groups))])

    def merge(self, other: Areas) -> None:
        self.folds += other.folds

    def result(self) -> tuple[float, float]:
        value, stderr, _ = self.tally()
        return value, stderr

    def tally(self) -> tuple[float, float, Shape]:
        """The folds count as independent (LeDell, Petersen and van der Laan 2015)."""
        weights, areas = zip(*self.folds, strict=True)
        shares = np.divide(weights, math.fsum(weights))
        values, variances, units = np.transpose([area[:3] for area in areas])
        clusters = sum(area.clusters or 0 for area in areas) or None
        value = min(float(shares @ values), 1.0)
        return Area(value, float(shares**2 @ variances), float(units.sum()), clusters).tally()
