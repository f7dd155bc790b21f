"""Writes fits as JSON."""

import hashlib
import json
import math
import os
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NoReturn

import numpy as np

from fastrisk import _fastrisk, _models, losses, penalties
from fastrisk._files import replacing
from fastrisk._hypotheses import Function, Hypothesis, Parametric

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


def saved_name(cls: type) -> str:
    """Its public name, such as `Linear` or `losses.Huber`."""
    module = cls.__module__.removeprefix("fastrisk.")
    return cls.__name__ if module.startswith("_") else f"{module}.{cls.__name__}"


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"type": "bytes", "value": value.hex()}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, np.ndarray):
        flat = (value.astype(np.int64) if value.dtype.kind in "mM" else value).ravel().tolist()
        dtype = value.dtype.kind if value.dtype.kind in "OSTU" else value.dtype.name
        return {"type": "array", "dtype": dtype, "shape": value.shape, "values": _encode(flat)}
    if isinstance(value, dict):
        return {"type": "dict"} | {key: _encode(item) for key, item in value.items()}
    if type(value).__module__.startswith("fastrisk.") and is_dataclass(value) and not isinstance(value, Function):
        parts = {field.name: _encode(getattr(value, field.name)) for field in fields(value)}
        return {"type": saved_name(type(value))} | parts
    if isinstance(value, losses.Loss) or (callable(value) and not isinstance(value, penalties.Penalty | _models.Model)):
        return _encode(Unsaved(getattr(value, "__name__", type(value).__name__)))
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
