"""`help()` on any public name gives a readable signature, the arguments, the return value and an example."""

import inspect
import pkgutil
import re
from functools import cached_property
from importlib import import_module

import fastrisk as fr
import pytest

LONGEST_SIGNATURE = 600
EXPANDED_ALIAS = re.compile(r"_Supports|_NestedSequence|numpy\._typing")


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("fastrisk")


def public_names():
    """Each function, class, method and property once, under its first public name."""
    submodules = [found.name for found in pkgutil.iter_modules(fr.__path__) if not found.name.startswith("_")]
    names = {}
    for module in [fr, *(import_module(f"fastrisk.{name}") for name in submodules)]:
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", defined):
            value = getattr(module, name)
            if not name.startswith("_") and (inspect.isclass(value) or inspect.isfunction(value)):
                names.setdefault(value, f"{module.__name__}.{name}")
    for cls in list(filter(inspect.isclass, names)):
        for name, member in inspect.getmembers(cls, lambda m: inspect.isroutine(m) or isinstance(m, property)):
            if not name.startswith("_") and is_ours(getattr(member, "fget", member)):
                names.setdefault(member, f"{names[cls]}.{name}")
    return {name: value for value, name in names.items()}


def faults(value):
    # A dataclass with no docstring makes one from its signature, and a class would otherwise show its base's.
    text = (value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)) or ""
    if not text:
        yield "no docstring"
    if isinstance(value, property | cached_property):
        return
    if ">>>" not in text:
        yield "no example"
    if inspect.isclass(value) and issubclass(value, BaseException):
        return
    signature = inspect.signature(value)
    if len(str(signature)) > LONGEST_SIGNATURE or EXPANDED_ALIAS.search(str(signature)):
        yield f"an unreadable signature of {len(str(signature))} characters"
    if not inspect.isclass(value) and signature.return_annotation not in (None, "None") and "Returns:" not in text:
        yield "no Returns section"
    # An entry may describe several arguments, as in "X, y: The rows."
    entries = re.findall(r"^ +((?:\**\w+, )*\**\w+):", text, re.MULTILINE)
    described = {"self", *re.findall(r"\w+", " ".join(entries))}
    if missing := [name for name in signature.parameters if name not in described and not name.startswith("_")]:
        yield f"no entry for {', '.join(missing)}"


PUBLIC = public_names()


def test_the_walk_reaches_submodules_and_methods():
    assert {"fastrisk.select", "fastrisk.Method.fit", "fastrisk.losses.Huber", "fastrisk.Sample.arrays"} <= set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_help_is_complete(name):
    assert not "; ".join(faults(PUBLIC[name]))
