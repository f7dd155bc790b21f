"""Saved studies and checkpoints: a NumPy .npz archive with a JSON header, and no pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk._files import replacing

VERSION = 1
PathLike = str | os.PathLike[str]


def write(path: PathLike, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Replaces the file at once, or leaves it as it was."""
    text = json.dumps({"format": f"fastrisk.{kind}", "version": VERSION, **header})
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def damaged(path: PathLike, kind: str) -> ValueError:
    return ValueError(f"{os.fspath(path)!r} is not a fastrisk {kind}, or it is damaged")


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = json.loads(arrays.pop("header").tobytes())
            found, version = header["format"], header["version"]
        except (zipfile.BadZipFile, AttributeError, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError):
            raise damaged(path, kind) from None
    if (found, kind) == ("fastrisk.checkpoint", "study"):
        raise ValueError(f"{os.fspath(path)!r} is a checkpoint, not a fastrisk study: repeat its call to get the study")
    if found != f"fastrisk.{kind}":
        raise damaged(path, kind)
    if version != VERSION:
        raise ValueError(f"{os.fspath(path)!r} has format version {version}, and this fastrisk reads {VERSION}")
    return header, arrays
