"""Takes a fit by SGD or Adam through one more epoch, over new rows."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from fastrisk._data.dataset import Dataset
from fastrisk._data.schema import Schema
from fastrisk._fit import Fit
from fastrisk._fitting.problem import Problem
from fastrisk._fitting.solving import read, run
from fastrisk._links import Link
from fastrisk._memory import Memory, why_no_memory
from fastrisk._specification import Specification


def _one_epoch(method: Any) -> Specification:
    if reason := why_no_memory(method):
        raise ValueError(f"this fit has no state to update: {reason}")
    algorithm = replace(method.algorithm, epochs=1, tol=0.0)
    return Specification(method.model, method.strategy, algorithm)


def _closed(schema: Schema) -> Schema:
    """Refuses every level that has no coefficient, since rows of it could not be learnt."""
    return replace(schema, columns=tuple(replace(one, unused=(), open=False, shares=None) for one in schema.columns))


def begin(method: Specification, rows: Dataset, classes: NDArray[Any] | None) -> Fit:
    """The fit after one epoch over the first rows, which need not have all the classes."""
    problem = Problem.pose(_one_epoch(method), rows, classes)
    return replace(read(problem, run(problem, None, Memory(), None)[0]), method=method)


def update(fit: Fit, rows: Dataset, progress: bool | None) -> Fit:
    method, f = _one_epoch(fit.method), fit._parametric()
    if fit._memory is None:
        raise ValueError("this fit has no state to update: only Method.fit and fit_all keep one, so fit it again")
    f._require_offset(rows)
    if f.classes is not None:
        rows = rows.encoded(f.classes, f.link != Link.SOFTMAX)
    schema, outputs = f._schema_for(rows), f.outputs
    rows = rows.matched(schema and _closed(schema)).counted()
    inputs = rows.bind(outputs, ("csr",))
    if f.inputs:
        f._features(inputs)  # refuses another number of columns
    assert f.link is not None
    meaning = f.link, getattr(method.model, "family", None), f.classes, outputs
    srm, had_offset = method.strategy.as_srm(inputs.n), f.had_offset or rows.has_offset
    problem = Problem(method, srm, rows, inputs, f.basis, *meaning, f.schema and _closed(f.schema), had_offset, inputs)
    updated = read(problem, run(problem, f.params, fit._memory, progress)[0])
    return replace(updated, method=fit.method, hypothesis=replace(updated._parametric(), schema=f.schema))
