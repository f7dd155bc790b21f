"""The plots of studies."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrisk._plots import axes, plain
from fastrisk._values import Floats
from fastrisk.studies._table import Table

_MEANINGS = {
    "gap": "|empirical risk − expected risk|",
    "deviation": "largest expected − empirical risk",
    "n": "sample size n",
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
    def laws(self) -> Mapping[str, Any]: ...
    @property
    def heavy_tails(self) -> bool: ...
    @property
    def labels(self) -> tuple[str, ...]: ...
    @property
    def repeats(self) -> int: ...
    @property
    def _parts(self) -> dict[str, Floats]: ...
    def __getitem__(self, name: str) -> NDArray[Any]: ...
    def _numeric(self, quantity: str | None) -> str: ...
    def _failures(self) -> dict[str, NDArray[Any]]: ...
    def bias_variance(self) -> Table: ...
    def trace(self, algorithm: int | str, replicate: int = 0) -> Table: ...


def _words(name: str) -> str:
    return _MEANINGS.get(name, name.replace("_", " "))


def band(values: Floats) -> tuple[Floats, Floats]:
    """The 5% and 95% points. They are replicates' own values, since some may be infinite."""
    return np.quantile(values, 0.05, axis=0, method="nearest"), np.quantile(values, 0.95, axis=0, method="nearest")


def draw(study: Plottable, ax: Any, quantity: str | None, label: str | None) -> Any:
    kind, prefix = study.settings["study"], "" if label is None else f"{plain(label)}: "
    is_shared = ax is not None and any(other.has_data() for other in ax.get_shared_y_axes().get_siblings(ax))
    earlier = ax.get_ylim() if is_shared else None
    known = [] if ax is None else ax.get_legend_handles_labels()[0]
    if kind == "optimizers":
        ax = _traces(study, ax, quantity or "passes")
    elif quantity == "bias_variance":
        ax = _parts(study, ax)
    elif kind == "complexity" and quantity is None:
        ax = _curves(study, ax, ["expected_risk", "empirical_risk"])
    else:
        ax = _curves(study, ax, [study._numeric(quantity)])
    if earlier and (earlier[0] > 0 or ax.get_yscale() == "linear"):
        ax.set_ylim(min(earlier[0], ax.get_ylim()[0]), max(earlier[1], ax.get_ylim()[1]))
    for artist in set(ax.get_legend_handles_labels()[0]) - set(known):
        artist.set_label(prefix + artist.get_label())
    loss = f", {study.settings['loss']} loss" if "loss" in study.settings else ""
    ax.set_title(plain(f"{_words(kind).capitalize()}{loss}" + " (heavy tails)" * study.heavy_tails))
    ax.grid(alpha=0.3)
    ax.legend(fontsize="small")
    return ax


def _horizontal(study: Plottable, ax: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.set_xlabel(_words(study.axis))
    # Infinite values give the axis no extent.
    ax.update_datalim(np.column_stack([study.grid, np.ones(len(study.grid))]), updatey=False)
    positive = study.grid[study.grid > 0]
    if study.labels:
        ax.set_xticks(study.grid, [plain(label) for label in study.labels], rotation=15, ha="right", fontsize="small")
    elif study.axis != "degree" and len(positive) and positive.max() >= 10 * positive.min():
        if len(positive) == len(study.grid):
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=positive.min())
    elif study.grid.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _vertical(ax: Any, medians: Floats, lows: Floats, highs: Floats) -> None:
    """A log scale where the medians allow it. Values at the level of rounding, or far out in a band, may leave it."""
    medians, highs = medians[np.isfinite(medians)], highs[np.isfinite(highs)]
    if not len(medians) or medians.min() < 0 or medians.max() == 0:
        return
    shown = medians[medians > 1e-14 * np.median(medians[medians > 0])]
    bottom = max(lows[lows > 1e-3 * shown.min()].min(initial=shown.min()), shown.min() / 30)
    ax.set_yscale("log")
    ax.set_ylim(bottom / 1.5, 1.5 * min(highs.max(initial=shown.max()), 30 * shown.max()))


def _curves(study: Plottable, ax: Any, names: list[str]) -> Any:
    ax, order = axes(ax), np.argsort(study.grid)
    x, extents = study.grid[order], []
    for name in names:
        values, law = study[name][:, order], study.laws.get(name)
        median, (low, high) = np.median(values, axis=0), band(values)
        prefix = f"{_words(name)}: " * (len(names) > 1)
        what = f"median of {study.repeats:,} replicates" if study.repeats > 1 else "one replicate"
        color = ax.plot(x, median, marker="o", markersize=4, label=prefix + what)[0].get_color()
        if (infinite := median == np.inf).any():
            place = {"transform": ax.get_xaxis_transform(), "label": f"{prefix}infinite"}
            ax.plot(x[infinite], np.full(infinite.sum(), 0.97), "^", color=color, **place)
        if study.repeats > 1:
            ax.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0, label=f"{prefix}5% to 95% of replicates")
        if law and len(names) == 1:
            if law.statistic == "mean" and study.repeats > 1:
                ax.plot(x, values.mean(axis=0), "x", color=color, label="mean")
            label = plain(f"law for the {law.statistic}: {law.formula}")
            ax.plot(x, law.values[order], "--", marker="_", color="black", linewidth=1, label=label)
            high = np.fmax(high, law.values[order])
        extents.append([median, low, high])
    for status, counts in study._failures().items():
        failed = counts[order] > 0
        label = f"fits with status {status} (counted, and kept)"
        ax.plot(x[failed], extents[0][0][failed], "o", markersize=11, fillstyle="none", color="crimson", label=label)
        for place, height, count in zip(x[failed], extents[0][0][failed], counts[order][failed], strict=True):
            offset = {"no_minimizer": (7, 7), "stopped": (7, -13), "diverged": (-14, 7)}[status]
            ax.annotate(count, (place, height), offset, textcoords="offset points", color="crimson", fontsize="small")
    _horizontal(study, ax)
    _vertical(ax, *np.hstack(extents))
    ax.set_ylabel(_words(names[0]) if len(names) == 1 else "risk")
    return ax


def _parts(study: Plottable, ax: Any) -> Any:
    table, order = study.bias_variance(), np.argsort(study.grid)
    ax, parts = axes(ax), {name: values[order] for name, values in table.items() if name in study._parts}
    for name, values in parts.items():
        ax.plot(study.grid[order], values, marker="o", markersize=4, label=_words(name))
    ax.plot(study.grid[order], sum(parts.values()), color="black", linewidth=1, label="their sum")
    _horizontal(study, ax)
    _vertical(ax, *[np.concatenate([*parts.values(), sum(parts.values())])] * 3)
    ax.set_ylabel("mean squared error")
    return ax


def _traces(study: Plottable, ax: Any, against: str) -> Any:
    if against not in ("passes", "seconds"):
        raise ValueError(f"quantity must be 'passes' or 'seconds', not {against!r}")
    ax, starts = axes(ax), study._parts["traces"][:, :, 0, 0]
    top = 1e3 * max(starts[starts < 1e290].max(initial=0), float(study._parts["resolution"]))
    for k, label in enumerate(study.labels):
        style = {"label": plain(label + " (diverged)" * bool((study["status"][:, k] == "diverged").any()))}
        for replicate in range(study.repeats):
            trace = study.trace(k, replicate)
            # A run that blows up leaves the picture, or it would flatten the others and overflow the axis.
            above = trace["suboptimality"].clip(study._parts["resolution"], 1e3 * top)
            line = ax.semilogy(trace[against], above, alpha=1 if replicate == 0 else 0.3, **style)[0]
            style = {"color": line.get_color()}
    if ax.get_ylim()[1] > top:
        ax.set_ylim(ax.dataLim.ymin / 3, top)
    xlabel = "passes over the data" if against == "passes" else "seconds"
    ax.set(xlabel=xlabel, ylabel="objective − its minimum" + "\n(a line for each replicate)" * (study.repeats > 1))
    return ax
