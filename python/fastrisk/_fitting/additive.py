"""Settles the terms of an additive model on the rows of a fit: their columns, levels, knots and coding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastrisk import _fastrisk
from fastrisk._additive import splines
from fastrisk._additive.basis import AdditiveBasis, Product
from fastrisk._additive.margins import Curve, Levels, Margin, Numbers, feature_map
from fastrisk._bases import MOST_TERMS
from fastrisk._data.binding import moments
from fastrisk._data.dataset import Dataset
from fastrisk._data.levels import MOST_LEVELS
from fastrisk._data.schema import Column, Schema
from fastrisk._fastrisk import Data
from fastrisk._models import Additive
from fastrisk._names import ByName, listed
from fastrisk._strategies import SRM
from fastrisk._values import Floats
from fastrisk.penalties import GroupLasso, Roughness
from fastrisk.terms import Bins, Factor, Simple, Spline, column_of, margins_of, name_of

SAMPLED_VALUES = 1 << 16
"""Knots go to the quantiles of at most this many distinct values, which places them within about 0.2%."""
LARGEST_CODE = 2**53
"""Larger whole numbers may share a float64, so a `Factor` could merge their levels."""


def _simple_terms(model: Additive) -> list[Simple]:
    return list(dict.fromkeys(margin for term in model.terms for margin in margins_of(term)))


def with_own_columns(rows: Dataset, model: Additive) -> Dataset:
    """The rows of a frame without the columns that no term reads."""
    if not rows.has_names:
        return rows
    present = rows.column_names
    for term in _simple_terms(model):
        if str(column_of(term)) not in present:
            raise ValueError(f"the term {term!r} needs a column that X lacks: use one of {listed(present)}")
    return rows.narrowed([name for name in present if name in {str(column_of(term)) for term in _simple_terms(model)}])


def input_schema(schema: Schema, model: Additive) -> Schema:
    """With the numbers first, which keeps them dense. The terms, and not the schema, leave out baselines."""
    schema = Schema(tuple(sorted(schema.columns, key=lambda column: column.levels is not None)))
    return schema.opened() if model.unseen == "average" else schema


def _located(term: Simple, inputs: Data, schema: Schema | None) -> tuple[Column, int]:
    """The term's column, and its position among the inputs."""
    key = column_of(term)
    if schema is not None:
        index = [column.name for column in schema.columns].index(str(key))
        return schema.columns[index], schema.spans[index].start
    if isinstance(key, str):
        raise ValueError(f"the term {term!r} names a column, but X has no names: pass a data frame, or give a number")
    if key >= inputs.columns:
        raise ValueError(f"the term {term!r} needs a column that X lacks: use a number from 0 to {inputs.columns - 1}")
    return Column(f"x{key}"), key


def _distinct_values(columns: dict[Simple, tuple[Column, int]], inputs: Data, has_names: bool) -> dict[Simple, Floats]:
    """For those of the terms that need them, from one pass."""
    wanted = {
        term: Numbers(column.name, position)
        for term, (column, position) in columns.items()
        if isinstance(term, Spline | Factor) and column.levels is None and column.size is None
    }
    if not wanted:
        return {}
    plain = inputs.mapped(feature_map([([margin], False) for margin in wanted.values()], has_names))
    most = [SAMPLED_VALUES if isinstance(term, Spline) else MOST_LEVELS + 1 for term in wanted]
    return dict(zip(wanted, _fastrisk.distinct_values(plain, most), strict=True))


def _values_needed(term: Spline, values: Floats) -> int:
    """One distinct value for each B-spline. Knots outside the range of the values add none."""
    knots = term.knots if isinstance(term.knots, int) else sum(values[0] < knot < values[-1] for knot in term.knots)
    return int(knots) + term.degree + 1


def _breaks(term: Spline, values: Floats) -> tuple[float, ...] | None:
    """None if there are too few distinct values."""
    if len(values) < _values_needed(term, values):
        return None
    knots = np.quantile(values, np.linspace(0, 1, term.knots + 2)) if isinstance(term.knots, int) else term.knots
    inner = [knot for knot in np.unique(knots).tolist() if values[0] < knot < values[-1]]
    return values[0].item(), *inner, values[-1].item()


def _as_decimals(numbers: Any) -> tuple[float, ...]:
    """Levels or edges as the engine reads its rows, where the float32 of 0.1 is 0.1."""
    return tuple(np.unique(_fastrisk.as_decimals(np.asarray(numbers, float))).tolist())


def _margin(term: Simple, column: Column, position: int, values: Floats, is_open: bool) -> Margin:
    """With all its features."""
    if column.levels is not None and not isinstance(term, Spline | Bins):
        return Levels(column.name, position, labels=column.levels, open=column.open or bool(column.unused))
    if isinstance(term, str | int):
        return Numbers(column.name, position, column.size)
    if column.levels is not None or column.size is not None:
        found = "vectors" if column.levels is None else f"text or categories, such as {column.levels[0]!r}"
        raise TypeError(
            f"the term {term!r} needs numbers, but its column holds {found}: "
            f"convert the column, or use the bare name {column.name!r} as the term"
        )
    if isinstance(term, Bins):
        return Levels(column.name, position, edges=_as_decimals(term.edges))
    if isinstance(term, Factor):
        if len(values) > MOST_LEVELS:
            raise ValueError(f"the term {term!r} has over {MOST_LEVELS:,} levels, the limit: use Bins or a Spline")
        if abs(values).max() >= LARGEST_CODE:
            raise ValueError(
                f"the term {term!r} has values too large to tell apart: give the column a categorical type"
            )
        return Levels(column.name, position, values=_as_decimals(values), open=is_open)
    if (breaks := _breaks(term, values)) is None:
        spare = len(values) - term.degree - 1
        remedy = (
            f"use knots={spare} or fewer, or Factor({term.column!r})" if spare >= 0 else f"use Factor({term.column!r})"
        )
        needed = _values_needed(term, values)
        raise ValueError(
            f"the term {term!r} needs {needed} distinct values, but its column has {len(values)}: {remedy}"
        )
    return Curve(column.name, position, breaks, term.degree)


def _measured(margins: Sequence[Margin], inputs: Data, has_names: bool) -> Iterator[Margin]:
    """With what one pass shows of their features: shares of levels, means of B-splines and ranges of numbers."""
    means, _, lows, highs = moments(inputs.mapped(feature_map([([margin], False) for margin in margins], has_names)))
    start = 0
    for margin in margins:
        own = tuple(means[start : start + margin.width].tolist())
        if isinstance(margin, Numbers):
            yield replace(margin, extremes=(lows[start].item(), highs[start].item()), mean=own[0])
        elif isinstance(margin, Curve):
            yield replace(margin, means=own)
        else:
            yield replace(margin, shares=own) if margin.open or not all(own) else margin
        start += margin.width


def _mixed(term: Simple, margin: Margin) -> Margin:
    """A curve in the components that make its roughness a sum of squares."""
    if not isinstance(margin, Curve):
        return margin
    if margin.degree < 2:
        raise ValueError(f"the term {term!r} has no second derivative to penalise: use degree=2 or more")
    mixing, roughness = splines.diagonalised(np.array(margin.breaks), margin.degree, np.array(margin.means))
    if not (np.isfinite(roughness).all() and roughness[2:].all()):
        raise ValueError(
            f"the roughness of the term {term!r} is too large or too small for float64: rescale its column"
        )
    return replace(margin, mixing=mixing, roughness=tuple(roughness.tolist()))


def _is_unpenalised(full: Product, place: int, terms: int, srm: SRM) -> bool:
    """For the term at this place among so many. A penalty by the positions of features needs all of them kept."""
    penalty, name = srm.penalty, name_of(full.term)
    if srm.lam == 0 or isinstance(penalty, Roughness):
        return True
    if isinstance(penalty, GroupLasso):
        return not penalty._may_cover([name, *full.features])
    factors = getattr(penalty, "factors", None)
    if isinstance(factors, ByName):
        return factors.get(name) == 0
    return bool((factors[place] if isinstance(factors, tuple) and len(factors) == terms else factors) == 0)


def _spans(wider: Sequence[Margin], narrower: Sequence[Margin]) -> bool:
    """Whether a product with all its features spans another, or would if their splines had the same knots."""

    def kind(margin: Margin) -> Any:
        return Curve if isinstance(margin, Curve) else margin

    left = list(wider)
    for margin in narrower:
        # A spline spans the line.
        kinds = [margin, Curve] if isinstance(margin, Numbers) else [kind(margin)]
        matches = [own for wanted in kinds for own in left if own.name == margin.name and kind(own) == wanted]
        if not matches:
            return False
        left.remove(matches[0])
    return not any(isinstance(margin, Numbers) for margin in left)


def _treatment_coded(full: Product, earlier: Sequence[Sequence[Margin]]) -> Product:
    """R's rule: a factor loses its first level if the rest of its term is spanned. A spline counts as a factor, since
    its features sum to one too."""

    def is_spanned(margins: Sequence[Margin]) -> bool:
        return any(_spans(other, margins) for other in earlier)

    coded = tuple(
        margin
        if isinstance(margin, Numbers)
        else replace(margin, baseline=is_spanned(full.margins[:place] + full.margins[place + 1 :]))
        for place, margin in enumerate(full.margins)
    )
    numbers = [margin for margin in coded if isinstance(margin, Numbers)]
    is_whole = len(numbers) < len(coded) and not any(margin.baseline for margin in coded)
    return Product(full.term, coded, is_whole and is_spanned(numbers))


def _coded(model: Additive, srm: SRM, margins: dict[Simple, Margin]) -> tuple[Product, ...]:
    """A penalised term keeps all its features, and scores a level with no rows as 0."""
    products = [Product(term, tuple(margins[own] for own in margins_of(term))) for term in model.terms]
    if sum(own.width for own in products) > max(MOST_TERMS, sum(margin.width for margin in margins.values())):
        widest = max(products, key=lambda own: own.width)
        raise ValueError(
            f"the term {widest.term!r} has {widest.width:,} features, too large for memory: use fewer levels or knots. "
            f"The limit of a model with interactions is {MOST_TERMS:,}"
        )
    spanned: list[Sequence[Margin]] = [()] if model.intercept else []
    for place, full in sorted(enumerate(products), key=lambda pair: len(pair[1].margins)):
        if _is_unpenalised(full, place, len(products), srm):
            products[place] = _treatment_coded(full, spanned)
            spanned.append(full.margins)
        else:
            kept = (replace(own, shares=()) if isinstance(own, Levels) else own for own in full.margins)
            products[place] = replace(full, margins=tuple(kept))
    return tuple(products)


def _for_fold(term: Simple, whole: Margin, values: Floats) -> Margin:
    """The margin of all rows, ready to be measured on some of them. Its knots move to those, if they are enough."""
    if isinstance(whole, Curve) and isinstance(term, Spline):
        return Curve(whole.name, whole.position, _breaks(term, values) or whole.breaks, whole.degree)
    return replace(whole, baseline=False, shares=()) if isinstance(whole, Levels) else whole


def additive_basis(
    model: Additive, srm: SRM, inputs: Data, schema: Schema | None, whole: AdditiveBasis | None
) -> AdditiveBasis:
    """`whole` is the basis of all rows, if these are a fold. It supplies the levels that the fold may lack."""
    terms, has_names = _simple_terms(model), schema is not None
    columns = {term: _located(term, inputs, schema) for term in terms}
    values, none = _distinct_values(columns, inputs, has_names), np.empty(0)
    if whole is None:
        margins = [_margin(term, *columns[term], values.get(term, none), model.unseen == "average") for term in terms]
    else:
        known = dict(pair for own in whole.products for pair in zip(margins_of(own.term), own.margins, strict=True))
        margins = [_for_fold(term, known[term], values.get(term, none)) for term in terms]
    settled = dict(zip(terms, _measured(margins, inputs, has_names), strict=True))
    if isinstance(srm.penalty, Roughness):
        settled = {term: _mixed(term, margin) for term, margin in settled.items()}
    return AdditiveBasis(_coded(model, srm, settled), has_names)
