"""A learning method: model + strategy + algorithm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from fastrisk._data.arrays import Counts
from fastrisk._data.binding import require_targets
from fastrisk._data.gather import gather
from fastrisk._fit import Fit
from fastrisk._fitting.exact import fit_coin, fit_finite
from fastrisk._fitting.problem import Problem
from fastrisk._models import Conditional, Constant, Finite, Model, as_model
from fastrisk._saved_format import saved_as
from fastrisk._strategies import MAP, SRM, Strategy, as_strategy
from fastrisk._values import Value
from fastrisk.algorithms import LBFGS, Algorithm, Auto, CoordinateDescent, Newton, as_algorithm
from fastrisk.families import Bernoulli
from fastrisk.losses import Log, Perceptron, ZeroOne
from fastrisk.priors import Beta


@saved_as("Method")
@dataclass(frozen=True, repr=False, init=False)
class Method(Value):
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

    model: Model
    strategy: Strategy
    algorithm: Algorithm = Auto()  # noqa: RUF009 (frozen)

    def __init__(self, model: Model | str, strategy: Strategy | str, algorithm: Algorithm | str | None = None) -> None:
        self._set(model=as_model(model), strategy=as_strategy(strategy), algorithm=as_algorithm(algorithm or Auto()))
        if reason := self._objection():
            raise ValueError(reason)

    @property
    def _scores(self) -> Any:
        """The model of the scores."""
        return self.model.model if isinstance(self.model, Conditional) else self.model

    def _objection(self) -> str | None:
        model, strategy, loss = self.model, self.strategy, self.strategy.loss
        family = model.family if isinstance(model, Conditional) else None
        penalised = isinstance(strategy, MAP) or (isinstance(strategy, SRM) and strategy.lam != 0)
        if not isinstance(self._scores, Model):
            return "a Conditional of a callable has nothing to fit: use Conditional(Linear(), family)"
        if family and not isinstance(loss, Log):
            return f"a Conditional is fitted under log loss: use MLE() or MAP(prior), or {loss!r} on {self._scores!r}"
        if family and not family._is_complete and (penalised or isinstance(self._scores, Finite)):
            lacks = f"{family!r} lacks {list(vars(family))[-1]}"
            return f"under a penalty, a prior or a Finite model, every parameter of the family must be given: {lacks}"
        if isinstance(self._scores, Finite):
            if penalised or not isinstance(self.algorithm, Auto):
                return "a Finite model is searched exactly: use ERM(loss) or MLE(), with the Auto algorithm"
            return None
        if not family and isinstance(loss, Log):
            return (
                f"MLE, MAP and log loss need probabilities, and {model!r} holds decision functions: "
                f"use Conditional({model!r}, family), or ERM or SRM with another loss"
            )
        if isinstance(loss, ZeroOne):
            return "'zero_one' has no slope to descend: fit under 'logistic' or 'hinge', or use a Finite model"
        if isinstance(loss, Perceptron) and isinstance(self.algorithm, Newton | LBFGS | CoordinateDescent):
            return "zero minimises the perceptron loss, so it is fitted by its recursion: use Auto, SGD or GD"
        if isinstance(loss, Perceptron) and penalised and isinstance(self.algorithm, Auto):
            return "zero minimises a penalised perceptron loss: use 'hinge', or run the recursion with SGD(step=...)"
        if self._beta and not (isinstance(self._scores, Constant) and isinstance(family, Bernoulli)):
            return "a Beta prior is for Conditional(Constant(), Bernoulli()): use a Gaussian or Laplace prior"
        return None

    @property
    def _beta(self) -> Beta | None:
        return self.strategy.prior if isinstance(self.strategy, MAP) and isinstance(self.strategy.prior, Beta) else None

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
        require_targets(X, y)
        X, y, sample_weight, offset = gather(X, y, sample_weight, offset)
        if isinstance(self._scores, Finite):
            return fit_finite(self, X, y, sample_weight, offset)
        if self._beta:
            return fit_coin(self, self._beta, X, y, sample_weight, offset)
        return Problem.pose(self, X, y, sample_weight, offset).solve(start, progress)
