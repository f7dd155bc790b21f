"""Learners that are not ours: scikit-learn estimators, and functions from (X, y) to a hypothesis."""

from collections.abc import Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.labels import as_labels, is_numeric
from fastrisk._estimators import Checked, reader
from fastrisk._hypotheses import Function, Hypothesis
from fastrisk._links import CLASS_LINKS, Link
from fastrisk._method import Method
from fastrisk._models import Model
from fastrisk._population import Empirical, Generated, Joint, Sample
from fastrisk._population.distributions import Distribution
from fastrisk.losses import Log, Loss, ZeroOne, as_loss
from fastrisk.studies._settings import describe


def is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "predict") and not isinstance(value, type)


def name_of(learner: Any) -> str:
    return str(getattr(learner, "__name__", None) or describe(learner))


def check_learner(learner: Any) -> None:
    is_function = callable(learner) and not isinstance(learner, type | Model | Hypothesis)
    if not (isinstance(learner, Method) or is_estimator(learner) or is_function):
        kinds = "a Method(model, strategy), a scikit-learn estimator or a function (X, y) -> hypothesis"
        raise TypeError(f"a study fits {kinds}, not {learner!r}")


def default_loss(learners: Sequence[Any], P: Distribution) -> Loss:
    """For learners that state none: 0-1 loss for a classifier or where y holds classes, and otherwise squared loss."""
    kinds = {each.__sklearn_tags__().estimator_type for each in learners if hasattr(each, "__sklearn_tags__")}
    if kinds & {"classifier", "regressor"}:
        has_classes = "classifier" in kinds
    elif isinstance(P, Joint):
        has_classes = P.truth.link in CLASS_LINKS
    else:
        labels = _labels(P)
        has_classes = len(labels) <= 2 or not is_numeric(labels)
    return as_loss("zero_one" if has_classes else "squared")


def _labels(P: Distribution) -> NDArray[Any]:
    if isinstance(P, Empirical):
        return np.unique(as_labels("y", P.y))
    assert isinstance(P, Joint | Generated)
    return P._labels if isinstance(P, Generated) else P._classes(False)


def learn(learner: Any, sample: Sample, loss: Loss) -> tuple[Any, Hypothesis]:
    """What the learner makes of the sample, and that as a hypothesis whose scores suit the loss."""
    if is_estimator(learner):
        result = _fresh(learner, sample)
        result.fit(*sample.arrays())
    else:
        result = learner(*sample.arrays())
    name = f"the learner {name_of(learner)}"
    if isinstance(result, Hypothesis):
        return result, result
    if hasattr(result, "predict") and hasattr(result, "classes_"):
        return result, _classifier(result, name, sample.P, loss)
    if hasattr(result, "predict"):
        return result, Function(Checked(result.predict, name, 1), Link.IDENTITY)
    if callable(result):
        takes_several = isinstance(loss, ZeroOne | Log) or loss.link == Link.SOFTMAX
        return result, Function(Checked(result, name, None if takes_several else 1))
    raise TypeError(f"{name} must return a Fit, a fitted estimator or a callable from rows to scores, not {result!r}")


def _fresh(estimator: Any, sample: Sample) -> Any:
    """An unfitted copy. Each `random_state` that was left open follows from the seed and the replicate."""
    if not hasattr(estimator, "get_params"):
        return deepcopy(estimator)
    copy = import_module("sklearn.base").clone(estimator)
    unset = [name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None]
    states = np.random.SeedSequence([sample.seed, sample.replicate]).generate_state(len(unset))
    return copy.set_params(**dict(zip(unset, states.tolist(), strict=True))) if unset else copy


def _classifier(fitted: Any, name: str, P: Distribution, loss: Loss) -> Hypothesis:
    """With the classes of the whole population, of which its sample may have lacked some."""
    classes = P._classes(len(P._labels) <= 2 and P._labels[-1] <= 1) if isinstance(P, Generated) else _labels(P)
    function, link, _ = reader(fitted, name, loss, classes, isinstance(P, Joint) and P.truth.link == Link.SOFTMAX)
    return Function(function, link, None, classes)
