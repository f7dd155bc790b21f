"""Fits as JSON. Loading builds only the types that are listed here, and runs no code from the file."""

import hashlib
import json
import math
import os
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fastrisk import _fastrisk, _models, _strategies, algorithms, families, losses, penalties, priors, schedules
from fastrisk._bases import FourierBasis, PolynomialBasis, count_terms
from fastrisk._files import replacing
from fastrisk._fit import Fit
from fastrisk._hypotheses import Function, Parametric
from fastrisk._method import Method
from fastrisk._schema import Column, Schema
from fastrisk._values import Value

FORMAT, VERSION = "fastrisk.fit", 1


@dataclass(frozen=True, repr=False)
class Unsaved(losses.Loss):
    """Stands in for the user's code: a loss, a callback, a schedule or a hypothesis. Predictions need none of them."""

    description: str

    def __repr__(self) -> str:
        return f"<unsaved {self.description}>"

    def __call__(self, *_: object) -> NoReturn:
        raise TypeError(f"a saved fit holds no code, so {self.description} is gone: build the method again, or pickle")

    _kernel = __call__


@cache
def _types() -> dict[str, type]:
    """Each type by its public name."""
    types: dict[str, type] = {
        cls.__name__: cls for cls in (Fit, Method, Parametric, PolynomialBasis, FourierBasis, Schema, Column, Unsaved)
    }
    for module in (_models, _strategies, algorithms, families, losses, penalties, priors, schedules):
        prefix = module.__name__.removeprefix("fastrisk.") + "."
        for name, cls in vars(module).items():
            if isinstance(cls, type) and issubclass(cls, Value) and cls.__module__ == module.__name__:
                types[name if prefix[0] == "_" else prefix + name] = cls
    return types


def _encode(value: Any, names: dict[type, str]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"type": "bytes", "value": value.hex()}
    if isinstance(value, tuple | list):
        return [_encode(item, names) for item in value]
    if isinstance(value, np.ndarray):
        flat = (value.astype(np.int64) if value.dtype.kind in "mM" else value).ravel().tolist()
        dtype = value.dtype.kind if value.dtype.kind in "OSTU" else value.dtype.name
        return {"type": "array", "dtype": dtype, "shape": value.shape, "values": _encode(flat, names)}
    if isinstance(value, dict):
        return {"type": "dict"} | {key: _encode(item, names) for key, item in value.items()}
    if type(value) in names:
        parts = {field.name: _encode(getattr(value, field.name), names) for field in fields(value)}
        return {"type": names[type(value)]} | parts
    if isinstance(value, losses.Loss) or (callable(value) and not isinstance(value, penalties.Penalty | _models.Model)):
        return _encode(Unsaved(getattr(value, "__name__", type(value).__name__)), names)
    raise TypeError(f"a fit that holds the {type(value).__name__} {value!r} cannot be saved as JSON: pickle it")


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
            return _types()[name](**parts)


def _digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _winner(f: Any) -> Any:
    """What gives the scores."""
    while isinstance(f, Fit | _models.Conditional):
        f = f.hypothesis if isinstance(f, Fit) else f.model
    return f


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


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    if not isinstance(winner := _winner(fit), Parametric):
        code = winner.function if isinstance(winner, Function) else winner
        raise TypeError(f"this fit predicts with {code!r}, and a saved fit holds no code: keep fit.index, or pickle it")
    body = _encode(fit, {cls: name for name, cls in _types().items()})
    header = {"format": FORMAT, "version": VERSION, "written_by": _fastrisk.VERSION, "sha256": _digest(body)}
    text = json.dumps(header | {"fit": body}, indent=1, allow_nan=False) + "\n"
    with replacing(path) as file:
        file.write(text.encode())


def load(path: str | os.PathLike[str]) -> Fit:
    """The fit that `Fit.save` wrote. Its predictions are the same to the last bit."""
    try:
        saved = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a saved fit: {error}") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved fit: its format is not {FORMAT!r}")
    if (version := saved.get("version")) != VERSION:
        cause = "is newer: upgrade fastrisk" if isinstance(version, int) and version > VERSION else "is unknown"
        raise ValueError(f"{path} has format version {version!r}, and this fastrisk reads {VERSION}. The file {cause}")
    try:
        if saved.get("sha256") != _digest(saved.get("fit")):
            raise ValueError("its checksum does not match")
        fit = _decode(saved["fit"])
        if not isinstance(fit, Fit):
            raise ValueError("it holds no Fit")
        _check_parts(_winner(fit))
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} was edited or damaged after it was saved: {error}") from None
    return fit
