"""Checkpoints that were begun under defaults that have since changed.

Such a study is finished under the rules that it began with, so its replicates stay alike, and it says so.
"""

from dataclasses import replace
from typing import NamedTuple, Self

from fastrisk._method import Method
from fastrisk._models import Conditional
from fastrisk.families import StudentT
from fastrisk.studies._checkpoint import old_settings
from fastrisk.studies._settings import checkpoint_spelling, describe
from fastrisk.studies._store import PathLike


class OldRules(NamedTuple):
    shares_shuffles: bool = False
    """Whether all replicates shuffle their rows with the algorithm's own seed."""
    has_unit_scale: bool = False
    """Whether `StudentT(df)` has a scale of 1, in place of an estimate."""

    @classmethod
    def of(cls, checkpoint: PathLike | None, methods: list[Method]) -> Self:
        """Those that the checkpoint follows and that bear on these methods."""
        settings = old_settings(checkpoint)
        if settings is None or not all(isinstance(method, Method) for method in methods):
            return cls()
        shuffles = any(method._recipe.shuffle_seed is not None for method in methods)
        stored = settings.get("method", settings.get("methods", ""))
        fixed = [unit for method in methods if (unit := _with_unit_scale(method)) is not method]
        return cls(shuffles, bool(fixed) and all(checkpoint_spelling(describe(unit)) in stored for unit in fixed))

    def applied(self, method: Method) -> Method:
        return _with_unit_scale(method) if self.has_unit_scale else method

    def note(self) -> str | None:
        texts = "all replicates share one shuffle", "StudentT(df) has a scale of 1, which is not estimated"
        if not any(self):
            return None
        rules = " and ".join(text for text, holds in zip(texts, self, strict=True) if holds)
        return (
            f"The checkpoint is from an earlier version, in which {rules}. "
            "New replicates follow the same rule: start a new file for the present one."
        )


def _with_unit_scale(method: Method) -> Method:
    model = method.model
    if isinstance(model, Conditional) and isinstance(model.family, StudentT) and model.family.scale is None:
        return Method(Conditional(model.model, replace(model.family, scale=1.0)), method.strategy, method.algorithm)
    return method
