"""Keeps a study's finished work in a file, and resumes from it."""

import os
import time
from typing import NamedTuple

import numpy as np

from fastrisk._values import Floats
from fastrisk.studies import _store
from fastrisk.studies._settings import checkpoint_spelling

PAUSE_SECONDS = 0.5


class Progress(NamedTuple):
    done: int
    totals: Floats


class Checkpoint:
    def __init__(self, path: _store.PathLike, settings: dict[str, str], probes: list[float], rows: Floats) -> None:
        self.path, self.rows = os.fspath(path), rows
        self.settings = {name: checkpoint_spelling(text) for name, text in settings.items()}
        self.probes, self.saved, self.due = np.array(probes), 0, 0.0

    def resume(self, empty: Progress) -> Progress:
        if not os.path.exists(self.path):
            self.save(empty)  # finds out now whether it can be written
            return empty
        header, arrays = _store.read(self.path, "checkpoint")
        with _store.blaming(self.path, "checkpoint"):
            settings, rows, totals, probes = header["settings"], arrays["rows"], arrays["totals"], arrays["probes"]
            _store.expect("arrays", all(map(_store.is_real, arrays.values())))
        refusal = f"the checkpoint {self.path!r} is from other settings, and is left as it is"
        for name, value in self.settings.items():
            if name not in settings:
                raise ValueError(f"{refusal}: it is older than the rule '{name}: {value}', so start a new file")
            if settings[name] != value:
                raise ValueError(f"{refusal}: its {name} is {settings[name]}, not {value}")
        if probes.shape != self.probes.shape or not np.allclose(probes, self.probes, 1e-12, 0, equal_nan=True):
            raise ValueError(f"{refusal}: the data, the coefficients or one of the functions differs")
        with _store.blaming(self.path, "checkpoint"):
            _store.expect("rows", rows.shape[1:] == self.rows.shape[1:] and totals.shape == empty.totals.shape)
        if len(rows) > len(self.rows):
            raise ValueError(f"{refusal}: it has {-(-len(rows) // len(totals))} repeats already")
        self.rows[: len(rows)], self.saved = rows, len(rows)
        return Progress(len(rows), totals)

    def save(self, state: Progress) -> None:
        began = time.monotonic()
        arrays = {"rows": self.rows[: state.done], "totals": state.totals, "probes": self.probes}
        _store.write(self.path, "checkpoint", {"settings": self.settings}, arrays)
        # Writing takes at most a tenth of the time.
        self.saved, self.due = state.done, began + max(10 * (time.monotonic() - began), PAUSE_SECONDS)
