"""The examples in the docstrings run, and print what they show."""

import doctest
import pkgutil
from importlib import import_module

import fastrisk as fr
import numpy as np
import pytest

MODULES = [import_module(found.name) for found in pkgutil.walk_packages(fr.__path__, "fastrisk.")]
EXAMPLES = [test for module in [fr, *MODULES] for test in doctest.DocTestFinder().find(module) if test.examples]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = {"__name__": "__main__", "np": np, "fr": fr}  # a reader has none of the module's own names
    runner, report = (
        doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE),
        [],
    )
    if runner.run(example, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)
