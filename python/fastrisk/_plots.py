"""What all plots share. matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastrisk._extras import require

if TYPE_CHECKING:
    from fastrisk._fit import Fit


def axes(ax: Any = None) -> Any:
    """The given matplotlib axes, or those of a new figure."""
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def plain(text: object) -> str:
    """A user's text, in the form that matplotlib draws as it is."""
    escaped = str(text).replace("$", r"\$")
    # A legend leaves out labels that begin with an underscore.
    return "\N{ZERO WIDTH SPACE}" + escaped if escaped.startswith("_") else escaped


def plot_fit(fit: "Fit", ax: Any) -> Any:
    ax, passes, objectives = axes(ax), fit.history["passes"], fit.history["objective"]
    with np.errstate(invalid="ignore"):
        least = min(fit.objective - fit.gap, objectives.min())
        above = objectives - objectives.min() + (objectives.min() - least)
    if fit.status == "no_minimizer" or not np.isfinite(least) or not above.any():
        ax.plot(passes, objectives, marker=".")
        ax.set_ylabel("objective")
    else:
        rounding = np.finfo(float).eps * abs(fit.objective)
        ax.semilogy(passes, np.maximum(above, rounding), marker="." if len(passes) < 100 else None)
        ax.set_ylabel(f"objective above its {'certified lower bound' if fit.certified else 'estimated minimum'}")
    ax.set(xlabel="passes over the data", title=plain(f"{type(fit.method.algorithm).__name__}: {fit.status}"))
    ax.grid(alpha=0.3)
    return ax
