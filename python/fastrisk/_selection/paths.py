"""Regularisation paths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._data.adapters import as_dataset
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._method import Method
from fastrisk._plots import axes
from fastrisk._risk import Weights
from fastrisk._selection.lockstep import with_width
from fastrisk._selection.partitioned import shared, width_for
from fastrisk._selection.plots import plot_path
from fastrisk._selection.solving import Lams, StoredFit, check_method, solve_path, store_path, summarised, with_lam
from fastrisk._values import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Fits along a descending grid of lam.

    It keeps only the coefficients that are not zero, and builds `fits` and `coefs` when they are asked for.

    Attributes:
        lams: The grid.

    Examples:
        >>> path = fr.path(fr.Method(fr.Linear(), fr.SRM("squared", "l1")), [-1, 1], [-2, 2], lams=[1, 2])
        >>> path.lams, path.coefs.round(3).ravel()
        (array([2., 1.]), array([1. , 1.5]))
    """

    lams: Floats
    _stored: tuple[StoredFit, ...]

    @cached_property
    def fits(self) -> tuple[Fit, ...]:
        """A `Fit` for each lam, with its own `status` and `gap`."""
        return tuple(stored.whole() for stored in self._stored)

    @property
    def coefs(self) -> Floats:
        """One row of coefficients for each lam."""
        return np.array([stored.whole().coef for stored in self._stored])

    @property
    def intercepts(self) -> Floats:
        """The intercept for each lam."""
        return np.array([stored.whole().intercept for stored in self._stored])

    def plot(self, ax: Any = None) -> Any:
        """Draws each coefficient against lam.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.

        Examples:
            >>> lasso = fr.Method(fr.Linear(), fr.SRM("squared", "l1"))
            >>> fr.path(lasso, [-1, 1], [-2, 2], lams=5).plot().get_ylabel()
            'coefficient'
        """
        coefs, last = self.coefs, self._stored[-1].fit
        names: Sequence[str] = last.feature_names or ()
        if len(names) != coefs.shape[1]:
            names = [f"x{j}" for j in range(coefs.shape[1])]
        if coefs.ndim == 3 and last.classes is not None:
            names = [f"{name} | {label}" for name in names for label in last.classes]
        return plot_path(axes(ax), self.lams, coefs.reshape(len(coefs), -1), names)

    def __len__(self) -> int:
        return len(self.lams)

    def __repr__(self) -> str:
        converged = sum(stored.fit.status in ("converged", "stationary") for stored in self._stored)
        return f"<Path: {len(self)} fits ({converged} converged), lam from {self.lams[0]:.3g} to {self.lams[-1]:.3g}>"


def path(
    method: Method,
    X: Any,
    y: ArrayLike | None = None,
    lams: int | ArrayLike = 100,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    progress: bool | None = None,
) -> Path:
    """Fits a penalised method at many values of lam, each starting from the one before.

    Args:
        method: A method with `SRM` or `MAP`. Its own lam, which it may omit, is ignored.
        X: The inputs. On Parquet and Dask, the lams share each read.
        y: The targets.
        lams: The values, or how many to space evenly in log lam, from the least that zeroes the coefficients.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.
        progress: Whether to show a progress bar. By default, on long paths in a terminal or a notebook.

    Returns:
        A `Path`, with the descending `lams` and a `Fit` for each.

    Examples:
        >>> lasso = fr.Method(fr.Linear(), fr.SRM("squared", "l1"))
        >>> fr.path(lasso, [-1, 1], [-2, 2], lams=3).lams.round(3)
        array([4.  , 0.4 , 0.04])
    """
    rows, wanted = shared(as_dataset(X, y, sample_weight, offset)), Lams.of(lams)
    problem = summarised(Problem.pose(with_lam(check_method(method), 1.0), rows), wanted.count)
    values = wanted.grid(problem)
    with with_width(width_for(rows, (problem.data.columns + 1) * problem.outputs)):
        return Path(values, tuple(store_path(problem, values, solve_path(problem, values, progress))))
