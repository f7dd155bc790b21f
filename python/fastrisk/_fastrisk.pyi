from collections.abc import Callable, Iterable, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fastrisk._problem import Constraints
from fastrisk._study_engine import *
from fastrisk.algorithms import Recipe

_Floats = NDArray[np.float64]

VERSION: str

@final
class Kernel:
    def __new__(cls, name: str, *parameters: float) -> Kernel: ...
    @staticmethod
    def foreign(terms: Callable[[_Floats, _Floats, list[bool]], list[_Floats]], link: str | None) -> Kernel: ...
    @property
    def shape(self) -> str: ...
    def of(self, transform: str) -> Kernel: ...
    def likelihood(self, factor: float, constant: float, family: str) -> Kernel: ...

@final
class Design:
    @staticmethod
    def compressed(
        indptr: NDArray[Any], indices: NDArray[Any], data: NDArray[Any], shape: Sequence[int], by_rows: bool
    ) -> Design: ...
    @staticmethod
    def frame(rows: int, columns: list[tuple[str, NDArray[Any], list[int | None] | None, int]]) -> Design: ...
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
        total_weight: float | None = None,
    ) -> Data: ...
    @staticmethod
    def partitioned(
        ask: Callable[[Any, bytes, int], Iterable[bytes]], like: Data, rows: int, n: int, weight: float, counts: bool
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
    @property
    def weight(self) -> float: ...
    @property
    def is_sparse(self) -> bool: ...

def risk(
    kernel: Kernel, data: Data, params: _Floats | None = None, shift: _Floats | None = None
) -> tuple[float, float]: ...
def gradient(kernel: Kernel, data: Data, params: _Floats, shift: _Floats | None) -> tuple[float, _Floats]: ...
def scores(data: Data, params: _Floats, shift: _Floats | None, out: _Floats) -> None: ...
def answer(kernel: Kernel, data: Data, message: bytes) -> bytes: ...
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

_Scored = tuple[Kernel, Data, _Floats, _Floats | None]

@final
class Pool:
    def add(self, scored: _Scored) -> tuple[float, float]: ...
    def add_difference(self, first: _Scored, second: _Scored) -> tuple[float, float]: ...
    def add_left_out(
        self,
        scored: _Scored,
        validation: Kernel,
        columns: list[int],
        basis: _Floats,
        penalty: list[list[float]],
        total_weight: float,
        ratio: float,
        limits: list[float],
    ) -> list[int]: ...
    def result(self) -> tuple[float, float]: ...

def subset(data: Data, rows: NDArray[np.uintp], n: int) -> Data: ...
def dense_columns(data: Data) -> int: ...
def lam_range(kernel: Kernel, data: Data, outputs: int, constraints: Constraints) -> tuple[float, float]: ...
def path(
    kernel: Kernel,
    data: Data,
    outputs: int,
    constraints: Constraints,
    recipe: Recipe,
    lams: list[float],
    progress: bool | None,
) -> list[dict[str, Any]]: ...
def hessian(scored: _Scored, columns: list[int], basis: _Floats | None) -> tuple[float, float, _Floats, _Floats]: ...
def scatter(scored: _Scored, columns: list[int], basis: _Floats) -> _Floats: ...
def set_threads(count: int) -> None: ...
def threads() -> int: ...
def instruction_set() -> str: ...
