"""The printed rows of the terms that have a spline, whose single coefficients mean little."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._html import Rows
from fastrisk._hypotheses import Parametric
from fastrisk._inference.wald import Test
from fastrisk.terms import name_of


class SmoothTerm(NamedTuple):
    name: str
    features: range
    coefficients: int
    edf: float | None


def smooth_terms(f: Parametric, edf: Sequence[float] | None) -> list[SmoothTerm]:
    """`edf` has an entry for each curve, and a term has the sum of its curves'."""
    if not isinstance(basis := f.basis, AdditiveBasis):
        return []
    totals: dict[int, float] = defaultdict(float)
    for (_, own, _), value in zip(basis.curves, edf or (), strict=False):
        totals[id(own)] += value
    return [
        SmoothTerm(name_of(own.term), span, len(span) * f.outputs, totals.get(id(own)))
        for own, span in zip(basis.products, basis.spans, strict=True)
        if own.curves and span
    ]


def smooth_table(terms: Sequence[SmoothTerm], statistic: str, tests: Mapping[SmoothTerm, Test]) -> Rows:
    """A column that no term has a value for is left out."""
    rows = [["smooth term", "size", "edf", statistic, "df", "p"]]
    for term in terms:
        edf, test = "" if term.edf is None else f"{term.edf:.2f}", tests.get(term)
        cells = [f"{test.statistic:.5g}", f"{round(test.df, 2):g}", f"{test.p:.3g}"] if test else [""] * 3
        rows.append([term.name, f"{term.coefficients:,}", edf, *cells])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))
