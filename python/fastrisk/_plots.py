"""What all plots share. matplotlib is imported on first use."""

from typing import Any

from fastrisk._extras import require


def axes(ax: Any = None) -> Any:
    """The given matplotlib axes, or those of a new figure."""
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1] if ax is None else ax


def plain(text: object) -> str:
    """A user's text, in the form that matplotlib draws as it is."""
    escaped = str(text).replace("$", r"\$")
    # A legend leaves out labels that begin with an underscore.
    return "\N{ZERO WIDTH SPACE}" + escaped if escaped.startswith("_") else escaped
