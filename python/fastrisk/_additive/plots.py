"""Draws each term's part of the score."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._additive.basis import AdditiveBasis, Product
from fastrisk._additive.margins import Curve, Levels, Numbers
from fastrisk._additive.smoothness import Smoothness
from fastrisk._extras import require
from fastrisk._plots import plain
from fastrisk._values import Floats

POINTS, SURFACE_POINTS = 200, 40
MOST_IN_LEGEND, MOST_TICKS = 10, 30
"""More curves get no legend and no bands, and more levels no labels."""
LONGEST_LEVEL_ROW = 30
"""Labels with more characters than this between them are drawn upright."""
PANEL_COLUMNS, PANEL_INCHES = 3, (4.0, 3.0)


class Panel(NamedTuple):
    """A term of a fit."""

    product: Product
    coef: Floats
    """An axis for the cells, one for each curve, and one for the classes."""
    covariances: Floats | None
    """Of each cell, times the square of the normal quantile."""
    classes: Sequence[str]
    """A suffix for the label of each score."""

    def effects(self, features: Floats) -> tuple[Floats, Floats]:
        """The term at some rows of a cell's features, and the half-widths of its band: cells × classes × rows."""
        cells, outputs = len(self.coef), len(self.classes)
        effects = np.einsum("rf,cfk->ckr", features, self.coef.reshape(cells, -1, outputs))
        if self.covariances is None:
            return effects, np.full_like(effects, np.nan)
        # The scores of several classes are each shown less their mean.
        contrasts = np.eye(outputs) - (1 / outputs if outputs > 1 else 0)
        rows = np.einsum("rf,kl->krfl", features, contrasts).reshape(outputs, len(features), -1)
        return effects, np.sqrt(((rows @ self.covariances[:, None]) * rows).sum(axis=-1).clip(0))


def _centre(margin: Curve | Numbers) -> Any:
    """The features' training means. Components are centred already, and a spline with its constant stays."""
    if isinstance(margin, Numbers):
        return margin.mean
    return margin.means[1:] if margin.baseline and margin.mixing is None else 0.0


def _draw_curves(ax: Any, panel: Panel, along: Curve | Numbers) -> None:
    x, own = np.linspace(along.extremes[0], along.extremes[1], POINTS), panel.product
    features = along.at(x) if isinstance(along, Curve) else x[:, None]
    if len(own.margins) == 1:
        features = features - _centre(along)
    effects, widths = (part.reshape(-1, POINTS) for part in panel.effects(features))
    cells = replace(own, term=None, margins=tuple(one for one in own.margins if one is not along)).cell_names
    labels = [f"{cell}{suffix}".lstrip(" |") for cell in cells for suffix in panel.classes]
    for effect, width, label in zip(effects, widths, labels, strict=True):
        (line,) = ax.plot(x, effect, label=plain(label))
        if len(labels) <= MOST_IN_LEGEND and np.isfinite(width).any():
            ax.fill_between(x, effect - width, effect + width, color=line.get_color(), alpha=0.2, linewidth=0)
    if any(labels) and len(labels) <= MOST_IN_LEGEND:
        ax.legend(fontsize="small")
    ax.set_xlabel(plain(along.name))


def _draw_levels(ax: Any, panel: Panel) -> None:
    (effects, widths), margins = panel.effects(np.ones((1, 1))), panel.product.margins
    labels: Sequence[str] = panel.product.cell_names
    if len(margins) == 1 and isinstance(alone := margins[0], Levels):
        labels, baseline = alone.levels, [(int(alone.baseline), 0), (0, 0), (0, 0)]
        effects, widths = np.pad(effects, baseline), np.pad(widths, baseline)
    places, size = np.arange(len(labels)), 4 if len(labels) <= MOST_TICKS else 1
    for k, suffix in enumerate(panel.classes):
        x = places + 0.6 * ((k + 0.5) / len(panel.classes) - 0.5)
        (dots,) = ax.plot(x, effects[:, k, 0], "o", markersize=size, label=plain(suffix.lstrip(" |")))
        low, high = effects[:, k, 0] - widths[:, k, 0], effects[:, k, 0] + widths[:, k, 0]
        ax.vlines(x, low, high, color=dots.get_color(), linewidth=size / 4)
    if len(labels) <= MOST_TICKS:
        is_long = sum(map(len, labels)) > LONGEST_LEVEL_ROW
        ax.set_xticks(places, list(map(plain, labels)), rotation=90 if is_long else 0, fontsize="small")
    if len(panel.classes) > 1:
        ax.legend(fontsize="small")
    ax.set_xlabel(plain("*".join(margin.name for margin in margins)))


def _draw_surface(ax: Any, panel: Panel, axes: Sequence[Curve | Numbers]) -> None:
    x, y = (np.linspace(own.extremes[0], own.extremes[1], SURFACE_POINTS) for own in axes)
    across, up = (own.at(at) if isinstance(own, Curve) else at[:, None] for own, at in zip(axes, (x, y), strict=True))
    surface = up @ panel.coef.reshape(across.shape[1], up.shape[1]).T @ across.T
    reach = abs(surface).max() or 1.0
    ax.figure.colorbar(ax.contourf(x, y, surface, 12, cmap="RdBu_r", vmin=-reach, vmax=reach), ax=ax, label="effect")
    ax.set(xlabel=plain(axes[0].name), ylabel=plain(axes[1].name))


def _draw(ax: Any, panel: Panel) -> None:
    margins = panel.product.margins
    numbers = [own for own in margins if isinstance(own, Numbers) and own.size is None]
    continuous: list[Curve | Numbers] = [*panel.product.curves, *numbers]
    if len(continuous) == 2 and len(panel.coef) == len(panel.classes) == 1:
        return _draw_surface(ax, panel, continuous)
    if len(continuous) > 1:
        ax.set_axis_off()
        name = "*".join(margin.name for margin in margins)
        ax.text(0.5, 0.5, f"{plain(name)}\nhas too many dimensions to draw", ha="center", transform=ax.transAxes)
        return None
    if continuous:
        _draw_curves(ax, panel, continuous[0])
    else:
        _draw_levels(ax, panel)
    ax.set_ylabel("effect on the score")
    ax.grid(alpha=0.3)
    return None


def _new_axes(count: int) -> NDArray[Any]:
    rows = math.ceil(count / PANEL_COLUMNS)
    columns = math.ceil(count / rows)
    size = PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return np.array([figure.add_subplot(rows, columns, place + 1) for place in range(count)], object)


def plot_terms(
    basis: AdditiveBasis, params: Floats, classes: Any, smoothness: Smoothness | None, level: float, axes: Any
) -> NDArray[Any]:
    """One of the axes for each term."""
    count, quantile = len(basis.products), NormalDist().inv_cdf(0.5 + level / 2)
    axes = _new_axes(count) if axes is None else np.ravel(np.array(axes, object))
    if len(axes) < count:
        raise ValueError(f"axes has {len(axes)} entries, but there are {count} terms")
    suffixes = [f" | {label}" for label in classes] if params.shape[1] > 1 else [""]
    edf = dict(zip((own for _, own, _ in basis.curves), smoothness.edf, strict=True)) if smoothness else {}
    for place, (own, span) in enumerate(zip(basis.products, basis.spans, strict=True)):
        cells = own.cells(span.start)
        coef = np.where(cells[..., None] >= 0, params[cells], 0.0)
        covariances = quantile**2 * smoothness.covariances[place] if smoothness and own.width else None
        if own.width:
            _draw(axes[place], Panel(own, coef, covariances, suffixes))
        else:
            axes[place].set_axis_off()
        if own in edf and len(cells) == 1:
            axes[place].set_title(f"{edf[own]:.1f} effective degrees of freedom", fontsize="medium")
    return axes[:count]  # type: ignore[no-any-return]
