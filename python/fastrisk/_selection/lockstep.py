"""Runs many jobs so that they share each read of partitioned data.

Each job is ordinary code, such as a fit. It runs until it needs the rows, and waits there until all the others do, so
that one round over the partitions serves them all. A job has a thread only to keep its place: one thread runs at a
time, in a fixed order, so no result depends on timing. With a width of 1 the jobs simply run in turn.

A job must hold no lock while it reads the rows. Before Python 3.12, every `cached_property` holds one.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice, pairwise
from typing import Any, Generic, TypeVar

from fastrisk._errors import hold_warnings, warn
from fastrisk._progress import PATIENCE, Bar, steps

T = TypeVar("T")
U = TypeVar("U")
Serve = Callable[[list[Any]], list[Any]]
"""Answers a list of requests in one round."""

_WIDTH = ContextVar("width", default=1)
"""How many jobs may be under way at once, counting those that they start."""
_TASK: ContextVar["_Task[Any] | None"] = ContextVar("task", default=None)


class _Cancelled(BaseException):
    """Unwinds a job after another has failed, or after Ctrl-C."""


class _Task(Generic[T]):
    """A job that can be paused."""

    result: T
    serve: Serve

    def __init__(self, job: Callable[[], T], width: int) -> None:
        self.requests: list[Any] = []
        self.answers: list[Any] = []
        self.warnings: list[tuple[str, type[Warning]]] = []
        self.error: BaseException | None = None
        self.is_done = self.is_cancelled = False
        self.may_run, self.has_paused = threading.Semaphore(0), threading.Semaphore(0)
        self.thread = threading.Thread(target=copy_context().run, args=(self._run, job, width), daemon=True)

    def _run(self, job: Callable[[], T], width: int) -> None:
        _TASK.set(self)
        _WIDTH.set(width)
        hold_warnings(self.warnings)
        try:
            self.result = job()
        except BaseException as error:
            self.error = error
        self.is_done = True
        self.has_paused.release()

    def pause(self, serve: Serve, requests: list[Any]) -> list[Any]:
        """Called by the job. Returns the answers once a round has given them."""
        if not self.is_cancelled:
            self.serve, self.requests = serve, requests
            self.has_paused.release()
            self.may_run.acquire()
        if self.is_cancelled:
            raise _Cancelled
        return self.answers

    def advance(self) -> None:
        """Lets the job run until it pauses or ends."""
        if self.thread.ident is None:
            self.thread.start()
        else:
            self.may_run.release()
        self.has_paused.acquire()
        while self.warnings:
            warn(*self.warnings.pop(0))
        if self.error is not None:
            raise self.error

    def end(self) -> None:
        self.is_cancelled = True
        self.may_run.release()
        if self.thread.ident is not None:
            self.thread.join()


@contextmanager
def with_width(width: int) -> Iterator[None]:
    """Lets this many jobs of one public call be under way at once."""
    tokens = _WIDTH.set(width), _TASK.set(None)
    try:
        yield
    finally:
        _WIDTH.reset(tokens[0])
        _TASK.reset(tokens[1])


def ask(serve: Serve, requests: list[Any]) -> list[Any]:
    """The answers, from a round that also serves the other jobs. All jobs of a call must name the same `serve`."""
    task = _TASK.get()
    return serve(requests) if task is None else task.pause(serve, requests)


def together(jobs: Sequence[Callable[[], T]], progress: bool | None = False) -> list[T]:
    """The results of the jobs, which may call this in turn. The first error cancels the others."""
    at_once = min(_WIDTH.get(), len(jobs))
    if at_once <= 1:
        return [job() for job in steps(jobs, progress)] if jobs else []
    tasks = [_Task(job, _WIDTH.get() // at_once) for job in jobs]
    bar, began = Bar(bool(progress)), time.monotonic()
    waiting, due = deque(tasks), deque[_Task[T]]()
    try:
        while paused := _advance_all(due, waiting, at_once):
            if progress or (progress is None and time.monotonic() - began > PATIENCE):
                bar.show(sum(task.is_done for task in tasks) / len(tasks) or math.nan)
            answers = iter(ask(paused[0].serve, [request for task in paused for request in task.requests]))
            for task in paused:
                task.answers = list(islice(answers, len(task.requests)))
            due.extend(paused)
    finally:
        for task in tasks:
            task.end()
        bar.close()
    return [task.result for task in tasks]


def _advance_all(due: deque[_Task[T]], waiting: deque[_Task[T]], at_once: int) -> list[_Task[T]]:
    """Advances the tasks that are due, and starts waiting ones while there is room. Returns those that have paused."""
    paused: list[_Task[T]] = []
    while due or (waiting and len(paused) < at_once):
        task = (due or waiting).popleft()
        task.advance()
        if not task.is_done:
            paused.append(task)
    return paused


def in_chains(job: Callable[[list[U]], list[T]], items: list[U], progress: bool | None = False) -> list[T]:
    """The job's results for all items, from as many runs of consecutive items as can be under way at once."""
    count = min(_WIDTH.get(), len(items))
    cuts = [len(items) * chain // count for chain in range(count + 1)] if items else []
    jobs = [partial(job, items[start:end]) for start, end in pairwise(cuts)]
    return [result for results in together(jobs, progress if count > 1 else False) for result in results]
