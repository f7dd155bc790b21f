"""Benchmarks, for pytest-benchmark. `make bench` runs them, and `report.py` turns the results into the manual's page.

The report knows no race by name. It reads these conventions, which the two fixtures below follow:

- A benchmark's `group` is a race. Any text before a colon is its section: `"fit: ridge, 1M x 100"`.
- `extra_info["contender"]` says who ran. The entry of `"fastrisk"` is ours, and the rest are rivals.
- `extra_info["score"]`, if present, is the objective that the contender reached. Lower is better.
- `extra_info["figure"]`, if present, is a measurement other than time, such as `"1.5 MB"`.

`--scale 0.01` shrinks the data for a quick check. Sizes that need over 10 GB or many minutes are marked `huge`.
"""

import time
import warnings

import fastrisk as fr
import pytest
from fastrisk import _fastrisk


def pytest_addoption(parser):
    parser.addoption("--scale", type=float, default=1.0, help="multiply the number of rows by this")


def pytest_configure(config):
    config.addinivalue_line("markers", "huge: the largest sizes, which `make bench` leaves out by default")


def pytest_benchmark_update_machine_info(config, machine_info):
    from importlib.metadata import distributions

    machine_info["fastrisk"] = {
        "threads": fr.get_threads(),
        "instruction_set": _fastrisk.instruction_set(),
        "scale": config.getoption("scale"),
        "versions": {package.name.lower(): package.version for package in distributions()},
    }


@pytest.fixture
def rows(request):
    """Scales a number of rows."""
    return lambda n: max(round(n * request.config.getoption("scale")), 200)


@pytest.fixture
def race(benchmark):
    """`race(name, contender, call, score=None)` times the call after one warm-up, and returns its result."""

    def run(name, contender, call, score=None):
        benchmark.group, benchmark.extra_info["contender"] = name, contender
        time.sleep(0.1)  # lets the previous contender's threads stop spinning
        with warnings.catch_warnings(action="ignore"):  # a rival that stops early shows it in its score
            began = time.perf_counter()
            call()
            seconds = time.perf_counter() - began
            rounds = 1 if seconds > 10 else min(max(round(0.3 / seconds), 3), 300)
            result = benchmark.pedantic(call, rounds=rounds)
        if score:
            benchmark.extra_info["score"] = float(score(result))
        return result

    return run


@pytest.fixture
def measure(benchmark):
    """`measure(name, contender, call, unit)` records the number that the call returns, and returns it."""

    def run(name, contender, call, unit):
        benchmark.group, benchmark.extra_info["contender"] = name, contender
        figure = benchmark.pedantic(call, rounds=1)
        benchmark.extra_info["figure"] = f"{figure:,.1f} {unit}"
        return figure

    return run
