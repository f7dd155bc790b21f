"""The progress bar of long calls. The engine makes one only when a call has run for a while."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
PATIENCE = 2.0


def _is_watched() -> bool:
    """Whether this is a notebook or a terminal. A stand-in for stderr may have only `write` and `flush`."""
    return "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Bar:
    def __init__(self, forced: bool) -> None:
        is_open = sys.stderr is not None and not getattr(sys.stderr, "closed", False)
        self._shown = is_open and (forced or _is_watched())
        self._bar: Any = None

    def show(self, fraction: float) -> None:
        """`fraction` is NaN for a job whose length is unknown."""
        if not self._shown:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc="fastrisk",
                total=1.0,
                initial=0 if math.isnan(fraction) else fraction,
                leave=False,
                miniters=0,
                bar_format=_UNKNOWN if math.isnan(fraction) else _KNOWN,
            )
        self._bar.bar_format = _UNKNOWN if math.isnan(fraction) else _KNOWN
        self._bar.update(0 if math.isnan(fraction) else min(fraction, 1.0) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def steps(items: Iterable[T], progress: bool | None, count: int | None = None) -> Iterator[T]:
    """Yields the items of a loop in Python, under a bar if it is asked for or the loop takes long."""
    bar, began, count = Bar(bool(progress)), time.monotonic(), count or len(items)  # type: ignore[arg-type]
    try:
        for done, item in enumerate(items):
            if progress or (progress is None and time.monotonic() - began > PATIENCE):
                bar.show(done / count)
            yield item
    finally:
        bar.close()


_KNOWN = "{l_bar}{bar}| {elapsed}<{remaining}"
_UNKNOWN = "{desc}: working, {elapsed}"
