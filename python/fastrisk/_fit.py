"""The result of a fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._additive.plots import plot_terms
from fastrisk._additive.smoothness import Smoothness
from fastrisk._data.adapters import as_dataset
from fastrisk._data.dataset import Dataset
from fastrisk._data.schema import Schema
from fastrisk._hypotheses import Hypothesis, Parametric, Scored
from fastrisk._inference.report import summarize
from fastrisk._inference.summary import Summary
from fastrisk._links import Link
from fastrisk._memory import Memory
from fastrisk._network import NetworkHypothesis
from fastrisk._plots import axes, plain
from fastrisk._saved_format import saved_as
from fastrisk._saving import save
from fastrisk._values import Floats, real
from fastrisk.families import Family

Status = Literal["converged", "stopped", "stationary", "no_minimizer", "diverged"]


@saved_as("Fit")
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Hypothesis):
    """A fitted hypothesis, and how close it is to the minimiser.

    Attributes:
        method: The `Method` that was fitted.
        hypothesis: The fitted function alone.
        link: What its scores are.
        family: The distribution of y given the score, with any estimated parameter, if the model is a `Conditional`.
        classes: The sorted labels, if it was fitted to classes.
        n: The training rows of positive weight, or the sum of their `Counts`.
        objective: The empirical risk plus the penalty.
        empirical_risk: The training risk. It has no honest interval.
        status: `"converged"`, `"stopped"`, `"stationary"` or `"no_minimizer"`. From `fit_all`, also `"diverged"`.
        gap: How far `objective` may be above the minimum.
        certified: Whether `gap` is a duality gap, and not an estimate.
        history: Arrays `"objective"`, `"passes"` and `"seconds"`: the start, then each iteration or epoch.
        rank: The rank of the centred features, or None if the fit formed no matrix of them all.
        index: The position of the winner, in a `Finite` model.
        feature_names: The names of the features, if X had any or the model is `Additive`.
        solver: The names of the stages that ran, in order.
        had_offset: Whether it was fitted with an offset. It then needs `offset=` wherever it scores rows.

    Examples:
        >>> fit = fr.Method(fr.Linear(), fr.ERM("squared")).fit([0, 1, 2, 3], [1, 3, 4, 8])
        >>> fit.status, fit.coef.round(6), round(fit.intercept, 6)
        ('converged', array([2.2]), 0.7)
    """

    method: Any  # A `Method`, which imports this module.
    hypothesis: Hypothesis
    link: Link | None
    family: Family | None
    classes: NDArray[Any] | None
    n: int
    objective: float
    empirical_risk: float
    status: Status
    gap: float
    certified: bool
    history: dict[str, Floats]
    rank: int | None = None
    index: int | None = None
    feature_names: tuple[str, ...] | None = None
    solver: tuple[str, ...] = ()
    had_offset: bool = False
    _memory: Memory | None = None
    _smoothness: Smoothness | None = None

    @property
    def _scorer(self) -> Hypothesis:
        return self.hypothesis._scorer

    def _parametric(self) -> Parametric:
        if not isinstance(inner := self._scorer, Parametric):
            raise AttributeError("the winning hypothesis is a callable, and has no coefficients")
        return inner

    @property
    def coef(self) -> Floats:
        """In the user's units: shape (d,), or (d, K) for K classes. Those of a network are flat."""
        return self._parametric().coef

    @property
    def intercept(self) -> float | Floats:
        """A float, or shape (K,) for K classes."""
        return self._parametric().intercept

    def _network(self) -> NetworkHypothesis:
        if not isinstance(inner := self._scorer, NetworkHypothesis):
            raise AttributeError("only the fit of a Network has weights, biases and output: see coef")
        return inner

    @property
    def weights(self) -> Floats:
        """Of a `Network`: shape (d, hidden), with a row for each of `feature_names`."""
        return self._network().weights

    @property
    def biases(self) -> Floats:
        """Of a `Network`: shape (hidden,)."""
        return self._network().biases

    @property
    def output(self) -> Floats:
        """Of a `Network`: shape (hidden,), or (hidden, K) for K classes."""
        return self._network().output

    def _additive(self) -> AdditiveBasis:
        if not isinstance(basis := self._parametric().basis, AdditiveBasis):
            raise AttributeError("only the fit of an Additive model has terms: see coef")
        return basis

    @property
    def lams(self) -> dict[str | int, float]:
        """Of an `Additive` model: each spline's lam under the roughness penalty, by column. Under any other, none."""
        basis = self._additive()
        return dict(zip((smooth.name for smooth in basis.smooths), basis.lams, strict=True)) if basis.lams else {}

    @property
    def edf(self) -> dict[str | int, float] | None:
        """Of an `Additive` model: each spline's effective degrees of freedom, by column. A line has 1.

        It is None without a smooth likelihood, and under L1, groups, bounds or `standardize`.
        """
        names = [name for name, *_ in self._additive().curves]
        return None if self._smoothness is None else dict(zip(names, self._smoothness.edf, strict=True))

    @property
    def passes(self) -> float:
        """How many times the algorithm read the data. A sample counts by its share."""
        return float(self.history["passes"][-1])

    def update(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, offset: Any = None, progress: bool | None = None
    ) -> Fit:
        """Runs one more epoch of SGD or Adam over these rows, and carries on its count, momentum and average.

        The algorithm needs a given step. The state is saved with the fit.

        Args:
            X: More inputs, with the same columns. A linear model also takes levels that the first rows declared.
            y: Their targets, with no new classes.
            sample_weight: Their weights, on the scale of the earlier ones.
            offset: Their offset.
            progress: Whether to show a progress bar.

        Returns:
            A new `Fit`, whose `n`, risks, gap and history are those of these rows.

        Examples:
            >>> method = fr.Method(fr.Linear(), fr.ERM("squared"), fr.algorithms.SGD(1, 0.1, epochs=1, shuffle=False))
            >>> method.fit([1, 2], [2, 4]).update([3], [6]).coef, method.fit([1, 2, 3], [2, 4, 6]).coef
            (array([1.808]), array([1.808]))
        """
        updated: Fit = self.method._update(self, as_dataset(X, y, sample_weight, offset), progress)
        return updated

    def summary(
        self,
        X: Any,
        y: Any = None,
        cov: str = "auto",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Summary:
        """Gives standard errors, tests and information criteria.

        Args:
            X: The training inputs.
            y: The training targets.
            cov: `"auto"`, `"model"`, `"HC1"`, `"HC3"` or `"sandwich"` (HC0). `"auto"` gives the model's errors, but
                HC3 under plain weights and on overdispersed data. A loss with no likelihood gets a sandwich.
            sample_weight: The training weights.
            offset: The training offset.
            groups: The independent units, for clustered errors: a label for each row, or the name of a column. A list
                of two gives two-way errors.

        Returns:
            A `Summary`, which prints as a table.

        Examples:
            >>> fit = fr.Method(fr.Linear(), fr.ERM("squared")).fit([0, 1, 2, 3], [1, 3, 4, 8])
            >>> fit.summary([0, 1, 2, 3], [1, 3, 4, 8]).stderr.round(3)
            array([0.794, 0.424])
        """
        return summarize(self, X, y, cov, sample_weight, offset, groups)

    def plot(self, ax: Any = None) -> Any:
        """Draws the objective's approach to its minimum.

        Args:
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        Examples:
            >>> fit = fr.Method(fr.Linear(), fr.ERM("squared")).fit([0, 1, 2, 3], [1, 3, 4, 8])
            >>> fit.plot().get_xlabel()
            'passes over the data'
        """
        ax, passes, objectives = axes(ax), self.history["passes"], self.history["objective"]
        with np.errstate(invalid="ignore"):
            least = min(self.objective - self.gap, objectives.min())
            above = objectives - objectives.min() + (objectives.min() - least)
        if self.status == "no_minimizer" or not np.isfinite(least) or not above.any():
            ax.plot(passes, objectives, marker=".")
            ax.set_ylabel("objective")
        else:
            rounding = np.finfo(float).eps * abs(self.objective)
            ax.semilogy(passes, np.maximum(above, rounding), marker="." if len(passes) < 100 else None)
            ax.set_ylabel(f"objective above its {'certified lower bound' if self.certified else 'estimated minimum'}")
        ax.set(xlabel="passes over the data", title=plain(f"{type(self.method.algorithm).__name__}: {self.status}"))
        ax.grid(alpha=0.3)
        return ax

    def plot_terms(self, axes: Any = None, level: float = 0.95) -> NDArray[Any]:
        """Draws each term of an `Additive` model on the scale of the score, with pointwise bands if `edf` is known.

        Args:
            axes: Matplotlib axes, one for each term. The default is a new figure.
            level: The probability within the bands.

        Returns:
            An array of the axes, in the order of the terms.

        Examples:
            >>> x = np.linspace(0, 6, 50)
            >>> fit = fr.Method(fr.Additive([fr.terms.Spline(0, knots=5)]), fr.ERM("squared")).fit(x, np.sin(x))
            >>> fit.plot_terms()[0].get_title()
            '8.0 effective degrees of freedom'
        """
        level = real("level", level, "strictly between 0 and 1")
        return plot_terms(self._additive(), self._parametric().params, self.classes, self._smoothness, level, axes)

    def _score(self, rows: Dataset) -> Scored:
        self._require_offset(rows)
        return self.hypothesis._score(rows)

    def _knowing(self, data: Dataset) -> tuple[Hypothesis, Schema | None]:
        hypothesis, schema = self.hypothesis._knowing(data)
        # The method may hold a callback, which workers have no use for.
        return replace(self, hypothesis=hypothesis, method=None, _memory=None, _smoothness=None), schema

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the fit as JSON, for `fastrisk.load`.

        Args:
            path: The file. One that is already there stays whole if the save fails, and is refused if read-only.

        Examples:
            >>> fit = fr.Method(fr.Linear(), fr.ERM("squared")).fit([0, 1, 2, 3], [1, 3, 4, 8])
            >>> fit.save("fit.json")
            >>> fr.load("fit.json").coef.round(6)
            array([2.2])
        """
        save(self, path)

    def __repr__(self) -> str:
        gap = f"gap{'<=' if self.certified else '~'}{self.gap:.1e}"
        return f"<Fit {self.status}: objective={self.objective:.10g}, {gap}, n={self.n:,}, passes={self.passes:.3g}>"
