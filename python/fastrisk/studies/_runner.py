"""Runs a study's units of work in order, with progress, checkpoints and executors."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator
from concurrent.futures import Executor, Future
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from fastrisk._errors import without_convergence_warnings
from fastrisk._population.distributions import RESERVED_REPLICATE, require_memory
from fastrisk._progress import PATIENCE, Bar
from fastrisk._runtime import get_threads
from fastrisk._values import Floats, whole
from fastrisk.studies._checkpoint import SAME, Checkpoint, Progress
from fastrisk.studies._store import PathLike

Chunks = Generator[Floats, None, None]
CHUNK_SECONDS = 0.5
"""The time of a chunk of units, after which progress is shown and may be saved."""
LONG_SECONDS = 10.0
"""A replicate that takes longer is worth a checkpoint of its own."""
CHUNK_VALUES = 2**22
"""The most numbers in the results of a chunk."""
CHUNK_GROWTH = 64
"""A chunk is at most this many times all before it, whose time predicts its own."""
TASKS = 8, 128
"""The fewest and the most tasks for an executor."""
SENT_VALUES = 2**25
"""Within those, the tasks are so few that together they carry at most this many values of data."""
MOST_WAITING = 256
"""Of the tasks that are submitted and not yet collected."""


class Job(ABC):
    """Unit u is step u mod `steps` of replicate u // `steps`. Its result depends on nothing else."""

    steps: int
    width: int
    """The numbers of a unit that are kept."""
    grain = 1
    """So many units share their work, and are best computed together."""
    summed = 0
    """The further numbers, of which only the sum over replicates is kept."""
    settings: dict[str, str]
    follows_old_rules = False
    """Whether it extends a checkpoint that was begun under defaults that have since changed."""
    fingerprint_tolerance = SAME
    payload_size = 0
    """How many values of data go with each task to an executor."""

    @abstractmethod
    def compute(self, units: range) -> Floats:
        """A row for each unit."""

    @abstractmethod
    def fingerprint(self) -> list[float]:
        """Numbers that tell apart what `settings` cannot: data, and the behaviour of the user's functions."""

    def code_fingerprint(self) -> list[float]:
        """Further numbers, for the user's code inside a method. A checkpoint may lack them."""
        return []

    def __call__(self, units: range) -> Floats:
        # A study counts the fits that fall short, where a single fit would warn.
        with without_convergence_warnings():
            return self.compute(units)

    def __getstate__(self) -> dict[str, Any]:
        """Without the engine's objects, which each process builds for itself."""
        kept = vars(self).items()
        return {name: value for name, value in kept if not isinstance(getattr(type(self), name, 0), cached_property)}


def run(
    job: Job, repeats: int, progress: bool | None, checkpoint: PathLike | None, executor: Executor | None
) -> tuple[Floats, Floats]:
    """The kept numbers, as repeats × steps × width, and the sums, as steps × summed."""
    if whole("repeats", repeats, 1) >= RESERVED_REPLICATE:
        raise ValueError(f"repeats must be below {RESERVED_REPLICATE:,}")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor, not {executor!r}")
    total = int(repeats) * job.steps
    require_memory("the results", 4 * (total * job.width + job.steps * job.summed), "ask for fewer repeats")
    rows, state = np.empty((total, job.width)), Progress(0, np.zeros((job.steps, job.summed)))
    file = None
    if checkpoint is not None:
        fingerprints = {"probes": np.array(job.fingerprint()), "code": np.array(job.code_fingerprint(), float)}
        file = Checkpoint(checkpoint, job.settings, fingerprints, rows, job.follows_old_rules)
    state = file.resume(state, job.fingerprint_tolerance) if file else state
    most, left = max(CHUNK_VALUES // (job.width + job.summed), 1), range(state.done, total)
    bar, began = Bar(bool(progress)), time.monotonic()
    chunks = _locally(job, left, most) if executor is None else _spread(job, left, most, executor)
    try:
        with closing(chunks):
            for chunk in chunks:
                rows[state.done : state.done + len(chunk)], totals = chunk[:, : job.width], state.totals.copy()
                for unit, row in enumerate(chunk if job.summed else (), state.done):
                    totals[unit % job.steps] += row[job.width :]
                state = Progress(state.done + len(chunk), totals)
                if progress or (progress is None and time.monotonic() - began > PATIENCE):
                    bar.show(state.done / total)
                if file and time.monotonic() > file.due:
                    file.save(state)
    finally:
        bar.close()
        if file and state.done > file.saved:
            file.save(state)
    return rows.reshape(-1, job.steps, job.width), state.totals


def _locally(job: Job, units: range, most: int) -> Chunks:
    done, size, began = 0, 1 if job.grain == 1 else min(get_threads() * job.grain, most), time.monotonic()
    while done < len(units):
        size = max(size - size % job.grain, job.grain)
        yield job(units[done : done + size])
        done += size
        seconds = max(time.monotonic() - began, 1e-6) / done
        # Until a whole replicate is done, the next step may cost far more than the last.
        size = min(int(CHUNK_SECONDS / seconds), done if done < job.steps else CHUNK_GROWTH * done)
        # Threads share out the replicates of one step, unless those are so long that each needs its checkpoint.
        if done >= job.steps and seconds * job.steps < LONG_SECONDS:
            size = max(size, get_threads() * job.steps)
        size = min(max(size, 1), most)


def _spread(job: Job, units: range, most: int, executor: Executor) -> Chunks:
    tasks = min(max(SENT_VALUES // (job.payload_size + 1), TASKS[0]), TASKS[1])
    size = max(min(-(-len(units) // tasks), most) // job.grain, 1) * job.grain
    chunks = (units[first : first + size] for first in range(0, len(units), size))
    waiting: deque[Future[Floats]] = deque()
    try:
        for chunk in chunks:
            waiting.append(executor.submit(job, chunk))
            if len(waiting) >= MOST_WAITING:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
