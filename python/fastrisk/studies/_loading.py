"""Reads a saved study."""

from typing import Any

import numpy as np

from fastrisk.studies import _store
from fastrisk.studies._result import STATUSES, Law, Study

_QUANTITIES = {
    "convergence": ("gap", "empirical_risk"),
    "uniform_deviation": ("deviation",),
    "optimizers": ("suboptimality", "passes", "seconds", "status"),
    "trajectory": ("excess_risk", "expected_risk"),
    **dict.fromkeys(["learning_curve", "complexity"], ("excess_risk", "expected_risk", "empirical_risk", "status")),
}
"""The first quantities of each kind of study. Any others are optional, such as a user's measures."""


def load(path: _store.PathLike) -> Study:
    """Reads a study that `Study.save` wrote.

    Args:
        path: The file.

    Returns:
        The `Study`.

    Examples:
        >>> truth = fr.Conditional(fr.Linear(), fr.families.Gaussian(sd=1)).at([2.0])
        >>> P = fr.Joint(fr.designs.Gaussian(1), truth)
        >>> study = fr.studies.convergence("squared", truth, P, sizes=[100, 1000, 10_000])
        >>> study.save("study.npz")
        >>> fr.studies.load("study.npz").repeats
        100
    """
    header, arrays = _store.read(path, "study")

    def group(kind: str) -> dict[str, Any]:
        return {name.removeprefix(kind): values for name, values in arrays.items() if name.startswith(kind)}

    with _store.blaming(path, "study"):
        for name in ("notes", "labels"):
            _store.expect(name, _store.are_texts(header[name], list))
        _store.expect("laws", all(_store.are_texts(law, list) for law in header["laws"].values()))
        laws = {name: Law._make([*map(_spelt_out, law), arrays[f"law.{name}"]]) for name, law in header["laws"].items()}
        texts = tuple(header["notes"]), header["heavy_tails"], tuple(header["labels"])
        study = Study(
            header["settings"], header["axis"], arrays["grid"], group("quantity."), laws, *texts, group("part.")
        )
        _check(study)
    return study


def _spelt_out(formula: str) -> str:
    """Older files have symbols in their laws that a Windows pipe cannot encode."""
    return formula.replace("σ", "sigma").replace("√n", "sqrt(n)").replace("√", "sqrt").replace("−", "-")


def _check(study: Study) -> None:
    """Refuses parts of a file that do not belong together."""
    grid, expect, kind = study.grid, _store.expect, study.settings["study"]
    expect("header", isinstance(study.axis, str) and isinstance(study.heavy_tails, bool))
    expect("grid", grid.ndim == 1 and grid.size and grid.dtype.kind in "if")
    required = _QUANTITIES[kind]
    expect("quantities", tuple(study.quantities)[: len(required)] == required and study.repeats)
    has_positions = study.axis in ("method", "algorithm")
    cells = (len(study.labels), len(grid)) if study.labels and not has_positions else grid.shape
    expect("labels", len(study.labels) == len(grid) or not has_positions)
    for name, values in study.quantities.items():
        is_typed = (
            values.dtype.kind == "U" and np.isin(values, STATUSES).all() if name == "status" else _store.is_real(values)
        )
        shape = values.shape if name in required else values.shape[: 1 + len(cells)]
        expect(name, is_typed and shape == (study.repeats, *cells))
    expect("laws", all(_store.is_real(law.values) and law.values.shape == cells for law in study.laws.values()))
    for name, values in study._parts.items():
        shape = cells
        if name == "traces":
            shape = (study.repeats, len(grid), 3 + ("excess_risk" in study), values.shape[-1] or 1)
        elif name.startswith("setting."):
            shape = (len(study.labels),)
        elif name == "resolution" and required[0] != "excess_risk":
            shape = ()
        expect(name, _store.is_real(values) and values.shape == shape)
    expect("parts", "resolution" in study._parts and ("traces" in study._parts) == (kind == "optimizers"))
