"""Writes fits as JSON."""

import hashlib
import json
import math
import os
from typing import Any

import numpy as np

from fastrisk import _fastrisk, _models, losses, penalties
from fastrisk._files import replacing
from fastrisk._hypotheses import Function, Hypothesis, Parametric
from fastrisk._saved_format import FORMAT, TYPES, VERSION, _Unsaved


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"type": "bytes", "value": value.hex()}
    if type(value) in (tuple, list):
        return [_encode(item) for item in value]
    if isinstance(value, np.ndarray):
        flat = (value.astype(np.int64) if value.dtype.kind in "mM" else value).ravel().tolist()
        dtype = value.dtype.kind if value.dtype.kind in "OSTU" else value.dtype.name
        return {"type": "array", "dtype": dtype, "shape": value.shape, "values": _encode(flat)}
    if isinstance(value, dict):
        return {"type": "dict"} | {key: _encode(item) for key, item in value.items()}
    for name, saved in TYPES.items():
        if type(value) is saved.cls:
            return {"type": name} | {key: _encode(getattr(value, field)) for key, field in saved.attributes.items()}
    if isinstance(value, losses.Loss) or (callable(value) and not isinstance(value, penalties.Penalty | _models.Model)):
        return _encode(_Unsaved(getattr(value, "__name__", type(value).__name__)))
    raise TypeError(f"a fit that holds the {type(value).__name__} {value!r} cannot be saved as JSON: pickle it")


def digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def save(fit: Hypothesis, path: str | os.PathLike[str]) -> None:
    if not isinstance(winner := fit._scorer, Parametric):
        code = winner.function if isinstance(winner, Function) else winner
        raise TypeError(f"this fit predicts with {code!r}, and a saved fit holds no code: keep fit.index, or pickle it")
    body = _encode(fit)
    header = {"format": FORMAT, "version": VERSION, "written_by": _fastrisk.VERSION, "sha256": digest(body)}
    text = json.dumps(header | {"fit": body}, indent=1, allow_nan=False) + "\n"
    with replacing(path) as file:
        file.write(text.encode())
