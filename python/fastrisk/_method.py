"""A learning method: model + strategy + algorithm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from fastrisk._data.adapters import as_dataset
from fastrisk._data.arrays import Counts
from fastrisk._data.dataset import Dataset
from fastrisk._fit import Fit
from fastrisk._fitting.exact import fit_coin, fit_finite
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import solve
from fastrisk._fitting.updating import update
from fastrisk._models import Finite
from fastrisk._saved_format import saved_as
from fastrisk._specification import Specification


@saved_as("Method")
@dataclass(frozen=True, repr=False, init=False)
class Method(Specification):
    """A hypothesis space, what "best" means in it, and how to find that.

    A pairing that cannot work is refused here, before any data is read.

    Attributes:
        model: The hypothesis space, or its name.
        strategy: What is minimised, or its name.
        algorithm: How it is minimised, or its name. The default is `Auto()`.

    Examples:
        >>> fr.Method("linear", fr.ERM("squared"))
        Method(model=Linear(), strategy=ERM(loss=Squared()))
    """

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | Counts | None = None,
        offset: ArrayLike | None = None,
        start: Any = None,
        progress: bool | None = None,
    ) -> Fit:
        """Finds the best hypothesis for the data.

        Args:
            X: An array, a sparse matrix, a data frame, a Dask collection or a scan. A 1-D array is one column.
            y: The targets. A classifier takes any labels.
            sample_weight: Weights, of which only the ratios matter, or `Counts`.
            offset: Added to the scores: one number, or one for each row. The fit then needs one to score any rows.
            start: A hypothesis or a `Fit` to begin from.
            progress: Whether to show a progress bar. By default, on long fits in a terminal or a notebook.

        Returns:
            A `Fit`.

        Examples:
            >>> fr.Method(fr.Linear(), fr.ERM("squared")).fit([0, 1, 2], [1, 3, 5]).predict([10]).round(6)
            array([21.])
        """
        rows = as_dataset(X, y, sample_weight, offset)
        if isinstance(self._scores, Finite):
            return fit_finite(self, rows)
        if self._beta:
            return fit_coin(self, self._beta, rows)
        return solve(Problem.pose(self, rows), start, progress)

    def _update(self, fit: Fit, rows: Dataset, progress: bool | None) -> Fit:
        """For `Fit.update`, whose module this one imports."""
        return update(fit, rows, progress)
