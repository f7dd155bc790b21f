"""The user's start, as the engine takes it."""

from typing import Any

import numpy as np

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._hypotheses import Hypothesis, Parametric
from fastrisk._names import listed
from fastrisk._network import NetworkHypothesis
from fastrisk._values import Floats


def given_start(start: Any, like: Parametric) -> Floats:
    """The parameters of the user's start, in the basis and the order of a hypothesis of this fit."""
    f = start._scorer if isinstance(start, Hypothesis) else start
    if not isinstance(f, Parametric):
        raise TypeError(f"start must be model.at(coef) or a Fit, not {start!r}")
    if type(f) is not type(like):
        raise ValueError(f"start belongs to {f.model!r}, whose coefficients mean something else in {like.model!r}")
    if isinstance(f, NetworkHypothesis) and isinstance(like, NetworkHypothesis):
        return _network_start(f, like)
    params = f._in_user_units()
    theirs, ours = (getattr(one.model, "model", one.model) for one in (f, like))
    if isinstance(f.basis, AdditiveBasis) or isinstance(like.basis, AdditiveBasis):
        if f._feature_names != like._feature_names:
            found, needed = (listed(one._feature_names or ()) for one in (f, like))
            raise ValueError(f"start has the features {found}, but X gives {needed}")
    elif type(f) is Parametric and f.schema and like.schema and f.schema.feature_names != like.schema.feature_names:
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


def _network_start(f: NetworkHypothesis, like: NetworkHypothesis) -> Floats:
    layers, sizes = f._user_layers(), [(one.inputs, one.network.hidden, one.outputs) for one in (f, like)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"start has (inputs, hidden units, scores) = {sizes[0]}, but the model has {sizes[1]}")
    if not like.network.bias and (f.biases.any() or layers.intercepts.any()):
        raise ValueError("start has biases or an intercept, but the model has none")
    weights = layers.weights
    if f.schema and like.schema and f.schema.feature_names != like.schema.feature_names:
        weights = like.schema.adopt(weights, f.schema, True)[:-1]
    weights = weights if like.schema is None else like.schema.to_engine(weights)
    return layers._replace(weights=weights, biases=f.biases[: like.network.hidden * like.network.bias]).flat()[:, None]
