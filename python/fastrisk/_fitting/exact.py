"""Fits that need no iteration."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import check_rows, weights
from fastrisk._data.dataset import Dataset
from fastrisk._data.labels import coded, discover, encode
from fastrisk._fit import Fit
from fastrisk._hypotheses import Hypothesis, Parametric, as_hypothesis
from fastrisk._links import BERNOULLI_LINKS, CLASS_LINKS, Link
from fastrisk._models import Conditional
from fastrisk._risk import beta_penalty, empirical_risk, prepare, risks_of_all
from fastrisk._specification import Specification
from fastrisk.losses import Log
from fastrisk.priors import Beta

CERTAIN = 1000.0
"""Log-odds at which a probability is exactly 1 in float64."""


def _exact(method: Specification, n: int, risk: float, objectives: Any, began: float, **fields: Any) -> Fit:
    """A fit with no gap, which took one pass for each of the objectives."""
    passes = np.arange(1.0, len(objectives) + 1)
    seconds = (time.perf_counter() - began) * passes / len(passes)
    fields["history"] = {"objective": np.asarray(objectives, float), "passes": passes, "seconds": seconds}
    fields |= {"objective": float(objectives[-1]), "status": "converged", "gap": 0.0, "certified": True}
    return Fit(method, n=n, empirical_risk=risk, **fields)


def _binary(y: Any, sample_weight: Any, proportions: bool) -> tuple[Any, NDArray[Any] | None]:
    """As `discover`, but a single class will do if it is a standard binary label."""
    numbers, names = labels = coded("y", y, sample_weight)
    weight = None if sample_weight is None else weights(sample_weight)
    check_rows("y", len(numbers), sample_weight=weight)
    used = numbers if weight is None else numbers[weight != 0]
    if names is None and len(used) and used.min() == used.max() and used[0] in (-1, 0, 1):
        classes = np.array([-1 if used[0] == -1 else 0, 1]).astype(numbers.dtype)
        return encode(labels, classes, True, weight), classes
    return discover(labels, sample_weight, True, proportions)


def _several(outputs: int, y: Any, sample_weight: Any) -> tuple[Any, NDArray[Any] | None]:
    """As `discover`, but numbers are the positions of the scores."""
    if (y := coded("y", y, sample_weight)).names is None:
        return y.numbers, None
    y, classes = discover(y, sample_weight, False, False)
    if classes is None or len(classes) != outputs:
        raise ValueError(f"y must have a label for each of the {outputs} scores, or be their positions")
    return y, classes


def _narrowed(rows: Dataset, hypotheses: list[Hypothesis]) -> Dataset:
    """The rows with only the columns that these hypotheses read, if all of them name theirs."""
    names: list[str] = []
    for f in hypotheses:
        if not isinstance(scorer := f._scorer, Parametric) or scorer.schema is None:
            return rows
        names += [column.name for column in scorer.schema.columns]
    return rows.narrowed(names)


def fit_finite(method: Specification, rows: Dataset) -> Fit:
    began, loss, model = time.perf_counter(), method.strategy.loss, method.model
    candidates: list[Hypothesis] = [as_hypothesis(f, loss) for f in method._scores.hypotheses]
    if isinstance(model, Conditional):
        candidates = [Conditional(f, model.family) for f in candidates]
    first, classes = candidates[0], None
    link = first.link if isinstance(loss, Log) else loss.link
    # Hypotheses that were fitted to labels encode y themselves.
    encodes = [f.classes is not None and not isinstance(model, Conditional) for f in candidates]
    coded_rows = rows = _narrowed(rows, candidates).counted()
    if link in CLASS_LINKS and not all(encodes):
        outputs = first._score(rows.inputs_only()).outputs if rows.has_inputs else 1
        find = partial(_binary, proportions=link in BERNOULLI_LINKS) if outputs == 1 else partial(_several, outputs)
        coded_rows, classes = rows.classified(find, outputs == 1)
        link = Link.SOFTMAX if outputs > 1 else link
    found = {
        own: iter(risks_of_all(loss, [f for f, kind in zip(candidates, encodes, strict=True) if kind == own], part))
        for own, part in [(True, rows), (False, coded_rows)]
    }
    risks = [next(found[own]) for own in encodes]
    values = np.array([risk.value for risk in risks])
    index = int(values.argmin())
    best, value = candidates[index], float(values[index])
    inner = best.model if isinstance(best, Conditional) and isinstance(model, Conditional) else best
    link, classes = best.link or link, best.classes if classes is None or encodes[index] else classes
    had_offset = rows.has_offset or inner.had_offset
    if isinstance(inner, Parametric):
        inner = replace(inner, link=link, family=best.family, classes=classes, had_offset=had_offset)
    names = scorer._feature_names if isinstance(scorer := inner._scorer, Parametric) else None
    fields = {"hypothesis": inner, "link": link, "family": best.family, "classes": classes, "feature_names": names}
    objectives = np.minimum.accumulate(values)
    return _exact(method, risks[0].n, value, objectives, began, index=index, had_offset=had_offset, **fields)


def fit_coin(method: Specification, prior: Beta, rows: Dataset) -> Fit:
    """The posterior mode of a constant probability under a Beta prior."""
    began = time.perf_counter()
    if rows.has_offset:
        raise ValueError("a Beta prior is for one constant probability, so it takes no offset")
    rows, classes = rows.classified(partial(_binary, proportions=True), True)
    # The absolute risk of never, or always, predicting a success is the share of successes, or of failures.
    never, always = (method.model.at((), log_odds) for log_odds in (-CERTAIN, CERTAIN))
    ones, zeros = (empirical_risk("absolute", f, rows) for f in (never, always))
    total = prepare("absolute", never, rows)[1].data.weight
    successes, failures = total * ones.value + prior.a - 1, total * zeros.value + prior.b - 1
    if min(successes, failures) <= 0:
        raise ValueError(f"y has too few of one class for {prior!r}: the posterior has no mode between 0 and 1")
    log_odds = math.log(successes / failures)
    best = method.model.at((), log_odds)
    risk = empirical_risk("log", best, rows).value
    objective, best = risk + beta_penalty(prior, log_odds, total), replace(best, classes=classes)
    fields = {"hypothesis": best, "link": Link.LOGIT, "family": best.family, "classes": classes}
    return _exact(method, ones.n, risk, [objective], began, rank=0, **fields)
