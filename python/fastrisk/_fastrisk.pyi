from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fastrisk._problem import Constraints
from fastrisk.algorithms import Recipe

_Floats = NDArray[np.float64]

VERSION: str

@final
class Kernel:
    def __new__(cls, name: str, *parameters: float) -> Kernel: ...
    def of(self, transform: str) -> Kernel: ...
    def likelihood(self, factor: float, constant: float, family: str) -> Kernel: ...

@final
class Design:
    @staticmethod
    def compressed(
        indptr: NDArray[Any], indices: NDArray[Any], data: NDArray[Any], shape: Sequence[int], by_rows: bool
    ) -> Design: ...
    @property
    def canonical(self) -> bool: ...
    @property
    def shape(self) -> tuple[int, int]: ...

@final
class FeatureMap:
    @staticmethod
    def polynomial(
        centre: _Floats, scale: _Floats, legendre: bool, terms: list[list[tuple[int, int]]], mixing: _Floats | None
    ) -> FeatureMap: ...
    @staticmethod
    def fourier(frequencies: _Floats, phases: _Floats) -> FeatureMap: ...

@final
class Data:
    def __new__(
        cls,
        rows: int,
        x: NDArray[Any] | Design | None,
        y: NDArray[Any] | None,
        offset: NDArray[Any] | None = None,
        weight: NDArray[Any] | None = None,
        counts: bool = False,
    ) -> Data: ...
    def mapped(self, map: FeatureMap) -> Data: ...
    @property
    def counts(self) -> bool: ...
    @property
    def n(self) -> int: ...
    @property
    def rows(self) -> int: ...
    @property
    def columns(self) -> int: ...

def risk(
    kernel: Kernel, data: Data, params: _Floats | None = None, shift: _Floats | None = None
) -> tuple[float, float]: ...
def gradient(kernel: Kernel, data: Data, params: _Floats, shift: _Floats | None) -> tuple[float, _Floats]: ...
def scores(data: Data, params: _Floats, shift: _Floats | None, out: _Floats) -> None: ...
def moments(data: Data) -> _Floats: ...
def fit(
    kernel: Kernel,
    data: Data,
    outputs: int,
    constraints: Constraints,
    recipe: Recipe,
    start: _Floats | None,
    callback: Callable[[int, float, float, float, _Floats], bool] | None,
    progress: bool | None,
) -> dict[str, Any]: ...
def set_threads(count: int) -> None: ...
def threads() -> int: ...
def instruction_set() -> str: ...
