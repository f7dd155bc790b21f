"""Saved studies and checkpoints: a NumPy .npz archive with a JSON header, and no pickle."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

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


@contextmanager
def blaming(path: PathLike, kind: str) -> Iterator[None]:
    """Turns any failure into one that names the file. Parsers fail on bad bytes in too many ways to list."""
    try:
        yield
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise ValueError(f"{os.fspath(path)!r} is not a fastrisk {kind}, or it is damaged: {cause}") from error


def expect(name: str, is_sound: Any) -> None:
    if not is_sound:
        raise ValueError(f"the type or shape of its {name} is wrong")


def are_texts(values: Any, container: type) -> bool:
    texts = values.values() if isinstance(values, dict) else values
    return isinstance(values, container) and all(isinstance(text, str) for text in texts)


def is_real(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and values.itemsize == 8


def _array(content: bytes) -> NDArray[Any]:
    """Unlike `numpy.load`, it allocates nothing on the word of a header."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell())
    expect("arrays", values.size == math.prod(shape))
    return values.reshape(shape, order="F" if is_fortran else "C").copy("K")


def _entries(file: BinaryIO) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if "header.npy" not in archive.namelist():
            raise KeyError("header")
        # A damaged length makes a comment of the entries after it. The rest keeps memory within the file's size.
        is_plain = not any(entry.comment or entry.compress_type != zipfile.ZIP_STORED for entry in entries)
        if not is_plain or sum(entry.compress_size for entry in entries) > os.fstat(file.fileno()).st_size:
            raise ValueError("it is not a plain, uncompressed archive")
        # Reading each entry to its end tests its checksum.
        return {entry.filename.removesuffix(".npy"): _array(archive.read(entry)) for entry in entries}


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    with open(path, "rb") as file, blaming(path, kind):
        arrays = _entries(file)
        header = json.loads(arrays.pop("header").tobytes())
        found, version = header["format"], header["version"]
        expect("header", found in ("fastrisk.study", "fastrisk.checkpoint") and type(version) is int)
        expect("settings", version != VERSION or are_texts(header["settings"], dict))
    if found != f"fastrisk.{kind}":
        remedy = "repeat its call to get the study" if kind == "study" else "studies.load reads it"
        raise ValueError(f"{os.fspath(path)!r} is a {found.removeprefix('fastrisk.')}, not a fastrisk {kind}: {remedy}")
    if version != VERSION:
        raise ValueError(f"{os.fspath(path)!r} has format version {version}, and this fastrisk reads {VERSION}")
    return header, arrays
