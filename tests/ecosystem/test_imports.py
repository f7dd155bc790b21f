"""Imports within the package run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import fastrisk

ROOT = Path(fastrisk.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in [*ROOT.rglob("*.py"), *ROOT.rglob("*.pyi")]
}


def imported(node):
    """The package's modules that a piece of code imports, at any depth and under any condition."""
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & MODULES.keys()
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
        found = {name if name in MODULES else node.module for name in names}
        return found & MODULES.keys()
    return set().union(*map(imported, ast.iter_child_nodes(node)))


def test_every_kind_of_import_is_seen():
    code = "if TYPE_CHECKING:\n    from fastrisk._fit import Fit\ndef late():\n    from fastrisk import _fastrisk"
    assert imported(ast.parse(code)) == {"fastrisk._fit", "fastrisk._fastrisk"}


def test_there_is_no_cycle():
    # A cycle raises CycleError, which lists it.
    order = list(TopologicalSorter({name: imported(tree) for name, tree in MODULES.items()}).static_order())
    assert order.index("fastrisk._values") < order.index("fastrisk._method") < order.index("fastrisk")


def test_no_function_imports_from_the_package():
    for name, tree in MODULES.items():
        for node in ast.walk(tree):
            assert not (isinstance(node, ast.FunctionDef) and imported(node)), f"{name}: {node.name}"


def test_data_sets_know_nothing_of_models():
    lower = {f"fastrisk.{name}" for name in ("_errors", "_extras", "_fastrisk", "_names", "_values", "penalties")}
    layer = {name for name in MODULES if name.startswith("fastrisk._data")}
    for name in layer:
        assert imported(MODULES[name]) <= layer | lower, name
