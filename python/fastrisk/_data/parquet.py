"""Parquet files, read a batch at a time."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrisk._data import arrow
from fastrisk._data.arrays import Counts
from fastrisk._data.columns import describe
from fastrisk._data.folders import Found, Key, Paths, discover
from fastrisk._data.groups import require_column
from fastrisk._data.partitions import Partitioned
from fastrisk._data.stores import Part, Store, each
from fastrisk._extras import require
from fastrisk._names import listed

BATCH_VALUES = 1 << 22
"""The values held at a time. A row group may be of any size, since it is read in such batches."""


def scan_parquet(
    path: Paths,
    target: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    sample_weight: str | Counts | None = None,
    offset: str | Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
) -> Partitioned:
    """Rows in Parquet files, to pass as `X` to fits, risks and predictions. Each pass streams them from disk.

    Args:
        path: A file, a folder, or a list of them. Folders named `key=value` give a column.
        target: The column of y. Predictions need none.
        columns: The columns of X. The default is all that have no other role.
        sample_weight: The column of weights, or `Counts("column")`.
        offset: The column of offsets, or one for each class.
        categorical: Columns of X to take as categories, whatever their type.

    Returns:
        The rows with their targets, weights and offsets. So far only the files' metadata has been read.

    Examples:
        >>> import os, tempfile
        >>> import pandas as pd
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     table = pd.DataFrame({"zone": [1, 1, 2, 2], "cost": [1.0, 3.0, 6.0, 8.0]})
        ...     table.to_parquet(os.path.join(folder, "costs.parquet"))
        ...     scan = fr.scan_parquet(folder, "cost", categorical=["zone"])
        ...     fit = fr.Method(fr.Linear(), fr.ERM("squared")).fit(scan)
        >>> fit.feature_names, fit.coef.round(6).tolist()
        (('zone[2]',), [5.0])
    """
    return Partitioned.of(Files(path, target, columns, sample_weight, offset, categorical))


class Footer(NamedTuple):
    """What a file's metadata says."""

    schema: Any
    groups: list[int]
    """The rows of each row group."""
    values: dict[str, float]
    """How many values an average row has, for each column of lists."""
    stored_index: set[str]
    categoricals: set[str]


class File(NamedTuple):
    path: str
    constants: dict[str, Any]
    """The columns that its folders' names give."""
    groups: list[int]
    """The rows of each row group."""
    values: dict[str, float]
    """How many values an average row has, for each column of lists."""
    stamp: tuple[int, int]

    def row_values(self, names: Sequence[str]) -> int:
        return round(sum(max(self.values.get(name, 1), 1) for name in names))


Stretch = tuple[File, list[int] | None]
"""Some row groups of a file, or all."""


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
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not a Parquet file: {error}") from error


def _list_values(file: Any, schema: Any) -> dict[str, float]:
    import pyarrow as pa

    metadata = file.metadata
    nested = [field.name for field in schema if pa.types.is_nested(getattr(field.type, "storage_type", field.type))]
    if not nested or not metadata.num_rows:
        return {}
    values = dict.fromkeys(nested, 0.0)
    for leaf in range(metadata.num_columns):
        for name in nested:
            if file.schema.column(leaf).path.startswith(f"{name}."):
                chunks = (metadata.row_group(group).column(leaf) for group in range(metadata.num_row_groups))
                values[name] += sum(chunk.num_values for chunk in chunks) / metadata.num_rows
    return values


def _footer(path: str) -> Footer:
    with _opened(path) as file:
        groups = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        if min(groups, default=0) < 0 or sum(groups) != file.metadata.num_rows:
            raise ValueError("its counts of rows disagree")
        schema = file.schema_arrow
        index, categoricals = arrow.stored_index(schema), arrow.stored_categoricals(schema)
        return Footer(schema.remove_metadata(), groups, _list_values(file, schema), index, categoricals)


def _folder_keys(files: list[tuple[Found, Footer]], categorical: list[str]) -> dict[str, Key]:
    """The columns that only folders give. Each has one type in all files."""
    texts: dict[str, set[str | None]] = defaultdict(set)
    for found, footer in files:
        for name, text in found.keys.items():
            if not footer.schema.get_all_field_indices(name):
                texts[name].add(text)
    categoricals = set(categorical).union(*(footer.categoricals for _, footer in files))
    return {name: Key.of(values, name in categoricals) for name, values in texts.items()}


def _names(argument: str, given: Any) -> list[str]:
    """An argument that names no column, one or several."""
    if given is None:
        return []
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be given as names of columns")
    return names


class Files(Store):
    groups: tuple[str, ...] = ()

    def __init__(
        self, path: Paths, target: Any, columns: Any, sample_weight: Any, offset: Any, categorical: Any
    ) -> None:
        require("pyarrow", "parquet")
        self.counts = isinstance(sample_weight, Counts)
        self.target, self.weight = target, sample_weight.counts if self.counts else sample_weight
        if not all(name is None or isinstance(name, str) for name in (target, self.weight)):
            raise TypeError("target and sample_weight must be names of columns")
        self.offsets = _names("offset", offset)
        self.has_targets, self.weighted = target is not None, self.weight is not None
        self.has_offset = bool(self.offsets)
        chosen = None if columns is None else _names("columns", columns)
        if chosen and target in chosen:
            raise ValueError(f"columns includes the target, {target!r}: leave it out")
        categorical = _names("categorical", categorical)

        listing = discover(path)
        self.source = os.fspath(path) if isinstance(path, str | os.PathLike) else f"{len(listing.files):,} files"
        footers = [(found, footer) for found in listing.files if sum((footer := _footer(found.path)).groups)]
        if not footers:
            raise ValueError(f"X is empty: there are no Parquet rows in {self.source}")
        keys = _folder_keys(footers, categorical)
        self.files: list[File] = []
        for found, footer in footers:
            constants = {
                name: keys[name].values[text]
                for name, text in found.keys.items()
                if not footer.schema.get_all_field_indices(name)
            }
            self.files.append(File(found.path, constants, footer.groups, footer.values, _stamp(found.path)))

        unasked = listing.outer.intersection(keys).difference(categorical)
        inputs = self._choose_inputs([footer for _, footer in footers], chosen, unasked)
        if others := [name for name in categorical if name not in inputs]:
            raise ValueError(f"categorical names {listed(others)}, but the columns of X are {listed(inputs)}")
        self.categorical = {*categorical, *(name for name, key in keys.items() if key.categorical)}
        self.header = self._inputs(_no_rows([footer.schema for _, footer in footers], self.files[0].constants), inputs)

    def _choose_inputs(self, footers: list[Footer], chosen: list[str] | None, unasked: set[str]) -> list[str]:
        """The columns of X, once every file is known to have them and those of the other roles."""
        roles = [name for name in (self.target, self.weight, *self.offsets) if name is not None]
        inputs = chosen
        for file, footer in zip(self.files, footers, strict=True):
            present = [*footer.schema.names, *file.constants]
            left_out = {*roles, *footer.stored_index, *unasked}
            default = [name for name in present if name not in left_out]
            inputs = default if inputs is None else inputs
            _check_columns(file.path, present, roles + inputs)
            if chosen is None and (extra := set(default).difference(inputs)):
                raise ValueError(
                    f"{self.files[0].path} lacks {listed(sorted(extra))}, which {file.path} has: give columns="
                )
        return inputs or []

    def __repr__(self) -> str:
        rows = sum(sum(file.groups) for file in self.files)
        return f"<Parquet scan of {self.source}: {rows:,} rows, columns {listed(self.header.column_names)}>"

    def grouped(self, name: str, groups: Sequence[Any]) -> Files:
        if not all(isinstance(column, str) for column in groups):
            raise TypeError(f"on Parquet files, {name} must be the name of a column")
        for file in self.files:
            present = [*_footer(file.path).schema.names, *file.constants]
            for column in groups:
                require_column(name, column, present)
        store = copy(self)
        store.groups = tuple(groups)
        return store

    def _wanted(self, columns: Sequence[str] | None, targets: bool) -> tuple[list[str], list[str]]:
        """The columns of X, and all that must be read. One that the files lack is reported where it is needed."""
        known = self.header.column_names
        inputs = known if columns is None or not set(columns) <= set(known) else list(columns)
        others = [self.target if targets else None, self.weight, *self.offsets, *self.groups]
        return inputs, list(dict.fromkeys(inputs + [name for name in others if name is not None]))

    def _tables(self, file: File, names: list[str], rows: int, groups: list[int] | None = None) -> Iterator[Any]:
        import pyarrow as pa

        if _stamp(file.path) != file.stamp:
            raise ValueError(f"{file.path} has changed since it was scanned: call scan_parquet again")
        with _opened(file.path) as opened:
            present = set(opened.schema_arrow.names)
            stored = [name for name in names if name in present]
            unread = sum(file.groups if groups is None else (file.groups[group] for group in groups))
            for batch in opened.iter_batches(rows, groups, stored):
                unread -= batch.num_rows
                if unread < 0:
                    break
                yield _with_constants(pa.Table.from_batches([batch.replace_schema_metadata()]), file.constants)
            if unread:
                raise ValueError("its pages do not hold the rows that its metadata counts")

    def _inputs(self, table: Any, inputs: list[str]) -> Any:
        X = table.select(inputs)
        for place, name in enumerate(inputs):
            if name in self.categorical:
                X = X.set_column(place, name, arrow.as_categories(describe(name), X.column(place)))
        return X

    def _part(self, table: Any, inputs: list[str], targets: bool) -> Part:
        y, weight = (None if name is None else table[name] for name in (self.target if targets else None, self.weight))
        offset = np.column_stack([table[name] for name in self.offsets]) if self.offsets else None
        return Part(self._inputs(table, inputs), y, weight, offset, groups=tuple(table[name] for name in self.groups))

    def _parts(self, stretches: Iterable[Stretch], columns: Sequence[str] | None, targets: bool) -> Iterator[Part]:
        (inputs, names), places = self._wanted(columns, targets), itertools.count()
        for file, groups in stretches:
            for table in self._tables(file, names, max(BATCH_VALUES // (file.row_values(names) + 4), 256), groups):
                yield self._part(table, inputs, targets)._replace(place=next(places))

    def map(self, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
        return map(job, self._parts(((file, None) for file in self.files), columns, targets))

    def stream(self, columns: Sequence[str] | None, rng: np.random.RandomState | None) -> Iterator[Part]:
        """The unit that is shuffled is a row group."""
        if rng is None:
            return self._parts(((file, None) for file in self.files), columns, True)
        groups = [(place, group) for place, file in enumerate(self.files) for group in range(len(file.groups))]
        runs = itertools.groupby((groups[pick] for pick in rng.permutation(len(groups))), itemgetter(0))
        return self._parts(((self.files[place], [group for _, group in run]) for place, run in runs), columns, True)

    def rowwise(self, function: Callable[..., NDArray[Any]], columns: Sequence[str] | None) -> NDArray[Any]:
        first, out = 0, np.empty(0)
        for result in each(self, partial(_call, function), columns, False):
            if first == 0:
                out = np.empty((sum(sum(file.groups) for file in self.files), *result.shape[1:]), result.dtype)
            out[first : first + len(result)] = result
            first += len(result)
        return out


def _call(function: Callable[..., NDArray[Any]], part: Part) -> NDArray[Any]:
    return function(part.X, offset=part.offset)


def _check_columns(path: str, present: list[str], needed: list[str]) -> None:
    if missing := sorted(set(needed).difference(present)):
        raise ValueError(f"{path} lacks the column {listed(missing)}: it has {listed(present)}")
    if len(set(present)) < len(present) and (twice := [name for name in needed if present.count(name) > 1]):
        raise ValueError(f"{path} has several columns named {twice[0]!r}: rename or drop the duplicates")


def _no_rows(schemas: list[Any], constants: dict[str, Any]) -> Any:
    """A table like the first file. A float column is as coarse as in any file, since that sets its rounding."""
    import pyarrow as pa

    single, double = pa.float32(), pa.float64()
    coarse = {field.name for schema in schemas for field in schema if field.type == single}
    fields = [
        field.with_type(single) if field.name in coarse and field.type == double else field for field in schemas[0]
    ]
    return _with_constants(pa.Table.from_batches([], pa.schema(fields)), constants)


def _with_constants(table: Any, constants: dict[str, Any]) -> Any:
    import pyarrow as pa

    for name, value in constants.items():
        table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table
