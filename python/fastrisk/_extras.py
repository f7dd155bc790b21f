"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Imports a module that an extra provides, or says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs {module}, from the {extra!r} extra: pip install 'fastrisk[{extra}]'") from error
