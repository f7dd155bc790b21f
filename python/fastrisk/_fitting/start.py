"""The user's start, as the engine takes it."""

from typing import Any

import numpy as np

from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._values import Floats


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
