"""The risks of a hypothesis on data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from fastrisk import _fastrisk
from fastrisk._data.adapters import as_dataset
from fastrisk._data.arrays import Counts
from fastrisk._data.binding import moments
from fastrisk._data.dataset import Dataset
from fastrisk._data.partitions import Partitioned
from fastrisk._fastrisk import CompiledLoss
from fastrisk._grouped_risk import Bound, GroupedRows
from fastrisk._hypotheses import Estimated, Hypothesis, Parametric, Scored, as_hypothesis
from fastrisk._links import INFINITE_RISK, PROBABILITY_LINKS, Link
from fastrisk._network import NetworkHypothesis
from fastrisk._pairing import kernel_for
from fastrisk._results import Gradient, Risk
from fastrisk._strategies import MAP, Strategy, as_strategy
from fastrisk.losses import Loss, ZeroOne
from fastrisk.penalties import Penalty, as_penalty
from fastrisk.priors import Beta

Weights = ArrayLike | Counts | None


def prepare(loss: Loss | str, f: Hypothesis, rows: Dataset) -> tuple[CompiledLoss, Scored]:
    """The compiled loss for the scores of f, and the rows bound to f."""
    if f.classes is not None:
        rows = rows.encoded(f.classes, f.link != Link.SOFTMAX)
    scored = f._score(rows)
    kernel = kernel_for(loss, f.link, scored.outputs, f.family)
    is_from_chances = isinstance(f, Estimated) and f.link in PROBABILITY_LINKS
    return kernel.infinite_above(INFINITE_RISK) if is_from_chances else kernel, scored


def _kinship(f: Hypothesis) -> object:
    """It is equal for hypotheses that read the rows alike, and differ only in their coefficients."""
    inner = f._scorer
    if type(inner) is not Parametric or (inner.schema is not None and inner.schema.has_shares):
        return id(f)
    arrays = [None if array is None else (array.dtype, *array.tolist()) for array in (f.classes, inner.shift)]
    return *arrays, f.link, f.family, f.had_offset, inner.inputs, inner.basis, inner.schema, inner.params.shape


def risks_of_all(loss: Loss | str, hypotheses: Sequence[Hypothesis], rows: Dataset) -> list[Risk]:
    """The hypotheses of each kind share one pass. A risk whose scores overflow is infinite."""
    kinds: dict[object, list[int]] = {}
    for place, f in enumerate(hypotheses):
        kinds.setdefault(_kinship(f), []).append(place)
    risks: dict[int, Risk] = {}
    for places in kinds.values():
        kernel, (data, params, shift, _) = prepare(loss, hypotheses[places[0]], rows)
        others = [_parametric(hypotheses[place], "a shared pass") for place in places[1:]]
        # Sparse rows may need the coefficients without their shift.
        stacked = np.stack([params, *(f._unshifted() if shift is None else f.params for f in others)])
        tallies = _fastrisk.risks(kernel, data, len(places), stacked.ravel(), shift)
        risks |= {place: Risk._from_tally(tally, data.n) for place, tally in zip(places, tallies, strict=True)}
    return [risks[place] for place in range(len(hypotheses))]


def bound(loss: Loss | str, hypotheses: Sequence[Hypothesis], rows: Dataset) -> list[Bound]:
    prepared = [prepare(loss, f, rows) for f in hypotheses]
    return [(kernel, data, params, shift) for kernel, (data, params, shift, _) in prepared]


def pooled_risk(loss: Loss | str, hypotheses: Sequence[Hypothesis], grouped: GroupedRows) -> Any:
    """The risk of one hypothesis, or the difference of two. With subgroups, a dict of them."""
    rows, columns = grouped.rows, None
    if isinstance(rows, Partitioned):
        hypotheses, schemas = zip(*(f._knowing(rows) for f in hypotheses), strict=True)
        if all(schemas):
            columns = list(dict.fromkeys(column.name for schema in schemas for column in schema.columns))
            grouped = replace(grouped, rows=rows.narrowed(columns))
    return grouped.risks(partial(bound, loss, hypotheses), columns)


@overload
def empirical_risk(
    loss: Loss | str,
    f: Hypothesis | Callable[[Any], Any],
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    groups: Any = None,
    by: None = None,
) -> Risk: ...


@overload
def empirical_risk(
    loss: Loss | str,
    f: Hypothesis | Callable[[Any], Any],
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    groups: Any = None,
    by: ArrayLike,
) -> dict[Any, Risk]: ...


@overload
def empirical_risk(
    loss: Loss | str,
    f: Sequence[Any],
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    groups: Any = None,
    by: None = None,
) -> list[Risk]: ...


@overload
def empirical_risk(
    loss: Loss | str,
    f: Sequence[Any],
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    groups: Any = None,
    by: ArrayLike,
) -> list[dict[Any, Risk]]: ...


def empirical_risk(
    loss: Loss | str,
    f: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    groups: Any = None,
    by: Any = None,
) -> Any:
    """The weighted mean loss of a hypothesis, with its standard error.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)`, a `Fit`, a fitted scikit-learn estimator, or a callable from rows to scores. A list of
            them shares one read of the rows.
        X: An array, a sparse matrix, a data frame, a Dask collection or a scan. A 1-D array is one column.
        y: The targets.
        sample_weight: Weights, of which only the ratios matter, or `Counts`.
        offset: Added to the scores.
        groups: The independent units, for a clustered standard error: a label for each row, the name of a column, or
            a list of two of those.
        by: Subgroups that each get a risk: a label for each row, or the name of a column.

    Returns:
        A `Risk`, whose `interval()` is for the expected risk if f was not fitted to these rows. With `by`, a dict
        from each label to its `Risk`. For a list of hypotheses, a list.

    Examples:
        >>> fr.empirical_risk("squared", fr.Linear().at([2.0]), [1, 2, 3], [2, 5, 4])
        1.7 ± 1.2 (n=3)
    """
    rows = as_dataset(X, y, sample_weight, offset)
    is_list = isinstance(f, list | tuple) and all(callable(one) or hasattr(one, "predict") for one in f)
    if groups is not None or by is not None:
        grouped = GroupedRows.of(rows, groups, by)
        risks = [pooled_risk(loss, [as_hypothesis(one, loss)], grouped) for one in (f if is_list else [f])]
        return risks if is_list else risks[0]
    if is_list:
        return risks_of_all(loss, [as_hypothesis(one, loss) for one in f], rows)
    kernel, (data, params, shift, _) = prepare(loss, as_hypothesis(f, loss), rows)
    return Risk._from_tally(_fastrisk.risk(kernel, data, params, shift), data.n)


def _parametric(f: Any, purpose: str) -> Parametric:
    inner = getattr(getattr(f, "fit_", f), "_scorer", f)
    if not isinstance(inner, Parametric):
        raise TypeError(f"{purpose} needs a hypothesis with coefficients: model.at(coef), or a Fit")
    return inner


def risk_gradient(
    loss: Loss | str,
    f: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
) -> Gradient:
    """The empirical risk and its gradient, from one pass. At a kink the slope is the subgradient nearest 0.

    Args:
        loss: A loss, or its name.
        f: `model.at(coef)` or a `Fit`.
        X: The inputs, as for `empirical_risk`.
        y: The targets.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.

    Returns:
        The named tuple `(value, coef, intercept)`: the risk, and its gradient in `coef` and in `intercept`.

    Examples:
        >>> fr.risk_gradient("squared", fr.Linear().at([1.0]), [1, 2], [0, 0]).coef
        array([5.])
    """
    if loss == "zero_one" or isinstance(loss, ZeroOne):
        raise ValueError("'zero_one' has no useful gradient: use 'logistic' or 'hinge'")
    f, whole = _parametric(f, "a gradient"), as_hypothesis(f)
    kernel, (data, params, shift, outputs) = prepare(loss, whole, as_dataset(X, y, sample_weight, offset))
    value, flat = _fastrisk.gradient(kernel, data, params, shift)
    if not math.isfinite(value):
        raise ValueError("the risk overflows, so it has no gradient: the scores are too far from y")
    if isinstance(f, NetworkHypothesis):
        slopes = replace(f, shift=shift)._with_gradient(flat)
        return Gradient(value, slopes.coef, slopes.intercept)
    if outputs == 1 and shift is None and f.basis is None and f.schema is None:
        return Gradient(value, flat[:-1], float(flat[-1]))
    coef, intercept = flat.reshape(-1, outputs)[:-1], flat[-outputs:]
    if shift is not None:
        coef = coef + np.outer(shift, intercept)
    if f.schema is not None:
        coef = f.schema.to_user(coef)
    if f.basis is not None and f.basis.to_user is not None:
        coef = np.linalg.solve(f.basis.to_user[1:].T, coef - np.outer(f.basis.to_user[0], intercept))
    return Gradient(value, coef[:, 0], float(intercept[0])) if outputs == 1 else Gradient(value, coef, intercept)


def beta_penalty(prior: Beta, log_odds: float, n: float) -> float:
    """The negative log density of the prior, less its constant, for each row."""
    return float((prior.a - 1) * np.logaddexp(0, -log_odds) + (prior.b - 1) * np.logaddexp(0, log_odds)) / n


def structural_risk(
    strategy: Strategy | str,
    f: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
) -> float:
    """The objective of a strategy: the empirical risk plus lam × the penalty.

    Args:
        strategy: `ERM`, `SRM`, `MLE` or `MAP`.
        f: A hypothesis. A penalty needs one with coefficients.
        X: The inputs, as for `empirical_risk`.
        y: The targets.
        sample_weight: Weights, or `Counts`. `MAP` takes their sum as n.
        offset: Added to the scores.

    Returns:
        The value that a fit under this strategy minimises.

    Examples:
        >>> fr.structural_risk(fr.SRM("squared", "l1", lam=0.5), fr.Linear().at([1.0]), [1, 2], [0, 0])
        3.0
    """
    strategy = as_strategy(strategy)
    rows = as_dataset(X, y, sample_weight, offset)
    kernel, (data, params, shift, _) = prepare(strategy.loss, as_hypothesis(f, strategy.loss), rows)
    risk = _fastrisk.risk(kernel, data, params, shift)[0]
    if isinstance(strategy, MAP) and isinstance(strategy.prior, Beta) and _parametric(f, "a prior").params.size == 1:
        return risk + beta_penalty(strategy.prior, _parametric(f, "a prior").params.item(), data.weight)
    srm = strategy.as_srm(data.n, data.weight)
    if srm.lam == 0:
        return risk
    f = _parametric(f, "a penalty")
    network = f if isinstance(f, NetworkHypothesis) else None
    coef = network.weights if network else f._in_user_units()[:-1]
    if srm.standardize and len(coef):
        data = rows.inputs_only().matched(f.schema and f.schema.without_shares).bind(1, ("csr", "csc"))
        basis = None if network else f._user_basis
        mean, variance, *_ = moments(data if basis is None else data.mapped(basis.feature_map(data.columns)))[:, :-1]
        spread = np.sqrt(variance)
        spread = np.where(spread > 2 * np.finfo(float).eps * abs(mean), spread, 1)
        coef = coef * (spread if f.schema is None else f.schema.to_user(spread))[:, None]
    is_chosen = srm.lam == "reml"
    lam = srm.lam if isinstance(srm.lam, float) else 1.0
    penalty: Penalty = f._layout._replace(size=len(coef)).penalty(as_penalty(srm.penalty), is_chosen)
    if network:
        parts = network.network._spread(penalty._parts(len(coef)), network.outputs)
        flat = network._user_layers()._replace(weights=coef).flat()[:-1, None]
        return risk + lam * parts._value(flat)
    return risk + lam * penalty(coef)
