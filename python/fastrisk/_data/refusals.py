"""Refuses all the bad columns of a frame at once, so that the user need not find them one run at a time."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from fastrisk._errors import BadValueError

MOST_EXPLAINED = 20
"""How many columns get a line of their own. The others are only named."""

T = TypeVar("T")


class BadColumnsError(ValueError, TypeError):
    """Several columns cannot be used. It has the type of each of their errors."""

    def __init__(self, errors: dict[str, Exception]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        lines = [f"{len(self.errors):,} columns of X cannot be used:"]
        lines += [f"- {error}" for error in list(self.errors.values())[:MOST_EXPLAINED]]
        if others := list(self.errors)[MOST_EXPLAINED:]:
            lines.append(f"- and {', '.join(map(repr, others))}")
        return "\n".join(lines)

    def moved(self, rows: int) -> "BadColumnsError":
        """The same errors, with so many more rows before them."""
        errors = dict(self.errors)
        for name, error in self.errors.items():
            if isinstance(error, BadValueError):
                errors[name] = error.moved(rows)
        return BadColumnsError(errors)


ROW_ERRORS = BadValueError, BadColumnsError
"""The errors that name rows, which a partition counts from its own start."""


def each_column(
    names: Iterable[str], job: Callable[[str], T], check: Callable[[str], None] | None = None
) -> dict[str, T]:
    """The job's result for each column, or one error for all that it refuses.

    `check` looks for further faults in the other columns, and runs only once a column is refused.
    """
    results: dict[str, T] = {}
    errors: dict[str, Exception] = {}
    for name in names:
        try:
            results[name] = job(name)
        except (TypeError, ValueError) as error:
            errors[name] = error
    if not errors:
        return results
    if check is not None:
        for name in results:
            try:
                check(name)
            except BadValueError as error:
                errors[name] = error
    raise BadColumnsError(errors) if len(errors) > 1 else errors.popitem()[1]
