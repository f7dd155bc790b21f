"""Parquet files, read a batch at a time."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data.arrays import Counts
from fastrisk._data.partitions import Partitioned
from fastrisk._data.schema import listed
from fastrisk._data.stores import SAMPLE_VALUES, Part, Store, each
from fastrisk._extras import require

BATCH_VALUES = 1 << 22
"""The values held at a time. A row group may be of any size, since it is read in such batches."""

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def scan_parquet(
    path: Paths,
    target: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    sample_weight: str | Counts | None = None,
    offset: str | Sequence[str] | None = None,
) -> Partitioned:
    """Rows in Parquet files, to pass as `X` to fits, risks and predictions. Each pass streams them from disk.

    Args:
        path: A file, a folder, or a list of files. Folders named `key=value` give a column.
        target: The column of y. Predictions need none.
        columns: The columns of X. The default is all that have no other role.
        sample_weight: The column of weights, or `Counts("column")`.
        offset: The column of offsets, or one for each class.
    """
    return Partitioned.of(Files(path, target, columns, sample_weight, offset))


class File(NamedTuple):
    path: str
    constants: dict[str, Any]
    """The columns that its folders' names give."""
    groups: list[int]
    """The rows of each row group."""
    stamp: tuple[int, int]


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # With a buffer, pages are read one by one, not whole row groups. A small one lets them bypass it.
        with pq.ParquetFile(path, buffer_size=1 << 12, pre_buffer=False, page_checksum_verification=True) as file:
            yield file
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is damaged, or is not a Parquet file: {error}") from error


def _discover(path: Paths) -> list[tuple[str, dict[str, Any]]]:
    """The files in order of name. Names that begin with "." or "_" are left out, as by Spark and Arrow."""
    pa, dataset = require("pyarrow", "parquet"), require("pyarrow.dataset", "parquet")
    if not isinstance(path, str | os.PathLike):
        if isinstance(path, bytes | io.IOBase) or not isinstance(path, Iterable):
            raise TypeError(f"path must be a file, a folder or a list of them, not a {type(path).__name__}")
        return [found for one in path for found in _discover(one)]
    root = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(root):
        raise FileNotFoundError(f"{path} does not exist: give a local file, a folder or a list, not a pattern or a URL")
    if not os.path.isdir(root):
        return [(root, {})]
    if any(os.path.isdir(os.path.join(root, log)) for log in ("_delta_log", ".hoodie")):
        raise ValueError(f"{path} is a Delta or Hudi table, whose folder keeps deleted rows: list its current files")
    # With a schema, Arrow lists the files without opening any.
    found = dataset.dataset(root, pa.schema([]), "parquet").files
    options = dataset.FileSystemFactoryOptions(root, dataset.HivePartitioning.discover())
    factory = dataset.FileSystemDatasetFactory(pa.fs.LocalFileSystem(), found, dataset.ParquetFileFormat(), options)
    keys = dataset.HivePartitioning(factory.inspect(fragments=0))
    folders = {file: os.path.relpath(os.path.dirname(file), root).replace(os.sep, "/") + "/" for file in found}
    return [(file, dataset.get_partition_keys(keys.parse(folders[file]))) for file in sorted(found)]


class Files(Store):
    def __init__(self, path: Paths, target: Any, columns: Any, sample_weight: Any, offset: Any) -> None:
        self.path, self.counts = path, isinstance(sample_weight, Counts)
        self.target, self.weight = target, sample_weight.counts if self.counts else sample_weight
        self.has_targets, self.weighted = target is not None, self.weight is not None
        self.offsets = [] if offset is None else list(offset) if isinstance(offset, list | tuple) else [offset]
        self.has_offset = bool(self.offsets)
        roles = [name for name in (target, self.weight, *self.offsets) if name is not None]
        chosen = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        if not all(isinstance(name, str) for name in roles + (chosen or [])):
            raise TypeError("target, columns, sample_weight and offset must be names of columns")
        if chosen and target in chosen:
            raise ValueError(f"columns includes the target, {target!r}: leave it out")
        self.files: list[File] = []
        first: list[str] = []
        for name, constants in _discover(path):
            with _opened(name) as file:
                groups = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
                empty = _with_constants(file.schema_arrow.empty_table(), constants)
            if not sum(groups):
                continue
            index = (empty.schema.pandas_metadata or {}).get("index_columns", [])
            names = [column for column in empty.column_names if column not in index and column not in roles]
            first = first if self.files else names
            needed = roles + (first if chosen is None else chosen)
            _check_columns(name, empty.column_names, needed)
            if chosen is None and (extra := set(names).difference(first)):
                raise ValueError(f"{self.files[0].path} lacks {listed(sorted(extra))}, which {name} has: give columns=")
            if not self.files:
                self.header = empty.select(needed[len(roles) :])
            self.files.append(File(name, constants, groups, _stamp(name)))
        if not self.files:
            raise ValueError(f"X is empty: there are no Parquet rows in {path}")

    def __repr__(self) -> str:
        rows = sum(sum(file.groups) for file in self.files)
        return f"<Parquet scan of {self.path!s}: {rows:,} rows, columns {listed(self.header.column_names)}>"

    def _wanted(self, columns: Sequence[str] | None, targets: bool) -> tuple[list[str], list[str]]:
        """The columns of X, and all that must be read. One that the files lack is reported where it is needed."""
        known = self.header.column_names
        inputs = known if columns is None or not set(columns) <= set(known) else list(columns)
        others = [self.target if targets else None, self.weight, *self.offsets]
        return inputs, list(dict.fromkeys(inputs + [name for name in others if name is not None]))

    def _tables(self, file: File, names: list[str], rows: int, groups: list[int] | None = None) -> Iterator[Any]:
        import pyarrow as pa

        if _stamp(file.path) != file.stamp:
            raise ValueError(f"{file.path} has changed since it was scanned: call scan_parquet again")
        with _opened(file.path) as opened:
            present = set(opened.schema_arrow.names)
            stored = [name for name in names if name in present]
            for batch in opened.iter_batches(rows, groups, stored):
                yield _with_constants(pa.Table.from_batches([batch]), file.constants)

    def _part(self, table: Any, inputs: list[str], targets: bool) -> Part:
        y, weight = (None if name is None else table[name] for name in (self.target if targets else None, self.weight))
        offset = np.column_stack([table[name] for name in self.offsets]) if self.offsets else None
        return Part(table.select(inputs), y, weight, offset)

    def map(self, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
        inputs, names = self._wanted(columns, targets)
        for file in self.files:
            for table in self._tables(file, names, max(BATCH_VALUES // (len(names) + 4), 256)):
                yield job(self._part(table, inputs, targets))

    def rowwise(self, function: Callable[..., NDArray[Any]], columns: Sequence[str] | None) -> NDArray[Any]:
        first, out = 0, np.empty(0)
        for result in each(self, partial(_call, function), columns, False):
            if first == 0:
                out = np.empty((sum(sum(file.groups) for file in self.files), *result.shape[1:]), result.dtype)
            out[first : first + len(result)] = result
            first += len(result)
        return out

    def samples(self, job: Callable[[Part], Any], columns: Sequence[str] | None, least_rows: int) -> list[Any]:
        import pyarrow as pa

        inputs, names = self._wanted(columns, True)
        groups = [(file, group) for file in self.files for group, rows in enumerate(file.groups) if rows]
        rows, total = SAMPLE_VALUES // len(names), sum(sum(file.groups) for file in self.files)
        if not least_rows <= rows <= total / 4:
            return []
        count = min(len(groups), max(16, rows * len(groups) // total))
        picked = [groups[round(place)] for place in np.linspace(0, len(groups) - 1, count)]
        heads = [next(self._tables(file, names, rows // count + 1, [group])).select(names) for file, group in picked]
        if any(head.schema != heads[0].schema for head in heads):
            return []
        return [job(self._part(pa.concat_tables(heads), inputs, True))]


def _call(function: Callable[..., NDArray[Any]], part: Part) -> NDArray[Any]:
    return function(part.X, offset=part.offset)


def _check_columns(path: str, present: list[str], needed: list[str]) -> None:
    if missing := sorted(set(needed).difference(present)):
        raise ValueError(f"{path} lacks the column {listed(missing)}: it has {listed(present)}")
    if len(set(present)) < len(present) and (twice := [name for name in needed if present.count(name) > 1]):
        raise ValueError(f"{path} has several columns named {twice[0]!r}: rename or drop the duplicates")


def _with_constants(table: Any, constants: dict[str, Any]) -> Any:
    import pyarrow as pa

    for name, value in constants.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table
