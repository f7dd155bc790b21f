"""The plots of several algorithms or learners: their curves, and their last values against their settings."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._extras import require
from fastrisk._plots import axes, plain
from fastrisk._values import Floats
from fastrisk.studies._drawing import KEY, Plottable, band, horizontal, varied_settings, vertical, words

MOST_ENTRIES = 8
"""A legend of more curves hides them, so a longer sweep gets a colour bar."""
MOST_BANDS = 4
"""The bands of more curves hide each other."""
MOST_PANELS, PANEL_COLUMNS, PANEL_INCHES = 12, 3, (3.2, 2.6)
MOST_TICKS = 12
MOST_NAMES = 20
"""Curves that no setting tells apart keep their legend for as long as the palette has colours."""
BLOWN_UP = 10
"""A risk of this many times the expected risk of the start is no noise floor."""
LAW_STYLE = {"linestyle": "--", "color": "black", "linewidth": 0.8}


def draw(study: Plottable, ax: Any, name: str, against: Any, other_axes: tuple[str, ...]) -> list[Any]:
    """The panels. `other_axes` are those that the caller could have drawn."""
    settings = varied_settings(study)
    own_axes = (study.axis, *["updates"] * ("updates" in study._parts)) if study._has_series else ()
    if against is None or against in own_axes:
        return _series(study, ax, name, against or study.axis)
    if isinstance(against, str) and against in settings:
        return [_against_setting(study, axes(ax), name, against)]
    if isinstance(against, tuple | list) and len(against) == 2 and set(against) == set(settings) and len(settings) == 2:
        return [_heat_map(study, axes(ax), name, against)]
    choices = ", ".join(map(repr, [*own_axes, *other_axes, *settings] or [study.axis]))
    pair = f", or {tuple(settings)!r}" if len(settings) == 2 else ""
    raise ValueError(f"against must be one of {choices}{pair}, not {against!r}")


def _centre(study: Plottable, name: str) -> tuple[Floats, str]:
    """The statistic that the law predicts, or else the median, with the words for an axis."""
    statistic = "mean" if (law := study._law(name)) and law.statistic == "mean" else "median"
    with np.errstate(all="ignore"):
        values = getattr(np, statistic)(study[name], axis=0)
    return values, words(name) + f"\n({statistic} of {study.repeats:,} replicates)" * (study.repeats > 1)


def _colours(panels: list[Any], name: str, values: Floats) -> Any:
    """Adds a colour bar, and returns the colour of each value."""
    from matplotlib import cm, colors

    is_wide = values.min() > 0 and values.max() >= 10 * values.min()
    scale = cm.ScalarMappable((colors.LogNorm if is_wide else colors.Normalize)(values.min(), values.max()), "viridis")
    panels[0].figure.colorbar(scale, ax=panels, label=words(name))
    return scale.to_rgba(values)


def _main_setting(study: Plottable) -> str | None:
    """The one with the most values."""
    settings = varied_settings(study)
    return max(settings, key=lambda name: len(np.unique(settings[name])), default=None)


def styles(study: Plottable, panels: list[Any]) -> list[dict[str, Any]]:
    """For each label: its entry in the legend or, in a long sweep, its colour on a bar."""
    if len(study.labels) <= MOST_ENTRIES:
        return [{"label": plain(label)} for label in study.labels]
    main = _main_setting(study)
    if main is None and len(study.labels) <= MOST_NAMES:
        from matplotlib import colormaps

        return [{"label": plain(label), "color": colormaps["tab20"](k)} for k, label in enumerate(study.labels)]
    values = varied_settings(study)[main] if main else np.arange(float(len(study.labels)))
    return [{"color": colour} for colour in _colours(panels, main or "position in the list", values)]


def _groups(study: Plottable, main: str | None) -> dict[str, NDArray[np.intp]]:
    """The labels that agree in every setting but `main`, by those settings."""
    others = {name: values for name, values in varied_settings(study).items() if name != main}
    texts = [", ".join(f"{name}={values[k]:.6g}" for name, values in others.items()) for k in range(len(study.labels))]
    return {text: np.flatnonzero(np.array(texts) == text) for text in dict.fromkeys(texts)}


def _new_panels(titles: list[str]) -> list[Any]:
    columns = min(len(titles), 2 if len(titles) == 4 else PANEL_COLUMNS)
    rows = math.ceil(len(titles) / columns)
    size = PANEL_INCHES[0] * columns + 1.5, PANEL_INCHES[1] * rows + 1
    subplots = require("matplotlib.pyplot", "plot").subplots
    panels = list(np.ravel(subplots(rows, columns, sharex=True, sharey=True, figsize=size, layout="constrained")[1]))
    for spare in panels[len(titles) :]:
        spare.remove()
    for panel, title in zip(panels, titles, strict=False):
        panel.set_title(title, fontsize="small")
    return panels[: len(titles)]


def _series(study: Plottable, ax: Any, name: str, against: str) -> list[Any]:
    count, order, groups = len(study.labels), np.argsort(study.grid), _groups(study, _main_setting(study))
    if ax is None and count > MOST_ENTRIES and 1 < len(groups) <= MOST_PANELS:
        panels = _new_panels(list(groups))
    else:
        panels, groups = [axes(ax)], {"": np.arange(count)}
    x = np.tile(study.grid[order], (count, 1))
    if against == "updates":
        x = study._parts["updates"][:, order]
    (centre, meaning), law, look = _centre(study, name), study._law(name), styles(study, panels)
    has_bands = count <= MOST_BANDS and study.repeats > 1
    centre, (low, high) = centre[:, order], band(study[name][..., order]) if has_bands else (centre, centre)
    for panel, members in zip(panels, groups.values(), strict=True):
        for k in members:
            shown = x[k] > 0
            (line,) = panel.plot(x[k, shown], centre[k, shown], marker="." * bool(shown.sum() < 10), **look[k])
            colour = line.get_color()
            if has_bands:
                panel.fill_between(x[k, shown], low[k, shown], high[k, shown], color=colour, alpha=0.15, linewidth=0)
            if law:
                panel.plot(x[k, shown], law.values[k, order][shown], **LAW_STYLE)
        horizontal(panel, against, x[x > 0])
        vertical(panel, centre[centre <= _ceiling(study, name)], low, high)
        panel.set_ylabel(meaning)
        if len(panels) > 1:
            panel.label_outer()
    if has_bands:
        panels[0].fill_between(
            [], [], [], color="grey", alpha=0.15, linewidth=0, label="5% to 95% of replicates", gid=KEY
        )
    if law:
        panels[0].plot([], [], **LAW_STYLE, label=plain(f"law: {law.formula}"), gid=KEY)
    return panels


def _last(study: Plottable, values: Floats) -> Floats:
    return values[:, study.grid.argmax()] if study._has_series else values


def _at_last(study: Plottable) -> str:
    return f"\nat {study.axis} = {study.grid.max():,}" if study._has_series else ""


def _against_setting(study: Plottable, ax: Any, name: str, setting: str) -> Any:
    (centre, meaning), law, x = _centre(study, name), study._law(name), varied_settings(study)[setting]
    last, groups = _last(study, centre), _groups(study, setting)
    for text, members in groups.items():
        members = members[np.argsort(x[members])]
        ax.plot(
            x[members],
            last[members],
            "o" if law else "o-",
            markersize=4,
            label=text if len(groups) <= MOST_ENTRIES else "",
        )
        if law:
            ax.plot(x[members], _last(study, law.values)[members], **LAW_STYLE)
    if law:
        ax.plot([], [], **LAW_STYLE, label=plain(f"law: {law.formula}"), gid=KEY)
    horizontal(ax, setting, x)
    shown = last[last <= _ceiling(study, name)]
    vertical(ax, shown, shown, shown)
    ax.set_ylabel(meaning + _at_last(study))
    return ax


def _ceiling(study: Plottable, name: str) -> float:
    """The value above which a run has blown up. It leaves the picture, or it would flatten the others."""
    is_risk = "start_risk" in study._parts and name in ("excess_risk", "expected_risk", "empirical_risk")
    start = float(study._parts["start_risk"].max()) if is_risk else math.nan
    return BLOWN_UP * start if 0 < start < math.inf else float(np.finfo(float).max)


def _heat_map(study: Plottable, ax: Any, name: str, pair: Any) -> Any:
    from matplotlib import colormaps, colors

    centre, meaning = _centre(study, name)
    (xs, columns), (ys, rows) = (np.unique(varied_settings(study)[setting], return_inverse=True) for setting in pair)
    last, cells = _last(study, centre), np.full((len(ys), len(xs)), math.nan)
    shown = last[last <= _ceiling(study, name)]
    low, high = (shown.min(), shown.max()) if len(shown) else (1.0, 1.0)
    cells[rows, columns] = np.minimum(last, 2 * abs(high) + 1)
    scale = (colors.LogNorm if low > 0 else colors.Normalize)(low, high)
    palette = colormaps["viridis"].with_extremes(over="lightgrey")
    image = ax.imshow(cells, norm=scale, cmap=palette, origin="lower", aspect="auto")
    has_lost = len(shown) < len(last)
    note = "\ngrey: diverged" * has_lost
    ax.figure.colorbar(image, ax=ax, label=meaning + _at_last(study) + note, extend="max" if has_lost else "neither")
    for axis, setting, values in zip((ax.xaxis, ax.yaxis), pair, (xs, ys), strict=True):
        ticks = range(0, len(values), math.ceil(len(values) / MOST_TICKS))
        axis.set_ticks(ticks, [f"{values[tick]:.3g}" for tick in ticks], fontsize="small")
        axis.set_label_text(words(setting))
    ax.tick_params("x", rotation=45)
    return ax
