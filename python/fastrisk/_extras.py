"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Imports a module that an extra provides, or says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f"in a clone, run pip install '.[{extra}]'"
        raise ImportError(f"this needs {module}, from the extra fastrisk[{extra}]: {remedy}") from error
