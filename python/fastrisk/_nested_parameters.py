"""The fields of frozen values as scikit-learn's nested parameters, such as `penalty__l1_ratio`."""

from dataclasses import fields, is_dataclass, replace
from typing import Any


def _fields(value: Any) -> dict[str, Any]:
    if not is_dataclass(value) or isinstance(value, type):
        return {}
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}


def nested(name: str, value: Any) -> dict[str, Any]:
    """Every field of the value at any depth, by its path from `name`."""
    found: dict[str, Any] = {}
    for field, part in _fields(value).items():
        found |= {f"{name}__{field}": part} | nested(f"{name}__{field}", part)
    return found


def split(parameters: dict[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Those that have a plain name, and the others by the first part of their path."""
    own: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = {}
    for path, value in parameters.items():
        name, _, rest = path.partition("__")
        (inner.setdefault(name, {}) if rest else own)[rest or name] = value
    return own, inner


def changed(name: str, value: Any, parameters: dict[str, Any]) -> Any:
    """A copy of the value with these fields changed. Errors call it `name`."""
    known, (own, inner) = _fields(value), split(parameters)
    if unknown := sorted((own | inner).keys() - known.keys()):
        raise ValueError(f"{name} is {value!r}, which has no parameter {unknown[0]!r}: it has {list(known) or 'none'}")
    own |= {field: changed(f"{name}__{field}", own.get(field, known[field]), inner[field]) for field in inner}
    return replace(value, **own)
