"""The area under the ROC curve."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._class_columns import ClassColumns
from fastrisk._data.adapters import computed
from fastrisk._data.arrays import Counts, check_indexes, check_rows, refuse_first, weights
from fastrisk._data.clusters import one_way
from fastrisk._data.groups import Groups
from fastrisk._data.labels import coded, distinct, has_fractions
from fastrisk._data.live_rows import live_numbers
from fastrisk._data.memory import ArrayData
from fastrisk._results import Risk, Shape
from fastrisk._values import Floats


class Area(NamedTuple):
    """The engine's answer."""

    value: float
    variance: float
    units: float
    """The independent units of the smaller class."""
    clusters: int | None = None

    @classmethod
    def of(
        cls,
        is_positive: NDArray[np.bool_],
        scores: Floats,
        weight: NDArray[Any] | None,
        counts: bool,
        groups: Groups | None,
        against: Floats | None = None,
    ) -> Area:
        scores = np.require(scores, float, ["C", "A"])
        against, weight = (None if one is None else np.require(one, float, ["C", "A"]) for one in (against, weight))
        weight = weight if weight is None or counts else weight / weight.max()  # their sum might overflow
        codes = None if groups is None else (groups.codes, len(groups.labels))
        clusters = None if groups is None else int(np.count_nonzero(np.bincount(groups.codes)))
        return cls(*_fastrisk.auc(np.ascontiguousarray(is_positive), scores, against, weight, counts, codes), clusters)

    def tally(self, is_difference: bool = False) -> tuple[float, float, Shape]:
        """An area gets the interval of a rate that has its variance.

        A perfect ranking shows no variance. It gets the most that an area can have, which is that of a rate among
        the units of the smaller class (Birnbaum and Klose 1957).
        """
        stderr = math.sqrt(self.variance)
        if is_difference:
            return self.value, stderr, Shape(least=-1, greatest=1, clusters=self.clusters)
        size = self.value * (1 - self.value) / self.variance if self.variance > 0 else self.units
        return self.value, stderr, Shape(size=size, least=0, greatest=1, is_discrete=True, clusters=self.clusters)


def auc(
    y: ArrayLike,
    score: ArrayLike,
    *,
    against: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | Counts | None = None,
    groups: Any = None,
) -> Risk:
    """The area under the ROC curve: how often a positive row scores above a negative one. Ties count half.

    Args:
        y: Labels of two classes, of which the greater is the positive one. With `Counts`, also proportions.
        score: Anything that rises with the positive class, such as its probability or a margin.
        against: A second model's scores. The result is then the paired difference, and above 0 favours `score`.
        classes: The negative and then the positive label.
        sample_weight: Weights, or `Counts`.
        groups: A label for each row, which names the independent units.

    Returns:
        A `Risk`, with the standard error of DeLong, DeLong and Clarke-Pearson (1988). Higher is better.

    Examples:
        >>> area = fr.auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        >>> area.value, round(area.stderr, 3)
        (0.75, 0.354)
    """
    y, score, against, sample_weight = map(computed, (y, score, against, sample_weight))
    check_indexes(y=y, score=score, against=against, sample_weight=getattr(sample_weight, "counts", sample_weight))
    counts, weight = isinstance(sample_weight, Counts), None if sample_weight is None else weights(sample_weight)
    shares = _positive_shares(y, classes, weight, counts)
    rows = ArrayData(None, shares, sample_weight)
    n, found = (
        rows.bind().n,
        None if groups is None else one_way(ArrayData(None, y, sample_weight), groups).groupings[0],
    )
    ours, theirs = _scores("score", score, shares, weight), None
    if against is not None:
        theirs = _scores("against", against, shares, weight)
    if shares.dtype != bool:
        # Each row comes twice: as its failures, and as its successes.
        assert weight is not None
        shares, weight = np.repeat([False, True], len(shares)), np.concatenate([weight * (1 - shares), weight * shares])
        ours, theirs = np.tile(ours, 2), None if theirs is None else np.tile(theirs, 2)
        found = found and found._replace(codes=np.tile(found.codes, 2))
    return Risk._from_tally(Area.of(shares, ours, weight, counts, found, theirs).tally(theirs is not None), n)


def _positive_shares(y: Any, classes: Any, weight: NDArray[Any] | None, counts: bool) -> NDArray[Any]:
    """Whether each row is positive, or else its proportion of positive trials."""
    labels = coded("y", y, weight)
    check_rows("y", len(labels.numbers), sample_weight=weight)
    live: Any = True if weight is None else weight != 0
    if classes is not None:
        places = ClassColumns.of("score", None, 1, classes).positions(labels, weight)
        labels.refuse_first("y", (places != 0) & (places != 1) & live, "it is neither of the classes")
        return np.asarray(places == 1)
    found = distinct(labels.numbers if weight is None else labels.numbers[live])
    if counts and has_fractions(found) and found[0] >= 0 and found[-1] <= 1:
        return np.where(live, labels.numbers, 0.0)
    if len(found) != 2 and (weight is None or weight.any()):
        remedy = ": compare one with the rest, as in y == label" if len(found) > 2 else ""
        raise ValueError(f"AUC needs two classes, and y has {len(found):,}{remedy}")
    return np.asarray(labels.numbers == found.max(initial=labels.numbers.min()))


def _scores(name: str, given: Any, y: NDArray[Any], weight: NDArray[Any] | None) -> Floats:
    scores = live_numbers(name, given, weight)
    if scores.size != len(scores):
        raise ValueError(f"{name} has {scores.shape[1]} columns: pass that of the positive class, as in proba[:, 1]")
    scores = scores.reshape(-1)
    check_rows("y", len(y), **{name: scores})
    is_missing = np.isnan(scores) if weight is None else np.isnan(scores) & (weight != 0)
    refuse_first(name, is_missing, scores, "scores must not be NaN")
    return scores
