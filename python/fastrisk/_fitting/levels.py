"""Gives a fit the rule for levels with no training rows: 0 under a penalty, and otherwise the mean effect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastrisk._data.binding import moments
from fastrisk._data.schema import Column, Schema
from fastrisk._fastrisk import Data
from fastrisk._hypotheses import Parametric
from fastrisk._values import Floats

LEAST_SHARE = 1e-12
"""The baseline's share is 1 less those of the other levels, so anything smaller is rounding, and means no rows."""


class LevelShares:
    """Finds each level's share of the training weight, in one pass for all the fits to the same rows."""

    def __init__(self) -> None:
        self._last: tuple[Data, Floats] | None = None

    def of(self, schema: Schema, inputs: Data, rows: Callable[[], Data]) -> dict[int, Floats]:
        """By the position of each categorical column. `rows` gives `inputs` in the form that is cheapest to read."""
        last = self._last
        if last is None or last[0] is not inputs:
            last = self._last = inputs, moments(rows())[0]
        found = {}
        for index, (column, span) in enumerate(zip(schema.columns, schema.spans, strict=True)):
            if column.levels is not None:
                shares = last[1][span]
                rest = 1 - shares.sum()
                found[index] = np.append(rest if rest > LEAST_SHARE else 0, shares) if column.baseline else shares
        return found


def with_averages(f: Parametric, shares: dict[int, Floats], free: Sequence[int]) -> Parametric:
    """The hypothesis, ready for levels with no training rows. `free` holds the positions of unpenalised columns."""
    assert f.schema is not None
    schema, columns = f.schema, list(f.schema.columns)
    for index, found in shares.items():
        column = columns[index]
        if f.basis is not None and not found.all():
            column = replace(column, unused=column.unused + _lacking(column, found))
        if index in free and (column.unused or column.open):
            column = replace(column, shares=tuple(found.tolist()))
        columns[index] = column
    if f.basis is None:
        f = _with_mean_effects(f, {index: shares[index] for index in free})
    return replace(f, schema=replace(schema, columns=tuple(columns)))


def _lacking(column: Column, shares: Floats) -> tuple[str, ...]:
    return tuple(level for level, share in zip(column.levels or (), shares, strict=True) if not share)


def _with_mean_effects(f: Parametric, shares: dict[int, Floats]) -> Parametric:
    """A linear hypothesis in which each level that has an indicator, or is the baseline, but has no rows, scores as
    its column's mean. The scores of the training rows stay."""
    assert f.schema is not None
    columns, spans, params = f.schema.columns, f.schema.spans, f.params.copy()
    has_intercept = getattr(f.model, "model", f.model).intercept
    for index, found in shares.items():
        effects, baseline = params[spans[index]], int(columns[index].baseline)
        mean = found[baseline:] @ effects
        effects[found[baseline:] == 0] = mean
        if baseline and not found[0]:
            # The baseline's effect is fixed at 0, so the mean moves into whatever spans the constant.
            effects -= mean
            constant = -1 if has_intercept else next(spans[other] for other in shares if not columns[other].baseline)
            params[constant] += mean
    if f.shift is not None:
        params[-1] += f.shift @ (params - f.params)[:-1]
    return replace(f, params=params)
