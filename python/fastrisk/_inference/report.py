"""Gathers the `Summary` of a fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastrisk._data.adapters import as_dataset
from fastrisk._data.clusters import clustered
from fastrisk._hypotheses import Hypothesis
from fastrisk._inference.covariance import Errors, Inference, NoErrors, Outcome
from fastrisk._inference.likelihood import has_plain_weights, log_likelihood
from fastrisk._inference.nesting import nested_factor
from fastrisk._inference.summary import Summary
from fastrisk._inference.variances import Flags, Judged
from fastrisk._models import Finite
from fastrisk._names import listed
from fastrisk._network import Network
from fastrisk._nonlinear import Nonlinear
from fastrisk._risk import prepare
from fastrisk.penalties import Roughness

_CAUSES = {
    "aliased": "Aliased, and so not identified: {}. Their columns are dependent, or the loss is flat along them.",
    "separated": "Infinite or undetermined, by separation: {}.",
    "exact": "No error, as they rest on a row of leverage 1: {}. If the weights are counts, exposures or precisions, "
    "or the variance is the model's, use cov='model'.",
    "unknown": "The levels of several large factors have no errors: {}.",
    "negative": "The two-way variance is negative: {}. Cluster by one column.",
}
"""For each flag of `Judged`, the note on the coefficients that have it."""
_UNDERSTATED = (
    "These errors are far below those of independent, equally noisy rows: {}. If a coefficient rests on one or two "
    "clusters or rows, as that of a level within a cluster does, its error and p are much too small."
)
_NESTED = "Each level of {!r} lies within one cluster, so their errors, and an intercept's, are much too small."
_CONSTANT = "If X has its own column of ones, as a design matrix does, drop it or fit with intercept=False."
_OVERDISPERSED = (
    "y varies more than the family allows, so these errors and the p of a test are too small: use cov='HC3', or a "
    "family that estimates the variance, such as NegativeBinomial() or the loss Tweedie(1) for counts."
)


def _check_request(fit: Outcome, cov: str, has_groups: bool) -> None:
    if cov not in ("auto", "model", "sandwich", "HC1", "HC3", "clustered"):
        raise ValueError(f"cov must be 'auto', 'model', 'sandwich' (HC0), 'HC1', 'HC3' or 'clustered', not {cov!r}")
    if has_groups and cov in ("model", "HC3"):
        raise ValueError(f"cov={cov!r} takes the rows as independent: leave out cov, or leave out groups")
    if cov == "clustered" and not has_groups:
        raise ValueError("cov='clustered' needs groups=, a label for each row")
    if isinstance(fit.method._scores, Finite):
        raise ValueError("a Finite model is chosen, not estimated, so it has no standard errors: use fr.compare")
    if isinstance(fit.method._scores, Network):
        raise ValueError(
            "many weights give a Network the same function, so they have no standard errors: "
            "use fr.cross_validate or fr.compare"
        )


def _named(flags: Flags, names: tuple[str, ...]) -> tuple[str, ...]:
    """The names of the rows that are flagged in any class."""
    if not flags.any():
        return ()
    return tuple(names[row] for row in np.flatnonzero(flags.reshape(len(names), -1).any(axis=1)))


def _flagged(judged: Judged, names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """For each cause of a missing error, the names of the rows that have it."""
    return {cause: found for cause in _CAUSES if (found := _named(getattr(judged, cause), names))}


def summarize(fit: Outcome, X: Any, y: Any, cov: str, sample_weight: Any, offset: Any, groups: Any) -> Summary:
    assert isinstance(fit, Hypothesis)
    _check_request(fit, cov, groups is not None)
    rows = as_dataset(X, y, sample_weight, offset)
    rows = rows if groups is None else clustered(rows, groups)
    _, (data, params, shift, outputs) = prepare(fit.method.strategy.loss, fit, rows)
    f = replace(fit._parametric(), params=params.reshape(-1, outputs), shift=shift, link=fit.link)
    inference = Inference(fit, f, data, rows.groupings)
    has_intercept = inference.constraints.intercept
    estimate = np.roll(f._in_user_units(), 1, axis=0)[0 if has_intercept else 1 :]
    letter = "coef" if isinstance(fit.method._scores, Nonlinear) else "x"
    names = ("intercept",) * has_intercept
    names += fit.feature_names or tuple(f"{letter}{j}" for j in range(len(estimate) - has_intercept))
    estimate = estimate if outputs > 1 else estimate[:, 0]

    plain_weights = has_plain_weights(rows, data)
    chosen = inference.choose(cov, plain_weights)
    has_roughness = isinstance(getattr(fit.method.strategy, "penalty", None), Roughness)
    nested = nested_factor(f, rows) if has_roughness and inference.is_penalised else None
    stderr, flagged, variances = estimate * np.nan, {}, None
    try:
        errors = inference.errors(chosen)
        assert errors.variances is not None
        judged = errors.variances.terms
        stderr, flagged = np.sqrt(judged.variance).reshape(estimate.shape), _flagged(judged, names)
        notes = [_CAUSES[cause].format(listed(found)) for cause, found in flagged.items()]
        if has_intercept and "intercept" in flagged.get("aliased", ()):
            notes.append(_CONSTANT)
        if (cov, chosen) == ("auto", "posterior") and not plain_weights and inference.is_overdispersed():
            notes.append(_OVERDISPERSED)
        if errors.understated is not None and errors.understated.any():
            notes.append(_UNDERSTATED.format(listed(_named(errors.understated, names))))
        if nested:
            notes.append(_NESTED.format(nested.name))
        if errors.cov != chosen:
            notes.append("Leverages are unknown beside several large factors, so these are HC1.")
        # Where columns are aliased, no coefficient may have an error while every fitted mean has one.
        variances = errors.variances if np.isfinite(stderr).any() or "aliased" in flagged else None
    except NoErrors as reason:
        errors, notes = Errors(chosen), [f"No standard errors: {reason}."]

    family, (deviance, dispersion) = inference.family, inference.deviance_and_dispersion()
    labels = None if fit.classes is None else tuple(fit.classes.tolist())
    return Summary(
        names=names,
        classes=labels if outputs > 1 else None,
        estimate=estimate,
        stderr=stderr,
        cov=errors.cov,
        df=errors.df,
        n=data.n,
        log_likelihood=log_likelihood(family, f, data, inference.risk(), rows) if family else math.nan,
        parameters=inference.parameters + (family is not None and not family._is_complete),
        note="\n".join(notes) or None,
        positive_class=labels[1] if labels and outputs == 1 else None,
        penalised=inference.is_penalised,
        aliased=flagged.get("aliased", ()),
        separated=flagged.get("separated", ()),
        clusters=tuple(len(groups.labels) for groups in rows.groupings[:2]),
        deviance=deviance,
        dispersion=dispersion,
        _f=f,
        _variances=variances,
        _has_roughness=has_roughness,
        _nested=nested,
        _edf=fit._smoothness.edf if fit._smoothness else None,
        _excess=errors.excess,
    )
