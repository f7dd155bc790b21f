"""Plots of paths and selections."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastrisk._plots import axes, plain

if TYPE_CHECKING:
    from fastrisk._selection import Path, Selection

MOST_NAMED = 10


def _lam_axis(ax: Any, lams: Any) -> None:
    if lams.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min(initial=1))
    ax.set_xlabel("lam (the penalty weakens to the right)")
    ax.xaxis.set_inverted(True)
    ax.grid(alpha=0.3)


def plot_path(path: "Path", ax: Any) -> Any:
    ax, coefs, last = axes(ax), path.coefs, path.fits[-1]
    names = last.feature_names or [f"x{j}" for j in range(coefs.shape[1])]
    if coefs.ndim == 3 and last.classes is not None:
        names = [f"{name} | {label}" for name in names for label in last.classes]
    coefs = coefs.reshape(len(coefs), -1)
    # The first to leave zero get names, and then the largest.
    order = np.lexsort([-abs(coefs[-1]), -np.count_nonzero(coefs, axis=0)])
    order = order[coefs[:, order].any(axis=0)]
    if len(order) > MOST_NAMED:
        ax.plot(path.lams, coefs[:, order[MOST_NAMED:]], color="0.8", linewidth=0.7)
    for j in order[:MOST_NAMED]:
        ax.plot(path.lams, coefs[:, j], label=plain(names[j]))
    if len(order):
        ax.legend(fontsize="small")
    ax.set_ylabel("coefficient")
    _lam_axis(ax, path.lams)
    return ax


def plot_selection(selection: "Selection", ax: Any) -> Any:
    ax, scores, stderrs = axes(ax), selection.scores, selection.stderrs
    x = np.arange(len(scores)) if selection.lams is None else selection.lams
    (line,) = ax.plot(x, scores, marker=".", label="mean over held-out rows")
    ax.fill_between(
        x, scores - stderrs, scores + stderrs, color=line.get_color(), alpha=0.2, label="± 1 standard error"
    )
    ax.axvline(x[selection.index], color="black", linestyle="--", label=f"chosen by the {selection.rule!r} rule")
    if selection.lams is None:
        models = [repr(method.model) for method in selection.methods]
        labels = models if len(set(models)) == len(models) else [repr(method.strategy) for method in selection.methods]
        ax.set_xticks(x, [plain(label[:40]) for label in labels], rotation=30, ha="right")
        ax.set_xlabel("candidate")
    else:
        _lam_axis(ax, selection.lams)
    if scores.min() > 0 and scores[np.isfinite(scores)].max(initial=0) > 20 * scores.min():
        ax.set_yscale("log")
    ax.set(ylabel=plain(f"validation risk: {selection.loss!r}"), title=selection.scheme)
    ax.legend(fontsize="small")
    return ax
