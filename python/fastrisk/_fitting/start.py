"""Where a fit begins: at the user's hypothesis, or for data in partitions, at fits to a few of its rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastrisk._data.binding import moments
from fastrisk._data.dataset import Dataset
from fastrisk._fastrisk import Data
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._links import Link
from fastrisk._solution import Constraints, Solution
from fastrisk._values import Floats

PRIOR_SD = 4.0
"""Of an indicator's effect on the score."""


def given_start(start: Any, like: Parametric) -> Floats:
    """The parameters of the user's start, in the basis and the order of a hypothesis of this fit."""
    f = start._scorer if isinstance(start, Hypothesis) else start
    if not isinstance(f, Parametric):
        raise TypeError(f"start must be model.at(coef) or a Fit, not {start!r}")
    params = f._in_user_units()
    theirs, ours = (getattr(one.model, "model", one.model) for one in (f, like))
    if f.schema and like.schema and f.schema.feature_names != like.schema.feature_names:
        params = like.schema.adopt(params, f.schema, f.basis is None)
    if getattr(theirs, "basis", None) not in (None, getattr(ours, "basis", None)):
        raise ValueError(f"start belongs to {f.model!r}, whose coefficients mean something else in {like.model!r}")
    if params.shape != like.params.shape:
        found, needed = (f"{len(one) - 1} × {one.shape[1]}" for one in (params, like.params))
        raise ValueError(f"start has {found} coefficients, but the model has {needed}")
    if not getattr(ours, "intercept", True) and params[-1].any():
        raise ValueError("start has an intercept, but the model has none")
    if like.basis is None or like.basis.to_user is None:
        return params if like.schema is None else like.schema.to_engine(params)
    coef = np.linalg.solve(like.basis.to_user[1:], params[:-1])
    return np.vstack([coef, params[-1] - like.basis.to_user[0] @ coef])


def with_weak_prior(given: Constraints, data: Data) -> Constraints:
    """On each indicator, since in a sample a rare one often has no finite coefficient."""
    mean, variance, low, high = moments(data)[:, :-1]
    two_valued = (variance > 0) & (variance > 0.999 * (mean - low) * (high - mean))
    prior = np.where(two_valued, (high - low) ** 2, 0) / (data.n * PRIOR_SD**2)
    return given._replace(l2=given.l2 + prior / np.where(two_valued & given.standardize, variance, 1))


def _fit(solve: Callable[[Data], Solution], outputs: int, inputs: Data) -> tuple[Floats, Floats] | None:
    """The parameters in the engine's order, and a point among the rows."""
    solution = solve(inputs)
    params = solution.params.reshape(-1, outputs)
    centre = solution.shift if solution.shift.size else np.zeros(len(params) - 1)
    params[-1] -= centre @ params[:-1]
    return (params, np.append(centre, 1)) if solution.status == "converged" else None


def pilot(solve: Callable[[Data], Solution], rows: Dataset, data: Data, outputs: int, link: Link) -> Floats | None:
    """The mean of the solutions on some samples, if they agree. It saves rounds, and changes no answer."""
    least_rows = 30 * (data.columns + 1) * outputs
    if data.rows < 2 * least_rows:
        return None
    fits = rows.on_subsamples(partial(_fit, solve, outputs), outputs, least_rows)
    found = [fit for fit in fits if fit is not None]
    if not found or len(found) < len(fits):
        return None
    mean: Floats = np.mean([params for params, _ in found], axis=0)
    # Partitions that cover different ranges of a column can give a mean that is far off on all of them.
    agree = link == Link.IDENTITY or all(abs(centre @ (params - mean)).max() < 1 for params, centre in found)
    return mean if agree else None
