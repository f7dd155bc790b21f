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
    for path in ROOT.rglob("*.py")
}


def imported(node):
    """The package's modules that a piece of code imports when it runs, at any depth."""
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & MODULES.keys()
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
        found = {name if name in MODULES else node.module for name in names if name != "fastrisk._fastrisk"}
        return found & MODULES.keys()
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    return set().union(*map(imported, ast.iter_child_nodes(node)))


def test_there_is_no_cycle():
    # A cycle raises CycleError, which lists it.
    order = list(TopologicalSorter({name: imported(tree) for name, tree in MODULES.items()}).static_order())
    assert order.index("fastrisk._values") < order.index("fastrisk._method") < order.index("fastrisk")


def test_no_function_imports_from_the_package():
    for name, tree in MODULES.items():
        for node in ast.walk(tree):
            assert not (isinstance(node, ast.FunctionDef) and imported(node)), f"{name}: {node.name}"
