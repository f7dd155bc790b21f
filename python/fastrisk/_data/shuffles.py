"""Keeps the rows of Dask collections together, although each run of a shuffle may put them in another order."""

import re
from importlib import import_module
from typing import Any

_UNORDERED = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")
"""Dask's tasks that leave rows in the order in which they happen to arrive."""


def is_array(collection: Any) -> bool:
    # A frame's columns are attributes too, and one may be named "chunks".
    return hasattr(type(collection), "chunks")


def _is_work(graph: Any, key: Any) -> bool:
    """Whether a key stands for a task, as opposed to data that is held already."""
    node = graph[key]
    if isinstance(node, import_module("dask.task_spec").Alias):
        return node.target != key and node.target in graph and _is_work(graph, node.target)
    return bool(import_module("dask.core").istask(node))


def shuffles(collection: Any) -> frozenset[str]:
    """The names of the shuffles that computing it would run. A persisted result is data, and runs none."""
    graph = collection.__dask_graph__()
    names = {key: str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return frozenset(name for key, name in names.items() if _UNORDERED.match(name) and _is_work(graph, key))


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
