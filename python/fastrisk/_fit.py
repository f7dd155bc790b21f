"""The result of a fit."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.partitions import Partitioned
from fastrisk._data.schema import Schema
from fastrisk._hypotheses import Hypothesis, Parametric, Scored
from fastrisk._inference.covariance import summarize
from fastrisk._inference.summary import Summary
from fastrisk._plots import axes, plain
from fastrisk._saving import save
from fastrisk._values import Floats
from fastrisk.families import Family
from fastrisk.losses import Link

if TYPE_CHECKING:
    from fastrisk._method import Method

Status = Literal["converged", "stopped", "stationary", "no_minimizer"]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Hypothesis):
    """A fitted hypothesis, and how close it is to the minimiser.

    Attributes:
        method: What was fitted.
        hypothesis: The fitted function alone.
        n: The training rows of positive weight, or the sum of their `Counts`.
        objective: The empirical risk plus the penalty.
        empirical_risk: The training risk. It has no honest interval.
        status: `"converged"`, `"stopped"`, `"stationary"` or `"no_minimizer"`.
        gap: How far `objective` may be above the minimum.
        certified: Whether `gap` is a duality gap, and not an estimate.
        history: Arrays `"objective"`, `"passes"` and `"seconds"`: the start, then each iteration or epoch.
        rank: The rank of the centred features, or None if the fit formed no matrix of them all.
        index: The position of the winner, in a `Finite` model.
        feature_names: The names of the features, if X had any.
    """

    method: "Method"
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

    @property
    def _scorer(self) -> Hypothesis:
        return self.hypothesis._scorer

    def _parametric(self) -> Parametric:
        if not isinstance(inner := self._scorer, Parametric):
            raise AttributeError("the winning hypothesis is a callable, and has no coefficients")
        return inner

    @property
    def coef(self) -> Floats:
        """In the user's units: shape (d,), or (d, K) for K classes."""
        return self._parametric().coef

    @property
    def intercept(self) -> float | Floats:
        """A float, or shape (K,) for K classes."""
        return self._parametric().intercept

    @property
    def passes(self) -> float:
        """How many times the algorithm read the data. A sample counts by its share."""
        return float(self.history["passes"][-1])

    def summary(
        self, X: Any, y: Any = None, cov: str = "model", *, sample_weight: Any = None, offset: Any = None
    ) -> Summary:
        """Standard errors, tests and information criteria, given the training data. `cov="sandwich"` is HC0."""
        return summarize(self, X, y, cov, sample_weight, offset)

    def plot(self, ax: Any = None) -> Any:
        """Draws the objective's approach to its minimum, and returns the matplotlib axes."""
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

    def _score(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Scored:
        return self.hypothesis._score(X, y, sample_weight, offset)

    def _knowing(self, X: Partitioned) -> tuple[Hypothesis, Schema | None]:
        hypothesis, schema = self.hypothesis._knowing(X)
        # The method may hold a callback, which workers have no use for.
        return replace(self, hypothesis=hypothesis, method=None), schema  # type: ignore[arg-type]

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the fit as JSON, for `fastrisk.load`. If that fails, a file already at `path` stays whole."""
        save(self, path)

    def __repr__(self) -> str:
        gap = f"gap{'≤' if self.certified else '≈'}{self.gap:.1e}"
        return f"<Fit {self.status}: objective={self.objective:.10g}, {gap}, n={self.n:,}, passes={self.passes:.3g}>"
