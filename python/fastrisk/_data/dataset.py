"""The one interface to the rows of a call, wherever they are. `adapters.as_dataset` makes one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike, NDArray

from fastrisk._data.groups import Groups
from fastrisk._data.schema import Schema
from fastrisk._fastrisk import Data
from fastrisk._names import listed

T = TypeVar("T")

Classes = NDArray[Any] | None
"""Sorted labels, or None if y holds no labels."""
ClassFinder = Callable[[Any, Any], tuple[Any, Classes]]
"""From labels and their weights to their codes and their classes."""
ScoreFunction = Callable[[Any], ArrayLike]
Layouts = tuple[str, ...] | None
"""The formats that a sparse X may have: "csr" or "csc". With None, it is read as it is."""


class Dataset(ABC):
    """Rows with their targets, weights and offsets. It is never changed: each step returns a new data set.

    A call encodes the labels, matches the columns to a schema, and then binds the result for the engine.
    The defaults are for rows with no column names, weights or offsets that this process can read.
    """

    __slots__ = ()

    is_partitioned = False
    """Whether the rows are read a partition at a time, perhaps by other processes."""
    has_all_levels = True
    """Whether every level that `described` finds has rows here."""

    @property
    def groupings(self) -> tuple[Groups, ...]:
        """What `grouped` found: one way to group the rows, or two and then their crossing."""
        return ()

    @property
    def has_inputs(self) -> bool:
        """Whether there is an X."""
        return True

    @property
    def has_names(self) -> bool:
        """Whether the columns of X are found by name."""
        return False

    @property
    def column_names(self) -> list[str]:
        """Those of X, if it `has_names`."""
        return []

    @property
    def is_weighted(self) -> bool:
        return False

    @property
    def has_offset(self) -> bool:
        """Whether anything is added to the scores."""
        return False

    @property
    @abstractmethod
    def states_offset(self) -> bool:
        """Whether the caller gave an offset, even if only `offset=0`."""

    @abstractmethod
    def bind(self, outputs: int = 1, layouts: Layouts = None) -> Data:
        """The rows as the engine reads them, for so many scores a row. y must be numbers by now."""

    @abstractmethod
    def scored_by(self, function: ScoreFunction) -> tuple[Data, int]:
        """The rows with no columns and with the function's scores as offsets, and how many scores a row has."""

    @abstractmethod
    def classified(self, find: ClassFinder, binary: bool, levels: bool = False) -> tuple["Dataset", Classes]:
        """The rows with their labels encoded, and the classes. `levels` says that `described` will follow."""

    @abstractmethod
    def encoded(self, classes: NDArray[Any], binary: bool) -> "Dataset":
        """The rows with their labels encoded by classes that are already known."""

    @abstractmethod
    def inputs_only(self) -> "Dataset":
        """X and the weights, with no targets and an offset of 0."""

    @abstractmethod
    def in_memory(self) -> Any:
        """The rows as an `ArrayData`. A sample is generated, and partitions are refused."""

    def described(self) -> tuple["Dataset", Schema | None]:
        """The rows, and the schema of all their columns and levels if they have names."""
        return self, None

    def matched(self, schema: Schema | None) -> "Dataset":
        """The rows with their columns matched to a schema. Columns with no names are taken in order."""
        if schema is not None and not schema.is_numeric:
            names = listed(column.name for column in schema.columns)
            raise TypeError(f"the fit has categorical columns, so X must be a data frame with the columns {names}")
        return self

    def grouped(self, name: str, *groups: Any) -> "Dataset":
        """The rows in groups, by one set of labels or by two. Errors call them `name`.

        Each is a label for each row, or the name of a column. This must be the first step, while X has its index.
        """
        grouped: Dataset = self.in_memory().grouped(name, *groups)
        return grouped

    def narrowed(self, columns: Sequence[str]) -> Self:
        """The same rows, for a call that reads and describes no other columns of X."""
        return self

    def counted(self) -> Self:
        """The same rows, with whatever `bind` would have to count first. That spares each later step a pass."""
        return self

    def inputs_of(self, bound: Data) -> Data:
        """Given these rows as bound, their cheapest form for a pass that reads only X and the weights."""
        return bound

    def transformed(self, step: Callable[[Any], Any]) -> "Dataset":
        """The rows after a step from one `ArrayData` to another, which must treat each row on its own."""
        stepped: Dataset = step(self.in_memory())
        return stepped

    def map(self, job: Callable[[Any], T], columns: Sequence[str] | None = None) -> Iterator[T]:
        """The job's result on each partition, as a data set. Rows that are not partitioned are one part.

        `columns` names those of X that the job needs, and None means all.
        """
        yield job(self)
