"""Keeps a study's finished work in a file, and resumes from it."""

import os
import time
from typing import NamedTuple

import numpy as np

from fastrisk._values import Floats
from fastrisk.studies import _store
from fastrisk.studies._settings import checkpoint_spelling

PAUSE_SECONDS = 0.5
"""The least time between two writes."""
WRITING_SHARE = 0.1
"""Writing takes at most this share of the time."""
RULES = 2
"""In the header. A file without it was begun when replicates shared a shuffle and `StudentT(df)` had a scale of 1."""
SAME = 1e-12
"""Fingerprints match within this relative difference, which allows for another processor's rounding."""
SAME_FIT = 1e-6
"""The same for a fingerprint of a fit, if the solver of an earlier version made the stored one."""


def old_settings(path: _store.PathLike | None) -> dict[str, str] | None:
    """The settings of a checkpoint from before the present `RULES`, if that is what the path holds."""
    if path is None or not os.path.exists(path):
        return None
    header = _store.read(path, "checkpoint")[0]
    return None if "rules" in header else header["settings"]


def stored_sums(path: _store.PathLike | None) -> int | None:
    """How many sums the checkpoint keeps for each step, if there is one."""
    if path is None or not os.path.exists(path):
        return None
    totals = _store.read(path, "checkpoint")[1].get("totals")
    return None if totals is None or totals.ndim != 2 else totals.shape[1]


class Progress(NamedTuple):
    done: int
    totals: Floats


class Checkpoint:
    def __init__(
        self,
        path: _store.PathLike,
        settings: dict[str, str],
        fingerprints: dict[str, Floats],
        rows: Floats,
        is_old: bool,
    ) -> None:
        """`is_old` keeps the file marked as following the old rules."""
        self.rules = {} if is_old else {"rules": RULES}
        self.path, self.rows = os.fspath(path), rows
        self.settings = {name: checkpoint_spelling(text) for name, text in settings.items()}
        self.fingerprints, self.saved, self.due = fingerprints, 0, 0.0

    def resume(self, empty: Progress, tolerance: float) -> Progress:
        if not os.path.exists(self.path):
            self.save(empty)  # finds out now whether it can be written
            return empty
        header, arrays = _store.read(self.path, "checkpoint")
        with _store.blaming(self.path, "checkpoint"):
            settings, rows, totals = header["settings"], arrays["rows"], arrays["totals"]
            stored = {"probes": arrays["probes"], "code": arrays.get("code", self.fingerprints["code"])}
            _store.expect("arrays", all(map(_store.is_real, arrays.values())))
            _store.expect("header", type(rules := header.get("rules", RULES)) is int and rules == RULES)
        refusal = f"the checkpoint {self.path!r} is from other settings, and is left as it is"
        for name in self.settings | settings:
            if settings.get(name) != (value := self.settings.get(name)):
                raise ValueError(f"{refusal}: its {name} is {settings.get(name)}, not {value}")
        for name, own in self.fingerprints.items():
            if stored[name].shape != own.shape or not np.allclose(stored[name], own, tolerance, 0, equal_nan=True):
                raise ValueError(f"{refusal}: the data, the coefficients or one of the functions differs")
        with _store.blaming(self.path, "checkpoint"):
            _store.expect("rows", rows.shape[1:] == self.rows.shape[1:] and totals.shape == empty.totals.shape)
        if len(rows) > len(self.rows):
            raise ValueError(f"{refusal}: it has {-(-len(rows) // len(totals))} repeats already")
        self.rows[: len(rows)], self.saved = rows, len(rows)
        return Progress(len(rows), totals)

    def save(self, state: Progress) -> None:
        began = time.monotonic()
        arrays = {"rows": self.rows[: state.done], "totals": state.totals}
        arrays |= {name: numbers for name, numbers in self.fingerprints.items() if len(numbers)}
        _store.write(self.path, "checkpoint", {"settings": self.settings, **self.rules}, arrays)
        self.saved, self.due = state.done, began + max((time.monotonic() - began) / WRITING_SHARE, PAUSE_SECONDS)
