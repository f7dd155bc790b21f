"""Chooses the features that a fit works on: the indicators of a frame, and the basis of a model."""

from dataclasses import replace

import numpy as np

from fastrisk import _fastrisk
from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import MOST_CONVERTED, MOST_TERMS, Architecture, Basis, FourierBasis, PolynomialBasis, count_terms
from fastrisk._data.binding import moments
from fastrisk._data.dataset import Dataset
from fastrisk._data.schema import Column, Schema
from fastrisk._fastrisk import Data
from fastrisk._fitting.additive import additive_basis, input_schema
from fastrisk._models import Additive, Constant, Linear, Polynomial, RandomFeatures
from fastrisk._names import listed
from fastrisk._network import Network
from fastrisk._nonlinear import Nonlinear
from fastrisk._specification import Specification
from fastrisk._strategies import MAP, SRM
from fastrisk.penalties import L2, as_penalty

CONSTANT_COLUMN = "Intercept"
"""What formulaic and patsy call the column of ones in a model matrix."""
MOST_FREQUENCIES = 2**28
"""Of random features, one for each feature and input. They then take 2 GB."""
PLAIN_DEGREE, PLAIN_DISTANCE = 3, 5
"""Powers keep enough digits up to this degree, on inputs whose centre is within so many half-ranges of zero."""


def choose_schema(rows: Dataset, method: Specification) -> tuple[Dataset, Schema | None]:
    """The rows as a fit reads them, and their schema if they have names."""
    model, strategy = method._scores, method.strategy
    if not rows.has_names:
        return rows, None
    if isinstance(model, Constant):
        return rows.matched(Schema(())), None
    rows, schema = rows.described()
    assert schema is not None
    if isinstance(model, Additive):
        schema = input_schema(schema, model)
        return rows.matched(schema), schema
    if isinstance(model, Nonlinear) and not schema.is_numeric:
        names = listed(column.name for column in schema.columns if column.levels is not None)
        raise TypeError(f"the function of a Nonlinear model gets numbers, but X has the categorical columns {names}")
    linear, spanned = isinstance(model, Linear), getattr(model, "intercept", True)
    if spanned:
        schema = _without_constant(schema, rows)
    if not isinstance(strategy, SRM | MAP) or getattr(strategy, "lam", None) == 0:
        # Dropping a level would move it nearer to the others, which changes a kernel.
        schema = schema.with_baselines(spanned, lambda *_: isinstance(model, Linear | Polynomial))
    elif linear and isinstance(strategy, SRM):
        schema = schema.with_baselines(spanned, schema.unpenalised(as_penalty(strategy.penalty)))
    if linear and model.unseen == "average":
        schema = schema.opened()
    schema = replace(schema, numbers_first=isinstance(model, Linear | Network) and not schema.is_numeric)
    return rows.matched(schema), schema


def _without_constant(schema: Schema, rows: Dataset) -> Schema:
    """Leaves out a model matrix's column of ones, for which the model's own intercept stands."""
    constant = Column(CONSTANT_COLUMN)
    if constant not in schema.columns:
        return schema
    data = rows.inputs_only().matched(Schema((constant,))).bind()
    _, _, low, high = moments(data)[:, 0]
    return Schema(tuple(column for column in schema.columns if column != constant)) if low == high == 1 else schema


def choose_basis(
    method: Specification, srm: SRM, inputs: Data, schema: Schema | None, whole: Basis | None = None
) -> Basis | None:
    """`whole` is the basis of all rows, if these are a fold."""
    model = method._scores
    if isinstance(model, Additive):
        return additive_basis(model, srm, inputs, schema, whole if isinstance(whole, AdditiveBasis) else None)
    if isinstance(model, Network | Nonlinear):
        if not inputs.columns:
            raise ValueError(f"X has no columns, and {model!r} needs some")
        return Architecture(model)
    if isinstance(model, RandomFeatures):
        if model.n_features > MOST_TERMS or model.n_features * inputs.columns > MOST_FREQUENCIES:
            raise ValueError(
                f"{model.n_features:,} random features of {inputs.columns} columns are too large for memory"
            )
        return FourierBasis(model.n_features, model.bandwidth, model.seed)
    if not isinstance(model, Polynomial):
        return None
    blocks = schema.blocks if schema else ()
    count, legendre = count_terms(inputs.columns, model.degree, blocks), model.basis == "legendre"
    plain = PolynomialBasis.plain(inputs.columns, model.degree, legendre, blocks)
    # Only a ridge, or no penalty, survives a change of basis. Given steps refer to the user's coefficients.
    invariant = srm.lam == 0 or (srm.penalty == L2() and not srm.standardize)
    if not invariant or not 1 < model.degree <= count <= MOST_CONVERTED or getattr(method.algorithm, "step", None):
        return plain
    _, _, low, high = moments(inputs)[:, :-1]
    stable = PolynomialBasis.stable(low, high, model.degree, legendre, blocks)
    if stable.to_user is None or not np.isfinite(stable.to_user).all() or not np.diag(stable.to_user[1:]).all():
        raise ValueError(f"the coefficients of degree {model.degree} overflow on the range of X: rescale X")
    if srm.lam == 0:
        # Of the many polynomials that fit dependent terms equally well, the least is least in the user's coefficients.
        is_dependent = _fastrisk.has_dependent_columns(inputs.mapped(stable.feature_map(inputs.columns)))
        return stable.isometric() if is_dependent else stable
    # Mixing costs a matrix product for each row, which a low degree near the origin does not need.
    is_benign = model.degree <= PLAIN_DEGREE and (abs(stable.centre) < PLAIN_DISTANCE * stable.scale).all()
    return plain if is_benign else stable.isometric()
