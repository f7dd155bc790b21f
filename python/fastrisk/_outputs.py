"""The risk of any model's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrisk import _fastrisk
from fastrisk._class_columns import ClassColumns, targets
from fastrisk._data.adapters import computed
from fastrisk._data.arrays import (
    Counts,
    check_indexes,
    check_rows,
    is_dask,
    is_plain,
    refuse_first,
)
from fastrisk._data.dask import Collections
from fastrisk._data.dataset import Dataset
from fastrisk._data.labels import coded
from fastrisk._data.live_rows import live_numbers
from fastrisk._data.memory import ArrayData
from fastrisk._data.partitions import Partitioned
from fastrisk._errors import BadValueError
from fastrisk._fastrisk import CompiledLoss, Data
from fastrisk._grouped_risk import Bound, GroupedRows
from fastrisk._links import CLASS_LINKS, PROBABILITY_LINKS, Link
from fastrisk._pairing import kernel_for
from fastrisk._results import Risk
from fastrisk._values import Floats
from fastrisk.losses import Log, Loss, ZeroOne, as_loss


def mean_loss(
    loss: Loss | str,
    y: ArrayLike,
    prediction: ArrayLike | None = None,
    *,
    score: ArrayLike | None = None,
    proba: ArrayLike | None = None,
    against: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | Counts | None = None,
    groups: Any = None,
    by: Any = None,
) -> Any:
    """The mean loss of a model's outputs, given in exactly one form.

    Args:
        loss: A loss, or its name.
        y: The targets.
        prediction: Outputs on y's scale: means or labels.
        score: Outputs z = f(x), with one column for each class if there are several.
        proba: The probability of the positive class, or one column for each class.
        against: A second model's outputs, in the same form. The result is then the paired difference, as in `compare`.
        classes: The label of each column of `proba` or `score`, or for a single column the negative and then the
            positive label. A frame whose columns are named after the classes needs none.
        sample_weight: Weights, or `Counts`.
        groups: The independent units, for a clustered standard error: a label for each row, or a list of two columns.
        by: A label for each row. Each of these subgroups gets a risk.

    Returns:
        A `Risk`. With `by`, a dict from each label to its `Risk`.

    Examples:
        >>> fr.mean_loss("squared", [1, 2, 3], [1, 2, 6]).value
        3.0
        >>> fr.mean_loss("zero_one", ["oak", "ash"], proba=[[0.7, 0.3], [0.6, 0.4]], classes=["oak", "ash"]).value
        0.5
        >>> fr.mean_loss("absolute", [1, 2, 3], [1, 2, 3], against=[2, 4, 6]).value
        -2.0
    """
    if (prediction is None) + (score is None) + (proba is None) != 2:
        raise TypeError("give exactly one of prediction, score and proba")
    form, given = (
        ("score", score) if score is not None else ("proba", proba) if proba is not None else ("prediction", prediction)
    )
    if classes is not None and form == "prediction":
        raise TypeError("classes names the columns of proba= or score=, and a prediction has none")
    if y is None:
        raise TypeError("y is missing")
    if against is None and groups is None and by is None:
        return _judged(loss, y, form, given, classes, sample_weight, True)[0]
    # Where there are two models, each is measured alone first, so that an error names the one at fault.
    sides = [_judged(loss, y, form, given, classes, sample_weight, against is not None)[1]]
    if against is not None:
        try:
            sides.append(_judged(loss, y, form, against, classes, sample_weight, True)[1])
        except BadValueError as error:
            raise (error.renamed("against") if error.argument == form else error) from None
        except ValueError as error:
            raise ValueError(f"in against, which is read as {form}: {error}") from None
    # As in partitions, the outputs take the place of X. Those of a second model take that of the offset.
    rows: Dataset
    if is_dask(given):
        rows = Partitioned.of(Collections(given, y, sample_weight, against, form))
    else:
        rows = ArrayData(given, computed(y), computed(sample_weight), computed(against))
        check_indexes(**{form: given}, against=rows.offset)
    try:
        risks = GroupedRows.of(rows, groups, by).risks(partial(_bound, sides))
    except BadValueError as error:
        raise (error.renamed(form) if error.argument == "offset" else error) from None
    if isinstance(risks, Risk) and math.isnan(risks.value):
        raise ValueError("both risks are infinite, so they have no difference")
    return risks


class _Side(NamedTuple):
    """How rows that hold a model's outputs in place of X are scored. A compiled loss cannot travel, so it is made."""

    kernel: Callable[[], CompiledLoss]
    step: Callable[[ArrayData], ArrayData]
    params: Floats


def _bound(sides: list[_Side], rows: ArrayData) -> list[Bound]:
    each = (replace(rows, X=outputs, offset=None) for outputs in (rows.X, rows.offset))
    pairs = zip(sides, each, strict=False)
    return [(kernel(), step(own).bind(len(params)), params, None) for (kernel, step, params), own in pairs]


def _judged(
    loss: Loss | str, y: Any, form: str, given: Any, classes: Any, sample_weight: Any, is_measured: bool
) -> tuple[Risk | None, _Side]:
    """The risk of one model's outputs if it `is_measured`, and how to score them again."""
    parts = None
    if type(given) is not np.ndarray and is_dask(given):
        parts = Partitioned.of(Collections(given, y, sample_weight, None, form))
    elif type(y) is not np.ndarray or sample_weight is not None:
        y, sample_weight = computed(y), computed(sample_weight)
        check_indexes(y=y, **{form: given}, sample_weight=getattr(sample_weight, "counts", sample_weight))
    is_error_rate = loss == "zero_one" or isinstance(loss, ZeroOne)
    if is_error_rate and form == "prediction":
        return _error_rate(y, given, sample_weight, parts), _OF_LABELS
    outputs = parts.store.header if parts else live_numbers(form, given, sample_weight)
    width = outputs.shape[1] if outputs.ndim == 2 else 1
    kernel = (_cached if type(loss) is str else _kernel)(loss, form, width)
    columns = None
    if classes is not None or not (is_plain(y, 1) and type(given) is np.ndarray):
        if form == "proba" or as_loss(loss).link in CLASS_LINKS:
            columns = ClassColumns.of(form, outputs if parts else given, width, classes)
        elif classes is not None:
            raise ValueError(f"{as_loss(loss)!r} is no loss for classes: leave out classes=")
    step, params = partial(_outputs_as_offsets, form, columns), np.zeros(width)
    if parts:
        data = _in_parts(parts, step)
    else:
        y = targets(y, columns, sample_weight)
        if not 0 < len(y) == len(outputs):
            check_rows("y", len(y), **{form: outputs})
        data = ArrayData(None, y, sample_weight).weighted(len(y), None, y, outputs)
    try:
        if is_error_rate and form == "proba":
            _fastrisk.risk(_cached("log", form, width), data, params)  # checks that they are probabilities
            params = np.array([-0.5]) if width == 1 else params
        risk = Risk._from_tally(_fastrisk.risk(kernel, data, params), data.n) if is_measured else None
    except BadValueError as error:
        raise (error if error.argument == "y" else error.renamed(form)) from None
    return risk, _Side(partial(_kernel, loss, form, width), step, params)


def _kernel(given: Loss | str, form: str, classes: int) -> CompiledLoss:
    loss = as_loss(given)
    if classes == 0:
        raise ValueError(f"{form} has no columns")
    if isinstance(loss, Log):
        if form != "proba":
            raise ValueError(f"'log' loss needs proba=, not {form}=. For scores, use 'logistic' or 'softmax'")
        return CompiledLoss("class_proba" if classes > 1 else "binary_proba")
    forms = ("prediction", "score") if loss.link not in CLASS_LINKS else ("score",)
    if form not in forms and not isinstance(loss, ZeroOne):
        hint = ". For probabilities, use 'log' with proba=" if loss.link in PROBABILITY_LINKS else ""
        raise ValueError(f"{loss!r} needs {'= or '.join(forms)}=, not {form}={hint}")
    if classes > 1 and loss.link not in CLASS_LINKS:
        raise ValueError(f"{form} must have one value a row, but it has {classes} columns")
    return kernel_for(loss, Link.IDENTITY if form == "prediction" else None, classes)


_cached = lru_cache(256)(_kernel)


_MISMATCH = CompiledLoss("mismatch")


def _error_rate(y: Any, prediction: Any, sample_weight: Any, parts: Partitioned | None) -> Risk:
    if sample_weight is None and is_plain(y, 1) and is_plain(prediction, 1) and len(y) == len(prediction) > 0:
        try:
            tally = _fastrisk.risk(_MISMATCH, Data(len(y), None, y, prediction))
        except BadValueError:
            tally = None
        # Otherwise the slower checks below say what is wrong, if anything is.
        if tally and not math.isnan(tally[0]):
            return Risk._from_tally(tally, len(y))
    if parts:
        parts = parts.counted()
        _check_coding(np.any(list(parts.map(_coding_of_part)), axis=0))
        data = _in_parts(parts, _mismatches)
    else:
        truth, guess = _labels(y, prediction, sample_weight)
        _check_coding(_coding(truth, guess))
        data = ArrayData(None, truth != guess, sample_weight).bind()
    # The targets now say which rows are wrong, and so differ from a score of zero.
    return Risk._from_tally(_fastrisk.risk(_MISMATCH, data), data.n)


def _labels(y: Any, prediction: Any, sample_weight: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Numbers that are equal where the labels are."""
    (truth, ours), (guess, theirs) = coded("y", y, sample_weight), coded("prediction", prediction, sample_weight)
    check_rows("y", len(truth), prediction=guess)
    types = (truth if ours is None else ours).dtype, (guess if theirs is None else theirs).dtype
    if (ours is None) != (theirs is None) or {kind.kind for kind in types} == {"U", "S"}:
        raise TypeError(f"y holds {types[0]} and prediction holds {types[1]}, so no label could match")
    if ours is not None and theirs is not None:
        places = np.unique(np.concatenate([ours, theirs]), return_inverse=True)[1]
        return places[truth], places[len(ours) :][guess]
    for name, labels, hint in [("prediction", guess, ": pass proba= or score="), ("y", truth, "")]:
        if labels.dtype.kind == "f":
            refuse_first(name, labels != labels.round(), labels, f"'zero_one' needs labels, not fractions{hint}")
    return truth, guess


def _coding(*sides: NDArray[Any]) -> list[list[bool]]:
    """For each side, whether it holds -1, whether it holds 0, and whether it holds anything but those and 1."""
    return [[(low := side.min()) == -1, not side.all(), low < -1 or side.max() > 1] for side in sides]


def _coding_of_part(rows: ArrayData) -> list[list[bool]]:
    return _coding(*_labels(rows.y, rows.X, rows.sample_weight))


def _check_coding(coding: Any) -> None:
    if sorted(np.asarray(coding).tolist()) == [[False, True, False], [True, False, False]]:
        raise ValueError("one of y and prediction uses the labels 0 and 1, and the other -1 and 1")


def _outputs_as_offsets(form: str, columns: ClassColumns | None, rows: ArrayData) -> ArrayData:
    y, outputs = targets(rows.y, columns, rows.sample_weight), live_numbers(form, rows.X, rows.sample_weight)
    return ArrayData(None, y, rows.sample_weight, outputs, rows.total_weight)


def _mismatches(rows: ArrayData) -> ArrayData:
    wrong = np.not_equal(*_labels(rows.y, rows.X, rows.sample_weight))
    return ArrayData(None, wrong, rows.sample_weight, None, rows.total_weight)


def _mismatch_kernel() -> CompiledLoss:
    return _MISMATCH


_OF_LABELS = _Side(_mismatch_kernel, _mismatches, np.zeros(1))


def _in_parts(parts: Partitioned, step: Callable[[ArrayData], ArrayData]) -> Data:
    """The partitions hold a model's outputs in place of X, and the step leaves no X."""
    return parts.transformed(step).read_as(has_columns=False).bind()
