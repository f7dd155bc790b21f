"""Settles the levels of a column over all its partitions, and refuses text that is no category."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

from fastrisk._data.columns import DATE_REMEDY
from fastrisk._data.frames import FrameReader, contents

MOST_LEVELS = 1_000_000
ID_SHARE, ID_LEAST_ROWS = 0.9, 20
"""Text with more levels than this share of its rows is taken for an id, given enough rows to tell."""
PARSED_SHARE = 0.8
"""If this share of a column's texts read as dates or as numbers, it is taken to hold those."""

_BLANKS = frozenset(["", "-", "--", ".", "?", "na", "n/a", "#n/a", "nan", "none", "null", "missing", "unknown"])
_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s?[%$€£¥)]?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d|\d{4})"
    rf"|(\d\d?[-/ ]?{_MONTH},?[-/ ]?|{_MONTH} \d\d?,? )(\d\d|\d{{4}}))([t ]\d\d?:\d\d.*)?"
)
_AS_CATEGORIES = (
    "If they are categories after all, give the column a categorical type, or use scan_parquet(categorical=)"
)


@dataclass
class Levels:
    """What some rows of a text or categorical column hold."""

    used: set[str] = field(default_factory=set)
    categorical: bool = False
    declared: list[str] | None = None
    """An order for all of `used`, if the partitions agree on one."""
    ascending: bool = False
    """Whether each partition declares numbers in their order, as when each made its own categories."""
    named: set[str] = field(default_factory=set)
    """Every label that the column names, whether or not a live row has it."""

    @classmethod
    def of(cls, frame: FrameReader, name: str) -> Self | None:
        """None for numbers."""
        values = frame[name]
        if values.labels is None:
            return None
        declared = values.labels if values.declared else None
        used = set(values.used(frame.live))
        return cls(used, values.categorical, declared, values.ascending, set(values.labels))._limited(name)

    def _limited(self, name: str) -> Self:
        if len(self.used) > MOST_LEVELS:
            raise ValueError(
                f"column {name!r} of X has over {MOST_LEVELS:,} levels, the limit: if it is an id, drop it"
            )
        return self

    def absorb(self, name: str, other: "Levels") -> None:
        self.used |= other.used
        self.named |= other.named
        self.categorical |= other.categorical
        self.ascending &= other.ascending
        self.declared = self.declared if self.declared == other.declared else None
        self._limited(name)

    def settled(self, name: str, rows: int) -> tuple[str, ...]:
        """The levels in order."""
        if self.declared is not None:
            return tuple(dict.fromkeys(level for level in self.declared if level in self.used))
        levels = sorted(self.used, key=Decimal if self.ascending else None)
        if not self.categorical:
            _refuse_disguised(name, levels, rows)
        return tuple(levels)


def found_in(frame: FrameReader, name: str) -> Levels | int | None:
    """The levels of a column, or the length of its vectors. None for numbers."""
    return Levels.of(frame, name) or frame[name].size


def merged(name: str, first: Levels | int | None, later: Levels | int | None) -> Levels | int | None:
    """What two partitions of a column hold together."""
    if isinstance(first, Levels) and isinstance(later, Levels):
        first.absorb(name, later)
    elif first != later:
        kinds = ["text" if isinstance(found, Levels) else contents(found) for found in (first, later)]
        raise TypeError(
            f"column {name!r} of X holds {kinds[0]} in some partitions and {kinds[1]} in others: convert it"
        )
    return first


def _refuse_disguised(name: str, levels: list[str], rows: int) -> None:
    if rows >= ID_LEAST_ROWS and len(levels) > ID_SHARE * rows:
        remedy = "If it is a row id or free text, drop it. If it holds numbers or dates, convert it"
        raise ValueError(f"column {name!r} of X has {len(levels):,} different texts in {rows:,} rows. {remedy}")
    plain = {level: text for level in levels if (text := level.strip().lower()) not in _BLANKS}
    for pattern, what, remedy in [(_DATE, "dates", DATE_REMEDY), (_NUMBER, "numbers", "convert it to a numeric type")]:
        matches = [level for level, text in plain.items() if pattern.fullmatch(text)]
        if matches and len(matches) >= PARSED_SHARE * len(plain):
            others = sorted(set(levels).difference(matches))
            beside = f", beside {others[0]!r}" if others else ""
            raise ValueError(
                f"column {name!r} of X holds {what} as text, such as {matches[0]!r}{beside}: {remedy}. {_AS_CATEGORIES}"
            )
