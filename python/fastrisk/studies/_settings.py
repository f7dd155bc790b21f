"""Checks a study's arguments, and describes them in a way that is the same in every process."""

import dis
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrisk import _fastrisk
from fastrisk._data.arrays import is_sparse
from fastrisk._hypotheses import Hypothesis, as_hypothesis
from fastrisk._links import BINARY_LINKS
from fastrisk._method import Method
from fastrisk._models import Conditional, Finite
from fastrisk._population.distributions import Empirical, Joint, Population
from fastrisk._population.generated import Generated
from fastrisk._population.noise import evaluate
from fastrisk._values import Floats, real, whole
from fastrisk.losses import Loss, _BuiltIn

LITERAL_OPCODES = ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT", "RETURN_CONST")
"""The instructions that hold a literal, in any of Python 3.11 to 3.15."""


def as_size(name: str, size: Any) -> int:
    """Rounded, as sizes from `np.geomspace` need."""
    if real(name, size, "finite") < 1 - 1e-9:
        raise ValueError(f"{name} must be at least 1, not {size}")
    return whole(name, round(size), 1)


def as_sizes(sizes: Any, name: str = "sizes") -> NDArray[np.int64]:
    if isinstance(sizes, str) or not np.iterable(sizes):
        raise TypeError(f"{name} must be a list of counts of rows, not {sizes!r}")
    if not (checked := [as_size(f"each of {name}", size) for size in sizes]):
        raise ValueError(f"{name} is empty")
    return np.array(checked, np.int64)


def payload_size(P: Population) -> int:
    """How many values of data a distribution holds."""
    X: Any = P.X if isinstance(P, Empirical) else getattr(getattr(P, "design", None), "X", ())
    return int(X.nnz if is_sparse(X) else math.prod(X.shape if hasattr(X, "shape") else np.shape(X)))


def describe(value: Any) -> str:
    if isinstance(value, _BuiltIn) and not vars(value):
        return value.name
    if isinstance(value, Finite):
        return f"Finite(<{len(value):,} hypotheses>)"
    if isinstance(value, Method) and isinstance(value._scores, Finite):
        return f"Method({describe(value.model)}, {describe(value.strategy)})"
    if isinstance(value, Conditional) and isinstance(value.model, Finite):
        return f"Conditional({describe(value.model)}, {value.family!r})"
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {describe(each)}' for name, each in value.items())}}}"
    text = re.sub(r"<function \S+ at 0x\w+>", "<function>", repr(value))
    return " ".join(re.sub(r" at 0x\w+", "", text).split())


def settings(study: str, **given: Any) -> dict[str, str]:
    return {"study": study, **{name: describe(value) for name, value in given.items()}}


def checkpoint_spelling(text: str) -> str:
    """Checkpoints write `StudentT(df)` for a scale of 1, which was its default when their format was fixed."""
    text = re.sub(r"(StudentT\(df=[^,)]+)\)", r"\1, scale=None)", text)
    return re.sub(r"(StudentT\(df=[^,)]+), scale=1\.0\)", r"\1)", text)


def digest(values: Any) -> float:
    flat = np.ravel(values)
    return float((flat * (2 + np.sin(np.arange(flat.size)))).sum())


def _checksum(value: Any) -> float:
    return zlib.crc32(checkpoint_spelling(repr(value)).encode())


def constants_digest(function: Any) -> float:
    """Of the numbers and text that it uses. One call may not show them: intervals of any level can cover the truth."""
    return _checksum(list(_constants(function, set())))


def _constants(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, int | float | str | np.number):
        yield str(value)
    elif isinstance(value, tuple):
        for each in value:
            yield from _constants(each, seen)
    elif isinstance(value, frozenset):
        yield from sorted(_constants(tuple(value), seen))
    elif isinstance(value, slice):
        yield from _constants((value.start, value.stop, value.step), seen)
    elif isinstance(value, partial):
        yield from _constants((value.func, value.args, *value.keywords.items()), seen)
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        scope = dict(value.__globals__)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                scope[name] = cell.cell_contents
        steps = list(_instructions(value.__code__))
        counters = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        used = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for step in steps:
            if step.opname in LITERAL_OPCODES:
                used.append(step.argval)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval not in counters:
                used.append(scope.get(step.argval))
        for each in used:
            # A library's functions are not followed.
            if not isinstance(each, FunctionType) or each.__module__ == value.__module__:
                yield from _constants(each, seen)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _instructions(step.argval) if isinstance(step.argval, CodeType) else [step]


def _loss_fingerprint(loss: Loss, targets: Any) -> list[Any]:
    """A user's loss and its slope, at scores of both signs."""
    scores = np.sinh(np.linspace(-3.1, 3.3, 64))
    if isinstance(loss, _BuiltIn):
        return []
    targets = np.array([0, 1]) if loss.link in BINARY_LINKS else targets
    with np.errstate(all="ignore"):
        found = [evaluate(loss._kernel(), targets[:, None], scores, slope) for slope in (False, True)]
    return [np.arcsinh(np.nan_to_num(values)) for values in found]


def valid_steps(schedule: Callable[[int], float], updates: Iterable[int]) -> Floats:
    """Its steps at these updates, up to the first that it cannot give: it need not reach past the end of a run."""
    steps = []
    with suppress(Exception), np.errstate(all="ignore"):
        for update in updates:
            if not 0 <= (step := float(schedule(update))) < math.inf:
                break
            steps.append(step)
    return np.array(steps)


def first_steps(method: Method) -> Floats:
    """Those of its schedule, if it has one."""
    step = getattr(method.algorithm, "step", None)
    return valid_steps(step, range(1000)) if callable(step) else np.empty(0)


def probed_inputs(P: Population) -> Any:
    """The rows on which the user's functions are tried."""
    return P.X if isinstance(P, Empirical) else P._typical_inputs(min(max(2**20 // P._columns, 2), 4096))


def fingerprint(P: Population, loss: Loss, hypotheses: list[Hypothesis], cells: list[tuple[Method, int]]) -> Any:
    """Digests of the data, and of what every function that the user gave returns."""
    found: list[Any]
    X = probed_inputs(P)
    if isinstance(P, Empirical):
        data = P._rows()
        scores = np.empty(data.rows)
        _fastrisk.scores(data, 2 + np.cos(np.arange(data.columns + 1)), None, scores)
        found, targets = [scores, P._targets()], P._targets()[:: data.rows // 64 + 1]
    else:
        targets = P.sample(min(2**24 // P._columns, 64)).arrays()[1]
        if isinstance(P, Joint):
            found = [X, P.truth.decision(X), *([P._spreads(X)] if P._family._varies_by_row else [])]
        else:
            assert isinstance(P, Generated)
            found = [X, P._draws(len(X), 0).first[1], 0 if P.bayes is None else as_hypothesis(P.bayes).decision(X)]
    for method, n in cells:
        if isinstance(method._scores, Finite):
            hypotheses = [*hypotheses, *map(as_hypothesis, method._scores.hypotheses)]
        found.append(lam(n) if callable(lam := getattr(method.strategy, "lam", 0)) else 0)
        found.append(first_steps(method))
    for own in [loss, *(method.strategy.loss for method, _ in cells)]:
        found.extend(_loss_fingerprint(own, targets))
    meanings = [_checksum((f.link, f.family)) for f in hypotheses]
    return [digest(values) for values in found] + [digest(f.decision(X)) for f in hypotheses] + meanings
