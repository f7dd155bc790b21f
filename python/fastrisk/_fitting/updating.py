"""Takes a fit by SGD or Adam through one more epoch, over new rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.dataset import Dataset
from fastrisk._data.schema import Column, Schema
from fastrisk._fit import Fit
from fastrisk._fitting.levels import LevelShares
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import read, run
from fastrisk._hypotheses import Parametric
from fastrisk._links import Link
from fastrisk._memory import Memory, why_no_memory
from fastrisk._saved_format import _Unsaved
from fastrisk._specification import Specification
from fastrisk._values import Floats


def _one_epoch(method: Any) -> Specification:
    if reason := why_no_memory(method):
        raise ValueError(f"this fit has no state to update: {reason}")
    callback = None if isinstance(method.algorithm.callback, _Unsaved) else method.algorithm.callback
    algorithm = replace(method.algorithm, epochs=1, tol=0.0, callback=callback)
    return Specification(method.model, method.strategy, algorithm)


def _closed(schema: Schema) -> Schema:
    """Refuses every level that has no coefficient, since rows of it could not be learnt."""
    return replace(schema, columns=tuple(replace(one, unused=(), open=False, shares=None) for one in schema.columns))


def _with_indicators(column: Column, levels: tuple[str, ...]) -> Column:
    """For some of its unused levels."""
    if not levels:
        return column
    unused = tuple(level for level in column.unused if level not in levels)
    shares = column.shares and column.shares + (0.0,) * len(levels)
    return replace(column, levels=(*(column.levels or ()), *levels), unused=unused, shares=shares)


def _grown_schema(schema: Schema, rows: Dataset, outputs: int) -> Schema:
    """With an indicator for each declared level that has its first rows among these."""
    full = _closed(replace(schema, columns=tuple(_with_indicators(one, one.unused) for one in schema.columns)))
    rows = rows.matched(full).counted()
    inputs = rows.bind(outputs, ("csr",))
    columns = list(schema.columns)
    for index, shares in LevelShares().of(full, inputs, lambda: rows.inputs_of(inputs)).items():
        column = columns[index]
        of_unused = shares[len(column.levels or ()) :]
        arrived = tuple(level for level, share in zip(column.unused, of_unused, strict=True) if share)
        columns[index] = _with_indicators(column, arrived)
    return replace(schema, columns=tuple(columns))


def _grown(f: Parametric, memory: Memory, rows: Dataset) -> tuple[Parametric, Memory]:
    """A new indicator was zero in all earlier rows, so its coefficient and its state are zero too."""
    if f.schema is None or f.basis is not None or not any(column.unused for column in f.schema.columns):
        return f, memory
    schema = _grown_schema(f.schema, rows, f.outputs)
    pairs = zip(f.schema.spans, schema.spans, strict=True)
    places = [old.stop for old, new in pairs for _ in range((new.stop - new.start) - (old.stop - old.start))]

    def grown(values: Floats, width: int = f.outputs) -> Floats:
        return np.insert(values.reshape(-1, width), places, 0.0, axis=0).ravel() if values.size else values

    state: dict[str, Any] = {name: grown(getattr(memory, name)) for name in ("iterate", "velocity", "squares", "total")}
    params, shift = grown(f.params).reshape(-1, f.outputs), None if f.shift is None else grown(f.shift, 1)
    wider = replace(f, params=params, shift=shift, inputs=len(params) - 1, schema=schema)
    return wider, memory._replace(**state)


def begin(method: Specification, rows: Dataset, classes: NDArray[Any] | None) -> Fit:
    """The fit after one epoch over the first rows, which need not have all the classes."""
    problem = Problem.pose(_one_epoch(method), rows, classes)
    return replace(read(problem, run(problem, None, Memory(), None)[0]), method=method)


def update(fit: Fit, rows: Dataset, progress: bool | None) -> Fit:
    method, f = _one_epoch(fit.method), fit._parametric()
    if fit._memory is None:
        reason = "it is not from Method.fit or fit_all, or was saved in an older format, so fit it again"
        raise ValueError(f"this fit has no state to update: {'it diverged' if fit.status == 'diverged' else reason}")
    f._require_offset(rows)
    if f.classes is not None:
        rows = rows.encoded(f.classes, f.link != Link.SOFTMAX)
    f, memory = _grown(f, fit._memory, rows) if f._schema_for(rows) else (f, fit._memory)
    schema, outputs = f._schema_for(rows), f.outputs
    rows = rows.matched(schema and _closed(schema)).counted()
    inputs = rows.bind(outputs, ("csr",))
    if f.inputs:
        f._features(inputs)  # refuses another number of columns
    assert f.link is not None
    meaning = f.link, getattr(method.model, "family", None), f.classes, outputs
    srm, had_offset = method.strategy.as_srm(inputs.n), f.had_offset or rows.has_offset
    problem = Problem(method, srm, rows, inputs, f.basis, *meaning, f.schema and _closed(f.schema), had_offset, inputs)
    updated = read(problem, run(problem, f.params, memory, progress)[0])
    return replace(updated, method=fit.method, hypothesis=replace(updated._parametric(), schema=f.schema))
