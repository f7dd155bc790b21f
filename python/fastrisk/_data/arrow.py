"""Reduces Arrow's many encodings to a few, and finds the pandas index that a table stores."""

import json
import re
from typing import Any

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
"""The names under which pandas and Dask store an index that has none."""

_SAME_AS_STORAGE = "arrow.bool8", "arrow.fixed_shape_tensor", "arrow.json"
"""Extension types whose stored values mean what they seem to. Others, such as pandas' periods, do not."""


def is_arrow_column(values: Any) -> bool:
    return hasattr(values.__class__, "dictionary_encode")


def is_arrow_table(values: Any) -> bool:
    return hasattr(values.__class__, "column_names") and hasattr(values.__class__, "schema")


def holds_lists(column: Any) -> bool:
    import pyarrow as pa

    kinds = pa.FixedSizeListType, pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType
    return type(column.type) in kinds  # not isinstance, since a map is a kind of list


def is_unnamed_index(name: str) -> bool:
    return _UNNAMED_INDEX.fullmatch(name) is not None


def _pandas_entry(schema: Any, key: str) -> list[Any]:
    try:
        stored = json.loads((schema.metadata or {}).get(b"pandas", b"{}"))
    except ValueError as error:
        raise ValueError(f"the stored pandas metadata is not JSON: {error}") from None
    entry = stored.get(key, []) if isinstance(stored, dict) else None
    if not isinstance(entry, list):
        raise ValueError(f"the stored pandas metadata has no list of {key}")
    return entry


def stored_index(schema: Any) -> set[str]:
    """The columns that hold a pandas index."""
    named = {name for name in _pandas_entry(schema, "index_columns") if isinstance(name, str)}
    return named | set(filter(is_unnamed_index, schema.names))


def stored_categoricals(schema: Any) -> set[str]:
    """The columns that were categorical in pandas. They include those that became folders."""
    columns = [column for column in _pandas_entry(schema, "columns") if isinstance(column, dict)]
    return {str(column.get("name")) for column in columns if column.get("pandas_type") == "categorical"}


def _plain_type(kind: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        # The chunks' dictionaries together may have more values than a small index type can count.
        return pa.dictionary(pa.int32(), _plain_type(kind.value_type), kind.ordered)
    views_and_bytes = pa.string_view(), pa.binary_view(), pa.binary(), pa.large_binary()
    if kind in views_and_bytes or kind.id == pa.binary(1).id:
        return pa.large_string()
    return kind


def plain(what: str, column: Any) -> Any:
    """A chunked array with string views and bytes as strings, and with runs decoded. Errors call it `what`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if getattr(column.type, "extension_name", None) in _SAME_AS_STORAGE:
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    kind = _plain_type(column.type)
    try:
        return column if kind == column.type else column.cast(kind)
    except pa.ArrowInvalid:
        raise not_text(what) from None


def not_text(what: str) -> ValueError:
    return ValueError(f"{what} holds bytes that are not UTF-8: decode them to text")


def as_categories(what: str, column: Any) -> Any:
    """A column as a dictionary with sorted values, unless it is a dictionary already."""
    import pyarrow as pa
    import pyarrow.compute as pc

    column = plain(what, column)
    if pa.types.is_dictionary(column.type):
        return column
    if pa.types.is_nested(column.type):
        raise TypeError(f"{what} holds {column.type}, which cannot be categories")
    if pa.types.is_float16(column.type):  # Arrow cannot sort them
        column = column.cast(pa.float32())
    levels = column.unique().drop_null().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(column, levels).combine_chunks(), levels)
