"""Reads saved fits. It builds only the types of the saved format, and runs no code from the file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from fastrisk._additive.basis import AdditiveBasis
from fastrisk._bases import FourierBasis, PolynomialBasis, count_terms
from fastrisk._fit import Fit
from fastrisk._hypotheses import Parametric
from fastrisk._links import Link
from fastrisk._network import NetworkHypothesis
from fastrisk._saved_format import FORMAT, TYPES, VERSION, migrated
from fastrisk._saving import digest


def _decode(value: Any, version: int) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, version) for item in value)
    if not isinstance(value, dict):
        return value
    parts = {key: _decode(item, version) for key, item in value.items()}
    match parts.pop("type"):
        case "float":
            return float(parts["value"])
        case "bytes":
            return bytes.fromhex(parts["value"])
        case "array":
            return np.array(parts["values"], parts["dtype"]).reshape(parts["shape"])
        case "dict":
            return parts
        case name:
            return _build(name, migrated(name, parts, version))


def _build(name: str, entries: dict[str, Any]) -> Any:
    saved = TYPES[name]
    if entries.keys() != saved.attributes.keys():
        raise ValueError(f"its {name} has the keys {sorted(entries)}, and not {sorted(saved.attributes)}")
    if entries.get("link") is not None:
        entries = entries | {"link": Link(entries["link"])}
    assert saved.cls is not None
    return saved.cls(**{field: entries[key] for key, field in saved.attributes.items()})


def _check_parts(f: Parametric) -> None:
    """Another program may have written the file, with a valid checksum."""
    inputs = f.inputs if f.schema is None or f.inputs == 0 else len(f.schema.feature_names)
    features = inputs
    if isinstance(f.basis, FourierBasis):
        features = f.basis.features
    elif isinstance(f.basis, PolynomialBasis):
        features = count_terms(inputs or 0, f.basis.degree, f.basis.blocks)
    elif isinstance(f.basis, AdditiveBasis):
        features = f.basis.width
    shape = (features or 0) + 1, f.params.shape[-1]
    if isinstance(f, NetworkHypothesis):
        shape = f.network._size(inputs or 0, max(f.outputs, 1)), 1
    if f.params.shape != shape or f.inputs not in (None, inputs):
        raise ValueError("its params do not match its features")
    if f.shift is not None and f.shift.shape != (features,):
        raise ValueError("its shift does not match its features")
    if f.classes is not None and len(f.classes) != max(f.outputs, 2):
        raise ValueError("its params do not match its classes")
    for column in f.schema.columns if f.schema else ():
        if column.shares is not None and len(column.shares) != len(column.levels or ()):
            raise ValueError(f"the shares of its column {column.name!r} do not match the levels")


def load(path: str | os.PathLike[str]) -> Fit:
    """Reads a fit that `Fit.save` wrote, in this version of fastrisk or an earlier one.

    Args:
        path: The JSON file.

    Returns:
        The `Fit`. Its predictions are the same to the last bit.

    Examples:
        >>> fr.Method(fr.Linear(), fr.ERM("squared")).fit([0, 1, 2], [1, 3, 5]).save("fit.json")
        >>> fr.load("fit.json").predict([10]).round(6)
        array([21.])
    """
    try:
        saved = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a saved fit: {error}") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved fit: its format is not {FORMAT!r}")
    version = saved.get("version")
    if type(version) is not int or not 1 <= version <= VERSION:
        cause = ": the file is newer, so upgrade fastrisk" if isinstance(version, int) and version > VERSION else ""
        raise ValueError(f"{path} has format version {version!r}, and this fastrisk reads 1 to {VERSION}{cause}")
    try:
        if saved.get("sha256") != digest(saved.get("fit")):
            raise ValueError("its checksum does not match")
        fit = _decode(saved["fit"], version)
        if not isinstance(fit, Fit):
            raise ValueError("it holds no Fit")
        _check_parts(fit._parametric())
        if fit._memory and any(len(part) not in (0, fit._parametric().params.size) for part in fit._memory[4:]):
            raise ValueError("its memory does not match its params")
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} was edited or damaged after it was saved: {error}") from None
    return fit
