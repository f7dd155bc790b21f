"""What the plots of studies share: their view of a study, their words and their axes."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrisk._plots import plain
from fastrisk._values import Floats
from fastrisk.studies._table import Table

_MEANINGS = {
    "gap": "|empirical risk − expected risk|",
    "deviation": "largest expected − empirical risk",
    "suboptimality": "objective − its minimum",
    "n": "sample size n",
    "rows": "rows consumed",
    "passes": "passes over the data",
    "n_features": "number of features",
    "lam": "λ",
    "bias2": "bias²",
    "bias2_plus_noise": "bias² + noise",
}


class Plottable(Protocol):
    """What the plots read of a `Study`."""

    @property
    def settings(self) -> dict[str, str]: ...
    @property
    def axis(self) -> str: ...
    @property
    def grid(self) -> NDArray[Any]: ...
    @property
    def heavy_tails(self) -> bool: ...
    @property
    def labels(self) -> tuple[str, ...]: ...
    @property
    def repeats(self) -> int: ...
    @property
    def _parts(self) -> dict[str, Floats]: ...
    @property
    def _has_series(self) -> bool: ...
    def __getitem__(self, name: str) -> NDArray[Any]: ...
    def _numeric(self, quantity: str | None) -> str: ...
    def _law(self, name: str) -> Any: ...
    def _failures(self) -> dict[str, NDArray[Any]]: ...
    def bias_variance(self) -> Table: ...
    def trace(self, algorithm: int | str, replicate: int = 0) -> Table: ...


def words(name: str) -> str:
    return _MEANINGS.get(name, name.replace("_", " "))


def band(values: Floats) -> tuple[Floats, Floats]:
    """The 5% and 95% points. They are replicates' own values, since some may be infinite."""
    return np.quantile(values, 0.05, axis=0, method="nearest"), np.quantile(values, 0.95, axis=0, method="nearest")


def varied_settings(study: Plottable) -> dict[str, Floats]:
    """The numbers in which the labelled algorithms or methods differ."""
    return {name.removeprefix("setting."): part for name, part in study._parts.items() if name.startswith("setting.")}


def horizontal(ax: Any, name: str, grid: NDArray[Any], labels: tuple[str, ...] = ()) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator

    ax.set_xlabel(words(name))
    # Infinite values give the axis no extent.
    ax.update_datalim(np.column_stack([grid, np.ones(len(grid))]), updatey=False)
    positive = grid[grid > 0]
    if labels:
        ax.set_xticks(grid, [plain(label) for label in labels], rotation=15, ha="right", fontsize="small")
    elif name != "degree" and len(positive) and positive.max() >= 10 * positive.min():
        if len(positive) == len(grid):
            ax.set_xscale("log")
            if positive.max() < 100 * positive.min():
                # Matplotlib labels the minor ticks of so short an axis, and all of them would overlap.
                ax.xaxis.set_minor_locator(LogLocator(subs=[3]))
        else:
            ax.set_xscale("symlog", linthresh=positive.min())
    elif grid.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def vertical(ax: Any, medians: Floats, lows: Floats, highs: Floats) -> None:
    """A log scale where the medians allow it. Values at the level of rounding, or far out in a band, may leave it."""
    medians, highs = medians[np.isfinite(medians)], highs[np.isfinite(highs)]
    if not len(medians) or medians.min() < 0 or medians.max() == 0:
        return
    shown = medians[medians > 1e-14 * np.median(medians[medians > 0])]
    bottom = max(lows[lows > 1e-3 * shown.min()].min(initial=shown.min()), shown.min() / 30)
    ax.set_yscale("log")
    ax.set_ylim(bottom / 1.5, 1.5 * min(highs.max(initial=shown.max()), 30 * shown.max()))
