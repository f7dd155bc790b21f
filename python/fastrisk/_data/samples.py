"""Data sets whose rows are generated whenever they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from fastrisk._data.dataset import Classes, ClassFinder, Dataset, Layouts, ScoreFunction
from fastrisk._data.memory import ArrayData, memory_data
from fastrisk._data.schema import Schema
from fastrisk._fastrisk import Data, Sampler


class LazySample(ABC):
    """What `as_dataset` needs of the public `Sample`."""

    n: int
    seed: int
    replicate: int

    @abstractmethod
    def arrays(self) -> tuple[Any, NDArray[Any]]:
        """X and y, in memory."""

    @abstractmethod
    def _dataset(self) -> "SampleData": ...


class Generator(Protocol):
    """A distribution of X and y."""

    def _sampler(self) -> Sampler: ...

    def _classes(self, binary: bool) -> NDArray[Any]: ...

    def _scored_by(self, function: ScoreFunction) -> tuple[Sampler, int]: ...


@dataclass(frozen=True, eq=False)
class SampleData(Dataset):
    sample: LazySample
    zero_offset: bool
    """Whether the caller wrote `offset=0`."""

    @property
    def states_offset(self) -> bool:
        return self.zero_offset

    def in_memory(self) -> ArrayData:
        return memory_data(*self.sample.arrays(), offset=0 if self.zero_offset else None)

    def _drawn(self, sampler: Sampler) -> Data:
        return sampler.sample(self.sample.n, self.sample.seed, self.sample.replicate)


@dataclass(frozen=True, eq=False)
class GeneratedData(SampleData):
    """Rows from a design and a truth. Their labels are codes already."""

    generator: Generator

    def bind(self, outputs: int = 1, layouts: Layouts = None) -> Data:
        return self._drawn(self.generator._sampler())

    def scored_by(self, function: ScoreFunction) -> tuple[Data, int]:
        sampler, outputs = self.generator._scored_by(function)
        return self._drawn(sampler), outputs

    def classified(self, find: ClassFinder, binary: bool, levels: bool = False) -> tuple[Self, Classes]:
        return self, find(self.generator._classes(binary), None)[1]

    def encoded(self, classes: NDArray[Any], binary: bool) -> Self:
        return self

    def inputs_only(self) -> Self:
        return replace(self, zero_offset=True)


@dataclass(frozen=True, eq=False)
class ResampledData(SampleData):
    """Rows drawn with replacement from a population in memory. Each step is taken on the population."""

    population: Dataset

    has_all_levels = False

    @property
    def has_names(self) -> bool:
        return self.population.has_names

    def bind(self, outputs: int = 1, layouts: Layouts = None) -> Data:
        return self._picked(self.population.bind(outputs, ("csr",)))

    def scored_by(self, function: ScoreFunction) -> tuple[Data, int]:
        scored, outputs = self.population.scored_by(function)
        return self._picked(scored), outputs

    def classified(self, find: ClassFinder, binary: bool, levels: bool = False) -> tuple[Self, Classes]:
        population, classes = self.population.classified(find, binary)
        return replace(self, population=population), classes

    def encoded(self, classes: NDArray[Any], binary: bool) -> Self:
        return replace(self, population=self.population.encoded(classes, binary))

    def inputs_only(self) -> Self:
        return replace(self, population=self.population.inputs_only(), zero_offset=True)

    def described(self) -> tuple[Self, Schema | None]:
        population, schema = self.population.described()
        return replace(self, population=population), schema

    def matched(self, schema: Schema | None) -> Self:
        return replace(self, population=self.population.matched(schema))

    def transformed(self, step: Callable[[ArrayData], ArrayData]) -> Self:
        return replace(self, population=self.population.transformed(step))

    def _picked(self, population: Data) -> Data:
        return self._drawn(Sampler.picks(population, True))
