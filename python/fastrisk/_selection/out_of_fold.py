"""Each row's scores under the fits that did not see it, and the predictions that they give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.dataset import Classes
from fastrisk._hypotheses import Parametric
from fastrisk._links import Link
from fastrisk._models import Constant
from fastrisk._selection.rows import Part
from fastrisk._values import Floats


@dataclass(frozen=True, eq=False)
class OutOfFold:
    scores: Floats
    """NaN in a row that was never tested."""
    link: Link | None
    classes: Classes

    def predictions(self) -> NDArray[Any]:
        return self._each_tested(Parametric.predict)

    def probabilities(self) -> Floats:
        return self._each_tested(Parametric.predict_proba)

    def _each_tested(self, output: Callable[..., NDArray[Any]]) -> NDArray[Any]:
        """The output of a hypothesis whose offsets are the scores. Any other row gets NaN, or None among text."""
        columns = self.scores.reshape(len(self.scores), -1)
        f = Parametric(Constant(), np.zeros((1, columns.shape[1])), 0, link=self.link, classes=self.classes)
        is_tested = ~np.isnan(columns[:, 0])
        if is_tested.all():
            return output(f, None, offset=self.scores)
        found = output(f, None, offset=self.scores[is_tested])
        whole = np.full((len(columns), *found.shape[1:]), np.nan if found.dtype.kind in "biuf" else None)
        whole[is_tested] = found
        return whole


class ScoreSums:
    """Gathers the scores of test rows. A row that is tested again, or whose copies are, gets the mean."""

    def __init__(self, rows: int, is_once: bool) -> None:
        """`is_once` says that no row is tested twice, which spares counting."""
        self.rows, self.times = rows, None if is_once else np.zeros(rows)
        self.sums: Floats | None = None

    def add(self, part: Part, scores: Floats) -> None:
        """`scores` are those of the part's entries."""
        if self.sums is None:
            self.sums = np.full((self.rows, *scores.shape[1:]), np.nan if self.times is None else 0.0)
        if self.times is None:
            self.sums[part.rows] = scores
            return
        copies = np.ones(len(scores)) if part.counts is None else part.counts
        np.add.at(self.sums, part.rows, (scores.T * copies).T)
        np.add.at(self.times, part.rows, copies)

    def means(self) -> Floats:
        assert self.sums is not None
        with np.errstate(invalid="ignore"):
            means = self.sums if self.times is None else (self.sums.T / self.times).T
        means.flags.writeable = False
        return means
