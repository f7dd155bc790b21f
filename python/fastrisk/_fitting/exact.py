"""Fits that need no iteration."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.labels import as_labels, discover, is_numeric
from fastrisk._data.partitions import Partitioned
from fastrisk._fit import Fit
from fastrisk._hypotheses import Hypothesis, Parametric, as_hypothesis
from fastrisk._models import Conditional
from fastrisk._risk import beta_penalty, empirical_risk
from fastrisk.losses import Log
from fastrisk.priors import Beta

if TYPE_CHECKING:
    from fastrisk._method import Method


def _history(objectives: Any, began: float) -> dict[str, Any]:
    passes = np.arange(1.0, len(objectives) + 1)
    seconds = (time.perf_counter() - began) * passes / len(passes)
    return {"objective": np.asarray(objectives, float), "passes": passes, "seconds": seconds}


def _binary(y: Any, sample_weight: Any, proportions: bool) -> tuple[Any, NDArray[Any] | None]:
    """As `discover`, but a single class will do if it is a standard binary label."""
    if y is None:
        return None, np.array([0, 1])
    labels = as_labels("y", y)
    if is_numeric(labels) and len(labels) and labels.min() == labels.max() and labels[0] in (-1, 0, 1):
        return labels, np.array([-1 if labels[0] == -1 else 0, 1]).astype(labels.dtype)
    return discover(labels, sample_weight, True, proportions)


def _several(outputs: int, y: Any, sample_weight: Any = None) -> tuple[Any, NDArray[Any] | None]:
    """As `discover`, but numbers are the positions of the scores."""
    if is_numeric(as_labels("y", y)):
        return y, None
    y, classes = discover(y, sample_weight, False, False)
    if classes is None or len(classes) != outputs:
        raise ValueError(f"y must have a label for each of the {outputs} scores, or be their positions")
    return y, classes


def fit_finite(method: "Method", X: Any, y: Any, sample_weight: Any, offset: Any) -> Fit:
    began, loss, model = time.perf_counter(), method.strategy.loss, method.model
    candidates: list[Hypothesis] = [as_hypothesis(f) for f in method._scores.hypotheses]
    if isinstance(model, Conditional):
        candidates = [Conditional(f, model.family) for f in candidates]
    first, classes = candidates[0], None
    link = first.link if isinstance(loss, Log) else loss.link
    # Hypotheses that were fitted to labels encode y themselves.
    X = X.counted() if isinstance(X, Partitioned) else X
    if link in ("logit", "margin", "softmax") and (first.classes is None or isinstance(model, Conditional)):
        outputs = first._score(X, None, None, offset).outputs if X is not None else 1
        if isinstance(X, Partitioned):
            find = partial(_binary, sample_weight=None, proportions=link == "logit")
            X, classes = X.classified(find if outputs == 1 else partial(_several, outputs), outputs == 1, False)
        elif outputs == 1:
            y, classes = _binary(y, sample_weight, link == "logit")
        elif y is not None:
            y, classes = _several(outputs, y, sample_weight)
        link = "softmax" if outputs > 1 else link
    risks = [empirical_risk(loss, f, X, y, sample_weight=sample_weight, offset=offset) for f in candidates]
    values = np.array([risk.value for risk in risks])
    index = int(values.argmin())
    best, value = candidates[index], float(values[index])
    inner = best.model if isinstance(best, Conditional) and isinstance(model, Conditional) else best
    link, classes = best.link or link, best.classes if classes is None else classes
    if isinstance(inner, Parametric):
        inner = replace(inner, link=link, family=best.family, classes=classes)
    history = _history(np.minimum.accumulate(values), began)
    return Fit(
        method,
        inner,
        link,
        best.family,
        classes,
        risks[0].n,
        value,
        value,
        "converged",
        0.0,
        True,
        history,
        index=index,
        feature_names=inner._feature_names if isinstance(inner, Parametric) else getattr(inner, "feature_names", None),
    )


def fit_coin(method: "Method", prior: Beta, X: Any, y: Any, sample_weight: Any, offset: Any) -> Fit:
    """The posterior mode of a constant probability under a Beta prior."""
    began = time.perf_counter()
    if offset is not None:
        raise ValueError("a Beta prior is for one constant probability, so it takes no offset")
    if isinstance(X, Partitioned):
        X, classes = X.classified(partial(_binary, sample_weight=None, proportions=True), True, False)
    else:
        y, classes = _binary(y, sample_weight, True)
    # The absolute risk of never, or always, predicting a success is the share of successes, or of failures.
    never, always = (method.model.at((), log_odds) for log_odds in (-1000.0, 1000.0))
    ones, zeros = (empirical_risk("absolute", f, X, y, sample_weight=sample_weight) for f in (never, always))
    successes, failures = ones.n * ones.value + prior.a - 1, ones.n * zeros.value + prior.b - 1
    if min(successes, failures) <= 0:
        raise ValueError(f"y has too few of one class for {prior!r}: the posterior has no mode between 0 and 1")
    log_odds = math.log(successes / failures)
    best = method.model.at((), log_odds)
    risk = empirical_risk("log", best, X, y, sample_weight=sample_weight).value
    objective, best = risk + beta_penalty(prior, log_odds, ones.n), replace(best, classes=classes)
    return Fit(
        method,
        best,
        "logit",
        best.family,
        classes,
        ones.n,
        objective,
        risk,
        "converged",
        0.0,
        True,
        _history([objective], began),
        0,
    )
