"""The plots of studies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastrisk._plots import axes, plain
from fastrisk.studies import _sweep_figures
from fastrisk.studies._drawing import KEY, Plottable, band, horizontal, legend, vertical, words, wrapped

TRACE_AXES = ("passes", "seconds")
TITLE_OVERHANG = 3
"""A title may be wider than its axes by so many times the size of its font."""
MEDIAN_STYLE, BAND_STYLE = {"marker": "o", "markersize": 4}, {"alpha": 0.2, "linewidth": 0}
FAILURE_STYLE = {"marker": "o", "linestyle": "", "markersize": 11, "fillstyle": "none", "color": "crimson"}


def draw(study: Plottable, ax: Any, quantity: str | Sequence[str] | None, against: Any, label: str | None) -> Any:
    kind = study.settings["study"]
    is_shared = ax is not None and any(other.has_data() for other in ax.get_shared_y_axes().get_siblings(ax))
    earlier = ax.get_ylim() if is_shared else None
    known = [] if ax is None else ax.get_legend_handles_labels()[0]
    panels = _panels(study, ax, quantity, against, label is not None)
    ax = panels[0]
    if earlier and (earlier[0] > 0 or ax.get_yscale() == "linear"):
        ax.set_ylim(min(earlier[0], ax.get_ylim()[0]), max(earlier[1], ax.get_ylim()[1]))
    keys: dict[str, Any] = {}
    for artist in ax.get_legend_handles_labels()[0]:
        if artist.get_gid() == KEY:
            if repeated := keys.get(artist.get_label()):
                repeated.set_label("")
            keys[artist.get_label()] = artist
        elif label is not None and artist not in known:
            is_on_axis = artist.get_label() == ax.get_ylabel()
            artist.set_label(plain(label) if is_on_axis else f"{plain(label)}: {artist.get_label()}")
    loss = f", {study.settings['loss']} loss" if "loss" in study.settings else ""
    title = plain(f"{words(kind).capitalize()}{loss}" + " (heavy tails)" * study.heavy_tails)
    if len(panels) == 1:
        ax.set_title(wrapped(ax, title, ax.title.get_fontsize(), indent=-TITLE_OVERHANG))
    else:
        ax.figure.suptitle(title)
    for panel in (panel for panel in panels if panel.lines):
        panel.grid(alpha=0.3)
    legend(ax)
    return ax


def _panels(study: Plottable, ax: Any, quantity: str | Sequence[str] | None, against: Any, is_named: bool) -> list[Any]:
    has_traces = "traces" in study._parts
    if has_traces and against is None:
        quantity, against = (None, quantity) if quantity in TRACE_AXES else (quantity, TRACE_AXES[0])
    if quantity == "bias_variance":
        return [_parts(study, ax)]
    names = [
        study._numeric(name) for name in ([quantity] if quantity is None or isinstance(quantity, str) else quantity)
    ]
    if not (study._has_series or has_traces) and against in (None, study.axis):
        return [_curves(study, ax, names, is_named)]
    if len(names) != 1:
        raise ValueError(f"this plot shows one quantity, not {quantity!r}")
    if has_traces and against in TRACE_AXES:
        return [_traces(study, ax, names[0], against)]
    return _sweep_figures.draw(study, ax, names[0], against, TRACE_AXES if has_traces else ())


def _curves(study: Plottable, ax: Any, names: list[str], is_named: bool) -> Any:
    ax, order = axes(ax), np.argsort(study.grid)
    x, extents = study.grid[order], []
    is_alone = len(names) == 1 and not (is_named or ax.lines)
    for name in names:
        values, law = study[name][:, order], study._law(name)
        median, (low, high) = np.median(values, axis=0), band(values)
        (line,) = ax.plot(x, median, **MEDIAN_STYLE, label=words(name) if is_named or len(names) > 1 else "")
        color = line.get_color()
        key = {"color": color if is_alone else "grey", "gid": KEY}
        what = f"median of {study.repeats:,} replicates" if study.repeats > 1 else "one replicate"
        ax.plot([], [], **MEDIAN_STYLE, label=what, **key)
        if (infinite := median == np.inf).any():
            ax.plot(x[infinite], np.full(infinite.sum(), 0.97), "^", color=color, transform=ax.get_xaxis_transform())
            ax.plot([], [], "^", label="infinite", **key)
        if study.repeats > 1:
            ax.fill_between(x, low, high, color=color, **BAND_STYLE)
            ax.fill_between([], [], [], **BAND_STYLE, label="5% to 95% of replicates", **key)
        if law and len(names) == 1:
            if law.statistic == "mean" and study.repeats > 1:
                ax.plot(x, values.mean(axis=0), "x", color=color)
                ax.plot([], [], "x", label="mean", **key)
            label = plain(f"law for the {law.statistic}: {law.formula}")
            ax.plot(x, law.values[order], "--", marker="_", color="black", linewidth=1, label=label, gid=KEY)
            high = np.fmax(high, law.values[order])
        extents.append([median, low, high])
    for status, counts in study._failures().items():
        # A budget that the user chose is meant to stop the fit.
        is_meant = study._parts.get("has_budget", np.zeros(len(x))).astype(bool) & (status == "stopped")
        if not (failed := ((counts > 0) & ~is_meant)[order]).any():
            continue
        label = f"fits with status {status} (counted, and kept)"
        ax.plot(x[failed], extents[0][0][failed], **FAILURE_STYLE, label=label, gid=KEY)
        for place, height, count in zip(x[failed], extents[0][0][failed], counts[order][failed], strict=True):
            offset = {"no_minimizer": (7, 7), "stopped": (7, -13), "diverged": (-14, 7)}[status]
            ax.annotate(count, (place, height), offset, textcoords="offset points", color="crimson", fontsize="small")
    horizontal(ax, study.axis, study.grid, study.labels)
    vertical(ax, *np.hstack(extents))
    ax.set_ylabel(words(names[0]) if len(names) == 1 else "risk")
    return ax


def _parts(study: Plottable, ax: Any) -> Any:
    table, order = study.bias_variance(), np.argsort(study.grid)
    ax, parts = axes(ax), {name: values[order] for name, values in table.items() if name in study._parts}
    for name, values in parts.items():
        ax.plot(study.grid[order], values, marker="o", markersize=4, label=words(name))
    ax.plot(study.grid[order], sum(parts.values()), color="black", linewidth=1, label="their sum")
    horizontal(ax, study.axis, study.grid, study.labels)
    vertical(ax, *[np.concatenate([*parts.values(), sum(parts.values())])] * 3)
    ax.set_ylabel("mean squared error")
    return ax


def _traces(study: Plottable, ax: Any, name: str, against: str) -> Any:
    if name in TRACE_AXES:
        raise ValueError(f"{name!r} is an axis of this plot, not its quantity")
    ax, resolution = axes(ax), float(study._parts["resolution"])
    starts = np.array(
        [np.nansum(study.trace(k)[name][: 1 + (name == "excess_risk")]) for k in range(len(study.labels))]
    )
    top = 1e3 * max(starts[starts < 1e290].max(initial=0), resolution)
    for k, style in enumerate(_sweep_figures.styles(study, [ax])):
        if "label" in style and (study["status"][:, k] == "diverged").any():
            style["label"] += " (diverged)"
        for replicate in range(study.repeats):
            trace = study.trace(k, replicate)
            # A run that blows up leaves the picture, or it would flatten the others and overflow the axis.
            above = trace[name].clip(resolution, 1e3 * top)
            line = ax.semilogy(trace[against], above, alpha=1 if replicate == 0 else 0.3, **style)[0]
            style = {"color": line.get_color()}
    if ax.get_ylim()[1] > top:
        ax.set_ylim(ax.dataLim.ymin / 3, top)
    ax.set(xlabel=words(against), ylabel=words(name) + "\n(a line for each replicate)" * (study.repeats > 1))
    return ax
