"""Chooses lam, or one of several methods, by cross-validation."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastrisk._errors import warn
from fastrisk._fit import Fit
from fastrisk._hypotheses import Hypothesis
from fastrisk._method import Method
from fastrisk._plots import axes, plain
from fastrisk._risk import Weights
from fastrisk._selection.absent_classes import only_class
from fastrisk._selection.areas import AUC
from fastrisk._selection.candidates import Grid, Methods
from fastrisk._selection.learners import Call, Learner, ViewLearner
from fastrisk._selection.plots import plot_scores
from fastrisk._selection.solving import check_method
from fastrisk._selection.subsets import Splits, Subset
from fastrisk._selection.validation import CrossValidated, over_splits
from fastrisk._values import Floats
from fastrisk.losses import Loss


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The winner of a cross-validation, and the scores that chose it.

    The winner's score is optimistic, because it was picked for being low. `risk` is the honest figure.

    Attributes:
        best: The winner, refitted on all rows.
        index: Its position among the candidates.
        lam: Its lam. None if methods were compared.
        lams: The grid, descending. None if methods were compared.
        methods: The candidates.
        scores: The mean validation risk of each candidate, or its mean AUC.
        stderrs: The standard error of each score, from its spread over the folds, or over the rows if there is one.
        rule: The rule that chose the winner.
        scheme: How the rows were held out.
        loss: The validation loss.
        at_edge: Whether the winner is the first or the last candidate, so that a better one may lie beyond.
        risk: The risk of the whole selection, by nested cross-validation. None unless `nested` was given.

    Examples:
        >>> x = np.linspace(-1, 1, 40)
        >>> chosen = fr.select(fr.Method(fr.Linear(), fr.SRM("squared", "l2")), x, 2 * x, lams=[1, 0.1, 0])
        >>> chosen.lam, chosen.index, chosen.best.coef.round(3)
        (0.0, 2, array([2.]))
    """

    best: Fit
    index: int
    lam: float | None
    lams: Floats | None
    methods: tuple[Method, ...]
    scores: Floats
    stderrs: Floats
    rule: str
    scheme: str
    loss: Loss
    at_edge: bool
    risk: CrossValidated | None = None

    def plot(self, ax: Any = None) -> Any:
        """Draws the scores with their standard errors.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.

        Examples:
            >>> x = np.linspace(-1, 1, 40)
            >>> ridge = fr.Method(fr.Linear(), fr.SRM("squared", "l2"))
            >>> fr.select(ridge, x, 2 * x, lams=[1, 0.1, 0]).plot().get_title()
            '5-fold'
        """
        models = [repr(method.model) for method in self.methods]
        names = models if len(set(models)) == len(models) else [repr(method.strategy) for method in self.methods]
        ax = axes(ax)
        ax.set(
            ylabel=plain("validation AUC" if self.loss is AUC else f"validation risk: {self.loss!r}"), title=self.scheme
        )
        return plot_scores(ax, self.lams, names, self.scores, self.stderrs, self.index, self.rule)

    def __repr__(self) -> str:
        winner = repr(self.methods[self.index]) if self.lam is None else f"lam={self.lam:.4g}"
        edge = ", at the edge of the grid" if self.at_edge and self.lams is not None else ""
        risk = f"; nested risk {self.risk!r}" if self.risk else ""
        return (
            f"<Selection: {winner}{edge}, of {len(self.scores)} candidates by {self.scheme}, rule {self.rule!r}{risk}>"
        )


def _scores(candidates: Methods | Grid, splits: Splits | None, progress: bool | None) -> tuple[Floats, Floats, str]:
    """Over the splits, or without any by leave-one-out."""
    if splits:
        return *candidates.score(splits, progress), splits.scheme
    found = candidates.leave_one_out(progress)
    scores, stderrs = np.array([own.losses.result() for own in found]).T
    return scores, stderrs, found[int(scores.argmin())].scheme


def _choose(
    candidates: Methods | Grid, within: Subset | None, folds: Any, rule: str, seed: int, progress: bool | None
) -> tuple[Learner, Selection]:
    """The winner's learner, and the selection on these rows or on all. Only one on all rows warns."""
    splits = None if candidates.first.call.leaves_out_rows(folds) else candidates.first.split(folds, seed, within)
    candidates = candidates.on(within, splits)
    while True:
        scores, stderrs, scheme = _scores(candidates, splits, progress)
        risks = -scores if candidates.first.loss is AUC else scores
        if not candidates.extend(risks, stderrs):
            break
    index = int(np.nanargmin(risks))
    if rule == "1se":
        if within is None and np.isfinite(risks[index]) and np.isnan(stderrs[index]):
            warn("too few rows or groups are held out for a standard error, so rule='1se' takes the best score")
        index = int(np.argmax(risks <= risks[index] + np.nan_to_num(stderrs[index])))
    (learner, best), lams = candidates.refit(index), candidates.lams
    lam, at_edge = None if lams is None else float(lams[index]), len(scores) > 1 and index in (0, len(scores) - 1)
    if within is None and isinstance(candidates, Grid) and (side := candidates.open_side(best, index, risks, stderrs)):
        warn(f"the best lam, {lam:.3g}, is at the edge of the grid: a {side} one may be better")
    return learner, Selection(
        best, index, lam, lams, candidates.methods, scores, stderrs, rule, scheme, learner.loss, at_edge
    )


def select(
    method: Method | Sequence[Method],
    X: Any,
    y: ArrayLike | None = None,
    lams: int | ArrayLike = 100,
    folds: Any = 5,
    rule: Literal["min", "1se"] = "min",
    *,
    loss: Loss | str | None = None,
    seed: int = 0,
    nested: Any = None,
    sample_weight: Weights = None,
    offset: ArrayLike | None = None,
    groups: Any = None,
    progress: bool | None = None,
) -> Selection:
    """Chooses lam for one method, or chooses among several, and refits the winner on all rows.

    Args:
        method: A method with `SRM` or `MAP`, or a list of any methods, simplest first.
        X: The inputs. On Parquet and Dask, all folds and candidates share each read.
        y: The targets.
        lams: As in `path`. Ignored for a list of methods.
        folds: As in `cross_validate`. All candidates share them.
        rule: `"min"` takes the best score. `"1se"` takes the first candidate within one standard error of it.
        loss: The validation loss. The default is the method's own. `"auc"` is maximised.
        seed: The seed of the shuffle.
        nested: Outer folds, given like `folds`. The selection is repeated within each, to estimate `risk`.
        sample_weight: Weights, or `Counts`.
        offset: Added to the scores.
        groups: As in `cross_validate`. They stay whole in the outer and in the inner folds.
        progress: Whether to show a progress bar. By default, on long work in a terminal or a notebook.

    Returns:
        A `Selection`: the winner as `best`, its `lam`, and every candidate's score.

    Examples:
        >>> x = np.linspace(-1, 1, 40)
        >>> degrees = [fr.Method(fr.Polynomial(degree), fr.ERM("squared")) for degree in (1, 2, 3)]
        >>> fr.select(degrees, x, x**2 + 0.1 * np.cos(50 * x), rule="1se").best.method.model.degree
        2
    """
    if rule not in ("min", "1se"):
        raise ValueError(f"rule must be 'min' or '1se', not {rule!r}")
    nested = None if nested is False else nested
    if nested is not None and (
        isinstance(nested, str) or not (isinstance(folds, numbers.Number | str) or hasattr(folds, "split"))
    ):
        raise ValueError(
            "with nested, folds must be a count, a fraction, 'loo' or a splitter, and nested cannot be 'loo'"
        )
    call = Call.of(X, y, sample_weight, offset, loss, groups)
    several = isinstance(method, Iterable) and not isinstance(method, str)
    candidates = Methods(list(method), call) if several else Grid(check_method(method), lams, call)  # type: ignore[arg-type]
    first = candidates.first

    def train(rows: Subset, _: int) -> tuple[Learner, Hypothesis]:
        if isinstance(first, ViewLearner) and (f := only_class(first.on(rows))):
            return first, f
        learner, inner = _choose(candidates, rows, folds, rule, seed, False)
        return learner, inner.best

    with first.locating_errors(), candidates.largest.sharing_reads():
        outer = None if nested is None else first.split(5 if nested is True else nested, seed + 1)
        selection = _choose(candidates, None, folds, rule, seed, progress)[1]
        if outer is None:
            return selection
        return replace(selection, risk=over_splits(first.all_rows, outer, train, progress).result())
