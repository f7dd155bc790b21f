"""Keeps the rows of Dask collections together, although each run of a shuffle may put them in another order."""

import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

_UNORDERED = re.compile("diskshuffle|p2pshuffle|hashjoinp2p|taskshuffle|broadcastjoin")
"""Dask's tasks whose order of rows may differ between runs.

The first three leave rows as they happen to arrive. The others follow the cuts between partitions, and Dask chooses
those anew for each selection of columns.
"""


def is_array(collection: Any) -> bool:
    # A frame's columns are attributes too, and one may be named "chunks".
    return hasattr(type(collection), "chunks")


def _tasks(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Each key with its task, also within fused tasks. Data that is held already is no task."""
    Task = import_module("dask.task_spec").Task
    istask = import_module("dask.core").istask
    for key, node in graph.items():
        if isinstance(node, Task):
            yield key, node
            if node.has_subgraph():
                yield from _tasks(node.args[0])
        elif isinstance(node, tuple) and istask(node):
            yield key, node


def _reorders(key: tuple[Any, ...], task: Any) -> bool:
    """Whether the order of a task's rows may differ between runs. A key is a name and the number of a partition."""
    if getattr(getattr(task, "func", None), "__name__", None) == "merge_chunk":
        # A join follows the order of its left side. If all partitions share that side, the cuts decide the order.
        left = task.args[0].key
        return bool(left[1:] != key[1:])
    return _UNORDERED.match(str(key[0])) is not None


def shuffles(collection: Any) -> frozenset[str]:
    """The names of the shuffles that computing it would run. A persisted result is data, and runs none."""
    tasks = _tasks(collection.__dask_graph__())
    return frozenset(str(key[0]) for key, task in tasks if isinstance(key, tuple) and _reorders(key, task))


def separate_runs(subject: str) -> ValueError:
    return ValueError(
        f"Dask shuffles {subject} separately, so their rows would not match: pass columns of one frame, "
        "without .values, .compute() or .persist() on each, or persist that frame first"
    )


def may_be_sorted(collection: Any) -> bool:
    """Whether its index may fix the order of its rows, as after `set_index`. Only the rows show if it has ties."""
    return not is_array(collection) and bool(collection.known_divisions)


def require_sorted(subject: str, rows: Any) -> Any:
    """The rows of a shuffled frame, if their index leaves only one order."""
    if not (rows.index.is_monotonic_increasing and rows.index.is_unique):
        raise separate_runs(subject)
    return rows


def in_memory(collection: Any) -> Any:
    """Computes a collection whose rows must match those of arguments that are computed apart from it."""
    subject = "an argument and the rest of the data"
    if not shuffles(collection):
        return collection.compute()
    if not may_be_sorted(collection):
        raise separate_runs(subject)
    return require_sorted(subject, collection.compute())
