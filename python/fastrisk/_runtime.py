"""Threads and the instruction set."""

from __future__ import annotations

import os
import platform
from typing import Any

import threadpoolctl

from fastrisk import _fastrisk
from fastrisk._values import whole

MOST_THREADS = 1024


def set_threads(n: int | None) -> None:
    """Limits the threads of later calls. Results do not depend on it.

    Args:
        n: The most threads, or None for every available core.

    Examples:
        >>> before = fr.get_threads()
        >>> fr.set_threads(1)
        >>> fr.get_threads()
        1
        >>> fr.set_threads(before)
    """
    _fastrisk.set_threads(0 if n is None else min(whole("the number of threads", n, 1), MOST_THREADS))


def get_threads() -> int:
    """How many threads a call may use.

    Returns:
        The limit from `set_threads` or the environment, or else the number of available cores.

    Examples:
        >>> fr.get_threads() >= 1
        True
    """
    return _fastrisk.threads()


def show_config() -> None:
    """Prints the version, the instruction set and the number of threads.

    Examples:
        >>> fr.show_config()
        fastrisk ... on Python ...
        instruction set: ...
        threads: ...
    """
    print(
        f"fastrisk {_fastrisk.VERSION} on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    print(f"instruction set: {_fastrisk.instruction_set()}\nthreads: {get_threads()}")


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "fastrisk"
    filename_prefixes = ("_fastrisk",)

    def get_num_threads(self) -> int:
        return get_threads()

    def set_num_threads(self, num_threads: int) -> None:
        set_threads(max(num_threads, 1))

    def get_version(self) -> Any:
        return _fastrisk.VERSION


def _read_environment() -> None:
    _fastrisk.instruction_set()  # refuses a misspelt FASTRISK_SIMD
    if own := os.environ.get("FASTRISK_NUM_THREADS", "").strip():
        if not own.isdecimal() or int(own) == 0:
            raise ValueError(f"FASTRISK_NUM_THREADS must be a positive whole number, not {own!r}")
        set_threads(int(own))
    # Schedulers and joblib use this one to share out the cores.
    elif (shared := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(shared) > 0:
        set_threads(min(int(shared), get_threads()))


threadpoolctl.register(_Controller)
_read_environment()
