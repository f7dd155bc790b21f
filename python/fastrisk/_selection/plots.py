"""Plots of paths and selections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastrisk._plots import plain
from fastrisk._values import Floats

MOST_NAMED = 10


def _lam_axis(ax: Any, lams: Any) -> None:
    if lams.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min(initial=1))
    ax.set_xlabel("lam (the penalty weakens to the right)")
    ax.xaxis.set_inverted(True)
    ax.grid(alpha=0.3)


def plot_path(ax: Any, lams: Floats, coefs: Floats, names: Sequence[str]) -> Any:
    # The first to leave zero get names, and then the largest.
    order = np.lexsort([-abs(coefs[-1]), -np.count_nonzero(coefs, axis=0)])
    order = order[coefs[:, order].any(axis=0)]
    if len(order) > MOST_NAMED:
        ax.plot(lams, coefs[:, order[MOST_NAMED:]], color="0.8", linewidth=0.7)
    for j in order[:MOST_NAMED]:
        ax.plot(lams, coefs[:, j], label=plain(names[j]))
    if len(order):
        ax.legend(fontsize="small")
    ax.set_ylabel("coefficient")
    _lam_axis(ax, lams)
    return ax


def plot_scores(
    ax: Any, lams: Floats | None, names: list[str], scores: Floats, stderrs: Floats, index: int, rule: str
) -> Any:
    """Against lam, or without it against the names."""
    x = np.arange(len(scores)) if lams is None else lams
    (line,) = ax.plot(x, scores, marker=".", label="mean over held-out rows")
    ax.fill_between(
        x, scores - stderrs, scores + stderrs, color=line.get_color(), alpha=0.2, label="± 1 standard error"
    )
    ax.axvline(x[index], color="black", linestyle="--", label=f"chosen by the {rule!r} rule")
    if lams is None:
        ax.set_xticks(x, [plain(name[:40]) for name in names], rotation=30, ha="right")
        ax.set_xlabel("candidate")
    else:
        _lam_axis(ax, lams)
    if scores.min() > 0 and scores[np.isfinite(scores)].max(initial=0) > 20 * scores.min():
        ax.set_yscale("log")
    ax.legend(fontsize="small")
    return ax
