"""Extra memory, growth with the rows, and the delay of Ctrl-C. Each is measured in a new process."""

import os
import re
import signal
import sys
import threading
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import fastrisk as fr
import numpy as np
import pytest
from fastrisk.algorithms import GD, SGD
from workloads import independent, numpy_gradient, short

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def fit(loss, algorithm=None):
    return lambda coef, X, y: fr.Method(fr.Linear(), fr.SRM(loss, "l2", 1e-4), algorithm).fit(X, y)


JOBS = {
    ("gradient", "numpy"): numpy_gradient,
    ("gradient", "fastrisk"): lambda coef, X, y: fr.risk_gradient("logistic", fr.Linear().at(coef), X, y),
    ("epochs", "fastrisk"): fit("logistic", SGD(32, epochs=2)),
    ("logistic fit", "fastrisk"): fit("logistic"),
    ("ridge fit", "fastrisk"): fit("squared"),
    ("hinge fit", "fastrisk"): fit("hinge"),
    ("lasso selection", "fastrisk"): lambda coef, X, y: fr.select(fr.Method("linear", fr.SRM("squared", "l1")), X, y),
}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def extra_megabytes(job, n, d, storage):
    def status(key):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    X, y, coef = independent(n, d, storage)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    JOBS[job](coef, X, y)
    return status("VmHWM") - before


@pytest.mark.parametrize("job", JOBS, ids="-".join)
@pytest.mark.parametrize("n, storage", [(10**6, "f64 C"), (10**6, "f32 F"), (10**7, "f32 C")])
def test_extra_memory(n, storage, job, measure, rows):
    name = f"extra memory: {job[0]}, {short(rows(n))} x 100, {storage}"
    megabytes = measure(name, job[1], lambda: in_new_process(extra_megabytes, job, rows(n), 100, storage), "MB")
    # A tenth of 1M x 100 in float64. Folds keep a few numbers for each row.
    assert job[1] != "fastrisk" or megabytes < (40 * n / 1e6 if job[0] == "lasso selection" else 80)


def growth(job, n):
    X, y, coef = independent(10 * n, 100, "f32 C")
    small, large = (
        min(timeit.repeat(partial(JOBS[job], coef, X[:size], y[:size]), number=1, repeat=3)) for size in (n, 10 * n)
    )
    return large / small


@pytest.mark.parametrize("job", [job for job in JOBS if job[1] == "fastrisk"], ids="-".join)
def test_time_at_ten_times_the_rows(job, measure, rows):
    name = f"time at ten times the rows: {job[0]}, from {short(rows(10**6))} x 100, f32 C"
    assert measure(name, "fastrisk", lambda: in_new_process(growth, job, rows(10**6)), "times") < 20


def interrupt_milliseconds(algorithm, n):
    X, y, _ = independent(n, 100)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    delays = []
    for wait in np.linspace(0.05, 0.5, 5):
        due = time.perf_counter() + wait
        try:
            threading.Timer(wait, os.kill, [os.getpid(), signal.SIGINT]).start()
            while True:
                fit("logistic", algorithm)(None, X, y)
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - due)
    return 1000 * max(delays)


@pytest.mark.parametrize("algorithm", [fr.algorithms.Newton(), GD(), SGD(1, epochs=10)], ids=repr)
def test_ctrl_c(algorithm, measure, rows):
    name = f"longest delay of Ctrl-C: {type(algorithm).__name__}, {short(rows(10**6))} x 100"
    assert measure(name, "fastrisk", lambda: in_new_process(interrupt_milliseconds, algorithm, rows(10**6)), "ms") < 250
