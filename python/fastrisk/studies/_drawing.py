"""What the plots of studies share: their view of a study, their words and their axes."""

import textwrap
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrisk._plots import plain
from fastrisk._values import Floats
from fastrisk.studies._table import Table

KEY = "key"
"""Marks an entry of the legend that explains a style. Studies that share axes share it too."""
CHARACTER_WIDTH, HANDLE_WIDTH = 0.55, 4
"""Of a typical character, and of a legend's symbol with its padding, in units of the font's size."""
SHORTEST_LINE = 20
"""In characters. Narrower text is harder to read than text that leaves its panel."""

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


def wrapped(ax: Any, text: str, size: Any, indent: float = 0) -> str:
    """In lines that fit the axes in this size of font. The first break comes after a colon, if there is one."""
    from matplotlib.font_manager import FontProperties

    room = 72 * ax.bbox.width / ax.figure.dpi / FontProperties(size=size).get_size_in_points()
    width = max(int((room - indent) / CHARACTER_WIDTH), SHORTEST_LINE)
    if len(text) <= width:
        return text
    lines = text.replace(": ", ":\n", 1).split("\n")
    return "\n".join(textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False) for line in lines)


def legend(ax: Any) -> None:
    """The curves, and then the keys."""
    if handles := sorted(ax.get_legend_handles_labels()[0], key=lambda artist: artist.get_gid() == KEY):
        labels = [wrapped(ax, artist.get_label(), "small", HANDLE_WIDTH) for artist in handles]
        # Otherwise the layout shrinks the axes to make room for a wide legend.
        ax.legend(handles, labels, fontsize="small").set_in_layout(False)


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
