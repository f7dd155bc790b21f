"""Reads `groups=`, which names the independent units by one column or by two."""

from typing import Any

from fastrisk._data.dataset import Dataset
from fastrisk._data.memory import ArrayData


def _is_column(values: Any) -> bool:
    return not isinstance(values, str | bytes) and hasattr(values, "__len__")


def label_columns(groups: Any, rows: Dataset) -> list[Any]:
    """The columns of labels that an argument holds, or their names."""
    columns = [groups]
    if isinstance(groups, list | tuple) and groups:
        present = getattr(rows.X, "column_names", getattr(rows.X, "columns", ())) if isinstance(rows, ArrayData) else ()
        has_name = any(isinstance(one, str) and (rows.is_partitioned or one in present) for one in groups[:2])
        if _is_column(groups[0]) or (has_name and len(groups) <= 2):
            columns = list(groups)
    elif hasattr(groups.__class__, "columns") and getattr(groups, "ndim", 2) == 2:
        columns = [groups[key] for key in getattr(groups, "column_names", groups.columns)]
    elif getattr(groups, "ndim", 1) == 2:
        columns = [groups[:, place] for place in range(groups.shape[1])]
    return columns


def columns_of(groups: Any, rows: Dataset) -> list[Any]:
    """One or two columns of labels, or their names."""
    columns = label_columns(groups, rows)
    if not 1 <= len(columns) <= 2:
        raise ValueError(f"groups has {len(columns):,} columns of labels: give one, or a list of two")
    return columns


def require_clusters(count: int, column: Any) -> None:
    if count < 2:
        name = column if isinstance(column, str) else getattr(column, "name", None)
        raise ValueError(
            f"groups{f' ({name!r})' if name else ''} has only one cluster, and a standard error needs at least two: "
            "cluster by a finer column, or leave out groups"
        )


def clustered(rows: Dataset, groups: Any) -> Dataset:
    """The rows in their clusters."""
    columns = columns_of(groups, rows)
    rows = rows.grouped("groups", *columns)
    for found, column in zip(rows.groupings, columns, strict=False):
        require_clusters(len(found.labels), column)
    return rows


def one_way(rows: Dataset, groups: Any) -> Dataset:
    """As `clustered`, for a call that takes a single column."""
    if len(columns_of(groups, rows)) > 1:
        raise ValueError("here groups must be one column: choose the one whose groups are independent")
    return clustered(rows, groups)
