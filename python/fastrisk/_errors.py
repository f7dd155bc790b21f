"""Exceptions and warnings."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class DivergenceError(ArithmeticError):
    """The given step made the objective grow without bound.

    Attributes:
        history: As `Fit.history`, up to the iterate that diverged. Under a family it holds the base loss.

    Examples:
        >>> method = fr.Method(fr.Linear(), fr.ERM("squared"), fr.algorithms.GD(step=100))
        >>> try:
        ...     method.fit([-1, 0, 1], [-1, 1, 3])
        ... except fr.DivergenceError:
        ...     print("take a shorter step")
        take a shorter step
    """

    def __init__(self, message: str, history: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.history = history or {}


class ConvergenceWarning(UserWarning):
    """A fit ended short of a minimiser, or there is none.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=fr.ConvergenceWarning):
        ...     fit = fr.Method(fr.Linear(), fr.ERM("logistic")).fit([1, 2, 3, 4], [0, 0, 1, 1])
        >>> fit.status
        'no_minimizer'
    """


_CONVERGENCE_IS_SILENCED = ContextVar("convergence_is_silenced", default=False)


@contextmanager
def without_convergence_warnings() -> Iterator[None]:
    """Silences `ConvergenceWarning` in this thread alone. Warning filters would do so in the whole process."""
    token = _CONVERGENCE_IS_SILENCED.set(True)
    try:
        yield
    finally:
        _CONVERGENCE_IS_SILENCED.reset(token)


_HELD_WARNINGS: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("held_warnings", default=None)


def hold_warnings(held: list[tuple[str, type[Warning]]]) -> None:
    """Collects the warnings of this thread, which has no line of the user's to blame, for another thread to give."""
    _HELD_WARNINGS.set(held)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blames the user's line. Python shows a warning once for each line, so one of ours would hide later cases."""
    if category is ConvergenceWarning and _CONVERGENCE_IS_SILENCED.get():
        return
    if (held := _HELD_WARNINGS.get()) is not None:
        held.append((message, category))
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "fastrisk":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class BadValueError(ValueError):
    """The first entry of an argument that cannot be used."""

    def __init__(self, argument: str, row: int, column: int | str | None, value: object, rule: str) -> None:
        super().__init__(argument, row, column, value, rule)
        self.argument, self.row, self.column, self.value, self.rule = argument, row, column, value, rule

    def __str__(self) -> str:
        value = repr(self.value)
        value = {"nan": "NaN", "inf": "infinity", "-inf": "-infinity"}.get(value, value)
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{self.argument} has {value} at row {self.row}{column}: {self.rule}"

    def moved(self, rows: int) -> "BadValueError":
        """The same error, with so many more rows before it."""
        return BadValueError(self.argument, rows + self.row, self.column, self.value, self.rule)

    def renamed(self, argument: str) -> "BadValueError":
        """The same error, blaming another argument."""
        return BadValueError(argument, self.row, self.column, self.value, self.rule)


class BadColumnError(ValueError):
    """A column of X that cannot be used."""

    def __init__(self, column: int | str, rule: str) -> None:
        super().__init__(column, rule)
        self.column, self.rule = column, rule

    def __str__(self) -> str:
        return f"column {self.column!r} of X {self.rule}"
