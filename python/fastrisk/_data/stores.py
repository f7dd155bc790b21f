"""Where partitions lie, and how a job reaches each of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy.random import RandomState
from numpy.typing import NDArray

from fastrisk._data.arrays import check_indexes, check_rows
from fastrisk._data.refusals import ROW_ERRORS


class Part(NamedTuple):
    """Some consecutive rows, in memory."""

    X: Any
    y: Any = None
    weight: Any = None
    offset: Any = None
    place: int = 0
    """Its number among the partitions. It is the same in all rounds that read the same columns."""
    groups: tuple[Any, ...] = ()
    """The labels that `Store.grouped` asked for."""


class Store(ABC):
    """Where the partitions are. `columns` names those of a frame that a job needs, and None means all."""

    header: Any
    """X with no rows."""
    has_targets: bool
    has_offset: bool
    weighted: bool
    counts: bool
    name = "X"
    """What errors call the first entry of a `Part`."""

    def narrowed(self, columns: Sequence[str] | None) -> "Store":
        """A store for a call that needs no other columns of X than these, in any of its rounds."""
        return self

    def grouped(self, name: str, groups: Sequence[Any]) -> "Store":
        """A store whose parts carry these labels, each given by the name of its column. Errors call them `name`."""
        raise TypeError(f"{self!r} takes no {name}")

    @abstractmethod
    def map(self, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
        """The job's result on each partition, in order."""

    @abstractmethod
    def stream(self, columns: Sequence[str] | None, rng: RandomState | None) -> Iterator[Part]:
        """Brings each partition here, with its targets: in order, or shuffled by `rng`."""

    @abstractmethod
    def rowwise(self, function: Callable[..., NDArray[Any]], columns: Sequence[str] | None) -> Any:
        """Joins the results of `function(X, offset=offset)`, which has an entry for each row."""


def attempt(name: str, job: Callable[[Part], Any], part: Part) -> tuple[int, Any]:
    """A bad value comes back as a result, since only the caller knows at which row the partition begins."""
    check_indexes(**{name: part.X}, y=part.y, sample_weight=part.weight, offset=part.offset)
    for labels in part.groups:
        check_indexes(**{name: part.X}, groups=labels)
    rows = part.X.shape[0]
    try:
        if rows or any(other is not None and len(other) for other in (part.y, part.weight, part.offset)):
            check_rows(f"a partition of {name}", rows, y=part.y, sample_weight=part.weight, offset=part.offset)
        return rows, job(part) if rows else None
    except ROW_ERRORS as error:
        return rows, error


def each(store: Store, job: Callable[[Part], Any], columns: Sequence[str] | None, targets: bool) -> Iterator[Any]:
    """The job's result on each partition that has rows."""
    first = 0
    for rows, result in store.map(partial(attempt, store.name, job), columns, targets):
        if isinstance(result, ROW_ERRORS):
            raise result.moved(first)
        if rows:
            yield result
        first += rows
    if first == 0:
        raise ValueError(f"{store.name} is empty: it has no rows")
