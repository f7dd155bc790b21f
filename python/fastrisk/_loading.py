"""Reads saved fits. It builds only the types that are listed here, and runs no code from the file."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from fastrisk import _models, _strategies, algorithms, families, losses, penalties, priors, schedules
from fastrisk._bases import FourierBasis, PolynomialBasis, count_terms
from fastrisk._data.schema import Column, Schema
from fastrisk._fit import Fit
from fastrisk._hypotheses import Parametric
from fastrisk._method import Method
from fastrisk._saving import FORMAT, VERSION, Unsaved, digest, saved_name
from fastrisk._values import Value

_TYPES = {
    saved_name(cls): cls
    for cls in [Fit, Method, Parametric, PolynomialBasis, FourierBasis, Schema, Column, Unsaved]
    + [
        cls
        for module in (_models, _strategies, algorithms, families, losses, penalties, priors, schedules)
        for cls in vars(module).values()
        if isinstance(cls, type) and issubclass(cls, Value) and cls.__module__ == module.__name__
    ]
}


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    parts = {key: _decode(item) for key, item in value.items()}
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
            return _TYPES[name](**parts)


def _check_parts(f: Parametric) -> None:
    """Another program may have written the file, with a valid checksum."""
    inputs = f.inputs if f.schema is None or f.inputs == 0 else len(f.schema.feature_names)
    features = inputs
    if f.basis is not None:
        features = f.basis.features if isinstance(f.basis, FourierBasis) else count_terms(inputs or 0, f.basis.degree)
    if f.params.ndim != 2 or len(f.params) - 1 != features or f.inputs not in (None, inputs):
        raise ValueError("its params do not match its features")
    if f.shift is not None and f.shift.shape != (features,):
        raise ValueError("its shift does not match its features")
    if f.classes is not None and len(f.classes) != max(f.params.shape[1], 2):
        raise ValueError("its params do not match its classes")


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that `Fit.save` wrote. Its predictions are the same to the last bit."""
    try:
        saved = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a saved fit: {error}") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved fit: its format is not {FORMAT!r}")
    if (version := saved.get("version")) != VERSION:
        cause = ": the file is newer, so upgrade fastrisk" if isinstance(version, int) and version > VERSION else ""
        raise ValueError(f"{path} has format version {version!r}, and this fastrisk reads {VERSION}{cause}")
    try:
        if saved.get("sha256") != digest(saved.get("fit")):
            raise ValueError("its checksum does not match")
        fit = _decode(saved["fit"])
        if not isinstance(fit, Fit):
            raise ValueError("it holds no Fit")
        _check_parts(fit._parametric())
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} was edited or damaged after it was saved: {error}") from None
    return fit
