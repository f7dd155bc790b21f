"""What a method consists of, and which pairings can work. Fitting needs no more of a `Method` than this."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fastrisk._links import Link
from fastrisk._models import Additive, Conditional, Constant, Finite, Model, as_model
from fastrisk._network import Network
from fastrisk._nonlinear import Nonlinear
from fastrisk._strategies import MAP, SRM, Strategy, as_strategy
from fastrisk._values import Value
from fastrisk.algorithms import LBFGS, Algorithm, Auto, CoordinateDescent, Newton, Recipe, as_algorithm
from fastrisk.families import Bernoulli, Laplace
from fastrisk.losses import Gamma, Log, Logistic, Perceptron, Poisson, Softmax, Squared, Tweedie, ZeroOne
from fastrisk.penalties import Roughness
from fastrisk.priors import Beta


@dataclass(frozen=True, repr=False, init=False)
class Specification(Value):
    """A model, a strategy and an algorithm that can work together."""

    model: Model
    strategy: Strategy
    algorithm: Algorithm = Auto()  # noqa: RUF009 (frozen)

    def __init__(self, model: Model | str, strategy: Strategy | str, algorithm: Algorithm | str | None = None) -> None:
        self._set(model=as_model(model), strategy=as_strategy(strategy), algorithm=as_algorithm(algorithm or Auto()))
        if reason := self._objection():
            raise ValueError(reason)

    @cached_property
    def _scores(self) -> Any:
        """The model of the scores."""
        return self.model.model if isinstance(self.model, Conditional) else self.model

    @cached_property
    def _recipe(self) -> Recipe:
        """The algorithm as the engine takes it. It is kept, for loops of small fits."""
        return self.algorithm._recipe()

    def _objection(self) -> str | None:
        model, strategy, loss = self.model, self.strategy, self.strategy.loss
        family = model.family if isinstance(model, Conditional) else None
        penalised = isinstance(strategy, MAP) or (isinstance(strategy, SRM) and strategy.lam != 0)
        if not isinstance(self._scores, Model):
            return "a Conditional of a callable has nothing to fit: use Conditional(Linear(), family)"
        if family and not family._has_likelihood:
            return f"{family!r} has no likelihood to fit: it serves only as the family of a truth"
        if family and not isinstance(loss, Log):
            return (
                "a Conditional is fitted under log loss: use MLE(), MAP(prior) or SRM('log', ...), "
                f"or else {loss!r} on {self._scores!r}"
            )
        if reason := self._objection_to_roughness():
            return reason
        if (
            family
            and not family._is_complete
            and ((penalised and not self._chooses_lam) or isinstance(self._scores, Finite))
        ):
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
        if reason := self._objection_to_nonlinear((family or loss).link):
            return reason
        if isinstance(loss, Perceptron) and isinstance(self.algorithm, Newton | LBFGS | CoordinateDescent):
            return "zero minimises the perceptron loss, so it is fitted by its recursion: use Auto, SGD or GD"
        if isinstance(loss, Perceptron) and penalised and isinstance(self.algorithm, Auto):
            return "zero minimises a penalised perceptron loss: use 'hinge', or run the recursion with SGD(step=...)"
        if self._beta and not (isinstance(self._scores, Constant) and family == Bernoulli()):
            return "a Beta prior is for Conditional(Constant(), Bernoulli()): use a Gaussian or Laplace prior"
        return None

    @property
    def _chooses_lam(self) -> bool:
        return isinstance(self.strategy, SRM) and self.strategy.lam == "reml"

    @property
    def _has_smooth_likelihood(self) -> bool:
        """Whether the loss is a log-likelihood or a quasi-likelihood, up to a scale, with a curvature."""
        if isinstance(self.model, Conditional):
            return not isinstance(self.model.family, Laplace)
        return isinstance(self.strategy.loss, Squared | Logistic | Softmax | Poisson | Gamma | Tweedie)

    def _objection_to_roughness(self) -> str | None:
        model = self._scores
        if isinstance(getattr(self.strategy, "penalty", None), Roughness) and not isinstance(model, Additive):
            return f"roughness is a penalty on splines, and {model!r} has none: use Additive([Spline(column), ...])"
        if self._chooses_lam and not self._has_smooth_likelihood:
            loss = getattr(self.model, "family", self.strategy.loss)
            return (
                f"lam='reml' needs a smooth likelihood, which {loss!r} is not: leave out lam, and choose it with select"
            )
        if self._chooses_lam and (model.lower is not None or model.upper is not None):
            return "lam='reml' does not hold under bounds: drop them, or choose lam with select"
        return None

    def _objection_to_nonlinear(self, link: Link | None) -> str | None:
        model = self._scores
        if isinstance(model, Network | Nonlinear) and isinstance(self.strategy.loss, Perceptron):
            return "the perceptron's recursion is for linear models: use 'hinge' or 'logistic'"
        if isinstance(model, Nonlinear) and link == Link.SOFTMAX:
            return "a Nonlinear model gives one score a row, and softmax needs one for each class: use a Network"
        if isinstance(model, Nonlinear) and getattr(self.strategy, "standardize", False):
            return "the coefficients of a Nonlinear model have no columns to standardize: give the penalty factors"
        needs_hessian = isinstance(self.algorithm, Newton | CoordinateDescent)
        if isinstance(model, Network) and link == Link.SOFTMAX and needs_hessian:
            return "under softmax a Network has no matrix of curvatures: use Auto, LBFGS, GD, SGD, Adam or SVRG"
        return None

    @property
    def _beta(self) -> Beta | None:
        return self.strategy.prior if isinstance(self.strategy, MAP) and isinstance(self.strategy.prior, Beta) else None
