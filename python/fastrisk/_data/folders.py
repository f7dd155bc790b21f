"""Finds Parquet files, and the columns that folders named `key=value` give them (Hive partitioning)."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastrisk._data.columns import as_text

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = "_delta_log", ".hoodie"
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"-?[0-9]+")
_NUMBER = re.compile(r"-?([0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?|inf|Infinity)")
_LEADING_ZERO = re.compile(r"-?0[0-9]")


class Found(NamedTuple):
    path: str
    keys: dict[str, str | None]
    """The value of each key in its folders' names, as text. None is a null."""


class Listing(NamedTuple):
    files: list[Found]
    outer: set[str]
    """The keys of the one path that was given. They are the same in all rows, so they are read only on request."""


def _is_key(folder: str) -> bool:
    return "=" in folder[1:]


def _keys(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if _is_key(folder))
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def _is_hidden(name: str) -> bool:
    """Spark's rule."""
    return name.startswith(".") or (name.startswith("_") and not _is_key(name))


def _refuse_tables(path: Path, folders: Iterable[Path]) -> None:
    for folder in folders:
        if any(os.path.isdir(folder / log) for log in _TABLE_LOGS):
            raise ValueError(
                f"{path} reads from {folder}, a Delta or Hudi table, whose folder keeps deleted rows: "
                "pass a list of its current files"
            )


def _walk(root: Path, folder: Path) -> Iterator[Path]:
    _refuse_tables(root, [folder, *folder.resolve().parents] if folder.is_symlink() else [folder])
    for entry in folder.iterdir():
        if not _is_hidden(entry.name):
            yield from _walk(root, entry) if entry.is_dir() else [entry]


def _entries(path: Any) -> Iterator[Path]:
    if isinstance(path, str | os.PathLike):
        if not os.path.exists(entry := os.path.abspath(os.path.expanduser(path))):
            raise FileNotFoundError(
                f"{path} does not exist: give a local file, a folder or a list, not a pattern or a URL"
            )
        yield Path(entry)
    elif isinstance(path, bytes | io.IOBase) or not isinstance(path, Iterable):
        raise TypeError(f"path must be a file, a folder or a list of them, not a {type(path).__name__}")
    else:
        for one in path:
            yield from _entries(one)


def discover(path: Paths) -> Listing:
    """The files of each entry, in order of name."""
    is_list = not isinstance(path, str | os.PathLike)
    files: list[Path] = []
    folders: list[tuple[str, ...]] = []
    for entry in _entries(path):
        is_folder = entry.is_dir()
        if is_folder or not is_list:  # a list of files is the way to read a table
            _refuse_tables(entry, entry.resolve().parents)
        files += sorted(_walk(entry, entry), key=Path.as_posix) if is_folder else [entry]
        folders.append(entry.parts if is_folder else entry.parent.parts)
    # The data set's root is the deepest folder that holds all entries and is no `key=value` itself.
    levels = zip(*folders, strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    root = len(shared)
    while root and _is_key(shared[root - 1]):
        root -= 1
    found = [Found(str(file), _keys(file.parent.parts[root:])) for file in files]
    return Listing(found, set() if is_list else set(_keys(shared[root:])))


class Key(NamedTuple):
    """A column that folders give."""

    values: dict[str | None, Any]
    """An Arrow scalar for each text."""
    categorical: bool

    @classmethod
    def of(cls, texts: set[str | None], is_categorical: bool) -> "Key":
        """Booleans or numbers if all its texts read so. Digits that are no quantity, such as 010, are categories."""
        import pyarrow as pa

        present = sorted(text for text in texts if text is not None)
        are_numbers = all(map(_NUMBER.fullmatch, present))
        is_code = are_numbers and any(map(_LEADING_ZERO.match, present))
        values: list[Any] = present
        if all(text.lower() in _BOOLEANS for text in present):
            values = [_BOOLEANS[text.lower()] for text in present]
        elif all(map(_INTEGER.fullmatch, present)):
            values = list(map(int, present))
            is_code |= any(not -(2**63) <= value < 2**63 for value in values)
        elif are_numbers:
            values = list(map(float, present))
        # The categories "1.1" and "1.10" must keep their names.
        is_renamed = are_numbers and list(map(as_text, values)) != present
        if is_code or (is_categorical and is_renamed):
            values = present
        scalars = pa.array([*values, None], None if values else pa.string())
        return cls(dict(zip([*present, None], scalars, strict=True)), is_code or is_categorical)
